"""What the tests of Dask clusters share. Workers import this too."""

import os
import time
from pathlib import Path

import pyarrow as pa

import smalti
from smalti.distributed.cutting import Limits
from smalti.engine.storage.source import Source
from smalti.queries.reference import Outcome, compare, connect_duckdb

# With these, tiny tables are shared out, and groups and joins of a few rows are shuffled.
TIGHT = Limits(whole_rows=0, dimension_rows=0, gather_rows=0)


def connect(cluster, device, path=None, limits=None, **options):
    """Workers on one card must leave each other room."""
    budgets = {"cache_size": "256MB", "working_memory": "512MB"} if device == "gpu" else {}
    database = smalti.connect(path, client=cluster.client, devices=device, **budgets | options)
    if limits:
        database._session.limits = limits
    return database


def duckdb_with(tables):
    connection = connect_duckdb(1)
    for name, table in tables.items():
        connection.from_arrow(table).create(name)
    return connection


def check(database, duckdb, query, runs=2):
    """The second run is cut by the first one's counts, and replays what it can."""
    for run in range(runs):
        result = database.sql(query)
        result.to_arrow().validate(full=True)
        verdict = compare(duckdb, query, result.to_arrow())
        assert verdict.outcome is not Outcome.DIFFERENT, f"run {run + 1}: {verdict.difference}\n{query}"
    return result


def rows(result):
    return list(zip(*(column.to_pylist() for column in result.to_arrow().columns), strict=True))


def sent(result):
    """The bytes that left workers, by (from, to)."""
    return {link: size for link, size in result.stats.link_bytes.items() if "://" in link[0]}


class Watched(Source):
    """The numbers from 0, as `n`, and their last digits. Each read is logged with its process."""

    PIECE = 2**13

    def __init__(self, folder, pieces):
        self.schema = pa.schema([("n", pa.int64()), ("digit", pa.int64())])
        self.piece_rows = [self.PIECE] * pieces
        self._folder = Path(folder)

    def read(self, column, piece):
        with (self._folder / "reads").open("a") as log:
            log.write(f"{os.getpid()} {piece}\n")
        numbers = range(piece * self.PIECE, (piece + 1) * self.PIECE)
        return pa.array(numbers if column == "n" else [number % 10 for number in numbers])

    def reads(self):
        """The pieces that each process has read since this was last called."""
        log, found = self._folder / "reads", {}
        for line in log.read_text().splitlines() if log.exists() else ():
            found.setdefault(int(line.split()[0]), set()).add(int(line.split()[1]))
        log.unlink(missing_ok=True)
        return found


def stall_at_stage(stage, marker):
    """Run on a worker: it will stop before its task of one stage, after touching a file."""
    from smalti.distributed.engines import Engine

    run_fragment, calls = Engine.run_fragment, iter(range(1, 10**9))

    def stalling(*arguments):
        if next(calls) == stage:
            Path(marker).touch()
            time.sleep(600)
        return run_fragment(*arguments)

    Engine.run_fragment = stalling


def engines_open():
    """Run on a worker."""
    from smalti.distributed.engines import tenancies

    return len(tenancies)


def parts_open():
    """Run on a worker: the rows of each part of a table that it holds."""
    from smalti.distributed.engines import tenancies

    engines = [each.engine for each in tenancies.values() if each.engine]
    return sorted(table.rows for engine in engines for table in engine.tables.values())


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
