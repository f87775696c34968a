"""Counter-based random numbers, and the generator's other hot loops.

A draw is a hash of its stream's name and its place in that stream, so any run of draws can be made alone.
"""

import hashlib
import threading

import numpy as np
import pyarrow as pa

from smalti.operators.targets import Argument, Kernel
from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.intrinsics import Pointer, Worker, multiply_high, my_rows

MOST_LINES = 7  # in one order

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX, _SECOND_MIX = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_compiling = threading.Lock()


def draw(stream: str, first: int, count: int, low: int, high: int) -> np.ndarray:
    """Draws `first` to `first + count` of a stream, uniform from `low` to `high` inclusive."""
    values = _allocate(count)
    _run(_draw, values, count, _seed(stream), first, low, high - low + 1)
    return values


def sum_draws(stream: str, count: int, block: int, low: int, high: int) -> np.ndarray:
    """The sum of each `block` draws among a stream's first `count`, made on all cores."""
    sums = np.empty(-(-count // block), np.int64)
    cpu_target().launch(
        _sum_draws, (sums, len(sums), count, block, _seed(stream), low, high - low + 1), count
    )
    return sums


def spread(order_values: np.ndarray, line_counts: np.ndarray, lines: int) -> np.ndarray:
    """Each order's int32 value on each of its lines: `np.repeat`, several times faster."""
    values = _allocate(lines + MOST_LINES)
    _run(_spread, values, np.ascontiguousarray(order_values, np.int32), line_counts, len(line_counts))
    return values[:lines]


def replace_with_prices(part_keys: np.ndarray) -> np.ndarray:
    _run(_replace_with_prices, part_keys, len(part_keys))
    return part_keys


def _allocate(count: int) -> np.ndarray:
    # Arrow's pool reuses freed pages; NumPy would fault fresh ones in for every piece.
    return np.frombuffer(pa.allocate_buffer(4 * count), np.int32)


def _seed(stream: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.sha256(stream.encode()).digest()[:8], "little"))


def _run(kernel: Kernel, *arguments: Argument) -> None:
    """On the calling thread alone, since callers make several pieces at once."""
    with _compiling:
        launch = cpu_target(1).prepare(kernel, arguments, rows=1)
    launch()


def _uniform(seed: np.uint64, place: int, span: int) -> np.int64:
    """SplitMix64, scaled to `range(span)`."""
    bits = seed + np.uint64(place) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    return np.int64(multiply_high(bits, np.uint64(span)))  # type: ignore[arg-type]


@Kernel
def _draw(
    worker: Worker, values: Pointer, count: int, seed: np.uint64, first: int, low: int, span: int
) -> None:
    for index in range(count):
        values[index] = low + _uniform(seed, first + index, span)


@Kernel
def _sum_draws(
    worker: Worker, sums: Pointer, blocks: int, count: int, block: int, seed: np.uint64, low: int, span: int
) -> None:
    for index in my_rows(worker, blocks):
        total = np.int64(0)
        for place in range(index * block, min(count, (index + 1) * block)):
            total += low + _uniform(seed, place, span)
        sums[index] = total


@Kernel
def _spread(
    worker: Worker, values: Pointer, order_values: Pointer, line_counts: Pointer, orders: int
) -> None:
    row = 0
    for order in range(orders):
        value = order_values[order]
        for line in range(MOST_LINES + 1):  # one vector store; the next order overwrites the excess
            values[row + line] = value
        row += line_counts[order]


@Kernel
def _replace_with_prices(worker: Worker, values: Pointer, count: int) -> None:
    for index in range(count):
        key = np.uint32(values[index])
        tenth = np.uint32(key // np.uint32(10))
        values[index] = 90_000 + np.int32(tenth % np.uint32(20_001)) + 100 * np.int32(key % np.uint32(1000))
