"""Tests a tile that is stored in runs: once for each run, and not for each row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from smalti.operators.block.load import Tile, run_starts
from smalti.operators.targets.intrinsics import (
    LANES,
    Selection,
    choose,
    count_ones,
    leading_zeros,
    narrow_items,
    reversed_bits,
    unrolled,
)

MOST_USUAL_RUNS = 16
_ALL = np.uint32(0xFFFFFFFF)


def _whole_runs(some_starts: Any, starts: Any) -> Any:
    """The rows of the runs that begin at some starts. A carry runs up from each, as far as the next start."""
    inner = np.uint32(~starts)
    return np.uint32(inner & ~np.uint32(inner + (some_starts << 1)) | some_starts)


def _starts_of_runs_with(rows: Any, starts: Any) -> Any:
    """Carries run only upwards, so this works on the mirror image."""
    rows, inner = reversed_bits(rows), np.uint32(~reversed_bits(starts))
    return reversed_bits(np.uint32((inner + (rows & inner) | rows) & ~inner))


def run_tester(
    test_item: Callable[[int, Any, Any], Any], test_row: Callable[[Any, Any], Any], heeds_live: bool = False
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
        lane = tile, item, wanted, item_state, usual
        return unrolled(MOST_USUAL_RUNS, test_run, (starts, starts), lane)[0]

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
