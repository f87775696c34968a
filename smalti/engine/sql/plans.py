"""Walking and copying the plans that the binder builds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from smalti.engine.plan.expressions import Column, Expression, columns_in, substitute
from smalti.engine.plan.nodes import (
    Aggregate,
    Compute,
    Filter,
    Join,
    Node,
    Scan,
    Shared,
    Sort,
    UnionAll,
    columns_of,
    inputs_of,
)
from smalti.engine.sql import limits

Renaming = Mapping[Column, Column]


def fresh(column: Column) -> Column:
    return Column(column.name, column.type)


def nodes_of(root: Node) -> list[Node]:
    """Every node once, each after its inputs. Refuses a plan that is past the limits."""
    sizes: dict[Node, tuple[int, int]] = {}  # steps and depth as a tree, in which shared rows repeat
    pending = [root]
    while pending:
        inputs = inputs_of(pending[-1])
        if unseen := [node for node in inputs if node not in sizes]:
            pending += unseen
            continue
        steps = 1 + sum(sizes[node][0] for node in inputs)
        depth = 1 + max((sizes[node][1] for node in inputs), default=0)
        limits.check(steps, limits.MAX_PLAN_STEPS, "plan steps once CTEs and subqueries are written out")
        limits.check(depth, limits.MAX_PLAN_DEPTH, "plan steps on top of one another")
        sizes[pending.pop()] = steps, depth
    return list(sizes)


def expressions_of(node: Node) -> list[Expression]:
    match node:
        case Filter():
            return [node.predicate]
        case Compute():
            return [value for _, value in node.definitions]
        case Join():
            return [node.condition]
        case Aggregate():
            return [key for _, key in node.keys] + [measure.argument for _, measure in node.measures]
        case Sort():
            return [key.expression for key in node.keys]
        case UnionAll():
            return [value for _, values in node.inputs for value in values]
    return []


def reads_any(columns: Collection[Column], *expressions: Expression) -> bool:
    return any(column in columns for column in columns_in(*expressions))


def columns_read(root: Node) -> list[Column]:
    """The columns that a plan's expressions read, whether the plan makes them or an outer query does."""
    return columns_in(*(expression for node in nodes_of(root) for expression in expressions_of(node)))


def dependent_nodes(root: Node, columns: Collection[Column]) -> dict[Node, None]:
    """The nodes that read any of some columns, and those above them, each after its inputs."""
    found: dict[Node, None] = {}
    for node in nodes_of(root):
        if any(below in found for below in inputs_of(node)) or reads_any(columns, *expressions_of(node)):
            found[node] = None
    return found


def rebuild(node: Node, inputs: Sequence[Node], renaming: Renaming) -> Node:
    """A node like this one over other inputs, with columns renamed both where made and where read."""

    def name(column: Column) -> Column:
        return renaming.get(column, column)

    def read(expression: Expression) -> Expression:
        return substitute(expression, renaming) if renaming else expression

    match node:
        case Scan():
            return Scan(node.table, tuple(map(name, node.columns)))
        case Filter():
            return Filter(inputs[0], read(node.predicate))
        case Compute():
            return Compute(inputs[0], tuple((name(own), read(value)) for own, value in node.definitions))
        case Join():
            return Join(node.kind, inputs[0], inputs[1], read(node.condition), node.mark and name(node.mark))
        case Aggregate():
            keys = tuple((name(own), read(key)) for own, key in node.keys)
            measures = ((name(own), replace(old, argument=read(old.argument))) for own, old in node.measures)
            return Aggregate(inputs[0], keys, tuple(measures))
        case Sort():
            order = tuple(replace(key, expression=read(key.expression)) for key in node.keys)
            return Sort(inputs[0], order, node.limit, node.offset)
        case UnionAll():
            rows = (tuple(map(read, values)) for _, values in node.inputs)
            return UnionAll(tuple(zip(inputs, rows, strict=True)), tuple(map(name, node.columns)))
        case Shared():
            return Shared(inputs[0], tuple((name(own), name(theirs)) for own, theirs in node.columns))
    return replace(node)


def rename_outer_columns(root: Node, renaming: Renaming) -> Node:
    """The plan, reading other columns of its outer query."""
    rebuilt: dict[Node, Node] = {}
    for node in dependent_nodes(root, renaming):
        rebuilt[node] = rebuild(node, [rebuilt.get(below, below) for below in inputs_of(node)], renaming)
    return rebuilt.get(root, root)


def reader(source: Node, columns: Sequence[Column]) -> tuple[Shared, dict[Column, Column]]:
    """A new reader of shared rows, and what it calls the source's columns."""
    renaming = {column: fresh(column) for column in columns}
    return Shared(source, tuple((own, theirs) for theirs, own in renaming.items())), renaming


def read_twice(node: Node) -> tuple[Shared, Shared, Renaming]:
    """Two readers of a node's rows: one to take its place, with its columns, and one that renames them."""
    copies: dict[Column, Column] = {}
    source = _copy(node, copies)
    first = Shared(source, tuple((column, copies[column]) for column in columns_of(node)))
    second, renaming = reader(source, [theirs for _, theirs in first.columns])
    return first, second, {own: renaming[theirs] for own, theirs in first.columns}


def _copy(node: Node, copies: dict[Column, Column]) -> Node:
    inputs = (
        [node.source] if isinstance(node, Shared) else [_copy(below, copies) for below in inputs_of(node)]
    )
    copies.update({column: fresh(column) for column in columns_of(node) if column not in copies})
    return rebuild(node, inputs, copies)
