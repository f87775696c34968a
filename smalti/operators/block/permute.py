"""Kernels over lists of row ids."""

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
    my_rows,
    my_tiles,
    next_row,
    survivors,
)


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
