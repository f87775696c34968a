"""Runs kernels on a CUDA GPU, through CuPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from smalti.operators.targets.base import Argument, Kernel, Signature, Target, signature_of
from smalti.operators.targets.intrinsics import LANES, TILE_ROWS
from smalti.operators.targets.layout import BLOCK_THREADS


class CudaTarget(Target):
    """Launches go to CuPy's current stream, and must be made with this GPU as CuPy's current device."""

    implementations = ("llvm", "cuda_lanes", "cuda_blocks", "layout", "cuda_compiler")
    compilers = ("numba", "llvmlite", "numba-cuda")

    def __init__(self, index: int) -> None:
        import cupy

        self.xp = cupy
        self.index = index
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.name = properties["name"].decode()
        self.capability = properties["major"], properties["minor"]
        self.architecture = "sm_{}{}".format(*self.capability)
        self.multiprocessors = properties["multiProcessorCount"]
        self.shared_bytes = properties["sharedMemPerBlockOptin"]

    def compile(self, kernel: Kernel, signature: Signature) -> bytes:
        from smalti.operators.targets.cuda_compiler import compile_cubin

        return compile_cubin(kernel.function, signature, self.capability)

    def link(self, binary: bytes) -> Any:
        driver = self.xp.cuda.driver
        module = self.xp.cuda.Module()
        with self.xp.cuda.Device(self.index):
            module.load(binary)
            function = module.get_function("kernel")
            static = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(function.ptr, limit, self.shared_bytes - static)
        return function

    def prepare(
        self,
        kernel: Kernel,
        arguments: Sequence[Argument],
        rows: int,
        shared_bytes: int = 0,
        threads: int = BLOCK_THREADS,
    ) -> Callable[[], None]:
        """One persistent block for each multiprocessor. With few tiles, several warps share each one.

        A kernel that loops with `my_rows` must have all the usual `threads`.
        """
        tiles = max(1, -(-rows // TILE_ROWS))
        blocks = min(self.multiprocessors, tiles)
        split = max(0, (blocks * threads // LANES // tiles).bit_length() - 1)
        return self.prepare_grid(kernel, arguments, blocks, threads, shared_bytes, worker=split)

    def prepare_grid(
        self,
        kernel: Kernel,
        arguments: Sequence[Argument],
        blocks: int,
        threads: int,
        shared_bytes: int = 0,
        worker: int = 0,
    ) -> Callable[[], None]:
        """A launch of any shape, for a kernel that shares out its own work."""
        function = self.load(kernel, signature_of(arguments))
        values = (np.int64(worker), *map(_parameter, arguments))

        def launch(_keep_alive: object = arguments) -> None:
            function((blocks,), (threads,), values, shared_mem=shared_bytes)

        return launch


def _parameter(argument: Argument) -> np.generic:
    if isinstance(argument, np.generic):
        return argument
    if isinstance(argument, int | float):
        return np.int64(argument) if isinstance(argument, int) else np.float64(argument)
    return np.uint64(argument.data.ptr)
