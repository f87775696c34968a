"""Workers that die, join or differ, and schedulers that are gone. Each test may change the cluster."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from cluster_support import (
    TIGHT,
    Watched,
    connect,
    engines_open,
    eventually,
    parts_open,
    rows,
    sent,
    stall_at_stage,
)

import smalti
from smalti.cli import main
from smalti.distributed import connecting
from smalti.distributed.connecting import connect_to
from smalti.distributed.loopback import LoopbackCluster

ROWS = 12 * Watched.PIECE
# Two shuffles, a join and a third shuffle. A row that is lost or counted twice changes a count.
QUERY = "select a.digit, count(*), sum(b.n) from t a join u b on a.n = b.n group by 1 order by 1"
ANSWER = [(digit, len(own), sum(own)) for digit in range(10) for own in [range(digit, ROWS, 10)]]
IMPATIENT = {"distributed.comm.timeouts.connect": "2s"}


@pytest.fixture(scope="module")
def started():
    with LoopbackCluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(started):
    """With two workers."""
    for name in list(started.workers)[2:]:
        started.kill(name)
    started.add_workers(*[None] * (2 - len(started.workers)))
    eventually(lambda: len(started.client.nthreads()) == 2)
    return started


def open_tables(cluster, device, folder):
    """Workers read one table themselves, and are sent the other."""
    database = connect(cluster, device, limits=TIGHT, join_strategy="shuffle")
    database.load("t", Watched(folder, 12))
    database.load("u", pa.table({"n": range(ROWS)}))
    return database


def address_of(cluster, name):
    workers = cluster.client.scheduler_info(n_workers=-1)["workers"]
    return next(address for address, each in workers.items() if each["name"] == name)


def test_a_worker_is_killed_in_mid_query_and_others_join(cluster, device, tmp_path):
    with open_tables(cluster, device, tmp_path) as database, ThreadPoolExecutor(1) as pool:
        assert rows(database.sql(QUERY)) == ANSWER
        victim, marker = min(cluster.workers), tmp_path / "stalled"
        # By its third stage it has sent rows to the other worker, and holds some of that one's.
        cluster.client.run(stall_at_stage, 3, str(marker), workers=[address_of(cluster, victim)])
        running = pool.submit(database.sql, QUERY)
        eventually(marker.exists)
        cluster.kill(victim)
        assert rows(running.result(60)) == ANSWER
        assert rows(database.sql(QUERY)) == ANSWER

        cluster.add_workers(None, None)
        result = database.sql(QUERY)
        assert rows(result) == ANSWER
        assert len({source for source, _ in sent(result)}) == 3
        assert list(cluster.client.run(parts_open).values()) == [[ROWS // 3] * 2] * 3


def test_closing_or_leaving_frees_the_workers(cluster, device, tmp_path):
    def held():
        return sum(cluster.client.run(engines_open).values()), sum(
            map(len, cluster.client.has_what().values())
        )

    database = open_tables(cluster, device, tmp_path)
    database.sql(QUERY)
    assert held()[0] == 2
    database.close()
    assert held()[0] == 0
    eventually(lambda: held() == (0, 0))
    with pytest.raises(smalti.Error, match="closed"):
        database.sql(QUERY)

    with connect_to(cluster.address) as client:
        database = smalti.connect(client=client, devices="cpu")
        assert held()[0] == 2
    eventually(lambda: held() == (0, 0))
    with pytest.raises(smalti.DeviceError, match="client is closed"):
        database.sql("select 1")
    database.close()


def test_a_client_that_reconnects_goes_on(cluster, device, tmp_path):
    client = cluster.client
    with open_tables(cluster, device, tmp_path) as database:
        database.sql(QUERY)
        broken = client.scheduler_comm
        client.loop.add_callback(broken.comm.abort)
        eventually(lambda: client.scheduler_comm not in (broken, None) and client.status == "running")
        assert rows(database.sql(QUERY)) == ANSWER


def test_everything_listens_on_loopback(cluster):
    for pid in (os.getpid(), cluster.scheduler.pid, *(each.pid for each in cluster.workers.values())):
        sockets = psutil.Process(pid).net_connections()
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_bad_options_and_queries(cluster, device):
    with pytest.raises(smalti.Error, match=r"must be a dask\.distributed\.Client, not str"):
        smalti.connect(client=cluster.address)
    with pytest.raises(smalti.DeviceError, match=r"worker tcp://.*unknown device 'tpu'"):
        smalti.connect(client=cluster.client, devices="tpu")
    with connect(cluster, device, limits=TIGHT) as database:
        database.load("t", pa.table({"n": ["1"] * 2000 + ["x"]}))
        with pytest.raises(smalti.UnsupportedError, match="sql_to_cupy"):
            database.sql_to_cupy("select 1")
        with pytest.raises(smalti.QueryError, match=r"convert|cast"):
            database.sql("select n::int from t")
        assert rows(database.sql("select count(*) from t")) == [(2001,)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs between processes")
def test_files_that_workers_cannot_see(cluster, device, tmp_path, monkeypatch):
    pq.write_table(pa.table({"n": [1, 2]}), tmp_path / "t.parquet")
    with smalti.connect(tmp_path / "saved") as saved:
        saved.load("t", tmp_path / "t.parquet")
    monkeypatch.chdir(tmp_path)
    unseen = r"worker tcp://.*cannot read /proc/self/cwd/.*No such file"
    with pytest.raises(smalti.DataError, match=unseen):
        connect(cluster, device, "/proc/self/cwd/saved")
    with connect(cluster, device) as database:
        with pytest.raises(smalti.DataError, match=unseen):
            database.load("t", "/proc/self/cwd/t.parquet")
        assert not database.tables
        database.load("t", "t.parquet")
        pq.write_table(pa.table({"n": range(100)}), "t.parquet")
        with pytest.raises(smalti.DataError, match="differs in size or time"):
            database.sql("select n from t")


def test_a_worker_with_another_version(cluster, tmp_path):
    (tmp_path / "smalti-9.9.dist-info").mkdir()
    (tmp_path / "smalti-9.9.dist-info/METADATA").write_text("Name: smalti\nVersion: 9.9\n")
    with connect(cluster, "cpu") as database:
        (stranger,) = cluster.add_workers(None, environment={"PYTHONPATH": str(tmp_path)})
        for attempt in (lambda: database.sql("select 1"), lambda: connect(cluster, "cpu")):
            with pytest.raises(smalti.DeviceError, match=r"worker tcp://\S+ has smalti 9\.9, but the client"):
                attempt()
        cluster.kill(stranger)
        eventually(lambda: len(cluster.client.nthreads()) == 2)
        assert rows(database.sql("select 1")) == [(1,)]


def test_all_workers_and_then_the_scheduler_are_lost(tmp_path):
    with LoopbackCluster() as cluster, ThreadPoolExecutor(1) as pool:
        (only,) = cluster.add_workers(None)
        database = open_tables(cluster, "cpu", tmp_path)
        cluster.client.run(stall_at_stage, 1, str(tmp_path / "stalled"))
        running = pool.submit(database.sql, QUERY)
        eventually((tmp_path / "stalled").exists)
        with dask.config.set(IMPATIENT):
            cluster.kill(only)
            with pytest.raises(smalti.DeviceError, match="has had no workers for 2 s"):
                running.result(30)
            cluster.scheduler.kill()
            with pytest.raises(smalti.DeviceError, match="cannot reach the Dask scheduler"):
                pool.submit(database.sql, QUERY).result(30)
            pool.submit(database.close).result(30)


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler(listening, monkeypatch):
    monkeypatch.setattr(connecting, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        result = CliRunner().invoke(main, ["ssb", "run", "--scheduler", address])
    assert result.exit_code == 1
    assert f"cannot reach the Dask scheduler at {address}" in result.stderr


def test_bench_cluster():
    options = ["q1.1", "--sf", "0.02", "--devices", "cpu", "--measure", "overhead", "--format", "json"]
    query, total = json.loads(CliRunner().invoke(main, ["bench", "cluster", *options]).stdout)
    assert query["added_ms"] == pytest.approx(query["cluster_ms"] - query["local_ms"])
    assert total["query"] == "total"


def test_dask_is_imported_only_for_a_cluster():
    code = "import smalti, sys; smalti.connect(devices='cpu'); sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
