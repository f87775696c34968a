"""Functions of dates and timestamps. Their bounds are tight, since groups over them become dense arrays."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from smalti.engine.codegen.scalar.arithmetic import Rounding, add, as_result, divide, times
from smalti.engine.codegen.scalar.values import constant, define, literal_of, require, restrict, retyped
from smalti.engine.codegen.value import Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Call, Op
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT, INTEGER, SECONDS_A_DAY, SECONDS_IN, Kind, SqlType
from smalti.operators.scalar import calendar

DayFunction = Callable[..., int]

_MOST_TABLED_DAYS = 2**14
_SECONDS = SECONDS_IN | {"day": SECONDS_A_DAY}
_CLOCK_CYCLES = {"hour": 24, "minute": 60, "second": 60}
_YEARS: dict[str, DayFunction] = {"year": calendar.year_of, "isoyear": calendar.iso_year_of}
# Each part that repeats, with its least and greatest value.
_CYCLES: dict[str, tuple[DayFunction, int, int]] = {
    "quarter": (calendar.quarter_of, 1, 4),
    "month": (calendar.month_of, 1, 12),
    "week": (calendar.iso_week_of, 1, 53),
    "day": (calendar.day_of_month, 1, 31),
    "doy": (calendar.day_of_year, 1, 366),
    "dow": (calendar.day_of_week, 0, 6),
    "isodow": (calendar.iso_day_of_week, 1, 7),
}
_STARTS: dict[str, DayFunction] = {
    "year": calendar.start_of_year,
    "quarter": calendar.start_of_quarter,
    "month": calendar.start_of_month,
    "week": calendar.start_of_week,
}


def ticks_a_day(type: SqlType) -> int:
    return 1 if type.kind is Kind.DATE else SECONDS_A_DAY * 10**type.scale


def day_of(writer: KernelWriter, moment: Value) -> Value:
    return divide(writer, moment, ticks_a_day(moment.domain.type), Rounding.DOWN)


@lru_cache(256)
def _for_each_day(function: DayFunction, first: int, last: int) -> np.ndarray:
    return np.asarray(function(np.arange(first, last + 1)), np.int32)


def _call(writer: KernelWriter, hint: str, function: DayFunction, day: Value, *others: Value) -> str:
    """Over a few years, looking a result up is quicker than the calendar's divisions."""
    first, last = day.domain.low, day.domain.high
    if others or day.domain.size > _MOST_TABLED_DAYS or max(-first, last) > 2**30:
        return writer.call(function, *(each.code for each in (day, *others)))
    table = writer.table(f"{hint}_by_day", _for_each_day(function, first, last))
    return f"np.int64({table}[{day.code} - {writer.argument('first_day', first)}])"


def _monotone(writer: KernelWriter, hint: str, function: DayFunction, *values: Value) -> Value:
    low, high = (
        function(*(each.domain.low for each in values)),
        function(*(each.domain.high for each in values)),
    )
    return define(writer, hint, _call(writer, hint, function, *values), Domain(BIGINT, low, high))


def _modulo(writer: KernelWriter, hint: str, value: Value, cycle: int) -> Value:
    low, high = value.domain.low, value.domain.high
    bounds = (low % cycle, high % cycle) if low // cycle == high // cycle else (0, cycle - 1)
    return define(writer, hint, f"{value.code} % {cycle}", Domain(BIGINT, *bounds))


def _name(part: Value) -> str:
    literal = literal_of(part)
    assert literal is not None
    return str(literal.value)


def _part(writer: KernelWriter, name: str, moment: Value) -> Value:
    is_date, ticks_a_second = moment.domain.type.kind is Kind.DATE, 10**moment.domain.type.scale
    if name == "epoch":
        return (
            times(writer, moment, SECONDS_A_DAY)
            if is_date
            else divide(writer, moment, ticks_a_second, Rounding.DOWN)
        )
    if name in _CLOCK_CYCLES:
        if is_date:
            return constant(writer, 0, BIGINT)
        count = divide(writer, moment, _SECONDS[name] * ticks_a_second, Rounding.DOWN)
        return _modulo(writer, name, count, _CLOCK_CYCLES[name])
    day = day_of(writer, moment)
    if name in _YEARS:
        return _monotone(writer, name, _YEARS[name], day)
    function, low, high = _CYCLES[name]
    if day.domain.size == 1:
        low = high = function(day.domain.low)
    return define(writer, name, _call(writer, name, function, day), Domain(BIGINT, low, high))


def _extract(writer: KernelWriter, call: Call, part: Value, moment: Value) -> Value:
    return retyped(_part(writer, _name(part), moment), call.type)


def _truncate(writer: KernelWriter, call: Call, part: Value, moment: Value) -> Value:
    name, type = _name(part), moment.domain.type
    if name in _STARTS:
        count, unit = _monotone(writer, name, _STARTS[name], day_of(writer, moment)), ticks_a_day(type)
    else:
        unit = 1 if type.kind is Kind.DATE else _SECONDS[name] * 10**type.scale
        count = divide(writer, moment, unit, Rounding.DOWN)
    return as_result(writer, times(writer, count, unit), call.type)


def _add_months(writer: KernelWriter, call: Call, moment: Value, months: Value) -> Value:
    months, fits = restrict(writer, months, *INTEGER.limits)
    require(writer, fits, "Overflow: a number of months is out of range")
    unit = ticks_a_day(moment.domain.type)
    moved = _monotone(writer, "moved", calendar.add_months, day_of(writer, moment), months)
    if unit > 1:
        moved = add(writer, times(writer, moved, unit), _modulo(writer, "time", moment, unit))
    return as_result(writer, moved, call.type)


RULES: dict[Op, Callable[..., Value]] = {
    Op.EXTRACT: _extract,
    Op.DATE_TRUNC: _truncate,
    Op.ADD_MONTHS: _add_months,
}
