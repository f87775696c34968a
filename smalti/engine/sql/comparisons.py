"""Comparisons and logic, written so that columns stay bare and constants do the converting."""

from collections.abc import Iterable, Sequence

from smalti.engine.plan.expressions import Call, Expression, Literal, Op, condition, operands
from smalti.engine.sql.coercion import (
    EXACT,
    MOMENTS,
    NUMBERS,
    TINYINT,
    align,
    as_boolean,
    convert,
    literal_like,
    meeting_type,
    units,
    without_midnight,
)
from smalti.engine.sql.literals import NULL, text_value
from smalti.engine.sql.refusal import Refusal, invalid
from smalti.engine.types import BOOLEAN, TEXT

_ORDERINGS = (Op.LESS, Op.LESS_EQUAL)


def negation(value: Expression) -> Expression:
    return condition(Op.NOT, as_boolean(value))


def is_null(value: Expression) -> Expression:
    return condition(Op.IS_NULL, value)


def connect(op: Op, terms: Iterable[Expression]) -> Expression:
    """A flat AND or OR."""
    flat = [part for term in terms for part in operands(op, as_boolean(term))]
    return flat[0] if len(flat) == 1 else condition(op, *flat)


def compare(op: Op, left: Expression, right: Expression) -> Call:
    if text_value(left) is None and text_value(right) is None:  # text must meet the type as it was written
        left, right = without_midnight(left), without_midnight(right)
    if isinstance(right, Literal) and (moved := _moved(op, right, left, round_up=op is Op.LESS)):
        return condition(op, left, moved)
    if isinstance(left, Literal) and (moved := _moved(op, left, right, round_up=op is Op.LESS_EQUAL)):
        return condition(op, moved, right)
    if op not in _ORDERINGS and left is not NULL and right is not NULL:
        # Only tests of equality read a text column as the other side's type, or a boolean as any number.
        if left.type == TEXT and not isinstance(left, Literal):
            left = convert(left, right.type)
        elif right.type == TEXT and not isinstance(right, Literal):
            right = convert(right, left.type)
        elif BOOLEAN in (left.type, right.type) and {left.type.kind, right.type.kind} & set(NUMBERS):
            left, right = (convert(side, TINYINT) if side.type == BOOLEAN else side for side in (left, right))
    try:
        met = meeting_type((left, right))
    except Refusal:
        raise invalid(f"cannot compare {left.type} with {right.type} without a CAST") from None
    return condition(op, align(left, met), align(right, met))


def _moved(op: Op, constant: Literal, other: Expression, round_up: bool) -> Literal | None:
    """The constant in the other side's units, if the comparison keeps its meaning: `n < 2.5` is `n < 3`."""
    source, target = constant.type, other.type
    family = EXACT if source.kind in EXACT else MOMENTS
    if source.kind not in family or target.kind not in family or other is NULL:
        return None
    if not isinstance(constant.value, int):
        return None
    value, remainder = divmod(constant.value * units(target), units(source))
    if remainder and op not in _ORDERINGS:
        return None
    return literal_like(value + bool(remainder and round_up), target)


def between(value: Expression, low: Expression, high: Expression) -> Expression:
    return connect(Op.AND, (compare(Op.LESS_EQUAL, low, value), compare(Op.LESS_EQUAL, value, high)))


def in_list(value: Expression, items: Sequence[Expression]) -> Expression:
    lists: list[list[Expression]] = []  # each form that the value is compared in, then its constants
    others: list[Expression] = []
    for item in items:
        test = compare(Op.EQUAL, value, item)
        left, right = test.arguments
        if not isinstance(right, Literal):
            others.append(test)
        elif right.value is None:
            others.append(Literal(None, BOOLEAN))
        elif listed := next((listed for listed in lists if listed[0] == left), None):
            listed.append(right)
        else:
            lists.append([left, right])
    tests = (condition(Op.IN if len(listed) > 2 else Op.EQUAL, *listed) for listed in lists)
    return connect(Op.OR, [*tests, *others])
