"""Typed, immutable scalar expressions.

The binder makes every conversion explicit. Unless an operation says otherwise, it is NULL when an
argument is, and it does what DuckDB does. Exact arithmetic never wraps: a result may outgrow its declared
type, and only going past 128 bits is an error.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from itertools import count
from operator import is_

from smalti.engine.types import BOOLEAN, SqlType


class Op(StrEnum):
    # Logic, in three values. AND and OR take two or more arguments.
    AND = auto()
    OR = auto()
    NOT = auto()
    IS_NULL = auto()

    # Comparisons. Both sides have one kind and scale, but may differ in width. NaN equals NaN and is
    # the greatest float.
    EQUAL = auto()
    NOT_EQUAL = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    SAME = auto()  # IS NOT DISTINCT FROM
    IN = auto()  # (value, literal, ...), no literal NULL

    # Choices. Every branch has the result's kind and scale.
    CASE = auto()  # (condition, value, condition, value, ..., otherwise)
    COALESCE = auto()
    GREATEST = auto()  # skips NULLs
    LEAST = auto()
    REQUIRE = auto()  # (value, condition, message literal): the value; an error if the condition is false

    CAST = auto()  # to the call's type; an error if the value does not fit
    TRY_CAST = auto()  # NULL instead of that error
    RESCALE = auto()  # an implicit cast between exact numbers to an equal or larger scale; never an error

    # Arithmetic. Both sides are floats, or both are exact. Exact sides share the result's scale, except
    # that MULTIPLY adds scales. ADD and SUBTRACT also work on the integers behind dates and timestamps.
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # floats only
    QUOTIENT = auto()  # integers, rounding toward zero
    REMAINDER = auto()
    NEGATE = auto()
    ABS = auto()
    SIGN = auto()
    ROUND = auto()  # (number, digits literal); a decimal comes out at the call's scale
    TRUNC = auto()
    FLOOR = auto()
    CEIL = auto()

    # Doubles in, a double out.
    SQRT = auto()
    EXP = auto()
    LN = auto()
    LOG2 = auto()
    LOG10 = auto()
    POWER = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()

    # Dates and timestamps. A part is a text literal: year, quarter, month, week, day, hour, minute or
    # second, and for EXTRACT also isoyear, dow, isodow, doy and epoch (whole seconds).
    EXTRACT = auto()  # (part, moment)
    DATE_TRUNC = auto()  # (part, moment), giving the moment's own type
    ADD_MONTHS = auto()  # (moment, months), giving the moment's own type

    # Text. Positions count characters from 1.
    LIKE = auto()  # (text, pattern, escape literal or '')
    REGEXP_MATCHES = auto()  # (text, pattern literal)
    LENGTH = auto()
    STRPOS = auto()  # (text, part)
    SUBSTRING = auto()  # (text, start) or (text, start, length)
    LEFT = auto()
    RIGHT = auto()
    UPPER = auto()
    LOWER = auto()
    LTRIM = auto()  # (text, characters literal)
    RTRIM = auto()
    LPAD = auto()  # (text, length, fill)
    RPAD = auto()
    REPLACE = auto()
    REVERSE = auto()
    SPLIT_PART = auto()  # (text, separator, position)
    CONCAT = auto()  # two or more texts, as || joins them


@dataclass(frozen=True, eq=False)
class Column:
    """A value that one plan node makes for each row. Only the object matters: the name is a label."""

    name: str
    type: SqlType
    number: int = field(default_factory=count().__next__, repr=False)  # columns made later have greater ones


@dataclass(frozen=True)
class Literal:
    value: int | float | str | None = field(compare=False)  # held as `Kind` says
    type: SqlType
    _identity: object = field(init=False, repr=False)

    def __post_init__(self) -> None:
        """As parts of an expression, two NaNs are the same and the two zeros are not."""
        value = self.value
        object.__setattr__(self, "_identity", value.hex() if isinstance(value, float) else value)


@dataclass(frozen=True)
class Call:
    op: Op
    arguments: tuple["Expression", ...]
    type: SqlType

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(columns_in(*self.arguments))


Expression = Column | Literal | Call

TRUE = Literal(1, BOOLEAN)


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, Call):
        for argument in expression.arguments:
            yield from walk(argument)


def columns_in(*expressions: Expression) -> list[Column]:
    """The columns that the expressions read, in order of first use."""
    found: list[Column] = []
    for expression in expressions:
        if isinstance(expression, Column):
            found.append(expression)
        elif isinstance(expression, Call):
            found += expression.columns
    return list(dict.fromkeys(found))


def literals_in(*expressions: Expression) -> list[Literal]:
    return [part for expression in expressions for part in walk(expression) if isinstance(part, Literal)]


def transform(expression: Expression, change: Callable[[Expression], Expression | None]) -> Expression:
    """Replace each outermost part for which `change` returns an expression."""
    changed = change(expression)
    if changed is not None:
        return changed
    if isinstance(expression, Call):
        arguments = tuple([transform(argument, change) for argument in expression.arguments])
        if not all(map(is_, arguments, expression.arguments)):
            return Call(expression.op, arguments, expression.type)
    return expression


def substitute(expression: Expression, replacements: Mapping[Column, Expression]) -> Expression:
    if not replacements:
        return expression
    return transform(expression, lambda part: replacements.get(part) if isinstance(part, Column) else None)


def condition(op: Op, *arguments: Expression) -> Call:
    """A call that gives a boolean."""
    return Call(op, arguments, BOOLEAN)


def operands(op: Op, expression: Expression) -> list[Expression]:
    """The terms of a nested AND or OR."""
    if isinstance(expression, Call) and expression.op is op:
        return [term for argument in expression.arguments for term in operands(op, argument)]
    return [expression]


def conjuncts(predicate: Expression) -> list[Expression]:
    return [term for term in operands(Op.AND, predicate) if term != TRUE]


def all_of(predicates: Iterable[Expression]) -> Expression:
    terms = [term for predicate in predicates for term in conjuncts(predicate)]
    return TRUE if not terms else terms[0] if len(terms) == 1 else condition(Op.AND, *terms)
