"""Aggregate functions, and the grouping of one SELECT."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from smalti.engine.plan.expressions import (
    Column,
    Expression,
    Literal,
    Op,
    all_of,
    condition,
    substitute,
    transform,
)
from smalti.engine.plan.nodes import Aggregate, Join, JoinKind, Measure, Node, Reduction, columns_of
from smalti.engine.sql.arithmetic import divide, multiply, of_double, subtract
from smalti.engine.sql.coercion import as_double, as_number, case, choose, convert, expect, without_midnight
from smalti.engine.sql.comparisons import compare
from smalti.engine.sql.literals import integer
from smalti.engine.sql.plans import fresh, read_twice
from smalti.engine.sql.refusal import invalid, unsupported
from smalti.engine.sql.subqueries import Subqueries
from smalti.engine.types import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    HUGEINT,
    INTEGER,
    MAX_PRECISION,
    Kind,
    SqlType,
    decimal,
)


def key_column(key: Expression) -> Column:
    return Column(key.name if isinstance(key, Column) else "key", key.type)


class Aggregation:
    """Collects the keys and measures of a SELECT while its clauses are bound."""

    def __init__(self, rows: Node, subqueries: Subqueries) -> None:
        self._inputs = set(columns_of(rows))
        self._subqueries = subqueries
        self.keys: dict[Expression, Column] = {}
        self.measures: dict[Measure, Column] = {}
        self.mentions: dict[Expression, exp.Expr] = {}  # where columns were named outside aggregates
        self._means: dict[Expression, Column] = {}  # what a first pass must find for each group

    def add_key(self, key: Expression) -> None:
        key = without_midnight(key)  # comparisons and date functions look through that cast too
        if key not in self.keys:
            self.keys[key] = key_column(key)

    def has_aggregate(self, expression: Expression) -> bool:
        return not self._subqueries.columns_behind(expression).isdisjoint(self.measures.values())

    def reads_rows(self, expression: Expression) -> bool:
        return not self._subqueries.columns_behind(expression).isdisjoint(self._inputs)

    def measure(self, reduction: Reduction, argument: Expression, distinct: bool, result: SqlType) -> Column:
        return self.measures.setdefault(Measure(reduction, argument, distinct), Column(reduction, result))

    def mean(self, value: Expression) -> Column:
        """A column that gives each input row the mean of its group."""
        return self._means.setdefault(value, Column("mean", DOUBLE))

    def over_groups(self, expression: Expression) -> Expression:
        """An expression that was bound over the input rows, made to read the groups."""
        return transform(expression, self._grouped)

    def _grouped(self, part: Expression) -> Expression | None:
        if isinstance(part, Literal):
            return part
        if part in self.keys:
            return self.keys[part]
        if isinstance(part, Column) and part in self._inputs:
            message = f'column "{part.name}" must be in GROUP BY or inside an aggregate'
            raise invalid(message, self.mentions.get(part))
        if isinstance(part, Column) and part in self._subqueries:
            self._subqueries.move(part, self.over_groups)
        return None

    def build(self, rows: Node) -> Aggregate:
        arguments = [measure.argument for measure in self.measures]
        rows, attached = self._subqueries.attach(rows, [*self.keys, *self._means, *arguments])
        values = iter(attached)
        keys = tuple((column, next(values)) for column in self.keys.values())
        means = [(column, next(values)) for column in self._means.values()]
        if means:
            rows, found = self._with_means(rows, keys, means)
            values = (substitute(value, found) for value in values)
        measures = ((column, replace(old, argument=next(values))) for old, column in self.measures.items())
        return Aggregate(rows, keys, tuple(measures))

    def _with_means(
        self,
        rows: Node,
        keys: Sequence[tuple[Column, Expression]],
        means: Iterable[tuple[Column, Expression]],
    ) -> tuple[Node, dict[Column, Expression]]:
        rows, again, renaming = read_twice(rows)
        first_pass = Aggregation(again, self._subqueries)
        found = {column: _average(first_pass, substitute(value, renaming), False) for column, value in means}
        own_keys = tuple((fresh(column), substitute(key, renaming)) for column, key in keys)
        groups = replace(first_pass.build(again), keys=own_keys)
        same = (condition(Op.SAME, key, own) for (_, key), (own, _) in zip(keys, own_keys, strict=True))
        return Join(JoinKind.INNER, rows, groups, all_of(same)), found


def _count(groups: Aggregation, value: Expression, distinct: bool) -> Expression:
    return groups.measure(Reduction.COUNT, value, distinct, BIGINT)


def _sum(groups: Aggregation, value: Expression, distinct: bool) -> Expression:
    value = convert(value, INTEGER) if value.type == BOOLEAN else as_number(value)
    if value.type.kind is Kind.FLOAT:
        return groups.measure(Reduction.SUM, as_double(value), distinct, DOUBLE)
    result = HUGEINT if value.type.kind is Kind.INTEGER else decimal(MAX_PRECISION, value.type.scale)
    return groups.measure(Reduction.SUM, value, distinct, result)


def _average(groups: Aggregation, value: Expression, distinct: bool) -> Expression:
    if value.type.kind in (Kind.DATE, Kind.TIMESTAMP):
        raise unsupported(f"the average of a {value.type}")
    value = as_number(value)
    return divide(_sum(groups, value, distinct), _count(groups, value, distinct))


def _extreme(reduction: Reduction, groups: Aggregation, value: Expression, distinct: bool) -> Expression:
    return groups.measure(reduction, value, False, value.type)


AggregateFunction = Callable[[Aggregation, Expression, bool], Expression]


def _of_booleans(function: AggregateFunction) -> AggregateFunction:
    return lambda groups, value, distinct: function(
        groups, expect(value, (Kind.BOOLEAN,), BOOLEAN, "a boolean"), distinct
    )


def _variance(lost_degrees: int, groups: Aggregation, value: Expression, distinct: bool) -> Expression:
    if distinct:
        raise unsupported("DISTINCT in a variance or standard deviation")
    value = as_double(value)
    count = _count(groups, value, False)
    deviation = subtract(value, groups.mean(value))
    # The deviations would sum to zero if the mean were exact. Their sum takes out its rounding error.
    drift = _sum(groups, deviation, False)
    squares = _sum(groups, multiply(deviation, deviation), False)
    spread = choose(Op.GREATEST, subtract(squares, divide(multiply(drift, drift), count)), integer(0))
    variance = divide(spread, subtract(count, integer(lost_degrees)))
    return case([(compare(Op.LESS, integer(lost_degrees), count), variance)])


def _deviation(lost_degrees: int, groups: Aggregation, value: Expression, distinct: bool) -> Expression:
    return of_double(Op.SQRT, _variance(lost_degrees, groups, value, distinct))


AGGREGATES: dict[str, AggregateFunction] = {
    "count": _count,
    "sum": _sum,
    **dict.fromkeys(("avg", "mean"), _average),
    **dict.fromkeys(("min", "any_value"), partial(_extreme, Reduction.MIN)),
    "max": partial(_extreme, Reduction.MAX),
    "bool_and": _of_booleans(partial(_extreme, Reduction.MIN)),
    "bool_or": _of_booleans(partial(_extreme, Reduction.MAX)),
    **dict.fromkeys(("count_if", "countif"), _of_booleans(_sum)),
    **dict.fromkeys(("variance", "var_samp"), partial(_variance, 1)),
    "var_pop": partial(_variance, 0),
    **dict.fromkeys(("stddev", "stddev_samp"), partial(_deviation, 1)),
    "stddev_pop": partial(_deviation, 0),
}
