"""Rows on their way between processes. They go as values, since codes mean something else on each worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from smalti.engine.result import PipelineStats
from smalti.engine.storage.encode import ParallelMap, PlaneWriter, pack_column
from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.pieces import Piece, common_numbering, read_pieces
from smalti.engine.storage.source import ArrowSource
from smalti.engine.storage.table import Table
from smalti.engine.types import SqlType, from_arrow
from smalti.operators.threads import parallel

_SERIAL_ROWS = 2**16  # handing fewer to other threads costs more than it saves


@dataclass(frozen=True)
class TaskReport:
    worker: str
    rows: int  # that came out
    received: dict[str, int]  # bytes, by the worker that sent them
    kernels_compiled: int
    pipelines: list[PipelineStats]
    explanation: list[str]


@dataclass(frozen=True)
class Parcel:
    data: pa.Buffer  # an Arrow stream
    sender: str
    reports: dict[tuple[int, int], TaskReport] = field(default_factory=dict)  # by stage and share

    def __sizeof__(self) -> int:
        """For Dask, which places, steals and spills by size."""
        return self.data.size


def to_stream(table: pa.Table) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return stream.getvalue()


def from_stream(data: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """A column whose values outgrew its type on one worker takes the wider type on all."""

    def width(type: pa.DataType) -> tuple[int, int]:
        if pa.types.is_string(type) or pa.types.is_large_string(type):
            return pa.types.is_large_string(type), 0
        return type.bit_width, getattr(type, "precision", pa.types.is_signed_integer(type))

    columns = []
    for parts in zip(*(table.columns for table in tables), strict=True):
        widest = max((part.type for part in parts), key=width)
        if any(part.type == pa.uint64() for part in parts) and widest == pa.int64():
            widest = pa.decimal128(38, 0)
        parts = tuple(part if part.type == widest else part.cast(widest) for part in parts)
        columns.append(pa.chunked_array([chunk for part in parts for chunk in part.chunks], widest))
    return pa.Table.from_arrays(columns, tables[0].column_names)


def pieces_of(column: pa.ChunkedArray) -> list[Piece]:
    type = from_arrow(column.type)
    assert type is not None
    return read_pieces(column, type)


class _WholeWords(PlaneWriter):
    """Kernels are compiled for their planes' widths. With one width, new values seldom need new kernels."""

    def start(self, widths: list[int], rows: int) -> None:
        super().start([32] * len(widths), rows)


class ReceivedTable(Table):
    """An earlier stage's rows. Its columns have the plan's types, which their values may have outgrown."""

    def __init__(
        self, name: str, parts: Sequence[pa.Table], types: Mapping[str, SqlType], segment_rows: int
    ) -> None:
        source = ArrowSource(parts[0].slice(0, 0))
        source.piece_rows = [len(part) for part in parts]
        super().__init__(name, source, segment_rows)
        self._parts, self._types = parts, types

    def pack(self, names: Sequence[str]) -> None:
        if self.rows > _SERIAL_ROWS:
            super().pack(names)
        else:
            self._packed |= {name: self._pack_column(name) for name in names if name not in self._packed}

    def _pack_column(self, name: str) -> PackedColumn:
        pieces = [piece for part in self._parts for piece in pieces_of(part.column(name))]
        pieces, domain = common_numbering(pieces, self._types[name])
        each: ParallelMap = parallel if self.rows > _SERIAL_ROWS else map
        return pack_column(pieces, domain, self.segment_rows, each, _WholeWords())
