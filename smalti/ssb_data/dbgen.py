"""Reads the text files that the builds of dbgen write."""

import csv
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from smalti.engine.storage import compute as pc
from smalti.engine.storage.delimited.options import TextOptions, option
from smalti.engine.storage.delimited.text import open_text, open_utf8
from smalti.engine.storage.source import Source
from smalti.engine.storage.spool import Spool
from smalti.errors import DataError
from smalti.operators.threads import parallel
from smalti.ssb_data import tpch_schema
from smalti.ssb_data.schema import SCHEMAS, standard_name

FILE_NAME = re.compile(
    r"(?P<table>.+)\.tbl(\.(?P<chunk>\d+))?(\.(?P<compression>gz|bz2|zst|lz4|xz|zip))?", re.I
)

_TABLES = tpch_schema.SCHEMAS | SCHEMAS
_BLOCK_BYTES = 2**24
_THREAD_BYTES = 2**20
_BLANK = ' \t\r\n|,;"'
_ROW_END = "the end of the row"  # the empty field after a closing separator
_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
_DATE_COLUMNS = {"lo_orderdate", "lo_commitdate", "d_datekey"}
_MOSTLY_DISTINCT = re.compile(r"[cs]_(name|address|phone)|d_date|\w+_comment")
_DATE = r"^(\d{4}-\d\d-\d\d|\d{8})$"


def read_dbgen(paths: Sequence[Path], table: str, options: TextOptions) -> Source:
    """The chunks of one table. The files' names say which table, or failing that `table` does."""
    named = {standard_name(_name_part(path, "table")) for path in paths} & _TABLES.keys()
    if len(named) > 1:
        raise DataError(
            f"{paths[0].parent} holds several tables ({', '.join(sorted(named))}): use load_folder"
        )
    table = named.pop() if named else standard_name(table)
    if table not in _TABLES:
        raise DataError(
            f"{paths[0]}: only the .tbl files of SSB and TPC-H can be read ({', '.join(_TABLES)}); "
            "name any other .csv"
        )
    _refuse_copies(paths)
    _warn_of_missing_chunks(paths)
    first_rows = {path: row for path in paths if (row := _first_row(path, options))}
    if not first_rows:
        raise DataError(f"{paths[0]} holds no rows")
    schema = _schema_of(table, next(iter(first_rows.values()))[1])
    layouts = {
        path: _Layout(separator, schema.names + [_ROW_END] * (not values[-1].strip()))
        for path, (separator, values) in first_rows.items()
    }
    tables = (rows for path, layout in layouts.items() for rows in _read_file(path, schema, layout, options))
    return Spool(schema, tables)


def _schema_of(table: str, first_row: list[str]) -> pa.Schema:
    """Both benchmarks have a customer, a supplier and a part, which the fourth field tells apart."""
    is_tpch = re.fullmatch(r"\s*(\d+|Brand#\d+)\s*", "".join(first_row[3:4]))
    return (SCHEMAS | tpch_schema.SCHEMAS if is_tpch else _TABLES)[table]


def _name_part(path: Path, part: str) -> str:
    name = FILE_NAME.fullmatch(path.name)
    return (name and name[part]) or ""


def _refuse_copies(paths: Sequence[Path]) -> None:
    """Refuse a file beside its own chunks or its own compressed copy, which would count rows twice."""
    for index, path in enumerate(paths):
        for earlier in (other for other in paths[:index] if other.parent == path.parent):
            chunks = {_name_part(each, "chunk") for each in (earlier, path)}
            if _name_part(earlier, "table") == _name_part(path, "table") and (
                len(chunks) == 1 or "" in chunks
            ):
                raise DataError(f"{earlier} and {path.name} may hold the same rows: keep only one of them")


def _warn_of_missing_chunks(paths: Sequence[Path]) -> None:
    numbers = sorted({int(digits) for path in paths if (digits := _name_part(path, "chunk"))})
    for number, following in itertools.pairwise(numbers):
        if following > number + 1:
            warnings.warn(f"chunk {number + 1} is missing beside {paths[0]}", stacklevel=2)


@dataclass
class _Layout:
    separator: str
    fields: list[str]


class _Fault(Exception):
    """Its arguments are a row of a block, counted from 1, and the rest of a sentence about that row."""


def _first_row(path: Path, options: TextOptions) -> tuple[str, list[str]] | None:
    """Its separator and its fields, or None if there are no rows."""
    with open_text(path, options.encoding) as text:
        lines = itertools.islice(enumerate(text, 1), options.skip_lines, None)
        number, line = next((each for each in lines if each[1].strip(_BLANK)), (0, None))
    if line is None:
        return None
    start = re.match(r'[ "]*[\d-]+[ "]*([|,;\t])', line)
    if not start or len(line) > csv.field_size_limit():
        raise DataError(
            f"{path}, line {number}: expected no header, but a whole number and a separator, and found "
            f"{line.strip()[:40]!r}. If the rows start lower, give {option('skip_lines', number)}"
        )
    if re.match(r" +[^ \d]", line[start.end() :]):  # these could not be told from the spaces in addresses
        raise DataError(f"{path}, line {number}: dbgen writes no spaces after separators; remove them")
    return start[1], next(csv.reader([line], delimiter=start[1]))


