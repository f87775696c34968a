"""Writes a table into a new folder, one column at a time. Nothing here changes what a database holds."""

import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from smalti.engine.storage.layout import Layout
from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.pieces import read_pieces
from smalti.engine.storage.reorder import reordered
from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress
from smalti.engine.types import from_arrow
from smalti.errors import DataError
from smalti.operators.threads import core_count, parallel
from smalti.saved.column_file import write_packed, write_plain
from smalti.saved.folder import new_table_folder
from smalti.saved.manifest import ColumnEntry, TableEntry
from smalti.saved.spill import PIECES_AT_ONCE, pack_through_disk
from smalti.saved.table import PIECE_ROWS, SavedSource

ColumnWriter = Callable[[Path, pa.Field], ColumnEntry]


def write_table(
    root: Path, name: str, source: Source, segment_rows: int, layout: Layout, progress: Progress | None
) -> TableEntry:
    """The rows in the source's order."""

    def read(field: pa.Field, piece: int) -> pa.Array | pa.ChunkedArray:
        values = source.read(field.name, piece)
        if len(values) != source.piece_rows[piece]:
            raise DataError(f"column {field.name} of {name} does not have the table's {rows:,} rows")
        return values

    def write_column(path: Path, field: pa.Field) -> ColumnEntry:
        type = from_arrow(field.type)

        def convert(piece: int) -> list:
            try:
                values = read(field, piece)
                return [values.cast(field.type)] if type is None else read_pieces(values, type)
            except pa.ArrowInvalid as error:
                reason = f"as {type or field.type}: {error}"
                raise DataError(f"cannot read column {field.name} of {name} {reason}") from error

        with closing(parallel(convert, range(len(source.piece_rows)), _pieces_ahead())) as converted:
            parts = chain.from_iterable(converted)
            if type is None:
                return write_plain(path, field, parts)
            return write_packed(path, pack_through_disk(parts, type, segment_rows, path.parent))

    rows = int(sum(source.piece_rows))
    schema = pa.schema([_stored_field(field) for field in source.schema])
    unwritten = TableEntry(name, "", rows, segment_rows, schema, layout, [])
    return _write_columns(root, unwritten, write_column, f"Saving {name}", progress)


def write_in_order(root: Path, table: TableEntry, order: np.ndarray, progress: Progress | None) -> TableEntry:
    """A copy of a table that is already written, in which row n is its row `order[n]`."""
    source = SavedSource(root, table)

    def write_column(path: Path, field: pa.Field) -> ColumnEntry:
        column = source.column(field.name)
        source.forget(field.name)
        if isinstance(column, PackedColumn):
            return write_packed(path, reordered(column, order, table.segment_rows))
        column, starts = column.cast(_without_views(field.type)), range(0, len(order), PIECE_ROWS)
        parts = (_take(column, order[start : start + PIECE_ROWS]).cast(field.type) for start in starts)
        return write_plain(path, field, parts)

    with closing(source.lease):
        return _write_columns(root, table, write_column, f"Clustering {table.name}", progress)


def _take(values: pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    """Chunk by chunk, since Arrow's own `take` would first join the whole column in memory."""
    ascending, places = np.unique(rows.astype(np.int64), return_inverse=True)
    starts = np.cumsum([0, *map(len, values.chunks)])
    wanted = np.split(ascending, ascending.searchsorted(starts[1:-1]))
    parts = [
        chunk.take(own - start) for chunk, own, start in zip(values.chunks, wanted, starts, strict=False)
    ]
    return pa.concat_arrays(parts).take(places)


def _without_views(type: pa.DataType) -> pa.DataType:
    """Arrow cannot take rows of view types, which are what Polars gives."""

    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(_without_views(field.type))

    if pa.types.is_struct(type):
        return pa.struct([inner(field) for field in type])
    if pa.types.is_large_list(type):
        return pa.large_list(inner(type.value_field))
    if pa.types.is_list(type) or pa.types.is_fixed_size_list(type):
        return pa.list_(inner(type.value_field), getattr(type, "list_size", -1))
    if pa.types.is_string_view(type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(type) else type


def _write_columns(
    root: Path, table: TableEntry, write_column: ColumnWriter, activity: str, progress: Progress | None
) -> TableEntry:
    report = progress or (lambda *_: None)
    folder, columns = new_table_folder(root), []
    for number, field in enumerate(table.schema):
        report(activity, number, len(table.schema))
        suffix = "arrow" if from_arrow(field.type) else "arrows"
        try:
            columns.append(write_column(folder / f"{number}.{suffix}", field))
        except BaseException as error:
            # The frames map scratch files, which would fill the disk for as long as the error is kept.
            traceback.clear_frames(error.__traceback__)
            raise
    report(activity, len(columns), len(columns))
    return replace(table, folder=folder.name, columns=columns)


def _stored_field(field: pa.Field) -> pa.Field:
    """Packing makes its own dictionary, which may outgrow the index type of the source's."""
    repacked = pa.types.is_dictionary(field.type) and from_arrow(field.type)
    return pa.field(field.name, field.type.value_type if repacked else field.type, metadata=field.metadata)


def _pieces_ahead() -> int:
    return min(core_count(), PIECES_AT_ONCE)
