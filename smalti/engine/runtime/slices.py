"""Finds the distinct short slices of a text column on the device, since they often repeat."""

from typing import TypeGuard

import numpy as np

from smalti.engine.codegen.fields import Field, FieldWriter, Relation
from smalti.engine.codegen.keys import Part
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.scalar import views
from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.plan.expressions import Call, Column, Expression, Literal, Op
from smalti.engine.runtime.buffers import Buffering
from smalti.engine.runtime.hash_index import HashIndex
from smalti.engine.runtime.launching import Arguments
from smalti.engine.runtime.run import Run
from smalti.engine.storage import compute as pc
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT, Kind
from smalti.operators.scalar.text import END, key_word

_WORD_BYTES = 7
_MOST_WORDS = 4
_SAMPLED_TEXTS = 2**12


def is_plain_literal(expression: Expression) -> TypeGuard[Literal]:
    """Whether the host can take it as an Arrow scalar."""
    return (
        isinstance(expression, Literal)
        and expression.type.kind in (Kind.TEXT, Kind.INTEGER)
        and expression.type.bits < 128
    )


def _span(call: Call) -> tuple[int, int] | None:
    """The bounds of a slice at constant positions."""
    if call.op not in (Op.LEFT, Op.RIGHT, Op.SUBSTRING):
        return None
    positions = [each.value for each in call.arguments[1:] if is_plain_literal(each)]
    if len(positions) < len(call.arguments) - 1 or None in positions:
        return None
    return views.span_function(call)(*positions)


def _key_words(source: views.View, first: int, stop: int) -> int:
    characters = -first if first < 0 else stop - first if stop >= 0 else END
    most_bytes = min(source.statistics.longest, characters * (1 if source.statistics.ascii else 4))
    return max(1, -(-most_bytes // _WORD_BYTES))


def distinct_slices(run: Run, pipeline: Pipeline, call: Call) -> int:
    """About how many distinct results a call has, if it is a short slice that repeats much. Otherwise 0."""
    span = _span(call)
    if span is None or pipeline.expected_rows < run.tuning.host_sort_rows:
        return 0
    source = views.view_of(pipeline.writer, pipeline.value(call.arguments[0]))
    if _key_words(source, *span) > _MOST_WORDS:
        return 0
    texts = source.source.texts
    sample = texts.take(np.arange(0, len(texts), -(-len(texts) // _SAMPLED_TEXTS)))
    distinct = pc.count_distinct(pc.utf8_slice_codeunits(sample, *span)).as_py()
    return distinct if distinct <= run.tuning.repeating_texts * len(sample) else 0


def buffer_with_slots(
    run: Run, pipeline: Pipeline, call: Call, keep: list[Column], distinct: int
) -> tuple[Relation, Column, Field]:
    """The rows, their column of slots, and for each slot a text that has its slice."""
    writer, (text, *positions), span = pipeline.writer, map(pipeline.value, call.arguments), _span(call)
    assert span is not None
    source = views.view_of(writer, text)
    sliced = views.derive(writer, call, source, positions).code
    key = [
        Part(writer.let("word", writer.call(key_word, sliced, number)), 2**59)
        for number in range(_key_words(source, *span))
    ]
    index = HashIndex(min(2 * distinct, int(pipeline.expected_rows)), pipeline.most_rows)
    found, is_new = index.insert(pipeline, key, "slice")
    with writer.block(f"if {is_new}"):
        example = FieldWriter(writer, "example", text.when(ALWAYS), found)
    slot = Column("slot", BIGINT)
    domain = Domain(BIGINT, 0, 2 * pipeline.most_rows + 1)
    pipeline.define_as(slot, Value(writer.let("slot", f"max({found}, 0)"), domain).when(text.valid))
    buffering = Buffering(run, pipeline, [*keep, *pipeline.computed.values(), slot])
    undo = run.checkpoint()
    while True:
        bound: Arguments = {}
        replayed: Arguments = {}
        index.allocate(run, bound, replayed)
        examples = example.allocate(index.slots, run.zeros, bound)
        relation = buffering.fill(bound, replayed=replayed)
        if not index.grew(run):
            return relation, slot, examples
        undo()
