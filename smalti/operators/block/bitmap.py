"""Bitmaps over keys or codes, in 32-bit words."""

from typing import Any

import numpy as np

from smalti.operators.block.filter import Lane, lane_tester
from smalti.operators.block.load import Tile, item_bits, unpack
from smalti.operators.block.runs import run_tester
from smalti.operators.targets.intrinsics import (
    Cursor,
    Pointer,
    Selection,
    advance,
    atomic_or,
    cast_pointer,
    funnel_shift,
    load_if,
    my_block_share,
    narrow_lanes,
    narrow_rows,
    wait_for_block,
)

Screened = tuple[Pointer, Pointer, int]  # a bitmap, a folded copy, and how many times that was folded


def bitmap_words(bits: int) -> int:
    return (bits + 31) >> 5


def set_bit(bitmap: Pointer, index: int) -> None:
    # Looking first spares the atomic when keys repeat.
    if not has_bit(bitmap, index):
        set_new_bit(bitmap, index)


def set_new_bit(bitmap: Pointer, index: int) -> None:
    atomic_or(bitmap, index >> 5, 1 << (index & 31))


def has_bit(bitmap: Pointer, index: int) -> bool:
    word = bitmap[index >> 5]
    return funnel_shift(word, word, index) & 1 != 0


def _word_and_bit(item: int, lane: Lane) -> tuple[Any, Any]:
    """Where an item's code is in a bitmap. Only the lowest five bits of the second value count."""
    tile, number, _, _ = lane
    bits, mask = item_bits(tile, number, item), (1 << tile[1]) - 1
    return np.uint32(bits & mask) >> 5, np.uint32(bits & (mask | ~31))


def _word_at(bitmap: Pointer, index: Any) -> Any:
    """Counting in bytes lets a GPU shift the code and add the address in one instruction."""
    return cast_pointer(advance(cast_pointer(bitmap, np.uint8), np.uint32(index << 2)), np.uint32)[0]


def _add_if_set(item: int, passed: Any, lane: Lane) -> Any:
    index, bit = _word_and_bit(item, lane)
    word = _word_at(lane[3], index)
    return funnel_shift(passed, funnel_shift(word, word, bit), 1)


def _add_if_live_and_set(item: int, passed: Any, lane: Lane) -> Any:
    index, bit = _word_and_bit(item, lane)
    word = load_if(lane[2] >> item & 1 != 0, lane[3], index)
    return funnel_shift(passed, funnel_shift(word, word, bit), 1)


def _add_if_screened_and_set(item: int, passed: Any, lane: Lane) -> Any:
    index, bit = _word_and_bit(item, lane)
    bitmap, screen, fold = lane[3]
    folded = _word_at(screen, np.uint32(index) >> fold)
    possible = (lane[2] >> item & 1 != 0) & (funnel_shift(folded, folded, bit) & 1 != 0)
    word = load_if(possible, bitmap, index) & folded
    return funnel_shift(passed, funnel_shift(word, word, bit), 1)


_lane_set, _lane_live_and_set = lane_tester(_add_if_set), lane_tester(_add_if_live_and_set)
_lane_screened_and_set = lane_tester(_add_if_screened_and_set)


def probe_bitmap(tile: Tile, live: Selection, bitmap: Pointer) -> Selection:
    """Keep the rows whose code is set. In every probe, the bitmap must cover all the column's codes."""
    return narrow_lanes(live, _lane_set, (tile, bitmap))


def probe_large_bitmap(tile: Tile, live: Selection, bitmap: Pointer) -> Selection:
    """For a bitmap outside the nearest memory: rows that are no longer live do not read it."""
    return narrow_lanes(live, _lane_live_and_set, (tile, bitmap))


def probe_screened_bitmap(tile: Tile, live: Selection, screened: Screened) -> Selection:
    """The same, where rows that a copy from `fold_bitmap` rules out do not read it either."""
    return narrow_lanes(live, _lane_screened_and_set, (tile, screened))


def _row_set(row: int, state: tuple[Tile, Pointer]) -> bool:
    return has_bit(state[1], unpack(state[0], row))


def probe_bitmap_sparse(
    tile: Tile, live: Selection, cursor: Cursor, bitmap: Pointer, at_once: int = 1
) -> Cursor:
    return narrow_rows(live, cursor, _row_set, (tile, bitmap), at_once)


_runs_set = run_tester(_add_if_set, _row_set)
_runs_live_and_set = run_tester(_add_if_live_and_set, _row_set, heeds_live=True)
_runs_screened_and_set = run_tester(_add_if_screened_and_set, _row_set, heeds_live=True)


def probe_bitmap_runs(tile: Tile, live: Selection, bitmap: Pointer, usual: int) -> Selection:
    return _runs_set(tile, live, usual, bitmap, bitmap)


def probe_large_bitmap_runs(tile: Tile, live: Selection, bitmap: Pointer, usual: int) -> Selection:
    return _runs_live_and_set(tile, live, usual, bitmap, bitmap)


def probe_screened_bitmap_runs(tile: Tile, live: Selection, screened: Screened, usual: int) -> Selection:
    return _runs_screened_and_set(tile, live, usual, screened, screened[0])


def fold_bitmap(screen: Pointer, bitmap: Pointer, words: int, fold: int) -> Screened:
    """Fill some `block_scratch` with the union of each 2**fold words. Every worker calls this."""
    for index in my_block_share(((words - 1) >> fold) + 1):
        union = np.uint32(0)
        for part in range(1 << fold):
            union |= bitmap[min((index << fold) + part, words - 1)]
        screen[index] = union
    wait_for_block()
    return bitmap, screen, fold
