"""Segment caches: budgets, policies, pinning, replication and what the statistics say of them."""

import numpy as np
import pyarrow as pa
import pytest

import smalti

ROWS, SEGMENT_ROWS, SEGMENTS = 16 * 1024, 1024, 16
COLUMN_BYTES = ROWS * 16 // 8
ONE_COLUMN = COLUMN_BYTES + 1024
VALUES = {name: np.random.default_rng(n).integers(0, 2**16, ROWS) for n, name in enumerate("abc")}


@pytest.fixture
def connect(device):
    def connect(count=1, **options):
        name = "gpu:0" if device == "gpu" else "cpu"
        db = smalti.connect(devices=f"{name}*{count}", segment_rows=SEGMENT_ROWS, **options)
        db.load("t", pa.table({**VALUES, "id": np.arange(ROWS)}))
        return db

    return connect


def scans(result, table="t"):
    return [each for each in result.stats.pipelines if each.name.endswith(f"_{table}") and each.segments]


def read(db, *columns):
    """Sum each column in turn, and give the share of each that was found in a cache."""
    shares = []
    for column in columns:
        result = db.sql(f"select sum({column}) from t")
        assert result.to_arrow()[0][0].as_py() == int(VALUES[column].sum())
        shares.append(sum(each.cache_hits for each in scans(result)) / SEGMENTS)
        for use in db.memory().values():
            assert use.cached <= use.cache_reserved <= use.cache_size
    return shares


def test_a_column_is_copied_once(connect):
    db = connect()
    first, second = (db.sql("select sum(a) from t").stats for _ in range(2))
    assert list(first.link_bytes.values()) == [COLUMN_BYTES]
    assert second.link_bytes == {}
    assert (second.pipelines[0].rows, second.pipelines[0].cache_hits) == (ROWS, SEGMENTS)
    assert all(0 < each.seconds < 10 for stats in (first, second) for each in stats.pipelines)


def test_without_a_cache_segments_are_read_in_place(connect):
    db = connect(cache_size=0)
    assert read(db, "a", "a") == [0, 0]
    (scan,) = scans(db.sql("select sum(a) from t"))
    assert (scan.link_bytes, scan.bytes_cached) == ({"host": COLUMN_BYTES}, 0)


@pytest.mark.parametrize(
    ("policy", "columns", "hits"),
    [
        ("lru", "aaabab", [0, 1, 1, 0, 0, 0]),
        ("lfu", "aaabbab", [0, 1, 1, 0, 0, 1, 0]),
        ("lru2", "aaababb", [0, 1, 1, 0, 1, 0, 1]),
        ("lru2", "aaabbb", [0, 1, 1, 0, 0, 1]),
        ("semantic", "abababbbb", [0, 0, 1, 0, 1, 0, 0, 0, 1]),
    ],
)
def test_policies(connect, policy, columns, hits):
    assert read(connect(cache_size=ONE_COLUMN, cache_policy=policy), *columns) == hits


def test_the_semantic_policy_prefers_a_filtered_column_to_a_gathered_one(connect):
    db = connect(cache_size=ONE_COLUMN)
    for _ in range(3):
        (scan,) = scans(db.sql("select sum(a) from t where b between 500 and 530"))
    assert scan.cache_hits == SEGMENTS
    assert scan.link_bytes["host"] < COLUMN_BYTES / 10


def test_a_running_query_keeps_its_segments(connect):
    db = connect(cache_size=ONE_COLUMN, cache_policy="lru")
    for _ in range(3):
        result = db.sql("select (select sum(a) from t) + (select sum(b) from t)")
        assert result.to_arrow()[0][0].as_py() == int(VALUES["a"].sum() + VALUES["b"].sum())
    assert sorted(each.cache_hits for each in scans(result)) == [0, SEGMENTS]


def test_a_policy_of_ones_own(connect):
    class Alphabetical:
        def __init__(self):
            self.heard = []

        def record(self, reads):
            self.heard += [read.column.name for read in reads]

        def scores(self, column, held, worth):
            return np.full(column.segments, -ord(column.name[0]))

    policy = Alphabetical()
    assert read(connect(cache_size=ONE_COLUMN, cache_policy=policy), *"bbcbaab") == [0, 1, 0, 1, 0, 1, 0]
    assert policy.heard == list("bbcbaab")


def test_pinning(connect):
    db = connect(2, cache_size=ONE_COLUMN // 2, cache_policy="lru")
    db.pin("T", ["A"])
    assert read(db, *"abba") == [1, 0, 0, 1]
    with pytest.raises(smalti.DeviceError, match="cannot pin"):
        db.pin("t", ["b"])
    with pytest.raises(smalti.DataError, match="no column 'z'"):
        db.pin("t", ["z"])
    db.unpin("t", ["a"])
    assert read(db, *"bba") == [0, 1, 0]


def test_replacing_a_table_frees_its_segments(connect):
    db = connect()
    read(db, "a")
    db.load("t", pa.table({"a": [5]}))
    assert [use.cached for use in db.memory().values()] == [0]
    assert db.sql("select sum(a) from t").to_arrow()[0][0].as_py() == 5


def dimension_traffic(db):
    db.load("d", pa.table({"key": np.arange(2**13), "x": np.arange(2**13) % 8}))
    for _ in range(6):
        result = db.sql("select count(*) from t join d on a = key where x = 1")
    assert result.to_arrow()[0][0].as_py() == ((VALUES["a"] < 2**13) & (VALUES["a"] % 8 == 1)).sum()
    return {source for each in scans(result, "d") for source in each.link_bytes}


def test_a_dimension_is_copied_to_every_device_if_there_is_room(connect):
    assert dimension_traffic(connect(2, join_strategy="replicate")) == set()


def test_with_little_room_a_dimension_is_read_from_a_peer(connect):
    db = connect(2, join_strategy="replicate", cache_size=COLUMN_BYTES // 2 + 9 * 1024)
    assert dimension_traffic(db) & set(db.memory())


def test_without_peer_access_reads_go_to_the_host(connect):
    db = connect(2, join_strategy="replicate", cache_size=COLUMN_BYTES // 2 + 9 * 1024)
    db._session.placement.peer_access = False
    assert dimension_traffic(db) <= {"host"}


def test_segments_are_skipped_by_constants_and_by_a_joins_keys(connect):
    db = connect()
    db.load(
        "d",
        pa.table(
            {"key": np.arange(ROWS), "wanted": (np.arange(ROWS) // 1024 == 3) & (np.arange(ROWS) % 2 == 0)}
        ),
    )
    for query, rows in (
        ("from t where id between 3072 and 4000", 929),
        ("from t join d on id = key where wanted", 512),
    ):
        for _ in range(2):
            result = db.sql(f"select count(a + b) {query}")
            assert result.to_arrow()[0][0].as_py() == rows
            assert [(each.segments, each.segments_skipped) for each in scans(result)] == [(1, SEGMENTS - 1)]
