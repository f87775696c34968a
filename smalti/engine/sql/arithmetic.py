"""Arithmetic and numeric functions, with DuckDB's result types."""

import math
from collections.abc import Callable
from functools import partial

from smalti.engine.plan.expressions import Call, Expression, Literal, Op
from smalti.engine.sql.coercion import (
    NUMBERS,
    TINYINT,
    align,
    as_decimal,
    as_double,
    as_number,
    convert,
    meeting_type,
)
from smalti.engine.sql.comparisons import compare
from smalti.engine.sql.literals import NULL, integer, integer_value
from smalti.engine.sql.refusal import invalid, unsupported
from smalti.engine.types import BIGINT, DATE, DOUBLE, FLOAT, MAX_PRECISION, Kind, SqlType, decimal

_SYMBOLS = {
    Op.ADD: "+",
    Op.SUBTRACT: "-",
    Op.MULTIPLY: "*",
    Op.DIVIDE: "/",
    Op.QUOTIENT: "//",
    Op.REMAINDER: "%",
}
_INT64_DIGITS = 18


def arithmetic(op: Op, left: Expression, right: Expression) -> Expression:
    if left.type.kind not in NUMBERS or right.type.kind not in NUMBERS:
        return _date_arithmetic(op, left, right)
    met = BIGINT if left is NULL and right is NULL else meeting_type((left, right))
    if op is Op.DIVIDE or (op is Op.QUOTIENT and met.kind is not Kind.INTEGER):
        op, met = Op.DIVIDE, FLOAT if met == FLOAT else DOUBLE
    elif met.kind is Kind.DECIMAL:
        sides = [met if side is NULL else as_decimal(side.type) for side in (left, right)]
        if op is Op.MULTIPLY:
            factors = tuple(convert(side, met) if side is NULL else side for side in (left, right))
            return Call(op, factors, _product_type(*sides))
        digits = max(side.precision - side.scale for side in sides) + met.scale
        if op is not Op.REMAINDER:
            met = decimal(min(digits + 1, MAX_PRECISION), met.scale)
        elif digits > MAX_PRECISION:
            met = DOUBLE
    elif met.kind is Kind.INTEGER and met.bits < 64 and met not in (left.type, right.type):
        met = BIGINT  # signed with unsigned
    return Call(op, (align(left, met), align(right, met)), met)


add = partial(arithmetic, Op.ADD)
subtract = partial(arithmetic, Op.SUBTRACT)
multiply = partial(arithmetic, Op.MULTIPLY)
divide = partial(arithmetic, Op.DIVIDE)
quotient = partial(arithmetic, Op.QUOTIENT)


def _product_type(left: SqlType, right: SqlType) -> SqlType:
    precision, scale = left.precision + right.precision, left.scale + right.scale
    if scale > MAX_PRECISION:
        raise invalid(
            f"this product needs {scale} decimal places: CAST a factor to DOUBLE or to fewer places"
        )
    stays_narrow = max(left.precision, right.precision) <= _INT64_DIGITS and scale < _INT64_DIGITS
    return decimal(min(precision, _INT64_DIGITS if stays_narrow else MAX_PRECISION), scale)


def _date_arithmetic(op: Op, left: Expression, right: Expression) -> Expression:
    match op, left.type.kind, right.type.kind:
        case Op.ADD | Op.SUBTRACT, Kind.DATE, Kind.INTEGER:
            return Call(op, (left, right), DATE)
        case Op.ADD, Kind.INTEGER, Kind.DATE:
            return Call(op, (right, left), DATE)
        case Op.SUBTRACT, Kind.DATE, Kind.DATE:
            return Call(op, (left, right), BIGINT)
        case Op.SUBTRACT, Kind.DATE | Kind.TIMESTAMP, Kind.DATE | Kind.TIMESTAMP:
            raise unsupported("subtracting timestamps, which gives an INTERVAL,", advice=": use date_diff")
    raise invalid(f"there is no operator {left.type} {_SYMBOLS[op]} {right.type}")


def negative(value: Expression) -> Expression:
    value = as_number(value)
    if isinstance(value, Literal) and isinstance(value.value, int | float) and value.type.signed:
        return Literal(-value.value, value.type)
    return Call(Op.NEGATE, (value,), value.type)


def power(base: Expression, exponent: Expression) -> Expression:
    return Call(Op.POWER, (as_double(base), as_double(exponent)), DOUBLE)


def of_double(op: Op, value: Expression) -> Expression:
    return Call(op, (as_double(value),), DOUBLE)


def _absolute(value: Expression) -> Expression:
    value = as_number(value)
    return Call(Op.ABS, (value,), value.type)


def _logarithm(first: Expression, second: Expression | None = None) -> Expression:
    logarithm = of_double(Op.LOG10, first)
    return logarithm if second is None else divide(of_double(Op.LOG10, second), logarithm)


def _to_whole(op: Op, value: Expression) -> Expression:
    value = as_number(value)
    if value.type.kind is Kind.INTEGER:
        return as_double(value)
    result = decimal(value.type.precision, 0) if value.type.kind is Kind.DECIMAL else value.type
    return Call(op, (value,), result)


def _to_digits(op: Op, value: Expression, digits: Expression | None = None) -> Expression:
    value = as_number(value)
    places = 0 if digits is None else integer_value(digits)
    if places is None:
        raise unsupported(f"{op}() to a number of digits that is not an integer constant")
    result = value.type
    if result.kind is Kind.DECIMAL:
        may_carry = op is Op.ROUND and not result.scale and 0 < -places <= result.precision
        precision = min(result.precision + may_carry, MAX_PRECISION)
        result = decimal(precision, min(max(places, 0), result.scale))
    elif op is Op.ROUND and not result.signed:
        result = SqlType(Kind.INTEGER, max(64, 2 * result.bits))
    if value.type.kind is not Kind.FLOAT and places >= value.type.scale:
        return convert(value, result)
    return Call(op, (value, integer(places)), result)


def _is_nan(value: Expression) -> Expression:
    return compare(Op.EQUAL, as_double(value), Literal(math.nan, DOUBLE))


def _compare_with_infinity(op: Op, value: Expression) -> Expression:
    return compare(op, _absolute(as_double(value)), Literal(math.inf, DOUBLE))


NUMERIC_FUNCTIONS: dict[str, Callable[..., Expression]] = {
    "abs": _absolute,
    "sign": lambda value: Call(Op.SIGN, (as_number(value),), TINYINT),
    "round": partial(_to_digits, Op.ROUND),
    "trunc": partial(_to_digits, Op.TRUNC),
    "floor": partial(_to_whole, Op.FLOOR),
    "ceil": partial(_to_whole, Op.CEIL),
    "ceiling": partial(_to_whole, Op.CEIL),
    "mod": partial(arithmetic, Op.REMAINDER),
    "pow": power,
    "power": power,
    "log": _logarithm,
    "pi": lambda: Literal(math.pi, DOUBLE),
    "degrees": lambda value: multiply(as_double(value), Literal(180 / math.pi, DOUBLE)),
    "radians": lambda value: multiply(as_double(value), Literal(math.pi / 180, DOUBLE)),
    "isnan": _is_nan,
    "isinf": partial(_compare_with_infinity, Op.EQUAL),
    "isfinite": partial(_compare_with_infinity, Op.LESS),
    **{
        op.value: partial(of_double, op)
        for op in (Op.SQRT, Op.EXP, Op.LN, Op.LOG2, Op.LOG10, Op.SIN, Op.COS, Op.TAN)
    },
}
