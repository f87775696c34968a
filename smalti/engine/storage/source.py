"""Where a table's rows come from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import pyarrow as pa


class Source(ABC):
    """Rows in pieces that can be read one column at a time, in any order and from several threads."""

    schema: pa.Schema
    piece_rows: Sequence[int]  # pieces may have any sizes; about a million rows is best

    @abstractmethod
    def read(self, column: str, piece: int) -> pa.Array | pa.ChunkedArray:
        """One piece of one column. It may be dictionary-encoded even if the schema says plain text."""


class ArrowSource(Source):
    """A table that is already in memory."""

    PIECE_ROWS = 2**20

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.schema = table.schema
        starts = range(0, table.num_rows, self.PIECE_ROWS)
        self.piece_rows = [min(self.PIECE_ROWS, table.num_rows - start) for start in starts]

    def read(self, column: str, piece: int) -> pa.ChunkedArray:
        return self._table.column(column).slice(piece * self.PIECE_ROWS, self.PIECE_ROWS)
