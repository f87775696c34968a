"""A query's result as a table, CSV, JSON or Parquet, on stdout or in a file."""

import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from smalti.display.terminal import counted, printable, render_table, say
from smalti.engine.storage.files import data_errors

_BATCH_ROWS = 2**14


def print_result(result: pa.Table, output_format: str, max_rows: int) -> None:
    if output_format == "table":
        say(as_table(result, max_rows))
        return
    for text in _as_csv(result) if output_format == "csv" else _as_json(result):
        sys.stdout.buffer.write((printable(text, keep="\n") if sys.stdout.isatty() else text).encode())
    sys.stdout.buffer.flush()


def save_result(result: pa.Table, output_format: str | None, path: Path) -> None:
    """With no format given, the file's suffix chooses: JSON, Parquet, Arrow IPC, or else CSV."""
    with data_errors(f"write {path}"), _replacing(path) as file:
        match output_format or path.suffix.lower().removeprefix("."):
            case "parquet":
                pq.write_table(result.rename_columns(_distinct(result.column_names)), file)
            case "arrow" | "feather":
                with pa.ipc.new_file(file, result.schema) as writer:
                    writer.write_table(result)
            case "table":
                file.write(f"{as_table(result, len(result), fit_terminal=False)}\n".encode())
            case "json":
                file.writelines(map(str.encode, _as_json(result)))
            case _:
                file.writelines(map(str.encode, _as_csv(result)))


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
    count = counted(len(result), "row") + (
        f", the first {len(shown):,} shown" if len(shown) < len(result) else ""
    )
    return f"{render_table(result.column_names, cells, numbers, fit_terminal=fit_terminal)}\n({count})"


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


def _as_csv(result: pa.Table) -> Iterator[str]:
    for start in range(0, max(1, len(result)), _BATCH_ROWS):
        text = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=start == 0)
        pyarrow.csv.write_csv(result.slice(start, _BATCH_ROWS), text, options)
        yield text.getvalue().to_pybytes().decode()


def _as_json(result: pa.Table) -> Iterator[str]:
    """An array with an object for each row, one a line."""
    names, separator = _distinct(result.column_names), "\n"
    yield "["
    for batch in result.to_batches(_BATCH_ROWS):
        if len(batch):
            yield separator + ",\n".join(
                to_json(dict(zip(names, row, strict=True))) for row in python_rows(batch)
            )
            separator = ",\n"
    yield "\n]\n"


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gets a number, since it would hide the column before it."""
    distinct: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in range(1, len(names) + 1))
        is_new = name not in distinct
        distinct.append(
            name if is_new else next(each for each in numbered if each not in (*names, *distinct))
        )
    return distinct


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
