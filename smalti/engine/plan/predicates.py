"""What can be concluded from the form of a predicate."""

from collections.abc import Collection
from dataclasses import dataclass

from smalti.engine.plan.expressions import (
    TRUE,
    Call,
    Column,
    Expression,
    Op,
    all_of,
    columns_in,
    condition,
    conjuncts,
    operands,
)

_MAY_HIDE_NULL = {Op.AND, Op.OR, Op.IS_NULL, Op.SAME, Op.CASE, Op.COALESCE, Op.GREATEST, Op.LEAST, Op.REQUIRE}


def factored(predicate: Expression) -> list[Expression]:
    """The terms of a predicate, with those that all sides of an OR share taken out of it."""
    terms: list[Expression] = []
    for term in conjuncts(predicate):
        sides = [conjuncts(side) for side in operands(Op.OR, term)]
        shared = [part for part in sides[0] if all(part in side for side in sides[1:])]
        if len(sides) == 1 or not shared:
            terms.append(term)
            continue
        rests = [all_of(part for part in side if part not in shared) for side in sides]
        terms += shared if TRUE in rests else [*shared, condition(Op.OR, *rests)]
    return terms


def implied_within(predicate: Expression, columns: Collection[Column]) -> Expression | None:
    """What an OR over several tables implies for the columns of one."""
    if len(sides := operands(Op.OR, predicate)) == 1:
        return None
    local = [all_of(part for part in conjuncts(side) if reads_only(part, columns)) for side in sides]
    return None if TRUE in local else condition(Op.OR, *local)


def reads_only(expression: Expression, columns: Collection[Column]) -> bool:
    return all(column in columns for column in columns_in(expression))


def rejects_nulls(predicate: Expression, columns: Collection[Column]) -> bool:
    """Whether a predicate cannot be true when all the columns are NULL."""
    if isinstance(predicate, Call) and predicate.op in (Op.AND, Op.OR):
        verdicts = (rejects_nulls(argument, columns) for argument in predicate.arguments)
        return any(verdicts) if predicate.op is Op.AND else all(verdicts)
    match predicate:
        case Call(Op.NOT, (Call(Op.IS_NULL, (tested,)),)):
            return _is_null(tested, columns)
    return _is_null(predicate, columns)


def _is_null(expression: Expression, columns: Collection[Column]) -> bool:
    if isinstance(expression, Call):
        return expression.op not in _MAY_HIDE_NULL and any(
            _is_null(part, columns) for part in expression.arguments
        )
    return expression in columns


@dataclass(frozen=True)
class JoinKey:
    left: Expression
    right: Expression
    nulls_match: bool

    @property
    def predicate(self) -> Expression:
        return condition(Op.SAME if self.nulls_match else Op.EQUAL, self.left, self.right)


def join_keys(predicate: Expression, right: Collection[Column]) -> tuple[list[JoinKey], list[Expression]]:
    """The equalities between the two sides of a join, and the other terms."""
    keys, others = [], []
    for term in conjuncts(predicate):
        if isinstance(term, Call) and term.op in (Op.EQUAL, Op.SAME):
            sides = [{column in right for column in columns_in(argument)} for argument in term.arguments]
            if sides in ([{False}, {True}], [{True}, {False}]):
                first, second = term.arguments if sides[0] == {False} else reversed(term.arguments)
                keys.append(JoinKey(first, second, term.op is Op.SAME))
                continue
        others.append(term)
    return keys, others
