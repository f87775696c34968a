"""Reads the text files that the builds of dbgen write."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from smalti.engine.storage.files import data_errors
from smalti.engine.storage.source import ArrowSource, Source
from smalti.errors import DataError
from smalti.ssb_data.schema import SCHEMAS, standard_name

FILE_NAME = re.compile(
    r"(?P<table>.+)\.tbl(\.(?P<chunk>\d+))?(\.(?P<compression>gz|bz2|zst|lz4|xz|zip))?", re.I
)

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_BLOCK_BYTES = 2**23
_BLANK = ' \t\r\n|,"'
_ROW_END = "the end of the row"  # the empty field after a closing separator
_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
_DATE_COLUMNS = {"lo_orderdate", "lo_commitdate", "d_datekey"}
_MOSTLY_DISTINCT = {"c_name", "c_address", "c_phone", "s_name", "s_address", "s_phone", "d_date"}
_DATE = r"^(\d{4}-\d\d-\d\d|\d{8})$"


def read_dbgen(paths: Sequence[Path], table: str) -> Source:
    """The chunks of one table. The files' names say which table, or failing that `table` does."""
    named = {standard_name(_name_part(path, "table")) for path in paths} & SCHEMAS.keys()
    if len(named) > 1:
        raise DataError(
            f"{paths[0].parent} holds several tables ({', '.join(sorted(named))}): use load_folder"
        )
    schema = SCHEMAS.get(named.pop() if named else standard_name(table))
    if schema is None:
        raise DataError(f"{paths[0]}: only the .tbl files of SSB can be read ({', '.join(SCHEMAS)})")
    _refuse_copies(paths)
    _warn_of_missing_chunks(paths)
    chunks = [chunk for path in paths if len(chunk := _read_file(path, schema))]
    if not chunks:
        raise DataError(f"{paths[0]} holds no rows")
    source = ArrowSource(pa.concat_tables(chunks))
    source.schema = schema
    return source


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


def _open(path: Path) -> pa.NativeFile:
    compression = _name_part(path, "compression").lower()
    if compression and compression not in _CODECS:
        raise DataError(
            f"{path}: .{compression} files cannot be read; unpack it, or use .{', .'.join(_CODECS)}"
        )
    return pa.input_stream(path, _CODECS.get(compression))


@dataclass
class _Layout:
    separator: str
    fields: list[str]


def _read_layout(path: Path, schema: pa.Schema) -> _Layout | None:
    """What the first row shows, or None if there are no rows."""
    with io.TextIOWrapper(_open(path), "utf-8-sig", errors="replace") as lines:
        line = next((line for line in lines if line.strip(_BLANK)), None)
    if line is None:
        return None
    start = re.match(r'[ "]*[\d-]+[ "]*([|,])', line)
    if not start or len(line) > csv.field_size_limit():
        raise DataError(
            f"{path}, row 1: expected UTF-8 text with no header, starting with a key and then | or a comma, "
            f"but found {line.strip()[:40]!r}"
        )
    values = next(csv.reader([line], delimiter=start[1]))
    if schema.names[3].endswith("_city") and "".join(values[3:4]).isdigit():
        raise DataError(f"{path} is a TPC-H file, and only the .tbl files of SSB can be read: use Parquet")
    is_closed = not values[-1].strip()
    return _Layout(start[1], schema.names + [_ROW_END] * is_closed)


def _read_file(path: Path, schema: pa.Schema) -> pa.Table:
    with data_errors(f"read {path}"):
        layout = _read_layout(path, schema)
        if layout is None:
            return pa.table({})
        try:
            rows = _parse(path, schema, layout, use_threads=True)
        except pa.ArrowInvalid:
            # One thread can number the rows, and pass over those of only spaces.
            rows = _parse(path, schema, layout, use_threads=False)
        if _ROW_END in layout.fields:
            _require(path, _ROW_END, rows[_ROW_END], r"^\s*$", "is an extra field")
        rows = _without_empty_rows(path, rows.select(schema.names))
        return pa.table(
            {
                name: _date_keys(path, name, rows[name]) if name in _DATE_COLUMNS else rows[name]
                for name in schema.names
            }
        )


def _field_types(schema: pa.Schema) -> dict[str, pa.DataType]:
    def is_coded(field: pa.Field) -> bool:
        return field.name in _DATE_COLUMNS or (
            field.type == pa.string() and field.name not in _MOSTLY_DISTINCT
        )

    return {field.name: _CODED_TEXT if is_coded(field) else field.type for field in schema} | {
        _ROW_END: _CODED_TEXT
    }


def _parse(path: Path, schema: pa.Schema, layout: _Layout, use_threads: bool) -> pa.Table:
    ragged: list[pyarrow.csv.InvalidRow] = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(_BLANK):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        with _open(path) as stream:
            return pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=use_threads, block_size=_BLOCK_BYTES, column_names=layout.fields
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator, invalid_row_handler=None if use_threads else judge
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=_field_types(schema), null_values=[""], strings_can_be_null=True
                ),
            )
    except pa.ArrowInvalid as error:
        if use_threads:
            raise
        raise DataError(_describe(path, layout, error, ragged)) from error


def _describe(path: Path, layout: _Layout, error: Exception, ragged: list[pyarrow.csv.InvalidRow]) -> str:
    if ragged:
        row = ragged[0]
        fault = "is cut short" if row.actual_columns < row.expected_columns else "has too many fields"
        expected = len(layout.fields) - (_ROW_END in layout.fields)
        return f"{path}, row {row.number} {fault} (expected {expected} fields): {row.text[:120]!r}"
    if place := re.match(r"In CSV column #(\d+): Row #(\d+): (.*)", str(error)):
        return f"{path}, row {place[2]}, {layout.fields[int(place[1])]}: {place[3]}"
    return f"cannot read {path}: {error}"


def _without_empty_rows(path: Path, rows: pa.Table) -> pa.Table:
    """Drop the rows of bare separators. Any other empty field is a fault, since SSB has no NULLs."""
    if not any(column.null_count for column in rows.columns):
        return rows
    has_key = rows.column(0).is_valid()
    for name in rows.column_names:
        row = pc.index(pc.not_equal(rows[name].is_valid(), has_key), True).as_py()
        if row >= 0:
            empty = name if has_key[row].as_py() else rows.column_names[0]
            raise DataError(f"{path}, row {row + 1}: {empty} is empty")
    return rows.filter(has_key)


def _require(path: Path, column: str, texts: pa.ChunkedArray, pattern: str, fault: str) -> None:
    """Name the first row whose text does not match, testing each distinct text of a block once."""
    rows_before = 0
    for block in texts.chunks:
        is_wrong = pc.invert(pc.match_substring_regex(block.dictionary, pattern))
        if is_wrong.true_count:
            row = pc.index(is_wrong.take(block.indices), True).as_py()
            raise DataError(f"{path}, row {rows_before + row + 1}, {column}: {block[row].as_py()!r} {fault}")
        rows_before += len(block)


def _date_keys(path: Path, column: str, dates: pa.ChunkedArray) -> pa.ChunkedArray:
    """Both 19950218 and 1995-02-18 as the number 19950218."""
    _require(path, column, dates, _DATE, "is not yyyymmdd or yyyy-mm-dd")
    return pa.chunked_array(
        pc.replace_substring(block.dictionary, "-", "").cast(pa.int32()).take(block.indices)
        for block in dates.chunks
    )
