"""Finishes a radix sort in shared memory, once the keys are in order of their top digits.

The rows are cut into windows of whole runs of equal top digits, and a block sorts a window in one step,
however many bits are left. It spreads the keys over about as many bins as there are keys, and each key then
counts the smaller ones in its own bin. A window that is too long, or has a crowded bin, is left as it is.
"""

from functools import cache
from typing import Any

import numpy as np

from smalti.operators.block.reorder import (
    Holding,
    held_by_block,
    holds,
    load_items,
    prefetch_bytes,
    reorder_items,
    row_of,
)
from smalti.operators.block.scan import SCAN_BYTES, block_scan
from smalti.operators.block.scatter import block_write_run
from smalti.operators.block.search import search
from smalti.operators.grid.digit_kernels import CodeOf, Order
from smalti.operators.grid.launch import UNSIGNED, GridKernel, bits_type
from smalti.operators.targets.block_intrinsics import (
    any_in_block,
    block_index,
    masked,
    registers,
    shared_at,
    sync_block,
    thread_index,
)
from smalti.operators.targets.intrinsics import Pointer, advance, atomic_add, leading_zeros, pointer_to

_THREADS, _ITEMS = 512, 12
WINDOW_ROWS = _THREADS * _ITEMS
LONGEST_PLANNED_RUN = 5300
MOST_PLANNED_TIES = 40
LEAST_WINDOW_STEP = 2816  # under half a window, so that two runs that share one always fit
_ROW_BITS = _BIN_BITS = 13  # a tag gives up as many bits for its row as its bin accounts for
_GAP_BITS = 4
_BINS_A_THREAD = 1 << _GAP_BITS
_STAGED_AT = SCAN_BYTES + 4 * _THREADS * (_BINS_A_THREAD + 1)
_CROWDED_BIN = 64  # the work in a bin grows with the square of its keys
_BOUNDS_THREADS = 128


def window_step(run: float) -> int:
    """How far apart to cut. Each cut moves back to the start of its run, so windows need room to grow."""
    return max(LEAST_WINDOW_STEP, WINDOW_ROWS - 512 - int(8 * run))


@cache
def bounds_kernel(code_of: CodeOf, key_size: int) -> GridKernel:
    key_type = UNSIGNED[key_size]

    def lies_before(row: int, state: Any) -> bool:
        keys, order, shift, prefix = state
        return code_of(keys[row], order) >> shift < prefix

    def find_bound(
        worker: int, keys_in: int, rows: int, flip: int, base: int, shift: int, step: int, bounds: int
    ) -> None:
        keys, window = pointer_to(keys_in, key_type), block_index() * _BOUNDS_THREADS + thread_index()
        cut = window * step
        if cut < rows:
            state = keys, (flip, base), shift, code_of(keys[cut], (flip, base)) >> shift
            near = max(cut - WINDOW_ROWS, 0)
            low = near if lies_before(near, state) else 0
            pointer_to(bounds, np.uint32)[window] = search(low, cut, lies_before, state)
        elif cut < rows + step:
            pointer_to(bounds, np.uint32)[window] = rows

    return GridKernel(find_bound, _BOUNDS_THREADS)


