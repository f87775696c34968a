"""A query's result."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa


@dataclass(frozen=True)
class Stats:
    device: str
    seconds: float  # from SQL text to the Arrow result on the host
    kernels_compiled: int  # not found in this process or in the disk cache


class Result:
    """Rows on the host. Anything that reads the Arrow C stream can take it: `pyarrow.table(result)`."""

    def __init__(self, table: pa.Table, device: str, seconds: float, kernels_compiled: int) -> None:
        self._table = table
        self._stats = device, seconds, kernels_compiled

    @property
    def stats(self) -> Stats:
        return Stats(*self._stats)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return self._table.num_rows

    def __repr__(self) -> str:
        return f"<smalti.Result: {len(self):,} rows>\n{self._table.to_string(preview_cols=20)}"

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self) -> Any:
        """A DataFrame. Sums of integers become int64 where they fit; other decimals stay exact."""
        return pa.Table.from_arrays(
            list(map(_as_integers, self._table.columns)), self._table.column_names
        ).to_pandas()


def _as_integers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # With NULLs, pandas would turn the integers into floats and round them.
    if pa.types.is_decimal(column.type) and column.type.scale == 0 and not column.null_count:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return column
