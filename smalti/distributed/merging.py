"""Splits an aggregate into what each worker does to its own rows, and what merges the workers' results."""

from collections.abc import Sequence
from dataclasses import replace

from smalti.engine.plan.expressions import Call, Column, Expression, Literal, Op
from smalti.engine.plan.nodes import Aggregate, Measure, Reduction
from smalti.engine.runtime.aggregating import counts_distinct, merged_by


def distinct_arguments(node: Aggregate) -> list[Expression]:
    return list(dict.fromkeys(each.argument for _, each in node.measures if counts_distinct(each)))


def in_two_steps(node: Aggregate, distinct: Sequence[Expression]) -> tuple[Aggregate, Aggregate]:
    """The first step also groups by `distinct`, so that only the second counts those values."""
    keys = {key: Column(column.name, column.type) for column, key in node.keys}
    for argument in distinct:
        keys.setdefault(argument, Column("distinct", argument.type))
    partial, merging = [], []
    for column, measure in node.measures:
        if distinct and counts_distinct(measure):
            merging.append((column, Measure(measure.reduction, keys[measure.argument], distinct=True)))
        else:
            partial.append((Column(column.name, column.type), measure))
            merging.append((column, Measure(merged_by(measure), partial[-1][0])))
    first = Aggregate(node.input, tuple((column, key) for key, column in keys.items()), tuple(partial))
    return first, Aggregate(first, tuple((column, keys[key]) for column, key in node.keys), tuple(merging))


def with_zero_counts(node: Aggregate) -> tuple[Aggregate, tuple[tuple[Column, Expression], ...]]:
    """The aggregate with its counts renamed, and definitions that make each 0 if none was merged into it."""
    raw = {
        own: Column(own.name, own.type) for own, each in node.measures if each.reduction is Reduction.COUNT
    }
    zeros = ((own, Call(Op.COALESCE, (count, Literal(0, own.type)), own.type)) for own, count in raw.items())
    return replace(node, measures=tuple((raw.get(own, own), each) for own, each in node.measures)), tuple(
        zeros
    )
