"""Functions that make new texts. A pipeline stops for them, and goes on with their results as a column."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from smalti.engine.codegen.fields import Field, Relation
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.scalar import NeedsHost, evaluate_on_host
from smalti.engine.plan.describe import describe
from smalti.engine.plan.expressions import Call, Column, Expression, Literal, columns_in, walk
from smalti.engine.runtime.arrow import converter
from smalti.engine.runtime.buffers import buffer, resume
from smalti.engine.runtime.run import Report, Run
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
    fields = {argument: relation.fields[column].rows(0, relation.rows) for argument, column in inputs.items()}

    def evaluate() -> pa.Array:
        arguments = [
            _fetch(run, fields[each], each) if each in fields else _scalar(each) for each in call.arguments
        ]
        return evaluate_on_host(call, arguments)

    run.reports.append(Report(f"on the host: {describe(call)}"))
    run.repeatable &= not run.rounding_varies
    with run.timing(run.reports[-1]):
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


def _fetch(run: Run, field: Field, argument: Expression) -> pa.Array:
    valid = None if field.valid is None else run.device.to_host(field.valid)
    return converter(field.domain, argument.type, large_text=True)(
        run.device.to_host(field.values), valid, slice(None)
    )


def _store(run: Run, relation: Relation, call: Call, evaluate: Callable[[], pa.Array]) -> Field:
    pieces, domain = common_numbering(
        read_pieces(evaluate(), call.type) if relation.rows and not run.dry else [], call.type
    )
    field = Field.allocate(domain, max(1, relation.rows), run.empty)
    dictionary = domain.dictionary

    def upload(pieces: list[Piece]) -> None:
        (piece,) = pieces
        values = piece.numbers()
        run.device.copy(field.values, as_words(values, wide=True).ravel() if domain.wide else values)
        if field.valid is not None:
            run.device.copy(field.valid, piece.valid)

    def again() -> None:
        # The same values come, perhaps in another order: texts must get the codes that they had before.
        if dictionary is None:
            upload(read_pieces(evaluate(), call.type))
        else:
            upload(read_pieces(pc.index_in(evaluate(), dictionary.texts), INTEGER))

    if pieces:
        run.repeatable &= dictionary is None or dictionary.ordered
        run.step(partial(upload, pieces), replayed=again)
    return field
