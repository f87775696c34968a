"""Ranks texts on all the CPU's threads, by multikey quicksort (Bentley and Sedgewick).

A run is some neighbouring places whose texts agree up to a depth. It is split by keys that hold the next
seven bytes, so a text is read again only when its key ties with another.
"""

from itertools import accumulate
from typing import Any

import numpy as np

from smalti.engine.storage.prefetch import AHEAD, prefetch
from smalti.operators.targets import Kernel
from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.intrinsics import Pointer, Worker, advance, my_rows
from smalti.operators.threads import in_parts, side_by_side

Run = tuple[int, int, int, int]  # start, stop, depth, and whether its keys are those of that depth

TASK_ROWS = 2**16  # one thread finishes a run of up to this many
_INSERTED_ROWS = 12
_KEY_BYTES = 7


def _read_keys(
    utf8: Pointer, offsets: Pointer, order: Pointer, keys: Pointer, start: Any, stop: Any, depth: Any
) -> None:
    """A key's last byte counts the bytes left, up to 8. So a text sorts before itself with a NUL added."""
    for place in range(start, stop):
        if place + 2 * AHEAD < stop:
            prefetch(advance(offsets, order[place + 2 * AHEAD]))
            prefetch(advance(utf8, offsets[order[place + AHEAD]] + depth))
        first, word = offsets[order[place]] + depth, np.uint64(0)
        left = min(offsets[order[place] + 1] - first, _KEY_BYTES + 1)
        for index in range(8):
            word = word << np.uint64(8) | np.uint64(utf8[first + index])
        keys[place] = word & ~(~np.uint64(0) >> np.uint64(8 * (left - (left >> 3)))) | np.uint64(left)


