"""The date table, which is the same at every scale factor."""

from datetime import date, timedelta
from functools import cache

import pyarrow as pa

from smalti.ssb_data import words
from smalti.ssb_data.schema import SCHEMAS

_FIRST_DAY, _LAST_DAY = date(1992, 1, 1), date(1998, 12, 31)
_HOLIDAYS = {(1, 1), (12, 24), *((month, 20) for month in (2, 4, 5, 7, 8, 9, 10, 11))}

ORDER_DAYS = (date(1998, 8, 2) - _FIRST_DAY).days + 1


@cache
def date_table() -> pa.Table:
    days = [_FIRST_DAY + timedelta(number) for number in range((_LAST_DAY - _FIRST_DAY).days + 1)]
    return pa.Table.from_pylist([_describe(day) for day in days], SCHEMAS["date"])


def _describe(day: date) -> dict[str, int | str]:
    month = words.MONTHS[day.month - 1]
    day_in_year = day.timetuple().tm_yday
    day_in_week = (day.isoweekday() + 1) % 7 + 1  # dbgen is one day ahead of the real calendar
    return {
        "d_datekey": day.year * 10_000 + day.month * 100 + day.day,
        "d_date": f"{month} {day.day}, {day.year}",
        "d_dayofweek": words.WEEKDAYS[day_in_week - 1],
        "d_month": month,
        "d_year": day.year,
        "d_yearmonthnum": day.year * 100 + day.month,
        "d_yearmonth": f"{month[:3]}{day.year}",
        "d_daynuminweek": day_in_week,
        "d_daynuminmonth": day.day,
        "d_daynuminyear": day_in_year,
        "d_monthnuminyear": day.month,
        "d_weeknuminyear": day_in_year // 7 + 1,
        "d_sellingseason": words.SEASON_OF_MONTH[day.month - 1],
        "d_lastdayinweekfl": int(day_in_week == 7),
        "d_lastdayinmonthfl": int((day + timedelta(1)).day == 1),
        "d_holidayfl": int((day.month, day.day) in _HOLIDAYS),
        "d_weekdayfl": int(2 <= day_in_week <= 6),
    }
