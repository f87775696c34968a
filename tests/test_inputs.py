import os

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
    assert source.piece_rows == [140, 140, 140, 80]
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
    (tmp_path / "notes.txt").touch()
    (tmp_path / "answers.csv").touch()
    with pytest.warns(UserWarning, match="answers.csv"):
        assert set(open_folder(tmp_path)) == {"one", "two", "three", "Four"}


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


def test_hive_partitions_are_refused(tmp_path):
    write_parquet(tmp_path / "t" / "year=1992" / "0.parquet")
    for path in ("t", "t/*", "t/*/*.parquet", "**/*.parquet"):
        with pytest.raises(DataError, match=r"Hive partitions \(year=1992\)"):
            open_table("t", tmp_path / path)
    for folder in (tmp_path, tmp_path / "t"):
        with pytest.raises(DataError, match="Hive partitions"):
            open_folder(folder)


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
        (["t.csv"], r"CSV and JSON files are not supported \(t.csv\)"),
        (["t.parquet", "T.arrow"], "the same table"),
        (["t/0.parquet", "t/1.csv"], "CSV files are not supported"),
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
