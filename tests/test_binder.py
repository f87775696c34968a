"""The binder alone: result schemas against DuckDB's, the shape of plans, errors and limits."""

import datetime
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from smalti.engine.plan.expressions import Call, Column, Literal, Op
from smalti.engine.plan.nodes import Aggregate, Filter, Join, Scan, Shared, Sort, columns_of, inputs_of
from smalti.engine.sql import bind
from smalti.engine.sql.plans import columns_read, nodes_of
from smalti.engine.storage.source import ArrowSource
from smalti.engine.storage.table import Table
from smalti.errors import QueryError, UnsupportedError

SCHEMAS = {
    "t": {
        "i": pa.int32(),
        "big": pa.int64(),
        "tiny": pa.int8(),
        "u": pa.uint32(),
        "f": pa.float32(),
        "x": pa.float64(),
        "price": pa.decimal128(15, 2),
        "rate": pa.decimal128(5, 3),
        "wide": pa.decimal128(30, 10),
        "s": pa.string(),
        "d": pa.date32(),
        "ts": pa.timestamp("us"),
        "ns": pa.timestamp("ns"),
        "flag": pa.bool_(),
    },
    "p": {"a": pa.int32(), "b": pa.int32(), "Label": pa.string()},
    "q": {"a": pa.int64(), "b": pa.int32(), "c": pa.int32()},
    "date": {"d_year": pa.int32()},
    "nested": {"id": pa.int32(), "items": pa.list_(pa.int32())},
}
DATA = {name: pa.schema(columns).empty_table() for name, columns in SCHEMAS.items()}
TABLES = {name: Table(name, ArrowSource(table)) for name, table in DATA.items()}


@pytest.fixture(scope="module")
def reference():
    with duckdb.connect(config={"threads": 1}) as connection:
        for name, table in DATA.items():
            connection.register(name, table)
        yield connection


def plan(sql, parameters=None):
    return bind(sql, parameters, TABLES)


def nodes(sql, kind):
    return [node for node in nodes_of(plan(sql).root) if isinstance(node, kind)]


def schema(query):
    return [(name, value.type.to_arrow()) for name, value in query.outputs]


def assert_well_formed(query):
    """Every column is made once, and read only from a node's own inputs."""
    made = []
    for node in nodes_of(query.root):
        below = {column for source in inputs_of(node) for column in columns_of(source)}
        made += [column for column in columns_of(node) if column not in below]
    assert len(made) == len(set(made))
    assert set(columns_read(query.root)) <= set(made)


