"""Comparisons and IN, on numbers and on the codes of one ordered dictionary. NULLs are the caller's job."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from smalti.engine.codegen.scalar.values import (
    any_true,
    boolean,
    constant,
    in_width,
    literal_of,
    nearest_float,
)
from smalti.engine.codegen.value import Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Call, Literal, Op
from smalti.engine.types import BIGINT, BOOLEAN, DOUBLE, HUGEINT
from smalti.operators.block.bitmap import bitmap_words
from smalti.operators.scalar import floats, membership, wide

OPERATORS: dict[Op, tuple[str, Callable[[Any, Any], bool]]] = {
    Op.EQUAL: ("==", operator.eq),
    Op.NOT_EQUAL: ("!=", operator.ne),
    Op.LESS: ("<", operator.lt),
    Op.LESS_EQUAL: ("<=", operator.le),
}
_MOST_UNROLLED = 8
_MOST_BITMAP_BITS = 2**20


def _rank(literal: Literal) -> tuple[bool, Any]:
    is_nan = isinstance(literal.value, float) and math.isnan(literal.value)
    return is_nan, 0 if is_nan else literal.value


def compare(writer: KernelWriter, op: Op, a: Value, b: Value) -> Value:
    """Bounds never decide a comparison, so that the kernel stays the same when a literal changes."""
    symbol, holds = OPERATORS[op]
    left, right = literal_of(a), literal_of(b)
    if left and right and left.value is not None and right.value is not None:
        return constant(writer, holds(_rank(left), _rank(right)), BOOLEAN)
    if a.domain.floating:
        code = _from_tests(writer, op, floats.equal_floats, floats.less_floats, a.code, b.code)
    elif a.domain.wide or b.domain.wide:
        pairs = in_width(writer, a, True), in_width(writer, b, True)
        code = _from_tests(writer, op, wide.equal_wide, wide.less_wide, *pairs)
    else:
        code = f"{a.code} {symbol} {b.code}"
    return boolean(writer, op, code)


def _from_tests(
    writer: KernelWriter, op: Op, equal: Callable[..., bool], less: Callable[..., bool], a: str, b: str
) -> str:
    match op:
        case Op.EQUAL:
            return writer.call(equal, a, b)
        case Op.NOT_EQUAL:
            return f"not {writer.call(equal, a, b)}"
        case Op.LESS:
            return writer.call(less, a, b)
    return f"not {writer.call(less, b, a)}"


def is_member(writer: KernelWriter, value: Value, members: Sequence[Any]) -> Value:
    """Whether a number or code is one of some Python numbers."""
    type = DOUBLE if value.domain.floating else HUGEINT
    if len(members) <= _MOST_UNROLLED or literal_of(value):
        tests = [compare(writer, Op.EQUAL, value, constant(writer, member, type)) for member in members]
        if all(test.domain.size == 1 for test in tests):
            return constant(writer, any(test.domain.low for test in tests), BOOLEAN)
        return boolean(writer, "found", any_true(writer, "found", *(test.code for test in tests)))
    if value.domain.floating:
        code = _search(writer, writer.call(floats.float_key, value.code), _float_keys(members))
    elif value.domain.wide:
        lows, highs = np.array([wide.split_words(member) for member in sorted(members)], np.int64).T.copy()
        tables = writer.table("lows", lows), writer.table("highs", highs)
        code = writer.call(
            membership.in_sorted_wide, value.code, *tables, writer.argument("count", len(lows))
        )
    else:
        least, most = BIGINT.limits
        code = _search(writer, value.code, np.array([m for m in members if least <= m <= most], np.int64))
    return boolean(writer, "found", code)


def _float_keys(members: Sequence[float]) -> np.ndarray:
    """What `float_key` gives in a kernel."""
    numbers = np.array(members, np.float64) + 0.0
    bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.int64)
    return bits ^ (bits >> 63 & BIGINT.limits[1])


def _search(writer: KernelWriter, key: str, members: np.ndarray) -> str:
    if not len(members):
        return "False"
    members = np.unique(members)
    low, high = int(members[0]), int(members[-1])
    if high - low >= _MOST_BITMAP_BITS:
        table, count = writer.table("members", members), writer.argument("count", len(members))
        return writer.call(membership.in_sorted, key, table, count)
    bits = np.zeros(bitmap_words(high - low + 1) * 32, np.bool_)
    bits[members - low] = True
    bitmap = writer.table("members", np.packbits(bits, bitorder="little").view(np.uint32))
    return writer.call(
        membership.in_bitmap, key, bitmap, writer.argument("low", low), writer.argument("high", high)
    )


def members_of(call: Call) -> list[Any]:
    """The list of an IN."""
    listed = [member for member in call.arguments[1:] if isinstance(member, Literal)]
    return [
        nearest_float(each.value, each.type) if isinstance(each.value, float) else each.value
        for each in listed
    ]
