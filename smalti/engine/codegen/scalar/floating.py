"""Floating-point arithmetic. As in DuckDB, it gives infinities and NaNs rather than errors."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from smalti.engine.codegen.scalar.values import FloatConstant, constant, define
from smalti.engine.codegen.value import Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Call, Op
from smalti.engine.storage.domain import Domain
from smalti.engine.types import DOUBLE, Kind, SqlType
from smalti.operators.scalar import floats, integers

Function = Callable[..., Any]

_SPELLINGS: dict[Function, str] = {
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.truediv: "{} / {}",
    operator.neg: "-{}",
    abs: "abs({})",
}
_BASIC: dict[Op, Function] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: floats.multiply_floats,
    Op.DIVIDE: operator.truediv,
    Op.REMAINDER: floats.float_remainder,
    Op.NEGATE: operator.neg,
    Op.ABS: abs,
}
# These are not folded: the host's versions raise errors, and may differ from a device's in the last bit.
_TRANSCENDENTAL: dict[Op, Function] = {
    Op.SQRT: floats.square_root,
    Op.EXP: floats.exponential,
    Op.LN: floats.natural_log,
    Op.LOG2: floats.binary_log,
    Op.LOG10: floats.decimal_log,
    Op.POWER: floats.power,
    Op.SIN: floats.sine,
    Op.COS: floats.cosine,
    Op.TAN: floats.tangent,
}
_ROUNDINGS: dict[Op, Function] = {
    Op.ROUND: floats.round_half_away,
    Op.TRUNC: floats.truncate,
    Op.FLOOR: floats.round_down,
    Op.CEIL: floats.round_up,
}
_MOST_DIGITS = 308


def apply(writer: KernelWriter, hint: str, function: Function, *values: Value) -> Value:
    """A function of doubles, run now if they are all constants."""
    numbers = [np.float64(value.number) for value in values if isinstance(value, FloatConstant)]
    if len(numbers) == len(values):
        with np.errstate(all="ignore"):
            return constant(writer, float(function(*numbers)), DOUBLE)
    codes = [value.code for value in values]
    code = _SPELLINGS[function].format(*codes) if function in _SPELLINGS else writer.call(function, *codes)
    return define(writer, hint, code, Domain(DOUBLE))


def in_precision(writer: KernelWriter, value: Value, type: SqlType) -> Value:
    """Rounding a double result once more gives just what single-precision arithmetic would."""
    if isinstance(value, FloatConstant):
        return constant(writer, value.number, type)
    code = writer.call(floats.single, value.code) if type.bits == 32 else value.code
    return define(writer, "rounded", code, Domain(type))


def _basic(writer: KernelWriter, call: Call, *values: Value) -> Value:
    return in_precision(writer, apply(writer, call.op, _BASIC[call.op], *values), call.type)


def _transcendental(writer: KernelWriter, call: Call, *values: Value) -> Value:
    code = writer.call(_TRANSCENDENTAL[call.op], *(value.code for value in values))
    return define(writer, call.op, code, Domain(call.type))


def _sign(writer: KernelWriter, call: Call, value: Value) -> Value:
    if isinstance(value, FloatConstant):
        return constant(writer, int(integers.sign(value.number)), call.type)
    code = writer.call(integers.sign, value.code)
    if call.type.kind is Kind.FLOAT:
        return define(writer, "sign", f"np.float64({code})", Domain(call.type))
    return define(writer, "sign", code, Domain(call.type, -1, 1))


def _round(writer: KernelWriter, call: Call, value: Value, digits: Value | None = None) -> Value:
    rounding = _ROUNDINGS[call.op]
    if digits is None or digits.domain.low == 0:
        return in_precision(writer, apply(writer, "rounded", rounding, value), call.type)
    places = digits.domain.low
    unit = constant(writer, 10.0 ** abs(places) if abs(places) <= _MOST_DIGITS else math.inf, DOUBLE)
    steps: list[Function] = [floats.multiply_floats, operator.truediv]
    there, back = steps if places > 0 else reversed(steps)
    rounded = apply(writer, "rounded", rounding, apply(writer, "shifted", there, value, unit))
    # What DuckDB gives when the shift overflows.
    vanishes = places < 0 and call.op is Op.ROUND
    otherwise = apply(writer, "otherwise", floats.zero_if_finite, value) if vanishes else value
    result = apply(
        writer, "result", floats.finite_or, apply(writer, "unshifted", back, rounded, unit), otherwise
    )
    return in_precision(writer, result, call.type)


RULES: dict[Op, Callable[..., Value]] = {
    **{op: _basic for op in _BASIC},
    **{op: _transcendental for op in _TRANSCENDENTAL},
    **{op: _round for op in _ROUNDINGS},
    Op.SIGN: _sign,
}
