"""Reductions over whole arrays."""

from smalti.operators.block.aggregate import (
    add,
    greater,
    keep_greater,
    max_word,
    min_word,
    plus,
    reduce_into,
)
from smalti.operators.targets import Kernel
from smalti.operators.targets.intrinsics import (
    Pointer,
    Worker,
    count_ones,
    leading_zeros,
    my_rows,
    trailing_zeros,
)


@Kernel
def summarise_bitmap(worker: Worker, words: int, bitmap: Pointer, summary: Pointer) -> None:
    """Fill three zeroed accumulators: how many bits are set, the least of them and the greatest."""
    count, least, greatest = 0, 0, 0
    for index in my_rows(worker, words):
        word = bitmap[index]
        if word:
            count += count_ones(word)
            least = greater(least, min_word(index * 32 + trailing_zeros(word)))
            greatest = max_word(index * 32 + 31 - leading_zeros(word))
    reduce_into(summary, 0, count, plus, add)
    reduce_into(summary, 1, least, greater, keep_greater)
    reduce_into(summary, 2, greatest, greater, keep_greater)


def may_hold_keys(bounds: Pointer, segment: int, summary: Pointer) -> bool:
    """Whether a segment's least and greatest code leave room for any of a bitmap's."""
    return bounds[2 * segment] <= max_word(summary[2]) and min_word(summary[1]) <= bounds[2 * segment + 1]


def bitmap_span(summary: Pointer) -> tuple[int, int]:
    """The first set bit and the count: the span for `filter_range`, if the set bits are one run."""
    return min_word(summary[1]), summary[0]
