"""One stable pass that groups rows by a digit of up to eight bits. Split and radix sort are made of these.

The digit comes from a row's lead column. Up to two more columns are carried along.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from smalti.operators.grid.digit_kernels import (
    COUNT_ROWS,
    MOST_GROUPS,
    SCAN_KERNEL,
    Order,
    PassKind,
    TileShape,
    histogram_kernel,
    scatter_header_bytes,
    scatter_kernel,
)
from smalti.operators.grid.launch import Workspace, ceil_divide
from smalti.operators.targets.cuda import CudaTarget

_FEW_BITS = 5


@lru_cache(256)
def tile_shape(kind: PassKind, shared_bytes: int) -> TileShape:
    """The first that fits of the shapes that measured best.

    With few buckets, small blocks overlap each other's waits. With many, a pass is limited by its writes,
    and the largest tile gives each bucket the longest run.
    """
    row_bytes = np.dtype(kind.lead_type).itemsize + sum(kind.carried_sizes)
    if kind.bits <= _FEW_BITS:
        shapes = [(256, 32, 3)] if row_bytes <= 4 else []
        shapes += [(256, 32, 2), (256, 16, 2)]
    else:
        shapes = [(384, 32, 2)] if row_bytes <= 4 else []
        shapes += [(512, items, 1) for items in (32, 24, 16, 8)]
    for threads, items, resident in shapes:
        if (
            resident * (scatter_header_bytes(threads, kind.bits) + threads * items * row_bytes)
            <= shared_bytes
        ):
            return TileShape(threads, items, resident)
    return TileShape(256, 8, 1)


def table_sizes(target: CudaTarget, kind: PassKind, rows: int) -> list[int]:
    """The bytes of the tables that passes over at most `rows` rows need."""
    threads, items, _ = tile_shape(kind, target.shared_bytes)
    assert threads * items % COUNT_ROWS == 0
    tiles = ceil_divide(rows, threads * items)
    return [4 * tiles << kind.bits, 4 * min(tiles, MOST_GROUPS) << kind.bits, 8 + (4 << kind.bits)]


class DigitPasses:
    """Launches passes. The workspace's first parts must have the `table_sizes`."""

    def __init__(
        self, target: CudaTarget, kind: PassKind, workspace: Workspace, order: Order = (0, 0)
    ) -> None:
        self._target, self._workspace, self._order = target, workspace, order
        self._kind, self._shape = kind, tile_shape(kind, target.shared_bytes)
        self._tile_counts, self._group_counts, self._stray_mark = workspace.addresses[:3]
        self._totals = self._stray_mark + 8  # so that one call clears both

    def count(self, lead: int, rows: int, shift: int, limit: int = 0) -> None:
        """Start a pass. If its kind checks codes, those from `limit` up are strays."""
        kind, tile_rows = self._kind, self._shape.threads * self._shape.items
        self._rows, self._tiles = rows, ceil_divide(rows, tile_rows)
        group_tiles = ceil_divide(self._tiles, MOST_GROUPS)
        self._groups = ceil_divide(self._tiles, group_tiles)
        self._layout = rows, group_tiles, *self._order, shift, self._tile_counts, self._group_counts
        self._workspace.clear(self._stray_mark, 8 + (4 << kind.bits))
        histogram_kernel(kind.code_of, kind.lead_type, kind.bits, kind.checks_codes).launch(
            self._target, self._groups, lead, *self._layout, tile_rows, self._totals, limit, self._stray_mark
        )

    def scatter(
        self, sources: Sequence[int], outputs: Sequence[int], offsets: tuple[int, int] = (0, 0)
    ) -> None:
        """End the pass by moving three columns. `offsets` is where to write bucket offsets, and how many."""
        target, buckets = self._target, 1 << self._kind.bits
        SCAN_KERNEL.launch(target, buckets, self._group_counts, self._groups, buckets, self._totals, *offsets)
        scatter_kernel(self._kind, self._shape).launch(target, self._tiles, *sources, *outputs, *self._layout)

    def first_stray_row(self) -> int | None:
        """Of the latest pass. This waits for the stream."""
        mark = int(self._workspace.read(self._stray_mark, 1, np.int64)[0])
        return self._rows - mark if mark else None
