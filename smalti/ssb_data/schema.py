"""The five SSB tables, with their columns in the order of dbgen's files."""

import pyarrow as pa

_INT, _TEXT = pa.int32(), pa.string()


def prefixed(prefix: str, **columns: pa.DataType) -> pa.Schema:
    return pa.schema([(f"{prefix}_{name}", column_type) for name, column_type in columns.items()])


_CONTACT = dict.fromkeys(["name", "address", "city", "nation", "region", "phone"], _TEXT)

SCHEMAS = {
    "customer": prefixed("c", custkey=_INT, **_CONTACT, mktsegment=_TEXT),
    "supplier": prefixed("s", suppkey=_INT, **_CONTACT),
    "part": prefixed(
        "p",
        partkey=_INT,
        name=_TEXT,
        mfgr=_TEXT,
        category=_TEXT,
        brand1=_TEXT,
        color=_TEXT,
        type=_TEXT,
        size=_INT,
        container=_TEXT,
    ),
    "date": prefixed(
        "d",
        datekey=_INT,
        date=_TEXT,
        dayofweek=_TEXT,
        month=_TEXT,
        year=_INT,
        yearmonthnum=_INT,
        yearmonth=_TEXT,
        daynuminweek=_INT,
        daynuminmonth=_INT,
        daynuminyear=_INT,
        monthnuminyear=_INT,
        weeknuminyear=_INT,
        sellingseason=_TEXT,
        lastdayinweekfl=_INT,
        lastdayinmonthfl=_INT,
        holidayfl=_INT,
        weekdayfl=_INT,
    ),
    "lineorder": prefixed(
        "lo",
        orderkey=pa.int64(),  # passes 32 bits at scale factor 358
        linenumber=_INT,
        custkey=_INT,
        partkey=_INT,
        suppkey=_INT,
        orderdate=_INT,
        orderpriority=_TEXT,
        shippriority=_INT,
        quantity=_INT,
        extendedprice=_INT,
        ordtotalprice=_INT,
        discount=_INT,
        revenue=_INT,
        supplycost=_INT,
        tax=_INT,
        commitdate=_INT,
        shipmode=_TEXT,
    ),
}

# Published data and query sets disagree on these names. Ours comes first.
DATE_TABLE_NAMES = ("date", "dates", "dwdate", "ddate")
BRAND_COLUMN_NAMES = ("p_brand1", "p_brand")

REFERENCES = {
    "lo_orderdate": "date.d_datekey",
    "lo_custkey": "customer.c_custkey",
    "lo_suppkey": "supplier.s_suppkey",
    "lo_partkey": "part.p_partkey",
}
# The order of lineorder's rows that lets the 13 queries skip the most tiles.
CLUSTER_ORDER = ("d_year", "s_region", "c_region", "p_mfgr", "s_nation", "p_category", "c_nation")


def standard_name(table: str) -> str:
    """Our name for a table that may go by another."""
    return "date" if table.casefold() in DATE_TABLE_NAMES else table.casefold()
