"""Cuts an optimised plan into stages, wherever rows must move between workers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from smalti.distributed.flows import Flow, Keys, gather, repeatable, shuffle
from smalti.distributed.merging import distinct_arguments, in_two_steps, with_zero_counts
from smalti.distributed.stages import Origin, Place, Stage, Stored
from smalti.distributed.statistics import StandIn
from smalti.engine.plan.estimates import Estimates
from smalti.engine.plan.expressions import Column, Expression, columns_in
from smalti.engine.plan.nodes import (
    Aggregate,
    Compute,
    Filter,
    Join,
    JoinKind,
    Node,
    Query,
    Scan,
    Shared,
    Sort,
    UnionAll,
    all_nodes,
    columns_of,
    needed_definitions,
    rows_scanned,
)
from smalti.engine.plan.predicates import join_keys
from smalti.engine.plan.repeating import sums_floats
from smalti.engine.runtime.strategies import BROADCAST, REPLICATE, SHUFFLE


@dataclass(frozen=True)
class Limits:
    whole_rows: int = 2**16  # a table of up to this many rows is not worth sharing out
    # Every worker reads the whole of a joined table if its share of the other side is this much larger,
    whole_ratio: int = 4
    dimension_rows: int = 2**20  # or if the table has at most this many rows, and half as many as that side
    gather_rows: int = 2**16  # up to this many rows from each worker may all go to one place

    def rows_read_whole(self, beside: int, shares: int) -> float:
        return max(
            self.whole_rows, beside / (self.whole_ratio * shares), min(self.dimension_rows, beside / 2)
        )


class Cutter:
    def __init__(
        self, estimates: Estimates, counted: Mapping[Origin, int], shares: int, strategy: str, limits: Limits
    ) -> None:
        """`counted` has the rows that an earlier run sent from some of its stages."""
        self._estimates, self._counted = estimates, counted
        self._shares, self._strategy, self._limits = shares, strategy, limits
        self._readers: list[Shared] = []
        self._shared: dict[Node, Flow] = {}
        self._expected: dict[Origin, float] = {}
        self._last: Node | None = None
        self._whole_rows = 0 if strategy in (BROADCAST, SHUFFLE) else limits.whole_rows

    def cut(self, query: Query) -> Stage:
        """The last stage, through whose inputs the others are found."""
        self._readers = [node for node in all_nodes(query.root) if isinstance(node, Shared)]
        self._last = query.root
        while isinstance(self._last, Compute):
            self._last = self._last.input
        flow = self._flow(query.root, columns_in(*(value for _, value in query.outputs)), self._whole_rows)
        stage = Stage(replace(query, root=flow.node), Place.EVERY_WORKER, query.root)
        if flow.split:
            return stage
        light = not stage.stored and all(self._few(each.stage.origin) for each in stage.inputs)
        return replace(stage, place=Place.CLIENT if light else Place.ONE_WORKER)

    def _expect(self, node: Node, step: str, rows: float) -> Origin:
        self._expected[node, step] = rows
        return node, step

    def _rows(self, origin: Origin) -> float:
        if origin in self._counted:
            return self._counted[origin]
        return self._expected[origin] if isinstance(origin, tuple) else self._estimates.rows(origin)

    def _few(self, origin: Origin) -> bool:
        return self._rows(origin) <= self._limits.gather_rows * self._shares

    def _flow(self, node: Node, wanted: Iterable[Column], whole_rows: float) -> Flow:
        """The node's rows, with at least those of its columns that are wanted."""
        needed = set(columns_of(node)).intersection(wanted)
        match node:
            case Scan(table=StandIn() as table):
                whole = table.rows <= whole_rows
                stored: Any = Stored(table.name.casefold(), whole)
                return Flow(Scan(stored, tuple(each for each in node.columns if each in needed)), not whole)
            case Filter():
                flow = self._flow(node.input, [*needed, *columns_in(node.predicate)], whole_rows)
                return replace(flow, node=Filter(flow.node, node.predicate))
            case Compute():
                return self._compute(node, needed, whole_rows)
            case Join():
                return self._join(node, needed, whole_rows)
            case Aggregate():
                return self._aggregate(node, needed, whole_rows)
            case Sort():
                return self._sort(node, needed, whole_rows)
            case UnionAll():
                return self._union(node, needed, whole_rows)
            case Shared():
                return self._read_shared(node, needed)
        return Flow(node, split=False)

    def _compute(self, node: Compute, needed: set[Column], whole_rows: float) -> Flow:
        definitions, needed = needed_definitions(node, needed)
        flow = self._flow(node.input, needed, whole_rows)
        hashed_by = flow.hashed_by + _renamed(flow.hashed_by, definitions)
        return replace(flow, node=Compute(flow.node, tuple(definitions)), hashed_by=hashed_by)

    def _join(self, node: Join, needed: set[Column], whole_rows: float) -> Flow:
        read = needed | set(columns_in(node.condition))
        left = self._flow(node.left, read, whole_rows)
        if node.kind is not JoinKind.FULL and self._strategy not in (BROADCAST, SHUFFLE):
            beside = self._limits.rows_read_whole(rows_scanned(node.left), self._shares)
            whole_rows = float("inf") if self._strategy == REPLICATE else max(whole_rows, beside)
        right = self._flow(node.right, read, whole_rows)
        if left.split or right.split:
            left, right = self._brought_together(node, left, right, read)
        kept = {JoinKind.INNER: left.hashed_by + right.hashed_by, JoinKind.FULL: ()}
        return Flow(
            replace(node, left=left.node, right=right.node),
            left.split or right.split,
            kept.get(node.kind, left.hashed_by),
            left.once or right.once,
        )

    def _brought_together(self, node: Join, left: Flow, right: Flow, read: set[Column]) -> tuple[Flow, Flow]:
        """Both sides, placed so that every matching pair meets on exactly one worker."""

        def everywhere(flow: Flow, origin: Node) -> Flow:
            return gather(flow, origin, read, ordered=False) if flow.split or flow.once else flow

        def cost_everywhere(flow: Flow, origin: Node) -> float:
            return self._rows(origin) * self._shares * flow.split

        inner, full = node.kind is JoinKind.INNER, node.kind is JoinKind.FULL
        send_right = cost_everywhere(right, node.right)
        send_left = cost_everywhere(left, node.left) if inner and right.split else float("inf")
        if keys := _shuffle_keys(node, left, right):
            moved = sum(
                self._rows(origin) * (own not in flow.hashed_by)
                for flow, origin, own in zip((left, right), (node.left, node.right), keys, strict=True)
            )
            # A small broadcast takes fewer tasks than any shuffle that moves a row.
            broadcast = min(send_right, send_left) - self._limits.gather_rows * self._shares
            cheaper = self._strategy != BROADCAST and (moved < broadcast or (not moved and right.split))
            if full or cheaper or self._strategy == SHUFFLE:
                return shuffle(left, node.left, read, keys[0]), shuffle(right, node.right, read, keys[1])
        if full:
            return everywhere(left, node.left), everywhere(right, node.right)
        if send_left < send_right or (inner and not left.split):
            return everywhere(left, node.left), right
        return left, everywhere(right, node.right)

    def _aggregate(self, origin: Aggregate, needed: set[Column], whole_rows: float) -> Flow:
        node = replace(origin, measures=tuple(each for each in origin.measures if each[0] in needed))
        keys = [key for _, key in node.keys]
        inputs = columns_in(*keys, *(measure.argument for _, measure in node.measures))
        flow = self._flow(node.input, inputs, whole_rows)
        if not flow.split or any(set(each) <= set(keys) for each in flow.hashed_by):
            return _grouped(flow, node)
        if keys or not distinct_arguments(node):
            return self._merged(flow, node, origin)
        node, zeros = with_zero_counts(node)
        flow = self._merged(flow, node, origin)
        return replace(flow, node=Compute(flow.node, zeros))

    def _merged(self, flow: Flow, node: Aggregate, origin: Aggregate) -> Flow:
        distinct = distinct_arguments(node)
        first, second = in_two_steps(node, distinct)
        flow, sent = _grouped(flow, first), columns_of(first)
        groups = self._estimates.rows(origin) * prod(map(self._estimates.distinct, distinct))
        partial = self._expect(
            origin, "partial", min(groups * self._shares, self._estimates.rows(node.input))
        )
        if self._few(partial) or not first.keys:
            return _grouped(gather(flow, partial, sent, ordered=False), second)
        if node.keys:
            return _grouped(shuffle(flow, partial, sent, tuple(key for _, key in second.keys)), second)
        if len(distinct) > 1:
            return replace(_grouped(gather(flow, partial, sent, ordered=False), second), once=True)
        # Once each value is on one worker only, the workers' distinct counts and sums add up.
        flow = shuffle(flow, partial, sent, tuple(column for column, _ in first.keys))
        first, second = in_two_steps(second, [])
        totals = self._expect(origin, "totals", self._shares)
        return _grouped(gather(_grouped(flow, first), totals, columns_of(first), ordered=False), second)

    def _sort(self, node: Sort, needed: set[Column], whole_rows: float) -> Flow:
        read = needed | set(columns_in(*(key.expression for key in node.keys)))
        flow, selects = self._flow(node.input, read, whole_rows), node.limit is not None or node.offset > 0
        if flow.split and not selects and node is not self._last:
            return flow  # SQL promises nothing about this order
        if flow.split and node.limit is not None:
            wanted = node.offset + node.limit
            best = self._expect(node, "best", min(wanted * self._shares, self._estimates.rows(node.input)))
            flow = gather(replace(flow, node=Sort(flow.node, node.keys, wanted)), best, read)
        elif flow.split:
            flow = gather(flow, node.input, read, ordered=not node.keys)
        return Flow(replace(node, input=flow.node), split=False, once=flow.once or selects)

    def _union(self, node: UnionAll, needed: set[Column], whole_rows: float) -> Flow:
        places = [place for place, column in enumerate(node.columns) if column in needed]
        values = [tuple(own[place] for place in places) for _, own in node.inputs]
        branches = [(branch, columns_in(*own)) for (branch, _), own in zip(node.inputs, values, strict=True)]
        flows = [self._flow(branch, read, whole_rows) for branch, read in branches]
        if split := any(flow.split for flow in flows):  # a branch that every worker ran would count too often
            flows = [
                flow if flow.split else shuffle(flow, branch, read, ())
                for flow, (branch, read) in zip(flows, branches, strict=True)
            ]
        inputs = tuple(zip((flow.node for flow in flows), values, strict=True))
        union = UnionAll(inputs, tuple(node.columns[place] for place in places))
        return Flow(union, split, once=any(flow.once for flow in flows))

    def _read_shared(self, node: Shared, needed: set[Column]) -> Flow:
        source = node.source
        if source not in self._shared:
            read = [theirs for each in self._readers if each.source is source for _, theirs in each.columns]
            flow = self._flow(source, read, self._whole_rows)
            # Readers may be in different stages. A scan is cheaper to repeat than to keep; a grouping is not.
            groups = flow.split and any(isinstance(each, Aggregate) for each in all_nodes(flow.node))
            self._shared[source] = repeatable(replace(flow, once=flow.once or groups), source, read)
        flow, columns = self._shared[source], tuple(each for each in node.columns if each[0] in needed)
        return Flow(Shared(flow.node, columns), flow.split, _renamed(flow.hashed_by, columns))


