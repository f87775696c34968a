"""Compiles a kernel into a cubin. This needs the CUDA compiler libraries, but no GPU."""

import warnings
from functools import cache
from types import FunctionType, SimpleNamespace
from unittest import mock

import numpy as np

# numba-cuda 0.30 still refers to this alias, which NumPy 2.5 removed.
vars(np).setdefault("row_stack", np.vstack)

from cuda.bindings import nvjitlink  # noqa: E402
from numba import cuda, void  # noqa: E402
from numba.core.compiler_lock import global_compiler_lock  # noqa: E402
from numba.extending import register_jitable  # noqa: E402

from smalti.operators.targets.base import Signature  # noqa: E402
from smalti.operators.targets.cuda import CudaTarget  # noqa: E402
from smalti.operators.targets.layout import BLOCK_THREADS  # noqa: E402
from smalti.operators.targets.linking import Linker  # noqa: E402
from smalti.operators.targets.llvm import numba_types  # noqa: E402


@cache
def _linker(capability: tuple[int, int]) -> Linker:
    return Linker(CudaTarget.implementations, register_jitable(forceinline=True))


@global_compiler_lock
def compile_ptx(function: FunctionType, signature: Signature, capability: tuple[int, int]) -> str:
    """PTX with one entry, named `kernel`. A function's `launch_bounds` attribute is (threads, blocks)."""
    # Numba would ask the driver which GPU the functions that a kernel calls are for.
    device = SimpleNamespace(compute_capability=capability)
    with (
        mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device),
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),  # its own use of NumPy
    ):
        ptx, _ = cuda.compile_ptx(
            _linker(capability).rebind(function),
            void(*numba_types(("int64", *signature))),
            cc=capability,
            launch_bounds=vars(function).get("launch_bounds", (BLOCK_THREADS, 1)),
        )
    return ptx.replace(ptx.split(".entry ")[1].partition("(")[0], "kernel")


def compile_cubin(function: FunctionType, signature: Signature, capability: tuple[int, int]) -> bytes:
    """Machine code rather than PTX, which a driver older than the compiler would refuse."""
    ptx = compile_ptx(function, signature, capability).encode() + b"\0"
    link = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        nvjitlink.add_data(link, nvjitlink.InputType.PTX, ptx, len(ptx), "kernel")
        nvjitlink.complete(link)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(link))
        nvjitlink.get_linked_cubin(link, cubin)
    finally:
        nvjitlink.destroy(link)
    return bytes(cubin)
