"""Orders joins as a tree that hangs from the largest table.

The largest table streams through one pipeline. Every other input hangs from the neighbour that it multiplies
least, so dimensions are joined with their own dimensions before they are probed, and the most selective
branch is probed first. Equalities that close a cycle become further terms of a join.
"""

from dataclasses import dataclass, field, replace

from smalti.engine.plan.estimates import Estimates
from smalti.engine.plan.expressions import Call, Column, Expression, Op, all_of, columns_in, condition
from smalti.engine.plan.nodes import Compute, Filter, Join, JoinKind, Node, Scan, columns_of, rows_scanned
from smalti.engine.plan.predicates import JoinKey, join_keys


@dataclass
class JoinGraph:
    """Inner joins of `leaves`, with everything that may be moved among them."""

    leaves: list[Node] = field(default_factory=list)
    predicates: list[Expression] = field(default_factory=list)
    definitions: dict[Column, Expression] = field(default_factory=dict)  # each after those that it reads
    side_joins: list[Join] = field(default_factory=list)  # left, semi, anti and mark; `left` is not used


def order_joins(graph: JoinGraph, estimates: Estimates) -> Node:
    return _Orderer(graph, estimates).plan()


def _unfiltered(leaf: Node) -> Node:
    return leaf.input if isinstance(leaf, Filter) else leaf


