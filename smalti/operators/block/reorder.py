"""Moving a tile of rows between main memory, registers and shared memory. For the GPU.

A thread holds `items` rows of its block's tile. `Holding` says which: item n is row `first + n * stride`.
"""

from typing import Any, NamedTuple

import numpy as np

from smalti.operators.block.scan import lane_index, warp_index
from smalti.operators.targets.block_intrinsics import thread_index
from smalti.operators.targets.intrinsics import (
    LANES,
    Pointer,
    address_of,
    advance,
    pointer_to,
    prefetch_lines,
)

LINE_BYTES = 128


class Holding(NamedTuple):
    first: int
    stride: int
    items: int
    rows: int  # in the tile
    is_full: bool  # as a constant, this removes every test against `rows`


def held_by_warp(items: int, rows: int, is_full: bool) -> Holding:
    """Each warp holds a run of rows, so that ranking item after item is stable."""
    return Holding(warp_index() * items * LANES + lane_index(), LANES, items, rows, is_full)


def held_by_block(threads: int, items: int, rows: int, is_full: bool) -> Holding:
    return Holding(thread_index(), threads, items, rows, is_full)


def row_of(holding: Holding, item: int) -> int:
    return holding.first + item * holding.stride


def holds(holding: Holding, item: int) -> Any:
    return holding.is_full or np.int32(item * holding.stride) < np.int32(holding.rows - holding.first)


def load_items(tile: Pointer, holding: Holding, held: Pointer) -> None:
    """Items past the tile's end get its first row, so that a caller's function only ever sees real keys."""
    mine, filler = advance(tile, holding.first), tile[0]
    for item in range(holding.items):
        held[item] = mine[item * holding.stride] if holds(holding, item) else filler


def reorder_items(held: Pointer, holding: Holding, places: Pointer, staged: Pointer) -> None:
    """Put each item in its place in shared memory."""
    for item in range(holding.items):
        if holds(holding, item):
            staged[places[item]] = held[item]


def prefetch_bytes(start: Pointer, count: int, threads: int) -> None:
    words, lines = pointer_to(address_of(start), np.uint32), count // LINE_BYTES
    for step in range((lines + threads - 1) // threads):
        first = step * threads + warp_index() * LANES
        prefetch_lines(advance(words, first * LANES), lines - first)
