"""Functions of dates and timestamps."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from smalti.engine.plan.expressions import Call, Expression, Literal, Op
from smalti.engine.sql.arithmetic import add, divide, multiply, quotient, subtract
from smalti.engine.sql.coercion import MOMENTS, as_double, as_integer, case, cast, expect, without_midnight
from smalti.engine.sql.comparisons import between, compare, connect
from smalti.engine.sql.literals import integer, required_text, string
from smalti.engine.sql.refusal import shorten, suggestion, unsupported
from smalti.engine.sql.text import join_texts, pad
from smalti.engine.types import BIGINT, DATE, SECONDS_IN, TEXT, TIMESTAMP, Kind

DIGITS_OF = {"millisecond": 3, "microsecond": 6}
_CALENDAR_PARTS = ("year", "quarter", "month", "week", "day")

_SPELLINGS = {
    "year": "years y yr yrs",
    "quarter": "quarters",
    "month": "months mon mons",
    "week": "weeks w weekofyear",
    "day": "days d dayofmonth",
    "hour": "hours h hr hrs",
    "minute": "minutes m min mins",
    "second": "seconds s sec secs",
    "millisecond": "milliseconds ms msec msecs",
    "microsecond": "microseconds us usec usecs",
    "decade": "decades",
    "century": "centuries",
    "dow": "dayofweek weekday",
    "doy": "dayofyear",
    "isodow": "",
    "isoyear": "",
    "yearweek": "",
    "epoch": "",
}
_PARTS = {word: part for part, others in _SPELLINGS.items() for word in (part, *others.split())}
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_FORMAT_FIELDS = {"%m": "month", "%d": "day", "%H": "hour", "%M": "minute", "%S": "second"}


def part_named(word: str) -> str:
    if word.lower() not in _PARTS:
        raise unsupported(f"the date part '{shorten(word)}'", advice=suggestion(word, _SPELLINGS))
    return _PARTS[word.lower()]


def _part(name: Expression) -> str:
    return part_named(required_text(name, "a date part"))


def as_moment(value: Expression) -> Expression:
    return expect(value, MOMENTS, TIMESTAMP, "a date or timestamp")


def as_timestamp(moment: Expression) -> Expression:
    return cast(moment, TIMESTAMP) if moment.type == DATE else moment


def _as_date(value: Expression) -> Expression:
    return cast(without_midnight(as_moment(value)), DATE)


def _field(part: str, moment: Expression) -> Expression:
    return Call(Op.EXTRACT, (string(part), without_midnight(as_moment(moment))), BIGINT)


def _truncated(part: str, moment: Expression) -> Expression:
    if moment.type == DATE and (part == "day" or part in SECONDS_IN):
        return moment
    return Call(Op.DATE_TRUNC, (string(part), moment), moment.type)


def _ticks(later: Expression, earlier: Expression) -> Expression:
    return Call(Op.SUBTRACT, (later, earlier), BIGINT)


def _two_fields(major: str, factor: int, minor: str, moment: Expression) -> Expression:
    return add(multiply(_field(major, moment), integer(factor)), _field(minor, moment))


def _away_from_zero(year: Expression, start: Expression, up: Expression, down: Expression) -> Expression:
    """DuckDB counts centuries and weeks downward before the year 1."""
    return case([(compare(Op.LESS, integer(0), year), add(start, up))], subtract(start, down))


def _extract(part: str, moment: Expression) -> Expression:
    moment = as_moment(moment)
    match part:
        case "epoch" if moment.type.kind is Kind.TIMESTAMP:
            return divide(_ticks(moment, Literal(0, moment.type)), integer(10**moment.type.scale))
        case "epoch":
            return as_double(_field(part, moment))
        case "millisecond" | "microsecond":
            moment = as_timestamp(moment)
            in_minute = _ticks(moment, _truncated("minute", moment))
            return quotient(in_minute, integer(10 ** (moment.type.scale - DIGITS_OF[part])))
        case "decade":
            return quotient(_field("year", moment), integer(10))
        case "century":
            year = _field("year", moment)
            return quotient(_away_from_zero(year, year, integer(99), integer(100)), integer(100))
        case "yearweek":
            year, week = _field("isoyear", moment), _field("week", moment)
            return _away_from_zero(year, multiply(year, integer(100)), week, week)
    return _field(part, moment)


def _date_trunc(name: Expression, moment: Expression) -> Expression:
    part, moment = _part(name), as_moment(moment)
    if part not in _CALENDAR_PARTS and part not in SECONDS_IN:
        raise unsupported(f"date_trunc() to '{part}'")
    return cast(_truncated(part, without_midnight(moment)), replace(TIMESTAMP, zone=moment.type.zone))


def _date_diff(name: Expression, start: Expression, end: Expression) -> Expression:
    part = _part(name)
    if part in ("day", "week"):
        days = subtract(_as_date(end), _as_date(start))
        return days if part == "day" else quotient(days, integer(7))
    if part in SECONDS_IN:
        last, first = (_field("epoch", _truncated(part, as_moment(moment))) for moment in (end, start))
        return quotient(subtract(last, first), integer(SECONDS_IN[part]))
    if part in ("month", "quarter"):
        in_year = 12 if part == "month" else 4
        return subtract(*(_two_fields("year", in_year, part, moment) for moment in (end, start)))
    if part in ("year", "isoyear", "decade"):
        return subtract(_extract(part, end), _extract(part, start))
    raise unsupported(f"date_diff() in '{part}'")


def _last_day(moment: Expression) -> Expression:
    following = Call(Op.ADD_MONTHS, (_truncated("month", _as_date(moment)), integer(1)), DATE)
    return subtract(following, integer(1))


def _make_date(year: Expression, month: Expression, day: Expression) -> Expression:
    year, month, day = map(as_integer, (year, month, day))
    months = add(multiply(subtract(year, integer(1970)), integer(12)), subtract(month, integer(1)))
    date = add(Call(Op.ADD_MONTHS, (Literal(0, DATE), months), DATE), subtract(day, integer(1)))
    exists = connect(
        Op.AND, (between(month, integer(1), integer(12)), compare(Op.EQUAL, _field("day", date), day))
    )
    missing = compare(Op.SAME, date, Literal(None, DATE))
    message = string("make_date() was given a day that does not exist")
    return Call(Op.REQUIRE, (date, connect(Op.OR, (missing, exists)), message), DATE)


def _name_of(part: str, names: str, moment: Expression) -> Expression:
    field = _field(part, moment)
    numbered = enumerate(names.split(), 1)
    return case([(compare(Op.EQUAL, field, integer(number)), string(name)) for number, name in numbered])


def _strftime(moment: Expression, layout: Expression) -> Expression:
    pieces = []
    for piece in re.findall("%.?|[^%]+", required_text(layout, "a format"), re.DOTALL):
        if piece == "%Y":
            year = _field("year", moment)
            digits = cast(year, TEXT)
            padded = pad(Op.LPAD, digits, integer(4), string("0"))
            pieces.append(case([(between(year, integer(0), integer(9999)), padded)], digits))
        elif piece in _FORMAT_FIELDS:
            digits = cast(_field(_FORMAT_FIELDS[piece], moment), TEXT)
            pieces.append(pad(Op.LPAD, digits, integer(2), string("0")))
        elif piece.startswith("%"):
            raise unsupported(f"the strftime() field {piece}")
        else:
            pieces.append(string(piece))
    if all(isinstance(piece, Literal) for piece in pieces):
        raise unsupported("a strftime() format without fields")
    return join_texts(*pieces)


def _to_yyyymmdd(moment: Expression) -> Expression:
    year_and_month = _two_fields("year", 100, "month", moment)
    return add(multiply(year_and_month, integer(100)), _field("day", moment))


_PART_FUNCTIONS = (
    "year quarter month week weekofyear day dayofmonth dayofweek weekday dayofyear isodow isoyear "
    "yearweek hour minute second millisecond microsecond decade century epoch"
)

TEMPORAL_FUNCTIONS: dict[str, Callable[..., Expression]] = {
    **{name: partial(_extract, _PARTS[name]) for name in _PART_FUNCTIONS.split()},
    **dict.fromkeys(("date_part", "datepart"), lambda name, moment: _extract(_part(name), moment)),
    **dict.fromkeys(("date_trunc", "datetrunc"), _date_trunc),
    **dict.fromkeys(("date_diff", "datediff"), _date_diff),
    "date": lambda value: cast(value, DATE),
    "last_day": _last_day,
    "make_date": _make_date,
    "monthname": partial(_name_of, "month", _MONTHS),
    "dayname": partial(_name_of, "isodow", _DAYS),
    "strftime": _strftime,
    # ClickHouse's spellings
    "toyear": partial(_field, "year"),
    "tomonth": partial(_field, "month"),
    "toisoweek": partial(_field, "week"),
    "toyyyymm": partial(_two_fields, "year", 100, "month"),
    "toyyyymmdd": _to_yyyymmdd,
}
