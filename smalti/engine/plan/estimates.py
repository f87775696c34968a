"""Estimates of row counts, from column statistics. They steer plans and size buffers, never answers."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

from smalti.engine.plan.code_space import Spans, intersection, matching_codes, share_within
from smalti.engine.plan.expressions import Call, Column, Expression, Literal, Op, columns_in, conjuncts
from smalti.engine.plan.nodes import (
    Aggregate,
    Compute,
    Filter,
    Join,
    JoinKind,
    Node,
    Scan,
    Shared,
    Sort,
    UnionAll,
    all_nodes,
    columns_of,
)
from smalti.engine.plan.predicates import JoinKey, join_keys
from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.table import Table
from smalti.engine.types import SECONDS_A_DAY, SECONDS_IN, Kind

_GUESSES = {Op.EQUAL: 0.05, Op.SAME: 0.05, Op.NOT_EQUAL: 0.95, Op.IN: 0.2, Op.LIKE: 0.1, Op.IS_NULL: 0.1}
_OTHERWISE = 0.4
_SECONDS = SECONDS_IN | {"day": SECONDS_A_DAY, "week": 7 * SECONDS_A_DAY}
_SECONDS |= {"month": 2_629_746, "quarter": 7_889_238, "year": 31_556_952}


class Estimates:
    def __init__(self, root: Node, tables: Mapping[str, Table]) -> None:
        self.tables = tables
        self.scans: dict[Column, Scan] = {}
        self._origins: dict[Column, tuple[Node, Expression | None]] = {}
        self._rows: dict[Node, float] = {}
        for node in all_nodes(root):
            match node:
                case Scan():
                    node.table.pack([column.name for column in node.columns])
                    self.scans |= dict.fromkeys(node.columns, node)
                case Compute(definitions=named) | Shared(columns=named):
                    self._origins |= {column: (node, value) for column, value in named}
                case Aggregate():
                    self._origins |= {column: (node, value) for column, value in node.keys}
                    self._origins |= {column: (node, None) for column, _ in node.measures}
                case UnionAll():
                    self._origins |= dict.fromkeys(node.columns, (node, None))
        self._distinct: dict[Column, float] = {}

    def packed(self, expression: Expression) -> PackedColumn | None:
        """The stored column, if the expression is nothing more."""
        if isinstance(expression, Column) and expression in self.scans:
            return self.scans[expression].table.column(expression.name)
        return None

    def distinct(self, expression: Expression) -> float:
        """How many values an expression has before any filter."""
        if not isinstance(expression, Column):
            return self._distinct_results(expression)
        if packed := self.packed(expression):
            return packed.distinct
        if expression not in self._distinct:
            node, value = self._origins.get(expression, (None, None))
            self._distinct[expression] = (
                2 if node is None else self.rows(node) if value is None else self.distinct(value)
            )
        return min(max(1, self._distinct[expression]), 1e18)

    def _distinct_results(self, expression: Expression) -> float:
        most = prod(self.distinct(column) for column in columns_in(expression))
        match expression:
            case Call(Op.CAST, (argument,)):
                return self.distinct(argument)
            case Call(Op.DATE_TRUNC, (Literal(str(part)), moment)) if packed := self.packed(moment):
                tick = _SECONDS["day"] if moment.type.kind is Kind.DATE else 10**-moment.type.scale
                return min(most, packed.domain.size * tick / _SECONDS[part] + 2)
        return most

    def in_code_space(self, terms: Iterable[Expression]) -> tuple[dict[Column, Spans], list[Expression]]:
        """The codes that the terms leave of each stored column, and the terms that say more than that."""
        allowed: dict[Column, Spans] = {}
        others = []
        for term in terms:
            columns = columns_in(term)
            packed = self.packed(columns[0]) if len(columns) == 1 else None
            spans = matching_codes(term, packed) if packed else None
            if spans is None:
                others.append(term)
            else:
                earlier = allowed.get(columns[0])
                allowed[columns[0]] = spans if earlier is None else intersection(earlier, spans)
        return allowed, others

    def selectivity(self, predicate: Expression) -> float:
        allowed, others = self.in_code_space(conjuncts(predicate))
        shares = [
            share_within(self.scans[column].table.column(column.name), spans)
            for column, spans in allowed.items()
        ]
        return prod(shares) * prod(map(self._guess, others))

    def _guess(self, term: Expression) -> float:
        if not isinstance(term, Call):
            return _OTHERWISE
        if term.op is Op.OR:
            return 1 - prod(1 - self.selectivity(side) for side in term.arguments)
        if term.op is Op.NOT:
            return max(0.05, 1 - self.selectivity(term.arguments[0]))
        return _GUESSES.get(term.op, _OTHERWISE)

    def matches(self, right_rows: float, keys: Sequence[JoinKey]) -> float:
        """How many right rows a left row joins."""
        values = prod(max(self.distinct(key.left), self.distinct(key.right)) for key in keys)
        if len(keys) > 1:  # the parts of a key are seldom independent
            tables = [
                self.scans[column].table
                for key in keys
                for column in columns_in(key.right)
                if column in self.scans
            ]
            values = min(values, max((table.rows for table in tables), default=right_rows))
        return right_rows / max(1, values)

    def rows(self, node: Node) -> float:
        if node not in self._rows:
            self._rows[node] = min(self._estimate(node), 1e18)
        return self._rows[node]

    def _estimate(self, node: Node) -> float:
        match node:
            case Scan():
                return node.table.rows
            case Filter():
                return self.rows(node.input) * self.selectivity(node.predicate)
            case Compute():
                return self.rows(node.input)
            case Shared():
                return self.rows(node.source)
            case Sort():
                return self.rows(node.input) if node.limit is None else min(self.rows(node.input), node.limit)
            case UnionAll():
                return sum(self.rows(branch) for branch, _ in node.inputs)
            case Aggregate():
                return max(1, min(self.rows(node.input), prod(self.distinct(key) for _, key in node.keys)))
            case Join():
                keys, others = join_keys(node.condition, set(columns_of(node.right)))
                matches = self.matches(self.rows(node.right), keys) * prod(map(self._guess, others))
                return self.rows(node.left) * rows_per_left_row(node.kind, matches)
        return 1


def rows_per_left_row(kind: JoinKind, matches: float) -> float:
    match kind:
        case JoinKind.INNER:
            return matches
        case JoinKind.SEMI:
            return min(1, matches)
        case JoinKind.ANTI:
            return max(0.2, 1 - matches)
        case JoinKind.MARK:
            return 1
    return max(1, matches)