SELECT_LISTS = [
    "tiny + 1, tiny + 1000, tiny + u, u - 1, i * big, i + f, f + x, i / i, f / i, i // 2, i % 3, 2 ^ i, -i",
    "price + rate, price - 1, price * rate, price * (1 - price) * (1 + price), wide * wide, price % rate",
    "price / 2, rate * big, -price, 0.50, -1.5, 1e3, 2147483648, NULL + 1, 'it''s', true",
    "coalesce(price, rate), ifnull(i, '3'), nullif(i, 1.5), greatest(d, ts), if(flag, 1, x)",
    "CASE WHEN flag THEN price ELSE 0 END, CASE i WHEN 1 THEN 'a' END",
    "i <> 1, i >= 1.5, d < '2020-01-01', i NOT BETWEEN 1 AND 2, i IN (1, NULL), flag IS NOT TRUE, s IS NULL",
    "i IS DISTINCT FROM big, NOT flag OR flag AND i > 1, s LIKE 'a%', s NOT ILIKE 'a', s LIKE 'a' ESCAPE '!'",
    "CAST(i AS BIGINT), i::decimal, x::numeric(10, 2), TRY_CAST(s AS INT), i::double, ts::date, d::varchar",
    "round(price, 1), round(x), floor(price), ceil(i), trunc(x, 1), abs(tiny), sign(x), sqrt(i), log(2, x)",
    "length(s), substring(s FROM 1 FOR 2), trim(LEADING 'a' FROM s), position('a' IN s), left(s, 1), s || i",
    "concat(s, NULL), concat_ws('-', s, i), lpad(s, 3, '0'), contains(s, '%'), replace(s, 'a', 'b')",
    "d + 1, d - d, d + INTERVAL 1 MONTH, d - INTERVAL '90' DAY, ns + INTERVAL '1 day 2 hours'",
    "extract(year FROM d), extract(epoch FROM ts), year(d), weekofyear(d), date_trunc('month', d)",
    "date_diff('day', d, ts), last_day(ts), monthname(d), strftime(d, '%Y-%m'), make_date(i, 1, 1)",
    "count(*), COUNT(DISTINCT s), sum(i), sum(f), sum(price), sum(flag), avg(price), min(s), max(d)",
    "sum(i) FILTER (WHERE flag), count_if(flag), bool_or(flag), any_value(i), stddev(i), var_pop(price)",
    "I, t.big, (x), T.I + 1, i AS j, j + 1, (SELECT 1), i IN (SELECT a FROM p)",
]
QUERIES = [
    *(f"SELECT {items} FROM t" for items in SELECT_LISTS),
    "select /*+ a hint */ D_YEAR, date.d_year from DATE where d_year = 1993;",
    "SELECT label, * EXCLUDE (a) REPLACE (b / 2 AS b) FROM p",
    "SELECT *, p.*, q.a FROM p FULL JOIN q USING (a)",
    "SELECT * FROM p NATURAL RIGHT JOIN q",
    "SELECT * FROM p ANTI JOIN q ON p.a = q.a",
    "SELECT * FROM p LEFT JOIN (q JOIN t ON c = i) ON p.a = q.a AND q.b IN (SELECT i FROM t)",
    "SELECT * FROM p, LATERAL (SELECT count(*) AS n FROM q WHERE q.a < p.a) AS counted",
    "SELECT * FROM (SELECT a, a, b + 1 FROM p) AS renamed(first)",
    "SELECT * FROM (VALUES (1, 'a', DATE '2020-01-01'), (2.5, NULL, NULL))",
    "SELECT sum(a) AS a, b + 1 AS k FROM p WHERE k > 0 GROUP BY k HAVING a > 1 ORDER BY a DESC, 2 LIMIT 3",
    "SELECT label, variance(a) FROM p GROUP BY ALL ORDER BY ALL",
    "SELECT DISTINCT a FROM p ORDER BY b OFFSET 1",
    "SELECT a, NULL AS n FROM p UNION SELECT price, d FROM t UNION ALL SELECT 1, NULL ORDER BY a",
    "SELECT a FROM p INTERSECT SELECT a FROM q EXCEPT SELECT 1",
    "WITH w(k) AS (SELECT a FROM p) SELECT * FROM w, w AS v WHERE w.k > ALL (SELECT k FROM w)",
    "SELECT a, (SELECT max(c) FROM q WHERE q.a < p.a) AS most FROM p GROUP BY a",
    "SELECT a FROM p WHERE b NOT IN (SELECT c FROM q WHERE EXISTS (SELECT 1 FROM t WHERE i = p.a + q.a))",
    "SELECT id FROM (SELECT * FROM nested) WHERE EXISTS (SELECT * FROM nested)",
]


@pytest.mark.parametrize("sql", QUERIES)
def test_result_has_duckdbs_names_and_types(reference, sql):
    query = plan(sql)
    assert schema(query) == [(field.name, field.type) for field in reference.sql(sql).to_arrow_table().schema]
    assert_well_formed(query)


def test_other_engines_spellings():
    query = plan("SELECT toYear(`d`) AS `y`, toYYYYMM(d) AS m, toISOWeek(d) AS w FROM `t`")
    assert schema(query) == [(name, pa.int64()) for name in "ymw"]


