"""Writing rows that wait in shared memory. Neighbouring threads write neighbouring rows. For the GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from smalti.operators.block.reorder import Holding, holds, row_of
from smalti.operators.block.scan import lane_index
from smalti.operators.targets.intrinsics import LANES, Pointer


def warp_write_run(staged: Pointer, count: int, output: Pointer) -> None:
    for row in range(np.int32(lane_index()), np.int32(count), np.int32(LANES)):
        output[row] = staged[row]


def block_write_run(staged: Pointer, holding: Holding, output: Pointer) -> None:
    for item in range(holding.items):
        if holds(holding, item):
            output[row_of(holding, item)] = staged[row_of(holding, item)]


def block_scatter(holding: Holding, write_place: Callable[[int, Any], None], state: Any) -> None:
    """Call `write_place(place, state)` for each staged row. A bucket's rows lie together, and leave so."""
    for item in range(holding.items):
        if holds(holding, item):
            write_place(row_of(holding, item), state)
