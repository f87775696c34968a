"""A query's result as a table, CSV, JSON or Parquet, on stdout or in a file."""

import html
import json
import math
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from smalti.display.terminal import counted, printable, render_table, say
from smalti.engine.result import distinct_names
from smalti.engine.storage.files import data_errors
from smalti.errors import DataError

_BATCH_ROWS = 2**14
_FORMULA = r"^(?:[\t\r]|\s*[=+@-])"
_HARMLESS = r"^[-+]?[\d.]*$"


def print_result(result: pa.Table, output_format: str, max_rows: int, raw_text: bool = False) -> None:
    if output_format == "table":
        say(as_table(result, max_rows))
        return
    for text in _as_csv(result, raw_text) if output_format == "csv" else _as_json(result):
        sys.stdout.buffer.write((printable(text, keep="\n") if sys.stdout.isatty() else text).encode())
    sys.stdout.buffer.flush()


def save_result(result: pa.Table, output_format: str | None, path: Path, raw_text: bool = False) -> None:
    """With no format given, the file's suffix chooses. One that is not known gets CSV."""
    with data_errors(f"write {path}"), _replacing(path) as file:
        match output_format or path.suffix.lower().removeprefix("."):
            case "parquet":
                pq.write_table(result.rename_columns(distinct_names(result.column_names)), file)
            case "arrow" | "feather":
                with pa.ipc.new_file(file, result.schema) as writer:
                    writer.write_table(result)
            case "table":
                file.write(f"{as_table(result, len(result), fit_terminal=False)}\n".encode())
            case "json":
                file.writelines(map(str.encode, _as_json(result)))
            case "jsonl" | "ndjson":
                file.writelines(f"{line}\n".encode() for lines in _json_objects(result) for line in lines)
            case "xlsx" | "xls" | "ods" | "gz" | "bz2" | "zst" | "xz" | "zip" as suffix:
                raise DataError(f"cannot write .{suffix} files: use .csv, .tsv, .json, .parquet or .arrow")
            case suffix:
                texts = _as_csv(result, raw_text, "\t" if suffix == "tsv" else ",")
                file.writelines(map(str.encode, texts))


def _without_formulas(result: pa.Table) -> pa.Table:
    """A spreadsheet runs a CSV field that starts like a formula, even in quotes, but not after a '."""
    count = 0

    def guarded(texts: pa.ChunkedArray) -> pa.ChunkedArray:
        nonlocal count
        if not pa.types.is_string(texts.type) and not pa.types.is_large_string(texts.type):
            return texts
        runs = pc.and_not(
            pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _HARMLESS)
        )
        count += pc.sum(runs, min_count=0).as_py()
        return pc.if_else(runs, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)

    names = guarded(pa.chunked_array([result.column_names], pa.string())).to_pylist()
    result = pa.table(list(map(guarded, result.columns)), names)
    if count:
        warnings.warn(
            f"an apostrophe was put before {counted(count, 'text')} that a spreadsheet would run as a "
            "formula; --raw-text, JSON and Parquet keep text unchanged",
            stacklevel=2,
        )
    return result


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """The old file stays until the new one is whole. Pipes and devices are written in place."""
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(prefix=".incomplete-", dir=path.parent) as staging:
        draft = Path(staging) / path.name
        with draft.open("wb") as file:
            yield file
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def as_table(result: pa.Table, max_rows: int, fit_terminal: bool = True) -> str:
    shown = result.slice(0, max_rows)
    numbers = [index for index, field in enumerate(result.schema) if _is_number(field.type)]
    cells = ([_cell(value) for value in row] for row in python_rows(shown))
    table = render_table(result.column_names, cells, numbers, fit_terminal=fit_terminal)
    return f"{table}\n({_row_count(result, shown)})"


def as_html(result: pa.Table, max_rows: int) -> str:
    """For notebooks."""
    shown = result.slice(0, max_rows)
    sides = ["right" if _is_number(field.type) else "left" for field in result.schema]

    def row(tag: str, cells: Iterable[str]) -> str:
        tags = (
            f'<{tag} style="text-align: {side}">{html.escape(printable(cell))}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(tags)}</tr>"

    body = "\n".join(row("td", map(_cell, values)) for values in python_rows(shown))
    # The classes stop notebooks from reading $ as the start of a formula.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><thead>{row("th", result.column_names)}</thead>\n'
        f"<tbody>{body}</tbody></table>\n<p>{_row_count(result, shown)}</p>"
    )


def _row_count(result: pa.Table, shown: pa.Table) -> str:
    return counted(len(result), "row") + (
        f", the first {len(shown):,} shown" if len(shown) < len(result) else ""
    )


def _is_number(column_type: pa.DataType) -> bool:
    return any(test(column_type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


def _cell(value: Any) -> str:
    if value is None:
        return "NULL"
    return str(value) if isinstance(value, str | float) else to_json(value)


def python_rows(result: pa.Table | pa.RecordBatch) -> list[tuple[Any, ...]]:
    """Dates and times come as text, since Python's own cover too little."""
    columns = [each.cast(pa.string()) if pa.types.is_temporal(each.type) else each for each in result.columns]
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


def _as_csv(result: pa.Table, raw_text: bool, separator: str = ",") -> Iterator[str]:
    result = result if raw_text else _without_formulas(result)
    for start in range(0, max(1, len(result)), _BATCH_ROWS):
        text = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=start == 0, delimiter=separator)
        pyarrow.csv.write_csv(result.slice(start, _BATCH_ROWS), text, options)
        yield text.getvalue().to_pybytes().decode()


def _as_json(result: pa.Table) -> Iterator[str]:
    """An array with an object for each row, one a line."""
    yield "["
    for index, lines in enumerate(_json_objects(result)):
        yield (",\n" if index else "\n") + ",\n".join(lines)
    yield "\n]\n"


def _json_objects(result: pa.Table) -> Iterator[list[str]]:
    names = distinct_names(result.column_names)
    for batch in filter(len, result.to_batches(_BATCH_ROWS)):
        yield [to_json(dict(zip(names, row, strict=True))) for row in python_rows(batch)]


def to_json(value: Any) -> str:
    """Unlike `json.dumps`, this keeps every digit of a decimal, and quotes NaN and the infinities."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}: {to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_json, value)) + "]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    text = json.dumps(value)
    return f'"{text}"' if isinstance(value, float) and not math.isfinite(value) else text
