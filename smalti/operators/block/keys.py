"""Turns values into the small non-negative codes that bitmaps, tables and sorts take as keys."""

from typing import Any

import numpy as np

from smalti.operators.block.search import search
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


def _starts_at_or_before(index: int, state: tuple[Pointer, tuple[int, ...]]) -> bool:
    splitters, key = state
    for word in range(len(key)):
        if splitters[index * len(key) + word] != key[word]:
            return splitters[index * len(key) + word] < key[word]
    return True


def destination_by_key_range(key: tuple[int, ...], splitters: Pointer, destinations: int) -> int:
    """As `destination_by_range`, for a key of several words. Each splitter has as many."""
    return search(0, destinations - 1, _starts_at_or_before, (splitters, key))
