"""Functions of text, on Arrow arrays: for small dictionaries, constants, and what kernels cannot do."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.scalar import patterns
from smalti.engine.codegen.scalar.held import array_of, arrow_type, held_values
from smalti.engine.codegen.scalar.parsing import parse
from smalti.engine.codegen.scalar.printing import printed
from smalti.engine.codegen.scalar.views import span_function
from smalti.engine.plan.expressions import Call, Op
from smalti.engine.storage import compute as pc
from smalti.engine.types import BIGINT, TEXT, Kind, SqlType
from smalti.errors import QueryError

Argument: TypeAlias = pa.Array | pa.Scalar

_MOST_PADDED_CHARACTERS = 2**24
_JOINER = "\u200d"
_FLAG_HALVES = {chr(point) for point in range(0x1F1E6, 0x1F200)}


def evaluate_on_host(call: Call, arguments: Sequence[Argument]) -> pa.Array:
    """A call's result for each row; for one row if all the arguments are scalars. Text is `large_string`."""
    results = attempt_on_host(call, arguments)
    if call.op is not Op.TRY_CAST and results.null_count:
        failed, arrays = results.is_null(), _as_arrays(arguments)
        for array in arrays:
            failed = pc.and_(failed, array.is_valid())
        if (row := pc.index(failed, True).as_py()) >= 0:
            raise QueryError(failure_message(call, arrays[0][row].as_py()))
    return results


def failure_message(call: Call, text: str | None = None) -> str:
    if call.op is Op.CAST:
        return f"Cannot cast {'a text' if text is None else f'the text {text[:80]!r}'} to {call.type}"
    return f"{call.op.name} needs a fill that is not empty, and at most {_MOST_PADDED_CHARACTERS} characters"


def attempt_on_host(call: Call, arguments: Sequence[Argument]) -> pa.Array:
    """Like `evaluate_on_host`, but NULL in the rows that fail."""
    arrays = _as_arrays(arguments)
    if call.op is Op.CONCAT:
        return pc.binary_join_element_wise(*arrays, _text(""))
    if call.op in (Op.CAST, Op.TRY_CAST):
        return _cast(arrays[0], call.arguments[0].type, call.type)
    function = _FUNCTIONS.get(call.op) or partial(_slice, span_function(call))

    def apply(texts: pa.Array, settings: Sequence[Any]) -> pa.Array:
        results = pa.nulls(len(texts)) if None in settings else function(texts, *settings)
        return results.cast(arrow_type(call.type))

    if all(isinstance(argument, pa.Scalar) for argument in arguments[1:]):
        return apply(arrays[0], [held_values(pa.repeat(argument, 1))[0] for argument in arguments[1:]])
    # Arrow's functions take their settings as constants, so rows go through them in groups that agree.
    groups = defaultdict(list)
    for row, settings in enumerate(zip(*map(held_values, arrays[1:]), strict=True)):
        groups[settings].append(row)
    if not groups:
        return array_of([], call.type)
    results = pa.concat_arrays([apply(arrays[0].take(rows), settings) for settings, rows in groups.items()])
    return results.take(np.argsort(np.concatenate(list(groups.values()))))


def _as_arrays(arguments: Sequence[Argument]) -> list[pa.Array]:
    rows = next((len(argument) for argument in arguments if not isinstance(argument, pa.Scalar)), 1)
    return [
        pa.repeat(argument, rows) if isinstance(argument, pa.Scalar) else argument for argument in arguments
    ]


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _each(array: pa.Array, function: Callable[[Any], Any], type: SqlType) -> pa.Array:
    """Apply a Python function, once for each distinct value."""
    encoded = array.dictionary_encode()
    return array_of([function(value) for value in held_values(encoded.dictionary)], type).take(
        encoded.indices
    )


def _cast(array: pa.Array, source: SqlType, target: SqlType) -> pa.Array:
    if source.kind is target.kind:
        return array
    if target.kind is Kind.TEXT:
        if pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
            return array.cast(pa.large_string())
        return _each(array, partial(printed, type=source), target)
    # Arrow is far quicker, and agrees with DuckDB on plain digits.
    if pa.types.is_integer(target.to_arrow()) and pc.all(pc.ascii_is_decimal(array)).as_py():
        try:
            return array.cast(target.to_arrow())
        except pa.ArrowInvalid:
            pass
    return _each(array, partial(parse, type=target), target)


def _slice(span: Callable[..., tuple[int, int]], texts: pa.Array, *positions: int) -> pa.Array:
    first, stop = span(*positions)
    return pc.utf8_slice_codeunits(texts, first, stop)


def _matches(texts: pa.Array, regex: str) -> pa.Array:
    try:
        return pc.match_substring_regex(texts, regex)
    except pa.ArrowInvalid as error:
        raise QueryError(str(error)) from None


def _strpos(texts: pa.Array, part: str) -> pa.Array:
    return _each(texts, lambda text: text.find(part) + 1, BIGINT)


def _pad(texts: pa.Array, length: int, fill: str, on_left: bool) -> pa.Array:
    def padded(text: str) -> str | None:
        missing = length - len(text)
        if missing <= 0:
            return text[: max(length, 0)]
        if not fill or length > _MOST_PADDED_CHARACTERS:
            return None
        padding = (fill * (missing // len(fill) + 1))[:missing]
        return padding + text if on_left else text + padding

    return _each(texts, padded, TEXT)


def _replace(texts: pa.Array, old: str, new: str) -> pa.Array:
    return pc.replace_substring(texts, old, new) if old else texts


def _reversed(text: str) -> str:
    """Accents, characters tied by a joiner and the second half of a flag stay with the character before."""
    if text.isascii():
        return text[::-1]
    clusters: list[str] = []
    for character in text:
        attaches = character == _JOINER or unicodedata.category(character).startswith("M")
        if clusters and (
            attaches or clusters[-1].endswith(_JOINER) or {clusters[-1], character} <= _FLAG_HALVES
        ):
            clusters[-1] += character
        else:
            clusters.append(character)
    return "".join(reversed(clusters))


def _split_part(texts: pa.Array, separator: str, position: int) -> pa.Array:
    def part(text: str) -> str:
        parts = text.split(separator) if separator else list(text)
        return parts[position - (position > 0)] if 0 < abs(position) <= len(parts) else ""

    return _each(texts, part, TEXT)


_FUNCTIONS: dict[Op, Callable[..., pa.Array]] = {
    Op.LIKE: lambda texts, pattern, escape: _matches(texts, patterns.as_regex(pattern, escape)),
    Op.REGEXP_MATCHES: _matches,
    Op.LENGTH: lambda *arguments: pc.utf8_length(*arguments),
    Op.STRPOS: _strpos,
    Op.UPPER: lambda *arguments: pc.utf8_upper(*arguments),
    Op.LOWER: lambda *arguments: pc.utf8_lower(*arguments),
    Op.LTRIM: lambda *arguments: pc.utf8_ltrim(*arguments),
    Op.RTRIM: lambda *arguments: pc.utf8_rtrim(*arguments),
    Op.LPAD: partial(_pad, on_left=True),
    Op.RPAD: partial(_pad, on_left=False),
    Op.REPLACE: _replace,
    Op.REVERSE: lambda texts: _each(texts, _reversed, TEXT),
    Op.SPLIT_PART: _split_part,
}
