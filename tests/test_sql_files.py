"""Each query in sql/*.sql, under the comment that names it, must give DuckDB's answer."""

from pathlib import Path

import pytest
import shop
from support import Pair

CASES = [
    pytest.param(query, id=f"{path.stem}: {name}")
    for path in sorted(Path(__file__).with_name("sql").glob("*.sql"))
    for name, _, query in (case.partition("\n") for case in path.read_text().split("-- ")[1:])
]


@pytest.fixture(scope="module")
def pairs(device):
    return [Pair(device, shop.tables(), cramped) for cramped in (False, True)]


@pytest.mark.parametrize("query", CASES)
def test_query(pairs, query):
    for pair in pairs:
        pair.check(query)
        assert "1. " in pair.session.explain(query, kernel=True)
