import os
from datetime import date
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from smalti import DataError
from smalti.engine.storage.files import read_pieces
from smalti.engine.storage.source import ArrowSource
from smalti.inputs import open_folder, open_paths, open_table

TABLE = pa.table(
    {
        "nested": [{"a": n, "b": str(n)} for n in range(500)],
        "n": [None if n % 7 == 0 else n for n in range(500)],
        "city": ["Oslo", "Lima", None, "Pune"] * 125,
        "note": [f"note number {n}" for n in range(500)],
    }
)


def rows_of(source):
    return pa.concat_tables(read_pieces(source))


def write_parquet(path, table=TABLE):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=70, write_page_checksum=True)
    return path


def write_ipc(path, table=TABLE, new=pa.ipc.new_file, compression=None):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=70)
    return path


WRITERS = {
    "t.parquet": write_parquet,
    "no_suffix": write_parquet,
    "t.arrow": write_ipc,
    "t.feather": lambda path, table: write_ipc(path, table, compression="zstd"),
    "t.arrows": lambda path, table: write_ipc(path, table, new=pa.ipc.new_stream),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format(tmp_path, monkeypatch, name):
    monkeypatch.setattr(ArrowSource, "PIECE_ROWS", 150)
    source = open_table("t", WRITERS[name](tmp_path / name, TABLE))
    assert source.piece_rows == ([210, 210, 80] if name == "t.arrows" else [140, 140, 140, 80])
    assert rows_of(source) == TABLE


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_with_no_rows(tmp_path, name):
    source = open_table("t", WRITERS[name](tmp_path / name, TABLE.slice(0, 0)))
    assert (source.schema, source.piece_rows) == (TABLE.schema, [])


def test_only_repetitive_text_is_read_as_a_dictionary(tmp_path):
    source = open_table("t", write_parquet(tmp_path / "t.parquet"))
    assert pa.types.is_dictionary(source.read("city", 0).type)
    assert source.read("note", 0).type == pa.string()


@pytest.mark.parametrize("pattern", ["t", "t/*", "t/part-*.parquet", "t/**", "*/part-*"])
def test_parts_are_read_in_order(tmp_path, pattern):
    for part in range(11):
        columns = TABLE.column_names[::-1] if part else TABLE.column_names
        write_parquet(tmp_path / "t" / f"part-{part}.parquet", TABLE.slice(part * 46, 46).select(columns))
    write_parquet(tmp_path / "t" / "_temporary" / "part-0.parquet")
    for name in ("_SUCCESS", ".part-0.parquet.crc", "README.md"):
        (tmp_path / "t" / name).touch()
    assert rows_of(open_table("t", str(tmp_path / pattern))) == TABLE


def test_a_folder_gives_a_table_for_each_entry(tmp_path):
    write_parquet(tmp_path / "one.parquet")
    write_parquet(tmp_path / "two.parquet" / "0.parquet")
    write_parquet(tmp_path / "three" / "0.parquet")
    write_ipc(tmp_path / "Four.arrow")
    (tmp_path / "five.TSV").write_text("a\tb\n1\t2\n")
    (tmp_path / "notes.txt").touch()
    (tmp_path / "answers.json").touch()
    with pytest.warns(UserWarning, match="answers.json"):
        assert set(open_folder(tmp_path)) == {"one", "two", "three", "Four", "five"}


def test_objects_in_memory():
    batches = TABLE.to_batches(7)
    assert rows_of(open_table("t", pa.RecordBatchReader.from_batches(TABLE.schema, batches))) == TABLE
    assert rows_of(open_table("t", pd.DataFrame({"n": [1, 2]}))).to_pydict() == {"n": [1, 2]}


def test_a_relative_path_outlives_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_parquet(tmp_path / "in" / "t.parquet").parent)
    source = open_table("t", "t.parquet")
    monkeypatch.chdir(tmp_path)
    assert rows_of(source) == TABLE


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: WRITERS[path.name](path, TABLE.slice(1)), "has changed"),
        (lambda path: os.truncate(path, 100), "has changed"),
        (os.remove, "No such file"),
    ],
)
def test_a_file_that_changes_before_its_first_use(tmp_path, name, change, message):
    source = open_table("t", WRITERS[name](tmp_path / name, TABLE))
    change(tmp_path / name)
    with pytest.raises(DataError, match=message):
        source.read("n", 0)


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
def test_a_damaged_column(tmp_path, name):
    path = WRITERS[name](tmp_path / name, TABLE.select(["n", "note"]))
    path.write_bytes(path.read_bytes().replace(b"note number", b"note \xff\xffmber", 1))
    with pytest.raises(DataError, match=f"column note of .*{name}"):
        open_table("t", path).read("note", 0)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 3, 1000])
def test_a_truncated_file(tmp_path, name, kept):
    os.truncate(WRITERS[name](tmp_path / name, TABLE), kept)
    with pytest.raises(DataError, match=name):
        open_table("t", tmp_path / name)