@cache
def finish_kernel(code_of: CodeOf, key_size: int, value_size: int) -> GridKernel:
    key_type, value_type, tag_type = UNSIGNED[key_size], bits_type(value_size), UNSIGNED[max(key_size, 4)]

    def bin_of(offset: Any, bin_shift: int) -> Any:
        """A gap after each thread's bins keeps the threads that scan them in different banks."""
        index = masked(offset >> bin_shift, -1)
        return np.uint32(index + (index >> _GAP_BITS))

    def tag_of(key: Any, order: Any, row: int) -> Any:
        """Orders the keys of a bin, stably. The bits that it loses are among those that chose the bin."""
        return tag_type(np.int64(code_of(key, order) << _ROW_BITS) | row & (1 << _ROW_BITS) - 1)

    def place_bins(bins: Pointer) -> None:
        """Give each bin its start in the low half of its word, and its count in the high half."""
        mine, total = advance(bins, thread_index() * (_BINS_A_THREAD + 1)), np.uint32(0)
        for index in range(_BINS_A_THREAD):
            total = np.uint32(total + mine[index])
        start = block_scan(total, _THREADS, shared_at(0, np.uint32))[0]
        for index in range(_BINS_A_THREAD):
            count = mine[index]
            mine[index] = start + (count << 16)
            start = np.uint32(start + count)
        sync_block()

    def rank_keys(held: Pointer, holding: Holding, order: Any, bin_shift: int, places: Pointer) -> bool:
        """Find each key's place in the window, unless a bin is crowded."""
        bins, tags = shared_at(SCAN_BYTES, np.uint32), shared_at(_STAGED_AT, tag_type)
        for step in range(_BINS_A_THREAD + 1):
            bins[step * _THREADS + thread_index()] = 0
        sync_block()
        for item in range(_ITEMS):
            places[item] = 0
            if holds(holding, item):
                index = bin_of(code_of(held[item], order), bin_shift)
                places[item] = masked(index * 0x10000 + atomic_add(bins, index, 1), -1)
        arrivals = np.uint32(0)
        for item in range(_ITEMS):
            arrivals = np.uint32(arrivals | places[item])
        if any_in_block(arrivals & 0xFFFF >= _CROWDED_BIN):
            return False
        place_bins(bins)
        for item in range(_ITEMS):
            if holds(holding, item):
                entry = bins[np.uint32(places[item] >> 16)]
                tags[masked(entry + places[item], 0xFFFF)] = tag_of(held[item], order, row_of(holding, item))
                places[item] = entry
        sync_block()
        for item in range(_ITEMS):
            place, count = masked(places[item], 0xFFFF), np.uint32(places[item] >> 16)
            if count > 1:
                tag, others = tag_of(held[item], order, row_of(holding, item)), advance(tags, place)
                while count:
                    count = masked(count - 1, 0xFFFF)  # hidden, since so short a loop is slower unrolled
                    place = np.uint32(place + np.uint32(others[count] < tag))
            places[item] = place
        return True

    def rearrange(held: Pointer, holding: Holding, places: Pointer, staged: Pointer, window: Pointer) -> None:
        sync_block()
        reorder_items(held, holding, places, staged)
        sync_block()
        block_write_run(staged, holding, window)

    def sort_window(keys: Pointer, values: Pointer, count: Any, order: Order, shift: int) -> bool:
        least = np.int64(code_of(keys[0], order) >> shift << shift)
        span: Any = (np.int64(code_of(keys[count - 1], order)) | (1 << shift) - 1) - least
        holding = held_by_block(_THREADS, _ITEMS, count, False)
        held, places = registers(_ITEMS, key_type), registers(_ITEMS, np.uint32)
        load_items(keys, holding, held)
        if value_size:
            prefetch_bytes(values, count * value_size, _THREADS)
        bin_shift = max(64 - leading_zeros(span) - _BIN_BITS, 0)
        if not rank_keys(held, holding, (order[0], order[1] + least), bin_shift, places):
            return False
        rearrange(held, holding, places, shared_at(_STAGED_AT, key_type), keys)
        if value_size:
            held_values = registers(_ITEMS, value_type)
            load_items(values, holding, held_values)
            rearrange(held_values, holding, places, shared_at(_STAGED_AT, value_type), values)
        return True

    def finish_window(
        worker: int, keys_at: int, values_at: int, flip: int, base: int, shift: int, bounds: int, left: int
    ) -> None:
        """`left` is a count of the rows left unsorted, and then how many there are in each window."""
        start = np.int64(pointer_to(bounds, np.uint32)[block_index()])
        count = np.int64(pointer_to(bounds, np.uint32)[block_index() + 1]) - start
        keys = advance(pointer_to(keys_at, key_type), start)
        values = advance(pointer_to(values_at, value_type), start)
        if count < 2 or (count <= WINDOW_ROWS and sort_window(keys, values, count, (flip, base), shift)):
            return
        if thread_index() == 0:
            pointer_to(left, np.uint32)[1 + block_index()] = count
            atomic_add(pointer_to(left, np.uint32), 0, count)

    widest = max(key_size, value_size, 4)
    return GridKernel(finish_window, _THREADS, 2 if widest > 4 else 3, _STAGED_AT + WINDOW_ROWS * widest)


@cache
def exchange_kernel(key_size: int, value_size: int) -> GridKernel:
    """Copies the windows that were left into one run of rows, or back from it."""
    key_type, value_type = UNSIGNED[key_size], bits_type(value_size)

    def ends_by(window: int, state: tuple[Pointer, int]) -> bool:
        return state[0][2 * window] <= state[1]

    def exchange_row(
        worker: int, keys_in: int, values_in: int, keys_out: int, values_out: int, rows: int,
        table_in: int, windows: int, gathers: int,
    ) -> None:  # fmt: skip
        """The table has each window's end among the gathered rows, and how much further on it lies."""
        row, table = block_index() * _BOUNDS_THREADS + thread_index(), pointer_to(table_in, np.int64)
        if row < rows:
            home = row + table[2 * search(0, windows, ends_by, (table, row)) + 1]
            source, output = (home, row) if gathers else (row, home)
            pointer_to(keys_out, key_type)[output] = pointer_to(keys_in, key_type)[source]
            if value_size:
                pointer_to(values_out, value_type)[output] = pointer_to(values_in, value_type)[source]

    return GridKernel(exchange_row, _BOUNDS_THREADS)
