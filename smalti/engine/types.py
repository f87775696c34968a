"""SQL types and how they map to Arrow."""

from dataclasses import dataclass
from enum import Enum

import pyarrow as pa

MAX_PRECISION = 38
SECONDS_A_DAY = 86_400
SECONDS_IN = {"hour": 3600, "minute": 60, "second": 1}  # the parts of a time of day


class Kind(Enum):
    """What a value is, and so how kernels and literals hold it."""

    BOOLEAN = "boolean"  # 0 or 1
    INTEGER = "integer"
    DECIMAL = "decimal"  # the value times 10**scale
    FLOAT = "float"
    DATE = "date"  # days since 1970-01-01
    TIMESTAMP = "timestamp"  # seconds since 1970-01-01 UTC, times 10**scale
    TEXT = "text"  # a dictionary code in kernels, a str in literals


@dataclass(frozen=True)
class SqlType:
    kind: Kind
    bits: int = 0  # integers and floats
    signed: bool = True
    precision: int = 0  # decimals
    scale: int = 0  # decimals; timestamps have 6 or 9
    zone: str | None = None  # timestamps; only a label, since all arithmetic is in UTC

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest integer that stands for a value of this type."""
        match self.kind:
            case Kind.BOOLEAN:
                return 0, 1
            case Kind.DECIMAL:
                return 1 - 10**self.precision, 10**self.precision - 1
            case Kind.INTEGER if not self.signed:
                return 0, 2**self.bits - 1
        bits = self.bits or (32 if self.kind is Kind.DATE else 64)
        return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1

    def to_arrow(self) -> pa.DataType:
        match self.kind:
            case Kind.BOOLEAN:
                return pa.bool_()
            case Kind.INTEGER if self.bits == 128:
                return pa.decimal128(MAX_PRECISION, 0)
            case Kind.INTEGER:
                return pa.type_for_alias(f"{'' if self.signed else 'u'}int{self.bits}")
            case Kind.DECIMAL:
                return pa.decimal128(self.precision, self.scale)
            case Kind.FLOAT:
                return pa.float32() if self.bits == 32 else pa.float64()
            case Kind.DATE:
                return pa.date32()
            case Kind.TIMESTAMP:
                return pa.timestamp("ns" if self.scale == 9 else "us", self.zone)
        return pa.string()

    def __str__(self) -> str:
        match self.kind:
            case Kind.INTEGER:
                return ("" if self.signed else "U") + _INTEGER_NAMES[self.bits]
            case Kind.DECIMAL:
                return f"DECIMAL({self.precision},{self.scale})"
            case Kind.FLOAT:
                return "FLOAT" if self.bits == 32 else "DOUBLE"
            case Kind.TEXT:
                return "VARCHAR"
        return self.kind.name


_INTEGER_NAMES = {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER", 64: "BIGINT", 128: "HUGEINT"}

BOOLEAN = SqlType(Kind.BOOLEAN)
INTEGER = SqlType(Kind.INTEGER, 32)
BIGINT = SqlType(Kind.INTEGER, 64)
HUGEINT = SqlType(Kind.INTEGER, 128)
FLOAT = SqlType(Kind.FLOAT, 32)
DOUBLE = SqlType(Kind.FLOAT, 64)
DATE = SqlType(Kind.DATE)
TIMESTAMP = SqlType(Kind.TIMESTAMP, scale=6)
TEXT = SqlType(Kind.TEXT)


def decimal(precision: int, scale: int) -> SqlType:
    return SqlType(Kind.DECIMAL, precision=precision, scale=scale)


def from_arrow(arrow: pa.DataType) -> SqlType | None:
    """The SQL type of an Arrow column, or None if queries cannot read it."""
    types = pa.types
    if types.is_dictionary(arrow):
        return from_arrow(arrow.value_type)
    if types.is_boolean(arrow):
        return BOOLEAN
    if types.is_null(arrow):
        return INTEGER
    if types.is_integer(arrow):
        return SqlType(Kind.INTEGER, arrow.bit_width, types.is_signed_integer(arrow))
    if types.is_floating(arrow):
        return DOUBLE if arrow.bit_width == 64 else FLOAT
    if types.is_decimal(arrow) and 0 <= arrow.scale <= arrow.precision <= MAX_PRECISION:
        return decimal(arrow.precision, arrow.scale)
    if types.is_date(arrow):
        return DATE
    if types.is_timestamp(arrow):
        return SqlType(Kind.TIMESTAMP, scale=9 if arrow.unit == "ns" else 6, zone=arrow.tz)
    if types.is_string(arrow) or types.is_large_string(arrow) or types.is_string_view(arrow):
        return TEXT
    return None
