"""The ways in which a column of text can be read as numbers, dates or truth values."""

import datetime
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from smalti.engine.storage.delimited.plain import (
    Texts,
    are_figures,
    are_numbers,
    as_texts,
    longer_than,
    may_hold,
    one_of_each_form,
)
from smalti.operators.threads import parallel

Column = Sequence[Callable[[], Texts]]  # reads each piece, trimmed; the first may be a few rows, to fail fast

# These mean NULL among numbers and dates. Among text they stay, since NA is also Namibia.
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", r"\N"]


@dataclass(frozen=True)
class Reading:
    type: pa.DataType
    convert: Callable[[Texts], pa.ChunkedArray]
    choice: tuple[str, str] | None = None  # the option and value that this reading assumes
    # If this is the only reading of a column's start, it is that of the whole when all pass this and convert.
    admits: Callable[[Texts], bool] | None = None


def without(values: Texts, nulls: Sequence[str]) -> Texts:
    is_null = pc.is_in(values, as_texts(nulls))
    return pc.if_else(is_null, pa.nulls(1, pa.string())[0], values) if pc.any(is_null).as_py() else values


def trimmed(texts: Texts) -> Texts:
    """As a reading takes them, with NULL for the words that mean it."""
    return without(pc.utf8_trim_whitespace(texts), _MISSING)


