"""What a Dask cluster adds to SSB, gains and sends. It starts its own scheduler and workers on loopback."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from smalti.database import open_session
from smalti.distributed.connecting import require_dask
from smalti.distributed.loopback import LoopbackCluster
from smalti.engine.session import Session
from smalti.engine.storage.row_ranges import row_range
from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress
from smalti.errors import Error
from smalti.queries.runner import time_runs
from smalti.queries.suites import read_queries
from smalti.ssb_data.generator import generate

Figures = dict[str, dict[str, Any]]  # for each query

_SMALLER_BY = 4


class _Bench:
    def __init__(
        self, scale_factor: float, names: Sequence[str], repeat: int, connection: Mapping[str, Any]
    ) -> None:
        self._tables, self._queries = generate(scale_factor), read_queries("ssb", names)
        self._repeat, self._connection = repeat, connection

    def overhead(self, opened: ExitStack) -> Figures:
        """Two workers that share the devices, against one process that has them to itself."""
        alone = opened.enter_context(closing(open_session(**self._connection)))
        figures = self._timed({"local_ms": alone, "cluster_ms": self._cluster(opened, [None, None])})
        return _with_total(figures, "added_ms", lambda own: own["cluster_ms"] - own["local_ms"])

    def scaling(self, opened: ExitStack) -> Figures:
        """Workers on the CPU, each held to one core."""
        cores = _separate_cores()
        one, two = [{cores[-1]}], [{cores[-2]}, {cores[-3 % len(cores)]}]
        sessions = {"one_worker_ms": one, "two_workers_ms": two}
        figures = self._timed({name: self._cluster(opened, own, "cpu") for name, own in sessions.items()})
        return _with_total(figures, "speedup", lambda own: own["one_worker_ms"] / own["two_workers_ms"])

    def bytes(self, opened: ExitStack) -> Figures:
        """The bytes of rows that leave two workers, for a quarter of the facts and for all."""
        session, facts = self._cluster(opened, [None, None]), self._tables["lineorder"]
        quarter = row_range(facts, 0, sum(facts.piece_rows) // _SMALLER_BY)
        figures: Figures = {name: {} for name in self._queries}
        for heading, rows in (("bytes_quarter", quarter), ("bytes_all", facts)):
            self._warm_up(session, self._tables | {"lineorder": rows})
            for name, query in self._queries.items():
                links = session.sql(query).stats.link_bytes
                figures[name][heading] = sum(size for (source, _), size in links.items() if "://" in source)
        return _with_total(figures, "growth", lambda own: own["bytes_all"] / own["bytes_quarter"])

    def _cluster(
        self, opened: ExitStack, cores: Sequence[Collection[int] | None], devices: str | None = None
    ) -> Session:
        cluster = opened.enter_context(LoopbackCluster())
        cluster.add_workers(*cores)
        options = {**self._connection, **({"devices": devices} if devices else {})}
        return opened.enter_context(closing(open_session(client=cluster.client, **options)))

    def _warm_up(self, session: Session, tables: Mapping[str, Source]) -> None:
        session.add_tables(tables)
        session.load_columns(self._queries.values())
        for query in [*self._queries.values()] * 2:  # a first run may change how the plan is cut
            session.sql(query)

    def _timed(self, sessions: Mapping[str, Session]) -> Figures:
        """The sessions warm up side by side, and are timed in turn, each with queries back to back."""
        with ThreadPoolExecutor(len(sessions)) as pool:
            list(pool.map(lambda session: self._warm_up(session, self._tables), sessions.values()))
        figures: Figures = {name: {} for name in self._queries}
        for name, query in self._queries.items():
            answers = []
            for heading, session in sessions.items():
                result, timing = time_runs(partial(session.sql, query), self._repeat)
                answers.append(sorted(map(str, result.to_arrow().to_pylist())))
                figures[name][heading] = timing.warm_ms
            if answers[0] != answers[1]:
                raise Error(f"{name}: the answers behind {' and '.join(sessions)} differ")
        return figures


def run(
    measures: Sequence[str],
    scale_factor: float,
    names: Sequence[str],
    repeat: int,
    connection: Mapping[str, Any],
    progress: Progress,
) -> list[dict[str, Any]]:
    """A record for each query, and one for the total."""
    require_dask()
    bench, records = _Bench(scale_factor, names, repeat, connection), dict[str, dict[str, Any]]()
    for done, measure in enumerate(measures):
        progress("measuring", done, len(measures))
        with ExitStack() as opened:
            for name, figures in getattr(bench, measure)(opened).items():
                records.setdefault(name, {"query": name}).update(figures)
    progress("measuring", len(measures), len(measures))
    return list(records.values())


def _with_total(figures: Figures, heading: str, derive: Callable[[dict[str, Any]], float]) -> Figures:
    total = {key: sum(own[key] for own in figures.values()) for key in next(iter(figures.values()))}
    return {name: own | {heading: derive(own)} for name, own in (figures | {"total": total}).items()}


def _separate_cores() -> list[int]:
    """This process's processors, less those that are only another thread of the same core."""
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(allowed) < 2:
        raise Error("measuring scaling needs Linux and at least two processors")
    cores = {}
    with suppress(OSError):
        for number in allowed:
            siblings = Path(f"/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list")
            cores[siblings.read_text()] = number
    return list(cores.values()) if len(cores) > 1 else allowed
