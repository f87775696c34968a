"""How time and memory grow with ten times the rows, on shapes of query that no benchmark here has."""

from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pyarrow as pa

from smalti.database import open_session
from smalti.engine.session import Session
from smalti.engine.storage.source import ArrowSource, Source
from smalti.engine.storage.table import Progress, Table
from smalti.queries import reference
from smalti.queries.experiments.setup import Record
from smalti.queries.reference import Outcome
from smalti.queries.runner import time_runs
from smalti.queries.wide.tables import scattered_ids

GROWTH = 10
KEYS = ("uniform", "skewed")

# Each answer is exact and in a fixed order. All but the sort's are small, so that copying them costs nothing.
QUERIES = {
    "many-to-one": "select count(*), sum(amount * quota) from event join account on owner = id",
    "one-to-many": """select count(*), sum(amount * quota)
        from account join event on id = owner where amount < 250""",
    "left-join": """select count(*), count(amount), sum(amount * quota)
        from account left join event on id = owner""",
    "semi-join": """select count(*), sum(quota) from account
        where exists (select 1 from event where owner = id and amount > quota)""",
    "group-by": """select count(*), max(events), sum(events * spent)
        from (select owner, count(*) as events, sum(amount) as spent from event group by owner)""",
    "count-distinct": "select count(distinct owner) from event",
    "sort": "select owner, amount from event order by owner, amount",
    "top-k": "select owner, amount from event order by owner desc, amount limit 100",
}


@dataclass(frozen=True)
class _Figures:
    ms: float
    memory_mb: float
    duckdb_ms: float | None = None
    same: bool | None = None


def make_tables(rows: int, keys: str) -> dict[str, Source]:
    """Accounts with unique ids all over the 64-bit range, and as many events, each with an account."""
    random = np.random.default_rng(0)
    owners = random.integers(0, rows, rows)
    if keys == "skewed":
        owners[random.integers(0, 2, rows, bool)] = rows // 2
    account = {"id": scattered_ids(rows), "quota": random.integers(0, 1000, rows, np.int32)}
    event = {"owner": account["id"][owners], "amount": random.integers(0, 1000, rows, np.int32)}
    return {"account": ArrowSource(pa.table(account)), "event": ArrowSource(pa.table(event))}


def run(
    devices: str, rows: int, cases: list[str], repeat: int, with_duckdb: bool, progress: Progress
) -> tuple[str, list[Record]]:
    """The devices' description, and a record for each case and kind of keys."""
    with closing(open_session(devices)) as session:
        description = session.description
    queries, sizes = {case: QUERIES[case] for case in cases or QUERIES}, (rows, GROWTH * rows)
    measured: dict[tuple[str, str, int], _Figures] = {}
    for keys, size in product(KEYS, sizes):
        for case, figures in _measure(devices, queries, make_tables(size, keys), repeat, with_duckdb):
            measured[case, keys, size] = figures
            progress("running queries", len(measured), len(KEYS) * len(sizes) * len(queries))
    return description, [
        {"case": case, "keys": keys} | _compare(*(measured[case, keys, size] for size in sizes))
        for case, keys in product(queries, KEYS)
    ]


def _measure(
    devices: str, queries: dict[str, str], tables: dict[str, Source], repeat: int, with_duckdb: bool
) -> Iterator[tuple[str, _Figures]]:
    with reference.connect_duckdb() if with_duckdb else nullcontext() as duckdb:
        packed = [Table(name, source) for name, source in tables.items()]
        if duckdb:
            reference.copy_tables(duckdb, tables, queries.values())
        for case, query in queries.items():
            with closing(Session(devices)) as session:  # a new one, so that the memory is this query's alone
                session.share_tables(packed)
                result, timing = time_runs(partial(session.sql, query), repeat)
                memory_mb = sum(use.working_reserved + use.spilled for use in session.memory().values()) / 1e6
            if not duckdb:
                yield case, _Figures(timing.warm_ms, memory_mb)
                continue
            expected, rival = time_runs(partial(reference.ask_duckdb, duckdb, query), repeat)
            verdict = reference.compare(duckdb, query, result.to_arrow(), expected=expected)
            yield case, _Figures(timing.warm_ms, memory_mb, rival.warm_ms, not verdict.difference)


def _compare(small: _Figures, large: _Figures) -> Record:
    record: Record = {
        "ms": small.ms,
        "ms_10x": large.ms,
        "time_ratio": large.ms / small.ms,
        "mb": small.memory_mb,
        "mb_10x": large.memory_mb,
        "memory_ratio": large.memory_mb / small.memory_mb if small.memory_mb else None,
    }
    if small.duckdb_ms is not None:
        check = Outcome.SAME if small.same and large.same else Outcome.DIFFERENT
        record |= {"duckdb_ms": small.duckdb_ms, "duckdb_ms_10x": large.duckdb_ms, "check": check}
    return record