def matches(texts: Texts, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def every(column: Column, test: Callable[[Texts], bool]) -> bool:
    with closing(parallel(lambda read: test(read()), column[1:], purpose="texts")) as others:
        return all(test(read()) for read in column[:1]) and all(others)


def _match(pattern: str, texts: Texts) -> bool:
    return pc.all(matches(texts, pattern), min_count=0).as_py()


def _all_match(column: Column, pattern: str) -> bool:
    return every(column, partial(_match, pattern))


def _converts(column: Column, convert: Callable[[Texts], pa.ChunkedArray]) -> bool:
    try:
        return every(column, lambda texts: len(convert(texts)) == len(texts))
    except ValueError:  # Arrow's errors too
        return False


def readings(column: Column, as_type: pa.DataType | None = None) -> list[Reading]:
    """Every way to read all of a column's values. None means text; several mean that it is ambiguous."""
    if as_type is None:
        return _booleans(column, "true|false") or _numbers(column) or _moments(column)
    if pa.types.is_boolean(as_type):
        found = _booleans(column, "true|false|t|f|yes|no|y|n|1|0")
    elif pa.types.is_temporal(as_type):
        found = [each for each in _moments(column) if pa.types.is_timestamp(as_type) or each.type == as_type]
        found = [each if pa.types.is_timestamp(each.type) else _cast(each, as_type) for each in found]
    else:
        found = [
            Reading(as_type, partial(_as_number, as_type, mark), ("decimal", mark))
            for mark in ".,"
            if every(column, partial(_are_written_with, mark, whole=r"\d+"))
        ]
    return [each for each in found if _converts(column, each.convert)]


def _cast(reading: Reading, to: pa.DataType) -> Reading:
    return Reading(to, lambda texts: reading.convert(texts).cast(to), reading.choice)


def _booleans(column: Column, words: str) -> list[Reading]:
    if not _all_match(column, f"(?i){words}"):
        return []
    return [Reading(pa.bool_(), lambda texts: pc.match_substring_regex(texts, "^[tTyY1]"))]


_NO_LEADING_ZERO = r"(?:0|[1-9]\d*)"  # 00123 is a code
_MINUS = "\u2212"
_GROUP_MARKS = {".": ",'\u00a0\u202f", ",": ". \u00a0\u202f"}  # by decimal mark
_BIGINT_DIGITS = 18
_DOUBLE_DIGITS = 15  # a double holds any decimal of this many


def _are_written_with(mark: str, texts: Texts, whole: str = _NO_LEADING_ZERO) -> bool:
    if mark == "." and are_numbers(texts, whole=False):
        return True
    grouped = rf"[1-9]\d{{0,2}}(?:[{_GROUP_MARKS[mark]}]\d{{3}})+"
    digits = rf"(?:{whole}|{grouped})(?:[{mark}]\d+)?|[{mark}]\d+"
    return _match(rf"[-+{_MINUS}]?(?:(?:{digits})(?:[eE][-+]?\d{{1,3}})?|(?i:nan|inf|infinity))", texts)


def _plain(mark: str, texts: Texts) -> Texts:
    """With a decimal point, an ASCII minus, and no other marks."""
    if mark == "." and are_figures(texts):
        return texts
    for old, new in {**dict.fromkeys("+" + _GROUP_MARKS[mark], ""), mark: ".", _MINUS: "-"}.items():
        if old != new and may_hold(texts, old):
            texts = pc.replace_substring(texts, old, new)
    return texts


def _as_number(to: pa.DataType, mark: str, texts: Texts) -> pa.ChunkedArray:
    plain = _plain(mark, texts)
    return (plain.cast(pa.decimal128(38, 0)) if pa.types.is_integer(to) else plain).cast(to)


def _are_integers(texts: Texts) -> bool:
    return are_numbers(texts, whole=True) or _match(r"0|-?[1-9]\d*", texts)


def _are_bigints(texts: Texts) -> bool:
    if not _are_integers(texts):
        return False
    is_short = (pc.max(pc.binary_length(texts)).as_py() or 0) <= _BIGINT_DIGITS
    return is_short or _converts([lambda: texts], _as_bigints)


def _as_bigints(texts: Texts) -> pa.ChunkedArray:
    return texts.cast(pa.int64())


def _numbers(column: Column) -> list[Reading]:
    if every(column, _are_bigints):
        return [Reading(pa.int64(), _as_bigints, admits=_are_integers)]
    marks = [mark for mark in ".," if every(column, partial(_are_written_with, mark))]
    if not marks or _all_match(column, r"\+[\d ]{7,}|\d{3} \d{3}( \d{3})+"):  # telephone numbers
        return []
    types = {mark: _exact_type([partial(_read_plain, mark, read) for read in column]) for mark in marks}
    return [
        Reading(
            to,
            partial(_as_number, to, mark),
            ("decimal", mark),
            _are_doubles if (mark, to) == (".", pa.float64()) else None,
        )
        for mark, to in types.items()
        if to
    ]


def _are_doubles(texts: Texts) -> bool:
    return _are_written_with(".", texts) and _survives_as_double(_plain(".", texts))


def _read_plain(mark: str, read: Callable[[], Texts]) -> Texts:
    return _plain(mark, read())


def _exact_type(plain: Column) -> pa.DataType | None:
    """The first of BIGINT, DOUBLE and DECIMAL that keeps every digit."""
    if _all_match(plain, r"-?\d+"):
        if _converts(plain, _as_bigints):
            return pa.int64()
    elif every(plain, _survives_as_double):
        return pa.float64()
    if not _all_match(plain, r"[-.\d]+"):
        return None
    whole, scale = (
        max(pc.max(pc.binary_length(_without(read(), rest))).as_py() or 0 for read in plain)
        for rest in (r"^-?0*|\..*", r"^[^.]*\.?")
    )
    return pa.decimal128(max(1, whole + scale), scale) if whole + scale <= 38 else None


def _without(texts: Texts, pattern: str) -> Texts:
    return pc.replace_substring_regex(texts, pattern, "")


def _survives_as_double(texts: Texts) -> bool:
    def digits(numbers: Texts) -> Texts:
        return pc.ascii_trim(_without(numbers, r"[eE].*|[-.]"), "0")

    if not are_figures(texts) and (may_hold(texts, "e") or may_hold(texts, "E")):
        # Whoever writes an exponent means a float, and only its range is in doubt.
        has_exponent = pc.match_substring_regex(texts, "[eE]")
        floats, texts = texts.filter(has_exponent), texts.filter(pc.invert(has_exponent))
        values = floats.cast(pa.float64())
        if pc.any(pc.is_inf(values)).as_py() or not _match("", digits(floats.filter(pc.equal(values, 0)))):
            return False
    long = longer_than(texts, _DOUBLE_DIGITS)
    printed = long.cast(pa.float64()).cast(pa.string())
    if long.equals(printed):
        return True
    differs = pc.not_equal(long, printed)
    return digits(long.filter(differs)).equals(digits(printed.filter(differs)))


_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4] if name == "september" else name)
}
_NAME, _YEAR = r"(?P<m>[a-z]{3,9})\.?", r"(?P<y>\d{4}|\d\d)"
_PLAIN_DAYS = [
    r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
    rf"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[- /]{_NAME},?[- /]{_YEAR}",
    rf"{_NAME} (?P<d>\d\d?)(?:st|nd|rd|th)?,? (?P<y>\d{{4}})",
]
# Only slashes go with a short year, since 1.2.10 is a version and 12-10-14 a code.
_ORDERED_DAYS = {
    "dmy": [r"(?P<d>\d\d?)[-/.](?P<m>\d\d?)[-/.](?P<y>\d{4})", r"(?P<d>\d\d?)/(?P<m>\d\d?)/(?P<y>\d\d)"],
    "mdy": [r"(?P<m>\d\d?)[-/.](?P<d>\d\d?)[-/.](?P<y>\d{4})", r"(?P<m>\d\d?)/(?P<d>\d\d?)/(?P<y>\d\d)"],
    "ymd": [r"(?P<y>\d\d)/(?P<m>\d\d)/(?P<d>\d\d)"],
}
_ISO = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?"
_CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:([ap])m|(z|utc|[-+]\d\d(?::?\d\d)?))?", re.I)
_MOMENT_TYPES = [pa.date32(), *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))]


