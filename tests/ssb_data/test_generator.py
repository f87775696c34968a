import duckdb
import pyarrow as pa
import pytest

from smalti import DataError
from smalti.engine.storage.files import read_pieces
from smalti.ssb_data.columns import Sizes
from smalti.ssb_data.generator import generate


def whole(source):
    pieces = list(read_pieces(source))
    assert [len(piece) for piece in pieces] == source.piece_rows
    return pa.concat_tables(pieces)


@pytest.fixture(scope="module")
def ask():
    connection = duckdb.connect()
    for name, source in generate(0.02).items():
        connection.register(name, whole(source))
    connection.execute("create macro price(k) as 90000 + (k // 10) % 20001 + 100 * (k % 1000)")
    connection.execute("create macro day_of(key) as strptime(key::text, '%Y%m%d')::date")
    return lambda query: connection.execute(query).fetchone()


@pytest.mark.parametrize(
    ("table", "rule"),
    [
        ("lineorder", "lo_extendedprice = lo_quantity * price(lo_partkey)"),
        ("lineorder", "lo_revenue = lo_extendedprice * (100 - lo_discount) // 100"),
        ("lineorder", "lo_supplycost = 6 * price(lo_partkey) // 10"),
        ("lineorder", "lo_custkey % 3 <> 0 and lo_orderkey % 32 < 8 and lo_shippriority = 0"),
        ("lineorder", "day_of(lo_commitdate) - day_of(lo_orderdate) between 30 and 90"),
        ("customer", "c_name = printf('Customer#%09d', c_custkey) and c_city[:9] = rpad(c_nation, 9, ' ')"),
        ("customer", "c_address similar to '[0-9a-zA-Z ,]{6,24}'"),
        ("customer", r"c_phone similar to '\d\d-\d{3}-\d{3}-\d{4}'"),
        ("customer", "c_nation <> 'CHINA' or (c_region = 'ASIA' and c_phone like '28-%')"),
        ("supplier", "s_name = printf('Supplier#%09d', s_suppkey)"),
        ("part", "p_brand1[:7] = p_category and p_category[:6] = p_mfgr"),
        ("part", "p_brand1[8:]::int between 1 and 40"),
        ("part", "list_unique(list_append(string_split(p_name, ' '), p_color)) = 3"),
        ("date", "d_dayofweek = dayname(day_of(d_datekey) + 1)"),
        ("date", "d_yearmonth = strftime(day_of(d_datekey), '%b%Y')"),
        ("date", "(d_year = 1994 and d_weeknuminyear = 6) = (d_datekey between 19940204 and 19940210)"),
    ],
)
def test_every_row_follows_its_rule(ask, table, rule):
    assert ask(f"select bool_and({rule}) from {table}") == (True,)


def test_lines_agree_with_their_orders(ask):
    assert ask("""
        select count(*), bool_and(numbered and shared and totalled) from (
            select list_sort(list(lo_linenumber)) = range(1, count(*) + 1) as numbered,
                count(distinct (lo_custkey, lo_orderdate, lo_orderpriority, lo_ordtotalprice)) = 1 as shared,
                sum(lo_revenue * (100 + lo_tax) // 100) = min(lo_ordtotalprice) as totalled
            from lineorder group by lo_orderkey)
    """) == (30_000, True)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("lo_custkey", (1, 599, 400)),
        ("lo_partkey", (1, 4000, 4000)),
        ("lo_suppkey", (1, 40, 40)),
        ("lo_orderdate", (19920101, 19980802, 2406)),
        ("lo_linenumber", (1, 7, 7)),
        ("lo_quantity", (1, 50, 50)),
        ("lo_discount", (0, 10, 11)),
        ("lo_tax", (0, 8, 9)),
    ],
)
def test_draws_cover_their_range(ask, column, expected):
    assert ask(f"select min({column}), max({column}), count(distinct {column}) from lineorder") == expected


def test_columns_are_independent(ask):
    (share,) = ask("""
        select avg((lo_orderdate // 10000 = 1993 and lo_discount between 1 and 3 and lo_quantity < 25)::int)
        from lineorder
    """)
    assert share == pytest.approx(365 / 2406 * 3 / 11 * 24 / 50, rel=0.08)


def test_values_do_not_depend_on_the_pieces():
    in_one, in_many = generate(0.004), generate(0.004, piece_rows=777)
    for name in in_one:
        assert whole(in_one[name]).equals(whole(in_many[name]))


@pytest.mark.parametrize(
    ("scale_factor", "sizes"),
    [
        (1e-9, Sizes(1, 1, 1, 1)),
        (0.01, Sizes(300, 20, 2_000, 15_000)),
        (1.5, Sizes(45_000, 3_000, 200_000, 2_250_000)),
        (100, Sizes(3_000_000, 200_000, 1_400_000, 150_000_000)),
    ],
)
def test_sizes(scale_factor, sizes):
    assert Sizes.at(scale_factor) == sizes


def test_rows_and_order_keys_pass_32_bits():
    lineorder = generate(360)["lineorder"]
    assert sum(lineorder.piece_rows) > 2**31
    assert lineorder.read("lo_orderkey", len(lineorder.piece_rows) - 1)[-1].as_py() == 360 * 6_000_000


@pytest.mark.parametrize("scale_factor", [0, -1, float("nan"), float("inf")])
def test_a_wrong_scale_factor_is_refused(scale_factor):
    with pytest.raises(DataError, match="scale factor"):
        generate(scale_factor)
