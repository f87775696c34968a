"""Running totals of uint32s: across a warp, a block, and the blocks of a launch. For the GPU."""

from typing import Any

import numpy as np

from smalti.operators.targets.block_intrinsics import (
    ballot,
    load_fresh,
    shuffle,
    store_fresh,
    sync_block,
    thread_index,
)
from smalti.operators.targets.intrinsics import LANES, Pointer, choose, trailing_zeros

SCAN_BYTES = 4 * LANES  # the shared memory that `block_scan` needs

# A tile's state is zero, or one of these flags over a count.
_OWN_COUNT, _RUNNING_TOTAL = 1 << 32, 2 << 32
STATE_BYTES = 128  # a cache line each: states that share one are slow to poll
_STATE_WORDS = STATE_BYTES // 8


def lane_index() -> int:
    return thread_index() & (LANES - 1)


def warp_index() -> int:
    return thread_index() >> 5


def warp_scan(value: Any) -> tuple[Any, Any]:
    """The sum over the lanes before this one, and over all of them."""
    lane, running = lane_index(), np.uint32(value)
    for step in range(5):
        earlier = shuffle(running, lane - (1 << step))
        running = np.uint32(running + choose(lane >= 1 << step, earlier, 0))
    return np.uint32(running - np.uint32(value)), shuffle(running, LANES - 1)


def scan_warps(warp_total: int, warps: int, partials: Pointer) -> tuple[Any, Any]:
    """The sum over the warps before this one, and over all of them. This waits for the block."""
    if lane_index() == 0:
        partials[warp_index()] = warp_total
    sync_block()
    before, total = warp_scan(partials[lane_index()] if lane_index() < warps else np.uint32(0))
    return shuffle(before, warp_index()), total


def block_scan(value: Any, threads: int, partials: Pointer) -> tuple[Any, Any]:
    """The sum over the threads before this one, and over all of them. This waits for the block."""
    before, warp_total = warp_scan(value)
    earlier_warps, total = scan_warps(warp_total, threads // LANES, partials)
    return np.uint32(earlier_warps + before), total


def look_back(states: Pointer, tile: int, count: int) -> Any:
    """The sum of the counts of all earlier tiles. One warp of each tile calls this; `states` start as zeros.

    A tile publishes its own count at once, and then adds up those before it, 32 at a time, until it meets
    a running total. Blocks start in order, so the tiles that it waits for are already running.
    """
    lane = lane_index()
    if lane == 0:
        store_fresh(states, tile * _STATE_WORDS, _OWN_COUNT | np.int64(count))
    watched, gathered, settled = tile - 1 - lane, np.uint32(0), np.uint32(0)
    while not settled:
        state = np.int64(load_fresh(states, watched * _STATE_WORDS)) if watched >= 0 else _RUNNING_TOTAL
        if not ballot(state == 0):
            settled = ballot(state >= _RUNNING_TOTAL)
            gathered = np.uint32(gathered + choose(lane <= trailing_zeros(settled), np.uint32(state), 0))
            watched -= LANES
    before = warp_scan(gathered)[1]
    if lane == 0:
        store_fresh(states, tile * _STATE_WORDS, _RUNNING_TOTAL | np.int64(before + count))
    return before
