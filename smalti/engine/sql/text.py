"""Text functions and pattern matching."""

import re
from collections.abc import Callable
from functools import partial

from smalti.engine.plan.expressions import Call, Expression, Literal, Op, condition
from smalti.engine.sql.coercion import as_integer, as_text, cast, choose
from smalti.engine.sql.comparisons import compare
from smalti.engine.sql.literals import integer, required_text, string, text_value
from smalti.engine.sql.refusal import invalid
from smalti.engine.types import BIGINT, TEXT, SqlType

_EMPTY = string("")
# What trim() takes away when it is given no characters: Unicode's space separators.
_SPACES = string(" \xa0\u1680" + "".join(map(chr, range(0x2000, 0x200B))) + "\u202f\u205f\u3000")


def like(text: Expression, pattern: Expression, escape: Expression = _EMPTY) -> Expression:
    if len(required_text(escape, "an ESCAPE")) > 1:
        raise invalid("ESCAPE takes one character")
    return condition(Op.LIKE, as_text(text), as_text(pattern), escape)


def ilike(text: Expression, pattern: Expression, escape: Expression = _EMPTY) -> Expression:
    return like(_lower(text), _lower(pattern), _lower(escape))


def regexp_matches(text: Expression, pattern: Expression) -> Expression:
    required_text(pattern, "a regular expression")
    return condition(Op.REGEXP_MATCHES, as_text(text), pattern)


def regexp_full_match(text: Expression, pattern: Expression) -> Expression:
    return regexp_matches(text, string(f"^(?:{required_text(pattern, 'a regular expression')})$"))


def join_texts(*parts: Expression) -> Expression:
    """The || operator."""
    texts = tuple(cast(part, TEXT) for part in parts)
    return texts[0] if len(texts) == 1 else Call(Op.CONCAT, texts, TEXT)


def starts_with(text: Expression, part: Expression) -> Expression:
    return _like_constant(text, "{}%", part) or compare(Op.EQUAL, _position(text, part), integer(1))


def _ends_with(text: Expression, part: Expression) -> Expression:
    return _like_constant(text, "%{}", part) or compare(Op.EQUAL, _end(Op.RIGHT, text, _length(part)), part)


def _contains(text: Expression, part: Expression) -> Expression:
    return _like_constant(text, "%{}%", part) or compare(Op.LESS, integer(0), _position(text, part))


def _like_constant(text: Expression, shape: str, part: Expression) -> Expression | None:
    constant = text_value(part)
    if constant is None:
        return None
    escaped = re.sub(r"[%_\\]", r"\\\g<0>", constant)
    return like(text, string(shape.format(escaped)), _EMPTY if escaped == constant else string("\\"))


def _of_text(op: Op, result: SqlType, text: Expression) -> Expression:
    return Call(op, (as_text(text),), result)


_length = partial(_of_text, Op.LENGTH, BIGINT)


def _lower(text: Expression) -> Expression:
    constant = text_value(text)
    if constant is None:
        return _of_text(Op.LOWER, TEXT, text)
    # One character for one, whatever its neighbours: str.lower on a whole word does more than SQL's.
    return string("".join(character.lower()[0] for character in constant))


def _position(text: Expression, part: Expression) -> Expression:
    return Call(Op.STRPOS, (as_text(text), as_text(part)), BIGINT)


def _substring(text: Expression, start: Expression, length: Expression | None = None) -> Expression:
    bounds = (start,) if length is None else (start, length)
    return Call(Op.SUBSTRING, (as_text(text), *map(as_integer, bounds)), TEXT)


def _end(op: Op, text: Expression, length: Expression) -> Expression:
    return Call(op, (as_text(text), as_integer(length)), TEXT)


def _trim(ops: tuple[Op, ...], text: Expression, characters: Expression = _SPACES) -> Expression:
    required_text(characters, "a set of characters to trim")
    for op in ops:
        text = Call(op, (as_text(text), characters), TEXT)
    return text


def pad(op: Op, text: Expression, length: Expression, fill: Expression) -> Expression:
    return Call(op, (as_text(text), as_integer(length), as_text(fill)), TEXT)


def _replace(text: Expression, old: Expression, new: Expression) -> Expression:
    return Call(Op.REPLACE, (as_text(text), as_text(old), as_text(new)), TEXT)


def _split_part(text: Expression, separator: Expression, position: Expression) -> Expression:
    return Call(Op.SPLIT_PART, (as_text(text), as_text(separator), as_integer(position)), TEXT)


def _concat(first: Expression, *others: Expression) -> Expression:
    texts = (cast(part, TEXT) for part in (first, *others))
    return join_texts(*(text if text_value(text) else choose(Op.COALESCE, text, _EMPTY) for text in texts))


def _concat_with_separator(separator: Expression, first: Expression, *others: Expression) -> Expression:
    # Every part that is not NULL brings a separator, and the first separator is cut off.
    joined = _concat(*(join_texts(as_text(separator), part) for part in (first, *others)))
    constant = text_value(separator)
    if constant is not None:
        return _substring(joined, integer(len(constant) + 1))
    return _substring(joined, Call(Op.ADD, (_length(separator), Literal(1, BIGINT)), BIGINT))


TEXT_FUNCTIONS: dict[str, Callable[..., Expression]] = {
    **dict.fromkeys(("length", "len", "char_length", "character_length"), _length),
    **dict.fromkeys(("strpos", "instr", "position"), _position),
    **dict.fromkeys(("substring", "substr"), _substring),
    **dict.fromkeys(("upper", "ucase"), partial(_of_text, Op.UPPER, TEXT)),
    **dict.fromkeys(("lower", "lcase"), _lower),
    **dict.fromkeys(("starts_with", "prefix"), starts_with),
    **dict.fromkeys(("ends_with", "suffix"), _ends_with),
    "contains": _contains,
    "left": partial(_end, Op.LEFT),
    "right": partial(_end, Op.RIGHT),
    "ltrim": partial(_trim, (Op.LTRIM,)),
    "rtrim": partial(_trim, (Op.RTRIM,)),
    "trim": partial(_trim, (Op.LTRIM, Op.RTRIM)),
    "lpad": partial(pad, Op.LPAD),
    "rpad": partial(pad, Op.RPAD),
    "replace": _replace,
    "reverse": partial(_of_text, Op.REVERSE, TEXT),
    "split_part": _split_part,
    "concat": _concat,
    "concat_ws": _concat_with_separator,
    "regexp_matches": regexp_matches,
    "regexp_full_match": regexp_full_match,
}