@pytest.mark.parametrize(
    ("predicate", "op", "sides"),
    [
        ("price < 24", Op.LESS, ["price", 2400]),
        ("i < 2.5", Op.LESS, ["i", 3]),
        ("i <= -2.5", Op.LESS_EQUAL, ["i", -3]),
        ("i > 2.5", Op.LESS, [2, "i"]),
        ("i >= 2.5", Op.LESS_EQUAL, [3, "i"]),
        ("tiny = 1000", Op.EQUAL, ["tiny", 1000]),
        ("i = big", Op.EQUAL, ["i", "big"]),
        ("d = '1970-01-03'", Op.EQUAL, ["d", 2]),
        ("d < TIMESTAMP '1970-01-03 00:00:01'", Op.LESS, ["d", 3]),
        ("d <= DATE '1970-01-03' - INTERVAL 1 DAY", Op.LESS_EQUAL, ["d", "DATE"]),
        ("price IN (1, 2.5, '3')", Op.IN, ["price", 100, 250, 300]),
    ],
)
def test_comparisons_leave_columns_bare(predicate, op, sides):
    def describe(side):
        return (
            str(side.type)
            if isinstance(side, Call)
            else side.name
            if isinstance(side, Column)
            else side.value
        )

    [node] = nodes(f"SELECT 1 FROM t WHERE {predicate}", Filter)
    assert (node.predicate.op, [describe(side) for side in node.predicate.arguments]) == (op, sides)


def test_scans_list_only_mentioned_columns():
    [scan] = nodes("WITH w AS (SELECT * FROM t) SELECT w.x FROM w, w AS v(k) WHERE k > 0", Scan)
    assert [column.name for column in scan.columns] == ["i", "x"]


def test_only_a_repeated_cte_is_shared():
    assert not nodes("WITH w AS (SELECT a FROM p) SELECT * FROM w", Shared)
    first, second = nodes("WITH w AS (SELECT a FROM p) SELECT * FROM w, w AS v", Shared)
    assert first.source is second.source


def test_equal_measures_are_computed_once():
    [node] = nodes("SELECT sum(i), avg(i), count(i) FROM t HAVING sum(i) > 0", Aggregate)
    assert len(node.measures) == 2


def test_a_derived_tables_order_lasts_through_a_limit():
    root = plan("SELECT * FROM (SELECT a FROM p ORDER BY b) WHERE a > 0 LIMIT 1").root
    assert isinstance(root, Sort)
    assert [key.expression.name for key in root.keys] == ["b"]


@pytest.mark.parametrize(
    ("predicate", "kinds"),
    [
        ("EXISTS (SELECT 1 FROM q WHERE q.a = p.a AND q.b <> p.b)", ["semi"]),
        ("NOT EXISTS (SELECT 1 FROM q WHERE q.a = p.a LIMIT 1)", ["anti"]),
        ("(a, b) IN (SELECT a, b FROM q)", ["semi"]),
        ("a NOT IN (SELECT a FROM q)", ["anti", "inner"]),
        ("a = 1 OR EXISTS (SELECT 1 FROM q WHERE q.a = p.a)", ["mark"]),
        ("a < (SELECT avg(c) FROM q)", ["inner"]),
        ("a < (SELECT count(*) FROM q WHERE q.a = p.a)", ["left"]),
    ],
)
def test_subqueries_become_the_cheapest_joins(predicate, kinds):
    assert [join.kind for join in nodes(f"SELECT a FROM p WHERE {predicate}", Join)] == kinds


@pytest.mark.parametrize(
    ("value", "held", "sql_type"),
    [
        (7, 7, "INTEGER"),
        (np.uint64(2**63), 2**63, "HUGEINT"),
        (np.True_, 1, "BOOLEAN"),
        (0.5, 0.5, "DOUBLE"),
        ("'; --", "'; --", "VARCHAR"),
        (None, None, "INTEGER"),
        (Decimal("-1.50"), -150, "DECIMAL(3,2)"),
        (datetime.date(1970, 1, 2), 1, "DATE"),
        (np.datetime64("1970-01-02"), 1, "DATE"),
        (datetime.datetime(1970, 1, 1, 0, 0, 1), 10**6, "TIMESTAMP"),
        (datetime.datetime.fromisoformat("1970-01-01T01:00:00+01:00"), 0, "TIMESTAMP"),
    ],
)
def test_parameters_become_literals(value, held, sql_type):
    [(_, literal)] = plan("SELECT ?", [value]).outputs
    assert isinstance(literal, Literal)
    assert (literal.value, str(literal.type)) == (held, sql_type)


