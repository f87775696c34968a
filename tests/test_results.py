import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from smalti.display.results import print_result, save_result

AWKWARD = "[bold]\x1b[2J\x9b:smile:\u202e\n[/]"


def test_a_table_shows_data_as_plain_text(capsys):
    print_result(pa.table({AWKWARD: [AWKWARD, None, "third"], "long": ["x" * 300] * 3}), "table", max_rows=2)
    shown = capsys.readouterr().out
    assert shown.count(r"[bold]\x1b[2J\x9b:smile:\u202e\n[/]") == 2
    assert "NULL" in shown and "x" * 300 in shown and "third" not in shown
    assert shown.endswith("(3 rows, the first 2 shown)\n")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_csv_is_escaped_only_for_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr("sys.stdout.isatty", lambda: is_terminal)
    print_result(pa.table({"text": ["a\x1b,b", "", None]}), "csv", max_rows=1)
    escape = r"\x1b" if is_terminal else "\x1b"
    assert capsys.readouterr().out == f'"text"\n"a{escape},b"\n""\n\n'


def test_json_is_exact_and_valid(capsys):
    values = [Decimal(10**37 + 1), Decimal("0.0000000010"), float("nan"), date(1995, 2, 18), AWKWARD]
    print_result(pa.table([[value] for value in values], ["a", "a", "a_1", "b", "c"]), "json", max_rows=0)
    assert json.loads(capsys.readouterr().out, parse_float=Decimal) == [
        {"a": 10**37 + 1, "a_2": Decimal("1e-9"), "a_1": "NaN", "b": "1995-02-18", "c": AWKWARD}
    ]


@pytest.mark.parametrize("rows", [0, 20_000])
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", lambda path: pyarrow.csv.read_csv(path).to_pylist()),
        ("out.JSON", lambda path: json.loads(path.read_text())),
        ("out.parquet", lambda path: pq.read_table(path).to_pylist()),
        ("out.arrow", lambda path: pa.ipc.open_file(path).read_all().to_pylist()),
    ],
)
def test_a_file_takes_its_format_from_its_name(tmp_path, name, read, rows):
    result = pa.table({"n": pa.array(range(rows), pa.int64())})
    save_result(result, None, tmp_path / name)
    assert read(tmp_path / name) == result.to_pylist()


def test_a_file_is_replaced_only_by_a_whole_result(tmp_path, monkeypatch):
    def interrupted(result):
        yield "half"
        raise KeyboardInterrupt

    monkeypatch.setattr("smalti.display.results._as_csv", interrupted)
    (tmp_path / "out.csv").write_text("mine")
    with pytest.raises(KeyboardInterrupt):
        save_result(pa.table({"n": [1]}), "csv", tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
