"""ORDER BY, LIMIT and OFFSET."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from smalti.engine.codegen.fields import Relation
from smalti.engine.codegen.keys import WHOLE_WORD, pack, sort_parts
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.value import Value
from smalti.engine.codegen.writer import HostArray
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Sort, SortKey
from smalti.engine.runtime.buffers import Buffering
from smalti.engine.runtime.device import Device
from smalti.engine.runtime.run import INT64, Report, Run
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT
from smalti.operators import sort
from smalti.operators.block.permute import number_rows, take_rows
from smalti.operators.targets import Array


@dataclass(frozen=True)
class Unsorted:
    """Buffered rows, of which those from `start` to `stop` in the order of `words` are wanted."""

    relation: Relation
    words: list[Array]
    start: int
    stop: int


def buffer_for_sorting(run: Run, pipeline: Pipeline, node: Sort, columns: Iterable[Column]) -> Unsorted:
    writer, keys = pipeline.writer, node.keys
    if not keys and pipeline.position and not (pipeline.complete and pipeline.position is pipeline.index):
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
        and pipeline.scan is not None
        and pipeline.source_rows > 4 * max(run.tuning.prefix_rows, wanted)
    )
    bar = writer.argument("bar", None)
    if early and node.keys:
        pipeline.require(f"{words[0].code} <= {bar}[0]")
    buffering = Buffering(run, pipeline, [*columns, *word_columns], "collect")
    if not early or not wanted:
        relation = buffering.fill({pipeline.rows_argument: 0, bar: run.empty(1, INT64)} if early else {})
    elif node.keys:
        relation = _rows_within_bar(run, buffering, bar, word_columns[0], wanted)
    else:
        relation = _leading_rows(run, buffering, wanted)
    stop = relation.rows if wanted is None else min(wanted, relation.rows)
    arrays = [relation.fields[column].rows(0, relation.rows).values for column in word_columns]
    return Unsorted(relation, arrays, min(node.offset, stop), stop)


def _leading_rows(
    run: Run, buffering: Buffering, wanted: int, bound: dict[str, Array] | None = None
) -> Relation:
    """The output of as short a prefix of the table as gives enough rows."""
    pipeline, total = buffering.rendered.pipeline, buffering.rendered.rows
    rows = min(total, max(run.tuning.prefix_rows, wanted))
    undo = run.checkpoint()
    while True:
        expected = pipeline.expected_rows * rows / max(1, total)
        relation = buffering.fill({**(bound or {}), pipeline.rows_argument: rows}, expected)
        if relation.rows >= wanted or rows == total:
            return relation
        undo()
        rows = min(total, rows * 16)


def _rows_within_bar(run: Run, buffering: Buffering, bar: str, first_word: Column, wanted: int) -> Relation:
    """The rows that do not sort after the last one wanted from a prefix of the table."""
    device = run.device
    no_bar, found_bar = HostArray(np.array([BIGINT.limits[1]])), run.empty(1, INT64)
    leading = _leading_rows(run, buffering, wanted, {bar: no_bar})
    if leading.rows < wanted:
        return leading
    words = leading.fields[first_word].values

    def set_bar() -> None:
        device.target.launch(take_rows, [1, words, sorted_rows(device, [words], wanted)[-1:], found_bar], 1)

    run.step(set_bar)
    expected = wanted * buffering.rendered.rows / run.tuning.prefix_rows
    return buffering.fill({bar: found_bar}, min(expected, buffering.rendered.pipeline.expected_rows))


def sorted_rows(device: Device, words: list[Array], count: int) -> Array:
    """The ids of the first `count` rows in the order of the words: one stable sort for each, last first."""
    rows = len(words[0])
    if device.kind == "cpu" and 0 < count < rows // 8:
        order = np.flatnonzero(words[0] <= np.partition(words[0], count - 1)[count - 1])
    else:
        order = device.target.xp.empty(rows, np.int32 if rows < 2**31 else np.int64)
        device.target.launch(number_rows, [rows, order], rows)
    for index, word in enumerate(reversed(words)):
        if index or len(order) < rows:
            keys = device.target.xp.empty(len(order), word.dtype)
            device.target.launch(take_rows, [len(order), word, order, keys], len(order))
            word = keys
        order = sort(word, order)[1]
    return order[:count]


def sort_on_device(run: Run, unsorted: Unsorted) -> Relation:
    relation, start, stop = unsorted.relation, unsorted.start, unsorted.stop
    if not unsorted.words or start == stop:
        fields = {
            column: field.rows(start, stop) if start < stop else field
            for column, field in relation.fields.items()
        }
        return replace(relation, rows=stop - start, fields=fields, in_order=True)
    device, rows = run.device, stop - start
    sequence = run.empty(rows, np.dtype(np.int32 if relation.rows < 2**31 else np.int64))

    def sort_rows() -> None:
        order = sorted_rows(device, unsorted.words, stop)[start:]
        device.copy(sequence, order)

    run.reports.append(Report(f"sort {relation.rows:,} rows, keep {rows:,}"))
    with run.timing(run.reports[-1]):
        run.step(sort_rows)
    return replace(relation, rows=rows, in_order=True, sequence=sequence)
