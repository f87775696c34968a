"""Scalar functions, by name."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from inspect import signature

from smalti.engine.plan.expressions import Expression, Op
from smalti.engine.sql.arithmetic import NUMERIC_FUNCTIONS
from smalti.engine.sql.coercion import case, choose
from smalti.engine.sql.comparisons import compare
from smalti.engine.sql.literals import NULL
from smalti.engine.sql.refusal import Refusal, invalid
from smalti.engine.sql.temporal import TEMPORAL_FUNCTIONS
from smalti.engine.sql.text import TEXT_FUNCTIONS


def _choice(op: Op, first: Expression, *others: Expression) -> Expression:
    return choose(op, first, *others)


FUNCTIONS: dict[str, Callable[..., Expression]] = {
    **{op.value: partial(_choice, op) for op in (Op.COALESCE, Op.GREATEST, Op.LEAST)},
    "ifnull": lambda value, fallback: choose(Op.COALESCE, value, fallback),
    "nullif": lambda value, other: case([(compare(Op.EQUAL, value, other), NULL)], value),
    "if": lambda test, value, otherwise: case([(test, value)], otherwise),
    **NUMERIC_FUNCTIONS,
    **TEXT_FUNCTIONS,
    **TEMPORAL_FUNCTIONS,
}

_signature = cache(signature)


def call(name: str, arguments: Sequence[Expression]) -> Expression:
    build = FUNCTIONS[name]
    try:
        _signature(build).bind(*arguments)
    except TypeError:
        raise wrong_argument_count(name, len(arguments)) from None
    try:
        return build(*arguments)
    except Refusal as refusal:
        if f"{name}()" not in refusal.message:
            refusal.message = f"in {name}(), {refusal.message}"
        raise


def wrong_argument_count(name: str, count: int) -> Refusal:
    return invalid(f"{name}() does not take {count} argument{'' if count == 1 else 's'}")