def _read_file(path: Path, schema: pa.Schema, layout: _Layout, options: TextOptions) -> Iterator[pa.Table]:
    rows_before = 0
    with open_utf8(path, options.encoding) as text:
        for _ in range(options.skip_lines or 0):
            text.readline()
        blocks = iter(lambda: text.read(_BLOCK_BYTES) + text.readline(), b"")
        try:
            for rows, count in parallel(lambda block: _read_block(block, schema, layout), blocks, 1, "texts"):
                rows_before += count
                yield rows
        except _Fault as fault:
            raise DataError(f"{path}, row {rows_before + fault.args[0]}{fault.args[1]}") from fault


def _read_block(block: bytes, schema: pa.Schema, layout: _Layout) -> tuple[pa.Table, int]:
    """The rows, and how many there were with the empty ones."""
    try:
        parsed = _parse(block, schema, layout, use_threads=True)
    except pa.ArrowInvalid:
        block.decode()  # if the encoding is the cause, this says so
        # One thread can number the rows, and pass over those of only spaces.
        parsed = _parse(block, schema, layout, use_threads=False)
    if _ROW_END in layout.fields:
        _require(_ROW_END, parsed[_ROW_END], r"^\s*$", "is an extra field")
    rows = _without_empty_rows(parsed.select(schema.names))
    columns = [_date_keys(name, rows[name]) if name in _DATE_COLUMNS else rows[name] for name in schema.names]
    return pa.table(columns, schema.names), len(parsed)


def _field_types(schema: pa.Schema) -> dict[str, pa.DataType]:
    def is_coded(field: pa.Field) -> bool:
        return field.name in _DATE_COLUMNS or (
            field.type == pa.string() and not _MOSTLY_DISTINCT.fullmatch(field.name)
        )

    return {field.name: _CODED_TEXT if is_coded(field) else field.type for field in schema} | {
        _ROW_END: _CODED_TEXT
    }


def _parse(block: bytes, schema: pa.Schema, layout: _Layout, use_threads: bool) -> pa.Table:
    ragged: list[pyarrow.csv.InvalidRow] = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(_BLANK):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        with pa.BufferReader(block) as stream:
            return pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=use_threads, block_size=_THREAD_BYTES, column_names=layout.fields
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator, invalid_row_handler=None if use_threads else judge
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=_field_types(schema),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
    except pa.ArrowInvalid as error:
        if use_threads:
            raise
        raise _fault(layout, error, ragged) from error


def _fault(layout: _Layout, error: Exception, ragged: list[pyarrow.csv.InvalidRow]) -> _Fault:
    if ragged:
        row = ragged[0]
        fault = "is cut short" if row.actual_columns < row.expected_columns else "has too many fields"
        expected = len(layout.fields) - (_ROW_END in layout.fields)
        return _Fault(row.number, f" {fault} (expected {expected} fields): {row.text[:120]!r}")
    if place := re.match(r"In CSV column #(\d+): Row #(\d+): (.*)", str(error)):
        return _Fault(int(place[2]), f", {layout.fields[int(place[1])]}: {place[3]}")
    return _Fault(1, f" or later: {error}")


def _without_empty_rows(rows: pa.Table) -> pa.Table:
    """Drop the rows of bare separators. Any other empty field is a fault, since dbgen writes no NULLs."""
    if not any(column.null_count for column in rows.columns):
        return rows
    has_key = rows.column(0).is_valid()
    for name in rows.column_names:
        row = pc.index(pc.not_equal(rows[name].is_valid(), has_key), True).as_py()
        if row >= 0:
            empty = name if has_key[row].as_py() else rows.column_names[0]
            raise _Fault(row + 1, f": {empty} is empty")
    return rows.filter(has_key)


def _require(column: str, texts: pa.ChunkedArray, pattern: str, fault: str) -> None:
    """Name the first row whose text does not match, testing each distinct text of a block once."""
    rows_before = 0
    for block in texts.chunks:
        is_wrong = pc.invert(pc.match_substring_regex(block.dictionary, pattern))
        if is_wrong.true_count:
            row = pc.index(is_wrong.take(block.indices), True).as_py()
            raise _Fault(rows_before + row + 1, f", {column}: {block[row].as_py()!r} {fault}")
        rows_before += len(block)


def _date_keys(column: str, dates: pa.ChunkedArray) -> pa.ChunkedArray:
    """Both 19950218 and 1995-02-18 as the number 19950218."""
    _require(column, dates, _DATE, "is not yyyymmdd or yyyy-mm-dd")
    return pa.chunked_array(
        [
            pc.replace_substring(block.dictionary, "-", "").cast(pa.int32()).take(block.indices)
            for block in dates.chunks
        ],
        pa.int32(),
    )
