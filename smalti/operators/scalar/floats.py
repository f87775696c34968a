"""Doubles as SQL has them: NaN equals NaN and is the greatest. A FLOAT is a double that `single` rounded.

Functions that use no intrinsics also run on the host, where they fold constants.
"""

import math
from typing import Any

import numpy as np

from smalti.operators.targets.intrinsics import choose, reinterpret

_ALL_BUT_SIGN = 2**63 - 1
_NAN_BITS = 0x7FF8 << 48
_ALL_WHOLE = 2.0**52  # from here on, doubles have no fraction


def float_key(x: float) -> Any:
    """An int64 that orders as the double does in SQL."""
    bits = reinterpret(np.float64(x), np.int64)
    return choose(x != x, _NAN_BITS, choose(x == 0, 0, bits ^ (bits >> 63 & _ALL_BUT_SIGN)))


def float_from_key(key: int) -> Any:
    return reinterpret(np.int64(key ^ (key >> 63 & _ALL_BUT_SIGN)), np.float64)


def equal_floats(a: float, b: float) -> bool:
    return (a == b) | ((a != a) & (b != b))


def less_floats(a: float, b: float) -> bool:
    return (a < b) | ((a == a) & (b != b))


def single(x: float) -> Any:
    return np.float64(np.float32(x))


def fits_single(x: float) -> bool:
    return math.isinf(x) | (not math.isinf(single(x)))


def multiply_floats(a: float, b: float) -> float:
    """The test keeps NVVM from fusing the product into a later addition, which would round differently."""
    product = a * b
    return product if product == product else math.nan


def truncate(x: float) -> float:
    return math.copysign(np.float64(np.int64(x)), x) if abs(x) < _ALL_WHOLE else x


def round_down(x: float) -> float:
    whole = truncate(x)
    return whole - 1.0 if whole > x else whole


def round_up(x: float) -> float:
    return -round_down(-x)


def round_half_away(x: float) -> float:
    whole = truncate(x)
    return whole + math.copysign(1.0, x) if abs(x - whole) >= 0.5 else whole


def round_half_even(x: float) -> float:
    return math.copysign(abs(x) + _ALL_WHOLE - _ALL_WHOLE, x) if abs(x) < _ALL_WHOLE else x


def finite_or(x: float, otherwise: float) -> float:
    return x if abs(x) < math.inf else otherwise


def zero_if_finite(x: float) -> float:
    return 0.0 if abs(x) < math.inf else x


def float_remainder(x: float, divisor: float) -> float:
    """C's `fmod`, by long division: the GPU's own remainder is inexact."""
    rest, unit = abs(x), abs(divisor)
    if not (rest < math.inf and unit > 0):
        return math.nan
    step = unit
    while step * 2 <= rest:
        step *= 2
    while rest >= unit:
        rest = rest - step if rest >= step else rest
        step /= 2
    return math.copysign(rest, x)


def square_root(x: float) -> float:
    return math.sqrt(x)


def exponential(x: float) -> float:
    return math.exp(x)


def natural_log(x: float) -> float:
    return math.log(x)


def binary_log(x: float) -> float:
    return math.log2(x)


def decimal_log(x: float) -> float:
    return math.log10(x)


def power(base: float, exponent: float) -> float:
    return math.pow(base, exponent)


def sine(x: float) -> float:
    return math.sin(x)


def cosine(x: float) -> float:
    return math.cos(x)


def tangent(x: float) -> float:
    return math.tan(x)
