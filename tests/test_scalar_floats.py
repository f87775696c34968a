"""Floats and their casts, against DuckDB."""

import math
import random

import numpy as np
from test_scalar_exact import ROWS, TINYINT, integers
from test_scalar_harness import Rows, call

from smalti.engine.plan.expressions import Op
from smalti.engine.types import BIGINT, BOOLEAN, DOUBLE, FLOAT, HUGEINT, Kind, SqlType, decimal
from smalti.operators.scalar.floats import float_from_key, float_key
from smalti.operators.targets import Kernel
from smalti.operators.targets.intrinsics import my_rows

EDGES = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999999999999994, 1.005, 127.5, -128.4, 5e-324, 1e308]
EDGES += [2.0**52 + 1, 2.0**63, -(2.0**63), 2.0**64, math.inf, -math.inf, math.nan, None]


def doubles(seed):
    generator = random.Random(seed)
    return [
        generator.choice(EDGES)
        if generator.random() < 0.4
        else generator.uniform(-1, 1) * 10 ** generator.randint(-3, 22)
        for _ in range(ROWS)
    ]


def singles(seed):
    with np.errstate(over="ignore"):
        return [None if value is None else float(np.float32(value)) for value in doubles(seed)]


def test_arithmetic_is_exactly_duckdbs(target):
    rows = Rows(target)
    x, y = rows.add("x", DOUBLE, doubles(1)), rows.add("y", DOUBLE, doubles(2))
    f, g = rows.add("f", FLOAT, singles(3)), rows.add("g", FLOAT, singles(4))
    cases = {
        "x * y - x": call(Op.SUBTRACT, DOUBLE, call(Op.MULTIPLY, DOUBLE, x, y), x),
        "f * g + f": call(Op.ADD, FLOAT, call(Op.MULTIPLY, FLOAT, f, g), f),
        "x / y": call(Op.DIVIDE, DOUBLE, x, y),
        "f / g": call(Op.DIVIDE, FLOAT, f, g),
        "x % y": call(Op.REMAINDER, DOUBLE, x, y),
        "-abs(x)": call(Op.NEGATE, DOUBLE, call(Op.ABS, DOUBLE, x)),
        "round(x)": call(Op.ROUND, DOUBLE, x, 0),
        "round(x, 2)": call(Op.ROUND, DOUBLE, x, 2),
        "round(x, -3)": call(Op.ROUND, DOUBLE, x, -3),
        "round(f, 1)": call(Op.ROUND, FLOAT, f, 1),
        "trunc(x)": call(Op.TRUNC, DOUBLE, x),
        "floor(x)": call(Op.FLOOR, DOUBLE, x),
        "ceil(x)": call(Op.CEIL, DOUBLE, x),
        "x = y": call(Op.EQUAL, BOOLEAN, x, y),
        "x < y": call(Op.LESS, BOOLEAN, x, y),
        "x <= y": call(Op.LESS_EQUAL, BOOLEAN, x, y),
        "greatest(x, y)": call(Op.GREATEST, DOUBLE, x, y),
        "sign(x)": call(Op.SIGN, TINYINT, x),
    }
    members = [-0.0, math.nan, math.inf, *EDGES[2:9]]
    cases[f"x in {tuple(map(str, members))}"] = call(Op.IN, BOOLEAN, x, *members)
    rows.check(cases)
    rows.check_folding(list(cases.values()), range(40))
    assert "fma" not in rows.check_compiles_for_cuda()


def test_functions(target):
    rows = Rows(target)
    x, y = rows.add("x", DOUBLE, doubles(5)), rows.add("y", DOUBLE, doubles(6))
    ops = [Op.SQRT, Op.EXP, Op.LN, Op.LOG2, Op.LOG10, Op.SIN, Op.COS, Op.TAN]
    cases = {f"{op}(x)": call(op, DOUBLE, x) for op in ops} | {"pow(x, y)": call(Op.POWER, DOUBLE, x, y)}
    rows.check(cases, tolerance=1e-14)
    rows.check_compiles_for_cuda()


def test_casts(target):
    rows = Rows(target)
    x, cases = rows.add("x", DOUBLE, doubles(7)), {}
    for to in (
        TINYINT,
        BIGINT,
        SqlType(Kind.INTEGER, 64, signed=False),
        BOOLEAN,
        FLOAT,
        decimal(9, 2),
        decimal(38, 15),
    ):
        cases[f"try_cast(x as {to})"] = call(Op.TRY_CAST, to, x)
    for name, bits, type in [("i", 64, BIGINT), ("d", 60, decimal(18, 4)), ("s", 29, decimal(9, 2))]:
        column = rows.add(name, type, integers(bits, bits))
        cases |= {f"{name}::{to}": call(Op.CAST, to, column) for to in (DOUBLE, FLOAT)}
    rows.check(cases)
    rows.check_folding(list(cases.values()), range(60))
    rows.check_compiles_for_cuda()


def test_128_bits_become_the_nearest_double(target):
    rows = Rows(target)
    values = [2**100 + 2**47, 2**100 + 2**47 + 1, *integers(8, 128, nulls=False)]
    w = rows.add("w", HUGEINT, values)
    scaled = call(Op.CAST, DOUBLE, rows.add("d", decimal(38, 10), [value // 2 for value in values]))
    plain, unscaled = rows.evaluate([call(Op.CAST, DOUBLE, w), scaled])
    assert plain == [float(value) for value in values]
    np.testing.assert_allclose(unscaled, [value // 2 / 10**10 for value in values], rtol=4e-16)
    rows.check_compiles_for_cuda()


@Kernel
def keys_and_back(worker, numbers, keys, rows):
    for row in my_rows(worker, rows):
        keys[row] = float_key(numbers[row])
        numbers[row] = float_from_key(keys[row])


def test_keys_order_as_sql_does(target):
    ascending = [-math.inf, -1e308, -1.0, -5e-324, -0.0, 0.0, 5e-324, 2.0, math.inf, math.nan, -math.nan]
    numbers, keys = target.xp.array(ascending), target.xp.zeros(len(ascending), np.int64)
    target.launch(keys_and_back, [numbers, keys, len(ascending)], len(ascending))
    assert np.unique(keys.tolist(), return_inverse=True)[1].tolist() == [0, 1, 2, 3, 4, 4, 5, 6, 7, 8, 8]
    np.testing.assert_array_equal(numbers.tolist(), ascending)
