"""Literals from numbers and text in the query, and from parameters."""

import datetime
import re
from collections.abc import Mapping, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np
from sqlglot import exp

from smalti.engine.plan.expressions import Expression, Literal
from smalti.engine.sql.refusal import Refusal, invalid, shorten, suggestion, unsupported
from smalti.engine.types import (
    BIGINT,
    BOOLEAN,
    DATE,
    DOUBLE,
    FLOAT,
    HUGEINT,
    INTEGER,
    MAX_PRECISION,
    SECONDS_A_DAY,
    TEXT,
    TIMESTAMP,
    Kind,
    SqlType,
    decimal,
)

Parameters = Sequence[object] | Mapping[str, object] | None

# A bare NULL, told by identity from a NULL that has a type: it takes the type of whatever it meets.
NULL = Literal(None, INTEGER)
FALSE = Literal(0, BOOLEAN)

TIMESTAMP_NS = SqlType(Kind.TIMESTAMP, scale=9)
TIMESTAMP_UTC = SqlType(Kind.TIMESTAMP, scale=6, zone="UTC")

_EPOCH = datetime.datetime(1970, 1, 1)
_EXACT = Context(prec=200, rounding=ROUND_HALF_UP)
_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)(e[+-]?\d{1,4})?", re.ASCII | re.IGNORECASE)
_MOMENT = re.compile(
    r"(\d{1,4})[-/](\d\d?)[-/](\d\d?)"
    r"(?:[ T](\d\d?):(\d\d?)(?::(\d\d?)(?:\.(\d+))?)?(?:Z| UTC|([+-])(\d\d)(?::?(\d\d))?)?)?",
    re.ASCII,
)
_TRUTHS = {"true": 1, "t": 1, "yes": 1, "y": 1, "1": 1, "false": 0, "f": 0, "no": 0, "n": 0, "0": 0}


class TypedLiteral(Literal):
    """A parameter or a cast constant. Unlike a bare integer, it keeps its type beside a narrower one."""


def typed(value: Expression) -> Expression:
    return value if (whole := integer_value(value)) is None else TypedLiteral(whole, value.type)


def fits(value: int, sql_type: SqlType) -> bool:
    least, greatest = sql_type.limits
    return least <= value <= greatest


def integer(value: int) -> Literal:
    for sql_type in (INTEGER, BIGINT, HUGEINT):
        if fits(abs(value), sql_type):
            return Literal(value, sql_type)
    raise unsupported("an integer of more than 128 bits")


def string(value: str) -> Literal:
    return Literal(value, TEXT)


def integer_value(expression: Expression) -> int | None:
    """The value of an integer literal; None for anything else."""
    if isinstance(expression, Literal) and expression.type.kind is Kind.INTEGER:
        return expression.value if isinstance(expression.value, int) else None
    return None


def text_value(expression: Expression) -> str | None:
    """The value of a text literal; None for anything else."""
    if isinstance(expression, Literal) and isinstance(expression.value, str):
        return expression.value
    return None


def required_text(expression: Expression, role: str) -> str:
    value = text_value(expression)
    if value is None:
        raise unsupported(f"{role} that is not a text constant")
    return value


def number(written: str) -> Literal:
    if not _NUMBER.fullmatch(written):
        raise invalid(f"malformed number {shorten(written)}")
    whole, point, fraction = written.partition(".")
    digits = whole + fraction
    if "e" in written.lower() or (point and len(digits) > MAX_PRECISION):
        return Literal(float(written), DOUBLE)
    if not point:
        return integer(int(Decimal(written)))
    return Literal(int(digits), decimal(len(digits), len(fraction)))


def from_text(text: str, sql_type: SqlType) -> Literal:
    """A text literal as a value of another type."""
    try:
        return Literal(_read(text.strip(), sql_type), sql_type)
    except (ValueError, KeyError, ArithmeticError):
        raise invalid(f"'{shorten(text)}' is not a valid {sql_type}") from None


def round_float(value: float, sql_type: SqlType) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value)) if sql_type.bits == 32 else value


def _read(text: str, sql_type: SqlType) -> int | float:
    if sql_type.kind is Kind.BOOLEAN:
        return _TRUTHS[text.lower()]
    if sql_type.kind is Kind.FLOAT:
        return round_float(float(text), sql_type)
    if sql_type.kind in (Kind.DATE, Kind.TIMESTAMP):
        value = _read_moment(text, sql_type)
    elif _NUMBER.fullmatch(text):
        value = int(_EXACT.to_integral_value(_EXACT.scaleb(Decimal(text), sql_type.scale)))
    else:
        raise ValueError(text)
    if not fits(value, sql_type):
        raise ValueError(text)
    return value


