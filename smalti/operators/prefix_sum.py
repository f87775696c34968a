"""Running totals of int64s on any target, by launches that never wait for the host."""

from collections.abc import Callable

from smalti.operators.targets import Array, Kernel, Target
from smalti.operators.targets.intrinsics import Pointer, Worker, my_rows

_RUN = 64  # counts that one worker takes in turn


@Kernel
def sum_runs(worker: Worker, runs: int, length: int, counts: Pointer, sums: Pointer) -> None:
    for run in my_rows(worker, runs):
        total = 0
        for index in range(run * _RUN, min(length, (run + 1) * _RUN)):
            total += counts[index]
        sums[run] = total


@Kernel
def total_runs(worker: Worker, runs: int, length: int, counts: Pointer, starts: Pointer) -> None:
    for run in my_rows(worker, runs):
        total = starts[run] if run else 0
        for index in range(run * _RUN, min(length, (run + 1) * _RUN)):
            counts[index], total = total, total + counts[index]


def prefix_sum_words(length: int) -> int:
    """The room that some counts take, with that for the sums of their runs."""
    return length + (prefix_sum_words(-(-length // _RUN)) if length > _RUN else 1)


def prefix_sum(target: Target, words: Array, length: int) -> list[Callable[[], None]]:
    """Launches that replace each of the first `length` words by the sum of those before it."""
    runs, sums = -(-length // _RUN), words[length:]
    finish = target.prepare(total_runs, [runs, length, words, sums], length)
    if runs <= 1:
        return [finish]
    start = target.prepare(sum_runs, [runs, length, words, sums], length)
    return [start, *prefix_sum(target, sums, runs), finish]
