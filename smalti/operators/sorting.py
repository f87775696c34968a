"""Stable sorting of keys, with or without values."""

from typing import Any

from smalti.errors import Error
from smalti.operators import host
from smalti.operators.arrays import check_column, check_scratch, check_values, contiguous, gpu_of, working_on
from smalti.operators.grid import bitonic_sort, radix_sort
from smalti.operators.grid.launch import buffer_of, size_of, workspace_bytes
from smalti.operators.targets import Array

ALGORITHMS = ("auto", "radix", "bitonic")
_MOST_BITONIC_ROWS = 2**18


def _check(keys: Any, values: Any) -> None:
    check_column("keys", keys, "biuf", "integers, floats or booleans of 8 to 64 bits")
    check_values(keys, values)


def sort_scratch_bytes(keys: Array, values: Array | None = None) -> int:
    """How much `scratch` any algorithm needs to sort these rows, or fewer of the same types."""
    _check(keys, values)
    gpu = gpu_of(keys)
    return (
        workspace_bytes(radix_sort.workspace_sizes(gpu, len(keys), keys.dtype, size_of(values))) if gpu else 0
    )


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
        keys, values, rows = contiguous(keys), contiguous(values), len(keys)
        if rows < 2:
            result = keys.copy(), None if values is None else values.copy()
        elif gpu is None:
            result = host.sort(keys, values, descending)
        else:
            result = (
                gpu.xp.empty(rows, keys.dtype),
                None if values is None else gpu.xp.empty(rows, values.dtype),
            )
            is_bitonic = algorithm == "bitonic" or (algorithm == "auto" and rows <= _MOST_BITONIC_ROWS)
            run = bitonic_sort.bitonic_sort if is_bitonic else radix_sort.radix_sort
            buffers = buffer_of(keys, values), buffer_of(*result)
            run(gpu, *buffers, rows, keys.dtype, size_of(values), descending, scratch)
    return result[0] if values is None else result