def _are_iso(texts: Texts) -> bool:
    return _match(_ISO, one_of_each_form(texts))


def _moments(column: Column) -> list[Reading]:
    def reading(to_iso: Callable[[Texts], Texts], choice: tuple[str, str] | None) -> list[Reading]:
        found = (
            Reading(to, lambda texts, to=to: to_iso(texts).cast(to), choice)  # type: ignore[misc]
            for to in _MOMENT_TYPES
        )
        return next(([each] for each in found if _converts(column, each.convert)), [])

    if every(column, _are_iso):
        return [replace(each, admits=_are_iso) for each in reading(lambda texts: texts, None)]
    return reading(partial(_as_iso, _PLAIN_DAYS), None) or [
        each
        for order, spellings in _ORDERED_DAYS.items()
        for each in reading(partial(_as_iso, _PLAIN_DAYS + spellings), ("date_order", order))
    ]


def _as_iso(spellings: list[str], texts: Texts) -> Texts:
    """Days and times of day repeat, so each distinct one is rewritten once."""

    def rewritten(part: str, rewrite: Callable[[str], str]) -> Texts:
        values = pc.struct_field(parts, part)
        distinct = pc.unique(values).drop_null()
        return pc.take(as_texts(list(map(rewrite, distinct.to_pylist()))), pc.index_in(values, distinct))

    parts = pc.extract_regex(texts, r"(?s)^(?P<day>.*?)(?:,?[ T](?P<time>\d\d?:\d\d.*))?$")
    return pc.binary_join_element_wise(
        rewritten("day", partial(_iso_day, spellings)), rewritten("time", _iso_time), ""
    )


def _iso_day(spellings: list[str], text: str) -> str:
    for spelling in spellings:
        if found := re.fullmatch(spelling, text.lower(), re.ASCII):
            year = int(found["y"])
            if len(found["y"]) == 2:
                year += 1900 if year >= 69 else 2000  # as POSIX has it
            return datetime.date(
                year, int(_MONTH_NUMBERS.get(found["m"], found["m"])), int(found["d"])
            ).isoformat()
    raise ValueError(text)


def _iso_time(text: str) -> str:
    if not text:
        return ""
    found = _CLOCK.fullmatch(text)
    if not found or (found[3] and int(found[1]) > 12):
        raise ValueError(text)
    hour = int(found[1]) % 12 + 12 * (found[3] in "pP") if found[3] else int(found[1])
    return f" {hour:02}{found[2]}{(found[4] or '').upper().replace('UTC', 'Z')}"
