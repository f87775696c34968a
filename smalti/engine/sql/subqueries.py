"""Subqueries in expressions, and the joins that compute them.

A subquery is first bound to a column that stands for its value. Once the rows that need the value are
known, `attach` joins the subquery to them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from smalti.engine.plan.expressions import (
    TRUE,
    Call,
    Column,
    Expression,
    Op,
    all_of,
    columns_in,
    conjuncts,
    substitute,
)
from smalti.engine.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    JoinKind,
    Measure,
    Node,
    OneRow,
    Reduction,
    Sort,
)
from smalti.engine.sql.coercion import case
from smalti.engine.sql.comparisons import compare, connect, is_null, negation
from smalti.engine.sql.decorrelate import decorrelate, join_one_row
from smalti.engine.sql.limits import ExpressionSizes
from smalti.engine.sql.literals import FALSE, NULL, integer, string
from smalti.engine.sql.plans import columns_read, read_twice, reads_any, rename_outer_columns
from smalti.engine.sql.refusal import unsupported
from smalti.engine.types import BIGINT, BOOLEAN

COUNT_ROWS = Measure(Reduction.COUNT, integer(1))


class Form(Enum):
    SCALAR = auto()
    EXISTS = auto()
    ANY = auto()  # IN is = ANY


@dataclass(frozen=True)
class Subquery:
    form: Form
    rows: Node
    values: tuple[Expression, ...] = ()  # what it selects
    operands: tuple[Expression, ...] = ()  # what ANY compares with those
    op: Op = Op.EQUAL
    swapped: bool = False  # the selected value is the comparison's left side

    def test(self, operand: Expression, value: Expression) -> Expression:
        return compare(self.op, value, operand) if self.swapped else compare(self.op, operand, value)

    def tests(self) -> list[Expression]:
        return list(map(self.test, self.operands, self.values))


class Subqueries:
    """The subqueries of a statement that are not joined to anything yet."""

    def __init__(self, sizes: ExpressionSizes) -> None:
        self._sizes = sizes
        self._pending: dict[Column, Subquery] = {}

    def __contains__(self, expression: object) -> bool:
        return isinstance(expression, Column) and expression in self._pending

    def add(self, subquery: Subquery) -> Column:
        subquery.tests()  # mismatched types fail here, where the place in the text is known
        column = Column("subquery", subquery.values[0].type if subquery.form is Form.SCALAR else BOOLEAN)
        self._pending[column] = subquery
        return column

    def used_in(self, expression: Expression) -> list[Column]:
        return (
            [column for column in columns_in(expression) if column in self._pending] if self._pending else []
        )

    def columns_behind(self, expression: Expression) -> set[Column]:
        """The columns that an expression reads, itself or through its subqueries."""
        columns = set(columns_in(expression))
        for column in self.used_in(expression):
            subquery = self._pending[column]
            columns.remove(column)
            columns.update(columns_read(subquery.rows), columns_in(*subquery.values))
            columns.update(*map(self.columns_behind, subquery.operands))
        return columns

    def move(self, column: Column, change: Callable[[Expression], Expression]) -> None:
        """Let a subquery read the output of an aggregate, where it read the input."""
        old = self._pending[column]
        read = [*columns_read(old.rows), *columns_in(*old.values)]
        renaming = {own: new for own in read if isinstance(new := change(own), Column) and new is not own}
        self._pending[column] = replace(
            old,
            rows=rename_outer_columns(old.rows, renaming),
            values=tuple(substitute(value, renaming) for value in old.values),
            operands=tuple(map(change, old.operands)),
        )

    def attach(self, node: Node, expressions: Sequence[Expression]) -> tuple[Node, list[Expression]]:
        """Join the subqueries in some expressions to the rows, and put their values in the expressions."""
        values: dict[Column, Expression] = {}
        node = self._join_all(node, expressions, values)
        if not values:
            return node, list(expressions)
        attached = [substitute(expression, values) for expression in expressions]
        for expression in attached:
            self._sizes.count(expression)
        return node, attached

    def _join_all(
        self, node: Node, expressions: Sequence[Expression], values: dict[Column, Expression]
    ) -> Node:
        for column in (column for expression in expressions for column in self.used_in(expression)):
            if column in values:
                continue
            subquery = self._pending.pop(column)
            node = self._join_all(node, subquery.operands, values)
            operands = tuple(substitute(operand, values) for operand in subquery.operands)
            node, values[column] = _JOINS[subquery.form](node, replace(subquery, operands=operands))
            self._sizes.measure(values[column])
        return node

    def filter(self, node: Node, predicate: Expression) -> Node:
        """The rows that pass a predicate. Its EXISTS and IN terms become semi and anti joins."""
        plain, memberships, others = [], [], []
        for term in conjuncts(predicate):
            negated = isinstance(term, Call) and term.op is Op.NOT
            tested = term.arguments[0] if isinstance(term, Call) and negated else term
            if not self.used_in(term):
                plain.append(term)
            elif isinstance(tested, Column) and self._is_membership(self._pending[tested]):
                memberships.append((self._pending.pop(tested), negated))
            else:
                others.append(term)
        node = _filtered(node, plain)
        for subquery, negated in memberships:
            node = _keep_members(node, subquery, negated)
        return _filtered(*self.attach(node, others))

    def _is_membership(self, subquery: Subquery) -> bool:
        simple = not reads_any(self._pending, *subquery.operands)
        return subquery.form is not Form.SCALAR and subquery.op is Op.EQUAL and simple


def _filtered(node: Node, predicates: Sequence[Expression]) -> Node:
    return Filter(node, all_of(predicates)) if predicates else node


def _keep_members(outer: Node, subquery: Subquery, negated: bool) -> Node:
    if negated and subquery.form is Form.ANY:
        joined, unknown = _join_in(outer, subquery, JoinKind.ANTI)
        return Filter(joined, negation(unknown))
    return _join_matches(outer, subquery, JoinKind.ANTI if negated else JoinKind.SEMI)


def _join_matches(outer: Node, subquery: Subquery, kind: JoinKind, mark: Column | None = None) -> Node:
    rows = subquery.rows
    while isinstance(rows, Sort) and not rows.offset and rows.limit != 0 and subquery.form is Form.EXISTS:
        rows = rows.input
    outer, rows, predicates = decorrelate(outer, rows)
    return Join(kind, outer, rows, all_of(predicates + subquery.tests()), mark)


def _join_exists(outer: Node, subquery: Subquery) -> tuple[Node, Expression]:
    mark = Column("exists", BOOLEAN)
    return _join_matches(outer, subquery, JoinKind.MARK, mark), mark


def _join_measures(outer: Node, rows: Node, *measures: Measure) -> tuple[Node, list[Expression]]:
    columns = [
        Column(measure.reduction, BIGINT if measure.reduction is Reduction.COUNT else measure.argument.type)
        for measure in measures
    ]
    joined, counts = join_one_row(outer, Aggregate(rows, (), tuple(zip(columns, measures, strict=True))))
    return joined, [counts.get(column, column) for column in columns]


def _join_scalar(outer: Node, subquery: Subquery) -> tuple[Node, Expression]:
    rows, [value] = subquery.rows, subquery.values
    if isinstance(rows, OneRow):
        return outer, value
    if isinstance(rows, Aggregate) and not rows.keys:
        joined, counts = join_one_row(outer, rows)
        return joined, substitute(value, counts)
    joined, [only, count] = _join_measures(outer, rows, Measure(Reduction.MIN, value), COUNT_ROWS)
    message = string("a subquery used as a value gave more than one row")
    return joined, Call(Op.REQUIRE, (only, compare(Op.LESS_EQUAL, count, integer(1)), message), value.type)


def _has_unknown(operand: Expression, rows: Expression, known: Expression) -> Expression:
    """Whether comparing an operand with each of some rows gives a NULL, from how many rows are not NULL."""
    null_operand = connect(Op.AND, (is_null(operand), compare(Op.LESS, integer(0), rows)))
    return connect(Op.OR, (compare(Op.LESS, known, rows), null_operand))


def _join_in(
    outer: Node, subquery: Subquery, kind: JoinKind, mark: Column | None = None
) -> tuple[Node, Expression]:
    """Join on equality, and tell whether a row without a match has NULL for an answer."""
    if len(subquery.operands) > 1:
        raise unsupported("IN with several columns, other than as a plain condition of WHERE,")
    [operand], [value] = subquery.operands, subquery.values
    outer, rows, predicates = decorrelate(outer, subquery.rows)
    rows, again, renaming = read_twice(rows)
    joined = Join(kind, outer, rows, all_of(predicates + subquery.tests()), mark)
    own_rows = _filtered(again, [substitute(predicate, renaming) for predicate in predicates])
    count_known = Measure(Reduction.COUNT, substitute(value, renaming))
    counted, counts = _join_measures(joined, own_rows, COUNT_ROWS, count_known)
    return counted, _has_unknown(operand, *counts)


def _join_any(outer: Node, subquery: Subquery) -> tuple[Node, Expression]:
    found: Expression
    if subquery.op is Op.EQUAL:
        found = Column("found", BOOLEAN)
        joined, unknown = _join_in(outer, subquery, JoinKind.MARK, found)
    else:  # if any value passes an inequality, the least or the greatest does
        [operand], [value] = subquery.operands, subquery.values
        measures = (
            Measure(reduction, value) for reduction in (Reduction.COUNT, Reduction.MIN, Reduction.MAX)
        )
        joined, [rows, known, *extremes] = _join_measures(outer, subquery.rows, COUNT_ROWS, *measures)
        found = connect(Op.OR, (subquery.test(operand, extreme) for extreme in extremes))
        unknown = _has_unknown(operand, rows, known)
    return joined, case([(found, TRUE), (unknown, NULL)], FALSE)


_JOINS = {Form.SCALAR: _join_scalar, Form.EXISTS: _join_exists, Form.ANY: _join_any}
