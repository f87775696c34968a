"""A query that differs from an earlier one only in its literals reuses its recording, or is planned."""

import datetime
import random

import numpy as np
import pyarrow as pa
import pytest
from support import Pair

import smalti
from smalti.engine import variants
from smalti.engine.storage.layout import Layout

COLORS = ["blue", "green", "it's", "red", "white"]
STAR = "select color, count(*), sum(amount) from sale, item where item = id"


def tables():
    rng, rows = np.random.default_rng(7), 5000
    sale = {
        "item": rng.integers(0, 300, rows),
        "amount": pa.array(rng.integers(0, 100, rows), mask=rng.random(rows) < 0.1),
        "size": rng.integers(0, 10, rows),
        "day": pa.array(rng.integers(19000, 19400, rows, np.int32)).cast(pa.date32()),
        "code": rng.integers(0, 2**40, rows),
    }
    item = {"id": np.arange(300), "color": rng.choice(COLORS, 300), "shelf": np.arange(300) // 30}
    item["bin"] = np.where(item["id"] < 100, item["id"] // 20, 5 + item["id"] % 3)  # only 0 to 4 are runs
    return {"sale": pa.table(sale), "item": pa.table(item)}


@pytest.fixture(scope="module")
def shared(device):
    return Pair(device, tables(), segment_rows=2**13)


@pytest.fixture
def pair(shared):
    shared.session.share_tables([])
    return shared


def planned(pair, query, parameters=None):
    """Checks the answer, and says whether it took a plan of its own."""
    plans = len(pair.session._plans)
    pair.check(query, parameters)
    return len(pair.session._plans) > plans


@pytest.mark.parametrize(
    ("shape", "values"),
    [
        (f"{STAR} and color = {{}} group by 1", ["'red'", "'it''s'", "'none'", "''", "'a\\'", "'blue'"]),
        (f"{STAR} and amount < {{}} and size > 2 group by 1 order by 2, 1 limit 3", [50, 7, 2.5, 0, 10**12]),
        (f"{STAR} and size in (3, {{}}) group by 1 having count(*) > 100", [4, 8, 3, 77]),
        (f"{STAR} and day >= date {{}} - interval 1 day group by 1", ["'2022-06-01'", "'2022-12-24'"]),
        (f"{STAR} and amount > -{{}} + 60 and shelf = 3 group by 1", [10, 50]),
        ("with s as (select size as n from sale where amount < {}) select max(n), count(*) from s", [9, 1]),
        ("select count(*) from sale join item on item = id and shelf between 2 and {}", [3, 7, 1]),
    ],
)
def test_new_literals_need_no_plan(pair, shape, values):
    assert [planned(pair, shape.format(value)) for value in values] == [True] + [False] * (len(values) - 1)
    for value in values:  # the replays share their memory
        pair.check(shape.format(value))


def test_new_parameters_need_no_plan(pair):
    query = f"{STAR} and color >= $1 and day < $2 and size between $3 and $3 + 2 group by 1"
    sets = [("green", datetime.date(2022, 5, 1), 1), ("red", "2022-09-09", 4), ("it's", "2022-03-01", 6)]
    plans = [planned(pair, query, list(each)) for each in sets]
    assert plans == [True, False, False]
    for odd in (None, 2.5):
        assert planned(pair, query, ["red", "2022-09-09", odd])


@pytest.mark.parametrize(
    ("shape", "values"),
    [
        ("select sum(amount + {}) from sale where size = 1", [1, 2]),
        ("select size, count(*) from sale where amount < 9 group by 1 order by {}, 1 limit 2", [1, 2]),
        ("select size, count(*) from sale where amount < 9 group by 1 order by 1 limit {}", [1, 2]),
        ("select size from sale where amount < 9 group by 1 having count(*) > {}", [1, 40]),
        ("select count(*) from sale where size = 1 and amount + size < {}", [10, 20]),
        ("select count(*) from sale where (size = {} and amount < 9) or (size = 1 and item < 9)", [1, 2]),
        ("select count(*) from sale where (size = 1 and amount < 9) or (size = {} and amount > 90)", [1, 2]),
        ("select count(*) from sale where day < date '2022-02-01' + interval {} day", [1, 50]),
        ("select count(*) from sale where size <> {}", [0, 5]),  # no longer one span
        (f"{STAR} and bin = {{}} group by 1", [2, 6]),  # no longer one run of keys
        ('select count(*) as "{}" from sale where size = 1', [1, 2]),
        ("select count(*) from sale where size = 1 /* {} */ and amount < 5", ["'a'", "'*/ or true /*'"]),
    ],
)
def test_other_literals_are_planned(pair, shape, values):
    assert all([planned(pair, shape.format(value)) for value in values])


def test_a_literal_in_a_column_name(pair):
    for size in (1, 2):
        query = (
            f"select max(amount) + (select count(*) from sale where size = {size}) from sale where size = 3"
        )
        assert f"size = {size}" in pair.check(query).column_names[0]


def test_more_groups_than_the_recorded_table_holds(device):
    pair = Pair(device, tables(), segment_rows=2**13)
    query = "select code, count(*) from sale where amount < {} group by 1"
    assert [planned(pair, query.format(bound)) for bound in (2, 1, 99)] == [True, False, True]


def test_other_segments_are_skipped(device):
    pair = Pair(device, {"t": pa.table({"n": np.arange(8192)})})
    for index, (low, high, skipped) in enumerate([(0, 9000, 0), (0, 900, 7), (5000, 6200, 5), (9, 1, 8)]):
        query = f"select count(*), sum(n) from t where n between {low} and {high}"
        assert planned(pair, query) == (index == 0)
        assert pair.session.sql(query).stats.pipelines[0].segments_skipped == skipped


@pytest.mark.parametrize("cache_size", [None, 6000])
@pytest.mark.parametrize("cluster_by", ["item", "color,size"])
def test_other_tiles_are_skipped(device, cluster_by, cache_size):
    pair = Pair("cpu*1" if device == "cpu" else device, tables(), segment_rows=2048, cache_size=cache_size)
    layout = Layout.parse(cluster_by, {"item": "item.id"})
    pair.session.add_tables({"sale": pair.session.table("sale").source}, {"sale": layout})
    shape = f"{STAR} and color = '{{}}' and shelf between {{}} and {{}} and size < {{}} group by 1"
    queries = [
        shape.format(*each)
        for each in [
            ("blue", 0, 1, 2),
            ("white", 7, 9, 9),
            ("green", 0, 9, 5),
            ("none", 3, 3, 1),
            ("red", 4, 5, 3),
        ]
    ]
    assert [planned(pair, query) for query in queries] == [True, False, False, False, False]
    for query in queries:
        pair.check(query)


def test_a_stage_that_may_fail(pair):
    query = "select sum(cast(amount * size as tinyint)) from sale where size < {}"
    assert [planned(pair, query.format(bound)) for bound in (2, 1)] == [True, False]
    with pytest.raises(smalti.QueryError, match="TINYINT"):
        pair.session.sql(query.format(9))


def test_errors_name_their_place(pair):
    query = "select count(*) from sale where size < {} and day < {}"
    pair.check(query.format(5, "'2022-06-01'"))
    with pytest.raises(smalti.Error, match="line 1, column 48: '2022-13-01' is not a valid DATE"):
        pair.session.sql(query.format(100, "'2022-13-01'"))
    pair.check(query.format("?", "?"), [5, "2022-06-01"])
    with pytest.raises(smalti.Error, match="takes 2 parameters and got 1"):
        pair.session.sql(query.format("?", "?"), [5])


def test_explain_shows_the_new_literals(pair):
    for size in (4, 5):
        pair.check(query := f"select count(*) from sale where size = {size}")
    assert "size = 5" in pair.session.explain(query, analyze=True)


def test_new_tables_and_freed_memory(device):
    db = smalti.connect(devices=device)
    for rows in (10, 20):
        db.load("t", pa.table({"n": range(rows)}))
        for bound in (3, 4):
            assert (
                pa.table(db.sql(f"select count(*) c from t where n >= {bound}"))["c"][0].as_py()
                == rows - bound
            )


def test_few_variants_are_kept(pair, monkeypatch):
    monkeypatch.setattr(variants, "_KEPT_VARIANTS", 2)
    for size in range(6):
        pair.check(f"select count(*) from sale where size = {size}")
    assert len(pair.session._variants._replays) == 2


@pytest.mark.parametrize("options", [{}, {"cramped": True}, {"cache_size": 6000}], ids=str)
def test_random_literals(device, options):
    logical = "cpu*1" if device == "cpu" and "cache_size" in options else device
    pair, rng = Pair(logical, tables(), segment_rows=2048, **options), random.Random(1)
    for turn in range(30):
        low, color = rng.randrange(90), rng.choice(COLORS).replace("'", "''")
        pair.check(
            f"{STAR} and color >= '{color}' and bin < {rng.randrange(1, 9)} "
            f"and amount between {low} and {low + rng.randrange(40)} group by 1"
        )
        if turn % 10 == 9:
            pair.session._free_working_memory()
