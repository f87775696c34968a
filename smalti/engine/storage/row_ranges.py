"""Some consecutive rows of a source, as a source."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import pyarrow as pa

from smalti.engine.storage.appending import pieces_of
from smalti.engine.storage.source import Source

Run = tuple[Source, int, int, int]  # a source, one of its pieces, a first row in that, and a number of rows


class RowRange(Source):
    def __init__(self, schema: pa.Schema, runs: Sequence[Run]) -> None:
        self.schema, self.runs = schema, runs
        self.piece_rows = [rows for *_, rows in runs]

    def read(self, column: str, piece: int) -> pa.Array | pa.ChunkedArray:
        source, own, first, rows = self.runs[piece]
        return source.read(column, own).slice(first, rows)


def row_range(source: Source, start: int, stop: int) -> RowRange:
    runs, starts = [], [0, *accumulate(source.piece_rows)]
    for (own, piece), (first, end) in zip(pieces_of(source), pairwise(starts), strict=True):
        if (rows := min(stop, end) - max(start, first)) > 0:
            runs.append((own, piece, max(0, start - first), rows))
    return RowRange(source.schema, runs)
