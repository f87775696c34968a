"""A query's result as a table, CSV, JSON or Parquet, on stdout or in a file."""

import json
import math
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from smalti.display.terminal import counted, printable, render_table, say
from smalti.engine.result import distinct_names
from smalti.engine.storage import compute as pc
from smalti.engine.storage.files import data_errors
from smalti.errors import DataError
from smalti.operators.threads import core_count, parallel

_BATCH_ROWS = 2**14
_FORMULA = r"^(?:[\t\r]|\s*[=+@-])"
_HARMLESS = r"^[-+]?[\d.]*$"
_PLAIN_FLOAT = r"^-?(?:[1-9]\d{0,14}\.\d+|0\.0{0,3}[1-9]\d*)$"
_NEEDS_NO_ESCAPE = r"^[ !#-\[\]-~]*$"


def print_result(result: pa.Table, output_format: str, max_rows: int, raw_text: bool = False) -> None:
    if output_format == "table":
        say(as_table(result, max_rows))
        return
    for text in _as_csv(result, raw_text) if output_format == "csv" else _as_json(result):
        sys.stdout.buffer.write(printable(text.decode(), keep="\n").encode() if sys.stdout.isatty() else text)
    sys.stdout.buffer.flush()


def save_result(result: pa.Table, output_format: str | None, path: Path, raw_text: bool = False) -> None:
    """With no format given, the file's suffix chooses. One that is not known gets CSV."""
    with data_errors(f"write {path}"), _replacing(path) as file:
        match output_format or path.suffix.lower().removeprefix("."):
            case "parquet":
                import pyarrow.parquet as pq

                pq.write_table(result.rename_columns(distinct_names(result.column_names)), file)
            case "arrow" | "feather":
                with pa.ipc.new_file(file, result.schema) as writer:
                    writer.write_table(result)
            case "table":
                file.write(f"{as_table(result, len(result), fit_terminal=False)}\n".encode())
            case "json":
                file.writelines(_as_json(result))
            case "jsonl" | "ndjson":
                file.writelines(_in_batches(partial(_json_objects, "", "\n"), result))
            case "xlsx" | "xls" | "ods" | "gz" | "bz2" | "zst" | "xz" | "zip" as suffix:
                raise DataError(f"cannot write .{suffix} files: use .csv, .tsv, .json, .parquet or .arrow")
            case suffix:
                file.writelines(_as_csv(result, raw_text, "\t" if suffix == "tsv" else ","))


def _without_formulas(result: pa.Table) -> pa.Table:
    """A spreadsheet runs a CSV field that starts like a formula, even in quotes, but not after a '."""
    count = 0

    def guarded(texts: pa.ChunkedArray) -> pa.ChunkedArray:
        nonlocal count
        if not pa.types.is_string(texts.type) and not pa.types.is_large_string(texts.type):
            return texts
        runs = pc.match_substring_regex(texts, _FORMULA)
        if not pc.any(runs).as_py():
            return texts
        runs = pc.and_not(runs, pc.match_substring_regex(texts, _HARMLESS))
        count += pc.sum(runs).as_py()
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
    import html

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


def _in_batches(write: Callable[[pa.Table], bytes], result: pa.Table) -> Iterator[bytes]:
    starts = range(0, len(result), _BATCH_ROWS)
    return parallel(lambda start: write(result.slice(start, _BATCH_ROWS)), starts, 2 * core_count())


def _as_csv(result: pa.Table, raw_text: bool, separator: str = ",") -> Iterator[bytes]:
    def write(rows: pa.Table, header: bool = False) -> bytes:
        text = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=header, delimiter=separator)
        pyarrow.csv.write_csv(rows, text, options)
        return text.getvalue().to_pybytes()

    result = result if raw_text else _without_formulas(result)
    yield write(result[:0], header=True)
    yield from _in_batches(write, result)


def _as_json(result: pa.Table) -> Iterator[bytes]:
    """An array with an object for each row, one a line."""
    yield b"["
    for index, lines in enumerate(_in_batches(partial(_json_objects, ",\n", ""), result)):
        yield lines if index else lines[1:]
    yield b"\n]\n"


def _json_objects(before: str, after: str, rows: pa.Table) -> bytes:
    parts: list[str | pa.Array] = []
    for name, column in zip(distinct_names(rows.column_names), rows.columns, strict=True):
        parts += [
            f"{', ' if parts else before + '{'}{json.dumps(name)}: ",
            _json_values(column.combine_chunks()),
        ]
    lines = pc.binary_join_element_wise(*map(_large, [*parts, "}" + after, ""]))
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()].to_pybytes()


def _large(text: str | pa.Array) -> pa.Scalar | pa.Array:
    return pa.scalar(text, pa.large_string()) if isinstance(text, str) else text


def _json_values(values: pa.Array) -> pa.Array:
    """Arrow writes most values just as `to_json` would, and far faster. The rest go through that."""
    values = values.cast(pa.float64()) if pa.types.is_floating(values.type) else values
    texts = values.cast(pa.large_string())
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return texts.fill_null("null")
    if _is_number(values.type):
        pattern = _PLAIN_FLOAT if pa.types.is_floating(values.type) else r"^[-.\d]+$"
        is_plain = pc.match_substring_regex(texts, pattern)
    else:
        values, is_plain = texts, pc.match_substring_regex(texts, _NEEDS_NO_ESCAPE)
        texts = pc.binary_join_element_wise(_large('"'), texts, _large('"'), _large(""))
    is_other = pc.invert(is_plain.fill_null(True))
    if others := values.filter(is_other).to_pylist():
        texts = pc.replace_with_mask(texts, is_other, pa.array(map(to_json, others), pa.large_string()))
    return texts.fill_null("null")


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
