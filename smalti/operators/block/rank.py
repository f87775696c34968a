"""Stable ranking by ballot: a row's rank is how many rows before it share its bucket. For the GPU."""

from typing import Any

import numpy as np

from smalti.operators.block.scan import block_scan, lane_index, warp_scan
from smalti.operators.targets.block_intrinsics import (
    ballot,
    common_bits,
    inverted,
    masked,
    sync_lanes,
    thread_index,
)
from smalti.operators.targets.intrinsics import LANES, Pointer, choose, count_ones


def _count_before(lanes: Any) -> Any:
    """How many of a set of lanes come before this one."""
    earlier: Any = np.uint32(lanes & (1 << lane_index()) - 1)
    return count_ones(earlier)


def warp_rank_flag(flag: bool) -> tuple[Any, Any]:
    """How many lanes before this one have the flag, and how many have it in all."""
    flagged = ballot(flag)
    return _count_before(flagged), count_ones(flagged)


def _lanes_agreeing(bucket: int, bit: int) -> Any:
    is_set = masked(bucket, 1 << bit) != 0
    voters = ballot(is_set)
    return choose(is_set, voters, inverted(voters))


def warp_match(bucket: int, bits: int) -> Any:
    """The lanes that hold the same bucket as this one. It takes one ballot for each bit."""
    peers = _lanes_agreeing(bucket, 0)
    for pair in range((bits - 1) // 2):
        peers = common_bits(
            peers, _lanes_agreeing(bucket, 2 * pair + 1), _lanes_agreeing(bucket, 2 * pair + 2)
        )
    return peers if bits & 1 else np.uint32(peers & _lanes_agreeing(bucket, bits - 1))


def warp_clear_counts(counts: Pointer, buckets: int) -> None:
    for step in range((buckets + LANES - 1) // LANES):
        if buckets >= LANES or lane_index() < buckets:
            counts[step * LANES + lane_index()] = 0
    sync_lanes()


def warp_rank(bucket: int, bits: int, counts: Pointer) -> Any:
    """A row's rank among all that this warp has ranked. `counts` are the warp's own, in shared memory."""
    peers = warp_match(bucket, bits)
    rank = np.uint32(counts[bucket] + _count_before(peers))
    sync_lanes()
    if peers <= np.uint32((2 << lane_index()) - 1):  # the last of the peers
        counts[bucket] = rank + 1
    sync_lanes()
    return rank


def block_place_buckets(counts: Pointer, buckets: int, threads: int, partials: Pointer) -> Any:
    """Turn each warp's counts into where its rows of each bucket start in the tile, buckets in order.

    Thread b handles bucket b, and returns where that starts. The block must wait before and after.
    """
    bucket, total = thread_index(), np.uint32(0)
    if bucket < buckets:
        for warp in range(threads // LANES):
            total = np.uint32(total + counts[warp * buckets + bucket])
    start = np.uint32(0)
    if buckets > LANES:
        start = block_scan(total, threads, partials)[0]
    elif bucket < LANES:
        start = warp_scan(total)[0]
    if bucket < buckets:
        running = start
        for warp in range(threads // LANES):
            count = counts[warp * buckets + bucket]
            counts[warp * buckets + bucket] = running
            running = np.uint32(running + count)
    return start
