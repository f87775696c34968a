"""The rows of the databases in tests/saved_formats, which every release must read.

Never change what `tables` returns. For a new format, add a folder: `python tests/saved_sample.py FOLDER`.
"""

import sys
from decimal import Decimal

import pyarrow as pa

from smalti.engine.session import Session
from smalti.engine.storage import pieces
from smalti.engine.storage.layout import Layout, Reference
from smalti.engine.storage.source import ArrowSource
from smalti.saved import SavedDatabase

ROWS = 1100  # two segments
SALES_LAYOUT = Layout(("region", "day"), (Reference("shop", "Shops", "id"),))


def _cycle(values, type, rows=ROWS):
    return pa.array([values[row % len(values)] for row in range(rows)], type)


def _kinds():
    def few(values, type):
        return _cycle(values, type, 40)

    integers = {
        f"{sign}int{bits}": few([low, None, high, 1], pa.type_for_alias(f"{sign}int{bits}"))
        for bits in (8, 16, 32, 64)
        for sign, low, high in (("", -(2 ** (bits - 1)), 2 ** (bits - 1) - 1), ("u", 0, 2**bits - 1))
    }
    return pa.table(
        integers
        | {
            "two_planes": few([-(2**40), 2**50, 7], pa.int64()),
            "raw": few([-(2**62), 2**62], pa.int64()),
            "listed": few([19920101, None, 19981231], pa.int32()),
            "flag": few([True, False, None], pa.bool_()),
            "nothing": pa.nulls(40),
            "no_numbers": few([None], pa.int32()),
            "no_texts": few([None], pa.string()),
            "half": few([1.5, None], pa.float32()).cast(pa.float16()),
            "float": few([1.5, None, float("-inf")], pa.float32()),
            "double": few([0.1, -0.0, 1e300], pa.float64()),
            "money": few([Decimal("-12.34"), None, Decimal("999.99")], pa.decimal128(15, 2)),
            "small_money": few([Decimal("1.5")], pa.decimal32(5, 1)),
            "wide": few([Decimal(10**37), None, Decimal(-(10**30))], pa.decimal128(38, 0)),
            "date": few([-3, None, 20000], pa.date32()),
            "date64": few([86_400_000], pa.date64()),
            "seconds": few([0, 1_700_000_000, None], pa.timestamp("s")),
            "zoned": few([1, 1_700_000_000_123_456_789], pa.timestamp("ns", "Europe/Rome")),
            "text": few(["tessera", None, "", "smalto è vetro"], pa.string()),
            "large_text": few(["b", "a"], pa.large_string()),
            "viewed": few(["longer than twelve bytes", None], pa.string_view()),
            "list": few([[1, None], None, []], pa.list_(pa.int32())),
            "struct": few([{"a": 1, "b": "x"}, None], pa.struct([("a", pa.int8()), ("b", pa.string())])),
            "bytes": few([b"\xff\x00", None], pa.binary()),
            "../Odd name": few([5], pa.int8()),
        }
    )


def tables():
    sales = {
        "id": pa.array(range(ROWS), pa.int32()),
        "shop": _cycle([3, 1, 2], pa.int16()),
        "day": _cycle([20240105, 20240101, 20250301, 20240220, 20240102], pa.int32()),
        "tags": _cycle([["a"], None, [], ["b", "c"]], pa.list_(pa.string())),
    }
    return {
        "kinds": _kinds(),
        "notes": pa.table({"id": range(200), "note": [f"n{row * 7 % 200}" for row in range(199)] + [None]}),
        "Shops": pa.table({"id": [1, 2, 3], "region": ["west", "east", "north"]}),
        "sales": pa.table(sales),
        "no/rows": pa.table({"x": pa.array([], pa.int32()), "y": pa.array([], pa.string())}),
    }


def save(path, session):
    """Few texts are enough for an unsorted dictionary here."""
    usual, pieces.ALWAYS_SORTED_TEXTS = pieces.ALWAYS_SORTED_TEXTS, 100
    try:
        sources = {name: ArrowSource(table) for name, table in tables().items()}
        SavedDatabase(path, session).put(sources, {"sales": SALES_LAYOUT})
    finally:
        pieces.ALWAYS_SORTED_TEXTS = usual


if __name__ == "__main__":
    save(sys.argv[1], Session("cpu", 1024))
