"""Sizes and array layouts that the host and the per-target intrinsics must agree on."""

from collections.abc import Sequence

import numpy as np

BLOCK_THREADS = 1024  # in each GPU block of a query kernel

# A CPU worker: which thread it is, which part of the work it has, and its scratch space.
THREAD, PART, PARTS, STAGED = range(4)
MASKS = 8  # 32 masks, then room for a list of a tile's rows
WORKER_WORDS = 320

# An output: its counter's address, its capacity in rows, then each column's address and bytes a row.
COUNTER, CAPACITY, COLUMN_COUNT, COLUMNS = range(4)
STAGING_ROWS = 512  # past its capacity, a column has this many spare rows for each CPU thread


def describe_output(counter: int, capacity: int, columns: Sequence[tuple[int, int]]) -> np.ndarray:
    """The counter ends as the number of rows claimed. If that is over the capacity, rows were lost."""
    return np.array(
        [counter, capacity, len(columns), *(word for column in columns for word in column)], np.int64
    )
