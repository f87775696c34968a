"""Exact arithmetic, logic and choices, against Python's integers and DuckDB."""

import random

import pytest
from test_scalar_harness import Rows, call

from smalti.engine.codegen.scalar import fold
from smalti.engine.plan.expressions import Literal, Op
from smalti.engine.types import BIGINT, BOOLEAN, HUGEINT, INTEGER, Kind, SqlType, decimal
from smalti.errors import QueryError

ROWS = 300
TINYINT = SqlType(Kind.INTEGER, 8)


def integers(seed, bits, nulls=True, zero=True):
    """Numbers of every size up to `bits`, with the extremes."""
    generator, limit = random.Random(seed), 2 ** (bits - 1)
    edges = [-limit, limit - 1, 0, 1, -1, None if nulls else 2]
    values = [
        generator.choice(edges)
        if generator.random() < 0.3
        else generator.randrange(-limit, limit) >> generator.randrange(bits)
        for _ in range(ROWS)
    ]
    return [3 if value == 0 and not zero else value for value in values]


def toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


PYTHON = {
    Op.ADD: lambda a, b: a + b,
    Op.SUBTRACT: lambda a, b: a - b,
    Op.MULTIPLY: lambda a, b: a * b,
    Op.QUOTIENT: toward_zero,
    Op.REMAINDER: lambda a, b: a - b * toward_zero(a, b),
    Op.LESS: lambda a, b: a < b,
    Op.LESS_EQUAL: lambda a, b: a <= b,
    Op.NOT_EQUAL: lambda a, b: a != b,
    Op.NEGATE: lambda a: -a,
    Op.ABS: abs,
    Op.SIGN: lambda a: (a > 0) - (a < 0),
}


@pytest.mark.parametrize(("left", "right"), [(20, 12), (64, 64), (100, 27), (127, 127)])
def test_arithmetic_never_wraps(target, left, right):
    rows = Rows(target)
    a, b = rows.add("a", HUGEINT, integers(1, left)), rows.add("b", HUGEINT, integers(2, right, zero=False))
    calls = [
        call(
            op,
            BOOLEAN if "LESS" in op.name or "EQUAL" in op.name else HUGEINT,
            *((a,) if op in (Op.NEGATE, Op.ABS, Op.SIGN) else (a, b)),
        )
        for op in PYTHON
        if op is not Op.MULTIPLY or left + right <= 128
    ]
    for each, results in zip(calls, rows.evaluate(calls), strict=True):
        inputs = zip(*(rows.values[column] for column in each.arguments), strict=True)
        assert results == [None if None in row else PYTHON[each.op](*row) for row in inputs], each.op
    rows.check_folding(calls, range(40))


@pytest.mark.parametrize("op", [Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.QUOTIENT])
def test_only_going_past_128_bits_fails(target, op):
    rows = Rows(target)
    lefts, rights = integers(3, 128, nulls=False), integers(4, 128, nulls=False, zero=False)
    lefts[:4], rights[:4] = [-(2**127), -(2**63), 2**63, 2**65 - 1], [-1, 2**64, 2**64, 2**63 + 1]
    exact = [PYTHON[op](x, y) for x, y in zip(lefts, rights, strict=True)]
    fits = [int(-(2**127) <= result < 2**127) for result in exact]
    chosen = rows.add("chosen", BOOLEAN, fits)
    result = call(op, HUGEINT, rows.add("a", HUGEINT, lefts), rows.add("b", HUGEINT, rights))
    guarded = call(Op.CASE, HUGEINT, chosen, result, Literal(None, HUGEINT))
    assert rows.evaluate([guarded]) == [[r if fit else None for r, fit in zip(exact, fits, strict=True)]]
    rows.check_compiles_for_cuda()
    for row in [row for row in range(ROWS) if not fits[row]][:30]:
        rows.values[chosen] = [int(other == row) for other in range(ROWS)]
        with pytest.raises(QueryError, match="128 bits"):
            rows.evaluate([guarded])


def test_decimals_round_and_cast_as_in_duckdb(target):
    rows, cases = Rows(target), {}
    for name, bits, type in [("d", 30, decimal(12, 3)), ("w", 120, decimal(38, 20))]:
        values = integers(5, bits)
        values[:2] = 5 * 10 ** (type.scale - 1), -25 * 10 ** (type.scale - 1)
        x = rows.add(name, type, values)
        cases |= {
            f"round({name}, 1)": call(Op.ROUND, decimal(38, 1), x, 1),
            f"round({name}, -2)": call(Op.ROUND, decimal(38, 0), x, -2),
            f"trunc({name})": call(Op.TRUNC, decimal(38, 0), x),
            f"floor({name})": call(Op.FLOOR, decimal(38, 0), x),
            f"ceil({name})": call(Op.CEIL, decimal(38, 0), x),
        }
        for to in (TINYINT, BOOLEAN, decimal(5, 1), decimal(38, 34)):
            cases[f"try_cast({name} as {to})"] = call(Op.TRY_CAST, to, x)
    rows.check(cases)
    rows.check_folding(list(cases.values()), range(40))
    rows.check_compiles_for_cuda()


