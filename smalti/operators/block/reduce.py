"""Reductions over whole arrays."""

import numpy as np

from smalti.operators.block.aggregate import (
    add,
    greater,
    keep_greater,
    max_word,
    merge_replicas,
    min_word,
    plus,
    plus_floats,
    reduce_into,
)
from smalti.operators.block.filter import EVERY_CODE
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


COMBINES = plus, plus_floats, greater


@Kernel
def merge_groups(
    worker: Worker,
    count: int,
    totals: Pointer,
    seen: Pointer,
    kinds: Pointer,
    words: int,
    replicas: int,
    replica_stride: int,
    slot_stride: int,
    word_stride: int,
) -> None:
    """Combine `count` accumulators, `words` a slot, into their first replica. Kinds index `COMBINES`."""
    for number in my_rows(worker, count):
        slot, word = np.uint32(number) // np.uint32(words), np.uint32(number) % np.uint32(words)
        index = np.int64(slot) * slot_stride + np.int64(word) * word_stride
        if not seen[slot]:
            continue
        if kinds[word] == 0:
            totals[index] = merge_replicas(totals, index, replicas, replica_stride, plus)
        elif kinds[word] == 1:
            totals[index] = merge_replicas(totals, index, replicas, replica_stride, plus_floats)
        else:
            totals[index] = merge_replicas(totals, index, replicas, replica_stride, greater)


def may_hold_keys(bounds: Pointer, segment: int, summary: Pointer) -> bool:
    """Whether a segment's least and greatest code leave room for any of a bitmap's."""
    return bounds[2 * segment] <= max_word(summary[2]) and min_word(summary[1]) <= bounds[2 * segment + 1]


def bitmap_span(summary: Pointer, codes: int) -> tuple[int, int]:
    """The first set bit and the count: the span for `filter_range`, if the set bits are one run."""
    first = min_word(summary[1])
    count = max(0, min(summary[0], codes - first))  # the bitmap may end in a NULL that the column cannot hold
    return first, EVERY_CODE if count == codes else count
