"""Passes the keys that a probe side has to its build side, whose other rows could match nothing."""

from math import prod

from smalti.engine.codegen.fields import Relation
from smalti.engine.codegen.keys import own_coding, with_nulls
from smalti.engine.codegen.pipeline import KeySets, Pipeline
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Node
from smalti.engine.plan.predicates import JoinKey
from smalti.engine.runtime.buffers import buffer, resume
from smalti.engine.runtime.exchange import broadcast
from smalti.engine.runtime.join_build import JoinTable, build_table, most_bits
from smalti.engine.runtime.run import Run

_WORTH_PASSING = 0.5  # a key set that keeps more is not passed to another input


def keys_to_pass(
    run: Run, probe: Pipeline, right: Node, keys: list[JoinKey], kept: set[Column]
) -> tuple[Pipeline, KeySets]:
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
    keys_only = broadcast(run, Relation(relation.counts, {ours: relation.fields[ours]}))
    build_table(run, Pipeline.over_relation(keys_only, probe.name), [ours], table, None, bits)
    assert table.keys is not None
    probe = resume(probe, relation)
    probe.key_sets[ours] = table.keys
    return probe, known | {theirs: table.keys}
