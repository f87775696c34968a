"""A join: opens the left side's pipeline, builds a table of the right side, and probes it."""

from collections.abc import Callable, Iterable
from functools import partial
from math import prod

from smalti.engine.codegen.keys import join_coding, own_coding, with_nulls
from smalti.engine.codegen.pipeline import KeySets, Pipeline
from smalti.engine.plan.expressions import TRUE, Column, Expression, all_of, columns_in
from smalti.engine.plan.nodes import Join, JoinKind, Node, columns_of
from smalti.engine.plan.predicates import JoinKey, join_keys
from smalti.engine.runtime.buffers import buffer, resume
from smalti.engine.runtime.filtering import filter_rows
from smalti.engine.runtime.host_calls import settle
from smalti.engine.runtime.join_build import JoinTable, build_table, most_bits
from smalti.engine.runtime.join_probe import Probe, probe_table
from smalti.engine.runtime.run import Run
from smalti.engine.types import Kind

Produce = Callable[[Node, Iterable[Column], KeySets], Pipeline]

_WORTH_PASSING = 0.5  # a key set that keeps more is not passed to another input


def join(run: Run, node: Join, needed: set[Column], wanted: KeySets, produce: Produce) -> Pipeline:
    inner, right = node.kind is JoinKind.INNER, set(columns_of(node.right))
    keys, others = join_keys(node.condition, right)
    read = needed | set(columns_in(node.condition))
    kept = read.intersection(columns_of(node.left))
    probe = settle(run, produce(node.left, kept, wanted), [key.left for key in keys], kept)
    probe, passed = _keys_to_pass(run, probe, node.right, keys, kept)
    build = produce(node.right, read, passed | (wanted if inner else {}))
    build = settle(run, build, [key.right for key in keys], read & right)

    # A part of the key that already tells rows apart makes the smaller table.
    if (unique := build.unique_on(key.right for key in keys)) is not None:
        others = [key.predicate for key in keys if key.right not in unique] + others
        keys = [key for key in keys if key.right in unique]
    same = _equal_to_probe(keys) if inner else {}
    payload = ((needed | set(columns_in(*others))) & right) - same.keys()
    only_presence = not others and node.kind in (JoinKind.SEMI, JoinKind.ANTI, JoinKind.MARK)
    table = _build(run, probe, build, keys, None if only_presence else payload)

    lefts, residual = [key.left for key in keys], TRUE if inner else all_of(others)
    how = Probe(node.kind, lefts, residual, node.mark, run.estimates.matches(table.rows, keys))
    probe = probe_table(run, probe, table, how, kept)
    for column, left in same.items():
        probe.define(column, partial(probe.value, left))
    match lefts:
        case [Column() as column] if table.keys and node.kind in (JoinKind.INNER, JoinKind.SEMI):
            probe.key_sets[column] = table.keys
    return filter_rows(run, probe, all_of(others), needed) if inner else probe


def _equal_to_probe(keys: list[JoinKey]) -> dict[Column, Expression]:
    """The build side's key columns that need not be stored. Equal floats may differ in the sign of zero."""
    return {
        key.right: key.left
        for key in keys
        if isinstance(key.right, Column)
        and key.left.type == key.right.type
        and key.right.type.kind is not Kind.FLOAT
    }


def _build(
    run: Run, probe: Pipeline, build: Pipeline, keys: list[JoinKey], payload: set[Column] | None
) -> JoinTable:
    bits = most_bits(run, probe.source_rows + build.source_rows)
    codings = [
        with_nulls(join_coding(own_coding(probe, key.left), build, key.right, bits), key.nulls_match)
        for key in keys
    ]
    distinct = prod(max(map(run.estimates.distinct, (key.left, key.right))) for key in keys)
    table = JoinTable(tuple(codings), build.name, distinct)
    build_table(run, build, [key.right for key in keys], table, payload, bits)
    return table


def _keys_to_pass(
    run: Run, probe: Pipeline, right: Node, keys: list[JoinKey], kept: set[Column]
) -> tuple[Pipeline, KeySets]:
    """Key sets for the build side, whose rows outside them could match nothing."""
    pairs = [
        (key.left, key.right)
        for key in keys
        if not key.nulls_match and isinstance(key.left, Column) and isinstance(key.right, Column)
    ]
    known = {theirs: probe.key_sets[ours] for ours, theirs in pairs if ours in probe.key_sets}
    known = {column: key_set for column, key_set in known.items() if key_set.share < _WORTH_PASSING}
    build_rows = run.estimates.rows(right) * prod(key_set.share for key_set in known.values())
    if not pairs or build_rows < run.tuning.reduce_build_rows:
        return probe, known

    # A few probing rows against a large input that is no plain dimension: stop, and find their keys first.
    ours, theirs = pairs[0]
    packed, distinct = run.estimates.packed(theirs), run.estimates.distinct(theirs)
    keys_left = distinct * (known[theirs].share if theirs in known else 1)
    if probe.expected_rows * 4 > min(keys_left, build_rows) or (packed and packed.unique):
        return probe, known
    coding = with_nulls(packed.coding if packed and packed.comparable else own_coding(probe, ours), False)
    bits = most_bits(run, probe.source_rows + int(build_rows))
    if not coding.coded or coding.codes > bits or probe.value(ours).domain.wide:
        return probe, known
    relation, table = buffer(run, probe, kept), JoinTable((coding,), probe.name, distinct)
    build_table(run, Pipeline.over_relation(relation), [ours], table, None, bits)
    assert table.keys is not None
    probe = resume(probe, relation)
    probe.key_sets[ours] = table.keys
    return probe, known | {theirs: table.keys}
