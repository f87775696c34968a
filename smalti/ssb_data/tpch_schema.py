"""The eight TPC-H tables, since their dbgen writes the same kind of files as SSB's."""

import pyarrow as pa

from smalti.ssb_data.schema import prefixed

_KEY, _INT, _TEXT, _DAY, _AMOUNT = pa.int64(), pa.int32(), pa.string(), pa.date32(), pa.decimal128(15, 2)
_CONTACT = {"name": _TEXT, "address": _TEXT, "nationkey": _KEY, "phone": _TEXT, "acctbal": _AMOUNT}

SCHEMAS = {
    "region": prefixed("r", regionkey=_KEY, name=_TEXT, comment=_TEXT),
    "nation": prefixed("n", nationkey=_KEY, name=_TEXT, regionkey=_KEY, comment=_TEXT),
    "supplier": prefixed("s", suppkey=_KEY, **_CONTACT, comment=_TEXT),
    "customer": prefixed("c", custkey=_KEY, **_CONTACT, mktsegment=_TEXT, comment=_TEXT),
    "part": prefixed(
        "p",
        partkey=_KEY,
        **dict.fromkeys(["name", "mfgr", "brand", "type"], _TEXT),
        size=_INT,
        container=_TEXT,
        retailprice=_AMOUNT,
        comment=_TEXT,
    ),
    "partsupp": prefixed("ps", partkey=_KEY, suppkey=_KEY, availqty=_INT, supplycost=_AMOUNT, comment=_TEXT),
    "orders": prefixed(
        "o",
        orderkey=_KEY,
        custkey=_KEY,
        orderstatus=_TEXT,
        totalprice=_AMOUNT,
        orderdate=_DAY,
        orderpriority=_TEXT,
        clerk=_TEXT,
        shippriority=_INT,
        comment=_TEXT,
    ),
    "lineitem": prefixed(
        "l",
        **dict.fromkeys(["orderkey", "partkey", "suppkey"], _KEY),
        linenumber=_INT,
        **dict.fromkeys(["quantity", "extendedprice", "discount", "tax"], _AMOUNT),
        **dict.fromkeys(["returnflag", "linestatus"], _TEXT),
        **dict.fromkeys(["shipdate", "commitdate", "receiptdate"], _DAY),
        **dict.fromkeys(["shipinstruct", "shipmode", "comment"], _TEXT),
    ),
}

REFERENCES = {
    "l_orderkey": "orders.o_orderkey",
    "l_partkey": "part.p_partkey",
    "l_suppkey": "supplier.s_suppkey",
    "o_custkey": "customer.c_custkey",
    "ps_partkey": "part.p_partkey",
    "ps_suppkey": "supplier.s_suppkey",
    "c_nationkey": "nation.n_nationkey",
    "s_nationkey": "nation.n_nationkey",
    "n_regionkey": "region.r_regionkey",
}
