"""Join strategies against the number of devices and the size of the dimension."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pyarrow as pa

from smalti.engine.storage.source import ArrowSource, Source
from smalti.engine.storage.table import Progress
from smalti.errors import Error
from smalti.queries.experiments.projection import measure
from smalti.queries.experiments.setup import Answers, Cards, Record, Setup, Workload

KEY_ORDERS = ("unrelated", "clustered")
QUERY = "select count(*) as matches, sum(amount * weight) as total from fact join dimension on fk = pk"
QUERY += " where category = 0"

_FACT_ROWS_AT_SF1 = 6_000_000  # as in SSB
_FACT_ROWS_A_DIMENSION_ROW = (1000, 30, 2)
_CATEGORIES = 4
_MOST_ROWS = 2**31 - 1


def run(
    setup: Setup,
    progress: Progress,
    *,
    counts: Sequence[int],
    strategies: Sequence[str],
    dimension_rows: Sequence[int],
    repeat: int,
) -> list[Record]:
    cards = Cards.behind(setup.devices)
    rows = setup.scale_factor * _FACT_ROWS_AT_SF1
    if not all(1 <= size <= _MOST_ROWS for size in (rows, *dimension_rows)):
        at_scale = f"the fact table has {_FACT_ROWS_AT_SF1:,} for each unit of the scale factor"
        raise Error(f"a table must have 1 to {_MOST_ROWS:,} rows; {at_scale}")
    fact_rows = round(rows)
    sizes = sorted(set(dimension_rows or [max(1, fact_rows // each) for each in _FACT_ROWS_A_DIMENSION_ROW]))
    # On one device, every strategy is the same join.
    plans = [(count, each) for count in sorted(counts) for each in (strategies if count > 1 else ["auto"])]
    records: list[Record] = []
    for order, size in product(KEY_ORDERS, sizes):
        workload = Workload.pack({"join": QUERY}, make_tables(fact_rows, size, order, setup.seed), progress)
        answers = Answers()
        for count, strategy in plans:
            progress("running joins", len(records), len(KEY_ORDERS) * len(sizes) * len(plans))
            with workload.session(cards.devices(count), join_strategy=strategy) as session:
                answer, figures = measure(session, QUERY, repeat, logical=not cards.are_enough_for(count))
            answers.check(
                f"the join of {size:,} {order} keys", answer, f"{strategy} on {cards.devices(count)}"
            )
            point = {"key_order": order, "dimension_rows": size, "devices": count, "strategy": strategy}
            records.append(point | figures | {"fact_rows": fact_rows} | setup.stamp(cards.description))
    return records


def make_tables(fact_rows: int, dimension_rows: int, key_order: str, seed: int) -> dict[str, Source]:
    """The dimension is in key order. The fact table is too if `key_order` is "clustered"."""
    random = np.random.default_rng(seed)
    keys = np.arange(dimension_rows, dtype=np.int32)
    dimension = {
        "pk": keys,
        "category": random.integers(0, _CATEGORIES, dimension_rows, np.int16),
        "weight": random.integers(0, 100, dimension_rows, np.int16),
    }
    foreign_keys = random.integers(0, dimension_rows, fact_rows, np.int32)
    if key_order == "clustered":
        foreign_keys.sort()
    fact = {"fk": foreign_keys, "amount": random.integers(0, 1000, fact_rows, np.int32)}
    return {"fact": ArrowSource(pa.table(fact)), "dimension": ArrowSource(pa.table(dimension))}
