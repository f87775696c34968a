"""Splits a file's rows into fields of text.

pyarrow does it wherever the file is regular. Where it is not, the `csv` module goes through it row by row,
and either names the faulty line or mends it as the options say.
"""

import codecs
import itertools
import re
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from smalti.engine.storage.delimited.options import option
from smalti.engine.storage.delimited.readings import without
from smalti.engine.storage.delimited.shape import Record, Shape
from smalti.engine.storage.delimited.text import open_utf8
from smalti.engine.storage.source import Source
from smalti.engine.storage.spool import Spool
from smalti.errors import DataError
from smalti.operators.threads import core_count, parallel

BLOCK_BYTES = 2**22
_SAMPLE_BYTES = 2**18
_BATCH_ROWS = 2**14
_LONGEST_QUOTED_LINES = 10_000
_TOTAL = re.compile(r"\s*(grand )?totals?:?\s*", re.I)


class Irregular(Exception):
    """pyarrow cannot be trusted with the file."""


def read_rows(shape: Shape) -> Source:
    """Every field as text, an empty one as NULL. Empty rows are left out."""
    try:
        return read_regular_rows(shape, _schema(shape), lambda table: table)
    except Irregular:
        return _finished(shape, Spool(_schema(shape), map(partial(_tidied, shape), _mended_tables(shape))))


def read_regular_rows(shape: Shape, schema: pa.Schema, convert: Callable[[pa.Table], pa.Table]) -> Source:
    """Each block's texts are converted to the schema as soon as they are split."""
    tables = parallel(
        lambda block: convert(_table(shape, block)), _blocks(shape, BLOCK_BYTES), core_count(), "texts"
    )
    with closing(tables):
        return _finished(shape, Spool(schema, tables))


def first_rows(shape: Shape) -> pa.Table:
    """Of a regular file."""
    with closing(_blocks(shape, _SAMPLE_BYTES)) as blocks:
        block = next(blocks, None)
    return _schema(shape).empty_table() if block is None else _table(shape, block)


def _finished(shape: Shape, rows: Source) -> Source:
    if shape.options.skip_footer is None and rows.piece_rows:
        _refuse_totals(shape, rows)
    if shape.options.header is not False:  # separators at the ends of lines make columns with nothing in them
        empty = {name for name in shape.unnamed if _is_empty(rows, name)}
        rows.schema = pa.schema([field for field in rows.schema if field.name not in empty])
    return rows


def _schema(shape: Shape) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in shape.names])


def _tidied(shape: Shape, table: pa.Table) -> pa.Table:
    def tidy(values: pa.ChunkedArray) -> pa.ChunkedArray:
        if shape.options.trim or shape.spaced:
            values = without(pc.utf8_trim_whitespace(values), [""])
        return without(values, list(shape.options.nulls)) if shape.options.nulls else values

    return pa.table(list(map(tidy, table.columns)), schema=table.schema)


def _blocks(shape: Shape, size: int) -> Generator[bytes, None, None]:
    """Runs of whole rows."""
    quote = shape.options.quote.encode()
    if shape.spaced or shape.options.skip_footer or shape.line_end == "\r":
        raise Irregular
    with open_utf8(shape.path, shape.options.encoding) as text:
        for _ in range(shape.lines_above_rows):
            if b"\r" in text.readline().removesuffix(b"\r\n"):  # it was counted as several lines
                raise Irregular
        while start := text.read(size):
            lines = [start, text.readline()]
            quotes = sum(_count(quote, each) for each in lines)
            while quotes % 2:  # the block ends inside a quoted field
                lines.append(text.readline())
                quotes += lines[-1].count(quote)
                if not lines[-1] or len(lines) > _LONGEST_QUOTED_LINES:
                    raise Irregular
            yield b"".join(lines)


def _count(quote: bytes, block: bytes) -> int:
    """Several times faster than `bytes.count`."""
    return (
        int(np.count_nonzero(np.frombuffer(block, np.uint8) == quote[0])) if quote and quote in block else 0
    )


def _table(shape: Shape, block: bytes) -> pa.Table:
    if shape.options.quote and shape.options.quote.encode() in block:
        if not (_quotes_enclose_fields(shape, block) or _is_well_quoted(shape, block)):
            raise Irregular
        if shape.line_end == "\r\n":
            block = block.replace(b"\r\n", b"\n")
    return _tidied(shape, _without_empty_rows(_parse(shape, block)))


