"""Casts between numbers, booleans, dates and timestamps. Casts of text are in `parsing` and `printing`."""

import math
import operator
from collections.abc import Callable

from smalti.engine.codegen.scalar import arithmetic
from smalti.engine.codegen.scalar.arithmetic import Rounding, divide, times
from smalti.engine.codegen.scalar.comparisons import compare
from smalti.engine.codegen.scalar.floating import apply, in_precision
from smalti.engine.codegen.scalar.moments import day_of, ticks_a_day
from smalti.engine.codegen.scalar.values import (
    NEVER,
    FloatConstant,
    constant,
    define,
    fixed,
    require,
    restrict,
    retyped,
    select,
    valid_where,
)
from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Call, Op
from smalti.engine.storage.domain import Domain
from smalti.engine.types import DOUBLE, TIMESTAMP, Kind, SqlType
from smalti.operators.scalar import floats, integers, wide

Attempt = tuple[Value, str]  # a result, and the condition that the cast succeeded

_EXACT_IN_DOUBLE = 2**53


def _cast(writer: KernelWriter, call: Call, value: Value) -> Value:
    result, fits = _attempt(writer, value, call.type)
    if call.op is Op.TRY_CAST:
        return valid_where(writer, retyped(result, call.type), fits)
    require(writer, fits, f"Cannot cast {value.domain.type} to {call.type}: a value is out of range")
    return retyped(result, call.type)


def _attempt(writer: KernelWriter, value: Value, target: SqlType) -> Attempt:
    source = value.domain.type
    if target.kind is Kind.BOOLEAN:
        return compare(writer, Op.NOT_EQUAL, value, constant(writer, 0, source)), ALWAYS
    if source.kind is Kind.FLOAT:
        return (_float_to_float if target.kind is Kind.FLOAT else _float_to_exact)(writer, value, target)
    if source.kind is Kind.BOOLEAN:
        value = define(writer, "number", f"np.int64({value.code})", value.domain)
    if target.kind is Kind.FLOAT:
        return in_precision(writer, _exact_to_double(writer, value), target), ALWAYS
    if (source.kind, target.kind) == (Kind.TIMESTAMP, Kind.DATE):
        # DuckDB rounds nanoseconds away first.
        return day_of(writer, retyped(_attempt(writer, value, TIMESTAMP)[0], TIMESTAMP)), ALWAYS
    if (source.kind, target.kind) == (Kind.DATE, Kind.TIMESTAMP):
        return _scale_up(writer, value, ticks_a_day(target), target)
    if target.scale >= source.scale:
        return _scale_up(writer, value, 10 ** (target.scale - source.scale), target)
    rounded = divide(writer, value, 10 ** (source.scale - target.scale), Rounding.NEAREST)
    return restrict(writer, rounded, *target.limits)


def _scale_up(writer: KernelWriter, value: Value, factor: int, target: SqlType) -> Attempt:
    """Checking first keeps the product from overflowing."""
    low, high = target.limits
    value, fits = restrict(writer, value, -(-low // factor), high // factor)
    return times(writer, value, factor), fits


def _nearest_double(writer: KernelWriter, value: Value) -> Value:
    if value.domain.size == 1:
        return constant(writer, float(value.domain.low), DOUBLE)
    code = writer.call(wide.wide_to_float, value.code) if value.domain.wide else f"np.float64({value.code})"
    return define(writer, "number", code, Domain(DOUBLE))


def _exact_to_double(writer: KernelWriter, value: Value) -> Value:
    """As DuckDB does, convert the whole part and the fraction apart if the digits do not fit a double."""
    unit = 10**value.domain.type.scale
    if unit == 1:
        return _nearest_double(writer, value)

    def unscaled(digits: Value) -> Value:
        number, divisor = _nearest_double(writer, digits), constant(writer, unit, DOUBLE)
        return apply(writer, "unscaled", operator.truediv, number, divisor)

    short, is_short = restrict(writer, value, -_EXACT_IN_DOUBLE, _EXACT_IN_DOUBLE)
    if is_short == ALWAYS:
        return unscaled(value)
    whole = _nearest_double(writer, arithmetic.quotient(writer, value, fixed(writer, unit)))
    fraction = unscaled(arithmetic.remainder(writer, value, fixed(writer, unit)))
    joined = apply(writer, "joined", operator.add, whole, fraction)
    if is_short == NEVER:
        return joined
    return define(
        writer, "number", select(writer, is_short, unscaled(short).code, joined.code), Domain(DOUBLE)
    )


def _test(writer: KernelWriter, test: Callable[..., bool], *values: Value) -> str:
    passed = apply(writer, "fits", test, *values)
    return str(bool(passed.number)) if isinstance(passed, FloatConstant) else passed.code


def _float_to_float(writer: KernelWriter, value: Value, target: SqlType) -> Attempt:
    if target.bits >= value.domain.type.bits:
        return value, ALWAYS
    return in_precision(writer, value, target), _test(writer, floats.fits_single, value)


def _float_to_exact(writer: KernelWriter, value: Value, target: SqlType) -> Attempt:
    domain = Domain(target, *target.limits)
    most = math.nextafter(domain.high + 1, 0)
    if target.kind is Kind.DECIMAL:
        scaled = apply(
            writer, "scaled", floats.multiply_floats, value, constant(writer, 10**target.scale, DOUBLE)
        )
        whole, least = apply(writer, "whole", floats.round_half_away, scaled), -most
    else:
        whole, least = apply(writer, "whole", floats.round_half_even, value), domain.low
    fits = _test(
        writer, integers.between, whole, constant(writer, least, DOUBLE), constant(writer, most, DOUBLE)
    )
    if isinstance(whole, FloatConstant):
        return constant(writer, int(whole.number) if fits == ALWAYS else 0, target), fits
    safe = select(writer, fits, whole.code, "0.0")
    code = writer.call(wide.float_to_wide, safe) if domain.wide else f"np.int64({safe})"
    return define(writer, "number", code, domain), fits


RULES: dict[Op, Callable[..., Value]] = {Op.CAST: _cast, Op.TRY_CAST: _cast}
