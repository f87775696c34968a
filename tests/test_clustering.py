"""Clustered tables give the same answers, and read fewer rows."""

import numpy as np
import pyarrow as pa
import pytest
from support import Pair, setups

import smalti
from smalti.engine.storage.layout import Layout
from smalti.engine.storage.source import ArrowSource

ROWS = 60_000
REFERENCES = {"shop": "shop.id", "DAY": "Calendar.day"}
BY_REGION = "select region, count(*), sum(amount) from sale join shop on shop = shop.id where {} group by all"


def tables():
    random = np.random.default_rng(5)
    days = [20200101 + 100 * month + day for month in range(12) for day in range(28)]
    shop = pa.array(random.integers(0, 520, ROWS), mask=random.random(ROWS) < 0.02)
    sale = {
        "shop": shop,
        "day": random.choice(days, ROWS),
        "amount": random.integers(0, 2**40, ROWS),
        "n": range(ROWS),
    }
    towns = random.integers(0, 40, 500)
    return {
        "sale": pa.table(sale | {"weight": random.random(ROWS)}),
        "shop": pa.table(
            {"id": random.permutation(500), "town": towns, "region": [f"R{town % 5}" for town in towns]}
        ),
        "calendar": pa.table({"day": days, "quarter": [(day // 100 % 100 - 1) // 3 for day in days]}),
    }


def clustered(cluster_by, references=REFERENCES, **options):
    pair = Pair(tables=tables(), segment_rows=4096, **options)
    pair.session.add_tables(
        {"sale": ArrowSource(tables()["sale"])}, {"sale": Layout.parse(cluster_by, references)}
    )
    return pair


def share_read(pair, query):
    pair.check(query)
    parts = pair.session.sql(query).stats.pipelines
    return sum(each.rows for each in parts if each.name.endswith("_sale") and each.segments) / ROWS


@pytest.mark.parametrize("setup", [None, "auto", "hybrid"])
def test_joins_skip_tiles_by_the_dimensions_attributes(device, setup):
    options = (
        setups(device)[setup] | {"cramped": False, "tuning": {"hybrid_bytes": 0}}
        if setup
        else {"device": device}
    )
    pair = clustered("quarter, region", **options)
    assert share_read(pair, BY_REGION.format("region = 'R2'")) < 0.35
    assert share_read(pair, BY_REGION.format("town = 7")) < 0.35  # implies a region
    assert share_read(pair, BY_REGION.format("town = 7 and day < 20200215")) < 0.1
    assert share_read(pair, BY_REGION.format("town = 99")) == 0
    assert share_read(pair, BY_REGION.format("town < 30")) > 0.9


@pytest.mark.parametrize("condition", ["region = 'R2'", "region <> 'R2' and day >= 20200401"])
def test_tiles_that_are_sure_to_pass_skip_a_stage(device, condition):
    pair, query = clustered("region, day", device=device), BY_REGION.format(condition)
    pair.check(query)
    assert "of tiles skip it" in pair.session.explain(query, analyze=True)


def test_a_zone_that_is_only_partly_wanted_is_tested(device):
    pair = clustered("region, day", device=device)
    for condition in ("region = 'R2' and id <> 77 and id <> 78 and id % 97 > 0", "town = 7"):
        pair.check(BY_REGION.format(condition))
    pair.check("select count(*) from sale, shop where shop is not distinct from nullif(id, 9) and town < 9")


def test_own_columns(device):
    pair = clustered(["day", "amount"], None, device=device)
    assert share_read(pair, "select sum(weight) from sale where day between 20200301 and 20200305") < 0.05
    assert (
        share_read(
            pair, "select count(*) from sale join calendar using (day) where quarter = 1 and day % 9 = 0"
        )
        < 0.3
    )
    assert (
        pair.rows("select n from sale")
        == pair.duckdb.sql("select n from sale order by day, amount, n").fetchall()
    )


def test_rows_are_sorted_in_parts_when_memory_is_short(device):
    pair = clustered("region, shop", device=device, working_memory=2**16)
    ordered = "select n from sale left join shop on shop = shop.id order by region, shop, n"
    assert pair.rows("select n from sale") == pair.duckdb.sql(ordered).fetchall()


@pytest.mark.parametrize("before_first_query", [False, True])
def test_a_replaced_dimension_never_makes_an_answer_stale(device, before_first_query):
    pair, query = clustered("region", device=device), BY_REGION.format("region = 'R2'")
    if not before_first_query:
        pair.check(query)
    shop = tables()["shop"]
    shop = shop.set_column(0, "id", pa.array(np.arange(500) + 20))
    pair.session.add_tables({"shop": ArrowSource(shop)})
    pair.duckdb.sql("drop table shop")
    pair.duckdb.from_arrow(shop).create("shop")
    pair.check(query)


def test_appended_rows_are_clustered_too(device):
    pair, more = clustered("region", device=device), tables()["sale"].slice(0, 9000)
    narrower = more.set_column(3, "N", more["n"].cast(pa.int32())).select([4, 3, 2, 1, 0])
    pair.session.append_rows("SALE", ArrowSource(narrower))
    pair.duckdb.from_arrow(more).insert_into("sale")
    assert share_read(pair, BY_REGION.format("region = 'R2'")) < 0.3
    with pytest.raises(smalti.DataError, match="only one side has a column 'weight'"):
        pair.session.append_rows("sale", ArrowSource(more.drop_columns("weight")))
    with pytest.raises(smalti.DataError, match="amount is int64 there, but double here"):
        pair.session.append_rows("sale", ArrowSource(more.set_column(2, "amount", more["weight"])))


@pytest.mark.parametrize(
    ("cluster_by", "references", "message"),
    [
        ("colour", REFERENCES, "neither sale nor"),
        ("weight", None, "sale.weight"),
        ("region", {"shop": "store.id"}, "not loaded"),
        ("region", {"shop": "shop.town"}, "values repeat"),
        ("town", {"shop": "shop.region"}, "differ"),
        ("region", {"shop": "shop.id", "n": "shop.id"}, "shop.region or n.region"),
        ("region", {"shop": "shop"}, "table.column"),
        ("a,,b", None, "must name columns"),
    ],
)
def test_a_bad_layout_is_named(cluster_by, references, message):
    with pytest.raises(smalti.DataError, match=message):
        clustered(cluster_by, references, device="cpu")
