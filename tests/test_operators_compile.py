"""Every family of the operators' CUDA kernels compiles, with or without a GPU."""

import numpy as np
import pytest
from test_operators_partition import BY_HASH, BY_RANGE

from smalti.operators import functions
from smalti.operators.grid import bitonic_sort, compact, digit_kernels, radix_finish, radix_plan, split
from smalti.operators.grid.digit_kernels import PassKind, TileShape
from smalti.operators.grid.key_order import code_function
from smalti.operators.targets.discovery import gpu_count, has_cuda_compiler

pytestmark = pytest.mark.skipif(
    not has_cuda_compiler() or gpu_count() > 0, reason="needs numba-cuda; with a GPU, other tests run these"
)

HOPPER = 9, 0
INTEGERS, FLOATS = code_function(8, False), code_function(4, True)
COMPUTED = split.computed_id(functions.bucket_function(lambda key: key % 5))
KERNELS = {
    "compact": lambda: compact.compact_kernel(functions.predicate(lambda key: key > 0), np.float32, 8),
    "histogram": lambda: digit_kernels.histogram_kernel(COMPUTED, np.int32, 3, True),
    "scan": lambda: digit_kernels.SCAN_KERNEL,
    "scatter": lambda: digit_kernels.scatter_kernel(
        PassKind(FLOATS, np.uint32, (4, 8)), TileShape(512, 24, 1)
    ),
    "offsets": lambda: split.offsets_kernel(COMPUTED, np.int32),
    "survey": lambda: radix_plan.survey_kernel(FLOATS, 4),
    "bounds": lambda: radix_finish.bounds_kernel(INTEGERS, 8),
    "finish": lambda: radix_finish.finish_kernel(INTEGERS, 8, 4),
    "exchange": lambda: radix_finish.exchange_kernel(8, 4),
    "bitonic": lambda: bitonic_sort.bitonic_kernel(INTEGERS, 8, 4),
}


def compiles(function, signature):
    from smalti.operators.targets.cuda_compiler import compile_cubin

    return compile_cubin(function, signature, HOPPER).startswith(b"\x7fELF")


@pytest.mark.parametrize("family", KERNELS)
def test_operator_kernel_compiles(family):
    function = KERNELS[family]().kernel.function
    assert compiles(function, ("int64",) * (function.__code__.co_argcount - 1))


@pytest.mark.parametrize("kernel", [BY_RANGE, BY_HASH], ids=["range", "hash"])
def test_partition_kernel_compiles(kernel):
    assert compiles(kernel.function, ("int32*", "int64", "int64*", "int64", "int64*"))
