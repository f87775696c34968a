"""What the CPU and CUDA targets have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from smalti.operators.targets import cache
from smalti.operators.targets.linking import fingerprint

Array = Any  # a NumPy or CuPy array, whichever the target uses
Argument = Any  # an `Array`, an int, a float or a NumPy scalar
Signature = tuple[str, ...]  # a dtype name for each argument, with a * after those of arrays


class Kernel:
    """A plain Python function `f(worker, ...)` to run on any target; usable as a decorator.

    The plain functions that it calls are compiled with it, and the globals and closure variables that it
    reads are constants. Arrays arrive as bare pointers; ints and floats arrive as 64-bit values.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        assert isinstance(function, FunctionType)
        self.function = function
        self.loaded: dict[tuple[Target, Signature], Any] = {}


def address_of(array: Array) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def signature_of(arguments: Sequence[Argument]) -> Signature:
    return tuple(_type_name(argument) for argument in arguments)


def _type_name(argument: Argument) -> str:
    if isinstance(argument, np.generic):
        return _dtype_name(argument.dtype)
    if isinstance(argument, int | float):
        return "int64" if isinstance(argument, int) else "float64"
    return f"{_dtype_name(argument.dtype)}*"


@lru_cache
def _dtype_name(dtype: np.dtype) -> str:
    return dtype.name  # which NumPy is slow to work out


class Target(ABC):
    """A processor that runs kernels."""

    name: str  # for people, such as "NVIDIA H100 80GB HBM3"
    xp: ModuleType  # numpy or cupy
    architecture: str  # machine code is cached under this
    implementations: tuple[str, ...]  # the modules that implement the `per_target` functions
    compilers: tuple[str, ...]  # the packages whose versions shape the machine code
    shared_bytes: int  # the most shared memory that a launch may ask for
    kernels_compiled = 0  # by this process, rather than found in the disk cache

    def load(self, kernel: Kernel, signature: Signature) -> Any:
        """The kernel ready to launch: from this process, from the disk cache, or newly compiled."""
        loaded = kernel.loaded.get((self, signature))
        if loaded is None:
            toolchain = cache.toolchain(self.implementations, self.compilers)
            bounds = vars(kernel.function).get("launch_bounds")
            key = (fingerprint(kernel.function), bounds, signature, self.architecture, toolchain)

            def build() -> bytes:
                self.kernels_compiled += 1
                return self.compile(kernel, signature)

            loaded = kernel.loaded[self, signature] = self.link(cache.fetch(repr(key), build))
        return loaded

    def launch(self, kernel: Kernel, arguments: Sequence[Argument], rows: int, shared_bytes: int = 0) -> None:
        """Run a kernel that loops over `rows` rows with `my_rows` or `my_tiles`."""
        self.prepare(kernel, arguments, rows, shared_bytes)()

    @abstractmethod
    def prepare(
        self, kernel: Kernel, arguments: Sequence[Argument], rows: int, shared_bytes: int = 0
    ) -> Callable[[], None]:
        """A launch that can be repeated cheaply. It keeps its arguments alive."""

    @abstractmethod
    def compile(self, kernel: Kernel, signature: Signature) -> bytes:
        """Machine code. Only this imports Numba, which a process with cached kernels never needs."""

    @abstractmethod
    def link(self, binary: bytes) -> Any:
        """Load machine code into this process."""
