"""GROUP BY. A group's slot is its packed key if few keys are possible, or else comes from a hash table."""

from collections.abc import Collection
from functools import partial
from math import prod

import numpy as np

from smalti.engine.codegen.fields import Field, FieldWriter
from smalti.engine.codegen.keys import Part, own_parts, pack
from smalti.engine.codegen.measures import Measures, Reader, Totals
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.value import both
from smalti.engine.plan.describe import describe
from smalti.engine.plan.expressions import Column, Expression
from smalti.engine.plan.nodes import Aggregate, Measure, Reduction
from smalti.engine.runtime.hash_index import HashIndex
from smalti.engine.runtime.run import Run
from smalti.engine.types import Kind
from smalti.operators.block.aggregate import merge_replicas, reduce_into
from smalti.operators.targets import Argument
from smalti.operators.targets.intrinsics import advance, my_replica, replica_is_private

_MOST_SLOTS = 2**36
_CACHE_LINE_WORDS = 16


def aggregate(run: Run, pipeline: Pipeline, node: Aggregate, needed: Collection[Column]) -> Pipeline:
    """Finish a pipeline by aggregating it, and start one over its groups."""
    grouping = _Grouping(run, pipeline, node, needed)
    grouping.accumulate()
    return grouping.read_groups()


def _identifying(run: Run, keys: list[tuple[Column, Expression]]) -> list[tuple[Column, Expression]]:
    """The keys, less those that follow from a unique column of the same table."""
    scans = [run.estimates.scans.get(key) if isinstance(key, Column) else None for _, key in keys]
    chosen = {}
    for scan, (column, key) in zip(scans, keys, strict=True):
        packed = run.estimates.packed(key)
        if packed and scan not in chosen and scans.count(scan) > 1 and packed.unique:
            chosen[scan] = column
    return [
        (column, key)
        for scan, (column, key) in zip(scans, keys, strict=True)
        if chosen.get(scan, column) is column
    ]


