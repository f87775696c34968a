"""Aggregates each device's rows, in an array indexed by the packed key or else in a hash table."""

from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from smalti.engine.codegen.block_totals import block_replicas_for, update_in_block
from smalti.engine.codegen.fields import FieldWriter
from smalti.engine.codegen.keys import Part, own_parts, pack
from smalti.engine.codegen.measures import Measures, Reader, Totals
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.value import both
from smalti.engine.devices.device import Device
from smalti.engine.devices.spread import Spread, each, sliced
from smalti.engine.plan.describe import describe
from smalti.engine.plan.expressions import Column, Expression
from smalti.engine.plan.nodes import Measure, Reduction
from smalti.engine.plan.repeating import sums_floats
from smalti.engine.runtime.hash_index import HashIndex
from smalti.engine.runtime.launching import Arguments, Launcher
from smalti.engine.runtime.run import Run
from smalti.operators.block.aggregate import reduce_into
from smalti.operators.block.reduce import COMBINES, merge_groups
from smalti.operators.targets.intrinsics import advance, my_replica, replica_is_private

_MOST_SLOTS = 2**36
_CACHE_LINE_WORDS = 16
_LAYOUT = ("totals", "replicas", "replica_stride", "slot_stride", "word_stride")


@dataclass(frozen=True)
class Grouping:
    keys: dict[Column, Expression]
    identifying: tuple[Column, ...]  # the keys that the others follow from
    kept: frozenset[Column]  # the keys that are read afterwards are among these
    measures: dict[Column, Measure]
    distinct: float  # groups that one device may see, estimated


def group_locally(run: Run, pipeline: Pipeline, grouping: Grouping) -> Pipeline:
    aggregation = _Aggregation(run, pipeline, grouping)
    run.trace.groups = partial(aggregation.read_groups, aggregation.accumulate())
    return run.trace.groups()


