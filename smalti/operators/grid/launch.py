"""Launching the operators' kernels, and the memory that they work in.

Kernels take addresses rather than arrays: making a CuPy view costs as much as half a launch.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from smalti.operators.targets import Array, Kernel
from smalti.operators.targets.cuda import CudaTarget

UNSIGNED: dict[int, Any] = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}  # by size in bytes
ALIGNMENT = 256


class GridKernel:
    """A function `f(worker, ...)` of int64 arguments, with the shape of its blocks.

    `resident` is how many blocks should fit on a multiprocessor at once, which limits their registers.
    """

    def __init__(
        self, function: Callable[..., None], threads: int, resident: int = 1, shared_bytes: int = 0
    ) -> None:
        vars(function)["launch_bounds"] = threads, resident
        self.kernel = Kernel(function)
        self.threads = threads
        self.shared_bytes = shared_bytes
        self.signature = ("int64",) * (function.__code__.co_argcount - 1)

    def launch(self, target: CudaTarget, blocks: int, *words: int) -> None:
        function = target.load(self.kernel, self.signature)
        function((blocks,), (self.threads,), (0, *words), shared_mem=self.shared_bytes)

    def launch_threads(self, target: CudaTarget, count: int, *words: int) -> None:
        self.launch(target, ceil_divide(count, self.threads), *words)


class Buffer(NamedTuple):
    """The addresses of a column of keys and of its values. Without values, theirs is zero."""

    keys: int
    values: int


def buffer_of(keys: Array, values: Array | None) -> Buffer:
    return Buffer(keys.data.ptr, 0 if values is None else values.data.ptr)


def empty_like(target: CudaTarget, column: Array | None) -> Any:
    return None if column is None else target.xp.empty(len(column), column.dtype)


def size_of(values: Array | None) -> int:
    """The bytes in each of an optional column's rows."""
    return 0 if values is None else values.itemsize


def bits_type(size: int) -> Any:
    """The type in which to move values of a size. A kernel needs one even for a column that is absent."""
    return UNSIGNED[size or 1]


def ceil_divide(count: int, step: int) -> int:
    return -(-count // step)


def as_word(bits: int) -> int:
    """64 bits as a kernel argument."""
    return bits - (bits >> 63 << 64)


def workspace_bytes(sizes: Sequence[int]) -> int:
    return ALIGNMENT + sum(ceil_divide(size, ALIGNMENT) * ALIGNMENT for size in sizes)


class Workspace:
    """One allocation, or the caller's scratch memory, cut into aligned parts."""

    def __init__(self, target: CudaTarget, sizes: Sequence[int], scratch: Array | None = None) -> None:
        self._xp = target.xp
        self._memory = self._xp.empty(workspace_bytes(sizes), np.uint8) if scratch is None else scratch
        self._start = self._memory.data.ptr
        self.addresses = []
        address = self._start
        for size in sizes:
            address += -address % ALIGNMENT
            self.addresses.append(address)
            address += size

    def clear(self, address: int, size: int) -> None:
        self._xp.cuda.runtime.memsetAsync(address, 0, size, self._xp.cuda.get_current_stream().ptr)

    def read(self, address: int, count: int, dtype: Any) -> np.ndarray:
        """This waits for the stream."""
        start = address - self._start
        return self._memory[start : start + count * np.dtype(dtype).itemsize].get().view(dtype)
