"""Bitonic sort with interval-based rearrangement (IBR).

Blocks sort tiles in shared memory, and then runs are merged in pairs. One run followed by the other in
reverse is a bitonic sequence. Each stage of its merge exchanges one unbroken stretch between its halves,
which leaves each half as an interval of one run and an interval of the other. So no key moves in the stages
wider than a tile: a block searches for where the exchanges at its two ends begin, loads the two intervals
that they leave it, and finishes the merge in shared memory.
"""

from functools import cache
from typing import Any

import numpy as np

from smalti.operators.block.bitonic import PAIRS_A_THREAD, STAGES_A_TRIP, block_bitonic, padded
from smalti.operators.block.scan import lane_index, warp_index
from smalti.operators.block.search import warp_search
from smalti.operators.grid.digit_kernels import CodeOf
from smalti.operators.grid.key_order import code_function_for, flip_of
from smalti.operators.grid.launch import (
    UNSIGNED,
    Buffer,
    GridKernel,
    Workspace,
    bits_type,
    buffer_of,
    ceil_divide,
    size_of,
)
from smalti.operators.targets import Array
from smalti.operators.targets.block_intrinsics import (
    block_index,
    registers,
    shared_at,
    sync_block,
    thread_index,
)
from smalti.operators.targets.cuda import CudaTarget
from smalti.operators.targets.intrinsics import Pointer, choose, leading_zeros, pointer_to

_TILE_LEVELS = 12
_TILE_ROWS = 1 << _TILE_LEVELS
_THREADS = _TILE_ROWS // PAIRS_A_THREAD
_CUTS_BYTES = 16

# Where a tile's rows come from: the first interval's start and length, and the second's start.
Intervals = tuple[int, int, int]


def _source_row(intervals: Intervals, place: Any) -> int:
    first_start, first_rows, second_start = intervals
    return choose(place < first_rows, first_start + place, second_start + place - first_rows)


@cache
def bitonic_kernel(code_of: CodeOf, key_size: int, value_size: int) -> GridKernel:
    key_type, value_type, code_type = UNSIGNED[key_size], bits_type(value_size), UNSIGNED[max(key_size, 4)]
    places_at = _CUTS_BYTES + padded(_TILE_ROWS) * max(key_size, 4)

    def stays_low(row: int, state: Any) -> bool:
        keys, mirror, order = state
        return code_of(keys[row], order) <= code_of(keys[mirror - row], order)

    def find_intervals(keys: Pointer, rows: int, run: int, order: Any) -> Intervals:
        """Two warps each find how much of the first run lies below one end of this block's tile."""
        tile_start, cuts = block_index() * _TILE_ROWS, shared_at(0, np.int64)
        start = tile_start & -(2 * run)
        middle, end = min(start + run, rows), min(start + 2 * run, rows)
        if warp_index() < 2:
            edge = min(tile_start + warp_index() * _TILE_ROWS, end)
            state = keys, middle + edge - 1, order
            cut = warp_search(max(start, edge - (end - middle)), min(edge, middle), stays_low, state)
            if lane_index() == 0:
                cuts[warp_index()] = cut
        sync_block()
        return cuts[0], cuts[1] - cuts[0], middle + tile_start - cuts[0]

    def sort_tile(
        worker: int,
        keys_in: int,
        values_in: int,
        keys_out: int,
        values_out: int,
        rows: int,
        run: int,
        flip: int,
    ) -> None:
        """Merge a tile's worth of two sorted runs of `run` rows, or sort a tile if that is zero."""
        keys, order, start = pointer_to(keys_in, key_type), (flip, 0), block_index() * _TILE_ROWS
        count = min(rows - start, _TILE_ROWS)
        codes, places = shared_at(_CUTS_BYTES, code_type), shared_at(places_at, np.uint16)
        if run:
            intervals = find_intervals(keys, rows, run, order)
            first_level = last_level = _TILE_LEVELS
        else:
            intervals = start, _TILE_ROWS, start
            first_level, last_level = 1, max(64 - leading_zeros(count - 1), STAGES_A_TRIP)

        for item in range(PAIRS_A_THREAD):
            slot = item * _THREADS + thread_index()
            place = choose(slot < intervals[1], slot, intervals[1] + _TILE_ROWS - 1 - slot)
            key = keys[choose(place < count, _source_row(intervals, place), 0)]
            codes[padded(slot)] = choose(place < count, code_type(code_of(key, order)), -1)
            places[padded(slot)] = place
        sync_block()
        held = registers(PAIRS_A_THREAD, code_type), registers(PAIRS_A_THREAD, np.uint32)
        block_bitonic((codes, places), held, first_level, last_level)

        # Codes cannot be turned back into floats, so keys are fetched again as values are.
        held_keys, held_values = registers(PAIRS_A_THREAD, key_type), registers(PAIRS_A_THREAD, value_type)
        for item in range(PAIRS_A_THREAD):
            slot = min(item * _THREADS + thread_index(), count - 1)
            row = _source_row(intervals, np.int64(places[padded(slot)]))
            held_keys[item] = keys[row]
            if value_size:
                held_values[item] = pointer_to(values_in, value_type)[row]
        for item in range(PAIRS_A_THREAD):
            slot = item * _THREADS + thread_index()
            if slot < count:
                pointer_to(keys_out, key_type)[start + slot] = held_keys[item]
                if value_size:
                    pointer_to(values_out, value_type)[start + slot] = held_values[item]

    return GridKernel(sort_tile, _THREADS, 2, places_at + 2 * padded(_TILE_ROWS))


def bitonic_sort(
    target: CudaTarget,
    keys: Array,
    values: Array | None,
    output: Buffer,
    descending: bool,
    scratch: Array | None,
) -> None:
    """This never waits for the GPU."""
    source, rows, dtype, value_size = buffer_of(keys, values), len(keys), keys.dtype, size_of(values)
    kernel = bitonic_kernel(code_function_for(dtype), dtype.itemsize, value_size)
    tiles, flip = ceil_divide(rows, _TILE_ROWS), flip_of(dtype, descending)
    runs = [0, *(_TILE_ROWS << merge for merge in range((tiles - 1).bit_length()))]
    buffers = [output]
    if tiles > 1:
        workspace = Workspace(target, [rows * dtype.itemsize, rows * value_size], scratch)
        buffers.append(Buffer(*workspace.addresses))
    for index, run in enumerate(runs):
        merged = buffers[(len(runs) - 1 - index) % 2]
        kernel.launch(target, tiles, *source, *merged, rows, run, flip)
        source = merged
