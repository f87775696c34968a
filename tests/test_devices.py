"""Several devices: what moves between them, their budgets, and what a connection survives."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from support import Pair, setups

import smalti

ROWS = 40_000


def tables():
    random = np.random.default_rng(3)
    lines = {
        "parent": np.sort(random.integers(0, ROWS // 4, ROWS)),
        "other": random.integers(0, ROWS // 4, ROWS),
    }
    wide = {name: random.integers(0, 2**40, ROWS) for name in "uvw"}
    parents = {"id": np.arange(ROWS // 4), "x": random.integers(0, 100, ROWS // 4)}
    return {
        "line": pa.table(lines | wide),
        "parent": pa.table(parents),
        "narrow": pa.table({"k": pa.array(range(-50, 50), pa.int32())}),
    }


@pytest.fixture
def several(device):
    return setups(device)["auto"]["device"]


def moved(pair, query):
    """The bytes that each kind of exchange moves, once the caches are warm."""
    pair.check(query)
    totals = {}
    for each in pair.session.sql(query).stats.pipelines:
        if each.link_bytes:
            totals[each.name] = totals.get(each.name, 0) + sum(each.link_bytes.values())
    return totals


JOIN = "select count(*), sum(x) from line join parent on {} = id"


def test_each_strategy_moves_what_it_should(several):
    def exchanges(strategy, key):
        return moved(Pair(several, tables(), join_strategy=strategy), JOIN.format(key))

    assert exchanges("replicate", "other").keys() == {"gather"}
    assert exchanges("broadcast", "other").keys() == {"broadcast", "gather"}
    assert exchanges("copartition", "parent").keys() == {"gather"}
    by_hash, by_range = (exchanges("shuffle", key)["shuffle"] for key in ("other", "parent"))
    assert by_range < by_hash / 5


def test_copartition_reads_only_its_range_of_the_build_side(several):
    pair = Pair(several, tables(), join_strategy="copartition")
    builds = [
        each
        for each in pair.session.sql(JOIN.format("parent")).stats.pipelines
        if each.name == "build_parent"
    ]
    assert len(builds) == 3
    assert all(each.segments_skipped >= 5 for each in builds)


def test_auto_follows_the_cost(several):
    pair = Pair(several, tables(), tuning={"exchange_rows": 10})
    assert "this device's range" in pair.session.explain(JOIN.format("parent"))
    assert "broadcast" in pair.session.explain(JOIN.format("other") + " where x = 1")
    assert "shuffle" in pair.session.explain("select count(*) from line a join line b on a.u = b.v")
    assert "narrow on every device" in pair.session.explain(
        "select count(*) from line join narrow on k = other"
    )


def test_a_selective_shuffle_sends_row_ids(several):
    query = "select sum(u), sum(v), sum(w) from line join parent on other = id where x = 1"
    late, early = (
        Pair(several, tables(), join_strategy="shuffle", tuning={"late_reading": share}) for share in (1, 0)
    )
    assert "by row id" in late.session.explain(query)
    assert moved(late, query)["shuffle"] < moved(early, query)["shuffle"] / 3


def test_keys_of_different_widths_meet_after_a_shuffle(several):
    pair = Pair(several, tables(), join_strategy="shuffle")
    assert pair.check("select k, count(*) from line join narrow on k = other - 20 group by k").num_rows > 60


def test_large_groupings_and_sorts_are_repartitioned(several):
    pair = Pair(several, tables(), tuning={"gather_rows": 1000})
    for query, step in (
        ("select u, count(*) from line group by u", "aggregate"),
        ("select u from line order by v, u", "sort"),
    ):
        pair.check(query)
        parts = [each for each in pair.session.sql(query).stats.pipelines if each.name.startswith(step)]
        assert [each.rows for each in parts] == pytest.approx([ROWS / 3] * 3, rel=0.1)


def test_hybrid_runs_on_both_sides_unless_all_is_cached(device):
    def scanning(**options):
        pair = Pair(setups(device)["hybrid"]["device"], tables(), cramped=True, **options)
        result = pair.session.sql("select sum(u) from line")
        pair.check("select sum(u) from line")
        return {each.device: each.segments for each in result.stats.pipelines if each.segments}

    assert "cpu" not in scanning()
    shares = scanning(cache_size=0)
    assert sum(shares.values()) == -(-ROWS // 1024)
    assert len(shares) > 1


@pytest.mark.parametrize(
    "query",
    [
        "select count(*), sum(b.w) from line a join line b on a.u = b.u",
        "select count(*), max(n) from (select u, v, count(*) n from line group by u, v)",
        "select u from line order by v desc, u",
    ],
)
def test_what_does_not_fit_is_done_in_passes(device, query):
    pair = Pair(device, tables(), working_memory="1MB")
    pair.check(query)
    plan = pair.session.explain(query, analyze=True)
    assert "concatenate" in plan or "passes" in plan
    (use,) = pair.session.memory().values()
    assert use.working_reserved <= 10**6


def test_one_key_with_most_rows_fits_no_pass_and_is_still_right(device):
    keys = np.where(np.arange(9000) % 10, 7, np.arange(9000)) * 2**30
    pair = Pair(device, {"t": pa.table({"k": keys, "v": np.arange(9000)})}, working_memory=2**16)
    pair.check("select count(*), sum(b.v) from t a join t b on a.k = b.k where a.v < 30 and b.v <> a.v")
    pair.check("select k from t order by k")


def test_running_out_of_memory_leaves_the_connection_usable(device):
    pair = Pair(device, tables(), working_memory="1MB")
    pair.session.devices[0].spill.limit = 2**22
    with pytest.raises(smalti.DeviceError, match="not enough memory"):
        pair.session.sql("select a.u, b.v from line a, line b where a.parent < 30")
    pair.check(JOIN.format("other"))


def test_ctrl_c_leaves_the_connection_usable(several):
    pair = Pair(several, tables())
    slow = "select count(*) from line a, parent where u % 100 < x and parent < 1000"
    expected = pair.check(slow)
    timer = threading.Timer(0.01, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        for _ in range(10**5):
            pair.session.sql(slow)
    pair.check(JOIN.format("other"))
    assert pair.session.sql(slow).to_arrow() == expected


def test_threads_share_a_connection(several):
    pair = Pair(several, tables(), cache_size=40_000, cache_policy="lru")
    queries = [
        f"select sum({column}) from line where other < {bound}" for column in "uvw" for bound in (10, 5000)
    ]
    expected = [pair.check(query) for query in queries]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda query: pair.session.sql(query).to_arrow(), queries * 20)) == expected * 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": "cpu,cpu"}, "twice"),
        ({"devices": "cpu*0"}, "unknown device"),
        ({"devices": "cpu*33"}, "at most 32"),
        ({"cache_size": "lots"}, "cache_size"),
        ({"cache_size": -1}, "cache_size"),
        ({"working_memory": "1kB"}, "at least"),
        ({"cache_policy": "mru"}, "semantic"),
        ({"cache_policy": object()}, "record"),
        ({"join_strategy": "magic"}, "copartition"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(smalti.Error, match=message):
        smalti.connect(**{"devices": "cpu"} | options)


def test_logical_devices_are_named_as_such(several):
    with smalti.connect(devices=several) as db:
        assert db.sql("select 1").stats.device.startswith("3 logical devices on ")


def test_a_vast_hashed_join_is_split_for_speed(device):
    keys = np.random.default_rng(3).integers(-(2**63), 2**63 - 1, 3000)
    table = pa.table({"key": keys[np.arange(6000) % 3000], "n": np.arange(6000)})
    pair = Pair(device, {"t": table}, tuning={"partitioned_keys": 1000})
    query = "select count(*), sum(a.n * b.n) from t a join t b using (key)"
    pair.check(query)
    assert pair.session.explain(query).count("build a hash table") == 64