def test_hive_partitions_become_columns(tmp_path):
    for folder in (
        "year=1992/zip=007/day=2024-01-31",
        "year=__HIVE_DEFAULT_PARTITION__/zip=a%2Fb/day=2024-02-01",
    ):
        write_parquet(tmp_path / "t" / folder / "0.parquet", pa.table({"n": [1]}))
    sources = [open_table("t", tmp_path / path) for path in ("t", "t/*", "t/**/*.parquet", "**/*.parquet")]
    sources += [open_paths([tmp_path / path])["t"] for path in ("", "t", "t/**/*.parquet")]
    days = [date(2024, 1, 31), date(2024, 2, 1)]
    for source in sources:
        assert rows_of(source).to_pydict() == {
            "n": [1, 1],
            "year": [1992, None],
            "zip": ["007", "a/b"],
            "day": days,
        }
    write_parquet(tmp_path / "t" / "stray.parquet", pa.table({"n": [1]}))
    with pytest.raises(DataError, match="not partitioned by the same keys"):
        open_table("t", tmp_path / "t")


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        (pa.array([-1], pa.int8()), pa.array([2**40]), pa.int64()),
        (pa.array([-1], pa.int32()), pa.array([2**32 - 1], pa.uint32()), pa.int64()),
        (pa.array([-1]), pa.array([2**64 - 1], pa.uint64()), pa.decimal128(20, 0)),
        (pa.array([Decimal("1.25")]), pa.array([Decimal("100.5")]), pa.decimal128(5, 2)),
        (pa.array([7], pa.int32()), pa.array([Decimal("0.5")]), pa.decimal128(11, 1)),
        (pa.array([3]), pa.array([0.5]), pa.float64()),
        (pa.nulls(1), pa.array([5], pa.int32()), pa.int32()),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), pa.string()),
        (pa.array([1], pa.timestamp("ms")), pa.array([1000], pa.timestamp("ns")), pa.timestamp("ns")),
    ],
)
def test_parts_whose_types_differ(tmp_path, first, second, common):
    write_parquet(tmp_path / "0.parquet", pa.table({"n": first}))
    write_parquet(tmp_path / "1.parquet", pa.table({"N": second}))
    column = rows_of(open_table("t", tmp_path))["n"]
    assert (column.type, column.to_pylist()) == (common, first.to_pylist() + second.to_pylist())


def test_an_integer_is_not_rounded_to_join_floats(tmp_path):
    write_parquet(tmp_path / "0.parquet", pa.table({"n": [2**53 + 1]}))
    write_parquet(tmp_path / "1.parquet", pa.table({"n": [0.5]}))
    with pytest.raises(DataError, match=r"0\.parquet: column n does not fit double"):
        rows_of(open_table("t", tmp_path))


@pytest.mark.parametrize("compression", ["none", "gzip", "brotli", "lz4", "zstd"])
def test_parquet_compression(tmp_path, compression):
    pq.write_table(TABLE, tmp_path / "t.parquet", compression=compression)
    assert rows_of(open_table("t", tmp_path / "t.parquet")) == TABLE


def test_a_long_stream_waits_on_disk(monkeypatch):
    monkeypatch.setattr("smalti.engine.storage.spool.MEMORY_BYTES", 9000)
    monkeypatch.setattr(ArrowSource, "PIECE_ROWS", 100)
    assert rows_of(open_table("t", TABLE.to_reader(30))) == TABLE


def test_a_pandas_index_is_a_column_only_if_it_is_named():
    frame = pd.DataFrame({"n": [1, 2, 3], "m": [4, 5, 6]}).iloc[[2, 0, 1]]
    assert open_table("t", frame).schema.names == ["n", "m"]
    assert open_table("t", frame.set_index("n")).schema.names == ["m", "n"]


def test_polars_and_duckdb_objects():
    polars, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    rows, query = {"n": [1], "city": ["Oslo"]}, "select 1 as n, 'Oslo' as city"
    frame = polars.DataFrame(rows, schema_overrides={"city": polars.Categorical})
    for data in (frame, frame.lazy(), duckdb.connect().sql(query), duckdb.connect().execute(query)):
        assert rows_of(open_table("t", data)).to_pydict() == rows


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (TABLE.drop_columns("n"), "n is int64 in .*0.parquet and missing in .*1.parquet"),
        (TABLE.set_column(1, "n", TABLE["n"].cast(pa.string())), "n is int64 in .* and string in"),
        (TABLE.append_column("N", TABLE["n"]), "2 columns named 'n'"),
    ],
)
def test_parts_that_do_not_fit(tmp_path, other, message):
    write_parquet(tmp_path / "0.parquet")
    write_parquet(tmp_path / "1.parquet", other)
    with pytest.raises(DataError, match=message):
        open_table("t", tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "holds no Parquet"),
        (["t.json"], r"JSON files are not supported \(t.json\)"),
        (["t.parquet", "T.arrow"], "the same table"),
        (["t/0.parquet", "t/1.json"], "JSON files are not supported"),
        (["t/0.parquet", "t/1.arrow"], "one format"),
    ],
)
def test_folders_that_are_refused(tmp_path, files, message):
    for name in files:
        write_parquet(tmp_path / name)
    with pytest.raises(DataError, match=message):
        open_folder(tmp_path)


def test_two_paths_with_the_same_table(tmp_path):
    with pytest.raises(DataError, match="second table named t"):
        open_paths([write_parquet(tmp_path / folder / "t.parquet") for folder in "ab"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("missing/*.parquet", "no file or folder"),
        ("", "not the path"),
        ([1, 2], "cannot load list"),
        (pa.chunked_array([[1]]), "as Arrow data"),
        (pa.table({}), "no columns"),
        (pa.table([[1], [2]], ["a", "A"]), "2 columns named 'a'"),
    ],
)
def test_things_that_are_not_tables(data, message):
    with pytest.raises(DataError, match=message):
        open_table("t", data)
