"""Kernels over lists of row ids."""

from smalti.operators.targets import Kernel
from smalti.operators.targets.intrinsics import Pointer, Worker, my_rows


@Kernel
def number_rows(worker: Worker, rows: int, row_ids: Pointer) -> None:
    for row in my_rows(worker, rows):
        row_ids[row] = row


@Kernel
def take_rows(worker: Worker, rows: int, values: Pointer, row_ids: Pointer, taken: Pointer) -> None:
    for row in my_rows(worker, rows):
        taken[row] = values[row_ids[row]]
