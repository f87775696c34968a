"""Two worker processes must give DuckDB's answers. `--every-setup` adds all of sql/*.sql and more fuzzing."""

import json
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shop
from click.testing import CliRunner
from cluster_support import TIGHT, Watched, check, connect, duckdb_with, parts_open, rows, sent
from fuzz.case import Case, Finding
from test_sql_files import CASES

import smalti
from smalti.cli import main
from smalti.distributed.cutting import Limits
from smalti.distributed.hashing import split_by_key
from smalti.distributed.loopback import LoopbackCluster
from smalti.queries import reference
from smalti.queries.suites import fit_queries, generated_data, read_queries

SCALES = {"ssb": (0.02, Limits()), "tpch": (0.01, Limits(whole_rows=3000, dimension_rows=0, gather_rows=200))}
SETUPS = {"shuffle": ("shuffle", TIGHT), "broadcast": ("broadcast", Limits()), "auto": ("auto", TIGHT)}
# What only a cluster could get wrong: each reaches a rule of the cutting that the benchmarks do not.
EXCHANGES = [
    "select count(distinct units), count(*), sum(vast) from sale",
    "select count(distinct units), count(*), sum(vast) from sale where id < 0",
    "select count(distinct units), count(distinct colour) from sale",
    "select colour, count(distinct units) from sale group by colour",
    "select count(*), count(a.id), count(b.id) from sale a full join sale b on a.note = b.colour",
    "select count(*) from (select id from sale union all select 7)",
    "select id from sale where units = 17 limit 5 offset 30",
    "with t as (select units, sum(weight) w from sale group by 1) from t where w = (select max(w) from t)",
]


@pytest.fixture(scope="module")
def cluster():
    with LoopbackCluster() as started:
        started.add_workers(None, None)
        yield started


@pytest.mark.parametrize("suite", SCALES)
def test_benchmark(cluster, device, suite):
    scale_factor, limits = SCALES[suite]
    with generated_data(suite, scale_factor) as tables, connect(cluster, device, limits=limits) as database:
        database.load_sources(tables)
        queries, duckdb = fit_queries(suite, read_queries(suite), tables), reference.connect_duckdb(1)
        reference.copy_tables(duckdb, tables, queries.values())
        links = {name: sent(check(database, duckdb, query)) for name, query in queries.items()}
    shuffled = [name for name, own in links.items() if any(to != "client" for _, to in own)]
    assert all(len({source for source, _ in own}) == 2 for own in links.values())
    assert len(shuffled) > 15 if suite == "tpch" else not shuffled


@pytest.fixture(scope="module")
def shop_duckdb():
    return duckdb_with(shop.tables())


def open_shop(cluster, device, setup):
    database = connect(cluster, device, join_strategy=SETUPS[setup][0], limits=SETUPS[setup][1])
    for name, table in shop.tables().items():
        database.load(name, table)
    return database


def test_exchanges(cluster, device, shop_duckdb):
    with open_shop(cluster, device, "shuffle") as database:
        for query in EXCHANGES:
            check(database, shop_duckdb, query)
        plan = database.explain(EXCHANGES[4], kernel=True)
        assert "shuffle by note" in plan and "shuffle by colour" in plan and "def " in plan
        assert "bytes from tcp://127.0.0.1" in database.explain(EXCHANGES[4], analyze=True)


@pytest.mark.parametrize("setup", SETUPS)
def test_sql_files(cluster, device, shop_duckdb, setup, request):
    every = request.config.getoption("--every-setup")
    with open_shop(cluster, device, setup) as database:
        for case in CASES if every else CASES[list(SETUPS).index(setup) :: 40]:
            check(database, shop_duckdb, case.values[0])


def test_random_queries(cluster, device, request):
    for seed in range(150 if request.config.getoption("--every-setup") else 1):
        case, (strategy, limits) = Case(seed, "cpu"), list(SETUPS.values())[seed % len(SETUPS)]
        with connect(cluster, device, limits=limits, join_strategy=strategy) as database:
            for name, table in case.tables.items():
                database.load(name, table)
            case.pair.session = database._session
            finding, detail = case.judge()
        assert finding not in (Finding.DIFFERED, Finding.UNSUPPORTED), f"seed {seed}: {detail}\n{case}"


