"""Writes a table into a new folder, one column at a time. Nothing here changes what a database holds."""

from collections.abc import Callable, Iterator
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
from smalti.engine.storage.threads import parallel
from smalti.engine.types import from_arrow
from smalti.errors import DataError
from smalti.operators.targets.cpu import core_count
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

    def taken(values: pa.ChunkedArray) -> Iterator[pa.Array]:
        return (values.take(order[start : start + PIECE_ROWS]) for start in range(0, len(order), PIECE_ROWS))

    def write_column(path: Path, field: pa.Field) -> ColumnEntry:
        column = source.column(field.name)
        source.forget(field.name)
        if isinstance(column, PackedColumn):
            return write_packed(path, reordered(column, order, table.segment_rows))
        return write_plain(path, field, taken(column))

    with closing(source.lease):
        return _write_columns(root, table, write_column, f"Clustering {table.name}", progress)


def _write_columns(
    root: Path, table: TableEntry, write_column: ColumnWriter, activity: str, progress: Progress | None
) -> TableEntry:
    report = progress or (lambda *_: None)
    folder, columns = new_table_folder(root), []
    for number, field in enumerate(table.schema):
        report(activity, number, len(table.schema))
        suffix = "arrow" if from_arrow(field.type) else "arrows"
        columns.append(write_column(folder / f"{number}.{suffix}", field))
    report(activity, len(columns), len(columns))
    return replace(table, folder=folder.name, columns=columns)


def _stored_field(field: pa.Field) -> pa.Field:
    """Packing makes its own dictionary, which may outgrow the index type of the source's."""
    type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return pa.field(field.name, type, metadata=field.metadata)


def _pieces_ahead() -> int:
    return min(core_count(), PIECES_AT_ONCE)
