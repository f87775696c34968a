"""The proleptic Gregorian calendar, on days since 1970-01-01. Year 0 is 1 BC.

These functions also run on the host, where they give the bounds of their own results. Inside, years start
in March, which puts the leap day last.
"""

_DAYS_IN_400_YEARS = 146_097
_MARCH_OF_YEAR_ZERO = -719_468


def civil_date(days: int) -> tuple[int, int, int]:
    """The year, month and day."""
    quarter_days = 4 * (days - _MARCH_OF_YEAR_ZERO) + 3
    century = quarter_days // _DAYS_IN_400_YEARS
    in_century = (quarter_days - century * _DAYS_IN_400_YEARS) | 3
    year = in_century // 1461
    in_year = (in_century - year * 1461) >> 2
    month = (5 * in_year + 2) // 153
    day = in_year - (153 * month + 2) // 5 + 1
    is_next_year = month >= 10
    return 100 * century + year + is_next_year, month + 3 - 12 * is_next_year, day


def first_of_month(year: int, month: int) -> int:
    """The month may lie outside 1 to 12."""
    months = 12 * year + month - 3
    years = months // 12
    leap_days = (years >> 2) - years // 100 + years // 400
    return _MARCH_OF_YEAR_ZERO + 365 * years + leap_days + (153 * (months - 12 * years) + 2) // 5


def year_of(days: int) -> int:
    return civil_date(days)[0]


def quarter_of(days: int) -> int:
    return (month_of(days) + 2) // 3


def month_of(days: int) -> int:
    return civil_date(days)[1]


def day_of_month(days: int) -> int:
    return civil_date(days)[2]


def day_of_year(days: int) -> int:
    return days - start_of_year(days) + 1


def day_of_week(days: int) -> int:
    """Sunday is 0."""
    return (days + 4) % 7


def iso_day_of_week(days: int) -> int:
    """Monday is 1."""
    return (days + 3) % 7 + 1


def iso_year_of(days: int) -> int:
    """A week belongs to the year of its Thursday."""
    return year_of(start_of_week(days) + 3)


def iso_week_of(days: int) -> int:
    return (day_of_year(start_of_week(days) + 3) + 6) // 7


def start_of_year(days: int) -> int:
    return first_of_month(year_of(days), 1)


def start_of_quarter(days: int) -> int:
    year, month, _ = civil_date(days)
    return first_of_month(year, month - (month - 1) % 3)


def start_of_month(days: int) -> int:
    return days - day_of_month(days) + 1


def start_of_week(days: int) -> int:
    return days - iso_day_of_week(days) + 1


def add_months(days: int, months: int) -> int:
    """The same day of another month, or that month's last day."""
    year, month, day = civil_date(days)
    return min(first_of_month(year, month + months) + day, first_of_month(year, month + months + 1)) - 1
