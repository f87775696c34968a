"""The last pass over a bound query, for what only the whole of it can tell."""

from collections import Counter
from collections.abc import Sequence

from smalti.engine.plan.expressions import Column, columns_in, substitute
from smalti.engine.plan.nodes import Compute, Filter, Node, Query, Scan, Shared, Sort, SortKey, inputs_of
from smalti.engine.sql.limits import ExpressionSizes
from smalti.engine.sql.plans import expressions_of, nodes_of, rebuild
from smalti.engine.sql.refusal import invalid
from smalti.engine.sql.scope import UNREADABLE


def finish(query: Query) -> Query:
    """Drop the columns that nothing mentions, and put rows that have a single reader in its place."""
    nodes = nodes_of(query.root)
    used = _used_columns(query, nodes)
    readers = Counter(node.source for node in nodes if isinstance(node, Shared))
    inlined: dict[Column, Column] = {}
    rebuilt: dict[Node, Node] = {}
    for node in nodes:
        inputs = [rebuilt[below] for below in inputs_of(node)]
        match node:
            case Scan():
                rebuilt[node] = _narrowed(node, used)
            case Shared() if readers[node.source] == 1:
                inlined.update({own: inlined.get(theirs, theirs) for own, theirs in node.columns})
                rebuilt[node] = inputs[0]
            case Shared():
                pairs = tuple(
                    (own, inlined.get(theirs, theirs)) for own, theirs in node.columns if own in used
                )
                rebuilt[node] = Shared(inputs[0], pairs)
            case Sort(keys=()):
                rebuilt[node] = Sort(inputs[0], _order_below(inputs[0], Filter), node.limit, node.offset)
            case _:
                rebuilt[node] = rebuild(node, inputs, inlined)
    root = rebuilt[query.root]
    if not _order_below(root, Compute) and (order := _order_below(root, Filter)):
        root = Sort(root, order)
    finished = Query(root, tuple((name, substitute(value, inlined)) for name, value in query.outputs))
    if any(isinstance(node, Compute) for node in nodes):
        _check_written_out(finished)
    return finished


def _used_columns(query: Query, nodes: Sequence[Node]) -> set[Column]:
    expressions = [expression for node in nodes for expression in expressions_of(node)]
    used = set(columns_in(*expressions, *(value for _, value in query.outputs)))
    for node in reversed(nodes):
        if isinstance(node, Shared):
            used.update([theirs for own, theirs in node.columns if own in used])
    return used


def _narrowed(scan: Scan, used: set[Column]) -> Scan:
    columns = tuple(column for column in scan.columns if column in used)
    for column in columns:
        if column.type is UNREADABLE:
            raise invalid(
                f'column "{column.name}" of "{scan.table.name}" has an Arrow type that queries cannot read'
            )
    return Scan(scan.table, columns)


def _order_below(node: Node, through: type[Compute] | type[Filter]) -> tuple[SortKey, ...]:
    """The order that a derived table gave the rows. DuckDB keeps it through filters and limits."""
    while isinstance(node, (Compute, through)):
        node = node.input
    return node.keys if isinstance(node, Sort) else ()


def _check_written_out(query: Query) -> None:
    """The planner may put a derived table's expressions in the place of its columns."""
    sizes = ExpressionSizes()
    for node in nodes_of(query.root):
        if isinstance(node, Compute):
            for column, value in node.definitions:
                sizes.define(column, value)
        else:
            for expression in expressions_of(node):
                sizes.count(expression)
    for _, value in query.outputs:
        sizes.count(value)
