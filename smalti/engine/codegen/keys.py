"""Packs the values of a join, group or sort key into as few 64-bit words as their domains allow."""

from dataclasses import dataclass, replace
from math import prod

from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.scalar import common_domain, convert, ordered, recode
from smalti.engine.codegen.value import ALWAYS, Value, both
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Column, Expression
from smalti.engine.plan.nodes import SortKey
from smalti.engine.storage.packed import MAX_CODES, Coding
from smalti.operators.block.keys import halves, listed_code, offset_within
from smalti.operators.scalar.floats import float_key
from smalti.operators.targets.intrinsics import choose

WHOLE_WORD = 2**64  # the size of a part that may be any int64


@dataclass(frozen=True)
class Part:
    """Code for an integer from 0 up to `size`."""

    code: str
    size: int


def _stored_coding(pipeline: Pipeline, expression: Expression) -> Coding | None:
    packed = (
        pipeline.scan.columns.get(expression) if pipeline.scan and isinstance(expression, Column) else None
    )
    return packed.coding if packed and packed.comparable else None


def own_coding(pipeline: Pipeline, expression: Expression) -> Coding:
    """A coding that has a code for each of an expression's values."""
    return _stored_coding(pipeline, expression) or Coding(
        ordered(pipeline.writer, pipeline.value(expression)).domain
    )


def with_nulls(coding: Coding, nullable: bool) -> Coding:
    if coding.domain.nullable == nullable:
        return coding
    return replace(coding, domain=replace(coding.domain, nullable=nullable))


def join_coding(probe: Coding, build: Pipeline, build_key: Expression, most_codes: int) -> Coding:
    """The probe side's own coding if that is small enough, since its rows then need no decoding."""
    if probe.domain.dictionary is not None:
        return probe
    theirs = Coding(build.value(build_key).domain)
    if any(each.domain.floating or each.domain.wide for each in (probe, theirs)) or not (
        probe.coded or theirs.coded
    ):
        return Coding(common_domain([probe.domain, theirs.domain]))
    return (
        probe
        if probe.coded and (not theirs.coded or probe.codes <= max(most_codes, theirs.codes))
        else theirs
    )


def is_stored_as(pipeline: Pipeline, expression: Expression, coding: Coding) -> bool:
    stored = _stored_coding(pipeline, expression)
    if stored is None or stored.listed is not coding.listed:
        return False
    return all(
        getattr(stored.domain, name) == getattr(coding.domain, name) for name in ("low", "high", "dictionary")
    )


def encode(
    pipeline: Pipeline, expression: Expression, coding: Coding, whole_words: bool = False
) -> tuple[list[Part], str]:
    """An expression's code, as parts that sort as it does, and the condition that it has a code."""
    writer, domain = pipeline.writer, coding.domain
    hint = expression.name if isinstance(expression, Column) else "key"
    if pipeline.scan and isinstance(expression, Column) and is_stored_as(pipeline, expression, coding):
        code, inside = pipeline.scan.code(expression), ALWAYS
        if pipeline.scan.columns[expression].domain.nullable and not domain.nullable:
            code, inside = _offset(writer, hint, code, 0, coding.null_code)
        return [Part(code, coding.codes)], inside

    value = pipeline.value(expression)
    if not coding.coded:
        parts = _raw_parts(
            writer, hint, replace(convert(writer, value, domain), valid=value.valid), whole_words
        )
        nulls = [Part(f"np.int64(not {value.valid})", 2)] * domain.nullable
        return nulls + parts, ALWAYS if domain.nullable else value.valid
    if domain.dictionary is not None and value.domain.dictionary is not domain.dictionary:
        own = value.domain.dictionary
        is_ranking = own is not None and vars(own).get("ranked", (None,))[0] is domain.dictionary
        value = ordered(writer, value) if is_ranking else recode(writer, value, domain.dictionary)
    if domain.low <= value.domain.low and value.domain.high <= domain.high:
        code, inside = value.code, ALWAYS
        if domain.dictionary is None or domain.low:
            code = writer.let(f"{hint}_code", f"{code} - {writer.argument(f'{hint}_origin', domain.low)}")
    else:
        code, inside = _offset(writer, hint, value.code, domain.low, domain.size)
    if coding.listed is not None:
        codes = writer.table(f"{hint}_codes", coding.code_by_offset)
        code, listed = writer.let_many(
            (f"{hint}_code", f"{hint}_listed"), writer.call(listed_code, codes, code)
        )
        inside = both(inside, listed)
    if value.valid == ALWAYS or not domain.nullable:
        return [Part(code, coding.codes)], both(inside, value.valid)
    code = writer.let(
        f"{hint}_code",
        writer.call(choose, value.valid, code, writer.argument(f"{hint}_null", coding.null_code)),
    )
    return [Part(code, coding.codes)], inside if inside == ALWAYS else f"({inside} | (not {value.valid}))"


