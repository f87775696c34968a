"""Casts from text, in the formats that DuckDB reads."""

import re
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_UP, Context, DecimalException

from smalti.engine.codegen.scalar.values import nearest_float
from smalti.engine.types import MAX_PRECISION, Kind, SqlType
from smalti.operators.scalar.calendar import first_of_month

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), 1) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), 0
)
_DIGITS = "[0-9]+(?:_[0-9]+)*"
_NUMBER = re.compile(
    rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?{_DIGITS})?", re.IGNORECASE
)
_NOT_FINITE = re.compile("[+-]?(?:inf|infinity|nan)", re.IGNORECASE | re.ASCII)
_OTHER_BASE = re.compile("0x[0-9a-f]+(?:_[0-9a-f]+)*|0b[01]+(?:_[01]+)*", re.IGNORECASE)
_MOMENT = re.compile(
    r"""(?P<year>-?0{0,99}\d{2,7}) (?P<separator>[-/\\ ]) (?P<month>\d\d?) (?P=separator) (?P<day>\d\d?)
    (?P<bc>\ \(BC\))?
    (?: (?:T|\s+) (?P<hour>\d\d?) : (?P<minute>\d\d?) (?: : (?P<second>\d\d?) (?:\.(?P<fraction>\d*))? )?
        (?: Z | \ UTC | (?P<sign>[+-]) (?P<zone_hours>\d\d) (?: :? (?P<zone_minutes>\d\d) )? )?
    )?""",
    re.VERBOSE | re.ASCII,
)
_WHITESPACE = " \t\n\v\f\r"


def parse(text: str, type: SqlType) -> int | float | None:
    """The value that a text stands for, held as `Kind` says. None if there is none of this type."""
    if type.kind is Kind.BOOLEAN:
        return _BOOLEANS.get(text.lower())
    text = text.strip(_WHITESPACE)
    if type.kind is Kind.FLOAT:
        return _float(text, type)
    held = _moment(text, type) if type.kind in (Kind.DATE, Kind.TIMESTAMP) else _exact(text, type)
    low, high = type.limits
    return held if held is not None and low <= held <= high else None


def _float(text: str, type: SqlType) -> float | None:
    if not (_NUMBER.fullmatch(text) or _NOT_FINITE.fullmatch(text)):
        return None
    return nearest_float(float(text), type)


def _exact(text: str, type: SqlType) -> int | None:
    if type.kind is Kind.INTEGER and _OTHER_BASE.fullmatch(text):
        return int(text, 0)
    if not _NUMBER.fullmatch(text):
        return None
    context = Context(len(text) + MAX_PRECISION, ROUND_HALF_UP, MIN_EMIN, MAX_EMAX)
    try:
        number = context.scaleb(context.create_decimal(text.replace("_", "")), type.scale)
    except DecimalException:
        return None
    return None if number and number.adjusted() > MAX_PRECISION else int(context.to_integral_value(number))


def _moment(text: str, type: SqlType) -> int | None:
    found = _MOMENT.fullmatch(text)
    if not found:
        return None
    fields = ("year", "month", "day", "hour", "minute", "second", "zone_hours", "zone_minutes")
    year, month, day, hour, minute, second, zone_hours, zone_minutes = (
        int(found[name] or 0) for name in fields
    )
    year = 1 - year if found["bc"] else year
    days, seconds = first_of_month(year, month) + day - 1, 3600 * hour + 60 * minute + second
    fraction = int((found["fraction"] or "")[:9].ljust(9, "0"))
    is_date = 1 <= month <= 12 and day >= 1 and days < first_of_month(year, month + 1)
    if not is_date or minute > 59 or second > 59 or (seconds, fraction) > (86_400, 0):
        return None
    if type.kind is Kind.DATE:
        return days
    ahead = (3600 * zone_hours + 60 * zone_minutes) * (-1 if found["sign"] == "-" else 1)
    seconds -= ahead if type.zone else 0  # a plain timestamp keeps the time as written
    return (86_400 * days + seconds) * 10**type.scale + fraction // 10 ** (9 - type.scale)
