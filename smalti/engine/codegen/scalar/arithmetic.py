"""Exact arithmetic. Bounds decide between 64 and 128 bits, and whether an overflow needs a check."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any

from smalti.engine.codegen.scalar.values import (
    bounded,
    clipped,
    constant,
    define,
    fixed,
    in_width,
    least_of,
    require,
    restrict,
    retyped,
    select,
)
from smalti.engine.codegen.value import Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Call, Op
from smalti.engine.storage.domain import Domain
from smalti.engine.types import HUGEINT, MAX_PRECISION, Kind, SqlType, decimal
from smalti.operators.scalar import integers, wide

Primitive = Callable[..., Any]


class Rounding(Enum):
    NEAREST = auto()  # halves go away from zero
    TOWARD_ZERO = auto()
    DOWN = auto()
    UP = auto()


def _exact(
    writer: KernelWriter,
    hint: str,
    operands: tuple[Value, ...],
    extremes: Iterable[int],
    narrow_code: str,
    wide_form: Primitive,
    overflows: Primitive | None = None,
) -> Value:
    """A result that lies among `extremes`, in the cheapest form that they allow."""
    bounds = sorted(extremes)
    domain = Domain(HUGEINT, bounds[0], bounds[-1])
    held = clipped(domain, *HUGEINT.limits)
    if held == domain and domain.size == 1:
        return least_of(writer, domain)
    if not domain.wide and not any(operand.domain.wide for operand in operands):
        return define(writer, hint, narrow_code, domain)
    pairs = [in_width(writer, operand, True) for operand in operands]
    code = writer.call(wide_form, *pairs)
    if held != domain and overflows:
        overflowed = writer.let("overflowed", writer.call(overflows, *pairs))
        writer.fail_if(overflowed, f"Overflow: a {hint} needs more than 128 bits")
        greatest = in_width(writer, constant(writer, held.high, HUGEINT), True)
        code = select(writer, overflowed, greatest, code, wide=True)
    return define(writer, hint, code if held.wide else f"{code}[0]", held)


def _ends(value: Value) -> tuple[int, int]:
    return value.domain.low, value.domain.high


def _toward_zero(number: int, divisor: int) -> int:
    return abs(number) // abs(divisor) * (1 if (number < 0) == (divisor < 0) else -1)


def add(writer: KernelWriter, a: Value, b: Value) -> Value:
    sums = (x + y for x in _ends(a) for y in _ends(b))
    return _exact(writer, "sum", (a, b), sums, f"{a.code} + {b.code}", wide.add_wide, wide.add_overflows)


def subtract(writer: KernelWriter, a: Value, b: Value) -> Value:
    differences, code = (x - y for x in _ends(a) for y in _ends(b)), f"{a.code} - {b.code}"
    return _exact(
        writer, "difference", (a, b), differences, code, wide.subtract_wide, wide.subtract_overflows
    )


def multiply(writer: KernelWriter, a: Value, b: Value) -> Value:
    products, code = (x * y for x in _ends(a) for y in _ends(b)), f"{a.code} * {b.code}"
    return _exact(writer, "product", (a, b), products, code, wide.multiply_wide, wide.multiply_overflows)


def times(writer: KernelWriter, value: Value, factor: int) -> Value:
    """Multiply by a positive number that follows from types."""
    while factor > 10**MAX_PRECISION:
        value, factor = times(writer, value, 10**MAX_PRECISION), factor // 10**MAX_PRECISION
    return value if factor == 1 else multiply(writer, value, fixed(writer, factor))


def _divisors(writer: KernelWriter, divisor: Value) -> list[int]:
    """Check for zero, and give the divisors that lead to extremes. Primitives take zero for one."""
    low, high = _ends(divisor)
    if low <= 0 <= high:
        zero = f"{writer.call(wide.sign_wide, divisor.code) if divisor.domain.wide else divisor.code} == 0"
        writer.fail_if(zero, "Division by zero")
    return [each or 1 for each in (low, -1, 0, 1, high) if low <= each <= high]


def quotient(writer: KernelWriter, a: Value, b: Value) -> Value:
    quotients = [_toward_zero(x, y) for y in _divisors(writer, b) for x in _ends(a)]
    code = writer.call(integers.quotient, a.code, b.code)
    return _exact(writer, "quotient", (a, b), quotients, code, wide.quotient_wide, wide.quotient_overflows)


def remainder(writer: KernelWriter, a: Value, b: Value) -> Value:
    divisors, (low, high) = _divisors(writer, b), _ends(a)
    if a.domain.size == b.domain.size == 1:
        extremes = [low - _toward_zero(low, divisors[0]) * divisors[0]]
    else:
        most = max(map(abs, divisors)) - 1
        extremes = [max(min(low, 0), -most), min(max(high, 0), most)]
    code = writer.call(integers.remainder, a.code, b.code)
    return _exact(writer, "remainder", (a, b), extremes, code, wide.remainder_wide)


def divide(writer: KernelWriter, value: Value, divisor: int, rounding: Rounding) -> Value:
    """Divide by a positive number that follows from types."""
    if divisor == 1:
        return value
    half = (divisor + 1) // 2
    up_from, down_from = {
        Rounding.NEAREST: (half, half),
        Rounding.TOWARD_ZERO: (divisor, divisor),
        Rounding.DOWN: (divisor, 1),
        Rounding.UP: (1, divisor),
    }[rounding]
    extremes = [
        _toward_zero(end + divisor - up_from if end > 0 else end - divisor + down_from, divisor)
        for end in _ends(value)
    ]
    operands = (value, *(fixed(writer, number) for number in (divisor, up_from, down_from)))
    code = writer.call(integers.rounded_quotient, *(operand.code for operand in operands))
    return _exact(writer, "rounded", operands, extremes, code, wide.rounded_quotient_wide)


def negate(writer: KernelWriter, value: Value) -> Value:
    return subtract(writer, fixed(writer, 0), value)


def absolute(writer: KernelWriter, value: Value) -> Value:
    low, high = _ends(value)
    if low >= 0:
        return value
    opposite = negate(writer, value)
    is_wide = value.domain.wide or opposite.domain.wide
    negative = f"{value.code}[1] < 0" if value.domain.wide else f"{value.code} < 0"
    code = select(
        writer, negative, in_width(writer, opposite, is_wide), in_width(writer, value, is_wide), is_wide
    )
    either = Value(writer.let("size", code), Domain(HUGEINT, low, max(high, opposite.domain.high)))
    return bounded(writer, either, max(opposite.domain.low, 0), either.domain.high)


def sign(writer: KernelWriter, value: Value) -> Value:
    low, high = (int(integers.sign(end)) for end in _ends(value))
    code = writer.call(wide.sign_wide if value.domain.wide else integers.sign, value.code)
    return define(writer, "sign", code, Domain(HUGEINT, low, high))


def as_result(writer: KernelWriter, value: Value, type: SqlType) -> Value:
    """Give a result its type. Numbers may outgrow theirs, up to the widest of the kind."""
    widest = {Kind.INTEGER: HUGEINT, Kind.DECIMAL: decimal(MAX_PRECISION, type.scale)}.get(type.kind, type)
    value, fits = restrict(writer, value, *widest.limits)
    require(writer, fits, f"Overflow: a result is out of range for {widest}")
    return retyped(value, type)


def _plain(operation: Callable[..., Value]) -> Callable[..., Value]:
    return lambda writer, call, *values: as_result(writer, operation(writer, *values), call.type)


def _sign(writer: KernelWriter, call: Call, value: Value) -> Value:
    return retyped(times(writer, sign(writer, value), 10**call.type.scale), call.type)


def _rescale(writer: KernelWriter, call: Call, value: Value) -> Value:
    return retyped(times(writer, value, 10 ** (call.type.scale - value.domain.type.scale)), call.type)


_ROUNDINGS = {
    Op.ROUND: Rounding.NEAREST,
    Op.TRUNC: Rounding.TOWARD_ZERO,
    Op.FLOOR: Rounding.DOWN,
    Op.CEIL: Rounding.UP,
}


def _round(writer: KernelWriter, call: Call, value: Value, digits: Value | None = None) -> Value:
    scale = value.domain.type.scale
    kept = min(digits.domain.low if digits else 0, scale, call.type.scale)
    if scale - kept > MAX_PRECISION:
        return constant(writer, 0, call.type)
    rounded = divide(writer, value, 10 ** (scale - kept), _ROUNDINGS[call.op])
    return as_result(writer, times(writer, rounded, 10 ** (call.type.scale - kept)), call.type)


RULES: dict[Op, Callable[..., Value]] = {
    Op.ADD: _plain(add),
    Op.SUBTRACT: _plain(subtract),
    Op.MULTIPLY: _plain(multiply),
    Op.QUOTIENT: _plain(quotient),
    Op.REMAINDER: _plain(remainder),
    Op.NEGATE: _plain(negate),
    Op.ABS: _plain(absolute),
    Op.SIGN: _sign,
    Op.RESCALE: _rescale,
    **dict.fromkeys(_ROUNDINGS, _round),
}
