"""Casts to text, in DuckDB's formats."""

from typing import Any

import numpy as np

from smalti.engine.codegen.scalar.moments import ticks_a_day
from smalti.engine.types import Kind, SqlType
from smalti.operators.scalar.calendar import civil_date


def printed(held: Any, type: SqlType) -> str:
    match type.kind:
        case Kind.BOOLEAN:
            return "true" if held else "false"
        case Kind.FLOAT:
            # NumPy knows the fewest digits that name a single, and Python lays them out as DuckDB does.
            return repr(float(str(np.float32(held))) if type.bits == 32 else held)
        case Kind.DECIMAL if type.scale:
            whole, fraction = divmod(abs(held), 10**type.scale)
            before_point = whole if whole or type.precision > type.scale else ""
            return f"{'-' if held < 0 else ''}{before_point}.{fraction:0{type.scale}}"
        case Kind.DATE:
            return _date(held)
        case Kind.TIMESTAMP:
            return _timestamp(held, type)
    return str(held)


def _date(days: int) -> str:
    year, month, day = civil_date(days)
    return f"{year:04}-{month:02}-{day:02}" if year > 0 else f"{1 - year:04}-{month:02}-{day:02} (BC)"


def _timestamp(ticks: int, type: SqlType) -> str:
    days, time = divmod(ticks, ticks_a_day(type))
    seconds, fraction = divmod(time, 10**type.scale)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    decimals = f".{fraction:0{type.scale}}".rstrip("0") if fraction else ""
    return f"{_date(days)} {clock}{decimals}{'+00' if type.zone else ''}"
