"""A named table whose columns are packed on first use."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from smalti.engine.storage.encode import pack_column
from smalti.engine.storage.layout import Layout
from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.pieces import common_numbering, read_pieces
from smalti.engine.storage.source import Source
from smalti.engine.types import from_arrow
from smalti.errors import DataError
from smalti.operators.threads import parallel, pool

Progress = Callable[[str, int, int], None]  # what is being done, steps done, steps in all

# Smaller columns are packed side by side. Larger ones take turns, as each is held unpacked for a moment.
_SIDE_BY_SIDE_ROWS = 2**24


class Table:
    def __init__(
        self,
        name: str,
        source: Source,
        segment_rows: int = 2**20,
        progress: Progress | None = None,
        layout: Layout | None = None,
    ) -> None:
        """`layout` says how the source's rows are ordered already."""
        self.name = name
        self.source = source
        self.schema = source.schema
        self.rows = int(sum(source.piece_rows))
        self.segment_rows = segment_rows
        self.segments = -(-self.rows // segment_rows)
        self.segment_lengths = np.minimum(segment_rows, self.rows - np.arange(self.segments) * segment_rows)
        self.layout = layout or Layout()
        self.zones: dict[str, list[Any]] = {}  # see `clustering.zones_of`
        self.progress = progress
        self._packed: dict[str, PackedColumn] = {}

    def column(self, name: str) -> PackedColumn:
        if name not in self._packed:
            self.pack([name])
        return self._packed[name]

    def pack(self, names: Sequence[str]) -> None:
        missing = [name for name in dict.fromkeys(names) if name not in self._packed]
        each = pool("columns").map if self.rows <= _SIDE_BY_SIDE_ROWS else map
        packed = each(self._pack_column, missing)
        for done, name in enumerate(missing):
            self._report(done, len(missing))
            self._packed[name] = next(packed)
        if missing:
            self._report(len(missing), len(missing))

    def _report(self, done: int, total: int) -> None:
        if self.progress is not None:
            self.progress(f"Packing {self.name}", done, total)

    def _pack_column(self, name: str) -> PackedColumn:
        type = from_arrow(self.schema.field(name).type)
        assert type is not None

        try:
            numbers = range(len(self.source.piece_rows))
            read = parallel(lambda number: read_pieces(self.source.read(name, number), type), numbers)
            pieces, domain = common_numbering([piece for some in read for piece in some], type)
        except pa.ArrowInvalid as error:
            raise DataError(f"cannot read column {name} of {self.name} as {type}: {error}") from error
        if sum(map(len, pieces)) != self.rows:
            raise DataError(f"column {name} of {self.name} does not have the table's {self.rows:,} rows")
        return pack_column(pieces, domain, self.segment_rows, parallel)