def test_parameters_by_place_number_and_name():
    def values(sql, parameters):
        return [literal.value for _, literal in plan(sql, parameters).outputs]

    assert values("FROM p JOIN q ON c = ? SELECT ?, ?::INT LIMIT ?", [1, 2, "3", 4]) == [2, 3]
    assert values("SELECT $2, $1, $2", (1, 2)) == [2, 1, 2]
    assert values("SELECT $b, $A", {"a": 1, "b": 2}) == [2, 1]


@pytest.mark.parametrize(
    ("sql", "parameters"), [("SELECT ?", None), ("SELECT 1", [1]), ("SELECT $a", {"b": 1})]
)
def test_parameters_must_match(sql, parameters):
    with pytest.raises(QueryError, match=r"takes \d parameters? and got \d"):
        plan(sql, parameters)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT i,\n  prise FROM t", 'line 2, column 3: unknown column "prise"; did you mean "price"?'),
        ("SELECT 1 FROM nestd", 'line 1, column 15: unknown table "nestd"; did you mean "nested"?'),
        ("SELECT p.labl FROM p", 'table "p" has no column "labl"; did you mean "Label"?'),
        ("SELECT z.a FROM p", 'no table "z" in FROM'),
        ("SELECT a FROM p, q", 'column 8: column "a" is ambiguous: use "p.a" or "q.a"'),
        ("SELECT sum(a), a FROM p", 'column 16: column "a" must be in GROUP BY'),
        ("SELECT (SELECT c FROM q WHERE c = p.b) FROM p GROUP BY a", 'column "b" must be in GROUP BY'),
        ("SELECT 1 FROM p WHERE sum(a) > 1", "column 23: the aggregate sum() cannot be used in WHERE"),
        ("SELECT sum(sum(a)) FROM p", "cannot be used in another aggregate"),
        ("SELECT sum(a) FROM p GROUP BY 1", "an aggregate cannot be used in GROUP BY"),
        ("SELECT k, a AS k FROM p", "used before it is defined"),
        ("SELECT a FROM p ORDER BY 2", "position 2 is not in the select list"),
        ("SELECT s + 1 FROM t", "column 8: there is no operator VARCHAR + INTEGER"),
        ("SELECT 1 FROM t WHERE d < i", "column 23: cannot compare DATE with INTEGER"),
        ("SELECT 1 FROM t WHERE d < '2020-02-30'", "'2020-02-30' is not a valid DATE"),
        ("SELECT coalesce(i, s) FROM t", "cannot mix INTEGER and VARCHAR"),
        ("SELECT year(i) FROM t", "in year(), expected a date or timestamp, not INTEGER"),
        ("SELECT sum(s) FROM t", "expected a number, not VARCHAR"),
        ("SELECT abs(1, 2)", "abs() does not take 2 arguments"),
        ("SELECT (SELECT a, b FROM p)", "gives 2 columns where 1 is expected"),
        ("SELECT a FROM p UNION SELECT a, b FROM q", "have 1 and 2 columns"),
        ("SELECT 1 LIMIT -1", "LIMIT cannot be negative"),
        ("SELECT items FROM nested", 'column 8: column "items" has an Arrow type'),
        ("SELECT * FROM nested", 'column "items" of "nested" has an Arrow type'),
        ("SELEC 1", 'did you mean "SELECT"?'),
        ("SELECT 1 a b", 'line 1, column 12: syntax error at or near "b"'),
        ("SELECT 'a\nb", "line 1, column 8: syntax error"),
        ("SELECT 1 IN (1,,2)", "syntax error"),
        ("SELECT 1 FROM p JOIN q", "JOIN needs ON or USING"),
        ("SELECT 1 FROM p GROUP BY", "GROUP BY needs"),
        (" -- nothing\n;", "the query is empty"),
    ],
)
def test_invalid_sql_gets_one_line(sql, message):
    with pytest.raises(QueryError) as caught:
        plan(sql)
    assert type(caught.value) is QueryError
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("sql", "feature"),
    [
        ("SELECT sum(a) OVER () FROM p", "window function"),
        ("SELECT a FROM p QUALIFY a > 1", "QUALIFY"),
        ("SELECT a FROM p GROUP BY ROLLUP (a)", "ROLLUP"),
        ("SELECT a FROM p GROUP BY GROUPING SETS ((a))", "GROUPING SETS"),
        ("SELECT a FROM p USING SAMPLE 1", "SAMPLE"),
        ("SELECT a FROM p TABLESAMPLE (1 PERCENT)", "SAMPLE"),
        ("SELECT DISTINCT ON (a) b FROM p", "DISTINCT ON"),
        ("SELECT s COLLATE nocase FROM t", "COLLATE"),
        ("SELECT min(a ORDER BY b) FROM p", "ORDER BY inside"),
        ("SELECT median(a) FILTER (WHERE a > 1) FROM p", "median()"),
        ("SELECT lenght(s) FROM t", 'did you mean "length"?'),
        ("SELECT stddev(DISTINCT a) FROM p", "DISTINCT in a variance"),
        ("SELECT ts - ts FROM t", "INTERVAL"),
        ("SELECT d + INTERVAL '1.5 days' FROM t", "1.5 days"),
        ("SELECT ts::TIME FROM t", "the type TIME"),
        ("SELECT a FROM p LIMIT 10%", "percentage"),
        ("SELECT 1 FROM p ASOF JOIN q ON p.a >= q.a", "ASOF JOIN"),
        ("SELECT * FROM range(3)", "in FROM"),
        ("SELECT a FROM p EXCEPT ALL SELECT a FROM q", "EXCEPT ALL"),
        ("SELECT a FROM p UNION BY NAME SELECT a FROM q", "BY NAME"),
        ("WITH RECURSIVE r AS (SELECT 1) SELECT * FROM r", "RECURSIVE"),
        ("SELECT (SELECT c FROM q WHERE q.a = p.a LIMIT 1) FROM p", "LIMIT or OFFSET in a correlated"),
        ("SELECT a FROM p WHERE (a, b) NOT IN (SELECT a, b FROM q)", "several columns"),
        ("SELECT 1; SELECT 2", "more than one statement"),
        ("CREATE TABLE n (a INT)", "CREATE"),
        ("EXPLAIN SELECT 1", "EXPLAIN"),
    ],
)
def test_unsupported_sql_is_refused_by_name(sql, feature):
    with pytest.raises(UnsupportedError) as caught:
        plan(sql)
    assert feature in str(caught.value)


