"""Bitmaps over keys or codes, in 32-bit words."""

from typing import Any

import numpy as np

from smalti.operators.block.filter import dense_filter
from smalti.operators.targets.intrinsics import Pointer, atomic_or, choose, funnel_shift


def bitmap_words(bits: int) -> int:
    return (bits + 31) >> 5


def set_bit(bitmap: Pointer, index: int) -> None:
    # Looking first spares the atomic when keys repeat.
    if not has_bit(bitmap, index):
        atomic_or(bitmap, index >> 5, 1 << (index & 31))


def has_bit(bitmap: Pointer, index: int) -> bool:
    return bitmap[index >> 5] >> (index & 31) & 1 != 0


def _look_up(code: int, is_live: bool, bitmap: Pointer) -> Any:
    word = bitmap[np.uint32(code >> 5)]
    return funnel_shift(word, word, code)


def _look_up_if_live(code: int, is_live: bool, bitmap: Pointer) -> Any:
    word = bitmap[choose(is_live, np.uint32(code >> 5), 0)]
    return funnel_shift(word, word, code)


# Dense probes, `f(tile, live, bitmap)`. The bitmap must cover every code of the column.
probe_bitmap = dense_filter("probe_bitmap", _look_up)
# For a bitmap that does not fit the nearest cache: rows that are no longer live all read its first word.
probe_large_bitmap = dense_filter("probe_large_bitmap", _look_up_if_live)
