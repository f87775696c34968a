"""Three-valued logic and choices. Every branch is computed, but may fail only in the rows that take it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from smalti.engine.codegen.scalar.comparisons import compare
from smalti.engine.codegen.scalar.domains import common_domain, convert, dictionary_of, ordered, translate
from smalti.engine.codegen.scalar.values import (
    NEVER,
    all_true,
    any_true,
    boolean,
    bounded,
    constant,
    flag,
    negated,
    retyped,
    select,
    valid_where,
    with_validity,
)
from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import TRUE, Call, Expression, Literal, Op, condition, operands
from smalti.engine.storage.dictionary import merge
from smalti.engine.types import Kind, SqlType

if TYPE_CHECKING:
    from smalti.engine.codegen.scalar.lowering import Lowering


def is_true(writer: KernelWriter, value: Value) -> str:
    return all_true(writer, "holds", flag(value), value.valid)


def _is_false(writer: KernelWriter, value: Value) -> str:
    return all_true(writer, "is_false", negated(writer, flag(value)), value.valid)


def _not_true(predicate: Expression) -> Expression:
    return condition(Op.NOT, condition(Op.SAME, predicate, TRUE))


def _connective(lowering: "Lowering", call: Call) -> Value:
    """One FALSE term decides an AND, and one TRUE term an OR. Later terms cannot fail in such a row."""
    writer, is_and = lowering.writer, call.op is Op.AND
    terms, decisions = [], []
    with ExitStack() as guards:
        for argument in operands(call.op, call):
            terms.append(lowering.value(argument))
            decisions.append((_is_false if is_and else is_true)(writer, terms[-1]))
            if decisions[-1] == ALWAYS:
                break
            deciding = condition(Op.NOT, argument) if is_and else argument
            guards.enter_context(lowering.skipping(deciding, negated(writer, decisions[-1])))
    all_valid = all_true(writer, "all_valid", *(term.valid for term in terms))
    decided = any_true(writer, "decided", *decisions)
    code = (all_true if is_and else any_true)(writer, call.op, *map(flag, terms))
    return valid_where(writer, boolean(writer, call.op, code), any_true(writer, "valid", all_valid, decided))


def _not(lowering: "Lowering", call: Call) -> Value:
    writer, value = lowering.writer, lowering.value(call.arguments[0])
    return valid_where(writer, boolean(writer, "not", negated(writer, flag(value))), value.valid)


def _is_null(lowering: "Lowering", call: Call) -> Value:
    return boolean(
        lowering.writer, "is_null", negated(lowering.writer, lowering.operand(call.arguments[0]).valid)
    )


def _first(writer: KernelWriter, branches: list[tuple[str, Value]], type: SqlType) -> Value:
    """The value of the first branch whose condition holds. The last one's is not looked at."""
    present = [value.domain for _, value in branches if value.valid != NEVER]
    if not present:
        return constant(writer, None, type)
    if len(branches) == 1:
        return retyped(branches[0][1], type)
    domain = replace(common_domain(present), type=type, nullable=False)
    last = convert(writer, branches[-1][1], domain)
    code, valid = last.code, last.valid
    for taken, branch in reversed(branches[:-1]):
        value = convert(writer, branch, domain)
        if value.valid != NEVER:
            code = writer.let("chosen", select(writer, taken, value.code, code, domain.wide))
        valid = writer.let("valid", select(writer, taken, value.valid, valid))
    return Value(code, domain).when(valid)


def _case(lowering: "Lowering", call: Call) -> Value:
    writer, branches = lowering.writer, []
    with ExitStack() as guards:
        for test, result in zip(
            (*call.arguments[:-1:2], TRUE), (*call.arguments[1::2], call.arguments[-1]), strict=True
        ):
            taken = lowering.holds(test)
            if taken != NEVER:
                with lowering.skipping(_not_true(test), taken):
                    branches.append((taken, lowering.value(result)))
            if taken == ALWAYS:
                break
            guards.enter_context(lowering.skipping(test, negated(writer, taken)))
    return _first(writer, branches, call.type)


def _coalesce(lowering: "Lowering", call: Call) -> Value:
    writer, values = lowering.writer, []
    with ExitStack() as guards:
        for argument in call.arguments:
            value = lowering.value(argument)
            if value.valid != NEVER:
                values.append(value)
            if value.valid == ALWAYS:
                break
            present = condition(Op.NOT, condition(Op.IS_NULL, argument))
            guards.enter_context(lowering.skipping(present, negated(writer, value.valid)))
    branches = [(value.valid, value.when(ALWAYS)) for value in values[:-1]]
    return _first(writer, branches + [(ALWAYS, value) for value in values[-1:]], call.type)


def _comparable(writer: KernelWriter, values: list[Value]) -> list[Value]:
    """Texts as codes of one ordered dictionary."""
    dictionaries = list(dict.fromkeys(v.domain.dictionary for v in values if v.domain.dictionary is not None))
    if len(dictionaries) < 2:
        return [ordered(writer, value) for value in values]
    merged, tables = merge(dictionaries)
    codes = dict(zip(dictionaries, tables, strict=True))
    return [translate(writer, value, codes[dictionary_of(value)], merged) for value in values]


def _extreme(lowering: "Lowering", call: Call) -> Value:
    writer, greatest = lowering.writer, call.op is Op.GREATEST
    present = [value for value in map(lowering.value, call.arguments) if value.valid != NEVER]
    if not present:
        return constant(writer, None, call.type)
    best, *others = values = _comparable(writer, present)
    for value in others:
        beats = compare(writer, Op.LESS, *((best, value) if greatest else (value, best)))
        wins = any_true(writer, "wins", flag(beats), negated(writer, best.valid))
        taken = all_true(writer, "taken", wins, value.valid)
        known = {ALWAYS: value, NEVER: best}.get(taken)
        chosen = known or _first(writer, [(taken, value), (ALWAYS, best)], call.type)
        best = with_validity(chosen, any_true(writer, "valid", best.valid, value.valid))
    certain = [value.domain for value in values if value.valid == ALWAYS]
    if certain and call.type.kind is not Kind.FLOAT:
        low = max(domain.low for domain in certain) if greatest else best.domain.low
        high = best.domain.high if greatest else min(domain.high for domain in certain)
        best = bounded(writer, best, low, high)
    return retyped(best, call.type)


def _require(lowering: "Lowering", call: Call) -> Value:
    value, test, message = call.arguments
    assert isinstance(message, Literal)
    broken = _is_false(lowering.writer, lowering.value(test))
    if broken != NEVER:
        lowering.writer.fail_if(broken, str(message.value))
    return lowering.value(value)


FORMS: dict[Op, Callable[["Lowering", Call], Value]] = {
    Op.AND: _connective,
    Op.OR: _connective,
    Op.NOT: _not,
    Op.IS_NULL: _is_null,
    Op.CASE: _case,
    Op.COALESCE: _coalesce,
    Op.GREATEST: _extreme,
    Op.LEAST: _extreme,
    Op.REQUIRE: _require,
}
