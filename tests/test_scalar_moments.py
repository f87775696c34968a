"""Dates and timestamps, against DuckDB and `datetime`."""

import random
from datetime import date

import pytest
from test_scalar_harness import Rows, call

from smalti.engine.plan.expressions import Op
from smalti.engine.types import BIGINT, DATE, INTEGER, TIMESTAMP, Kind, SqlType
from smalti.operators.scalar import calendar

EPOCH = date(1970, 1, 1).toordinal()
MICROSECONDS_A_DAY = 86_400 * 10**6
NANOSECONDS = SqlType(Kind.TIMESTAMP, scale=9)
SPANS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]


def days(year, month, day):
    return date(year, month, day).toordinal() - EPOCH


def test_the_calendar_over_a_whole_cycle():
    for day in [*range(days(1899, 1, 1), days(2300, 1, 1), 11), *range(days(1999, 1, 1), days(2005, 1, 9))]:
        expected = date.fromordinal(day + EPOCH)
        assert calendar.civil_date(day) == (expected.year, expected.month, expected.day)
        iso = calendar.iso_year_of(day), calendar.iso_week_of(day), calendar.iso_day_of_week(day)
        assert iso == expected.isocalendar()


@pytest.mark.parametrize("type", [DATE, TIMESTAMP], ids=str)
def test_parts_and_steps(target, type):
    rows, generator = Rows(target), random.Random(1)
    ends = [days(year, month, 1) - 1 for year in (1900, 1970, 2000, 2021, 2024) for month in (1, 2, 3, 4)]
    values = [-1, 0, *ends, *(generator.randrange(-(10**6), 10**6) for _ in range(200))]
    if type == TIMESTAMP:
        times = [0, 1, MICROSECONDS_A_DAY - 1, *(generator.randrange(MICROSECONDS_A_DAY) for _ in range(9))]
        values = [day * MICROSECONDS_A_DAY + generator.choice(times) for day in values]
    m = rows.add("m", type, [None, *values])
    n = rows.add("n", INTEGER, generator.choices([None, *range(-25, 26)], k=len(rows)))
    other = DATE if type == TIMESTAMP else TIMESTAMP
    cases = {
        **{f"{part}(m)": call(Op.EXTRACT, BIGINT, part, m) for part in SPANS},
        **{
            f"extract({part} from m)": call(Op.EXTRACT, BIGINT, part, m)
            for part in ("isoyear", "dow", "isodow", "doy")
        },
        **{f"date_trunc('{part}', m)::{type}": call(Op.DATE_TRUNC, type, part, m) for part in SPANS},
        "epoch(date_trunc('second', m))::bigint": call(Op.EXTRACT, BIGINT, "epoch", m),
        f"(m + to_months(n))::{type}": call(Op.ADD_MONTHS, type, m, n),
        f"m::{other}": call(Op.CAST, other, m),
        "try(m::timestamp::timestamp_ns)": call(Op.TRY_CAST, NANOSECONDS, m),
    }
    rows.check(cases)
    rows.check_folding(list(cases.values()), range(30))
    rows.check_compiles_for_cuda()


def test_bounds_are_tight(target):
    rows = Rows(target)
    d = rows.add("d", DATE, [days(1992, 1, 31), days(1998, 8, 2)])
    calls = [
        call(Op.EXTRACT, BIGINT, "year", d),
        call(Op.DATE_TRUNC, DATE, "month", d),
        call(Op.ADD_MONTHS, DATE, d, 1),
    ]
    program, domains = rows.compile(calls)
    assert [(domain.low, domain.high) for domain in domains] == [
        (1992, 1998),
        (days(1992, 1, 1), days(1998, 8, 1)),
        (days(1992, 2, 29), days(1998, 9, 2)),
    ]
    assert not program.failures
