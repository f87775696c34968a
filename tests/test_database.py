import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import smalti
from smalti.engine.storage.files import read_pieces
from smalti.engine.storage.source import ArrowSource
from smalti.layouts import choose_layouts
from smalti.ssb_data.generator import generate


@pytest.fixture
def db(device):
    with smalti.connect(devices=device) as database:
        database.load("t", pa.table({"n": [1, 2, 3]}))
        yield database


def total(db, table="t"):
    return pa.table(db.sql(f"select sum(n) from {table} where n > ?", [1]))[0][0].as_py()


def test_load_replaces_a_table(db, tmp_path):
    assert total(db) == 5
    pq.write_table(pa.table({"n": [1, 3, 3]}), tmp_path / "t.parquet")
    db.load("T", tmp_path / "t.parquet")
    assert total(db) == 6
    assert db.tables == {"T": pa.schema([("n", pa.int64())])}


def test_a_failed_load_changes_nothing(db, tmp_path):
    pq.write_table(pa.table({"n": [7]}), tmp_path / "t.parquet")
    (tmp_path / "u.parquet").write_text("not Parquet")
    with pytest.raises(smalti.DataError, match=r"u\.parquet"):
        db.load_folder(tmp_path)
    assert (list(db.tables), total(db)) == (["t"], 5)


def test_a_changed_file_fails_its_query_and_can_be_loaded_again(db, tmp_path):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "u.parquet")
    db.load_folder(tmp_path)
    pq.write_table(pa.table({"n": [1, 3, 3]}), tmp_path / "u.parquet")
    with pytest.raises(smalti.DataError, match="has changed"):
        total(db, "u")
    db.load_folder(tmp_path)
    assert total(db, "u") == 6


@pytest.mark.parametrize("is_saved", [False, True])
def test_append_and_drop(tmp_path, is_saved):
    (tmp_path / "t.csv").write_text("code,n\n007,1\n")
    (tmp_path / "more.csv").write_text("n,CODE\n,12\n")
    with smalti.connect(tmp_path / "db" if is_saved else None, devices="cpu") as db:
        db.load("t", tmp_path / "t.csv")
        db.append("T", tmp_path / "more.csv")
        rows = pa.concat_tables(read_pieces(db._session.table("t").source))
        assert (db.row_count("t"), rows.to_pydict()) == (2, {"code": ["007", "12"], "n": [1, None]})
        db.drop("t")
        assert db.tables == {}


def test_known_references_follow_the_datas_spellings():
    tables = generate(0.001)
    tables["DWDATE"] = tables.pop("date")
    layout = choose_layouts(tables, "d_year,p_brand", None, {})["lineorder"]
    assert layout.cluster_by == ("d_year", "p_brand1")
    assert [each.table for each in layout.references] == ["dwdate", "part"]
    with pytest.raises(smalti.DataError, match="no clustered table has that column"):
        choose_layouts({"t": ArrowSource(pa.table({"n": [1]}))}, "n", {"m": "part.p_partkey"}, {})


def test_other_ssb_spellings(db):
    for name, source in generate(0.001).items():
        db.load(name, source)
    assert db.explain("select max(p_brand) from part") == db.explain("select max(p_brand1) from part")
    for _ in range(2):
        assert db.sql("select count(*) as n from dwdate").to_arrow().to_pylist() == [{"n": 2557}]
    db.load("dwdate", pa.table({"n": [1]}))
    assert db.sql("select count(*) as n from dwdate").to_arrow().to_pylist() == [{"n": 1}]


def test_a_closed_database_says_so(db):
    db.close()
    with pytest.raises(smalti.Error, match="closed"):
        total(db)


def test_a_missing_extra_is_a_warning(monkeypatch):
    monkeypatch.setattr("smalti.database.missing_extra", lambda: "install the extra")
    with pytest.warns(UserWarning, match="install the extra"):
        smalti.connect().close()


def test_the_documented_example(capsys):
    page = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert capsys.readouterr().out.count("'total': Decimal('400')") == 2


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import smalti.cli", ["numpy", "pyarrow", "rich", "sqlglot"]),
        ("from smalti.operators import sort", ["numba", "smalti.engine", "sqlglot"]),
    ],
)
def test_imports_stay_light(statement, unwanted):
    check = f"{statement}; import sys; assert not sys.modules.keys() & {unwanted}"
    subprocess.run([sys.executable, "-c", check], check=True)
