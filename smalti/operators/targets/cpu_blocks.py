"""The block intrinsics that the CPU has. One thread holds all the lanes of a tile, so none of them waits."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from smalti.operators.targets.block_intrinsics import MOST_TILE_COUNTERS
from smalti.operators.targets.intrinsics import Pointer
from smalti.operators.targets.llvm import I32, Lowering


def sync_lanes() -> None:
    pass


def my_lane_share(count: int) -> range:
    return range(count)


@intrinsic
def tile_counters(typing: Any, count: Any, offset: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, I32, size=MOST_TILE_COUNTERS)

    return types.CPointer(types.uint32)(types.int64, types.int64), emit


def bump_counter(counters: Pointer, index: int) -> Any:
    before = counters[index]
    counters[index] = before + 1
    return before
