"""Stable sorting of keys, with or without values."""

from typing import Any

from smalti.errors import Error
from smalti.operators import host
from smalti.operators.arrays import check_column, check_scratch, check_values, contiguous, gpu_of, working_on
from smalti.operators.grid import bitonic_sort, radix_sort
from smalti.operators.grid.launch import buffer_of, empty_like, size_of, workspace_bytes
from smalti.operators.targets import Array
from smalti.operators.targets.cuda import CudaTarget

ALGORITHMS = ("auto", "radix", "bitonic")

# Measured on an H100. The radix sort waits for the GPU twice, which decides these sizes.
_MOST_BITONIC_ROWS = 2**20
_CUPY_ROWS = {1: range(2**25), 2: range(2**25), 4: range(2**25), 8: range(2**18, 2**21)}  # by key size


def _check(keys: Any, values: Any) -> None:
    check_column("keys", keys, "biuf", "integers, floats or booleans of 8 to 64 bits")
    check_values(keys, values)


def sort_scratch_bytes(keys: Array, values: Array | None = None) -> int:
    """How much `scratch` any algorithm needs to sort these rows, or fewer of the same types."""
    _check(keys, values)
    if (gpu := gpu_of(keys)) is None:
        return 0
    return workspace_bytes(radix_sort.workspace_sizes(gpu, len(keys), keys.dtype, size_of(values)))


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
    rows = len(keys)
    if algorithm == "auto":
        if (
            values is None
            and scratch is None
            and keys.dtype.kind in "iu"
            and rows in _CUPY_ROWS[keys.itemsize]
        ):
            ascending = gpu.xp.sort(keys)
            return ascending[::-1].copy() if descending else ascending, None
        algorithm = "bitonic" if rows <= _MOST_BITONIC_ROWS else "radix"
    result = empty_like(gpu, keys), empty_like(gpu, values)
    run = bitonic_sort.bitonic_sort if algorithm == "bitonic" else radix_sort.radix_sort
    run(
        gpu,
        buffer_of(keys, values),
        buffer_of(*result),
        rows,
        keys.dtype,
        size_of(values),
        descending,
        scratch,
    )
    return result
