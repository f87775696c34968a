"""Turns values into the small non-negative codes that bitmaps, tables and sorts take as keys."""

from typing import Any

import numpy as np

from smalti.operators.targets.intrinsics import Pointer, choose


def offset_within(value: int, least: int, count: int) -> tuple[Any, Any]:
    """A value's distance from `least`, and whether it is under `count`. If not, the distance is 0."""
    offset = np.uint64(value) - np.uint64(least)
    inside = offset < np.uint64(count)
    return choose(inside, np.int64(offset), 0), inside


def listed_code(codes: Pointer, offset: int) -> tuple[int, bool]:
    """The code that a table gives for an offset, and whether it gives one."""
    return max(codes[offset], 0), codes[offset] >= 0


def halves(word: int, signed: bool) -> tuple[int, int]:
    """A word's upper and lower 32 bits, which sort as the word does."""
    return (word >> 32 & 0xFFFFFFFF) ^ signed << 31, word & 0xFFFFFFFF
