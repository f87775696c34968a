"""Turns a plan that reads the columns of an outer row into one that can be joined to all outer rows.

The quick way lifts the correlated predicates out of the plan, to become the join's condition. Where they
cannot be lifted, the plan is run for every distinct combination of the outer values at once, as in
Neumann and Kemper's "Unnesting Arbitrary Queries".
"""

from collections.abc import Sequence
from dataclasses import replace

from smalti.engine.plan.expressions import (
    TRUE,
    Call,
    Column,
    Expression,
    Literal,
    Op,
    all_of,
    condition,
    conjuncts,
    substitute,
)
from smalti.engine.plan.nodes import (
    Aggregate,
    Compute,
    Filter,
    Join,
    JoinKind,
    Node,
    Reduction,
    Shared,
    Sort,
    UnionAll,
    columns_of,
)
from smalti.engine.sql.plans import (
    Renaming,
    columns_read,
    dependent_nodes,
    expressions_of,
    fresh,
    read_twice,
    reader,
    reads_any,
    rebuild,
)
from smalti.engine.sql.refusal import unsupported

Lifted = tuple[Node, list[Expression]]  # a plan, and the predicates that were taken out of it


def decorrelate(outer: Node, inner: Node) -> tuple[Node, Node, list[Expression]]:
    """Both sides, with their columns kept, and the predicates that pair an outer row with its inner rows."""
    if lifted := _Lifter(outer, inner).lift(inner):
        return outer, *lifted
    return _over_distinct_values(outer, inner)


def join_one_row(outer: Node, inner: Aggregate) -> tuple[Node, dict[Column, Expression]]:
    """Give each outer row the row of an aggregate without keys. Also says what to read for its counts."""
    lifter = _Lifter(outer, inner)
    if inner not in lifter.dependent:
        return Join(JoinKind.INNER, outer, inner, TRUE), {}
    if lifted := lifter.lift_aggregate(inner):
        grouped, predicates = lifted
        counts = {column: _or_zero(column) for column in _counts(inner)}
        return Join(JoinKind.LEFT, outer, grouped, all_of(predicates)), counts
    outer, rows, predicates = _over_distinct_values(outer, inner)
    return Join(JoinKind.INNER, outer, rows, all_of(predicates)), {}


def _counts(node: Aggregate) -> list[Column]:
    return [column for column, measure in node.measures if measure.reduction is Reduction.COUNT]


def _or_zero(count: Column) -> Expression:
    return Call(Op.COALESCE, (count, Literal(0, count.type)), count.type)


class _Lifter:
    def __init__(self, outer: Node, inner: Node) -> None:
        self._outer = set(columns_of(outer))
        self.dependent = dependent_nodes(inner, self._outer)

    def lift(self, node: Node) -> Lifted | None:
        if node not in self.dependent:
            return node, []
        match node:
            case Filter() if below := self.lift(node.input):
                kept, lifted = self._split(node.predicate)
                return (below[0] if kept == TRUE else Filter(below[0], kept)), below[1] + lifted
            case Join(kind=JoinKind.INNER) if (left := self.lift(node.left)) and (
                right := self.lift(node.right)
            ):
                kept, lifted = self._split(node.condition)
                return Join(node.kind, left[0], right[0], kept), left[1] + right[1] + lifted
            case Aggregate() if node.keys:
                return self.lift_aggregate(node)
            case _ if reads_any(self._outer, *expressions_of(node)):
                return None
            case Compute() | Sort(limit=None, offset=0) if below := self.lift(node.input):
                return replace(node, input=below[0]), below[1]
            case Join(kind=JoinKind.LEFT | JoinKind.SEMI | JoinKind.ANTI | JoinKind.MARK) if (
                node.right not in self.dependent and (left := self.lift(node.left))
            ):
                return replace(node, left=left[0]), left[1]
        return None

    def lift_aggregate(self, node: Aggregate) -> Lifted | None:
        """Equalities pass through an aggregate if it also groups by their inner sides."""
        below = None if reads_any(self._outer, *expressions_of(node)) else self.lift(node.input)
        if below is None:
            return None
        rows, predicates = below
        inner = set(columns_of(rows))
        keys = {key: column for column, key in node.keys}
        added: list[tuple[Column, Expression]] = []
        lifted = []
        for predicate in predicates:
            if not reads_any(inner, predicate):
                lifted.append(predicate)
                continue
            if not (isinstance(predicate, Call) and predicate.op in (Op.EQUAL, Op.SAME)):
                return None
            own, other = sorted(predicate.arguments, key=lambda side: reads_any(self._outer, side))
            if reads_any(self._outer, own) or reads_any(inner, other):
                return None
            if own not in keys:
                keys[own] = Column(own.name if isinstance(own, Column) else "key", own.type)
                added.append((keys[own], own))
            lifted.append(condition(predicate.op, other, keys[own]))
        return Aggregate(rows, (*node.keys, *added), node.measures), lifted

    def _split(self, predicate: Expression) -> tuple[Expression, list[Expression]]:
        terms = conjuncts(predicate)
        kept = all_of(term for term in terms if not reads_any(self._outer, term))
        return kept, [term for term in terms if reads_any(self._outer, term)]


