"""The experiments and the growth benchmark, on few queries and tiny tables."""

import csv
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

from smalti.cli import main
from smalti.display import experiments as display
from smalti.engine.result import PipelineStats, Stats
from smalti.errors import Error
from smalti.queries import bench_growth
from smalti.queries.experiments import setup
from smalti.queries.experiments.projection import Work
from smalti.queries.experiments.setup import Answers, Cards, segment_rows_for
from smalti.queries.experiments.streams import draw_stream

NAMES = list("abcdefghijklm")
COLUMNS = ("lo_revenue", "lo_extendedprice", "lo_supplycost")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """SSB's own queries would take too long to compile."""
    queries = {column: f"select sum({column}) as total from lineorder" for column in COLUMNS}
    monkeypatch.setattr(setup, "read_queries", lambda suite: queries)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def smalti(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def experiment(name, options):
    run = smalti(f"experiment {name} --sf 0.01 {options}")
    assert (run.exit_code, run.stderr) == (0, "")
    written, plot = (line.removeprefix("Wrote ") for line in run.stdout.splitlines()[-2:])
    with open(plot, "rb") as image, open(written) as lines:
        assert image.read(4) == b"\x89PNG"
        return run.stdout, list(csv.DictReader(lines))


def test_streams_follow_their_distributions_and_their_seed():
    def shares(stream):
        return np.array([count for _, count in Counter(stream).most_common()]) / len(stream)

    uniform, zipf, shifting = (
        draw_stream(kind, NAMES, 100, 20_000, 1) for kind in ("uniform", "zipf", "shifting")
    )
    weights = 1 / np.arange(1, 14)
    assert shares(uniform) == pytest.approx(1 / 13, abs=0.01)
    assert shares(zipf) == pytest.approx(weights / weights.sum(), abs=0.02)
    assert shifting[:5100] == zipf[:5100]
    assert len({Counter(shifting[start:][:5000]).most_common(1)[0][0] for start in (100, 5100, 10_100)}) > 1
    assert zipf == draw_stream("zipf", NAMES, 100, 20_000, 1) != draw_stream("zipf", NAMES, 100, 20_000, 2)


@pytest.mark.parametrize(("rows", "expected"), [(1, 1024), (6 * 10**6, 2**14), (6 * 10**8, 2**20)])
def test_segment_sizes(rows, expected):
    assert segment_rows_for(rows) == expected


def test_cache_sizes_order_the_traffic_and_keep_to_their_budgets(device):
    options = f"--devices {device} --stream zipf --policy lru --policy semantic --queries 12 --warm-up 20"
    _, records = experiment("cache", f"{options} --share 0 --share 0.5 --share 2")
    for policy in ("lru", "semantic"):
        none, half, whole = (record for record in records if record["policy"] == policy)
        assert 0 == float(none["hit_rate"]) < float(half["hit_rate"]) < float(whole["hit_rate"]) == 1
        assert float(none["host_mb"]) > float(half["host_mb"]) > float(whole["host_mb"]) == 0
    assert records[0]["host_mb"] == records[1]["host_mb"]  # with no cache, only the stream matters
    for record in records:
        assert float(record["cache_reserved_mb"]) <= float(record["cache_budget_mb"])
        assert record["kernels_compiled"] == "0"


def test_every_policy_starts_cold_and_no_file_is_replaced(device, folder):
    (folder / "cache.png").write_text("mine")
    _, records = experiment("cache", f"--devices {device} --stream zipf --share 2 --queries 1 --warm-up 0")
    assert [record["hit_rate"] for record in records] == ["0"] * 4
    assert smalti("experiment plot cache-2.csv").exit_code == 0
    assert (folder / "cache.png").read_text() == "mine"
    assert {file.name for file in folder.iterdir()} == {
        "cache.png",
        "cache-2.csv",
        "cache-2.png",
        "cache-2-2.png",
    }


def test_joins_count_the_bytes_of_each_strategy(device):
    devices = "gpu:0" if device == "gpu" else device
    shown, records = experiment("joins", f"--devices {devices} --count 2 --dimension-rows 8192 --repeat 1")
    sent = {(record["key_order"], record["strategy"]): float(record["exchanged_mb"]) for record in records}
    assert sent["unrelated", "replicate"] < sent["unrelated", "broadcast"] < sent["unrelated", "shuffle"]
    assert sent["clustered", "copartition"] < sent["clustered", "broadcast"]
    assert "not measurements" in shown


def test_scaling_adds_up_and_projects_only_logical_devices(device):
    devices = "gpu:0" if device == "gpu" else device
    _, records = experiment("scaling", f"--devices {devices} --count 1 --count 3 --repeat 1")
    for count, logical in (("1", False), ("3", True)):
        *queries, total = (record for record in records if record["devices"] == count)
        assert float(total["measured_ms"]) == pytest.approx(
            sum(float(each["measured_ms"]) for each in queries)
        )
        assert (total["logical"] == "true") == bool(total["projected_pcie_ms"]) == logical
    assert float(queries[0]["busiest_share"]) == pytest.approx(1 / 3, abs=0.03)


def test_without_matplotlib_the_csv_is_still_written(folder, monkeypatch):
    monkeypatch.setattr(display, "find_spec", lambda name: None)
    run = smalti("experiment scaling --sf 0.01 --count 1 --repeat 1")
    assert (run.exit_code, [file.name for file in folder.iterdir()]) == (0, ["scaling.csv"])
    assert "matplotlib is not installed" in run.stderr


def test_real_cards_are_used_while_there_are_enough():
    cards = Cards(["gpu:1", "gpu:3"], "")
    assert [cards.devices(count) for count in (1, 2, 4)] == ["gpu:1", "gpu:1,gpu:3", "gpu:1*4"]


def test_the_projection_model():
    busy = PipelineStats("scan", "a", 8.0, 300, 0, 0, 0, 0, 0, 0, {"b": 40, "host": 999})
    idle = replace(busy, device="b", seconds=5.0, rows=100, link_bytes={"a": 10})
    work = Work.of(Stats("", 10.0, 0, [busy, idle]))
    assert work.exchanged_bytes == 50
    assert work.projected_seconds(link_rate=20) == (10 - 8) + 8 * 0.75 + 40 / 20


def test_answers_may_differ_only_in_order():
    answers = Answers()
    answers.check("q", pa.table({"n": [1, 2]}), "lru")
    answers.check("q", pa.table({"n": [2, 1]}), "lfu")
    with pytest.raises(Error, match="one answer with lru and another with lru2"):
        answers.check("q", pa.table({"n": [2, 2]}), "lru2")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("experiment cache --share nan", "not a number"),
        ("experiment cache --policy mru", "--policy"),
        ("experiment cache --out file", "cannot write to file"),
        ("experiment scaling --count 0", "--count"),
        ("experiment scaling --devices tpu", "unknown device"),
        ("experiment joins --sf inf", "a table must have"),
        ("experiment plot file", "does not hold"),
        ("bench growth --case cube", "no case 'cube'"),
    ],
)
def test_bad_options_get_one_line(command, complaint, folder):
    (folder / "file").write_text("a,b\n1,2\n")
    run = smalti(command)
    assert run.exit_code and complaint in run.stderr and run.stderr.count("\n") == 1


def test_growth_keys_are_unique_sparse_and_skewed():
    tables = bench_growth.make_tables(10_000, "skewed")
    ids, owners = tables["account"].read("id", 0).to_pylist(), tables["event"].read("owner", 0).to_pylist()
    assert len(set(ids)) == 10_000 and max(ids) - min(ids) > 2**63 and set(owners) <= set(ids)
    assert Counter(owners).most_common(1)[0][1] == pytest.approx(5000, rel=0.05)


def test_growth_checks_its_answers(device, monkeypatch):
    command = f"bench growth --devices {device} --rows 500 --case count-distinct --repeat 1 --format json"
    records = json.loads(smalti(command).stdout)
    assert [(each["keys"], each["check"]) for each in records] == [("uniform", "same"), ("skewed", "same")]
    monkeypatch.setattr(bench_growth.reference, "ask_duckdb", lambda *_: pa.table({"n": [-1]}))
    run = smalti(command)
    assert run.exit_code == 1 and "answers differ" in run.stderr
