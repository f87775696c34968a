"""Constants, widths and range checks: the small steps that every rule is made of."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.value import ALWAYS, Value, both
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Literal
from smalti.engine.storage.dictionary import Dictionary
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BOOLEAN, HUGEINT, Kind, SqlType
from smalti.operators.scalar.floats import single
from smalti.operators.scalar.integers import between
from smalti.operators.scalar.wide import between_wide, choose_wide, split_words, widen
from smalti.operators.targets.intrinsics import choose

NEVER = "False"


@dataclass(frozen=True)
class FloatConstant(Value):
    """Other constants show in their domains, but floats have no bounds."""

    number: float = 0.0


def nearest_float(number: float, type: SqlType) -> float:
    with np.errstate(over="ignore"):
        return float(single(number) if type.bits == 32 else number)


def constant(writer: KernelWriter, held: int | float | str | None, type: SqlType) -> Value:
    """A literal, passed as an argument."""
    if held is None:
        return constant(writer, "" if type.kind is Kind.TEXT else 0, type).when(NEVER)
    if isinstance(held, str):
        dictionary = Dictionary(pa.array([held], pa.large_string()))
        return Value(writer.argument("text", 0), Domain(type, dictionary=dictionary))
    if type.kind is Kind.FLOAT:
        number = nearest_float(held, type)
        return FloatConstant(writer.argument("constant", number), Domain(type), number=number)
    return least_of(writer, Domain(type, int(held), int(held)))


def least_of(writer: KernelWriter, domain: Domain) -> Value:
    """A domain's lowest value, in the domain's width."""
    if domain.floating:
        return Value("0.0", domain)
    if not domain.wide:
        return Value(writer.argument("constant", domain.low), domain)
    low, high = (writer.argument("word", word) for word in split_words(domain.low))
    return Value(writer.let("constant", f"{low}, {high}"), domain)


def fixed(writer: KernelWriter, number: int) -> Value:
    """An integer that follows from types, such as a power of ten. In the source, LLVM can make use of it."""
    domain = Domain(HUGEINT, number, number)
    return Value(str(number), domain) if 0 <= number < 2**63 else least_of(writer, domain)


def literal_of(value: Value) -> Literal | None:
    """The literal that a value equals in every row, if that is known."""
    domain = value.domain
    if value.valid == NEVER:
        return Literal(None, domain.type)
    if isinstance(value, FloatConstant):
        return Literal(value.number, domain.type)
    if domain.nullable or domain.floating or domain.size > 1:
        return None
    if domain.dictionary is not None:
        return Literal(domain.dictionary.texts[domain.low].as_py(), domain.type)
    return Literal(domain.low, domain.type)


def define(writer: KernelWriter, hint: str, code: str, domain: Domain) -> Value:
    """A value that is never NULL. If its bounds leave one possibility, it is that constant instead."""
    if domain.size == 1 and not domain.floating:
        return least_of(writer, domain)
    return Value(writer.let(hint, code), domain)


def boolean(writer: KernelWriter, hint: str, code: str) -> Value:
    if code in (ALWAYS, NEVER):
        return constant(writer, code == ALWAYS, BOOLEAN)
    return Value(writer.let(hint, code), Domain(BOOLEAN, 0, 1))


def retyped(value: Value, type: SqlType) -> Value:
    return replace(value, domain=replace(value.domain, type=type))


def with_validity(value: Value, valid: str) -> Value:
    """Like `Value.when`, but a `FloatConstant` stays one if nothing changes."""
    return value if valid == value.valid else value.when(valid)


def valid_where(writer: KernelWriter, value: Value, *conditions: str) -> Value:
    """The value, but NULL unless all the conditions hold."""
    return with_validity(value, all_true(writer, "valid", value.valid, *conditions))


def all_true(writer: KernelWriter, hint: str, *conditions: str) -> str:
    return NEVER if NEVER in conditions else writer.let(hint, both(*conditions))


def any_true(writer: KernelWriter, hint: str, *conditions: str) -> str:
    possible = dict.fromkeys(each for each in conditions if each != NEVER)
    return ALWAYS if ALWAYS in possible else writer.let(hint, " | ".join(possible) or NEVER)


def negated(writer: KernelWriter, condition: str) -> str:
    known = {ALWAYS: NEVER, NEVER: ALWAYS}
    return known.get(condition) or writer.let(f"not_{condition}", f"not {condition}")


def flag(value: Value) -> str:
    """A boolean's code as a condition, whether or not it is NULL."""
    return value.code if value.domain.size > 1 else ALWAYS if value.domain.low else NEVER


def require(writer: KernelWriter, condition: str, message: str) -> None:
    if condition != ALWAYS:
        writer.fail_if(f"not {condition}", message)


def in_width(writer: KernelWriter, value: Value, wide: bool) -> str:
    """Code for an exact value as a pair or as an int64, which it must fit."""
    if wide == value.domain.wide:
        return value.code
    return writer.call(widen, value.code) if wide else f"{value.code}[0]"


def select(writer: KernelWriter, condition: str, if_true: str, if_false: str, wide: bool = False) -> str:
    if condition == ALWAYS or if_true == if_false:
        return if_true
    if condition == NEVER:
        return if_false
    return writer.call(choose_wide if wide else choose, condition, if_true, if_false)


def bounded(writer: KernelWriter, value: Value, low: int, high: int) -> Value:
    """An exact value under other bounds, which are known to hold."""
    domain = replace(value.domain, low=low, high=high, nullable=False)
    code = in_width(writer, value, domain.wide)
    return valid_where(writer, define(writer, "resized", code, domain), value.valid)


def clipped(domain: Domain, low: int, high: int) -> Domain:
    return replace(domain, low=min(max(domain.low, low), high), high=max(min(domain.high, high), low))


def restrict(writer: KernelWriter, value: Value, low: int, high: int) -> tuple[Value, str]:
    """An exact value forced into a range, and the condition that it was there already."""
    domain, allowed = value.domain, clipped(value.domain, low, high)
    if allowed == domain:
        return value, ALWAYS
    if domain.high < low or high < domain.low:
        return least_of(writer, allowed), NEVER
    least, most = (
        in_width(writer, constant(writer, bound, HUGEINT), domain.wide)
        for bound in (allowed.low, allowed.high)
    )
    fits = writer.let("fits", writer.call(between_wide if domain.wide else between, value.code, least, most))
    forced = Value(writer.let("checked", select(writer, fits, value.code, least, domain.wide)), domain)
    return bounded(writer, forced, allowed.low, allowed.high), fits
