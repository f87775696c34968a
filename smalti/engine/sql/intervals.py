"""Intervals. They are not values here: each is taken apart and added to a date or timestamp."""

import re
from collections.abc import Callable

from sqlglot import exp

from smalti.engine.plan.expressions import Call, Expression, Op
from smalti.engine.sql.arithmetic import add, multiply, negative
from smalti.engine.sql.coercion import cast, units, without_midnight
from smalti.engine.sql.literals import integer, integer_value, required_text, text_value
from smalti.engine.sql.refusal import refuse_other_parts, shorten, unsupported
from smalti.engine.sql.temporal import DIGITS_OF, as_moment, as_timestamp, part_named
from smalti.engine.types import SECONDS_IN, Kind

Interval = list[tuple[str, Expression]]  # amounts of "month", "day" or "microsecond"
Bind = Callable[[exp.Expr], Expression]

_UNITS = {
    "century": ("month", 1200),
    "decade": ("month", 120),
    "year": ("month", 12),
    "quarter": ("month", 3),
    "month": ("month", 1),
    "week": ("day", 7),
    "day": ("day", 1),
    **{part: ("microsecond", seconds * 10**6) for part, seconds in SECONDS_IN.items()},
    **{part: ("microsecond", 10 ** (6 - digits)) for part, digits in DIGITS_OF.items()},
}
_CONSTRUCTORS = {f"to_{unit}s": unit for unit in _UNITS if unit != "century"}
_WHOLE_NUMBER = r"\s*([+-]?\d{1,18})\s*"
_AMOUNT = _WHOLE_NUMBER + r"([a-zA-Z]+)\b"


def is_interval(node: exp.Expr) -> bool:
    match node:
        case exp.Paren() | exp.Neg():
            return is_interval(node.this)
        case exp.Add() | exp.Sub():
            return is_interval(node.expression) and is_interval(node.this)
        case exp.Mul():
            return is_interval(node.expression) or is_interval(node.this)
        case exp.Cast():
            return node.to.this is exp.DType.INTERVAL
        case exp.Anonymous():
            return node.name.lower() in _CONSTRUCTORS and len(node.expressions) == 1
    return isinstance(node, exp.Interval)


def bind_interval(node: exp.Expr, bind: Bind) -> Interval:
    """The amounts in a node for which `is_interval` holds."""
    match node:
        case exp.Paren():
            return bind_interval(node.this, bind)
        case exp.Neg():
            return negated(bind_interval(node.this, bind))
        case exp.Add():
            return bind_interval(node.this, bind) + bind_interval(node.expression, bind)
        case exp.Sub():
            return bind_interval(node.this, bind) + negated(bind_interval(node.expression, bind))
        case exp.Mul():
            span, factor = (node.left, node.right) if is_interval(node.left) else (node.right, node.left)
            times = _whole(bind(factor))
            return [(unit, _product(amount, times)) for unit, amount in bind_interval(span, bind)]
        case exp.Anonymous():
            return [_amount(bind(node.expressions[0]), _CONSTRUCTORS[node.name.lower()])]
    refuse_other_parts(node, ("this", "unit", "to", "fraction_in_string"))
    if unit := node.args.get("unit"):
        return [_amount(bind(node.this), unit.name if isinstance(unit, exp.Var) else unit.sql())]
    written = required_text(bind(node.this), "an INTERVAL without a unit")
    if not re.fullmatch(f"(?:{_AMOUNT})+", written.strip()):
        raise unsupported(f"the interval '{shorten(written)}'", advice=": give whole numbers with units")
    return [_amount(integer(int(count)), word) for count, word in re.findall(_AMOUNT, written)]


def negated(interval: Interval) -> Interval:
    return [(unit, negative(amount)) for unit, amount in interval]


def shifted(moment: Expression, interval: Interval) -> Expression:
    """A moment plus an interval, which is always a timestamp. Whole days are added to a date as a date."""
    moment = as_moment(moment)
    result_type = as_timestamp(moment).type
    moment = without_midnight(moment)
    totals: dict[str, Expression] = {}
    for unit, amount in interval:
        totals[unit] = add(totals[unit], amount) if unit in totals else amount
    if "month" in totals:
        moment = Call(Op.ADD_MONTHS, (moment, totals["month"]), moment.type)
    if "day" in totals:
        moment = Call(Op.ADD, (moment, _product(totals["day"], integer(units(moment.type)))), moment.type)
    moment = cast(moment, result_type)
    if "microsecond" in totals:
        ticks = _product(totals["microsecond"], integer(10 ** (result_type.scale - 6)))
        moment = Call(Op.ADD, (moment, ticks), result_type)
    return moment


def _amount(count: Expression, word: str) -> tuple[str, Expression]:
    part = part_named(word)
    if part not in _UNITS:
        raise unsupported(f"an INTERVAL in '{word}'")
    unit, factor = _UNITS[part]
    return unit, _product(_whole(count), integer(factor))


def _whole(count: Expression) -> Expression:
    written = text_value(count)
    if written is not None and re.fullmatch(_WHOLE_NUMBER, written):
        return integer(int(written))
    if count.type.kind is not Kind.INTEGER:
        raise unsupported("an INTERVAL whose amount is not an integer")
    return count


def _product(amount: Expression, factor: Expression) -> Expression:
    left, right = integer_value(amount), integer_value(factor)
    if left is not None and right is not None:
        return integer(left * right)
    return amount if right == 1 else multiply(amount, factor)
