"""A query's result."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa


@dataclass(frozen=True)
class PipelineStats:
    """What one device did for one pipeline, sort or exchange."""

    name: str
    device: str
    seconds: float | None
    rows: int  # that went in
    segments: int  # that were read
    segments_skipped: int
    cache_hits: int  # these count each segment once for each of its columns
    cache_misses: int
    bytes_read: int  # of stored columns, wherever they lay; estimated from the filters' selectivity
    bytes_cached: int  # copied into the cache
    link_bytes: dict[str, int]  # copied or read in place, by where they came from: "host" or a device


@dataclass(frozen=True)
class Stats:
    device: str
    seconds: float  # from SQL text to the Arrow result on the host
    kernels_compiled: int  # not found in this process or in the disk cache
    pipelines: list[PipelineStats]

    @property
    def link_bytes(self) -> dict[tuple[str, str], int]:
        """The bytes over each link, as (from, to)."""
        totals: Counter[tuple[str, str]] = Counter()
        for each in self.pipelines:
            totals.update({(source, each.device): size for source, size in each.link_bytes.items()})
        return dict(totals)


@dataclass(frozen=True)
class MemoryUse:
    """A device's budgets and what it has taken of them, in bytes."""

    cache_size: int | None
    cached: int
    cache_reserved: int
    working_memory: int
    working_reserved: int
    spilled: int  # host memory, for results and for what exceeded the working budget


class Result:
    """Rows on the host. Anything that reads the Arrow C stream can take it: `pyarrow.table(result)`."""

    def __init__(
        self,
        table: pa.Table,
        device: str,
        seconds: float,
        kernels_compiled: int,
        pipelines: Callable[[], list[PipelineStats]],
    ) -> None:
        self._table = table
        self._totals = device, seconds, kernels_compiled
        self._pipelines = pipelines

    @cached_property
    def stats(self) -> Stats:
        return Stats(*self._totals, self._pipelines())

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