class _Orderer:
    def __init__(self, graph: JoinGraph, estimates: Estimates) -> None:
        self._estimates = estimates
        self._leaves = graph.leaves
        self._definitions = graph.definitions
        self._side_joins = list(graph.side_joins)
        self._leaf_of = {column: leaf for leaf in graph.leaves for column in columns_of(leaf)}
        self._side_join_of = {column: join for join in graph.side_joins for column in _added_by(join)}
        self._needs_of: dict[Column, frozenset[Node]] = {}
        self._pending: list[Expression] = []
        self._equal: list[list[Column]] = []  # sets of leaf columns that must all be equal
        for predicate in graph.predicates:
            self._add_predicate(predicate)

    def _add_predicate(self, predicate: Expression) -> None:
        match predicate:
            case Call(Op.EQUAL, (Column() as left, Column() as right)) if {
                left,
                right,
            } <= self._leaf_of.keys():
                joined = [group for group in self._equal if left in group or right in group]
                members = [*(column for group in joined for column in group), left, right]
                self._equal = [
                    *(group for group in self._equal if group not in joined),
                    list(dict.fromkeys(members)),
                ]
            case _:
                self._pending.append(predicate)

    def plan(self) -> Node:
        node, _ = self._subtree(*self._spanning_tree())
        for join in list(self._side_joins):
            node = self._apply(join, node)
        return self._provide(node, list(self._definitions))

    def _needs(self, columns: list[Column]) -> frozenset[Node]:
        """The leaves that must be joined before some columns exist."""
        for column in columns:
            if column in self._needs_of:
                continue
            if column in self._leaf_of:
                self._needs_of[column] = frozenset([self._leaf_of[column]])
            elif column in self._definitions:
                self._needs_of[column] = self._needs(columns_in(self._definitions[column]))
            else:
                self._needs_of[column] = self._join_needs(self._side_join_of[column])
            # What depends on no leaf must still be made in one place only.
            self._needs_of[column] = self._needs_of[column] or frozenset(self._leaves[:1])
        return frozenset().union(*(self._needs_of[column] for column in columns))

    def _join_needs(self, join: Join) -> frozenset[Node]:
        return self._needs(_outer_columns(join)) or frozenset(self._leaves[:1])

    def _keys(self, left: list[Node], right: list[Node]) -> list[JoinKey]:
        """The equalities between two sets of leaves, on the earliest leaves that have them."""
        keys = []
        for group in self._equal:
            sides = [
                [column for leaf in side for column in group if self._leaf_of[column] is leaf]
                for side in (left, right)
            ]
            if all(sides):
                keys.append(JoinKey(sides[0][0], sides[1][0], nulls_match=False))
        for predicate in self._pending:
            columns = columns_in(predicate)
            on_right = {column for column in columns if self._needs([column]) <= set(right)}
            if self._needs([column for column in columns if column not in on_right]) <= set(left):
                keys += join_keys(predicate, on_right)[0]
        return keys

    def _spanning_tree(self) -> tuple[Node, dict[Node, list[Node]]]:
        def size(leaf: Node) -> float:
            return self._estimates.rows(_unfiltered(leaf))

        def fan_out(parent: Node, child: Node) -> tuple[bool, float]:
            keys = self._keys([parent], [child])
            return not keys, max(1.5, self._estimates.matches(size(child), keys))

        # A stored table makes the better root: its filters run dense, and its keys can prune a subquery.
        root = max(
            self._leaves,
            key=lambda leaf: (
                size(leaf) * (8 if isinstance(_unfiltered(leaf), Scan) else 1),
                self._estimates.rows(leaf),
            ),
        )
        children: dict[Node, list[Node]] = {root: []}
        best = {leaf: (fan_out(root, leaf), root) for leaf in self._leaves if leaf is not root}
        while best:
            child = min(best, key=lambda leaf: best[leaf][0])
            children[best.pop(child)[1]].append(child)
            children[child] = []
            for leaf, (cost, _) in best.items():
                if (through_child := fan_out(child, leaf)) < cost:
                    best[leaf] = through_child, child
        return root, children

    def _subtree(self, root: Node, children: dict[Node, list[Node]]) -> tuple[Node, list[Node]]:
        """The join of a leaf and all that hangs from it, and the leaves in that join."""
        node, joined = root, [root]
        for group in self._equal:
            own = [column for column in group if self._leaf_of[column] is root]
            self._pending += [condition(Op.EQUAL, own[0], other) for other in own[1:]]
        branches = [self._subtree(child, children) for child in children[root]]
        root_rows = self._estimates.rows(_unfiltered(root))

        def growth(branch: tuple[Node, list[Node]]) -> tuple[bool, float]:
            keys = self._keys(joined, branch[1])
            return not keys, self._estimates.matches(self._estimates.rows(branch[0]), keys)

        while True:
            # Subqueries larger than this table wait until the other joins have thinned it out.
            node = self._filter(node, joined, largest=root_rows / 2 if branches else float("inf"))
            if not branches:
                return node, joined

            branch = min(branches, key=growth)
            branches.remove(branch)
            keys = self._keys(joined, branch[1])
            self._pending = [
                term
                for term in self._pending
                if not (isinstance(term, Call) and any(_same_key(term, key) for key in keys))
            ]
            left = self._provide(node, columns_in(*(key.left for key in keys)))
            right = self._provide(branch[0], columns_in(*(key.right for key in keys)))
            node = Join(JoinKind.INNER, left, right, all_of(key.predicate for key in keys))
            joined.extend(branch[1])

    def _filter(self, node: Node, joined: list[Node], largest: float) -> Node:
        """Apply the predicates and the semi and anti joins that the joined leaves allow."""
        ready = [term for term in self._pending if self._needs(columns_in(term)) <= set(joined)]
        for term in ready:
            columns = columns_in(term)
            if largest == float("inf") or not any(column in self._side_join_of for column in columns):
                self._pending.remove(term)
                node = Filter(self._provide(node, columns), term)
        for join in list(self._side_joins):
            filters = join.kind in (JoinKind.SEMI, JoinKind.ANTI)
            if filters and self._join_needs(join) <= set(joined) and rows_scanned(join.right) <= largest:
                node = self._apply(join, node)
        return node

    def _provide(self, node: Node, columns: list[Column]) -> Node:
        """Make columns only when they are first needed, so that rows dropped earlier cost nothing."""
        present = set(columns_of(node))
        for column in columns:
            if column in present:
                continue
            if column in self._definitions:
                value = self._definitions[column]
                node = self._provide(node, columns_in(value))
                earlier = node.definitions if isinstance(node, Compute) else ()
                node = Compute(node.input if isinstance(node, Compute) else node, (*earlier, (column, value)))
            else:
                node = self._apply(self._side_join_of[column], node)
            present = set(columns_of(node))
        return node

    def _apply(self, join: Join, node: Node) -> Node:
        if join not in self._side_joins:
            return node
        self._side_joins.remove(join)
        return replace(join, left=self._provide(node, _outer_columns(join)))


def _same_key(term: Call, key: JoinKey) -> bool:
    return term.op is (Op.SAME if key.nulls_match else Op.EQUAL) and set(term.arguments) == {
        key.left,
        key.right,
    }


def _added_by(join: Join) -> list[Column]:
    return columns_of(join.right) if join.kind is JoinKind.LEFT else [join.mark] if join.mark else []


def _outer_columns(join: Join) -> list[Column]:
    right = set(columns_of(join.right))
    return [column for column in columns_in(join.condition) if column not in right]
