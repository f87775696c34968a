# mypy: disable-error-code="empty-body"
"""Operations for threads that work together. They run only inside kernels.

A warp is 32 lanes. Every lane of a warp, or every thread of a block, makes these calls together.
"""

from collections.abc import Iterable
from typing import Any

from smalti.operators.targets.intrinsics import Pointer
from smalti.operators.targets.linking import per_target

MOST_TILE_COUNTERS = 256

# On the GPU only


@per_target
def thread_index() -> int:
    """This thread's place in its block."""


@per_target
def block_index() -> int: ...


@per_target
def shared_at(offset: int, dtype: type) -> Pointer:
    """A pointer `offset` bytes into the launch's shared memory."""


@per_target
def registers(count: int, dtype: type) -> Pointer:
    """A thread's own array. It stays in registers if `count`, and the loops over it, are constant."""


@per_target
def sync_block() -> None: ...


@per_target
def any_in_block(condition: Any) -> bool:
    """Waits for the block, as `sync_block` does."""


@per_target
def ballot(condition: Any) -> Any:
    """A uint32 with a bit for each lane in which the condition holds."""


@per_target
def masked(value: Any, mask: int) -> Any:
    """`value & mask` as a uint32, hidden from the optimiser, which would test one bit in several ways."""


@per_target
def inverted(value: Any) -> Any:
    """`~value` as a uint32, hidden from the optimiser."""


@per_target
def common_bits(first: int, second: int, third: int) -> Any:
    """`first & second & third` as a uint32, in one instruction."""


@per_target
def shuffle(value: Any, lane: int) -> Any:
    """The uint32 that lane `lane % 32` passed."""


@per_target
def load_fresh(pointer: Pointer, index: int) -> Any:
    """Read a uint64 that another block may be writing. One thread may call this alone."""


@per_target
def store_fresh(pointer: Pointer, index: int, value: Any) -> None:
    """Write a uint64 that another block may be reading. One thread may call this alone."""


# On both targets, among the workers that hold the lanes of one tile


@per_target
def sync_lanes() -> None:
    """Wait for the other lanes, and see what they wrote."""


@per_target
def my_lane_share(count: int) -> Iterable[int]:
    """This worker's share of `range(count)`."""


@per_target
def tile_counters(count: int, offset: int) -> Pointer:
    """Room for `count` uint32s. On the GPU a block's take `32 * count` words of shared memory at `offset`."""


@per_target
def bump_counter(counters: Pointer, index: int) -> Any:
    """Add one to one of the `tile_counters`, and return what it was. One lane may call this alone."""
