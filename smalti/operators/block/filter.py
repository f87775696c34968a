"""Filters on a tile's codes.

A dense filter, `f(tile, live, state)`, tests all 32 codes of each lane and returns what is left.
On a tile in runs, `f(tile, live, state, usual)` tests each run once, and is fast up to `usual` runs an item.
A sparse one, `f(tile, live, cursor, state)`, tests only the survivors and returns a cursor over those left.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from smalti.operators.block.load import Tile, item_at_top, unpack
from smalti.operators.block.runs import run_tester
from smalti.operators.targets.intrinsics import (
    Cursor,
    Selection,
    choose,
    narrow_lanes,
    narrow_rows,
    unrolled,
)

Span = tuple[int, int]  # a first code, and a count
EVERY_CODE = -1  # a count with which a filter reads nothing
Lane = tuple[Tile, int, int, Any]  # a tile, a lane of it, the lane's live items, and a filter's state


def lane_tester(test_item: Callable[[int, Any, Lane], Any]) -> Callable[[int, int, Any], Any]:
    """Make a `mask_of` for `narrow_lanes` from `test_item(n, passed, lane)`, which adds a bit to `passed`.

    It is called for items that are no longer live too: code without branches keeps all its loads in flight.
    """

    def test_lane(lane: int, mask: int, state: tuple[Tile, Any]) -> Any:
        return unrolled(32, test_item, np.uint32(0), (state[0], lane, mask, state[1]))

    return test_lane


def _add_if_in_range(item: int, passed: Any, lane: Lane) -> Any:
    tile, number, _, (first, last) = lane
    return choose(
        np.uint32(item_at_top(tile, number, item) - first) <= last, np.uint32(passed + (1 << item)), passed
    )


_lane_in_range = lane_tester(_add_if_in_range)


def _nothing(lane: int, mask: int, state: int) -> Any:
    return np.uint32(0)


def _at_top(span: Span, width: int) -> tuple[Any, Any]:
    """With a code at the top of a word, the bits below it need no masking."""
    return np.uint32(span[0] << 32 - width), np.uint32((span[1] << 32 - width) - 1)


def filter_range(tile: Tile, live: Selection, span: Span) -> Selection:
    if span[1] == EVERY_CODE:
        return live
    if span[1] == 0:
        return narrow_lanes(live, _nothing, 0)
    return narrow_lanes(live, _lane_in_range, (tile, _at_top(span, tile[1])))


def _row_in_range(row: int, state: tuple[Tile, Span]) -> Any:
    tile, (first, count) = state
    return np.uint32(unpack(tile, row) - first) < np.uint32(count)


_runs_in_range = run_tester(_add_if_in_range, _row_in_range)


def filter_range_runs(tile: Tile, live: Selection, span: Span, usual: int) -> Selection:
    if span[1] == EVERY_CODE:
        return live
    if span[1] == 0:
        return narrow_lanes(live, _nothing, 0)
    return _runs_in_range(tile, live, usual, _at_top(span, tile[1]), span)


def filter_range_sparse(tile: Tile, live: Selection, cursor: Cursor, span: Span, at_once: int = 1) -> Cursor:
    if span[1] == EVERY_CODE:
        return cursor
    return narrow_rows(live, cursor, _row_in_range, (tile, span), at_once)
