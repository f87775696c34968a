"""The tables of the wide benchmark: `event`, and an `account` for every ten events."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_WORDS = (
    *("amber", "basalt", "cobalt", "dune", "ember", "fjord", "garnet"),
    *("heath", "indigo", "jasper", "kelp", "lichen", "marble", "nickel"),
)
_KINDS = ["view", "click", "search", "cart", "buy", "return", "rate", "share"]
_FIRST_SECOND = 1_600_000_000
_SECONDS = 4 * 365 * 86400


def scattered_ids(count: int) -> np.ndarray:
    """Unique keys all over the 64-bit range."""
    ids = np.arange(count, dtype=np.uint64)
    for odd in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):  # each step is one-to-one
        ids *= np.uint64(odd)
        ids ^= ids >> np.uint64(31)
    return ids.view(np.int64)


def make_tables(rows: int) -> dict[str, pa.Table]:
    random, accounts = np.random.default_rng(0), max(1, rows // 10)

    def draw(words: Sequence[str], count: int) -> pa.Array:
        return pa.array(words).take(random.integers(0, len(words), count))

    def phrases(count: int, numbers: np.ndarray) -> pa.Array:
        digits = pa.array(numbers).cast(pa.string())
        return pc.binary_join_element_wise(draw(_WORDS, count), draw(_WORDS, count), digits, " ")

    account = pa.table(
        {
            "id": np.arange(accounts),
            "token": scattered_ids(accounts),
            "name": phrases(accounts, np.arange(accounts)),
            "country": draw([f"{word} {n}" for word in _WORDS for n in range(10)], accounts),
            "credit": random.integers(0, 10_000, accounts, np.int32),
        }
    )
    owners = random.integers(0, accounts, rows)
    seconds = _FIRST_SECOND + random.integers(0, _SECONDS, rows)
    cents = pa.array(random.integers(0, 10**6, rows, np.int32)).cast(pa.decimal128(10, 0))
    event = pa.table(
        {
            "id": np.arange(rows),
            "owner": owners,
            "hot_owner": np.where(random.integers(0, 2, rows, bool), accounts // 2, owners),
            "owner_token": account["token"].take(owners),
            "visit": scattered_ids(rows)[random.integers(0, max(1, rows // 2), rows)],
            "moment": pa.array(seconds * 10**6, pa.timestamp("us")),
            "day": pa.array((seconds // 86400).astype(np.int32), pa.date32()),
            "kind": draw(_KINDS, rows),
            "amount": random.integers(0, 1000, rows, np.int32),
            "price": pc.multiply(cents, Decimal("0.01")),
            "score": random.normal(50, 10, rows),
            "rating": pa.array(random.integers(1, 6, rows, np.int8), mask=random.integers(0, 3, rows) > 0),
            "note": phrases(rows, random.integers(0, rows, rows)),
        }
    )
    return {"event": event, "account": account}
