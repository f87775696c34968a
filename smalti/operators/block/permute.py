"""Kernels over lists of row ids."""

from typing import Any

import numpy as np

from smalti.operators.block.load import valid_rows
from smalti.operators.block.partition import count_rows, rank_row, reserve_rows, write_row
from smalti.operators.targets import Kernel
from smalti.operators.targets.block_intrinsics import tile_counters
from smalti.operators.targets.intrinsics import (
    TILE_ROWS,
    Pointer,
    Worker,
    advance,
    count_ones,
    my_rows,
    my_tiles,
    next_row,
    survivors,
    trailing_zeros,
)

MARKED_RUN = 64  # rows, each with a byte that is 0 or 1


@Kernel
def number_rows(worker: Worker, rows: int, first: int, step: int, row_ids: Pointer) -> None:
    for row in my_rows(worker, rows):
        row_ids[row] = first + row * step


@Kernel
def add_to_rows(worker: Worker, rows: int, first: int, row_ids: Pointer) -> None:
    for row in my_rows(worker, rows):
        row_ids[row] += first


@Kernel
def take_rows(worker: Worker, rows: int, values: Pointer, row_ids: Pointer, taken: Pointer) -> None:
    for row in my_rows(worker, rows):
        taken[row] = values[row_ids[row]]


def _marks_as_bits(marks: Pointer, run: int) -> Any:
    bits = np.uint64(0)
    for word in range(8):  # the product gathers each byte's lowest bit in its top byte
        byte = np.uint64(marks[8 * run + word]) * np.uint64(0x0102040810204080) >> np.uint64(56)
        bits |= byte << np.uint64(8 * word)
    return np.int64(bits)


@Kernel
def count_marks(worker: Worker, runs: int, marks: Pointer, counts: Pointer) -> None:
    for run in my_rows(worker, runs):
        counts[run] = count_ones(_marks_as_bits(marks, run))


@Kernel
def list_marks(worker: Worker, runs: int, marks: Pointer, starts: Pointer, row_ids: Pointer) -> None:
    for run in my_rows(worker, runs):
        bits, at = _marks_as_bits(marks, run), starts[run]
        while bits:
            row_ids[at] = run * MARKED_RUN + trailing_zeros(bits)
            bits, at = np.int64(np.uint64(bits) & np.uint64(bits) - np.uint64(1)), at + 1


def _destination(row: int, destinations: Pointer) -> int:
    return destinations[row]


@Kernel
def list_by_destination(
    worker: Worker, rows: int, destinations: Pointer, count: int, outputs: Pointer
) -> None:
    """Write each row's id, as an int64, into the buffer of its destination."""
    counters = tile_counters(count, 0)
    for tile in my_tiles(worker, rows):
        live, start = valid_rows(worker, rows, tile), np.int64(tile) * TILE_ROWS
        count_rows(live, _destination, advance(destinations, start), counters, count)
        reserve_rows(counters, outputs)
        cursor = survivors(live)
        while cursor:
            row, cursor = next_row(live, cursor)
            write_row(outputs, rank_row(counters, destinations[start + row]), 0, np.int64, start + row)
