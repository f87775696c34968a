"""A join: opens the left side's pipeline, builds a table of the right side, and probes it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from smalti.engine.codegen.fields import field_bytes
from smalti.engine.codegen.keys import as_tuple, join_coding, own_coding, with_nulls
from smalti.engine.codegen.pipeline import KeySets, Pipeline
from smalti.engine.plan.expressions import TRUE, Column, Expression, all_of, columns_in
from smalti.engine.plan.nodes import Join, JoinKind, Node, columns_of
from smalti.engine.plan.predicates import JoinKey, join_keys
from smalti.engine.runtime.buffers import buffer, in_order_of_making, resume
from smalti.engine.runtime.exchange import Shuffle, broadcast, concatenate, in_passes
from smalti.engine.runtime.filtering import filter_rows
from smalti.engine.runtime.host_calls import settle
from smalti.engine.runtime.join_build import JoinTable, build_table, most_bits, packed_key
from smalti.engine.runtime.join_probe import Probe, probe_table
from smalti.engine.runtime.key_passing import keys_to_pass
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.strategies import (
    COPARTITION,
    REPLICATE,
    SHUFFLE,
    choose_strategy,
    keep_own_range,
    key_ranges,
)
from smalti.engine.storage.packed import Coding
from smalti.engine.types import Kind
from smalti.operators.block.partition import destination_by_hash, destination_by_range

Produce = Callable[[Node, Iterable[Column], KeySets, bool], Pipeline]

_PASSES_FOR_SPEED = 64  # more would cost more to plan than they gain
_FETCH_BYTES = 32  # what reading one value from afar moves


@dataclass(frozen=True)
class _Match:
    """What is settled about a join once both sides are open."""

    node: Join
    keys: list[JoinKey]
    codings: tuple[Coding, ...]
    others: list[Expression]  # the rest of the condition
    left: set[Column]  # the columns of each side that are read by the join or after it
    right: set[Column]
    needed: set[Column]  # after the join, and after an inner join's `others`
    distinct: float


def join(
    run: Run, node: Join, needed: set[Column], wanted: KeySets, everywhere: bool, produce: Produce
) -> Pipeline:
    inner, on_right = node.kind is JoinKind.INNER, set(columns_of(node.right))
    keys, others = join_keys(node.condition, on_right)
    read = needed | set(columns_in(node.condition))
    left, right, free_inputs = read.intersection(columns_of(node.left)), read & on_right, run.table_mark()
    probe = settle(run, produce(node.left, left, wanted, everywhere), [key.left for key in keys], left)
    probe, passed = keys_to_pass(run, probe, node.right, keys, left)
    passes = run.passes(node) if keys else 1
    strategy = (
        SHUFFLE if passes > 1 and not probe.replicated else choose_strategy(run, probe, node.right, keys)
    )
    build = produce(
        node.right, right, passed | (wanted if inner else {}), strategy in (REPLICATE, COPARTITION)
    )
    build = settle(run, build, [key.right for key in keys], right)
    ranges = key_ranges(run, probe, keys) if strategy == COPARTITION else None

    # A part of the key that already tells rows apart makes the smaller table.
    if (unique := build.unique_on(key.right for key in keys)) is not None:
        others = [key.predicate for key in keys if key.right not in unique] + others
        keys = [key for key in keys if key.right in unique]
        build.keys.append(frozenset(columns_in(*unique)))
    bits = most_bits(run, probe.source_rows + build.source_rows)
    codings = [
        with_nulls(join_coding(own_coding(probe, key.left), build, key.right, bits), key.nulls_match)
        for key in keys
    ]
    distinct = prod(max(map(run.estimates.distinct, (key.left, key.right))) for key in keys)
    needed_here = needed | set(columns_in(*others)) if inner else needed
    match = _Match(node, keys, tuple(codings), others, left, right, needed_here, distinct)

    only_hashed = (
        not all(coding.coded for coding in codings) or prod(coding.codes for coding in codings) > bits
    )
    vast = only_hashed and build.expected_rows * build.busiest >= run.tuning.partitioned_keys
    if keys and vast and (len(run.devices) == 1 or strategy == SHUFFLE):
        passes = max(passes, min(_PASSES_FOR_SPEED, run.most_passes))
    shuffles = bool(keys) and (passes > 1 or strategy == SHUFFLE)
    if len(run.devices) > 1 and not build.replicated and (probe.replicated or not shuffles):
        build.position = None
        build = resume(build, broadcast(run, buffer(run, build, right)))
    if shuffles:
        probe = _join_parts(run, probe, build, match, passes, free_inputs)
    else:
        partial_table = bool(ranges and keep_own_range(build, *ranges))
        with run.splittable(node if keys else None):
            table = _build(run, build, match, bits)
        probe = _probe(run, probe, table, match)
        if (
            table.keys
            and len(keys) == 1
            and isinstance(keys[0].left, Column)
            and not partial_table
            and node.kind in (JoinKind.INNER, JoinKind.SEMI)
        ):
            probe.key_sets[keys[0].left] = table.keys
    return filter_rows(run, probe, all_of(others), needed) if inner else probe


def _equal_to_probe(match: _Match) -> dict[Column, Expression]:
    """The build side's key columns that need not be stored. Equal floats may differ in the sign of zero."""
    keys = match.keys if match.node.kind is JoinKind.INNER else []
    return {
        key.right: key.left
        for key in keys
        if isinstance(key.right, Column)
        and key.left.type == key.right.type
        and key.right.type.kind is not Kind.FLOAT
    }


