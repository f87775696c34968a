import json

import pytest
from click.testing import CliRunner

from smalti.cli import main
from smalti.queries import bench_loading, bench_operators
from smalti.queries.wide.bench import read_queries


def bench(device, *options):
    result = CliRunner().invoke(main, ["bench", "wide", "--devices", device, "--repeat", "1", *options])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize("part", range(3))
def test_every_query_agrees_with_duckdb(device, part):
    cases = list(read_queries())[part::3]
    options = [f"--case={case}" for case in cases]
    records = bench(device, "--rows", "3000", "--through", "python", "--format", "json", *options)
    assert [(each["case"], each["check"]) for each in records] == [(case, "same") for case in cases]


def test_large_results_through_both_interfaces(device):
    records = bench(device, "--rows", "1100000", "--case", "large-result", "--format", "json")
    assert [(each["through"], each["check"]) for each in records] == [("python", "same"), ("cli", "same")]
    assert records[0]["result_rows"] > 2**19


def test_all_goes_on_to_the_operators_and_loading(monkeypatch):
    monkeypatch.setattr(bench_operators, "SIZES", [100])
    monkeypatch.setattr(bench_loading, "run", lambda *_: ("cpu", [{"step": "import", "check": "different"}]))
    options = ["--devices", "cpu", "--rows", "100", "--through", "python", "--case", "count", "--repeat", "1"]
    result = CliRunner().invoke(main, ["bench", "wide", *options, "--all"])
    assert result.stdout.index("count") < result.stdout.index("multisplit")
    assert result.exit_code == 1 and "differ from DuckDB's: import" in result.output
