"""Stable sorting of keys, with or without values."""

from typing import Any

from smalti.errors import Error
from smalti.operators import host
from smalti.operators.arrays import check_column, check_scratch, check_values, contiguous, gpu_of, working_on
from smalti.operators.grid.bitonic_sort import bitonic_sort
from smalti.operators.grid.launch import buffer_of, empty_like, size_of, workspace_bytes
from smalti.operators.grid.radix_sort import RadixSort, workspace_sizes
from smalti.operators.targets import Array
from smalti.operators.targets.cuda import CudaTarget

ALGORITHMS = ("auto", "radix", "bitonic")

# Measured on an H100. The radix sort waits for the GPU twice, which decides these sizes.
_MOST_BITONIC_ROWS = 2**20
# The sizes at which CuPy sorts integers without values faster, by their bytes. It is never given floats,
# since some of its versions put negative NaNs first.
_CUPY_ROWS = {1: range(2**23), 2: range(2**24), 4: range(2**25), 8: range(2**18, 2**21)}
_CUPY_PASSES = 8  # at any size, if no digit can be skipped: its passes need no histogram of their own


def _check(keys: Any, values: Any) -> None:
    check_column("keys", keys, "biuf", "integers, floats or booleans of 8 to 64 bits")
    check_values(keys, values)


def sort_scratch_bytes(keys: Array, values: Array | None = None) -> int:
    """How much `scratch` any algorithm needs to sort these rows, or fewer of the same types."""
    _check(keys, values)
    if (gpu := gpu_of(keys)) is None:
        return 0
    return workspace_bytes(workspace_sizes(gpu, len(keys), keys.dtype, size_of(values)))


def sort(
    keys: Array,
    values: Array | None = None,
    *,
    descending: bool = False,
    algorithm: str = "auto",
    scratch: Array | None = None,
) -> Array | tuple[Array, Array]:
    """The keys in order, or (keys, values) when given values. Equal keys keep their order; NaNs come last.

    On the GPU, `algorithm` is "radix", "bitonic" or "auto", and `scratch` is a uint8 array of at least
    `sort_scratch_bytes` to work in. On the CPU, NumPy sorts.
    """
    _check(keys, values)
    if algorithm not in ALGORITHMS:
        raise Error(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}")
    if scratch is not None:
        check_scratch(scratch, sort_scratch_bytes(keys, values), keys, values)
    with working_on(keys, "sort") as gpu:
        keys, values = contiguous(keys), contiguous(values)
        if len(keys) < 2:
            result = keys.copy(), None if values is None else values.copy()
        elif gpu is None:
            result = host.sort(keys, values, descending)
        else:
            result = _sort_on_gpu(gpu, keys, values, descending, algorithm, scratch)
    return result[0] if values is None else result


def _sort_on_gpu(
    gpu: CudaTarget,
    keys: Array,
    values: Array | None,
    descending: bool,
    algorithm: str,
    scratch: Array | None,
) -> tuple[Array, Array | None]:
    may_use_cupy = algorithm == "auto" and values is None and scratch is None and keys.dtype.kind in "iu"
    if may_use_cupy and len(keys) in _CUPY_ROWS[keys.itemsize]:
        return _sort_by_cupy(gpu, keys, descending), None

    if algorithm == "bitonic" or (algorithm == "auto" and len(keys) <= _MOST_BITONIC_ROWS):
        result = empty_like(gpu, keys), empty_like(gpu, values)
        bitonic_sort(gpu, keys, values, buffer_of(*result), descending, scratch)
        return result

    radix = RadixSort(gpu, keys, values, descending, scratch)
    if may_use_cupy and radix.plan.passes >= _CUPY_PASSES:
        del radix  # and its memory
        return _sort_by_cupy(gpu, keys, descending), None
    result = empty_like(gpu, keys), empty_like(gpu, values)
    radix.run(buffer_of(*result))
    return result


def _sort_by_cupy(gpu: CudaTarget, keys: Array, descending: bool) -> Array:
    ascending = gpu.xp.sort(keys)
    return ascending[::-1].copy() if descending else ascending
