"""GROUP BY across devices and passes: merges partial aggregates, or first brings groups' rows together."""

from collections.abc import Callable, Collection
from dataclasses import replace
from math import prod

from smalti.engine.codegen.keys import Part, as_tuple, own_parts, pack
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.plan.expressions import Column, Expression, columns_in
from smalti.engine.plan.nodes import Aggregate, Measure, Reduction
from smalti.engine.runtime.buffers import buffer, resume
from smalti.engine.runtime.exchange import Shuffle, concatenate, gather, in_passes
from smalti.engine.runtime.grouping import Grouping, group_locally
from smalti.engine.runtime.run import Run
from smalti.operators.block.partition import destination_by_hash


def aggregate(
    run: Run, pipeline: Pipeline, node: Aggregate, needed: Collection[Column], free_inputs: Callable[[], None]
) -> Pipeline:
    """Finish a pipeline by aggregating it, and start one over its groups."""
    identifying = _identifying(run, node)
    grouping = Grouping(
        keys={column: key for column, key in node.keys if column in needed or column in identifying},
        identifying=identifying,
        kept=frozenset(needed),
        measures={column: measure for column, measure in node.measures if column in needed},
        distinct=prod(run.estimates.distinct(key) for column, key in node.keys if column in identifying),
    )
    passes = run.passes(node) if identifying else 1
    many_groups = 2 * grouping.distinct > pipeline.expected_rows > run.tuning.gather_rows
    spread = pipeline.devices_with_rows > 1
    if passes > 1 or (spread and (many_groups or any(map(counts_distinct, grouping.measures.values())))):
        pipeline, grouping = _as_columns(pipeline, grouping)
        return _regroup(run, pipeline, grouping, node, passes, free_inputs)
    with run.splittable(node if identifying else None):
        groups = group_locally(
            run, pipeline, replace(grouping, kept=grouping.kept.union(identifying)) if spread else grouping
        )
    if groups.devices_with_rows <= 1:
        return groups
    merging = {column: Measure(merged_by(measure), column) for column, measure in grouping.measures.items()}
    grouping = replace(grouping, keys={column: column for column in grouping.keys}, measures=merging)
    return _regroup(run, groups, grouping, node, 1, free_inputs)


def _key_words(pipeline: Pipeline, grouping: Grouping) -> list[Part]:
    keys = [grouping.keys[column] for column in grouping.identifying]
    return pack(pipeline.writer, [part for key in keys for part in own_parts(pipeline, key)])


def counts_distinct(measure: Measure) -> bool:
    return measure.distinct and measure.reduction in (Reduction.COUNT, Reduction.SUM)


def merged_by(measure: Measure) -> Reduction:
    return Reduction.SUM if measure.reduction is Reduction.COUNT else measure.reduction


def _identifying(run: Run, node: Aggregate) -> tuple[Column, ...]:
    """The keys, less those that follow from a unique column of the same table."""
    scans = [run.estimates.scans.get(key) if isinstance(key, Column) else None for _, key in node.keys]
    chosen = {}
    for scan, (column, key) in zip(scans, node.keys, strict=True):
        packed = run.estimates.packed(key)
        if packed and scan not in chosen and scans.count(scan) > 1 and packed.unique:
            chosen[scan] = column
    return tuple(
        column
        for scan, (column, _) in zip(scans, node.keys, strict=True)
        if chosen.get(scan, column) is column
    )


def _as_columns(pipeline: Pipeline, grouping: Grouping) -> tuple[Pipeline, Grouping]:
    """The same grouping over nothing but columns, which can be buffered."""
    columns: dict[Expression, Column] = {}

    def column_for(expression: Expression) -> Column:
        if expression not in columns:
            columns[expression] = (
                expression if isinstance(expression, Column) else Column("input", expression.type)
            )
            pipeline.define_as(columns[expression], pipeline.value(expression))
        return columns[expression]

    keys: dict[Column, Expression] = {column: column_for(key) for column, key in grouping.keys.items()}
    measures = {
        column: replace(measure, argument=column_for(measure.argument))
        for column, measure in grouping.measures.items()
    }
    return pipeline, replace(grouping, keys=keys, measures=measures)


def _regroup(
    run: Run,
    pipeline: Pipeline,
    grouping: Grouping,
    node: Aggregate,
    passes: int,
    free_inputs: Callable[[], None],
) -> Pipeline:
    """Bring the rows of each group to one device and pass, and aggregate them there."""
    inputs = columns_in(
        *grouping.keys.values(), *(measure.argument for measure in grouping.measures.values())
    )
    splittable = node if grouping.identifying else None
    if not splittable or (passes == 1 and pipeline.expected_rows <= run.tuning.gather_rows):
        relation = gather(run, buffer(run, pipeline, inputs))
        free_inputs()
        with run.splittable(splittable):
            return group_locally(run, resume(pipeline, relation), grouping)

    writer = pipeline.writer
    words = _key_words(pipeline, grouping)
    shuffle = Shuffle(
        run, pipeline, inputs, passes, lambda count: writer.call(destination_by_hash, as_tuple(words), count)
    )
    free_inputs()
    grouping = replace(grouping, distinct=grouping.distinct / (passes * len(run.devices)))

    def group_part(turn: int) -> Pipeline:
        with run.splittable(node, in_pass=passes > 1):
            part = resume(pipeline, shuffle.part(turn))
            part.most_rows = pipeline.most_rows  # so that every pass's sums have the same domain
            return group_locally(run, part, grouping)

    if passes == 1:
        return group_part(0)
    outputs = [column for column in (*grouping.keys, *grouping.measures) if column in grouping.kept]
    groups = Pipeline.over_relation(
        concatenate(run, [buffer(run, group_part(turn), outputs) for turn in in_passes(run, passes)]),
        "groups",
    )
    groups.keys = [frozenset(grouping.identifying)]
    return groups
