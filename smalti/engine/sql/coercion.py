"""DuckDB's casts: which type several values meet in, and how each gets there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from sqlglot import exp

from smalti.engine.plan.expressions import Call, Expression, Literal, Op
from smalti.engine.sql import literals
from smalti.engine.sql.literals import NULL, fits, integer_value, text_value
from smalti.engine.sql.refusal import Refusal, invalid, unsupported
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

EXACT = (Kind.INTEGER, Kind.DECIMAL)
NUMBERS = (*EXACT, Kind.FLOAT)
MOMENTS = (Kind.DATE, Kind.TIMESTAMP)

TINYINT = SqlType(Kind.INTEGER, 8)

_TYPES = {
    "BOOLEAN": BOOLEAN,
    "TINYINT": TINYINT,
    "SMALLINT": SqlType(Kind.INTEGER, 16),
    "INT": INTEGER,
    "BIGINT": BIGINT,
    "INT128": HUGEINT,
    "UTINYINT": SqlType(Kind.INTEGER, 8, signed=False),
    "USMALLINT": SqlType(Kind.INTEGER, 16, signed=False),
    "UINT": SqlType(Kind.INTEGER, 32, signed=False),
    "UBIGINT": SqlType(Kind.INTEGER, 64, signed=False),
    "FLOAT": FLOAT,
    "DOUBLE": DOUBLE,
    "DATE": DATE,
    "TIMESTAMP": TIMESTAMP,
    "TIMESTAMPNTZ": TIMESTAMP,
    "TIMESTAMP_NS": literals.TIMESTAMP_NS,
    "TIMESTAMPTZ": literals.TIMESTAMP_UTC,
    **dict.fromkeys(("TEXT", "VARCHAR", "CHAR", "NVARCHAR"), TEXT),
}


def named_type(node: exp.DataType) -> SqlType:
    name = node.this.name
    sizes = [int(size.name) if size.name.isdigit() else -1 for size in node.expressions]
    if name == "DECIMAL" and len(sizes) in (1, 2):
        precision, scale = (*sizes, 0)[:2]
        if not (0 <= scale <= precision and 1 <= precision <= MAX_PRECISION):
            raise invalid(f"DECIMAL needs a precision from 1 to {MAX_PRECISION}, and no larger a scale")
        return decimal(precision, scale)
    if name == "FLOAT" and len(sizes) == 1:
        return FLOAT if sizes[0] <= 24 else DOUBLE
    if name not in _TYPES or (sizes and _TYPES[name] != TEXT):
        raise unsupported(f"the type {node.sql('duckdb')}")
    return _TYPES[name]


def as_decimal(exact: SqlType) -> SqlType:
    if exact.kind is Kind.DECIMAL:
        return exact
    return decimal(min(len(str(exact.limits[1])), MAX_PRECISION), 0)


def common_type(left: SqlType, right: SqlType) -> SqlType | None:
    """The type that holds the values of both, if there is one."""
    if left == right:
        return left
    kinds = {left.kind, right.kind}
    if Kind.BOOLEAN in kinds:
        other = right if left.kind is Kind.BOOLEAN else left
        return other if other.kind is Kind.INTEGER else None
    if kinds.issubset(MOMENTS):
        return SqlType(Kind.TIMESTAMP, scale=max(left.scale, right.scale), zone=left.zone or right.zone)
    if not kinds.issubset(NUMBERS):
        return None
    if Kind.FLOAT in kinds:
        return DOUBLE if DOUBLE in (left, right) else FLOAT
    if Kind.DECIMAL in kinds:
        left, right = as_decimal(left), as_decimal(right)
        scale = max(left.scale, right.scale)
        whole_digits = max(left.precision - left.scale, right.precision - right.scale)
        return decimal(min(whole_digits + scale, MAX_PRECISION), scale)
    if left.signed == right.signed:
        return left if left.bits > right.bits else right
    return SqlType(Kind.INTEGER, max(side.bits * (1 if side.signed else 2) for side in (left, right)))


def meeting_type(values: Sequence[Expression]) -> SqlType:
    """The common type of some values. Literals give way to the others where they can."""
    firm, integers, texts = [], [], False
    for value in values:
        if text_value(value) is not None:
            texts = True
        elif (whole := integer_value(value)) is not None and not isinstance(value, literals.TypedLiteral):
            integers.append((whole, value.type))
        elif value is not NULL:
            firm.append(value.type)
    if firm:
        met = reduce(_meet, firm)
        firm = [met] + [own for whole, own in integers if not (met.kind is Kind.INTEGER and fits(whole, met))]
    else:
        firm = [own for _, own in integers]
    return reduce(_meet, firm) if firm else TEXT if texts else INTEGER


def _meet(left: SqlType, right: SqlType) -> SqlType:
    common = common_type(left, right)
    if common is None:
        raise invalid(f"cannot mix {left} and {right} without a CAST")
    return common


def units(sql_type: SqlType) -> int:
    """How many steps of an exact type make 1, or of a date or timestamp type make a day."""
    return 10**sql_type.scale * (SECONDS_A_DAY if sql_type.kind is Kind.TIMESTAMP else 1)


def convert(value: Expression, target: SqlType) -> Expression:
    """An implicit cast to exactly this type."""
    source = value.type
    if source == target and value is not NULL:
        return value
    widens = source.kind in EXACT and target.kind in EXACT
    if isinstance(value, Literal):
        if value.value is None:
            return Literal(None, target)
        if isinstance(value.value, str):
            return literals.from_text(value.value, target)
        if source.kind in NUMBERS and target.kind is Kind.FLOAT:
            return Literal(literals.round_float(value.value / units(source), target), target)
        if widens or (source.kind in MOMENTS and target.kind is Kind.TIMESTAMP):
            scaled = int(value.value) * units(target) // units(source)
            if fits(scaled, target):
                return Literal(scaled, target)
    return Call(Op.RESCALE if widens else Op.CAST, (value,), target)


def align(value: Expression, target: SqlType) -> Expression:
    """An implicit cast to this type's kind and scale, which leaves an exact value's width alone."""
    source = value.type
    if source.kind is target.kind and source.scale == target.scale and source.kind is not Kind.FLOAT:
        return value
    return convert(value, target)


def choose(op: Op, *values: Expression) -> Expression:
    """COALESCE, GREATEST or LEAST."""
    if len(values) == 1 or all(value is NULL for value in values):
        return values[0]
    met = meeting_type(values)
    return Call(op, tuple(align(value, met) for value in values), met)


def case(branches: Sequence[tuple[Expression, Expression]], otherwise: Expression = NULL) -> Expression:
    """CASE, from its conditions and their values."""
    met = meeting_type([otherwise, *(value for _, value in branches)])
    parts = [part for test, value in branches for part in (as_boolean(test), align(value, met))]
    return Call(Op.CASE, (*parts, align(otherwise, met)), met)


def cast(value: Expression, target: SqlType, op: Op = Op.CAST) -> Expression:
    """An explicit CAST or TRY_CAST."""
    source = value.type
    if isinstance(value, Literal) and not isinstance(value.value, int | float):
        try:
            return convert(value, target)
        except Refusal:
            if op is Op.CAST:
                raise
    elif source == target:
        return value
    elif TEXT not in (source, target) and (source.kind in MOMENTS) != (target.kind in MOMENTS):
        raise invalid(f"cannot cast {source} to {target}")
    return Call(op, (value,), target)


def without_midnight(value: Expression) -> Expression:
    """The date behind a timestamp that was made from one; any other value as it is."""
    if isinstance(value, Call) and value.op is Op.CAST and value.type.kind is Kind.TIMESTAMP:
        [inner] = value.arguments
        return inner if inner.type == DATE else value
    return value


def as_boolean(value: Expression) -> Expression:
    return value if value.type.kind is Kind.BOOLEAN else cast(value, BOOLEAN)


def expect(value: Expression, kinds: Sequence[Kind], default: SqlType, wanted: str) -> Expression:
    """A function's argument, which must be of one of some kinds. A bare literal becomes a `default`."""
    if value is NULL or (text_value(value) is not None and Kind.TEXT not in kinds):
        return convert(value, default)
    if value.type.kind not in kinds:
        raise invalid(f"expected {wanted}, not {value.type}")
    return value


def as_text(value: Expression) -> Expression:
    return expect(value, (Kind.TEXT,), TEXT, "text")


def as_integer(value: Expression) -> Expression:
    return expect(value, (Kind.INTEGER,), BIGINT, "an integer")


def as_number(value: Expression) -> Expression:
    return expect(value, NUMBERS, BIGINT if value is NULL else DOUBLE, "a number")


def as_double(value: Expression) -> Expression:
    return convert(as_number(value), DOUBLE)


def literal_like(value: int, model: SqlType) -> Literal | None:
    """A literal of the model's kind and scale, made wider if it has to be."""
    widest = replace(model, precision=MAX_PRECISION) if model.kind is Kind.DECIMAL else model
    candidates = (model, INTEGER, BIGINT, HUGEINT) if model.kind is Kind.INTEGER else (model, widest)
    return next((Literal(value, sql_type) for sql_type in candidates if fits(value, sql_type)), None)
