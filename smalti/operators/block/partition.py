"""Partitioning a pipeline's selected rows into one buffer for each destination, on the CPU and the GPU.

A tile's rows are counted first, so that reserving room for them takes one atomic for each destination:

    counters = tile_counters(destinations, shared_offset)
    for tile in my_tiles(worker, rows):
        live = ...
        count_rows(live, destination_of, state, counters, destinations)
        reserve_rows(counters, outputs)
        cursor = survivors(live)
        while cursor:
            row, cursor = next_row(live, cursor)
            slot = rank_row(counters, destination_of(row, state))
            write_row(outputs, slot, 0, np.int64, tile * TILE_ROWS + row)

A buffer's rows are in no particular order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from smalti.errors import Error
from smalti.operators.block.hash_table import Key, hash_key
from smalti.operators.block.search import search
from smalti.operators.targets.block_intrinsics import (
    MOST_TILE_COUNTERS,
    bump_counter,
    my_lane_share,
    sync_lanes,
)
from smalti.operators.targets.intrinsics import (
    LANES,
    Pointer,
    Selection,
    atomic_add,
    next_row,
    pointer_to,
    survivors,
)
from smalti.operators.targets.layout import BLOCK_THREADS

Slot = tuple[int, Any]  # a destination, and a row of its buffer

# `outputs` is a header, then for each destination its capacity and the address of each of its columns.
_TOTALS, _DESTINATIONS, _ENTRY_WORDS, _ENTRIES = range(4)
_MOST_CAPACITY = 2**31


def describe_outputs(totals: int, buffers: Sequence[tuple[int, Sequence[int]]]) -> np.ndarray:
    """The `outputs` table, from each destination's capacity in rows and the addresses of its columns.

    `totals` is the address of a zeroed int64 for each destination, which ends as the number of rows sent
    there. Rows past a capacity are counted but not written, so a run with no capacity measures the buffers.
    """
    if not 1 <= len(buffers) <= MOST_TILE_COUNTERS:
        raise Error(f"rows can be partitioned to 1 to {MOST_TILE_COUNTERS} destinations, not {len(buffers)}")
    if max(capacity for capacity, _ in buffers) > _MOST_CAPACITY:
        raise Error(f"a destination's buffer can hold at most {_MOST_CAPACITY:,} rows")
    entries = np.array([[capacity, *columns] for capacity, columns in buffers], np.int64)
    return np.concatenate([[totals, *entries.shape], entries.ravel()])


def counter_words(destinations: int) -> int:
    """The words of the GPU's shared memory that `tile_counters` takes."""
    return BLOCK_THREADS // LANES * destinations


def _starts_at_or_below(index: int, state: tuple[Pointer, int]) -> bool:
    return state[0][index] <= state[1]


def destination_by_range(key: int, splitters: Pointer, destinations: int) -> int:
    """Destination d takes the keys from `splitters[d - 1]` up to, but without, `splitters[d]`."""
    return search(0, destinations - 1, _starts_at_or_below, (splitters, key))


def destination_by_hash(key: Key, destinations: int) -> Any:
    """`key` is a tuple of integers. Equal ones meet whatever their widths."""
    # A hash table places by the top bits. Using those would crowd each destination's keys into part of it.
    mixed = hash_key(key)
    stirred = np.uint64((mixed ^ mixed >> 32) * np.uint64(0xD6E8FEB86659FD93))
    return np.int64((stirred >> 32) * np.uint64(destinations) >> 32)


def count_rows(
    live: Selection, destination_of: Callable[[int, Any], int], state: Any, counters: Pointer, count: int
) -> None:
    """Count a tile's selected rows by `destination_of(row, state)`. All its lanes call this together."""
    sync_lanes()
    for destination in my_lane_share(count):
        counters[destination] = 0
    sync_lanes()
    cursor = survivors(live)
    while cursor:
        row, cursor = next_row(live, cursor)
        bump_counter(counters, destination_of(row, state))
    sync_lanes()


def _entry(outputs: Pointer, destination: int) -> int:
    return _ENTRIES + destination * outputs[_ENTRY_WORDS]


def reserve_rows(counters: Pointer, outputs: Pointer) -> None:
    """Replace each count with the first row reserved for it. All lanes of the tile call this together."""
    totals = pointer_to(outputs[_TOTALS], np.int64)
    for destination in my_lane_share(outputs[_DESTINATIONS]):
        if counters[destination]:
            start = atomic_add(totals, destination, counters[destination])
            counters[destination] = min(start, outputs[_entry(outputs, destination)])
    sync_lanes()


def rank_row(counters: Pointer, destination: int) -> Slot:
    """The next of the rows reserved in a destination."""
    return destination, np.int64(bump_counter(counters, destination))


def write_row(outputs: Pointer, slot: Slot, column: int, dtype: type, value: Any) -> None:
    """Write one column of a row: a value, or the row id by which to read values later."""
    destination, row = slot
    entry = _entry(outputs, destination)
    if row < outputs[entry]:
        pointer_to(outputs[entry + 1 + column], dtype)[row] = value