def test_logic_and_choices(target):
    rows, generator = Rows(target), random.Random(6)
    p, q = (rows.add(name, BOOLEAN, generator.choices([0, 1, None], k=ROWS)) for name in "pq")
    a, b = (rows.add(name, BIGINT, generator.choices([-2, 0, 1, 7, None], k=ROWS)) for name in "ab")
    c, w = (
        rows.add("c", BIGINT, integers(7, 64, nulls=False)),
        rows.add("w", decimal(38, 0), integers(8, 100)),
    )
    null, nonzero = Literal(None, BIGINT), call(Op.NOT_EQUAL, BOOLEAN, b, 0)
    ratio = call(Op.QUOTIENT, BIGINT, a, b)
    cases = {
        "p and q": call(Op.AND, BOOLEAN, p, q),
        "p or not q": call(Op.OR, BOOLEAN, p, call(Op.NOT, BOOLEAN, q)),
        "p and null": call(Op.AND, BOOLEAN, p, Literal(None, BOOLEAN)),
        "a is null": call(Op.IS_NULL, BOOLEAN, a),
        "a is not distinct from b": call(Op.SAME, BOOLEAN, a, b),
        "a is not distinct from null": call(Op.SAME, BOOLEAN, a, null),
        "(p < q)::int": call(Op.CAST, INTEGER, call(Op.LESS, BOOLEAN, p, q)),
        "case when p then a when q then null else w end": call(Op.CASE, w.type, p, a, q, null, w),
        "case when b <> 0 then a // b end": call(Op.CASE, BIGINT, nonzero, ratio, null),
        "case when b <> 0 then 0 < a // b else b <> 0 end": call(
            Op.AND, BOOLEAN, nonzero, call(Op.LESS, BOOLEAN, 0, ratio)
        ),
        "coalesce(a, null, b)": call(Op.COALESCE, BIGINT, a, null, b),
        "coalesce(b, 5 // b, 9)": call(Op.COALESCE, BIGINT, b, call(Op.QUOTIENT, BIGINT, 5, b), 9),
        "greatest(a, b)": call(Op.GREATEST, BIGINT, a, b),
        "least(a, w, null, 1)": call(Op.LEAST, w.type, a, w, null, 1),
        "greatest(c, 0, b)": call(Op.GREATEST, BIGINT, c, 0, b),
    }
    for column, members in [
        (a, [1, 7]),
        (c, range(-20, 90, 3)),
        (c, rows.values[c][:20]),
        (w, rows.values[w][:20]),
    ]:
        present = [member for member in members if member is not None]
        cases[f"{column.name} in {tuple(present)}"] = call(Op.IN, BOOLEAN, column, *present)
    rows.check(cases)
    rows.check_folding(list(cases.values()), range(60))
    rows.check_compiles_for_cuda()
    # The guarded quotient must not stand in for this one.
    with pytest.raises(QueryError, match="Division by zero"):
        rows.evaluate([cases["case when b <> 0 then a // b end"], ratio])


def test_failures_name_their_cause(target):
    rows = Rows(target)
    x = rows.add("x", decimal(38, 0), [1, 6 * 10**37, None])
    for expression, message in [
        (call(Op.ADD, x.type, x, x), r"out of range for DECIMAL\(38,0\)"),
        (call(Op.CAST, INTEGER, x), "Cannot cast DECIMAL.* to INTEGER"),
        (call(Op.REQUIRE, x.type, x, call(Op.EQUAL, BOOLEAN, x, 1), "one row only"), "one row only"),
    ]:
        with pytest.raises(QueryError, match=message):
            rows.evaluate([expression])
    assert fold(call(Op.CAST, TINYINT, 300)) is None
    assert fold(call(Op.REMAINDER, BIGINT, 3, 0)) is None


def test_a_changed_literal_changes_no_source(target):
    rows = Rows(target)
    x = rows.add("x", INTEGER, [1, 5, 9])

    def source(factor, limit):
        test = call(Op.LESS, BOOLEAN, call(Op.MULTIPLY, INTEGER, x, factor), limit)
        return rows.compile([test])[0].source

    assert source(2, 2) == source(3, 10) == source(7, 10**9)
    assert "valid" not in source(2, 2) and "fail" not in source(2, 2)