def test_equal_values_go_to_one_worker_whatever_their_form():
    def destinations(column):
        parts = split_by_key(pa.table({"key": column, "row": range(len(column))}), [0], 7)
        return {row: number for number, part in enumerate(parts) for row in part["row"].to_pylist()}

    numbers, texts = [*range(-50, 50), None], [*map(str, range(100)), "", "écru", None]
    forms = [
        [pa.array(numbers, type) for type in (pa.int8(), pa.int64(), pa.decimal128(38, 0))],
        [
            pa.array(texts),
            pa.array(texts, pa.large_string()),
            pa.array(texts[::-1]).dictionary_encode()[::-1],
        ],
        [
            pa.array([zero, nan, *numbers], type)
            for zero, nan, type in ((0.0, float("nan"), pa.float32()), (-0.0, -float("nan"), pa.float64()))
        ],
    ]
    for first, *others in forms:
        assert len(set(destinations(first).values())) == 7
        assert all(destinations(other) == destinations(first) for other in others)


def test_values_that_outgrow_their_type_on_one_worker(cluster, device):
    with connect(cluster, device, limits=TIGHT) as database:
        database.load("t", pa.table({"n": pa.array([1] * 1024 + [2**62] * 1024)}))
        assert rows(database.sql("select n * 4 from t")) == [(4,)] * 1024 + [(Decimal(2**64),)] * 1024
        assert rows(database.sql("select max(n * 4), sum(n) from t")) == [(2**64, 1024 + 2**72)]


def test_workers_read_their_own_shares_once(cluster, device, tmp_path):
    source, query = Watched(tmp_path, 20), "select count(*), sum(n) from t where digit = ?"
    with connect(cluster, device) as database:
        database.load("t", source)
        small = database.sql(query, [3])
        reads = source.reads()
        assert reads.keys() == {process.pid for process in cluster.workers.values()}
        assert sorted(map(sorted, reads.values())) == [list(range(10)), list(range(10, 20))]
        assert rows(database.sql(query, [4])) == [(16384, sum(range(4, 20 * Watched.PIECE, 10)))]
        assert not source.reads()
        database.load("t", Watched(tmp_path, 30))
        assert sent(database.sql(query, [3])) == sent(small)


def test_saved_clustered_and_changing_tables(cluster, device, tmp_path):
    query = "select count(*), sum(n) from t where n >= 1500"
    table = pa.table({"n": range(4999, -1, -1)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=700)
    cached_device = "cpu*1" if device == "cpu" else device
    expected = [(3500, sum(range(1500, 5000)))]
    for path in (None, tmp_path / "saved"):
        with connect(cluster, cached_device, path, TIGHT, segment_rows=2048) as database:
            database.load("t", tmp_path / "t.parquet", cluster_by="n")
            assert rows(database.sql(query)) == expected
            database.pin("t")
            assert len(database.memory()) == 2
            assert all(use.cached for use in database.memory().values())
            database.unpin("t")
            database.append("t", table)
            assert rows(database.sql(query)) == [(7000, 2 * expected[0][1])]
            held = sorted(cluster.client.run(parts_open).values())
            assert held == ([[4880], [5120]] if path else [[5000], [5000]])
            database.drop("t")
            assert list(cluster.client.run(parts_open).values()) == [[], []]
            with pytest.raises(smalti.QueryError, match="t"):
                database.sql(query)


def test_command_line(cluster, device, tmp_path):
    def output_of(*arguments):
        options = ["--scheduler", cluster.address, "--devices", device, "--cache-size", "256MB"]
        result = CliRunner().invoke(main, [*arguments, *options, "--working-memory", "512MB"])
        assert result.exit_code == 0, result.output
        return result.stdout

    report = json.loads(output_of("ssb", "run", "q1.1", "--sf", "0.02", "--verify", "--format", "json"))
    assert report["device"].startswith("2 Dask workers on") and report["queries"][0]["check"] == "same"
    Path(tmp_path, "t.csv").write_text("n\n1\n2\n")
    query = ["select sum(n) total from t", "--data", str(tmp_path)]
    assert output_of("sql", *query, "--format", "csv").split()[-1] == "3"
    assert "stage 1, on one worker" in output_of("explain", *query)