@Kernel
def _load_keys(
    worker: Worker, rows: int, utf8: Pointer, offsets: Pointer, order: Pointer, keys: Pointer, depth: int
) -> None:
    for batch in my_rows(worker, -(-rows // 1024)):
        _read_keys(utf8, offsets, order, keys, 1024 * batch, min(rows, 1024 * batch + 1024), depth)


def _partition(keys: Pointer, order: Pointer, start: Any, stop: Any, bar: Any) -> Any:
    """Move the keys below the bar to the front, without a branch. Returns where the others start."""
    for place in range(start, stop):
        key, text = keys[place], order[place]
        keys[place], order[place] = keys[start], order[start]
        keys[start], order[start] = key, text
        start += key < bar
    return start


def _insertion_sort(keys: Pointer, order: Pointer, start: Any, stop: Any) -> None:
    for place in range(start + 1, stop):
        key, text, gap = keys[place], order[place], place
        while gap > start and keys[gap - 1] > key:
            keys[gap], order[gap] = keys[gap - 1], order[gap - 1]
            gap -= 1
        keys[gap], order[gap] = key, text


def _pivot(keys: Pointer, start: Any, stop: Any) -> Any:
    """The median of three keys at scattered places, so that no regular order is a bad one."""
    rows = np.uint64(stop - start)
    draw = (np.uint64(start) + (rows << np.uint64(20))) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(24)
    step = (stop - start) // 3
    first = start + np.int64(draw % np.uint64(step))
    one, two, three = keys[first], keys[first + step], keys[first + 2 * step]
    return max(min(one, two), min(max(one, two), three))


def _push(runs: Pointer, count: Any, start: Any, stop: Any, depth: Any, has_keys: Any) -> Any:
    run = advance(runs, 4 * count)
    run[0], run[1], run[2], run[3] = start, stop, depth, has_keys
    return count + (stop - start > 1)


def _settle_tie(
    keys: Pointer, is_new: Pointer, runs: Pointer, count: Any, start: Any, stop: Any, depth: Any
) -> Any:
    if keys[start] & np.uint64(255) > _KEY_BYTES:
        return _push(runs, count, start, stop, depth + _KEY_BYTES, 0)
    for place in range(start + 1, stop):
        is_new[place] = 0
    return count


@Kernel
def _refine(
    worker: Worker,
    utf8: Pointer,
    offsets: Pointer,
    order: Pointer,
    keys: Pointer,
    is_new: Pointer,
    runs: Pointer,
    pending: Pointer,
    once: int,
) -> None:
    """Work through a stack of runs, or split only the top one. `pending[0]` is the stack's height."""
    count = pending[0]
    while count:
        count -= 1
        start, stop, depth = runs[4 * count], runs[4 * count + 1], runs[4 * count + 2]
        if not runs[4 * count + 3]:
            _read_keys(utf8, offsets, order, keys, start, stop, depth)
        if stop - start > _INSERTED_ROWS:
            pivot = _pivot(keys, start, stop)
            equal = _partition(keys, order, start, stop, pivot)
            above = _partition(keys, order, equal, stop, pivot + np.uint64(1))
            count = _push(runs, count, above, stop, depth, 1)
            count = _push(runs, count, start, equal, depth, 1)
            count = _settle_tie(keys, is_new, runs, count, equal, above, depth)
        else:
            _insertion_sort(keys, order, start, stop)
            for place in range(start + 1, stop + 1):
                if place == stop or keys[place] != keys[start]:
                    count = _settle_tie(keys, is_new, runs, count, start, place, depth)
                    start = place
        if once:
            break
    pending[0] = count


def _sort(utf8: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The texts' numbers in the order of their bytes, and whether each differs from the one before."""
    target, rows = cpu_target(), len(offsets) - 1
    order = np.arange(rows, dtype=np.int32 if rows < 2**31 else np.int64)
    keys, is_new = np.empty(rows, np.uint64), np.ones(rows, np.uint8)

    def refine(run: Run) -> list[Run]:
        once = run[1] - run[0] > TASK_ROWS
        # The runs on the stack do not overlap, and each has at least two rows.
        runs, pending = np.empty((TASK_ROWS // 2 + 2, 4), np.int64), np.ones(1, np.int64)
        runs[0] = run
        target.launch(_refine, [utf8, offsets, order, keys, is_new, runs, pending, int(once)], 0)
        return runs[: pending[0]].tolist()

    def with_keys(run: Run) -> Run:
        start, stop, depth, has_keys = run
        if not has_keys:
            arguments = [stop - start, utf8, offsets, order[start:], keys[start:], depth]
            target.launch(_load_keys, arguments, stop - start)
        return start, stop, depth, 1

    long: list[Run] = [(0, rows, 0, 0)]
    short: list[Run] = []
    while long:
        found = [run for runs in side_by_side(refine, list(map(with_keys, long))) for run in runs]
        long = [run for run in found if run[1] - run[0] > TASK_ROWS]
        short += [run for run in found if run[1] - run[0] <= TASK_ROWS]
    side_by_side(refine, short)
    return order, is_new.view(bool)


@Kernel
def _copy_texts(
    worker: Worker, rows: int, utf8: Pointer, starts: Pointer, offsets: Pointer, copies: Pointer
) -> None:
    for text in my_rows(worker, rows):
        prefetch(advance(utf8, starts[min(text + AHEAD, rows - 1)]))
        source, copy = advance(utf8, starts[text]), advance(copies, offsets[text])
        for index in range(offsets[text + 1] - offsets[text]):
            copy[index] = source[index]


def rank_texts(
    utf8: np.ndarray, offsets: np.ndarray, padding: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bytes and offsets of the distinct texts in order, and each text's place among them.

    `utf8` must go on for 8 bytes past the last text. The new bytes go on for `padding`.
    """
    order, is_new = _sort(utf8, offsets)
    target, rows = cpu_target(), len(order)
    counts = dict(in_parts(lambda part: (part.start, int(np.count_nonzero(is_new[part]))), rows))
    firsts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
    distinct = sum(counts.values())
    ranks = np.empty(rows, np.min_scalar_type(-distinct))
    starts, new_offsets = np.empty(distinct, np.int64), np.zeros(distinct + 1, np.int64)

    def number(part: slice) -> None:
        first, examples = firsts[part.start], order[part].compress(is_new[part])
        ranks.put(order[part], is_new[part].cumsum() + (first - 1))
        own = slice(first, first + len(examples))
        starts[own] = offsets.take(examples)
        new_offsets[1:][own] = offsets[1:].take(examples) - starts[own]

    in_parts(number, rows)
    copies = np.zeros(new_offsets.cumsum(out=new_offsets)[-1] + padding, np.uint8)
    target.launch(_copy_texts, [distinct, utf8, starts, new_offsets, copies], distinct)
    return copies, new_offsets, ranks