def chained_ctes(step, count):
    steps = (f"w{number + 1} AS ({step.format(f'w{number}')})" for number in range(count))
    return f"WITH w0 AS (SELECT a FROM p), {', '.join(steps)} SELECT * FROM w{count}"


TOO_LARGE = {
    "text": ("SELECT 1" + " " * 250_000, "characters"),
    "parentheses": ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "levels of parentheses"),
    "prefixes": ("SELECT " + "NOT " * 2000 + "true", "nested too deeply"),
    "sum": ("SELECT " + " + ".join(["i"] * 2000) + " FROM t", "levels in one expression"),
    "tables": ("SELECT 1 FROM " + ", ".join(["p"] * 101), "table references"),
    "aliases": ("SELECT 1 AS a0, " + ", ".join(f"a{n} + a{n} AS a{n + 1}" for n in range(60)), "terms"),
    "between": ("SELECT " + "(" * 25 + "flag" + " BETWEEN flag AND flag)" * 25 + " FROM t", "terms"),
    "derived columns": (chained_ctes("SELECT a + a AS a FROM {}", 40), "terms"),
    "doubled rows": (chained_ctes("SELECT x.a FROM {0} x, {0} y", 40), "plan steps once"),
    "deep plan": (chained_ctes("SELECT DISTINCT a FROM {} WHERE a > 0", 90), "on top of one another"),
}


@pytest.mark.parametrize(("sql", "limit"), TOO_LARGE.values(), ids=TOO_LARGE)
def test_limits(sql, limit):
    with pytest.raises(UnsupportedError, match=f"too large: .*{limit}"):
        plan(sql)


def test_large_queries_within_the_limits():
    plan("SELECT 1 FROM t WHERE " + " OR ".join(f"i = {number}" for number in range(1500)))
    plan(" UNION ALL ".join(f"SELECT {number}" for number in range(1100)))
    plan("SELECT " + " + ".join(["i"] * 120) + " FROM t")
    plan("SELECT " + "abs(" * 30 + "1" + ")" * 30)
    plan("SELECT " + "(SELECT " * 30 + "1" + ")" * 30)
