"""Dense filters: each tests all 32 codes of a lane, and returns the selection that is left."""

from collections.abc import Callable
from typing import Any

import numpy as np

from smalti.operators.block.load import Tile, unpack_item
from smalti.operators.targets.intrinsics import Selection, funnel_shift, narrow_lanes, unrolled

Test = Callable[[Any, bool, Any], Any]


def dense_filter(name: str, test: Test) -> Callable[[Tile, Selection, Any], Selection]:
    """Make a dense filter `f(tile, live, state)` from `test(code, is_live, state)`.

    The test's lowest bit is its verdict. It is called for rows that are no longer live too, since a stage
    without branches keeps all its loads in flight at once.
    """

    def test_item(item: int, passed: int, lane_state: Any) -> Any:
        tile, lane, mask, state = lane_state
        return funnel_shift(passed, test(unpack_item(tile, lane, item), mask >> item & 1 != 0, state), 1)

    def test_lane(lane: int, mask: int, tile_state: Any) -> Any:
        return unrolled(32, test_item, np.uint32(0), (tile_state[0], lane, mask, tile_state[1]))

    def filter_tile(tile: Tile, live: Selection, state: Any) -> Selection:
        return narrow_lanes(live, test_lane, (tile, state))

    filter_tile.__name__ = name
    return filter_tile


def in_range(code: int, is_live: bool, span: tuple[int, int]) -> Any:
    """Whether a code is one of the `span[1]` codes from `span[0]` on."""
    return np.uint32(code - span[0]) < np.uint32(span[1])


filter_range = dense_filter("filter_range", in_range)
