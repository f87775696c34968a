"""Moves work on text out of a join's condition, where a pipeline cannot stop for the host."""

from dataclasses import replace

from smalti.engine.plan.expressions import (
    Call,
    Column,
    Expression,
    Literal,
    Op,
    all_of,
    columns_in,
    transform,
    walk,
)
from smalti.engine.plan.nodes import Compute, Join, JoinKind, Node, columns_of
from smalti.engine.plan.predicates import join_keys, reads_only
from smalti.engine.types import Kind


def with_text_work_outside(join: Join) -> Join:
    """The same join, but each side first computes the calls on text that need no column of the other."""
    if join.kind is JoinKind.INNER:  # its other terms become a filter, which can stop
        return join
    left, right = set(columns_of(join.left)), set(columns_of(join.right))
    hoisted: dict[Expression, Column] = {}

    def hoist(part: Expression) -> Column | None:
        one_sided = reads_only(part, left) != reads_only(part, right)
        if isinstance(part, Call) and one_sided and _works_on_text(part) and not _needs_guard(part):
            return hoisted.setdefault(part, Column(str(part.op), part.type))
        return None

    def computing(side: Node, columns: set[Column]) -> Node:
        definitions = tuple((own, part) for part, own in hoisted.items() if columns_in(part)[0] in columns)
        return Compute(side, definitions) if definitions else side

    keys, others = join_keys(join.condition, right)
    filters_right = join.kind is not JoinKind.FULL
    others = [
        term if filters_right and reads_only(term, right) else transform(term, hoist) for term in others
    ]
    if not hoisted:
        return join
    condition = all_of([*(key.predicate for key in keys), *others])
    return replace(
        join, left=computing(join.left, left), right=computing(join.right, right), condition=condition
    )


def _works_on_text(call: Call) -> bool:
    return any(part.type.kind is Kind.TEXT and not isinstance(part, Literal) for part in walk(call))


def _needs_guard(call: Call) -> bool:
    """Whether it might fail in a row that the join would never have evaluated it for."""
    for part in walk(call):
        match part:
            case Call(Op.CAST) if part.type.kind is not Kind.TEXT:
                widens = part.type.kind in (Kind.FLOAT, Kind.TIMESTAMP, Kind.DATE)
                if not widens or part.arguments[0].type.kind is Kind.TEXT:
                    return True
            case Call(Op.REQUIRE) | Call(Op.QUOTIENT | Op.REMAINDER, (_, Column() | Call())):
                return True
    return False