def _read_moment(text: str, sql_type: SqlType) -> int:
    match = _MOMENT.fullmatch(text)
    if match is None:
        raise ValueError(text)
    year, month, day, hour, minute, second = (int(field or 0) for field in match.groups()[:6])
    fraction, sign, offset_hours, offset_minutes = match.groups("0")[6:]
    elapsed = datetime.datetime(year, month, day, hour, minute, second) - _EPOCH
    if sql_type.kind is Kind.DATE:
        return elapsed.days
    seconds = elapsed.days * SECONDS_A_DAY + elapsed.seconds
    if sql_type.zone:
        seconds -= (-60 if sign == "-" else 60) * (int(offset_hours) * 60 + int(offset_minutes))
    return seconds * 10**sql_type.scale + int(fraction.ljust(sql_type.scale, "0")[: sql_type.scale])


def from_python(value: object) -> Literal:
    match value:
        case None:
            return NULL
        case bool() | np.bool_():
            return Literal(int(value), BOOLEAN)
        case int() | np.integer() if not isinstance(value, np.timedelta64):
            return integer(int(value))
        case float() | np.floating():
            return Literal(float(value), FLOAT if isinstance(value, np.float32) else DOUBLE)
        case str():
            return string(str.__str__(value))
        case Decimal():
            return _from_decimal(value)
        case np.datetime64() if np.datetime_data(value.dtype)[0] == "ns" and not np.isnat(value):
            return Literal(int(value.astype(np.int64)), TIMESTAMP_NS)
        case np.datetime64() if not isinstance(value.item(), int):
            return from_python(value.item())
        case datetime.datetime():
            return _from_datetime(value)
        case datetime.date():
            return Literal((value - _EPOCH.date()).days, DATE)
    raise unsupported(f"a parameter of type {type(value).__name__}")


def _from_decimal(value: Decimal) -> Literal:
    _, digits, exponent = value.as_tuple()
    if isinstance(exponent, int):
        scale = max(-exponent, 0)
        precision = len(digits) + max(exponent, 0) if len(digits) >= scale else scale + 1
        if precision <= MAX_PRECISION:
            return Literal(int(_EXACT.scaleb(value, scale)), decimal(precision, scale))
    return Literal(float("nan") if value.is_nan() else float(value), DOUBLE)


def _from_datetime(value: datetime.datetime) -> Literal:
    if value != value:  # pandas' missing time
        return NULL
    offset = value.utcoffset()
    elapsed = value.replace(tzinfo=None) - _EPOCH - (offset or datetime.timedelta())
    return Literal(
        elapsed // datetime.timedelta(microseconds=1), TIMESTAMP if offset is None else TIMESTAMP_UTC
    )


def parameters_by_name(parameters: Parameters) -> dict[str, object]:
    """Names are casefolded, and the items of a list are named by their numbers."""
    if isinstance(parameters, Mapping):
        return {str(name).casefold(): value for name, value in parameters.items()}
    if parameters is None:
        return {}
    if isinstance(parameters, Sequence | np.ndarray) and not isinstance(parameters, str | bytes):
        return {str(position): value for position, value in enumerate(parameters, 1)}
    raise invalid(f"parameters must be a list or a dict, not {type(parameters).__name__}")


def bind_parameters(tree: exp.Expr, parameters: Parameters) -> dict[str, Literal]:
    """The value of each placeholder, by its casefolded name. Each `?` is given its number as a name."""
    given = parameters_by_name(parameters)
    placeholders = list(tree.find_all(exp.Placeholder))
    unnamed = sorted((node for node in placeholders if not node.this), key=lambda node: node.meta["start"])
    if 0 < len(unnamed) < len(placeholders):
        raise unsupported("mixing ? with $ parameters", unnamed[0])
    for position, node in enumerate(unnamed, 1):
        node.set("this", str(position))
    wanted = {node.name.casefold(): node for node in placeholders}
    if wanted.keys() != given.keys():
        raise _mismatch(wanted, list(given))
    return {name: from_python(value) for name, value in given.items()}


def _mismatch(wanted: Mapping[str, exp.Placeholder], given: list[str]) -> Refusal:
    missing = min((name for name in wanted if name not in given), default=None)
    counts = f"the query takes {len(wanted)} parameter{'' if len(wanted) == 1 else 's'} and got {len(given)}"
    if missing is None:
        return invalid(counts)
    return invalid(f"{counts}: ${missing} has no value{suggestion(missing, given)}", wanted[missing])
