"""Division and range tests on int64s. SQL divides toward zero, where Python floors."""

from typing import Any

import numpy as np

from smalti.operators.targets.intrinsics import choose


def magnitude(value: int) -> Any:
    """The absolute value as a uint64, which holds that of the least int64 too."""
    return choose(value < 0, np.uint64(0) - np.uint64(value), np.uint64(value))


def _signed(size: Any, negative: bool) -> Any:
    return np.int64(choose(negative, np.uint64(0) - size, size))


def _divisor_size(divisor: int) -> Any:
    # Rows that are NULL or have already failed may divide by zero, which would trap.
    return choose(divisor == 0, np.uint64(1), magnitude(divisor))


def quotient(value: int, divisor: int) -> Any:
    return _signed(magnitude(value) // _divisor_size(divisor), (value ^ divisor) < 0)


def remainder(value: int, divisor: int) -> Any:
    return _signed(magnitude(value) % _divisor_size(divisor), value < 0)


def rounded_quotient(value: int, divisor: int, up_from: int, down_from: int) -> Any:
    """Divide by a positive number, rounding away from zero if the remainder is `up_from` or `-down_from`."""
    whole = quotient(value, divisor)
    rest = value - whole * divisor
    return whole + np.int64(rest >= up_from) - np.int64(-rest >= down_from)


def sign(value: float) -> Any:
    return np.int64(value > 0) - np.int64(value < 0)


def between(value: float, low: float, high: float) -> bool:
    return (low <= value) & (value <= high)
