"""A few seeds of the query generator. fuzz/run.py runs thousands."""

import pytest
from fuzz.case import Case, Finding


@pytest.mark.parametrize("seed", range(24))
def test_random_query(device, seed):
    case = Case(seed, device, spread=seed % 4 == 3)
    finding, detail = case.judge()
    assert finding not in (Finding.DIFFERED, Finding.UNSUPPORTED), f"{detail}\n{case}"