def _build(run: Run, build: Pipeline, match: _Match, bits: int) -> JoinTable:
    payload = ((match.needed | set(columns_in(*match.others))) & match.right) - _equal_to_probe(match).keys()
    only_presence = not match.others and match.node.kind in (JoinKind.SEMI, JoinKind.ANTI, JoinKind.MARK)
    table = JoinTable(match.codings, build.name, match.distinct)
    build_table(
        run, build, [key.right for key in match.keys], table, None if only_presence else payload, bits
    )
    return table


def _probe(run: Run, probe: Pipeline, table: JoinTable, match: _Match, parts: int = 1) -> Pipeline:
    node = match.node
    residual = TRUE if node.kind is JoinKind.INNER else all_of(match.others)
    matches = run.estimates.matches(table.rows * parts, match.keys)
    how = Probe(node.kind, [key.left for key in match.keys], residual, node.mark, matches)
    probe = probe_table(run, probe, table, how, match.left)
    for column, left in _equal_to_probe(match).items():
        probe.define(column, partial(probe.value, left))
    return probe


def _join_parts(
    run: Run, probe: Pipeline, build: Pipeline, match: _Match, passes: int, free_inputs: Callable[[], None]
) -> Pipeline:
    """Split both sides by key, so that each device and pass joins one part."""
    node, lefts = match.node, [key.left for key in match.keys]
    parts = passes * (1 if probe.replicated else len(run.devices))
    packed = probe.scan.staged(lefts[0]) if probe.scan and len(lefts) == 1 else None
    # If the probing table is stored in key order, splitting by range leaves most of its rows where they are.
    by_range = bool(
        passes == 1 and packed and match.codings[0].coded and _in_key_order(packed.segment_bounds)
    )
    late = _read_late(run, probe, match)
    carried = match.left - late | ({probe.row_id} if late else set())
    builds = _shuffle(
        run, build, [key.right for key in match.keys], match, match.right, passes, by_range, True
    )
    drops_unmatched = node.kind in (JoinKind.INNER, JoinKind.SEMI)
    probes = _shuffle(run, probe, lefts, match, carried, passes, by_range, drops_unmatched)
    free_inputs()
    match = replace(match, distinct=match.distinct / parts)

    def join_part(turn: int) -> Pipeline:
        with run.splittable(node, in_pass=passes > 1):
            part = resume(build, builds.part(turn))
            table = _build(run, part, match, most_bits(run, part.source_rows))
            part = resume(probe, probes.part(turn))
        if late and probe.scan:
            part.read_by_row_id(probe.scan.table, in_order_of_making(late), probe.row_id)
        return _probe(run, part, table, match, parts)

    if passes == 1:
        return join_part(0)
    outputs = match.needed.intersection(columns_of(node))
    return resume(
        probe, concatenate(run, [buffer(run, join_part(turn), outputs) for turn in in_passes(run, passes)])
    )


def _in_key_order(bounds: np.ndarray) -> bool:
    return len(bounds) > 1 and bool((bounds[1:, 0] >= bounds[:-1, 1]).all())


def _read_late(run: Run, probe: Pipeline, match: _Match) -> set[Column]:
    """The stored columns to leave behind, if sending a row id and reading them for the matches moves less."""
    if not probe.scan or match.node.kind not in (JoinKind.INNER, JoinKind.SEMI):
        return set()
    stored = match.left.intersection(probe.scan.columns).difference(
        columns_in(*(key.left for key in match.keys))
    )
    values = sum(field_bytes(probe.scan.columns[column].domain) for column in stored)
    matched = min(1, run.estimates.matches(run.estimates.rows(match.node.right), match.keys))
    row_ids = field_bytes(probe.value(probe.row_id).domain) + matched * _FETCH_BYTES * len(stored)
    return stored if stored and row_ids < values * run.tuning.late_reading else set()


def _shuffle(
    run: Run,
    pipeline: Pipeline,
    keys: list[Expression],
    match: _Match,
    columns: set[Column],
    passes: int,
    by_range: bool,
    only_matchable: bool,
) -> Shuffle:
    writer = pipeline.writer
    words, inside = packed_key(pipeline, keys, match.codings)
    if only_matchable:
        pipeline.require(inside)
    if not by_range:
        return Shuffle(
            run,
            pipeline,
            columns,
            passes,
            lambda count: writer.call(destination_by_hash, as_tuple(words), count),
        )
    parts = passes * (1 if pipeline.replicated else len(run.devices))
    splitters = writer.table(
        "splitters", np.array([words[0].size * part // parts for part in range(1, parts + 1)])
    )
    return Shuffle(
        run,
        pipeline,
        columns,
        passes,
        lambda count: writer.call(destination_by_range, words[0].code, splitters, count),
    )
