"""Faults that the query generator found, other than wrong values: those are in sql/found.sql."""

import duckdb
import pyarrow as pa
import pytest
import shop
from support import Pair

from smalti.engine.runtime import slices
from smalti.errors import QueryError


@pytest.fixture(scope="module")
def pair(device):
    return Pair(device, shop.tables(100))


@pytest.mark.parametrize(
    "item",
    [
        "round(1234::decimal(4, 0), -1)",
        "extract(dayofweek from date '2020-01-01'), extract(Years from date '2020-01-01')",
        "extract(millisecond from timestamp '2020-01-01')",
        "(1 < 2 or 2 < 3) or (3 < 4 and (4 < 5 and true))",
        "100::tinyint * 100::integer",
        "true = 1.0, false in (0e0, 2e0)",
    ],
)
def test_names_and_types(pair, item):
    assert pair.check(f"select {item}").schema == pair.duckdb.sql(f"select {item}").to_arrow_table().schema


def test_an_integer_parameter_keeps_its_type(pair):
    answer = pair.check("select units * ?, coalesce(units, ?) from sale", [100, 1])
    assert answer.schema.types == [pa.int32(), pa.int32()]


@pytest.mark.parametrize("item", ["gift < weight", "coalesce(price, gift)"])
def test_booleans_mix_only_with_integers(pair, item):
    with pytest.raises(duckdb.BinderException):
        pair.duckdb.sql(f"select {item} from sale")
    with pytest.raises(QueryError, match="without a CAST"):
        pair.rows(f"select {item} from sale")


@pytest.mark.parametrize(
    ("query", "replayed"),
    [
        ("select colour, stddev(weight) from sale group by all", True),
        ("select count(*) from sale where weight > (select avg(weight) + 0.01 from sale)", False),
        ("select distinct w > 50 from (select sum(weight) + 0.01 as w from sale group by item)", False),
    ],
)
def test_a_float_sum_that_chooses_rows_is_never_replayed(pair, query, replayed):
    pair.check(query)
    assert (pair.session._plans[query].replay is not None) == replayed


def test_rare_slices_outgrow_the_table_that_a_sample_sized(device, monkeypatch):
    monkeypatch.setattr(slices, "_SAMPLED_TEXTS", 16)
    texts = [f"{n if n % 5 else 0:05} {n}" if n % 9 else None for n in range(20_000)]
    pair = Pair(device, {"t": pa.table({"text": texts})}, tuning={"repeating_texts": 1})
    pair.check("select left(text, 5), count(*) from t group by all")
    assert "slot" in pair.session.explain("select left(text, 5) from t")


def test_a_run_of_keys_may_end_in_a_null_that_the_column_has_no_bits_for(device):
    facts, keys = pa.table({"flag": [True, False, False] * 500}), pa.table({"flag": [True, None]})
    pair = Pair(device, {"facts": facts, "keys": keys})
    query = "select count(*) from facts join keys on facts.flag is not distinct from keys.flag"
    assert pair.rows(query) == [(500,)]
