"""ORDER BY, LIMIT and OFFSET: buffers the rows that may be wanted, each with its key packed into words."""

from collections.abc import Iterable

import numpy as np

from smalti.engine.codegen.fields import Relation
from smalti.engine.codegen.keys import WHOLE_WORD, pack, sort_parts
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.value import Value
from smalti.engine.codegen.writer import HostArray
from smalti.engine.devices.device import Device, Step
from smalti.engine.devices.spread import each
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Sort, SortKey
from smalti.engine.runtime.buffers import Buffering, in_order_of_making
from smalti.engine.runtime.marking import buffer_in_place, worth_marking
from smalti.engine.runtime.run import INT64, Run
from smalti.engine.runtime.sorting import Unsorted, sorted_rows
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT
from smalti.operators.block.permute import take_rows
from smalti.operators.targets import Array

_NO_BAR = HostArray(np.array([BIGINT.limits[1]]))


def buffer_for_sorting(
    run: Run, pipeline: Pipeline, node: Sort, columns: Iterable[Column], for_host: bool = False
) -> Unsorted:
    writer, keys, columns = pipeline.writer, node.keys, in_order_of_making(columns)
    if not keys and node.limit is None and not node.offset and worth_marking(run, pipeline, columns):
        relation = buffer_in_place(run, pipeline, columns)
        return Unsorted(relation, [], 0, relation.rows)
    if not keys and pipeline.position and not pipeline.already_in_order:
        keys = (SortKey(pipeline.position),)
    pipeline.position = None
    words = pack(writer, [part for key in keys for part in sort_parts(pipeline, key)])
    word_columns = [Column("sort_key", BIGINT) for _ in words]
    for column, word in zip(word_columns, words, strict=True):
        bounds = BIGINT.limits if word.size == WHOLE_WORD else (0, word.size - 1)
        pipeline.define_as(column, Value(word.code, Domain(BIGINT, *bounds)))
    wanted = None if node.limit is None else node.offset + node.limit

    # With a LIMIT, the first rows of a table may settle the answer, or at least rule out most other rows.
    early = (
        wanted is not None
        and pipeline.scan
        and pipeline.source_rows > 4 * max(run.tuning.prefix_rows, wanted)
    )
    bar = writer.argument("bar", _NO_BAR)
    if early and node.keys:
        pipeline.require(f"{words[0].code} <= {bar}[0]")
    buffering = Buffering(run, pipeline, [*columns, *word_columns], for_host)
    if not early or not wanted:
        relation = buffering.fill(rows=run.everywhere(0) if early else None)
    elif node.keys:
        relation = _rows_within_bar(run, buffering, bar, word_columns[0], wanted)
    else:
        relation = _leading_rows(run, buffering, wanted)
    stop = relation.rows if wanted is None else min(wanted, relation.rows)
    return Unsorted(relation, word_columns, min(node.offset, stop), stop)


def _leading_rows(run: Run, buffering: Buffering, wanted: int) -> Relation:
    """The output of as short a prefix of each device's rows as gives it enough, if any does."""
    totals, length = buffering.launcher.rows, max(run.tuning.prefix_rows, wanted)
    undo = run.checkpoint()
    while True:
        relation = buffering.fill(rows=each(min, totals, length))
        if all(
            count >= wanted or total <= length for count, total in zip(relation.counts, totals, strict=True)
        ):
            return relation
        undo()
        length *= 16


def _rows_within_bar(run: Run, buffering: Buffering, bar: str, first_word: Column, wanted: int) -> Relation:
    """The rows that do not sort after the last one wanted from a prefix of the table."""
    run.repeatable &= not run.rounding_varies
    leading = _leading_rows(run, buffering, wanted)
    if max(leading.counts) < wanted:
        return leading

    def setting(device: Device, words: Array, count: int, found: Array) -> Step | None:
        def set_bar() -> None:
            device.target.launch(take_rows, [1, words, sorted_rows(device, [words], wanted)[-1:], found], 1)

        return set_bar if count >= wanted else None

    bars = run.empty(1, INT64)
    steps = each(setting, run.devices, leading.fields[first_word].values, leading.counts, bars)
    run.step(steps)
    pipeline = buffering.launcher.pipeline
    share = min(wanted / run.tuning.prefix_rows, pipeline.expected_rows / pipeline.source_rows)
    return buffering.fill(
        {bar: each(lambda step, found: found if step else _NO_BAR, steps, bars)}, share=share
    )
