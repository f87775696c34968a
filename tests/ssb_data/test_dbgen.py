import re

import pyarrow as pa
import pytest

from smalti import DataError
from smalti.engine.storage.delimited.options import TextOptions
from smalti.engine.storage.files import read_pieces
from smalti.inputs import open_folder, open_table
from smalti.ssb_data.generator import generate
from smalti.ssb_data.writing import write_tables


def rows_of(source):
    return pa.concat_tables(read_pieces(source))


@pytest.fixture(scope="module")
def tables():
    return {name: rows_of(source).slice(0, 60) for name, source in generate(0.002).items()}


def as_lines(table, separator="|", closed=True, quoted=False, iso_dates=False):
    def field(name, value):
        if iso_dates and name in ("lo_orderdate", "lo_commitdate"):
            value = re.sub(r"(....)(..)(..)", r"\1-\2-\3", str(value))
        return f'"{value}"' if quoted and (isinstance(value, str) or name.endswith("fl")) else str(value)

    rows = ([field(*item) for item in row.items()] for row in table.to_pylist())
    return [separator.join(row) + separator * closed + "\n" for row in rows]


def write(path, lines):
    with pa.output_stream(path, compression="detect") as stream:
        stream.write("".join(lines).encode())
    return path


@pytest.mark.parametrize("iso_dates", [False, True])
@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize(("separator", "quoted"), [("|", False), ("|", True), (",", True)])
def test_each_build_of_dbgen(tmp_path, tables, separator, closed, quoted, iso_dates):
    for name, table in tables.items():
        write(tmp_path / f"{name}.tbl", as_lines(table, separator, closed, quoted, iso_dates))
    assert {name: rows_of(source) for name, source in open_folder(tmp_path).items()} == tables


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [line.replace("\n", "\r\n") for line in lines],
        lambda lines: [line.replace("\n", "  \n") for line in lines],
        lambda lines: ["\ufeff", *lines],
        lambda lines: ["\n", *lines[:9], "\n", "  \n", "|" * 17 + "\n", "||\n", *lines[9:], "\n"],
        lambda lines: [*lines[:-1], lines[-1].rstrip()],
    ],
    ids=["crlf", "trailing spaces", "bom", "empty rows", "no last line end"],
)
def test_harmless_changes(tmp_path, tables, change):
    path = write(tmp_path / "lineorder.tbl", change(as_lines(tables["lineorder"])))
    assert rows_of(open_table("any", path)) == tables["lineorder"]


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".zst", ".lz4"])
def test_chunks_are_read_in_order(tmp_path, tables, suffix):
    lines = as_lines(tables["lineorder"])
    for chunk in range(13):  # the last is empty
        write(tmp_path / f"lineorder.tbl.{chunk + 1}{suffix}", lines[chunk * 5 : chunk * 5 + 5])
    assert rows_of(open_folder(tmp_path)["lineorder"]) == tables["lineorder"]
    assert rows_of(open_table("facts", tmp_path / "lineorder.tbl.*")) == tables["lineorder"]


def test_a_missing_chunk_is_a_warning(tmp_path, tables):
    for chunk in (1, 3):
        write(tmp_path / f"part.tbl.{chunk}", as_lines(tables["part"]))
    with pytest.warns(UserWarning, match="chunk 2 is missing"):
        open_folder(tmp_path)


@pytest.mark.parametrize(("file", "table"), [("DWDATE.TBL", "d"), ("dates.tbl", "d"), ("days.tbl", "ddate")])
def test_other_names_of_the_date_table(tmp_path, tables, file, table):
    assert rows_of(open_table(table, write(tmp_path / file, as_lines(tables["date"])))) == tables["date"]


def with_field(line, index, text):
    fields = line.split("|")
    fields[index] = text
    return "|".join(fields)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda line: line[:30], "row 60 is cut short"),
        (lambda line: line[:-3], "row 60 is cut short"),
        (lambda line: "7|" + line, "row 60 has too many fields"),
        (lambda line: line.rstrip() + "7", "row 60, the end of the row"),
        (lambda line: with_field(line, 8, "many"), "row 60, lo_quantity.*'many'"),
        (lambda line: with_field(line, 8, "3000000000"), "row 60, lo_quantity"),
        (lambda line: with_field(line, 8, ""), "row 60: lo_quantity is empty"),
        (lambda line: with_field(line, 0, ""), "row 60: lo_orderkey is empty"),
        (lambda line: with_field(line, 5, "03/04/1995"), "row 60, lo_orderdate: '03/04/1995'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, tables, spoil, message):
    *lines, last = as_lines(tables["lineorder"])
    with pytest.raises(DataError, match=f"lineorder.tbl, {message}"):
        open_table("lineorder", write(tmp_path / "lineorder.tbl", [*lines, spoil(last)]))


@pytest.mark.parametrize("separator", ";\t")
def test_a_file_saved_by_a_spreadsheet(tmp_path, tables, separator):
    path = write(tmp_path / "part.tbl", ["Parts\n", *as_lines(tables["part"], separator)])
    with pytest.raises(DataError, match=r"line 1.*--skip-lines 1"):
        open_table("part", path)
    assert rows_of(open_table("part", path, TextOptions(skip_lines=1))) == tables["part"]


def test_a_truncated_archive_is_refused(tmp_path, tables):
    path = write(tmp_path / "part.tbl.gz", as_lines(tables["part"]))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(DataError, match=r"part\.tbl\.gz"):
        open_table("part", path)


@pytest.mark.parametrize(
    ("files", "line", "message"),
    [
        (["supplier.tbl"], "s_suppkey|s_name|\n", "no header"),
        (["supplier.tbl"], "1| Supplier#1| street| CHINA    1| CHINA| ASIA| 28|\n", "no spaces after"),
        (["part.tbl"], "\n", "holds no rows"),
        (["sales.tbl"], "1|2|\n", "only the .tbl files of SSB"),
        (["part.tbl.xz"], "", r"\.xz files cannot be read"),
        (["part.tbl", "part.tbl.gz"], "", "same rows"),
        (["part.tbl", "part.tbl.1"], "", "same rows"),
    ],
)
def test_other_files_are_refused(tmp_path, files, line, message):
    for name in files:
        write(tmp_path / name, [line])
    with pytest.raises(DataError, match=message):
        open_folder(tmp_path)


@pytest.mark.parametrize("file_format", ["parquet", "arrow", "tbl"])
def test_written_files_hold_the_generated_rows(tmp_path, file_format):
    generated = generate(0.001, piece_rows=1000)
    write_tables(generated, tmp_path / "new" / "ssb", file_format)
    read = open_folder(tmp_path / "new" / "ssb")
    assert read.keys() == generated.keys()
    assert all(rows_of(read[name]) == rows_of(generated[name]) for name in read)


@pytest.mark.parametrize("existing", ["lineorder.parquet", "part.tbl.1", "dates.arrow"])
def test_writing_neither_replaces_nor_mixes(tmp_path, existing):
    (tmp_path / existing).write_text("mine")
    with pytest.raises(DataError, match=f"{existing} already exists"):
        write_tables(generate(0.001), tmp_path, "parquet")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(existing, "mine")]


def test_interrupted_writing_leaves_nothing(tmp_path):
    def interrupt(label, done, total):
        assert not list(tmp_path.glob("*.parquet"))
        if "lineorder" in label:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_tables(generate(0.001), tmp_path, "parquet", interrupt)
    assert not list(tmp_path.iterdir())
