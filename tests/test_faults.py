"""Kinds of fault that other engines have had, each with its right answer."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import Pair

import smalti
from smalti.operators.targets.discovery import gpu_count


def test_aggregates_of_nulls_and_of_no_rows(device):
    pair = Pair(device, {"t": pa.table({"x": pa.array([None] * 5, pa.int32()), "y": range(5)})})
    for least in (0, 9):
        query = "select sum(x), min(x), avg(x), count(x) from t where y >= ?"
        assert pair.rows(query, [least]) == [(None, None, None, 0)]


def test_true_or_null_is_true(device):
    pair = Pair(device, {"t": pa.table({"i": [10], "b": pa.array([None], pa.int64())})})
    assert pair.rows("select i from t where i = 10 or b = 200") == [(10,)]


def test_average_across_segments(device):
    values = [1, *[None] * 2000, 2, None]
    assert Pair(device, {"t": pa.table({"x": values})}).rows("select avg(x) from t") == [(1.5,)]


def test_sum_past_64_bits(device):
    assert Pair(device, {"t": pa.table({"x": [2**62] * 4})}).rows("select sum(x) from t") == [(2**64,)]


def test_arithmetic_outgrows_its_type(device):
    pair = Pair(device, {"t": pa.table({"x": pa.array([2**31 - 1, -5], pa.int32())})})
    assert pair.rows("select x * x, x * x * x from t") == [((2**31 - 1) ** 2, (2**31 - 1) ** 3), (25, -125)]


def test_key_zero_is_a_key(device):
    pair = Pair(
        device, {"t": pa.table({"key": range(25)}), "zero": pa.table({"key": [0], "name": ["nought"]})}
    )
    assert pair.rows("select count(*) from t where key < 10") == [(10,)]
    assert pair.rows("select key, name from t join zero using (key)") == [(0, "nought")]


def test_join_without_matches_keeps_its_schema(device):
    pair = Pair(device, {"t": pa.table({"key": [1, 2]}), "u": pa.table({"key": [0], "name": ["nought"]})})
    answer = pair.check("select key, name from t join u using (key)")
    assert (answer.num_rows, answer.schema.types) == (0, [pa.int64(), pa.string()])


def test_keys_of_different_widths_meet(device):
    narrow, wide = (
        pa.array([-1, 5, 2**31 - 1], pa.int32()),
        pa.array([2**32 - 1, 2**31 - 1, -1, 2**40], pa.int64()),
    )
    pair = Pair(device, {"a": pa.table({"k": narrow}), "b": pa.table({"k": wide})})
    assert pair.rows("select a.k from a join b on a.k = b.k order by 1") == [(-1,), (2**31 - 1,)]


def test_batches_and_slices_read_as_one_array(device):
    numbers = pa.array([None if n % 3 == 0 else n for n in range(20)])
    whole = pa.table({"n": numbers, "text": numbers.cast(pa.string()), "odd": pc.greater(numbers, 9)})
    pieces = pa.concat_tables([whole.slice(3, 7), whole.slice(10, 9)])
    assert Pair(device, {"t": pieces}).session.sql("select * from t").to_arrow() == whole.slice(3, 16)


def test_order_of_queries_does_not_matter(device):
    pair = Pair(device, {"t": pa.table({"k": [n % 7 for n in range(3000)], "v": range(3000)})})
    queries = [
        f"select k, sum(v) from t where v > {least} group by k order by k" for least in (5, 2000, 2995)
    ]
    answers = [pair.check(query) for query in queries]
    for index in (2, 0, 0, 1, 2):
        assert pair.session.sql(queries[index]).to_arrow() == answers[index]


def test_a_gpu_that_cannot_be_used_is_an_error():
    with pytest.raises(smalti.Error, match=r"(?i)gpu"):
        smalti.connect(devices=f"gpu:{gpu_count()}")


def test_what_cannot_be_run_is_refused_by_name():
    pair = Pair("cpu", {"t": pa.table({f"c{n}": [n, None] for n in range(900)})})
    with pytest.raises(smalti.UnsupportedError, match="too wide"):
        pair.session.sql("select * from t")
    with pytest.raises(smalti.QueryError, match="not valid Unicode"):
        pair.session.sql("select ?", ["\ud800"])
