"""Adds rows to a table's source."""

import pyarrow as pa

from smalti.engine.storage.files import read_pieces
from smalti.engine.storage.source import ArrowSource, Source
from smalti.engine.types import Kind, from_arrow
from smalti.errors import DataError

_EXACT = (Kind.INTEGER, Kind.DECIMAL)


class Chained(Source):
    """One source's rows, and then another's with the same schema."""

    def __init__(self, first: Source, second: Source) -> None:
        self.schema = first.schema
        self._pieces = [*pieces_of(first), *pieces_of(second)]
        self.piece_rows = [source.piece_rows[piece] for source, piece in self._pieces]

    def read(self, column: str, piece: int) -> pa.Array | pa.ChunkedArray:
        source, own = self._pieces[piece]
        return source.read(column, own)


def pieces_of(source: Source) -> list[tuple[Source, int]]:
    return (
        source._pieces
        if isinstance(source, Chained)
        else [(source, piece) for piece in range(len(source.piece_rows))]
    )


class Conformed(Source):
    """A source under a table's schema. Columns match by name; a value that would change is an error."""

    def __init__(self, table: str, schema: pa.Schema, source: Source) -> None:
        self.schema, self.piece_rows = schema, source.piece_rows
        self._table, self._source = table, source
        self._names = {name.casefold(): name for name in source.schema.names}
        if strays := self._names.keys() ^ {name.casefold() for name in schema.names}:
            raise DataError(f"cannot append to {table}: only one side has a column {min(strays)!r}")
        for field in schema:
            given = source.schema.field(self._names[field.name.casefold()]).type
            if not _converts(given, field.type):
                raise DataError(
                    f"cannot append to {table}: {field.name} is {field.type} there, but {given} here"
                )

    def read(self, column: str, piece: int) -> pa.Array | pa.ChunkedArray:
        values, wanted = (
            self._source.read(self._names[column.casefold()], piece),
            self.schema.field(column).type,
        )
        type = from_arrow(wanted)
        if type is None or (type.kind is Kind.TEXT and not pa.types.is_null(values.type)):
            return values
        try:
            return values.cast(wanted.value_type if pa.types.is_dictionary(wanted) else wanted)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"cannot append to {self._table}: {column} must be {wanted}: {error}") from error


def _converts(given: pa.DataType, wanted: pa.DataType) -> bool:
    old, new = from_arrow(wanted), from_arrow(given)
    if old is None or new is None or pa.types.is_null(given):
        return given == wanted or (old is not None and pa.types.is_null(given))
    if old.kind is Kind.FLOAT:
        return new.kind is Kind.INTEGER or (new.kind is Kind.FLOAT and new.bits <= old.bits)
    return (old.kind is new.kind and bool(old.zone) == bool(new.zone)) or (
        old.kind in _EXACT and new.kind in _EXACT
    )


def appended(table: str, old: Source, new: Source) -> Source:
    """The new rows are read at once, so that a fault in them leaves the table as it was."""
    pieces = list(read_pieces(Conformed(table, old.schema, new)))
    return Chained(old, ArrowSource(pa.concat_tables(pieces))) if pieces else old
