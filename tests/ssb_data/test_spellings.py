import pyarrow as pa
import pytest

from smalti.ssb_data.schema import SCHEMAS
from smalti.ssb_data.spellings import respell


@pytest.mark.parametrize(
    ("query", "respelled"),
    [
        ("select dates.d_year from DATES", 'select dates.d_year from "date" AS "DATES"'),
        ("select d.d_year from `dwdate` d", 'select d.d_year from "date" d'),
        ("select p.P_BRAND, 'p_brand' from part p", "select p.p_brand1, 'p_brand' from part p"),
        ("with dates as (select 1) select * from dates", None),
        ("select p_brand1 from part, date", None),
        ("select from ((", None),
    ],
)
def test_queries_take_the_loaded_names(query, respelled):
    assert respell(query, SCHEMAS) == (respelled or query)


def test_data_may_have_the_other_names():
    schemas = {"DDate": SCHEMAS["date"], "part": pa.schema([("p_brand", pa.string())])}
    assert (
        respell("select p_brand1 from part, date", schemas) == 'select p_brand from part, "ddate" AS "date"'
    )


def test_other_data_is_left_alone():
    assert (
        respell("select * from dates", {"date": pa.schema([("day", pa.date32())])}) == "select * from dates"
    )