class _Aggregation:
    def __init__(self, run: Run, pipeline: Pipeline, grouping: Grouping) -> None:
        self._run, self._pipeline, self._writer, self._grouping = run, pipeline, pipeline.writer, grouping
        self._keyed = bool(grouping.identifying)
        self._rows = min(pipeline.expected_rows, 4 * pipeline.source_rows) * pipeline.busiest
        self._tables: list[HashIndex] = []
        self._index: HashIndex | None = None
        self._key_writers: dict[Column, FieldWriter] = {}
        self._seen = self._writer.argument("seen", None)
        self._slot, self._slots, self._expected_groups = "0", 1, 1.0
        measures = grouping.measures
        for measure in measures.values():  # before any branch, so that these loads overlap with the keys'
            pipeline.value(measure.argument)
        if self._keyed:
            self._find_slot()
        self._measures = Measures(pipeline, self._slot, may_be_empty=not self._keyed)
        self._distinct: dict[Expression, str] = {}
        self._readers = {column: self._add(column, measure) for column, measure in measures.items()}
        self._layout_names = [self._writer.argument(name, None) for name in _LAYOUT]
        accumulators = self._measures.accumulators
        in_array = self._keyed and not self._index
        in_block = block_replicas_for(self._slots, accumulators, run.tuning.block_words) if in_array else 0
        self._replicated = self._keyed and not in_block  # in main memory
        if in_block:
            update_in_block(pipeline, accumulators, self._slot, self._slots, in_block, self._layout_names[0])
        elif self._keyed:
            self._update_in_memory()
        else:
            self._update_in_registers()
        pipeline.notes.append(f"aggregate {', '.join(map(_describe, measures.values())) or 'nothing'}")
        run.rounding_varies |= any(map(sums_floats, measures.values()))

    def _find_slot(self) -> None:
        tuning, pipeline, writer, grouping = self._run.tuning, self._pipeline, self._writer, self._grouping
        keys = [grouping.keys[column] for column in grouping.identifying]
        words = pack(writer, [part for key in keys for part in own_parts(pipeline, key)])
        possible = prod(word.size for word in words)
        self._expected_groups = min(possible, grouping.distinct, self._rows)
        names = ", ".join(map(describe, keys))
        if len(words) == 1 and possible <= max(
            tuning.small_slots, tuning.slots_a_row * self._expected_groups
        ):
            self._slot, self._slots = words[0].code, possible
            # Several workers may each think that they came first. They then write the same keys.
            is_new = f"not {self._seen}[{self._slot}]"
            pipeline.notes.append(f"group by {names}: an array of {possible:,} slots")
        else:
            self._index = HashIndex(self._expected_groups, min(possible, pipeline.most_rows))
            self._tables.append(self._index)
            self._slot, is_new = self._index.insert(pipeline, words, "group")
            pipeline.require(f"{self._slot} >= 0")
            pipeline.notes.append(f"group by {names}: a hash table")
        with writer.block(f"if {is_new}"), pipeline.branch():
            writer.do(f"{self._seen}[{self._slot}] = 1")
            for column, key in grouping.keys.items():
                if column in grouping.kept:
                    self._key_writers[column] = FieldWriter(
                        writer, column.name, pipeline.value(key), self._slot
                    )

    def _add(self, column: Column, measure: Measure) -> Reader:
        pipeline, argument = self._pipeline, measure.argument
        value = pipeline.value(argument)
        counted = value.valid
        if measure.distinct and measure.reduction in (Reduction.COUNT, Reduction.SUM):
            if argument not in self._distinct:
                expected = min(self._rows, self._expected_groups * self._run.estimates.distinct(argument))
                self._tables.append(HashIndex(expected, pipeline.most_rows))
                slot = Part(self._slot, _MOST_SLOTS if self._index else self._slots)
                key = pack(self._writer, [slot, *own_parts(pipeline, argument)])
                self._distinct[argument] = self._tables[-1].insert(pipeline, key, "value")[1]
            counted = both(counted, self._distinct[argument])
        return self._measures.add(column, measure.reduction, value, counted)

    def _update_in_memory(self) -> None:
        writer = self._writer
        totals, replicas, replica_stride, slot_stride, word_stride = self._layout_names
        with writer.writing(self._pipeline.setup):
            replica = writer.call(my_replica, "worker", replicas)
            mine = writer.let("my_totals", writer.call(advance, totals, f"{replica} * {replica_stride}"))
            private = writer.let("private", writer.call(replica_is_private, replicas))
        if self._index:
            self._index.prefetch(self._seen)
            self._index.prefetch(mine, slot_stride)
        group = writer.let("group", writer.call(advance, mine, f"{self._slot} * {slot_stride}"))
        for index, accumulator in enumerate(self._measures.accumulators):
            writer.do(
                writer.call(accumulator.update, group, f"{index} * {word_stride}", accumulator.word, private)
            )

    def _update_in_registers(self) -> None:
        writer, pipeline = self._writer, self._pipeline
        if not self._measures.accumulators:
            writer.do("pass")
        for index, accumulator in enumerate(self._measures.accumulators):
            total = writer.fresh(f"my_{accumulator.hint}")
            writer.do(f"{total} = {writer.call(accumulator.combine, total, accumulator.word)}")
            with writer.writing(pipeline.setup):
                writer.do(f"{total} = 0")
            with writer.writing(pipeline.ending):
                functions = writer.refer(accumulator.combine), writer.refer(accumulator.update)
                writer.do(writer.call(reduce_into, self._layout_names[0], index, total, *functions))

    def accumulate(self) -> Spread:
        """Run the pipeline, and say which devices have groups."""
        run = self._run
        launcher = Launcher(run, self._pipeline, "aggregate")
        busy = each(bool, launcher.rows if any(launcher.rows) else run.only_first(1))
        undo = run.checkpoint()
        while True:
            bound: Arguments = {}
            replayed: Arguments = {}
            self._slots = self._index.slots if self._index else self._slots
            self._leading = {name: run.zeros(self._slots) for name in self._measures.leading}
            for table in self._tables:
                table.allocate(run, bound, replayed)
            self._allocate(bound)
            launcher.launch(bound | self._leading, replayed)
            if not [table for table in self._tables if table.grew(run)]:
                break
            undo()
        if self._leading:
            for table in self._tables:
                if table is not self._index:
                    table.allocate(run, bound, replayed)
            run.clear(self._layout[0])
            launcher.launch(bound | self._leading | replayed)
        self._merge_replicas(busy)
        return busy

    def _merge_replicas(self, busy: Spread) -> None:
        run, (totals, replicas, *strides) = self._run, self._layout
        kinds = np.array([COMBINES.index(one.combine) for one in self._measures.accumulators], np.uint8)
        counts = each(
            lambda has_groups, copies: self._slots * len(kinds) * (has_groups and copies > 1), busy, replicas
        )
        if any(counts):
            run.launch_kernel(
                merge_groups,
                counts,
                totals,
                self._seen_flags,
                run.constant(kinds),
                len(kinds),
                replicas,
                *strides,
                weight=max(replicas),
            )

    def _shape(self, device: Device) -> tuple[int, int, int, int, int]:
        """The words that a device's accumulators take, their replicas, and the three strides."""
        slots, words = self._slots, max(1, len(self._measures.accumulators))
        room = min(device.tuning.replica_words, int(max(2**12, self._rows)))
        replicas = device.replicas(room // (slots * words), self._rows) if self._replicated else 1
        if device.kind == "gpu":  # neighbouring lanes update neighbouring words
            return slots * words * replicas, replicas, 1, words * replicas, replicas
        stride = slots * words + _CACHE_LINE_WORDS  # threads keep off each other's cache lines
        return stride * replicas, replicas, stride, words, 1

    def _allocate(self, bound: Arguments) -> None:
        run = self._run
        sizes, *strides = map(Spread, zip(*map(self._shape, run.devices), strict=True))
        memory = run.zeros(each(lambda size: size + -(-self._slots // 8), sizes))
        self._layout = sliced(memory, 0, sizes), *strides
        self._seen_flags = bound[self._seen] = each(
            lambda array: array.view(np.uint8), sliced(memory, sizes, None)
        )
        bound.update(zip(self._layout_names, self._layout, strict=True))
        self._key_fields = {
            column: key.allocate(self._slots, run.empty, bound) for column, key in self._key_writers.items()
        }

    def read_groups(self, busy: Spread) -> Pipeline:
        groups = Pipeline.over_range("groups", each(lambda has_groups: self._slots * has_groups, busy))
        writer, slot = groups.writer, groups.value(groups.index).code
        groups.notes.append(f"read the groups of {self._slots:,} slots")
        groups.keys = [frozenset(self._grouping.identifying)]
        if self._keyed:
            groups.require(
                f"{writer.argument('seen', self._seen_flags)}[{slot}]", self._expected_groups / self._slots
            )
        for column, field in self._key_fields.items():
            groups.define(column, partial(field.read, writer, column.name, slot))
        totals, _, _, slot_stride, word_stride = map(writer.argument, _LAYOUT, self._layout)

        def word(index: int) -> str:
            return writer.let(
                self._measures.accumulators[index].hint,
                f"{totals}[{slot} * {slot_stride} + {index} * {word_stride}]",
            )

        def leading_word(number: int) -> str:
            return f"{writer.argument('leading', list(self._leading.values())[number])}[{slot}]"

        for column, reader in self._readers.items():
            groups.define(column, partial(reader, Totals(groups, word, leading_word)))
        return groups


def _describe(measure: Measure) -> str:
    return f"{measure.reduction}({'distinct ' * measure.distinct}{describe(measure.argument)})"
