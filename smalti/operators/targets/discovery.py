"""Finds the GPUs that can be used, or says why there are none."""

import ctypes
import sys
from functools import cache
from importlib.util import find_spec

from smalti.errors import DeviceError
from smalti.operators.targets.cuda import CudaTarget

_LEAST_CAPABILITY = (7, 0)  # threads of a warp must be able to wait for each other


@cache
def _driver() -> tuple[int, int]:
    """How many GPUs the driver sees, and the major CUDA version that it supports."""
    count, release = ctypes.c_int(), ctypes.c_int()
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0, 0
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return 0, 0
    driver.cuDriverGetVersion(ctypes.byref(release))
    return count.value, release.value // 1000


def gpu_count() -> int:
    """The NVIDIA GPUs present, whether or not the packages to use them are."""
    return _driver()[0]


def has_cuda_compiler() -> bool:
    return find_spec("numba_cuda") is not None


def missing_extra() -> str | None:
    """If a GPU is present but its packages are not, how to install them."""
    if not gpu_count() or (find_spec("cupy") and has_cuda_compiler()):
        return None
    extra = "cuda13" if _driver()[1] >= 13 else "cuda12"
    return (
        f"a GPU is present, but Smalti's {extra} extra is not installed: in the Smalti folder, "
        f'use `uv run --no-group cuda --extra {extra} ...` or `pip install ".[{extra}]"`'
    )


@cache
def cuda_target(index: int) -> CudaTarget:
    if not gpu_count():
        raise DeviceError("a GPU was asked for, but no NVIDIA driver with a GPU was found")
    if index >= gpu_count():
        raise DeviceError(f"there is no gpu:{index}; the last GPU is gpu:{gpu_count() - 1}")
    if advice := missing_extra():
        raise DeviceError(advice)
    try:
        target = CudaTarget(index)
    except (ImportError, RuntimeError) as error:
        raise DeviceError(f"gpu:{index} cannot be used: {' '.join(str(error).split())}") from error
    if target.capability < _LEAST_CAPABILITY:
        raise DeviceError(f"gpu:{index} ({target.name}) is too old: compute capability 7.0 is the least")
    return target
