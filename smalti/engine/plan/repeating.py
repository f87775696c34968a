"""Whether every run of a plan sees the same row counts, so that one run's recording can be replayed."""

from collections.abc import Iterator

from smalti.engine.plan.expressions import Column, Expression, columns_in
from smalti.engine.plan.nodes import (
    Aggregate,
    Compute,
    Filter,
    Join,
    Measure,
    Node,
    Reduction,
    Shared,
    Sort,
    UnionAll,
    all_nodes,
)
from smalti.engine.types import Kind


def sums_floats(measure: Measure) -> bool:
    return measure.reduction is Reduction.SUM and measure.argument.type.kind is Kind.FLOAT


def counts_repeat(root: Node) -> bool:
    """A LIMIT may keep other rows next time. A float sum rounds differently, so it must choose no rows."""
    nodes = all_nodes(root)
    if any(isinstance(node, Sort) and (node.limit is not None or node.offset) for node in nodes):
        return False
    sums = {
        column
        for node in nodes
        if isinstance(node, Aggregate)
        for column, measure in node.measures
        if sums_floats(measure)
    }
    varying, reached = set[Column](), sums
    while reached:
        varying |= reached
        made = (pair for node in nodes for pair in _definitions(node))
        reached = {column for column, value in made if varying.intersection(columns_in(value))} - varying
    return not varying or varying.isdisjoint(columns_in(*(each for node in nodes for each in _choices(node))))


def _definitions(node: Node) -> Iterator[tuple[Column, Expression]]:
    match node:
        case Compute(definitions=named) | Shared(columns=named):
            yield from named
        case Aggregate():
            yield from ((column, measure.argument) for column, measure in node.measures)
        case UnionAll():
            for _, values in node.inputs:
                yield from zip(node.columns, values, strict=True)


def _choices(node: Node) -> list[Expression]:
    """The expressions that decide how many rows or table slots a node has."""
    match node:
        case Filter():
            return [node.predicate]
        case Join():
            return [node.condition]
        case Aggregate():
            distinct = [measure.argument for _, measure in node.measures if measure.distinct]
            return [key for _, key in node.keys] + distinct
    return []