def _grouped(flow: Flow, node: Aggregate) -> Flow:
    """The aggregate of the rows that each task has. A sum of floats depends on the order of adding."""
    varies = any(sums_floats(measure) for _, measure in node.measures)
    hashed_by = _renamed(flow.hashed_by, node.keys)
    return Flow(replace(node, input=flow.node), flow.split, hashed_by, flow.once or varies)


def _renamed(hashed_by: tuple[Keys, ...], named: Iterable[tuple[Column, Expression]]) -> tuple[Keys, ...]:
    names = {value: column for column, value in named}
    return tuple(tuple(names[key] for key in keys) for keys in hashed_by if names.keys() >= set(keys))


def _shuffle_keys(node: Join, left: Flow, right: Flow) -> tuple[Keys, Keys] | None:
    """What to hash on each side: some keys by which a side is placed already, or else all of them."""
    keys, _ = join_keys(node.condition, set(columns_of(node.right)))
    to_right, to_left = {key.left: key.right for key in keys}, {key.right: key.left for key in keys}
    choices = [
        *(
            (own, tuple(map(to_right.__getitem__, own)))
            for own in left.hashed_by
            if to_right.keys() >= set(own)
        ),
        *(
            (tuple(map(to_left.__getitem__, own)), own)
            for own in right.hashed_by
            if to_left.keys() >= set(own)
        ),
        (tuple(key.left for key in keys), tuple(key.right for key in keys)),
    ]
    return (
        max(choices, key=lambda each: (each[0] in left.hashed_by) + (each[1] in right.hashed_by))
        if keys
        else None
    )
