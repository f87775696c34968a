"""Text that a kernel reads in place, from the bytes of a dictionary. NULLs are the caller's job."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.scalar import patterns
from smalti.engine.codegen.scalar.comparisons import OPERATORS
from smalti.engine.codegen.scalar.domains import dictionary_of
from smalti.engine.codegen.scalar.values import all_true, boolean, define, literal_of
from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Call, Op
from smalti.engine.storage.dictionary import TEXT_PADDING, Dictionary
from smalti.engine.storage.domain import Domain
from smalti.operators.scalar import search, text, wide

CASES = {Op.UPPER: text.UPPER_CASE, Op.LOWER: text.LOWER_CASE}
_TRIMS = {Op.LTRIM: text.trim_left, Op.RTRIM: text.trim_right}
_MOST_CHAINED_PARTS = 6  # each part of a LIKE pattern adds a search to the kernel


class _Statistics:
    """Facts about a dictionary's bytes, each found on first use."""

    def __init__(self, dictionary: Dictionary) -> None:
        self._utf8, self._offsets = dictionary.utf8, dictionary.offsets

    @cached_property
    def ascii(self) -> bool:
        return bool(self._utf8[self._offsets[0] :].max() < 128)

    @cached_property
    def longest(self) -> int:
        return int(np.diff(self._offsets).max())


_statistics: WeakKeyDictionary[Dictionary, _Statistics] = WeakKeyDictionary()


@dataclass(frozen=True)
class View:
    """A kernel variable that holds a view, as `smalti.operators.scalar.text` defines it."""

    code: str
    source: Dictionary
    valid: str = ALWAYS

    @property
    def statistics(self) -> _Statistics:
        return _statistics.setdefault(self.source, _Statistics(self.source))


def known_text(operand: Value | View) -> str | None:
    literal = literal_of(operand) if isinstance(operand, Value) else None
    return literal.value if literal and isinstance(literal.value, str) else None


def _literal(writer: KernelWriter, literal: str) -> str:
    encoded = literal.encode()
    utf8 = np.frombuffer(encoded + bytes(TEXT_PADDING), np.uint8).copy()  # a copy is aligned
    arguments = writer.table("literal", utf8), writer.argument("length", len(encoded))
    return writer.let("part", writer.call(text.whole_text, *arguments))


def _tables(writer: KernelWriter, dictionary: Dictionary) -> tuple[str, str]:
    return writer.table("utf8", dictionary.utf8), writer.table("offsets", dictionary.offsets)


def view_of(writer: KernelWriter, operand: Value | View) -> View:
    if isinstance(operand, View):
        return operand
    dictionary, literal = dictionary_of(operand), known_text(operand)
    if literal is not None:
        return View(_literal(writer, literal), dictionary)
    code = writer.call(text.text_at, *_tables(writer, dictionary), operand.code)
    return View(writer.let(f"{operand.code}_text", code), dictionary, operand.valid)


def span_function(call: Call) -> Callable[..., tuple[int, int]]:
    """For SUBSTRING, LEFT or RIGHT, what turns the other arguments into the bounds of a slice."""
    if call.op is Op.SUBSTRING:
        return text.substring_span if len(call.arguments) == 3 else text.suffix_span
    return text.left_span if call.op is Op.LEFT else text.right_span


def derive(writer: KernelWriter, call: Call, view: View, others: list[Value]) -> View:
    """A slice or trim of a view, or the view of an ASCII text in another case."""
    if call.op in CASES:
        code = writer.call(text.in_case, view.code, CASES[call.op])
    elif call.op in _TRIMS:
        code = writer.call(_TRIMS[call.op], view.code, view_of(writer, others[0]).code)
    else:
        positions = (
            writer.call(wide.saturate, each.code) if each.domain.wide else each.code for each in others
        )
        span = writer.call(span_function(call), *positions)
        code = writer.call(
            text.slice_ascii if view.statistics.ascii else text.slice_characters, view.code, span
        )
    valid = all_true(writer, "valid", view.valid, *(other.valid for other in others))
    return replace(view, code=writer.let(call.op, code), valid=valid)


def compare(writer: KernelWriter, op: Op, a: View, b: View) -> Value:
    if op in (Op.EQUAL, Op.NOT_EQUAL):
        equal = writer.call(text.equal_texts, a.code, b.code)
        return boolean(writer, op, equal if op is Op.EQUAL else f"not {equal}")
    return boolean(writer, op, f"{writer.call(text.compare_texts, a.code, b.code)} {OPERATORS[op][0]} 0")


def is_member(writer: KernelWriter, view: View, members: list[str]) -> Value:
    distinct = sorted(set(members))
    tables = _tables(writer, Dictionary(pa.array(distinct, pa.large_string())))
    count = writer.argument("count", len(distinct))
    return boolean(writer, "found", writer.call(text.in_sorted_texts, view.code, *tables, count))


def _length(writer: KernelWriter, call: Call, view: View) -> Value:
    code = f"{view.code}[1]" if view.statistics.ascii else writer.call(text.character_count, view.code)
    return define(writer, "length", code, Domain(call.type, 0, view.statistics.longest))


def _strpos(writer: KernelWriter, call: Call, view: View, part: Value | View) -> Value:
    code = writer.call(search.position_of, view.code, view_of(writer, part).code)
    return define(writer, "position", code, Domain(call.type, 0, max(view.statistics.longest, 1)))


def _like(writer: KernelWriter, call: Call, view: View, pattern: Value | View, escape: Value) -> Value:
    literal, escape_text = known_text(pattern), known_text(escape) or ""
    parts = None if literal is None else patterns.plain_parts(literal, escape_text)
    if parts is not None and len(parts) <= _MOST_CHAINED_PARTS:
        return boolean(writer, "matches", _chain(writer, view, parts))
    patterns.check_escape(escape_text)
    symbols = view_of(writer, pattern).code
    escape_byte = writer.argument("escape", ord(escape_text) if escape_text else search.NO_ESCAPE)
    if literal is None and escape_text:
        writer.fail_if(writer.call(search.ends_in_escape, symbols, escape_byte), patterns.DANGLING_ESCAPE)
    return boolean(writer, "matches", writer.call(search.like, view.code, symbols, escape_byte))


def _chain(writer: KernelWriter, view: View, parts: list[str]) -> str:
    """Code that matches the plain parts of a pattern."""
    if len(parts) == 1:
        return writer.call(text.equal_texts, view.code, _literal(writer, parts[0]))
    prefix, *middle, suffix = parts
    steps = [(search.after_prefix, prefix), (search.before_suffix, suffix)]
    rest = view.code
    for step, part in [*steps, *((search.after_part, part) for part in middle)]:
        if part:
            rest = writer.let("rest", writer.call(step, rest, _literal(writer, part)))
    return writer.call(search.matched, rest)


RULES: dict[Op, Callable[..., Value]] = {Op.LENGTH: _length, Op.STRPOS: _strpos, Op.LIKE: _like}
