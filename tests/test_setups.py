"""The queries of sql/*.sql give the same answers on several devices, beside the CPU and in little memory."""

from functools import cache

import pytest
import shop
from support import Pair, setups
from test_sql_files import CASES

from smalti.operators.targets.discovery import gpu_count

NAMES = list(setups("cpu"))


@pytest.fixture(scope="module")
def pair_for(device):
    return cache(lambda name: Pair(tables=shop.tables(), **setups(device)[name]))


@pytest.mark.parametrize(
    ("number", "query"), [pytest.param(n, *case.values, id=case.id) for n, case in enumerate(CASES)]
)
def test_query(pair_for, number, query, request):
    """Each set-up needs kernels of its own, so unless all are asked for, a query takes its turn with two."""
    every = request.config.getoption("--every-setup")
    for name in NAMES if every else (NAMES[number % len(NAMES)], NAMES[(number + 3) % len(NAMES)]):
        print(name)
        pair_for(name).check(query)
        assert "1. " in pair_for(name).session.explain(query)


@pytest.mark.skipif(gpu_count() < 2, reason="needs two cards")
@pytest.mark.parametrize("peer_access", [True, False])
@pytest.mark.parametrize("strategy", ["replicate", "broadcast", "shuffle", "copartition"])
def test_two_cards(strategy, peer_access):
    pair = Pair("gpu:0,gpu:1", shop.tables(), cramped=True, join_strategy=strategy, cache_size=60_000)
    pair.session.placement.peer_access = peer_access
    for case in CASES:
        pair.check(*case.values)
