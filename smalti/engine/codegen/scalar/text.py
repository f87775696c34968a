"""Decides where each operation on text runs.

1. On codes: tests against literals in an ordered dictionary, and any function of one column with a small
   dictionary, which is applied to the dictionary now.
2. On bytes in place (see `views`): comparisons, searches and lengths, and the slices that feed them.
3. On the host, for the rows that get that far: the rest.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.scalar import comparisons, views
from smalti.engine.codegen.scalar.domains import (
    common_domain,
    convert,
    dictionary_of,
    look_up,
    ordered,
    translate,
)
from smalti.engine.codegen.scalar.held import array_of, held_values
from smalti.engine.codegen.scalar.host import attempt_on_host, failure_message
from smalti.engine.codegen.scalar.values import (
    NEVER,
    all_true,
    constant,
    define,
    literal_of,
    require,
    retyped,
    valid_where,
    with_validity,
)
from smalti.engine.codegen.scalar.views import View, known_text, view_of
from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Call, Op
from smalti.engine.storage.dictionary import Dictionary
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT, BOOLEAN, Kind, SqlType
from smalti.operators.scalar.wide import split_words

if TYPE_CHECKING:
    from smalti.engine.codegen.scalar.lowering import Lowering

Operand = Value | View

VIEWS = {Op.SUBSTRING, Op.LEFT, Op.RIGHT, Op.LTRIM, Op.RTRIM, *views.CASES}
_NO_CODE = -1


def _has_cheap_order(value: Value) -> bool:
    return dictionary_of(value).ordered or dictionary_of(value).small


def compare(writer: KernelWriter, op: Op, a: Operand, b: Operand) -> Value:
    left, right = known_text(a), known_text(b)
    if left is not None and right is not None:
        return constant(writer, comparisons.OPERATORS[op][1](left, right), BOOLEAN)
    if isinstance(a, Value) and isinstance(b, Value):
        if right is not None and _has_cheap_order(a):
            return _compare_with_literal(writer, op, a, right, literal_first=False)
        if left is not None and _has_cheap_order(b):
            return _compare_with_literal(writer, op, b, left, literal_first=True)
        if dictionary_of(a) is dictionary_of(b) and _has_cheap_order(a):
            return comparisons.compare(writer, op, _code(ordered(writer, a)), _code(ordered(writer, b)))
        if dictionary_of(a).small and dictionary_of(b).small:
            domain = common_domain([a.domain, b.domain])
            return comparisons.compare(writer, op, *(_code(convert(writer, each, domain)) for each in (a, b)))
    return views.compare(writer, op, view_of(writer, a), view_of(writer, b))


def _code(value: Value) -> Value:
    return Value(value.code, Domain(BIGINT, value.domain.low, value.domain.high))


def _code_of(dictionary: Dictionary, literal: str) -> int:
    first, after = dictionary.span(literal)
    return first if first < after else _NO_CODE


def _compare_with_literal(
    writer: KernelWriter, op: Op, value: Value, literal: str, literal_first: bool
) -> Value:
    value = ordered(writer, value)
    if op in (Op.EQUAL, Op.NOT_EQUAL):
        bound = _code_of(dictionary_of(value), literal)
    else:
        first, after = dictionary_of(value).span(literal)
        bound = after - 1 if (op is Op.LESS) == literal_first else first
    sides = [_code(value), constant(writer, bound, BIGINT)]
    return comparisons.compare(writer, op, *(reversed(sides) if literal_first else sides))


def is_member(writer: KernelWriter, operand: Operand, members: list[str]) -> Value:
    if isinstance(operand, View) or not _has_cheap_order(operand):
        return views.is_member(writer, view_of(writer, operand), members)
    value = ordered(writer, operand)
    return comparisons.is_member(
        writer, _code(value), [_code_of(dictionary_of(value), each) for each in members]
    )


def view_or_value(lowering: "Lowering", call: Call) -> Operand:
    """A call in `VIEWS`, for a consumer that does not need it as a code."""
    writer, source = lowering.writer, lowering.operand(call.arguments[0])
    others = [lowering.value(argument) for argument in call.arguments[1:]]
    if (result := _on_dictionary(writer, call, [source, *others])) is not None:
        return result
    view = view_of(writer, source)
    if call.op in views.CASES and not view.statistics.ascii:
        return lowering.from_host(call)
    return views.derive(writer, call, view, others)


def function(lowering: "Lowering", call: Call) -> Value:
    """A function or cast that takes or gives text."""
    writer = lowering.writer
    operands = list(map(lowering.operand if call.op in views.RULES else lowering.value, call.arguments))
    is_cast = call.op in (Op.CAST, Op.TRY_CAST)
    if is_cast and call.type.kind is call.arguments[0].type.kind:
        return lowering.value(call.arguments[0])
    if (result := _on_dictionary(writer, call, operands)) is not None:
        return result
    valid = all_true(writer, "valid", *(operand.valid for operand in operands))
    if call.op in views.RULES:
        with writer.guarded(valid):
            result = views.RULES[call.op](writer, call, view_of(writer, operands[0]), *operands[1:])
        return valid_where(writer, result, valid)
    if call.op is Op.CAST and call.type.kind is not Kind.TEXT and writer.is_guarded:
        # The host sees every row, so the kernel has to decide which failures count.
        attempt = lowering.value(replace(call, op=Op.TRY_CAST))
        with writer.guarded(valid):
            require(writer, attempt.valid, failure_message(call))
        return attempt
    return lowering.from_host(call)


def _on_dictionary(writer: KernelWriter, call: Call, operands: list[Operand]) -> Value | None:
    """The result of a call on constants and at most one small dictionary. None for any other call."""
    if any(operand.valid == NEVER for operand in operands):
        return constant(writer, None, call.type)
    values = [operand for operand in operands if isinstance(operand, Value)]
    varying = list(dict.fromkeys(value for value in values if literal_of(value) is None))
    if len(values) < len(operands) or len(varying) > 1:
        return None
    if varying and not (varying[0].domain.dictionary is not None and dictionary_of(varying[0]).small):
        return None
    results = attempt_on_host(call, [_on_host(value) for value in values])
    index = varying[0] if varying else constant(writer, 0, BIGINT)
    result = _tabulated(writer, results, index.when(ALWAYS), call.type)
    if call.op is not Op.TRY_CAST:
        with writer.guarded(index.valid):
            require(writer, result.valid, failure_message(call, known_text(values[0])))
        result = with_validity(result, ALWAYS)
    return valid_where(writer, result, index.valid)


def _on_host(value: Value) -> pa.Array | pa.Scalar:
    literal = literal_of(value)
    return dictionary_of(value).texts if literal is None else array_of([literal.value], literal.type)[0]


def _tabulated(writer: KernelWriter, results: pa.Array, index: Value, type: SqlType) -> Value:
    """The value `results[index]`."""
    if index.domain.size == 1 or results.null_count == len(results):
        return constant(writer, held_values(results.slice(index.domain.low, 1))[0], type)
    valid = ALWAYS
    if results.null_count:
        valid = look_up(
            writer, "valid", results.is_valid().to_numpy(zero_copy_only=False).view(np.int8), index
        )
        results = results.fill_null(results.drop_null()[0])
    if type.kind is Kind.TEXT:
        dictionary, codes = Dictionary(results).ranked
        return retyped(translate(writer, index, codes, dictionary), type).when(valid)
    held = held_values(results)
    if type.kind is Kind.FLOAT:
        return Value(look_up(writer, "number", np.array(held, np.float64), index), Domain(type)).when(valid)
    # A predicate keeps both outcomes, so that the kernel does not depend on its literals.
    domain = Domain(type, 0, 1) if type == BOOLEAN else Domain(type, min(held), max(held))
    if domain.wide:
        lows, highs = np.array([split_words(number) for number in held], np.int64).T.copy()
        code = f"{look_up(writer, 'low', lows, index)}, {look_up(writer, 'high', highs, index)}"
    else:
        code = look_up(writer, "result", np.array(held, np.int8 if type == BOOLEAN else np.int64), index)
    return define(writer, "result", code, domain).when(valid)
