import csv
import json
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from smalti.display.results import print_result, python_rows, save_result, to_json
from smalti.engine.result import Result
from smalti.errors import DataError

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


@pytest.mark.parametrize(
    "values",
    [
        [0.0, -0.0, 3.0, 0.1, -12.5, 1e-4, 1e-5, 1e15 + 0.5, 1e22, float("-inf")],
        ["", "plain", '"', "\\", "a\n", "\x7f", "é"],
        [Decimal("0.0000000000"), Decimal("-3.5")],
        [True, False],
    ],
)
def test_json_spells_values_as_python_does(tmp_path, values):
    result = pa.table({"v": [*values, None]})
    save_result(result, None, tmp_path / "out.jsonl")
    expected = [to_json({"v": value}) for (value,) in python_rows(result)]
    assert (tmp_path / "out.jsonl").read_text().splitlines() == expected


def test_a_table_is_folded_to_fit_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "12")
    print_result(pa.table({"n": [7], "text": ["two words 日本語です"]}), "table", max_rows=1)
    lines = capsys.readouterr().out.splitlines()
    assert lines[:-1] == [" n   text", "─" * 12, " 7   two", "     words", "     日本語", "     です"]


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
    def interrupted(*_):
        yield b"half"
        raise KeyboardInterrupt

    monkeypatch.setattr("smalti.display.results._as_csv", interrupted)
    (tmp_path / "out.csv").write_text("mine")
    with pytest.raises(KeyboardInterrupt):
        save_result(pa.table({"n": [1]}), "csv", tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def result_of(**columns):
    return Result(pa.table(columns), "cpu", 0, 0, list)


def test_long_integers_with_nulls_are_not_rounded():
    big = 2**62 + 1
    result = result_of(n=[big, None], total=pa.array([big, None], pa.decimal128(38, 0)), flag=[True, None])
    arrays, frame = result.to_numpy(), result.to_pandas()
    for name in ("n", "total"):
        assert arrays[name].dtype == np.int64 and arrays[name].tolist() == [big, None]
        assert frame[name].dtype == "Int64" and frame[name][0] == big
    assert arrays["flag"].tolist() == [True, None]


def test_polars_takes_a_result():
    polars = pytest.importorskip("polars")
    result = result_of(n=[1, None], text=["a", "b"])
    assert polars.DataFrame(result).rows() == result.to_polars().rows() == [(1, "a"), (None, "b")]


def test_a_notebook_table_escapes_its_text():
    result = result_of(**{"<b>": ["<script>\x1b"] * 30})
    shown = result._repr_html_()
    assert "&lt;b&gt;" in shown and shown.count(r"&lt;script&gt;\x1b") == 20 and "30 rows" in shown
    assert "\x1b" not in shown + repr(result)


def test_spreadsheets_get_text_as_text(tmp_path, capsys):
    def first_column():
        with (tmp_path / "out.csv").open(newline="") as file:
            return [row[0] for row in csv.reader(file)]

    texts = ["=1+1", "@SUM(A1)", "-5", "00123", "a<\x1b"]
    result = pa.table({"=name": texts, "n": [-1, 2**62 + 1, 3, 4, None]})
    with pytest.warns(UserWarning, match="3 texts"):
        save_result(result, None, tmp_path / "out.csv")
    assert first_column() == ["'=name", "'=1+1", "'@SUM(A1)", *texts[2:]]
    save_result(result, None, tmp_path / "out.csv", raw_text=True)
    assert first_column() == ["=name", *texts]
    with pytest.warns(UserWarning, match="3 texts"):
        print_result(result, "csv", max_rows=0)
    assert '"\'=1+1",-1' in capsys.readouterr().out


def test_csv_is_not_written_under_the_name_of_another_format(tmp_path):
    with pytest.raises(DataError, match=r"cannot write \.xlsx files"):
        save_result(pa.table({"n": [1]}), None, tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())