def _quotes_enclose_fields(shape: Shape, block: bytes) -> bool:
    """A quick proof of good quoting: every pair has a field's end or another pair on each side."""
    data, is_edge = np.frombuffer(block, np.uint8), np.zeros(256, bool)
    is_edge[list(f"{shape.options.quote}{shape.separator}\r\n".encode())] = True
    outside = np.flatnonzero(data == ord(shape.options.quote))
    outside[::2] -= 1
    outside[1::2] += 1
    return bool(is_edge.take(data.take(outside, mode="clip")).all())


def _is_well_quoted(shape: Shape, block: bytes) -> bool:
    """pyarrow lets a quote close anywhere, so two stray ones would swallow the rows between them."""
    quote, separator = (f"\\x{ord(each):02x}" for each in (shape.options.quote, shape.separator))
    ends = rf"{separator}\r\n"
    field = f"(?:{quote}(?:[^{quote}]|{quote}{quote})*{quote} *|[^{quote}{ends}][^{ends}]*|)"
    whole = pa.scalar(block.removeprefix(codecs.BOM_UTF8), pa.large_binary())
    return pc.match_substring_regex(whole, f"^(?:{field}[{ends}])*{field}$").as_py()


def _parse(shape: Shape, block: bytes) -> pa.Table:
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                column_names=shape.names, block_size=min(len(block), 2**30), use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=shape.separator,
                quote_char=shape.options.quote or False,
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=_schema(shape),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=not block.isascii(),
            ),
        )
    except pa.ArrowInvalid as error:
        raise Irregular from error


def _without_empty_rows(table: pa.Table) -> pa.Table:
    def is_blank(values: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.or_kleene(pc.utf8_is_space(values), values.is_null())

    if not pc.any(is_blank(table.column(0))).as_py():
        return table
    return table.filter(pc.invert(reduce(pc.and_, map(is_blank, table.columns))))


def _mended_tables(shape: Shape) -> Iterator[pa.Table]:
    def cell(text: str) -> str | None:
        return (text.replace("\r\n", "\n") if shape.line_end == "\r\n" else text) or None

    rows = _mended_rows(shape)
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        yield pa.table([list(map(cell, cells)) for cells in zip(*batch, strict=True)], schema=_schema(shape))


def _mended_rows(shape: Shape) -> Iterator[list[str]]:
    width, ragged = len(shape.names), shape.options.ragged
    named = max(
        (index + 1 for index, name in enumerate(shape.names) if name not in shape.unnamed), default=width
    )
    skipped = []
    for line, fields in _above_footer(shape):
        is_long = bool("".join(fields[width:]).strip())
        if not is_long and (len(fields) >= named or ragged == "pad"):
            yield fields[:width] + [""] * (width - len(fields))
        elif ragged == "skip":
            skipped.append(line)
        else:
            fault = "has too many fields" if is_long else "is cut short"
            pad = "" if is_long else f"{option('ragged', 'pad')} to fill such rows with NULL, or "
            raise DataError(
                f"{shape.path}, line {line} {fault}: it has {len(fields)}, not {named}, between "
                f"{shape.separator!r}: {shape.separator.join(fields)[:60]!r}. Give {pad}"
                f"{option('ragged', 'skip')} to leave them out; separator and skip_lines place the table"
            )
    if skipped:
        warnings.warn(
            f"{shape.path}: ragged rows left out: {len(skipped):,}, from line {skipped[0]}", stacklevel=2
        )


def _above_footer(shape: Shape) -> Iterator[Record]:
    held: deque[Record] = deque()
    for record in shape.records():
        held.append(record)
        if len(held) > (shape.options.skip_footer or 0):
            yield held.popleft()


def _refuse_totals(shape: Shape, rows: Source) -> None:
    """A spreadsheet's row of totals would double every sum. A label that recurs is a category."""
    last = len(rows.piece_rows) - 1
    for name in shape.names:
        values = rows.read(name, last)
        if not values[-1].is_valid:
            continue
        label = values[-1].as_py() if values.type == pa.string() else ""
        if _TOTAL.fullmatch(label) and len(shape.names) > 1 and pc.sum(pc.equal(values, label)).as_py() == 1:
            raise DataError(
                f"{shape.path}: the last row starts with {label!r}, and may sum the others: give "
                f"{option('skip_footer', 1)} to leave it out, or {option('skip_footer', 0)} to keep it"
            )
        return


def _is_empty(rows: Source, name: str) -> bool:
    return all(rows.read(name, piece).null_count == count for piece, count in enumerate(rows.piece_rows))
