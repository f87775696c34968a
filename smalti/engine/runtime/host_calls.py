"""Functions that make new texts. A pipeline stops for them, and goes on with their results as a column."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smalti.engine.codegen.fields import Field, Relation, least_words
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.scalar import NeedsHost, evaluate_on_host
from smalti.engine.plan.describe import describe
from smalti.engine.plan.expressions import Call, Column, Expression, Literal, columns_in, walk
from smalti.engine.runtime.arrow import converter
from smalti.engine.runtime.buffers import buffer, resume
from smalti.engine.runtime.run import Run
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
    inputs = {each: Column("argument", each.type) for each in call.arguments if not _is_plain_literal(each)}
    for argument, column in inputs.items():
        pipeline.define_as(column, pipeline.value(argument))
    relation = buffer(run, pipeline, [*keep, *inputs.values()])
    fields = {argument: relation.fields[column] for argument, column in inputs.items()}

    def evaluate(index: int) -> pa.Array:
        arguments = [
            _fetch(run, fields[each], index, each) if each in fields else _scalar(each)
            for each in call.arguments
        ]
        return evaluate_on_host(call, arguments)

    run.report(f"on the host: {describe(call)}")
    run.repeatable &= not run.rounding_varies
    field = _store(run, relation, call, evaluate)
    result = Column(str(call.op), call.type)
    resumed = resume(pipeline, replace(relation, fields={**relation.fields, result: field}))
    resumed.computed[call] = result
    return resumed


def _is_plain_literal(expression: Expression) -> bool:
    return (
        isinstance(expression, Literal)
        and expression.type.kind in (Kind.TEXT, Kind.INTEGER)
        and expression.type.bits < 128
    )


def _scalar(literal: Expression) -> pa.Scalar:
    assert isinstance(literal, Literal)
    return pa.scalar(
        literal.value, pa.large_string() if literal.type.kind is Kind.TEXT else literal.type.to_arrow()
    )


def _fetch(run: Run, field: Field, index: int, argument: Expression) -> pa.Array:
    values, *valid = (run.devices[index].to_host(arrays[index]) for arrays in field.arrays)
    return converter(field.domain, argument.type, large_text=True)(
        values, valid[0] if valid else None, slice(None)
    )


def _store(run: Run, relation: Relation, call: Call, evaluate: Callable[[int], pa.Array]) -> Field:
    busy = [index for index, count in enumerate(relation.counts) if count and not run.dry]
    run.synchronise()
    pieces, domain = common_numbering(
        [read_pieces(evaluate(index), call.type)[0] for index in busy], call.type
    )
    field, dictionary = Field.allocate(domain, relation.counts, run.empty_buffer), domain.dictionary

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
