"""Maps keys, given as their bits, to unsigned codes that sort in the order wanted."""

from functools import cache
from typing import Any

import numpy as np

from smalti.operators.grid.digit_kernels import CodeOf, Order
from smalti.operators.grid.launch import UNSIGNED, as_word
from smalti.operators.targets.intrinsics import choose


def flip_of(dtype: np.dtype, descending: bool) -> int:
    """The first word of an `Order`: the bits to invert. The second is subtracted from every code."""
    bits = 8 * dtype.itemsize
    return as_word((1 << bits - 1 if dtype.kind == "i" else 0) ^ ((1 << bits) - 1 if descending else 0))


@cache
def code_function(size: int, is_float: bool) -> CodeOf:
    key_type = UNSIGNED[size]

    def integer_code(key: Any, order: Order) -> Any:
        return np.uint64(key_type((np.int64(key) ^ order[0]) - order[1]))

    if not is_float:
        return integer_code

    sign, last = key_type(1 << 8 * size - 1), key_type(np.iinfo(key_type).max)
    infinity = np.array(np.inf, f"f{size}").view(key_type)[()]

    def float_code(key: Any, order: Order) -> Any:
        """Both zeros get one code. Every NaN gets the last, whichever way the rest run."""
        magnitude = key_type(key & ~sign)
        rising = choose(key >= sign, key_type(sign - magnitude), key_type(sign + magnitude))
        code = choose(magnitude > infinity, last, key_type(np.int64(rising) ^ order[0]))
        return np.uint64(key_type(np.int64(code) - order[1]))

    return float_code


def code_function_for(dtype: np.dtype) -> CodeOf:
    return code_function(dtype.itemsize, dtype.kind == "f")
