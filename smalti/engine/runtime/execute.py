"""Cuts a plan into pipelines, and runs each as soon as its sink is known."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import accumulate

from smalti.engine.codegen.fields import Relation
from smalti.engine.codegen.keys import join_coding, own_coding, with_nulls
from smalti.engine.codegen.pipeline import KeySet, Pipeline
from smalti.engine.codegen.scalar import common_domain, convert
from smalti.engine.codegen.value import Value
from smalti.engine.plan.describe import describe
from smalti.engine.plan.expressions import TRUE, Column, Expression, Literal, all_of, columns_in, conjuncts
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
)
from smalti.engine.plan.predicates import JoinKey, join_keys
from smalti.engine.runtime.buffers import buffer, concatenate, in_order_of_making, resume
from smalti.engine.runtime.grouping import aggregate
from smalti.engine.runtime.host_calls import settle
from smalti.engine.runtime.join_build import build_table, most_bits
from smalti.engine.runtime.join_probe import Probe, keep_keys, probe_table
from smalti.engine.runtime.ordering import buffer_for_sorting, sort_on_device
from smalti.engine.runtime.run import Run
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT

# Sets outside of which a column's rows are of no use further up. Dropping those rows early is optional.
KeySets = dict[Column, KeySet]

_WORTH_PASSING = 0.5  # a key set that keeps more is not passed to another input


class Executor:
    def __init__(self, run: Run, root: Node) -> None:
        self._run = run
        self._readers = [node for node in all_nodes(root) if isinstance(node, Shared)]
        self._shared: dict[Node, Relation] = {}

    def produce(self, node: Node, needed: Iterable[Column], wanted: KeySets | None = None) -> Pipeline:
        """An open pipeline of the node's rows, with at least those of its columns that are `needed`."""
        own = set(columns_of(node))
        needed = own.intersection(needed)
        wanted = {column: keys for column, keys in (wanted or {}).items() if column in own}
        match node:
            case Scan():
                return self._scan(node, wanted)
            case Filter():
                return self._filter(
                    self.produce(node.input, [*needed, *columns_in(node.predicate)], wanted),
                    node.predicate,
                    needed,
                )
            case Compute():
                return self._compute(node, needed, wanted)
            case Join(kind=JoinKind.FULL):
                return self._full_join(node, needed)
            case Join():
                return self._join(node, needed, wanted)
            case Aggregate():
                return self._aggregate(node, needed, wanted)
            case Sort():
                return Pipeline.over_relation(
                    sort_on_device(
                        self._run, buffer_for_sorting(self._run, self.before_sort(node, needed), node, needed)
                    )
                )
            case UnionAll():
                return self._union(node, needed)
            case Shared():
                return self._read_shared(node)
        return Pipeline.over_range("one_row", 1)

    def _scan(self, node: Scan, wanted: KeySets) -> Pipeline:
        pipeline = Pipeline.over_table(node)
        for column, keys in wanted.items():
            assert pipeline.scan is not None
            if pipeline.scan.columns[column].comparable:
                keep_keys(pipeline, [column], keys)
                pipeline.key_sets[column] = keys
        return pipeline

    def _filter(self, pipeline: Pipeline, predicate: Expression, needed: Iterable[Column]) -> Pipeline:
        estimates, terms = self._run.estimates, conjuncts(predicate)
        for column, spans in estimates.in_code_space(terms)[0].items():
            staged = [term for term in terms if column in estimates.in_code_space([term])[0]]
            if pipeline.keep_codes(column, spans, describe(all_of(staged))):
                terms = [term for term in terms if term not in staged]
        for index, term in enumerate(terms):
            pipeline = settle(self._run, pipeline, [term], [*needed, *columns_in(*terms[index:])])
            pipeline.require(pipeline.holds(term), estimates.selectivity(term))
            pipeline.notes.append(f"filter: {describe(term)}")
        return pipeline

    def _compute(self, node: Compute, needed: set[Column], wanted: KeySets) -> Pipeline:
        definitions = []
        for column, value in reversed(node.definitions):
            if column in needed:
                definitions.insert(0, (column, value))
                needed = needed | set(columns_in(value))
        wanted = wanted | {
            value: wanted[column]
            for column, value in node.definitions
            if isinstance(value, Column) and column in wanted
        }
        pipeline = self.produce(node.input, needed, wanted)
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
        pipeline = self.produce(node.input, columns_in(*inputs), below)
        pipeline.position = None
        return aggregate(self._run, settle(self._run, pipeline, inputs, ()), node, needed)

    def before_sort(self, node: Sort, needed: Iterable[Column]) -> Pipeline:
        keys, needed = [key.expression for key in node.keys], list(needed)
        return settle(self._run, self.produce(node.input, [*needed, *columns_in(*keys)]), keys, needed)

    def _join(self, node: Join, needed: set[Column], wanted: KeySets) -> Pipeline:
        run, inner = self._run, node.kind is JoinKind.INNER
        right = set(columns_of(node.right))
        keys, others = join_keys(node.condition, right)
        read = needed | set(columns_in(node.condition))
        kept = read - right - {node.mark}
        probe = settle(run, self.produce(node.left, kept, wanted), [key.left for key in keys], kept)
        probe, passed = self._pass_keys(probe, node.right, keys, kept)
        build = self.produce(node.right, read, passed | (wanted if inner else {}))
        build = settle(run, build, [key.right for key in keys], read & right)

        # A part of the key that already tells rows apart makes the smaller table.
        if (unique := build.unique_on(key.right for key in keys)) is not None:
            others = [key.predicate for key in keys if key.right not in unique] + others
            keys = [key for key in keys if key.right in unique]
        bits = most_bits(run, probe.source_rows + build.source_rows)
        codings = tuple(
            with_nulls(join_coding(own_coding(probe, key.left), build, key.right, bits), key.nulls_match)
            for key in keys
        )
        # After an inner join a key column equals the probe's, and need not be stored.
        same = {
            key.right: key.left
            for key in keys
            if inner
            and isinstance(key.right, Column)
            and key.left.type == key.right.type
            and not probe.value(key.left).domain.floating
        }
        payload = ((needed | set(columns_in(*others))) & right) - same.keys()
        only_presence = not others and node.kind in (JoinKind.SEMI, JoinKind.ANTI, JoinKind.MARK)
        table = build_table(
            run,
            build,
            [key.right for key in keys],
            codings,
            None if only_presence else payload,
            probe.source_rows,
        )

        matches = run.estimates.matches(table.rows, keys)
        lefts = [key.left for key in keys]
        probe = probe_table(
            run,
            probe,
            table,
            Probe(node.kind, lefts, TRUE if inner else all_of(others), node.mark, matches),
            kept,
        )
        for column, left in same.items():
            probe.define(column, partial(probe.value, left))
        if (
            table.keys
            and len(keys) == 1
            and isinstance(lefts[0], Column)
            and node.kind in (JoinKind.INNER, JoinKind.SEMI)
        ):
            probe.key_sets[lefts[0]] = table.keys
        return self._filter(probe, all_of(others), needed) if inner else probe

    def _pass_keys(
        self, probe: Pipeline, right: Node, keys: list[JoinKey], kept: set[Column]
    ) -> tuple[Pipeline, KeySets]:
        """Key sets for the build side: rows outside them could match nothing."""
        run, estimates = self._run, self._run.estimates
        pairs = [
            (key.left, key.right)
            for key in keys
            if not key.nulls_match and isinstance(key.left, Column) and isinstance(key.right, Column)
        ]
        known = {theirs: probe.key_sets[ours] for ours, theirs in pairs if ours in probe.key_sets}
        known = {column: key_set for column, key_set in known.items() if key_set.share < _WORTH_PASSING}
        if known or not pairs or estimates.rows(right) < run.tuning.reduce_build_rows:
            return probe, known
        # A few probing rows against a large input that is no plain dimension: find their keys first.
        ours, theirs = pairs[0]
        packed, coding = estimates.packed(theirs), with_nulls(own_coding(probe, ours), False)
        few = probe.expected_rows * 4 < min(estimates.distinct(theirs), estimates.rows(right))
        if (
            not few
            or (packed and packed.unique)
            or not coding.coded
            or coding.codes > most_bits(run, probe.source_rows)
        ):
            return probe, {}
        relation = buffer(run, probe, kept)
        key_set = build_table(
            run, Pipeline.over_relation(relation), [ours], (coding,), None, probe.source_rows
        ).keys
        probe = resume(probe, relation)
        assert key_set is not None
        probe.key_sets[ours] = key_set
        return probe, {theirs: key_set}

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
        for branch, values in node.inputs:
            inputs = [values[place] for place in places]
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
            relations.append(buffer(run, pipeline, [*columns, position]))
        whole = concatenate(run, relations, [*columns, position])
        fields = {
            node.columns[place]: whole.fields[column] for place, column in zip(places, columns, strict=True)
        }
        return Pipeline.over_relation(
            Relation(whole.rows, {**fields, position: whole.fields[position]}, position)
        )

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
