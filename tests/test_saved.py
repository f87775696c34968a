"""What goes into a saved database comes out again."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import saved_sample
from saved_faults import assert_tidy, contents, opened, source

from smalti.engine.session import Session
from smalti.engine.storage.files import read_pieces
from smalti.engine.storage.layout import Layout
from smalti.engine.storage.source import ArrowSource
from smalti.engine.storage.table import Table
from smalti.errors import DataError
from smalti.saved import SavedDatabase, spill, table
from smalti.saved.manifest import FORMAT_VERSION

FORMATS = Path(__file__).parent / "saved_formats"


def rows_of(table):
    return pa.concat_tables([table.schema.empty_table(), *read_pieces(table.source)])


def in_cluster_order(sales):
    regions = np.array(["", "west", "east", "north"])[sales["shop"].to_numpy()]
    return sales.take(np.lexsort([sales["day"].to_numpy(), regions]))


def assert_holds_the_sample(session):
    expected = saved_sample.tables()
    expected["sales"] = in_cluster_order(expected["sales"])
    assert {table.name: rows_of(table) for table in session.tables.values()} == expected
    assert session.tables["sales"].layout == saved_sample.SALES_LAYOUT
    assert session.tables["kinds"].column("listed").coding.listed is not None
    assert not session.tables["notes"].column("note").comparable


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format_opens_and_answers(version, device):
    assert (FORMATS / str(version)).is_dir()
    with closing(Session(device, cache_size=0)) as session:
        SavedDatabase(FORMATS / str(version), session)
        assert_holds_the_sample(session)
        answer = session.sql(
            "select count(*), sum(sales.id) from sales join shops on shop = shops.id"
            " where region = 'west' and day > 20240200"
        )
        ids = [row for row in range(saved_sample.ROWS) if row % 3 == 1 and row % 5 in (2, 3)]
        assert [column[0].as_py() for column in pa.table(answer).columns] == [len(ids), sum(ids)]


def test_every_type_and_coding_comes_back_and_clustering_lasts(tmp_path, monkeypatch):
    monkeypatch.setattr(ArrowSource, "PIECE_ROWS", 300)
    with closing(Session("cpu", 1024)) as session:
        saved_sample.save(tmp_path, session)
    with opened(tmp_path) as (db, session):
        assert_holds_the_sample(session)
        plane = session.tables["sales"].column("id").planes[0]
        assert plane.mapped and plane.words.ctypes.data % 64 == 0

        more = saved_sample.tables()["sales"].slice(0, 10)
        expected = in_cluster_order(pa.concat_tables([rows_of(session.tables["sales"]), more]))
        db.append({"sales": ArrowSource(more)})
        assert rows_of(session.tables["sales"]) == expected
        db.drop("shops")
        db.append({"sales": ArrowSource(more)})
        assert rows_of(session.tables["sales"]) == pa.concat_tables([expected, more])
        assert session.tables["sales"].layout == saved_sample.SALES_LAYOUT

        kinds = saved_sample.tables()["kinds"]
        db.append({"kinds": ArrowSource(kinds)})
        assert rows_of(session.tables["kinds"]) == pa.concat_tables([kinds, kinds])
        with pytest.raises(DataError, match="cannot cluster by 'absent'"):
            db.put({"new": source([1])}, {"new": Layout(("absent",))})
        assert_tidy(tmp_path, session.tables)


def test_a_column_packed_through_disk_is_the_one_packed_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "HELD_BYTES", 3000)
    monkeypatch.setattr(spill, "SORTED_TEXT_BYTES", 2000)
    monkeypatch.setattr(ArrowSource, "PIECE_ROWS", 777)
    monkeypatch.setattr(table, "PIECE_ROWS", 2048)
    numbers = np.random.default_rng(0).integers(0, 2**40, 5000)
    late_nulls = (np.arange(5000) > 4000) | (numbers % 9 == 0)
    data = pa.table(
        {
            "ascending": np.arange(5000) * 9,
            "large": pa.array(numbers, mask=late_nulls),
            "listed": numbers % 50 * 1000 - 7,
            "unsigned": np.append(np.arange(4999, dtype=np.uint64), np.uint64(2**64 - 1)),
            "float": numbers / 7,
            "text": pa.array((numbers % 90).astype(str), mask=late_nulls),
            "coded": pa.array((numbers % 5).astype(str)).dictionary_encode(),
            "distinct": pa.array(numbers.astype(str), mask=late_nulls),
        }
    )
    in_memory = Table("t", ArrowSource(data), 1024)
    with closing(Session("cpu", 1024)) as session:
        SavedDatabase(tmp_path, session).put({"t": ArrowSource(data)})
        saved = session.tables["t"]
        assert rows_of(saved).to_pydict() == data.to_pydict()
        assert not saved.column("distinct").comparable
        for name in data.schema.names[:-1]:
            ours, theirs = saved.column(name), in_memory.column(name)
            assert (ours.ascending, ours.distinct) == (theirs.ascending, round(theirs.distinct))
            np.testing.assert_array_equal(ours.segment_bounds, theirs.segment_bounds)
            for plane, other in zip(ours.planes, theirs.planes, strict=True):
                np.testing.assert_array_equal(plane.words, other.words)


def test_tables_are_replaced_and_dropped_whatever_their_letter_case(tmp_path):
    with opened(tmp_path / "new" / "db") as (db, session):
        db.put({"a": source([1]), "b": source([2])})
        db.put({"A": source([3])})
        db.drop("B")
        assert [table.name for table in session.tables.values()] == ["A"]
        for change in (lambda: db.drop("b"), lambda: db.append({"b": source([1])})):
            with pytest.raises(DataError, match="there is no table 'b'"):
                change()
        with pytest.raises(DataError, match="the same table"):
            db.put({"c": source([1]), "C": source([2])})
    assert contents(db.path) == {"a": [3]}
    assert_tidy(db.path, ["a"])


def test_appending_matches_columns_by_name_and_refuses_loss(tmp_path):
    def rows(**columns):
        return ArrowSource(pa.table(columns))

    with opened(tmp_path) as (db, session):
        db.put({"t": rows(n=pa.array([1], pa.int32()), s=["m"])})
        db.append({"t": rows(S=["a", None], N=pa.array([-5, 7], pa.int8()))})
        for bad in [
            rows(n=[2**40], s=["x"]),
            rows(n=[1.5], s=["x"]),
            rows(n=[1], s=[2]),
            rows(n=[1]),
            rows(n=[1], s=["x"], extra=[1]),
        ]:
            with pytest.raises(DataError, match="cannot append to t"):
                db.append({"t": bad})
        assert rows_of(session.tables["t"]).to_pydict() == {"n": [1, -5, 7], "s": ["m", "a", None]}


def test_nested_views_and_dictionaries_survive_clustering_and_appending(tmp_path):
    words = pa.large_list(pa.struct([("word", pa.string_view())]))
    data = pa.table(
        {
            "key": [2, 1],
            "words": pa.array([[{"word": "longer than twelve bytes"}], None], words),
            "bytes": pa.array([b"a", b"b"]).dictionary_encode(),
        }
    )
    with opened(tmp_path) as (db, session):
        db.put({"t": ArrowSource(data)}, {"t": Layout(("key",))})
        db.append({"t": ArrowSource(data)})
        first, second = data.to_pylist()
        assert rows_of(session.tables["t"]).to_pylist() == [second, second, first, first]
