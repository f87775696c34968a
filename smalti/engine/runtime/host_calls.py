"""Functions that make new texts. A pipeline stops for them, and goes on with their results as a column."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.fields import Field, least_words
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.scalar import NeedsHost, evaluate_on_host
from smalti.engine.codegen.value import Value
from smalti.engine.devices.spread import Spread, each
from smalti.engine.plan.describe import describe
from smalti.engine.plan.expressions import Call, Column, Expression, Literal, columns_in, walk
from smalti.engine.runtime.arrow import to_arrow
from smalti.engine.runtime.buffers import buffer, resume
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.slices import buffer_with_slots, distinct_slices, is_plain_literal
from smalti.engine.storage import compute as pc
from smalti.engine.storage.pieces import Piece, as_words, common_numbering, read_pieces
from smalti.engine.types import INTEGER, Kind


def settle(
    run: Run, pipeline: Pipeline, expressions: Iterable[Expression], keep: Iterable[Column]
) -> Pipeline:
    """A pipeline, perhaps a later one with only the columns to `keep`, that can evaluate the expressions."""
    expressions = list(expressions)
    keep = [*keep, *columns_in(*expressions)]
    for expression in expressions:
        while isinstance(expression, Call) and any(part.type.kind is Kind.TEXT for part in walk(expression)):
            try:
                pipeline.value(expression)
                break
            except NeedsHost as need:
                pipeline = _call_on_host(run, pipeline, need.call, keep)
    return pipeline


def _call_on_host(run: Run, pipeline: Pipeline, call: Call, keep: list[Column]) -> Pipeline:
    pipeline = settle(run, pipeline, call.arguments, keep)
    if distinct := distinct_slices(run, pipeline, call):
        return _call_on_distinct(run, pipeline, call, keep, distinct)
    inputs = {each: Column("argument", each.type) for each in call.arguments if not is_plain_literal(each)}
    for argument, column in inputs.items():
        pipeline.define_as(column, pipeline.value(argument))
    relation = buffer(run, pipeline, [*keep, *inputs.values()])
    fields = {argument: relation.fields[column] for argument, column in inputs.items()}
    field, result = _evaluate(run, call, fields, relation.counts), Column(str(call.op), call.type)
    resumed = resume(pipeline, replace(relation, fields={**relation.fields, result: field}))
    resumed.computed[call] = result
    return resumed


def _call_on_distinct(
    run: Run, pipeline: Pipeline, call: Call, keep: list[Column], distinct: int
) -> Pipeline:
    """Only one text for each distinct slice goes to the host. The rows find their results by slot."""
    relation, slot, examples = buffer_with_slots(run, pipeline, call, keep, distinct)
    field = _evaluate(run, call, {call.arguments[0]: examples}, each(len, examples.values))
    resumed, result = resume(pipeline, relation), Column(str(call.op), call.type)

    def read() -> Value:
        place = resumed.value(slot)
        return field.read(resumed.writer, result.name, place.code).when(place.valid)

    resumed.define(result, read)
    resumed.computed[call] = result
    return resumed


def _evaluate(run: Run, call: Call, fields: dict[Expression, Field], counts: Spread) -> Field:
    def evaluate(index: int) -> pa.Array:
        arguments = [
            _fetch(run, fields[each], index, each) if each in fields else _scalar(each)
            for each in call.arguments
        ]
        return evaluate_on_host(call, arguments)

    run.report(f"on the host: {describe(call)}")
    run.repeatable &= not run.rounding_varies
    return _store(run, counts, call, evaluate)


def _scalar(literal: Expression) -> pa.Scalar:
    assert isinstance(literal, Literal)
    return pa.scalar(
        literal.value, pa.large_string() if literal.type.kind is Kind.TEXT else literal.type.to_arrow()
    )


def _fetch(run: Run, field: Field, index: int, argument: Expression) -> pa.Array:
    values, *valid = (run.devices[index].to_host(arrays[index]) for arrays in field.arrays)
    array = to_arrow(field.domain, argument.type, values, *valid)
    return array.cast(pa.large_string()) if argument.type.kind is Kind.TEXT else array


def _store(run: Run, counts: Spread, call: Call, evaluate: Callable[[int], pa.Array]) -> Field:
    busy = [index for index, count in enumerate(counts) if count and not run.dry]
    run.synchronise()
    pieces, domain = common_numbering(
        [read_pieces(evaluate(index), call.type)[0] for index in busy], call.type
    )
    field, dictionary = Field.allocate(domain, counts, run.empty_buffer), domain.dictionary

    def upload(pieces: list[Piece]) -> None:
        for index, piece in zip(busy, pieces, strict=True):
            values = as_words(piece.numbers(), wide=True).ravel() if domain.wide else piece.numbers()
            if piece.valid is not None and not piece.valid.any() and not domain.floating:
                values = np.resize(least_words(domain), len(values))  # even NULLs must lie within the domain
            valid = np.ones(len(piece), bool) if piece.valid is None else piece.valid
            with run.devices[index].active():
                for arrays, host in zip(field.arrays, (values, valid), strict=False):
                    run.devices[index].copy(arrays[index], np.ascontiguousarray(host, arrays[index].dtype))

    def again() -> None:
        # The same values come, perhaps in another order: texts must get the codes that they had before.
        results: Iterable[pa.Array] = map(evaluate, busy)
        if dictionary is not None:
            results = (pc.index_in(texts, dictionary.texts) for texts in results)
        upload([read_pieces(each, call.type if dictionary is None else INTEGER)[0] for each in results])

    run.repeatable &= dictionary is None or dictionary.ordered
    run.barrier(partial(upload, pieces), replayed=again)
    return field
