"""Bitmaps over keys or codes, in 32-bit words."""

from typing import Any

import numpy as np

from smalti.operators.block.filter import Lane, lane_tester
from smalti.operators.block.load import Tile, item_bits, unpack
from smalti.operators.targets.intrinsics import (
    Cursor,
    Pointer,
    Selection,
    atomic_or,
    funnel_shift,
    load_if,
    narrow_lanes,
    narrow_rows,
)


def bitmap_words(bits: int) -> int:
    return (bits + 31) >> 5


def set_bit(bitmap: Pointer, index: int) -> None:
    # Looking first spares the atomic when keys repeat.
    if not has_bit(bitmap, index):
        atomic_or(bitmap, index >> 5, 1 << (index & 31))


def has_bit(bitmap: Pointer, index: int) -> bool:
    return bitmap[index >> 5] >> (index & 31) & 1 != 0


def _word_and_bit(item: int, lane: Lane) -> tuple[Any, Any]:
    """Where an item's code is in a bitmap. Only the lowest five bits of the second value count."""
    tile, number, _, _ = lane
    bits, mask = item_bits(tile, number, item), (1 << tile[1]) - 1
    return np.uint32(bits & mask) >> 5, np.uint32(bits & (mask | ~31))


def _add_if_set(item: int, passed: Any, lane: Lane) -> Any:
    index, bit = _word_and_bit(item, lane)
    word = lane[3][index]
    return funnel_shift(passed, funnel_shift(word, word, bit), 1)


def _add_if_live_and_set(item: int, passed: Any, lane: Lane) -> Any:
    index, bit = _word_and_bit(item, lane)
    word = load_if(lane[2] >> item & 1 != 0, lane[3], index)
    return funnel_shift(passed, funnel_shift(word, word, bit), 1)


_lane_set, _lane_live_and_set = lane_tester(_add_if_set), lane_tester(_add_if_live_and_set)


def probe_bitmap(tile: Tile, live: Selection, bitmap: Pointer) -> Selection:
    """Keep the rows whose code is set. In every probe, the bitmap must cover all the column's codes."""
    return narrow_lanes(live, _lane_set, (tile, bitmap))


def probe_large_bitmap(tile: Tile, live: Selection, bitmap: Pointer) -> Selection:
    """For a bitmap outside the nearest memory: rows that are no longer live do not read it."""
    return narrow_lanes(live, _lane_live_and_set, (tile, bitmap))


def _row_set(row: int, state: tuple[Tile, Pointer]) -> bool:
    return has_bit(state[1], unpack(state[0], row))


def probe_bitmap_sparse(tile: Tile, live: Selection, cursor: Cursor, bitmap: Pointer) -> Cursor:
    return narrow_rows(live, cursor, _row_set, (tile, bitmap))
