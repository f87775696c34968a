"""A small seeded database with every type, NULLs, repeated keys and sparse keys."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa

COLOURS = ["amber", "blue", "Coral", "dun", "écru", "", "fawn green", "green"]


def tables(sales=5000):
    random = np.random.default_rng(7)

    def column(values, type=None, nulls=0.0):
        values = values.tolist() if isinstance(values, np.ndarray) else values
        return pa.array([None if random.random() < nulls else value for value in values], type)

    def integers(low, high, count=sales):
        return random.integers(low, high, count).tolist()

    def texts(choices, count=sales):
        return [choices[n] for n in integers(0, len(choices), count)]

    days = [datetime.date(2019, 12, 20) + datetime.timedelta(n) for n in range(0, 800, 4)]
    day_keys = [day.year * 10000 + day.month * 100 + day.day for day in days]
    sparse = [n * 2**33 - 2**40 for n in range(300)]
    return {
        "sale": pa.table(
            {
                "id": pa.array(range(sales), pa.int32()),
                "item": column(integers(0, 420), pa.int32()),
                "store": column(integers(1, 30), pa.int16(), nulls=0.05),
                "day": column(texts(day_keys), pa.int32()),
                "buyer": column(texts(sparse), pa.int64(), nulls=0.02),
                "units": column(integers(-3, 50), pa.int8(), nulls=0.1),
                "cents": column(integers(1, 10**7), pa.int32()),
                "big": column(integers(-(2**63), 2**63 - 1), pa.int64(), nulls=0.1),
                "price": column(
                    [Decimal(n).scaleb(-2) for n in integers(0, 10**6)], pa.decimal128(15, 2), 0.1
                ),
                "vast": column(
                    [Decimal(n * 10**12) for n in integers(-(10**17), 10**17)], pa.decimal128(38, 0), 0.1
                ),
                "weight": column(random.normal(10, 5, sales).round(1), pa.float64(), nulls=0.1),
                "gift": column([n == 0 for n in integers(0, 4)], nulls=0.1),
                "colour": column(texts(COLOURS), nulls=0.1),
                "note": column(
                    [
                        f"{a} {n} {b}"
                        for n, a, b in zip(range(sales), texts(COLOURS), texts(COLOURS), strict=True)
                    ],
                    nulls=0.05,
                ),
                "shipped": column(texts(days), nulls=0.1),
                "paid": column(
                    integers(1_500_000_000 * 10**6, 1_700_000_000 * 10**6), pa.timestamp("us"), 0.1
                ),
            }
        ),
        "item": pa.table(
            {
                "item": column(random.permutation(400), pa.int64()),
                "brand": column([f"B{n}" for n in integers(0, 25, 400)]),
                "colour": column(texts([*COLOURS[2:], "hazel"], 400), nulls=0.1),
                "size": column(integers(1, 10, 400), pa.uint8(), nulls=0.1),
                "cost": column(random.random(400).round(2), pa.float32()),
            }
        ),
        "store": pa.table(
            {
                "store": pa.array(range(1, 26), pa.int32()),
                "region": column(integers(0, 5, 25), pa.int32(), nulls=0.1),
                "name": [f"Store {n}" for n in range(1, 26)],
            }
        ),
        "region": pa.table({"region": [0, 1, 2, 3, 9], "title": ["North", "South", "East", "West", "Far"]}),
        "calendar": pa.table(
            {
                "day": pa.array(day_keys, pa.int32()),
                "moment": days,
                "yr": [day.year for day in days],
                "mon": [day.month for day in days],
            }
        ),
        "buyer": pa.table(
            {"buyer": sparse[20:], "score": column(integers(0, 9, 280), pa.uint32(), nulls=0.1)}
        ),
        "offer": pa.table(
            {
                "item": column([n if n % 2 else 7 for n in integers(300, 500, 200)], pa.int32(), nulls=0.05),
                "store": column(integers(1, 30, 200), pa.int64(), nulls=0.05),
                "percent": column(integers(1, 60, 200), pa.int32()),
            }
        ),
        "vacant": pa.table({"item": pa.array([], pa.int32()), "label": pa.array([], pa.string())}),
    }
