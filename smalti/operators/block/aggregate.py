"""Accumulators. Each is one int64 word that starts at zero, and is a sum, a float sum or a maximum.

Each kind has a function that combines two words, and one that folds a word into memory. A group's words may
have several replicas, so that workers seldom contend for one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from smalti.operators.targets.intrinsics import (
    LANES,
    Pointer,
    Worker,
    across_lanes,
    advance,
    atomic_add,
    atomic_max,
    block_is_one_worker,
    cast_pointer,
    my_block_share,
    my_replica,
    reinterpret,
    send_add,
    wait_for_block,
)

Combine = Callable[[Any, Any], Any]
Update = Callable[[Pointer, int, Any, bool], None]

_SIGN = -(2**63)


def plus(left: int, right: int) -> int:
    return left + right


def plus_floats(left: int, right: int) -> int:
    return float_word(word_float(left) + word_float(right))


def greater(left: int, right: int) -> int:
    """The greater of two words, taken as unsigned."""
    return left if np.uint64(left) > np.uint64(right) else right


def add(words: Pointer, index: int, value: int, private: bool) -> None:
    """`private` says that no other worker touches these words."""
    if private:
        words[index] += value
    else:
        send_add(words, index, value)


def add_in_halves(words: Pointer, index: int, value: int, private: bool) -> None:
    """`add` for `block_totals`, as a GPU's shared memory adds only 32 bits at a time."""
    if private:
        words[index] += value
        return
    halves, low = cast_pointer(words, np.uint32), np.uint32(value)
    carry = np.uint32(atomic_add(halves, 2 * index, low) + low) < low
    high = np.uint32((value >> 32) + carry)
    if high:
        atomic_add(halves, 2 * index + 1, high)


def add_float(words: Pointer, index: int, value: int, private: bool) -> None:
    if private:
        words[index] = plus_floats(words[index], value)
    else:
        atomic_add(cast_pointer(words, np.float64), index, word_float(value))


def keep_greater(words: Pointer, index: int, value: int, private: bool) -> None:
    if np.uint64(value) > np.uint64(words[index]):
        atomic_max(cast_pointer(words, np.uint64), index, value)


def leads(words: Pointer, index: int, value: int) -> bool:
    """Keep the greater word, and say whether this value is the greatest so far."""
    keep_greater(words, index, value, False)
    return np.uint64(value) >= np.uint64(words[index])  # type: ignore[return-value]


def float_word(value: float) -> int:
    return reinterpret(value, np.int64)


def word_float(word: int) -> float:
    return reinterpret(word, np.float64)


def max_word(value: int) -> int:
    """An int64 as a word that is greater when the value is. It is its own inverse."""
    return value ^ _SIGN


def min_word(value: int) -> int:
    """An int64 as a word that is greater when the value is less. It is its own inverse."""
    return ~(value ^ _SIGN)


def limb(value: tuple[int, int], start: int, mask: int) -> int:
    """Masked bits of a 128-bit value. A sum that could pass 64 bits is kept as sums of such limbs."""
    low, high = value
    if start >= 64:
        return high >> (start - 64) & mask
    return (np.int64(np.uint64(low) >> np.uint64(start)) | high << 1 << (63 - start)) & mask  # type: ignore[return-value]


def reduce_into(words: Pointer, index: int, value: int, combine: Combine, update: Update) -> None:
    """Fold in a word that each worker kept in a register. Every worker calls this, after its loop."""
    total, leader = across_lanes(combine, value)
    if leader and total:
        update(words, index, total, False)


def merge_replicas(words: Pointer, index: Any, replicas: int, stride: int, combine: Combine) -> int:
    total = words[index]
    for replica in range(1, replicas):
        total = combine(total, words[index + replica * stride])
    return total


def block_totals(scratch: Pointer, count: int) -> Pointer:
    """Zeroed words in some `block_scratch`. Every worker calls this, before its loop."""
    words = cast_pointer(scratch, np.int64)
    for index in my_block_share(count):
        words[index] = 0
    wait_for_block()
    return words


def block_replicas(words: int, room: int) -> int:
    """How many replicas of some `block_totals` fit: a power of two, and at most one for each lane."""
    return min(LANES, 1 << max(1, room // words).bit_length() - 1)


def my_block_replica(worker: Worker, totals: Pointer, replicas: int) -> tuple[Pointer, bool]:
    """Where this worker's replica of `block_totals` starts, and whether it is private."""
    return advance(totals, my_replica(worker, replicas) & replicas - 1), block_is_one_worker()


def hand_in(
    totals: Pointer,
    own: Pointer,
    indices: tuple[int, int, int],
    replicas: int,
    combine: Combine,
    update: Update,
) -> None:
    """Fold `block_totals`, whose replicas are neighbours, into main memory.

    `indices` are (first, count, step).
    """
    wait_for_block()
    for number in my_block_share(indices[1]):
        index = indices[0] + number * indices[2]
        total = merge_replicas(own, index * replicas, replicas, 1, combine)
        if total:
            update(totals, index, total, False)