def _offset(writer: KernelWriter, hint: str, code: str, least: int, count: int) -> tuple[str, str]:
    bounds = writer.argument(f"{hint}_origin", least), writer.argument(f"{hint}_size", count)
    offset, inside = writer.let_many(
        (f"{hint}_code", f"{hint}_inside"), writer.call(offset_within, code, *bounds)
    )
    return offset, inside


def _raw_parts(writer: KernelWriter, hint: str, value: Value, whole_words: bool) -> list[Part]:
    if value.domain.wide:
        words = [(f"{value.code}[1]", True), (f"{value.code}[0]", False)]
    else:
        words = [(writer.call(float_key, value.code) if value.domain.floating else value.code, True)]
    parts = []
    for word, signed in words:
        if value.valid != ALWAYS:
            word = writer.call(choose, value.valid, word, 0)
        if whole_words and signed:
            parts.append(Part(writer.let(f"{hint}_word", word), WHOLE_WORD))
        else:
            names = writer.let_many(
                (f"{hint}_upper", f"{hint}_lower"), writer.call(halves, word, str(signed))
            )
            parts += [Part(name, 2**32) for name in names]
    return parts


def own_parts(pipeline: Pipeline, expression: Expression) -> list[Part]:
    return encode(pipeline, expression, own_coding(pipeline, expression))[0]


def sort_parts(pipeline: Pipeline, key: SortKey) -> list[Part]:
    writer, coding = pipeline.writer, own_coding(pipeline, key.expression)
    parts = encode(pipeline, key.expression, coding, whole_words=True)[0]
    if coding.domain.nullable and key.nulls_first != key.descending:  # NULL must be the least code
        code, size = parts[0].code, writer.argument("codes", parts[0].size)
        parts[0] = Part(
            writer.let("key", writer.call(choose, f"{code} + 1 < {size}", f"{code} + 1", 0)), parts[0].size
        )
    if key.descending:
        lasts = [
            writer.argument("last_code", -1 if part.size == WHOLE_WORD else part.size - 1) for part in parts
        ]
        parts = [
            Part(writer.let("key", f"{last} - {part.code}"), part.size)
            for last, part in zip(lasts, parts, strict=True)
        ]
    return parts


def pack(writer: KernelWriter, parts: list[Part]) -> list[Part]:
    """Words that are equal, and sort, as the parts are and do."""
    runs: list[list[Part]] = []
    for part in parts:
        if (
            not runs
            or prod(each.size for each in runs[-1]) * part.size > MAX_CODES
            or runs[-1][0].size == WHOLE_WORD
        ):
            runs.append([])
        runs[-1].append(part)
    words = []
    for run in runs:
        code = run[0].code
        for index, part in enumerate(run[1:]):
            code = f"{f'({code})' if index else code} * {writer.argument('radix', part.size)} + {part.code}"
        words.append(Part(writer.let("key", code), prod(part.size for part in run)))
    return words


def as_tuple(words: list[Part]) -> str:
    return f"({', '.join(f'np.int64({word.code})' for word in words)},)"
