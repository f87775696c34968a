"""Checks the arrays that an operator is given, and finds the processor that they belong to."""

import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from smalti.errors import DataError, DeviceError, Error
from smalti.operators.targets import Array
from smalti.operators.targets.cuda import CudaTarget
from smalti.operators.targets.discovery import cuda_target

MOST_GPU_ROWS = 2**32 - 2**16  # rows, and the padding of the last tile, are counted in 32 bits
MOST_BUCKETS = 2**31


def _is_on_gpu(array: Any) -> bool:
    cupy = sys.modules.get("cupy")  # whoever has a CuPy array has imported it
    return cupy is not None and isinstance(array, cupy.ndarray)


def _place(array: Array) -> str:
    return f"gpu:{array.device.id}" if _is_on_gpu(array) else "the CPU"


def check_column(name: str, column: Any, kinds: str, wanted: str) -> None:
    """`kinds` are the NumPy dtype kinds allowed, and `wanted` is how to say so."""
    if not _is_on_gpu(column) and (not isinstance(column, np.ndarray) or hasattr(column, "mask")):
        raise DataError(f"{name} must be a NumPy or CuPy array, not {type(column).__name__}")
    if column.ndim != 1:
        raise DataError(f"{name} must have one dimension, not {column.ndim}")
    dtype = column.dtype
    if dtype.kind not in kinds or dtype.itemsize not in (1, 2, 4, 8) or dtype.hasobject or not dtype.isnative:
        raise DataError(f"{name} of type {dtype} are not supported: they must be {wanted}")


def check_beside(keys: Array, name: str, column: Array) -> None:
    if _place(column) != _place(keys):
        raise DataError(f"keys are on {_place(keys)}, but {name} are on {_place(column)}")
    if len(column) != len(keys):
        raise DataError(f"there are {len(keys):,} keys, but {len(column):,} {name}")


def check_movable(name: str, column: Any) -> None:
    check_column(name, column, "biufcmMSUV", "plain data of 1, 2, 4 or 8 bytes each")


def check_values(keys: Array, values: Any) -> None:
    if values is not None:
        check_movable("values", values)
        check_beside(keys, "values", values)


def check_buckets(buckets: Any) -> int:
    try:
        count = operator.index(buckets)
    except TypeError:
        count = 0
    if not 1 <= count <= MOST_BUCKETS:
        raise Error(f"buckets must be an integer from 1 to {MOST_BUCKETS:,}, not {buckets!r}")
    return count


def check_scratch(scratch: Any, needed: int, *inputs: Array | None) -> None:
    check_column("scratch elements", scratch, "u", "uint8")
    if scratch.itemsize != 1 or not scratch.flags.c_contiguous:
        raise DataError("scratch must be a contiguous array of uint8")
    if _place(scratch) != _place(inputs[0]):
        raise DataError(f"keys are on {_place(inputs[0])}, but scratch is on {_place(scratch)}")
    if len(scratch) < needed:
        raise DeviceError(f"scratch has {len(scratch):,} bytes, but this sort needs {needed:,}")
    xp = sys.modules["cupy"] if _is_on_gpu(scratch) else np
    if any(column is not None and xp.may_share_memory(scratch, column) for column in inputs):
        raise DataError("scratch must not overlap the keys or the values")


def gpu_of(keys: Array) -> CudaTarget | None:
    if not _is_on_gpu(keys):
        return None
    if len(keys) > MOST_GPU_ROWS:
        raise DataError(f"a GPU operator takes at most {MOST_GPU_ROWS:,} rows, not {len(keys):,}")
    return cuda_target(keys.device.id)


def contiguous(column: Array | None) -> Any:
    if column is None:
        return None
    if not _is_on_gpu(column):
        return np.require(column, requirements=["C", "A", "E"])
    is_ready = column.flags.c_contiguous and column.data.ptr % column.itemsize == 0
    return column if is_ready else column.copy()


@contextmanager
def working_on(keys: Array, action: str) -> Iterator[CudaTarget | None]:
    """The keys' GPU, made current, or None for the CPU. Running out of memory becomes a `DeviceError`."""
    gpu = gpu_of(keys)
    try:
        if gpu is None:
            yield None
        else:
            with keys.device:
                yield gpu
    except MemoryError as error:
        raise DeviceError(
            f"{_place(keys)} has too little memory to {action} {len(keys):,} rows: {error}"
        ) from error
