"""A query's result."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

_SHOWN_ROWS = 20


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
        from smalti.display.results import as_table  # slow to import, and only for people

        return as_table(self._table, _SHOWN_ROWS)

    def _repr_html_(self) -> str:
        from smalti.display.results import as_html

        return as_html(self._table, _SHOWN_ROWS)

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self) -> Any:
        """A DataFrame. Sums of integers become int64 where they fit; other decimals stay exact."""
        import pandas

        def series(column: pa.ChunkedArray) -> Any:
            if pa.types.is_integer(column.type) and column.null_count:  # as floats, they would be rounded
                name = str(column.type).replace("uint", "UInt").replace("int", "Int")
                return column.to_pandas(types_mapper=lambda _: pandas.api.types.pandas_dtype(name))
            return column.to_pandas()

        columns = {index: series(_as_integers(column)) for index, column in enumerate(self._table.columns)}
        return pandas.DataFrame(columns, copy=False).set_axis(self._table.column_names, axis=1)

    def to_numpy(self) -> dict[str, np.ndarray]:
        """An array for each column, masked if it has NULLs. Decimals are as in `to_pandas`."""
        names = distinct_names(self._table.column_names)
        return {
            name: _as_numpy(_as_integers(each)) for name, each in zip(names, self._table.columns, strict=True)
        }

    def to_polars(self) -> Any:
        import polars

        return polars.DataFrame(self._table.rename_columns(distinct_names(self._table.column_names)))


def _as_integers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_decimal(column.type) and column.type.scale == 0:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return column


def _as_numpy(column: pa.ChunkedArray) -> np.ndarray:
    if not column.null_count:
        return column.to_numpy()
    keeps_type = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    filled = column.fill_null(pa.scalar(0).cast(column.type)) if keeps_type else column
    return np.ma.MaskedArray(filled.to_numpy(), column.is_null().to_numpy())


def distinct_names(names: list[str]) -> list[str]:
    """A repeated name gets a number, since it would hide the column before it."""
    distinct: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in range(1, len(names) + 1))
        is_new = name not in distinct
        distinct.append(
            name if is_new else next(each for each in numbered if each not in (*names, *distinct))
        )
    return distinct
