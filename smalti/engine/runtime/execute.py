"""Cuts a plan into pipelines, and runs each as soon as its sink is known."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from smalti.engine.codegen.fields import Relation
from smalti.engine.codegen.pipeline import KeySets, Pipeline
from smalti.engine.codegen.scalar import common_domain, convert
from smalti.engine.codegen.value import Value
from smalti.engine.devices.spread import Spread
from smalti.engine.plan.expressions import Column, Literal, columns_in
from smalti.engine.plan.nodes import (
    Aggregate,
    Compute,
    Filter,
    Join,
    JoinKind,
    Node,
    Scan,
    Shared,
    Sort,
    UnionAll,
    all_nodes,
    columns_of,
    needed_definitions,
)
from smalti.engine.runtime.aggregating import aggregate
from smalti.engine.runtime.buffers import Buffering, buffer, in_order_of_making
from smalti.engine.runtime.exchange import concatenate
from smalti.engine.runtime.filtering import filter_rows
from smalti.engine.runtime.host_calls import settle
from smalti.engine.runtime.join_probe import keep_keys
from smalti.engine.runtime.joining import join
from smalti.engine.runtime.ordering import buffer_for_sorting
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.sorting import sort_on_devices
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT


class Executor:
    def __init__(self, run: Run, root: Node) -> None:
        self._run = run
        self._readers = [node for node in all_nodes(root) if isinstance(node, Shared)]
        self._shared: dict[Node, Relation] = {}
        while isinstance(root, Compute | Filter | Sort):
            root = root.input
        self._last_aggregate = root

    def produce(
        self, node: Node, needed: Iterable[Column], wanted: KeySets | None = None, everywhere: bool = False
    ) -> Pipeline:
        """An open pipeline of the node's rows, with at least those of its columns that are `needed`.

        `everywhere` asks that each device get all the rows, which is granted where it can scan them itself.
        """
        own = set(columns_of(node))
        needed = own.intersection(needed)
        wanted = {column: keys for column, keys in (wanted or {}).items() if column in own}
        match node:
            case Scan():
                return self._scan(node, wanted, everywhere)
            case Filter():
                pipeline = self.produce(
                    node.input, [*needed, *columns_in(node.predicate)], wanted, everywhere
                )
                return filter_rows(self._run, pipeline, node.predicate, needed)
            case Compute():
                return self._compute(node, needed, wanted, everywhere)
            case Join(kind=JoinKind.FULL):
                return self._full_join(node, needed)
            case Join():
                return join(self._run, node, needed, wanted, everywhere, self.produce)
            case Aggregate() if node is self._last_aggregate:
                if resumed := self._run.trace.resumed:
                    return resumed
                pipeline = self._aggregate(node, needed, wanted)
                self._run.trace.end_head(self._run)
                return pipeline
            case Aggregate():
                return self._aggregate(node, needed, wanted)
            case Sort():
                unsorted = buffer_for_sorting(self._run, self.before_sort(node, needed), node, needed)
                return Pipeline.over_relation(sort_on_devices(self._run, unsorted), "sorted")
            case UnionAll():
                return self._union(node, needed)
            case Shared():
                return self._read_shared(node)
        return Pipeline.over_range("one_row", self._run.only_first(1))

    def _scan(self, node: Scan, wanted: KeySets, everywhere: bool) -> Pipeline:
        run, table = self._run, node.table
        rows = (
            np.bincount(run.placement.homes(table), table.segment_lengths, len(run.devices))
            .astype(int)
            .tolist()
        )
        rows[-1] = table.rows if run.hybrid else rows[-1]  # the CPU's share is settled only at the launch
        counts = run.everywhere(table.rows) if everywhere else Spread(rows)
        pipeline = Pipeline.over_table(node, counts, everywhere, in_device_order=not run.hybrid)
        for column, keys in wanted.items():
            assert pipeline.scan is not None
            if pipeline.scan.columns[column].comparable:
                keep_keys(pipeline, [column], keys)
                pipeline.key_sets[column] = keys
        return pipeline

    def _compute(self, node: Compute, needed: set[Column], wanted: KeySets, everywhere: bool) -> Pipeline:
        definitions, needed = needed_definitions(node, needed)
        wanted = wanted | {
            value: wanted[column]
            for column, value in node.definitions
            if isinstance(value, Column) and column in wanted
        }
        pipeline = self.produce(node.input, needed, wanted, everywhere)
        present = needed - {column for column, _ in definitions}
        for column, value in definitions:
            pipeline = settle(self._run, pipeline, [value], present)
            present.add(column)
            if isinstance(value, Column):
                pipeline.define(column, partial(pipeline.value, value))
                pipeline.keys += [key - {value} | {column} for key in pipeline.keys if value in key]
            else:
                pipeline.define_as(column, pipeline.value(value))
        return pipeline

    def _aggregate(self, node: Aggregate, needed: set[Column], wanted: KeySets) -> Pipeline:
        inputs = [key for _, key in node.keys] + [
            measure.argument for column, measure in node.measures if column in needed
        ]
        below = {
            key: wanted[column] for column, key in node.keys if isinstance(key, Column) and column in wanted
        }
        free_inputs = self._run.table_mark()
        pipeline = self.produce(node.input, columns_in(*inputs), below)
        pipeline.position = None
        return aggregate(self._run, settle(self._run, pipeline, inputs, ()), node, needed, free_inputs)

    def before_sort(self, node: Sort, needed: Iterable[Column]) -> Pipeline:
        keys, needed = [key.expression for key in node.keys], list(needed)
        return settle(self._run, self.produce(node.input, [*needed, *columns_in(*keys)]), keys, needed)

    def _full_join(self, node: Join, needed: set[Column]) -> Pipeline:
        """A left join, and then the right rows that have no match. Each input is computed once."""
        columns = in_order_of_making(needed)
        read = needed | set(columns_in(node.condition))
        sides = []
        for side in (node.left, node.right):
            own = in_order_of_making(read.intersection(columns_of(side)))
            self._shared[side] = buffer(self._run, self.produce(side, own), own)
            sides.append(Shared(side, tuple(zip(own, own, strict=True))))
        left, right = sides
        on_right = set(columns_of(right))
        padded = tuple(column if column in on_right else Literal(None, column.type) for column in columns)
        matched = Join(JoinKind.LEFT, left, right, node.condition), tuple(columns)
        unmatched = Join(JoinKind.ANTI, right, left, node.condition), padded
        return self._union(UnionAll((matched, unmatched), tuple(columns)), needed)

    def _union(self, node: UnionAll, needed: set[Column]) -> Pipeline:
        run = self._run
        places = [place for place, column in enumerate(node.columns) if column in needed]
        branches = []
        for branch, expressions in node.inputs:
            inputs = [expressions[place] for place in places]
            pipeline = settle(run, self.produce(branch, columns_in(*inputs)), inputs, ())
            branches.append((pipeline, [pipeline.value(value) for value in inputs]))
        columns = [Column(node.columns[place].name, node.columns[place].type) for place in places]
        domains = [common_domain([values[n].domain for _, values in branches]) for n in range(len(places))]

        # Rows keep their order: each branch's positions come after those of the branch before.
        position = Column("position", BIGINT)
        positions = [each.value(each.position or Literal(0, BIGINT)) for each, _ in branches]
        starts = [0, *accumulate(each.domain.high + 1 for each in positions)]
        relations = []
        for (pipeline, values), own, start in zip(branches, positions, starts, strict=False):
            writer = pipeline.writer
            for column, value, domain in zip(columns, values, domains, strict=True):
                code = convert(writer, value, domain).code
                pipeline.define_as(
                    column, Value(code, domain, f"({value.valid})" if domain.nullable else value.valid)
                )
            code = writer.let("position", f"{own.code} + {writer.argument('first_position', start)}")
            pipeline.define_as(position, Value(code, Domain(BIGINT, 0, starts[-1])))
            pipeline.position = None
            relations.append(Buffering(run, pipeline, [*columns, position]).fill())
        whole = concatenate(run, relations)
        fields = {
            node.columns[place]: whole.fields[column] for place, column in zip(places, columns, strict=True)
        }
        fields[position] = whole.fields[position]
        return Pipeline.over_relation(Relation(whole.counts, fields, position=position), "union")

    def _read_shared(self, node: Shared) -> Pipeline:
        if node.source not in self._shared:
            read = [
                theirs
                for reader in self._readers
                if reader.source is node.source
                for _, theirs in reader.columns
            ]
            self._shared[node.source] = buffer(self._run, self.produce(node.source, read), read)
        relation = self._shared[node.source]
        fields = {ours: relation.fields[theirs] for ours, theirs in node.columns}
        if relation.position:
            fields[relation.position] = relation.fields[relation.position]
        names = {theirs: ours for ours, theirs in node.columns}
        keys = tuple(
            frozenset(names[column] for column in key) for key in relation.keys if key <= names.keys()
        )
        return Pipeline.over_relation(replace(relation, fields=fields, keys=keys))
