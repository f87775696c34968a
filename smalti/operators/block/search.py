"""Searches for the first index at which a test fails, given that it passes before and fails after."""

from collections.abc import Callable
from typing import Any

import numpy as np

from smalti.operators.block.scan import lane_index
from smalti.operators.targets.block_intrinsics import ballot
from smalti.operators.targets.intrinsics import LANES, count_ones

Test = Callable[[int, Any], bool]


def search(low: int, high: int, passes: Test, state: Any) -> int:
    """A binary search of `range(low, high)`. It gives `high` if every index passes."""
    while low < high:
        middle = (low + high) >> 1
        if passes(middle, state):
            low = middle + 1
        else:
            high = middle
    return low


def warp_search(low: int, high: int, passes: Test, state: Any) -> int:
    """The same search by a whole GPU warp, which takes five of its steps for each wait on memory."""
    while low < high:
        stride = (high - low + LANES - 1) >> 5
        probe = low + (lane_index() + 1) * stride - 1
        passed: Any = np.int64(count_ones(ballot(probe < high and passes(probe, state))))
        low += passed * stride
        high = min(high, low + stride - 1)
    return low
