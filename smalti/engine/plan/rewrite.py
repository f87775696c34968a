"""Pushes filters down, turns outer joins into inner ones where it can, and has the joins ordered."""

from dataclasses import replace

from smalti.engine.plan.estimates import Estimates
from smalti.engine.plan.expressions import (
    Column,
    Expression,
    Literal,
    all_of,
    columns_in,
    substitute,
)
from smalti.engine.plan.hoisting import with_text_work_outside
from smalti.engine.plan.join_order import JoinGraph, order_joins
from smalti.engine.plan.nodes import (
    Aggregate,
    Compute,
    Filter,
    Join,
    JoinKind,
    Node,
    Query,
    Shared,
    Sort,
    UnionAll,
    columns_of,
)
from smalti.engine.plan.predicates import factored, implied_within, reads_only, rejects_nulls


def optimise(query: Query, estimates: Estimates) -> Query:
    return replace(query, root=_Rewriter(estimates).rewrite(query.root, []))


class _Rewriter:
    def __init__(self, estimates: Estimates) -> None:
        self._estimates = estimates
        self._shared: dict[Node, Node] = {}

    def rewrite(self, node: Node, predicates: list[Expression]) -> Node:
        """A better plan for the node's rows that pass the predicates."""
        graph = JoinGraph(predicates=list(predicates))
        self._collect(node, graph, predicates)
        aliases: dict[Column, Expression] = {}
        for column, value in graph.definitions.items():
            if isinstance(value, Column | Literal):
                aliases[column] = substitute(value, aliases)
        terms = [term for each in graph.predicates for term in factored(substitute(each, aliases))]
        graph.side_joins = [
            replace(join, condition=substitute(join.condition, aliases)) for join in graph.side_joins
        ]
        for index, leaf in enumerate(graph.leaves):
            columns = set(columns_of(leaf))
            local = [term for term in terms if reads_only(term, columns)]
            terms = [term for term in terms if not reads_only(term, columns)]
            local += [implied for term in terms if (implied := implied_within(term, columns)) is not None]
            graph.leaves[index] = self._rewrite_leaf(leaf, local)
        graph.predicates = terms
        return order_joins(graph, self._estimates)

    def _collect(self, node: Node, graph: JoinGraph, above: list[Expression]) -> None:
        """Gather what may be reordered. Every row that is kept in the end passes the predicates `above`."""
        match node:
            case Filter():
                graph.predicates.append(node.predicate)
                self._collect(node.input, graph, [*above, node.predicate])
            case Compute():
                aliases = {column: value for column, value in node.definitions if isinstance(value, Column)}
                self._collect(node.input, graph, [substitute(predicate, aliases) for predicate in above])
                graph.definitions.update(node.definitions)
            case Join():
                self._collect_join(with_text_work_outside(_tightened(node, above)), graph, above)
            case _:
                graph.leaves.append(node)

    def _collect_join(self, join: Join, graph: JoinGraph, above: list[Expression]) -> None:
        if join.kind is JoinKind.FULL:
            graph.leaves.append(join)
        elif join.kind is JoinKind.INNER:
            graph.predicates.append(join.condition)
            for side in (join.left, join.right):
                self._collect(side, graph, [*above, join.condition])
        else:
            self._collect(join.left, graph, above)
            right, terms = set(columns_of(join.right)), factored(join.condition)
            rewritten = self.rewrite(join.right, [term for term in terms if reads_only(term, right)])
            between = all_of(term for term in terms if not reads_only(term, right))
            graph.side_joins.append(replace(join, right=rewritten, condition=between))

    def _rewrite_leaf(self, node: Node, predicates: list[Expression]) -> Node:
        match node:
            case Aggregate():
                keys = {column: value for column, value in node.keys if isinstance(value, Column)}
                early = [term for term in predicates if columns_in(term) and reads_only(term, keys)]
                predicates = [term for term in predicates if term not in early]
                node = replace(
                    node, input=self.rewrite(node.input, [substitute(term, keys) for term in early])
                )
            case Sort():
                node = replace(node, input=self.rewrite(node.input, []))
            case UnionAll():
                branches = []
                for branch, values in node.inputs:
                    meanings = dict(zip(node.columns, values, strict=True))
                    branches.append(
                        (self.rewrite(branch, [substitute(term, meanings) for term in predicates]), values)
                    )
                return replace(node, inputs=tuple(branches))
            case Shared():
                if node.source not in self._shared:
                    self._shared[node.source] = self.rewrite(node.source, [])
                node = replace(node, source=self._shared[node.source])
            case Join():
                node = replace(node, left=self.rewrite(node.left, []), right=self.rewrite(node.right, []))
        return Filter(node, all_of(predicates)) if predicates else node


def _tightened(join: Join, above: list[Expression]) -> Join:
    """An outer join without the unmatched rows that a later filter would drop anyway."""

    def must_match(side: Node) -> bool:
        columns = set(columns_of(side))
        return any(rejects_nulls(predicate, columns) for predicate in above)

    if join.kind is JoinKind.FULL and must_match(join.left):
        join = replace(join, kind=JoinKind.LEFT)
    elif join.kind is JoinKind.FULL and must_match(join.right):
        join = Join(JoinKind.LEFT, join.right, join.left, join.condition)
    if join.kind is JoinKind.LEFT and must_match(join.right):
        join = replace(join, kind=JoinKind.INNER)
    return join
