"""Filters on a tile's codes.

A dense filter, `f(tile, live, state)`, tests all 32 codes of each lane and returns what is left.
On a tile in runs, `f(tile, live, state, usual)` tests each run once, and is fast up to `usual` runs an item.
A sparse one, `f(tile, live, cursor, state)`, tests only the survivors and returns a cursor over those left.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from smalti.operators.block.load import Tile, item_at_top, run_starts, unpack
from smalti.operators.targets.intrinsics import (
    LANES,
    Cursor,
    Selection,
    choose,
    count_ones,
    leading_zeros,
    narrow_items,
    narrow_lanes,
    narrow_rows,
    reversed_bits,
    unrolled,
)

Span = tuple[int, int]  # a first code, and a count
EVERY_CODE = -1  # a count with which a filter reads nothing
MOST_USUAL_RUNS = 16
_ALL = np.uint32(0xFFFFFFFF)
Lane = tuple[Tile, int, int, Any]  # a tile, a lane of it, the lane's live items, and a filter's state


def lane_tester(test_item: Callable[[int, Any, Lane], Any]) -> Callable[[int, int, Any], Any]:
    """Make a `mask_of` for `narrow_lanes` from `test_item(n, passed, lane)`, which adds a bit to `passed`.

    It is called for items that are no longer live too: code without branches keeps all its loads in flight.
    """

    def test_lane(lane: int, mask: int, state: tuple[Tile, Any]) -> Any:
        return unrolled(32, test_item, np.uint32(0), (state[0], lane, mask, state[1]))

    return test_lane


def _whole_runs(some_starts: Any, starts: Any) -> Any:
    """The rows of the runs that begin at some starts. A carry runs up from each, as far as the next start."""
    inner = np.uint32(~starts)
    return np.uint32(inner & ~np.uint32(inner + (some_starts << 1)) | some_starts)


def _starts_of_runs_with(rows: Any, starts: Any) -> Any:
    """Carries run only upwards, so this works on the mirror image."""
    rows, inner = reversed_bits(rows), np.uint32(~reversed_bits(starts))
    return reversed_bits(np.uint32((inner + (rows & inner) | rows) & ~inner))


def run_tester(
    test_item: Callable[[int, Any, Lane], Any], test_row: Callable[[Any, Any], Any], heeds_live: bool = False
) -> Callable[..., Selection]:
    """Make `f(tile, live, usual, item_state, row_state)` from a dense filter's test and a sparse one's."""

    def test_run(run: int, progress: tuple[Any, Any], lane: Any) -> tuple[Any, Any]:
        tile, item, wanted, state, usual = lane
        if run >= usual:
            return progress
        passed, starts = progress
        without_first = np.uint32(starts - 1)
        live = choose(np.uint32(starts & ~without_first & wanted) != 0, _ALL, 0)
        holds = test_item(run, np.uint32(0), (tile, item, live, state)) != 0
        return np.uint32(passed & choose(holds, _ALL, without_first)), np.uint32(starts & without_first)

    def test_usual(item: int, lanes: Any, state: Any) -> Any:
        """A bit at the start of each run that has not failed."""
        tile, usual, item_state, _ = state
        starts = run_starts(tile, item)
        wanted = _starts_of_runs_with(lanes, starts) if heeds_live else starts
        return unrolled(MOST_USUAL_RUNS, test_run, (starts, starts), (tile, item, wanted, item_state, usual))[
            0
        ]

    def test_others(item: int, passed: Any, state: Any) -> Any:
        tile, usual, _, row_state = state
        later = starts = run_starts(tile, item)
        by_run = ((tile[0], tile[1], False), row_state)
        while count_ones(later) > usual:
            start = np.uint32(1 << 31 - leading_zeros(later))
            later = np.uint32(later ^ start)
            holds = test_row(np.uint32(count_ones(later) * LANES + item), by_run)
            passed = choose(holds, passed, np.uint32(passed ^ start))
        return _whole_runs(passed, starts)

    def test_runs(tile: Tile, live: Selection, usual: int, item_state: Any, row_state: Any) -> Selection:
        return narrow_items(live, heeds_live, test_usual, test_others, (tile, usual, item_state, row_state))

    return test_runs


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
