import pyarrow as pa
import pytest

from smalti.engine.storage.source import ArrowSource
from smalti.queries.reference import Outcome, ask_duckdb, columns_read, compare, connect_duckdb, copy_tables

SAME, EMPTY, DIFFERENT = Outcome.SAME, Outcome.EMPTY, Outcome.DIFFERENT
TABLES = {"My table": ArrowSource(pa.table({"k": [1, 2, 2, 2, 3], "v": list("abcde"), "unused": [0] * 5}))}


@pytest.fixture(scope="module")
def duckdb():
    connection = connect_duckdb(threads=1)
    copy_tables(connection, TABLES, ['select k, v from "my table"'])
    connection.execute('create view t as from "My table"')
    return connection


@pytest.mark.parametrize(
    ("query", "right", "wrong"),
    [
        ("select v from t", ["abcde", "edcba"], ["abcd", "abcdd", "abcdx"]),
        ("select v from t order by v desc", ["edcba"], ["abcde", "edcab"]),
        ("select v from t order by all", ["abcde"], ["acbde"]),
        ("select v from t order by 1 limit 2", ["ab"], ["ba", "ac"]),
        ("select v from t order by k", ["abcde", "adcbe"], ["bacde", "abbde"]),
        ("select v from t order by -k limit 3", ["ebc", "edb"], ["ebb", "eba", "bce"]),
        ("select v from t order by k limit 2 offset 3", ["be", "ce", "de"], ["ae", "eb", "bc"]),
        ("select v from t limit 2", ["ab", "ec"], ["aa", "ax", "a"]),
        ("select v as k from t order by k", ["abcde"], ["acbde"]),
        ("select distinct t.v from t order by t.v desc limit 2", ["ed"], ["de"]),
        ("(select v from t order by k limit 2);", ["ab", "ad"], ["ba"]),
        ("select v from t union all select 'a' order by v limit 3", ["aab"], ["aba", "abc"]),
        ("select v from t group by v order by sum(k) desc limit 2", ["eb", "ed"], ["ea"]),
    ],
)
def test_only_what_sql_leaves_open_may_differ(duckdb, query, right, wrong):
    outcomes = {each: compare(duckdb, query, pa.table({"v": list(each)})).outcome for each in right + wrong}
    assert outcomes == dict.fromkeys(right, SAME) | dict.fromkeys(wrong, DIFFERENT)


def test_parameters(duckdb):
    query = "select v from t where v <> '?' and k >= ? order by k limit ?"
    assert compare(duckdb, query, pa.table({"v": ["d", "b"]}), [2, 2]).outcome is SAME
    assert compare(duckdb, query, pa.table({"v": ["d", "a"]}), [2, 2]).outcome is DIFFERENT


@pytest.mark.parametrize(
    ("query", "values", "outcome"),
    [
        ("select k / 3 from t", [k / 3 + 1e-14 for k in (3, 2, 2, 1, 2)], SAME),
        ("select k / 3 from t", [k / 3 + 1e-7 for k in (1, 2, 2, 2, 3)], DIFFERENT),
        ("select unnest(['nan'::double, null, 'inf'])", [float("inf"), None, float("nan")], SAME),
        ("select 'nan'::double", [None], DIFFERENT),
        ("select 9007199254740993", [9007199254740992.0], DIFFERENT),
        ("select sum(k) from t", [10], SAME),
        ("select sum(k) from t where k > 9", [None], EMPTY),
        ("select sum(k) from t where k > 9", [0], DIFFERENT),
        ("select k from t where k > 9", [], EMPTY),
        ("select date '1970-01-03'", pa.array([2], pa.date32()), SAME),
    ],
)
def test_values(duckdb, query, values, outcome):
    assert compare(duckdb, query, pa.table({"x": values})).outcome is outcome


def test_a_difference_is_described(duckdb):
    verdict = compare(duckdb, "select k, v from t order by v limit 1", pa.table({"k": [7], "v": ["a"]}))
    assert verdict.difference == "row 1 is (7, a), but DuckDB has (1, a)"


def test_duckdb_holds_only_the_columns_read(duckdb):
    assert ask_duckdb(duckdb, "from t").column_names == ["k", "v"]
    assert columns_read(['select count(*) from "my table"'], TABLES) == {"My table": ["k"]}
    assert columns_read(['select * from "my table"'], TABLES) == {"My table": ["k", "v", "unused"]}
