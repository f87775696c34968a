"""Columns whose neighbouring rows repeat are read in runs, with the same answers."""

import re

import numpy as np
import pyarrow as pa
import pytest
from support import Pair

from smalti.engine.storage.source import ArrowSource
from smalti.engine.storage.table import Table
from smalti.operators.targets.cpu import CpuTarget
from smalti.operators.threads import core_count

ROWS = 40_001


def repeated(random, codes, longest):
    return np.repeat(random.integers(0, codes, ROWS), random.integers(1, longest + 1, ROWS))[:ROWS]


def tables():
    random = np.random.default_rng(3)
    ids = np.arange(0, 300_000, 15)
    buyer = ids[repeated(random, len(ids), 7)]
    buyer[5000:5100] = random.choice(ids, 100)  # a few items with far more runs than is usual
    day = repeated(random, 4000, 40)
    line = {
        "buyer": buyer,
        "day": pa.array(day, mask=day % 11 == 0),
        "batch": repeated(random, 2**32 - 1, 500),
        "units": random.integers(0, 50, ROWS),
    }
    people = {"id": ids, "town": random.integers(0, 200, len(ids))}
    return {"line": pa.table(line), "person": pa.table(people)}


QUERIES = {
    "a range": "select count(*), sum(units) from line where day between 100 and 900",
    "nothing": "select count(*) from line where day > 50 and day < 20",
    "a list": "select day, sum(units) from line where day in (5, 77, 1200, 3999) or day is null group by day",
    "32 bits": "select min(batch), max(batch), count(*) from line where batch > 3000000000",
    "every row": "select buyer, day, batch from line",
    "sparse": "select buyer, day from line where units = 7 and buyer < 200000 and day > 300",
    "a join": "select town, sum(units) from line, person where buyer = id and town < 30 group by town",
    "a rare key": "select count(*), sum(day) from line, person where buyer = id and town = 1",
    "a later join": "select sum(town) from line, person where buyer = id and town < 60 and day < 1500",
    "a later rare key": "select sum(units) from line, person where buyer = id and town < 9 and day < 900",
}


@pytest.fixture(scope="module", params=[0, 2**13], ids=["in main memory", "screened"])
def pair(device, request):
    """The people's bitmap takes 37 kB."""
    tuning = {
        "shared_a_row": request.param / ROWS,
        "miss_cost": 1,
        "bits_a_slot": 2**20,
        "reduce_build_rows": ROWS,
    }
    pair = Pair(device, tables(), True, 4096, tuning)
    if device == "cpu":
        target = pair.session.devices[0].target = CpuTarget(core_count())
        target.shared_bytes = 2**13
    return pair, bool(request.param)


@pytest.mark.parametrize("name", QUERIES)
def test_answers(pair, name):
    pair, screening = pair
    pair.check(QUERIES[name])
    plan = pair.session.explain(QUERIES[name], analyze=True, kernel=True)
    assert "load_runs" in plan
    if name == "a rare key":
        assert ("screened" in plan) == screening


def test_only_columns_that_gain_get_runs():
    table = Table("line", ArrowSource(tables()["line"]))
    assert table.column("units").runs(0) is None
    assert table.column("buyer").runs(ROWS + 1) is None
    runs = table.column("buyer").runs(0)
    assert runs.usual_words < runs.width / 2 and 3 < runs.length < 4.2


def test_late_reading_by_row_id(device):
    several = "gpu:0*2" if device == "gpu" else "cpu*2"
    pair = Pair(several, tables(), True, tuning={"late_reading": 99}, join_strategy="shuffle")
    pair.check("select sum(day) from line")
    query = "select town, sum(day) from line, person where buyer = id and town < 30 group by town"
    pair.check(query)
    assert "gather_run" in pair.session.explain(query, kernel=True)


def test_a_column_that_is_not_needed_is_not_prefetched(pair):
    pair, _ = pair
    plan = pair.session.explain("select count(units), sum(batch) from line where buyer >= 0", kernel=True)
    assert re.findall(r"prefetch_words\((\w+)_column", plan) == ["batch"]