def _over_distinct_values(outer: Node, inner: Node) -> tuple[Node, Node, list[Expression]]:
    available = set(columns_of(outer))
    correlated = [column for column in columns_read(inner) if column in available]
    outer, again, renaming = read_twice(outer)
    distinct = Aggregate(again, tuple((fresh(column), renaming[column]) for column in correlated), ())
    rows, values = _Spreader(inner, correlated, distinct).spread(inner)
    return outer, rows, [condition(Op.SAME, column, values[column]) for column in correlated]


def _same(left: Renaming, right: Renaming) -> list[Expression]:
    return [condition(Op.SAME, left[column], right[column]) for column in left]


class _Spreader:
    """Rewrites nodes to give their rows for all outer values, with columns that say for which."""

    def __init__(self, inner: Node, correlated: Sequence[Column], distinct: Aggregate) -> None:
        self._correlated = correlated
        self._distinct = distinct
        self._dependent = dependent_nodes(inner, set(correlated))
        self._sources: dict[Node, tuple[Node, Renaming]] = {}

    def spread(self, node: Node) -> tuple[Node, Renaming]:
        if node not in self._dependent:
            rows, values = self._outer_values()
            return Join(JoinKind.INNER, node, rows, TRUE), values
        match node:
            case Filter() | Compute() | Sort(limit=None, offset=0):
                rows, values = self.spread(node.input)
                return rebuild(node, [rows], values), values
            case Join():
                return self._join(node)
            case Aggregate():
                return self._aggregate(node)
            case UnionAll():
                return self._union(node)
            case Shared():
                if node.source not in self._sources:
                    self._sources[node.source] = self.spread(node.source)
                source, values = self._sources[node.source]
                own = self._new_values()
                return Shared(source, node.columns + tuple((own[key], values[key]) for key in own)), own
        raise unsupported("LIMIT or OFFSET in a correlated subquery")

    def _new_values(self) -> Renaming:
        return {column: fresh(column) for column in self._correlated}

    def _outer_values(self) -> tuple[Node, Renaming]:
        rows, renaming = reader(self._distinct, columns_of(self._distinct))
        return rows, dict(zip(self._correlated, renaming.values(), strict=True))

    def _join(self, node: Join) -> tuple[Node, Renaming]:
        if node.kind is not JoinKind.FULL and node.right not in self._dependent:
            left, values = self.spread(node.left)
            return rebuild(node, [left, node.right], values), values
        right, right_values = self.spread(node.right)
        if node.kind is JoinKind.INNER and node.left not in self._dependent:
            return rebuild(node, [node.left, right], right_values), right_values
        left, values = self.spread(node.left)
        paired = replace(node, condition=all_of([node.condition, *_same(values, right_values)]))
        joined = rebuild(paired, [left, right], values)
        if node.kind is not JoinKind.FULL:
            return joined, values
        merged = self._new_values()
        either = (
            (own, Call(Op.COALESCE, (values[key], right_values[key]), key.type))
            for key, own in merged.items()
        )
        return Compute(joined, tuple(either)), merged

    def _aggregate(self, node: Aggregate) -> tuple[Node, Renaming]:
        rows, below = self.spread(node.input)
        values = self._new_values()
        grouped = replace(node, keys=node.keys + tuple((values[key], below[key]) for key in values))
        if node.keys:
            return rebuild(grouped, [rows], below), values
        # Outer values that have no rows still get one, in which counts are 0.
        counts = {column: fresh(column) for column in _counts(node)}
        everyone, all_values = self._outer_values()
        found = rebuild(grouped, [rows], {**below, **counts})
        joined = Join(JoinKind.LEFT, everyone, found, all_of(_same(all_values, values)))
        zeroed = tuple((column, _or_zero(count)) for column, count in counts.items())
        return (Compute(joined, zeroed) if zeroed else joined), all_values

    def _union(self, node: UnionAll) -> tuple[Node, Renaming]:
        branches = []
        for branch, row in node.inputs:
            rows, below = self.spread(branch)
            branches.append((rows, (*(substitute(value, below) for value in row), *below.values())))
        values = self._new_values()
        return UnionAll(tuple(branches), (*node.columns, *values.values())), values