class _Grouping:
    def __init__(self, run: Run, pipeline: Pipeline, node: Aggregate, needed: Collection[Column]) -> None:
        self._run, self._pipeline, self._writer = run, pipeline, pipeline.writer
        self._keys = _identifying(run, list(node.keys))
        self._tables: list[HashIndex] = []
        self._index: HashIndex | None = None
        self._key_writers: dict[Column, FieldWriter] = {}
        self._seen = self._writer.argument("seen", None)
        self._slot, self._slots, self._expected_groups = "0", 1, 1.0
        measures = [(column, measure) for column, measure in node.measures if column in needed]
        for _, measure in measures:  # before any branch, so that these loads overlap with the keys'
            pipeline.value(measure.argument)
        if self._keys:
            self._find_slot({column: key for column, key in node.keys if column in needed})
        self._measures = Measures(pipeline, self._slot, may_be_empty=not self._keys)
        self._distinct: dict[Expression, str] = {}
        self._readers = {column: self._add(column, measure) for column, measure in measures}
        self._layout = [
            self._writer.argument(name, None)
            for name in ("totals", "replicas", "replica_stride", "slot_stride", "word_stride")
        ]
        self._update_in_memory() if self._keys else self._update_in_registers()
        described = ", ".join(
            f"{measure.reduction}({'distinct ' * measure.distinct}{describe(measure.argument)})"
            for _, measure in measures
        )
        pipeline.notes.append(f"aggregate {described or 'nothing'}")
        run.rounding_varies |= any(sums_floats(measure) for _, measure in measures)

    def _find_slot(self, kept_keys: dict[Column, Expression]) -> None:
        run, pipeline, writer = self._run, self._pipeline, self._writer
        words = pack(writer, [part for _, key in self._keys for part in own_parts(pipeline, key)])
        possible = prod(word.size for word in words)
        distinct = prod(run.estimates.distinct(key) for _, key in self._keys)
        self._expected_groups = min(possible, distinct, pipeline.expected_rows, 4 * pipeline.source_rows)
        names = ", ".join(describe(key) for _, key in self._keys)
        if (
            possible <= max(run.tuning.small_slots, run.tuning.slots_a_row * self._expected_groups)
            and len(words) == 1
        ):
            self._slot, self._slots = words[0].code, possible
            is_new = (
                f"not {self._seen}[{self._slot}]"  # several workers may think so, and write the same keys
            )
            pipeline.notes.append(f"group by {names}: an array of {possible:,} slots")
        else:
            self._index = HashIndex(self._expected_groups, min(possible, pipeline.most_rows))
            self._tables.append(self._index)
            self._slot, is_new = self._index.insert(writer, words, "group")
            pipeline.require(f"{self._slot} >= 0")
            pipeline.notes.append(f"group by {names}: a hash table")
        with writer.block(f"if {is_new}"), pipeline.branch():
            writer.do(f"{self._seen}[{self._slot}] = 1")
            for column, key in kept_keys.items():
                self._key_writers[column] = FieldWriter(writer, column.name, pipeline.value(key), self._slot)

    def _add(self, column: Column, measure: Measure) -> Reader:
        pipeline, argument = self._pipeline, measure.argument
        value = pipeline.value(argument)
        counted = value.valid
        if measure.distinct and measure.reduction in (Reduction.COUNT, Reduction.SUM):
            if argument not in self._distinct:
                expected = min(
                    pipeline.expected_rows,
                    4 * pipeline.source_rows,
                    self._expected_groups * self._run.estimates.distinct(argument),
                )
                self._tables.append(HashIndex(expected, pipeline.most_rows))
                slot = Part(self._slot, _MOST_SLOTS if self._index else self._slots)
                key = pack(self._writer, [slot, *own_parts(pipeline, argument)])
                self._distinct[argument] = self._tables[-1].insert(self._writer, key, "value")[1]
            counted = both(counted, self._distinct[argument])
        return self._measures.add(column, measure.reduction, value, counted)

    def _update_in_memory(self) -> None:
        writer = self._writer
        totals, replicas, replica_stride, slot_stride, word_stride = self._layout
        with writer.writing(self._pipeline.setup):
            replica = writer.call(my_replica, "worker", replicas)
            mine = writer.let("my_totals", writer.call(advance, totals, f"{replica} * {replica_stride}"))
            private = writer.let("private", writer.call(replica_is_private, replicas))
        group = writer.let("group", writer.call(advance, mine, f"{self._slot} * {slot_stride}"))
        for index, each in enumerate(self._measures.accumulators):
            writer.do(writer.call(each.update, group, f"{index} * {word_stride}", each.word, private))

    def _update_in_registers(self) -> None:
        writer, pipeline = self._writer, self._pipeline
        if not self._measures.accumulators:
            writer.do("pass")
        for index, each in enumerate(self._measures.accumulators):
            total = writer.fresh(f"my_{each.hint}")
            writer.do(f"{total} = {writer.call(each.combine, total, each.word)}")
            with writer.writing(pipeline.setup):
                writer.do(f"{total} = 0")
            with writer.writing(pipeline.ending):
                functions = writer.refer(each.combine), writer.refer(each.update)
                writer.do(writer.call(reduce_into, self._layout[0], index, total, *functions))

    def accumulate(self) -> None:
        run = self._run
        rendered = run.render(self._pipeline, "aggregate")
        undo = run.checkpoint()
        while True:
            bound: dict[str, Argument] = {}
            replayed: dict[str, Argument] = {}
            self._slots = self._index.slots if self._index else self._slots
            self._leading = {name: run.zeros(self._slots) for name in self._measures.leading}
            for table in self._tables:
                table.allocate(run, bound, replayed)
            self._allocate(bound)
            run.launch(rendered, bound | self._leading, replayed)
            if not [table for table in self._tables if table.grew(run)]:
                break
            undo()
        if self._leading:
            for table in self._tables:
                if table is not self._index:
                    table.allocate(run, bound, replayed)
            run.clear(self._totals)
            run.launch(rendered, bound | self._leading | replayed)

    def _allocate(self, bound: dict[str, Argument]) -> None:
        run, slots, words = self._run, self._slots, max(1, len(self._measures.accumulators))
        room = min(run.tuning.replica_words, int(max(2**12, self._pipeline.expected_rows)))
        self._replicas = (
            run.device.replicas(room // (slots * words), self._pipeline.expected_rows) if self._keys else 1
        )
        if run.device.kind == "gpu":  # neighbouring lanes update neighbouring words
            self._strides = 1, words * self._replicas, self._replicas
            size = slots * words * self._replicas
        else:  # threads keep off each other's cache lines
            self._strides = slots * words + _CACHE_LINE_WORDS, words, 1
            size = self._strides[0] * self._replicas
        memory = run.zeros(size + -(-slots // 8))
        self._totals, self._seen_flags = memory[:size], memory[size:].view(np.uint8)
        bound[self._seen] = self._seen_flags
        bound.update(zip(self._layout, (self._totals, self._replicas, *self._strides), strict=True))
        self._key_fields: dict[Column, Field] = {
            column: each.allocate(slots, run.empty, bound) for column, each in self._key_writers.items()
        }

    def read_groups(self) -> Pipeline:
        groups = Pipeline.over_range("groups", self._slots)
        writer, slot = groups.writer, groups.value(groups.index).code
        groups.notes.append(f"read the groups of {self._slots:,} slots")
        groups.keys = [frozenset(column for column, _ in self._keys)]
        if self._keys:
            groups.require(
                f"{writer.argument('seen', self._seen_flags)}[{slot}]", self._expected_groups / self._slots
            )
        for column, field in self._key_fields.items():
            groups.define(column, partial(field.read, writer, column.name, slot))
        names = ("totals", "replicas", "replica_stride", "slot_stride", "word_stride")
        totals, replicas, replica_stride, slot_stride, word_stride = map(
            writer.argument, names, (self._totals, self._replicas, *self._strides)
        )

        def word(index: int) -> str:
            each, place = (
                self._measures.accumulators[index],
                f"{slot} * {slot_stride} + {index} * {word_stride}",
            )
            return writer.let(
                each.hint,
                writer.call(
                    merge_replicas, totals, place, replicas, replica_stride, writer.refer(each.combine)
                ),
            )

        def leading_word(number: int) -> str:
            return f"{writer.argument('leading', list(self._leading.values())[number])}[{slot}]"

        for column, reader in self._readers.items():
            groups.define(column, partial(reader, Totals(groups, word, leading_word)))
        return groups


def sums_floats(measure: Measure) -> bool:
    return measure.reduction is Reduction.SUM and measure.argument.type.kind is Kind.FLOAT
