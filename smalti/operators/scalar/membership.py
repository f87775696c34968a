"""Tests against the tables that stand for long IN lists."""

import numpy as np

from smalti.operators.block.bitmap import has_bit
from smalti.operators.scalar.integers import between
from smalti.operators.scalar.wide import Wide, equal_wide, less_wide
from smalti.operators.targets.intrinsics import Pointer, choose


def in_bitmap(value: int, bitmap: Pointer, low: int, high: int) -> bool:
    """Bit 0 stands for `low`."""
    inside = between(value, low, high)
    return inside & has_bit(bitmap, choose(inside, np.int64(value), low) - low)


def in_sorted(value: int, members: Pointer, count: int) -> bool:
    first = 0
    while count > 1:
        half = count >> 1
        first = choose(value < members[first + half], first, first + half)
        count -= half
    return members[first] == value


def in_sorted_wide(value: Wide, lows: Pointer, highs: Pointer, count: int) -> bool:
    first = 0
    while count > 1:
        half = count >> 1
        first = choose(less_wide(value, (lows[first + half], highs[first + half])), first, first + half)
        count -= half
    return equal_wide(value, (lows[first], highs[first]))
