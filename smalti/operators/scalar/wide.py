"""Signed 128-bit integers, as `(low word, high word)` pairs of int64s.

Arithmetic wraps; the `_overflows` functions say when. It is done on uint64s, because Numba lets LLVM assume
that signed arithmetic never overflows.
"""

from typing import Any

import numpy as np

from smalti.operators.targets.intrinsics import choose, leading_zeros, multiply_high, reinterpret

Wide = tuple[Any, Any]

_WORD = 2.0**64


def split_words(number: int) -> tuple[int, int]:
    """On the host, the pair for a Python integer."""
    return (number + 2**63) % 2**64 - 2**63, number >> 64


def widen(value: Any) -> Wide:
    return np.int64(value), np.int64(value) >> 63


def saturate(a: Wide) -> Any:
    """The nearest int64."""
    return choose(a[1] == a[0] >> 63, a[0], (a[1] >> 63) ^ (2**63 - 1))


def choose_wide(condition: bool, if_true: Wide, if_false: Wide) -> Wide:
    return choose(condition, if_true[0], if_false[0]), choose(condition, if_true[1], if_false[1])


def equal_wide(a: Wide, b: Wide) -> bool:
    return (a[0] == b[0]) & (a[1] == b[1])


def less_wide(a: Wide, b: Wide) -> bool:
    return (a[1] < b[1]) | ((a[1] == b[1]) & (np.uint64(a[0]) < np.uint64(b[0])))


def between_wide(value: Wide, low: Wide, high: Wide) -> bool:
    return not (less_wide(value, low) | less_wide(high, value))


def sign_wide(a: Wide) -> Any:
    return (a[1] >> 63) | np.int64((a[0] | a[1]) != 0)


def add_wide(a: Wide, b: Wide) -> Wide:
    low = np.uint64(a[0]) + np.uint64(b[0])
    carry = np.uint64(low < np.uint64(a[0]))
    return np.int64(low), np.int64(np.uint64(a[1]) + np.uint64(b[1]) + carry)


def add_overflows(a: Wide, b: Wide) -> bool:
    high = add_wide(a, b)[1]
    return (a[1] ^ high) & (b[1] ^ high) < 0


def subtract_wide(a: Wide, b: Wide) -> Wide:
    borrow = np.uint64(np.uint64(a[0]) < np.uint64(b[0]))
    return np.int64(np.uint64(a[0]) - np.uint64(b[0])), np.int64(np.uint64(a[1]) - np.uint64(b[1]) - borrow)


def subtract_overflows(a: Wide, b: Wide) -> bool:
    return (a[1] ^ b[1]) & (a[1] ^ subtract_wide(a, b)[1]) < 0


def _negate_if(condition: bool, a: Wide) -> Wide:
    return choose_wide(condition, subtract_wide(widen(0), a), a)


def absolute_wide(a: Wide) -> Wide:
    """Read as unsigned, this is right for the least value too."""
    return _negate_if(a[1] < 0, a)


def multiply_wide(a: Wide, b: Wide) -> Wide:
    crossed = np.uint64(a[0]) * np.uint64(b[1]) + np.uint64(a[1]) * np.uint64(b[0])
    return np.int64(np.uint64(a[0]) * np.uint64(b[0])), np.int64(multiply_high(a[0], b[0]) + crossed)


def multiply_overflows(a: Wide, b: Wide) -> bool:
    x, y = absolute_wide(a), absolute_wide(b)
    size = multiply_wide(x, y)
    spilled = np.int64(multiply_high(x[0], y[1]) | multiply_high(x[1], y[0])) != 0
    carried = np.uint64(size[1]) < multiply_high(x[0], y[0])
    is_least = ((a[1] ^ b[1]) < 0) & equal_wide(size, subtract_wide(widen(0), size))
    return ((x[1] != 0) & (y[1] != 0)) | spilled | carried | ((size[1] < 0) & (not is_least))


def _bit_length(size: Wide) -> Any:
    return choose(size[1] != 0, 128 - leading_zeros(size[1]), 64 - leading_zeros(size[0]))


def _shift_left(a: Wide, bits: int) -> Wide:
    low, shift = np.uint64(a[0]), np.uint64(bits & 63)
    high = (np.uint64(a[1]) << shift) | (low >> np.uint64(1) >> (np.uint64(63) - shift))
    return choose_wide(
        bits < 64, (np.int64(low << shift), np.int64(high)), (np.int64(0), np.int64(low << shift))
    )


def _divide_sizes(size: Wide, divisor: Wide) -> tuple[Wide, Wide]:
    """The quotient and remainder of two absolute values."""
    if size[1] | divisor[1] == 0:
        word, by = np.uint64(size[0]), np.uint64(divisor[0])
        return (np.int64(word // by), np.int64(0)), (np.int64(word % by), np.int64(0))
    whole = widen(0)
    bit = _bit_length(size) - _bit_length(divisor)
    while bit >= 0:
        rest = subtract_wide(size, _shift_left(divisor, bit))
        fits = rest[1] >= 0
        size = choose_wide(fits, rest, size)
        whole = add_wide(add_wide(whole, whole), widen(np.int64(fits)))
        bit -= 1
    return whole, size


def divide_wide(a: Wide, b: Wide) -> tuple[Wide, Wide]:
    """The quotient, rounded toward zero, and the remainder. A divisor of zero counts as one."""
    whole, rest = _divide_sizes(absolute_wide(a), choose_wide(b[0] | b[1] == 0, widen(1), absolute_wide(b)))
    return _negate_if((a[1] ^ b[1]) < 0, whole), _negate_if(a[1] < 0, rest)


def quotient_wide(a: Wide, b: Wide) -> Wide:
    return divide_wide(a, b)[0]


def quotient_overflows(a: Wide, b: Wide) -> bool:
    return equal_wide(b, widen(-1)) & subtract_overflows(widen(0), a)


def remainder_wide(a: Wide, b: Wide) -> Wide:
    return divide_wide(a, b)[1]


def rounded_quotient_wide(value: Wide, divisor: Wide, up_from: Wide, down_from: Wide) -> Wide:
    """See `integers.rounded_quotient`."""
    whole, rest = divide_wide(value, divisor)
    up, down = not less_wide(rest, up_from), not less_wide(subtract_wide(widen(0), rest), down_from)
    return add_wide(whole, widen(np.int64(up) - np.int64(down)))


def wide_to_float(a: Wide) -> Any:
    """The nearest double."""
    size = absolute_wide(a)
    zeros = (128 - _bit_length(size)) & 127
    rest, top = _shift_left(size, zeros)
    # Any bits below the top 64 matter only for breaking a tie.
    leading = np.float64(np.uint64(top | np.int64(rest != 0)))
    result = leading * reinterpret((1023 + 64 - zeros) << 52, np.float64)
    return choose(a[1] < 0, -result, result)


def float_to_wide(whole: float) -> Wide:
    """The double must be a whole number within range."""
    high = np.uint64(abs(whole) / _WORD)
    low = np.uint64(abs(whole) - np.float64(high) * _WORD)
    return _negate_if(whole < 0, (np.int64(low), np.int64(high)))
