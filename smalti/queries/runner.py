"""Runs a benchmark's queries: times them, checks them, and times DuckDB on the same data."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from smalti.database import open_for_reading, open_session
from smalti.engine.session import Session
from smalti.engine.storage.delimited.options import TextOptions
from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress
from smalti.errors import QueryError
from smalti.layouts import choose_layouts
from smalti.operators.targets.cpu import cpu_target
from smalti.queries import reference
from smalti.queries.bandwidth import copy_bandwidth
from smalti.queries.parts import check_by_parts
from smalti.queries.reference import Outcome, Verdict
from smalti.queries.suites import fit_queries, generated_data, read_queries
from smalti.ssb_data.schema import CLUSTER_ORDER

# The hand-written Crystal-Opt CUDA programs on one H100 80GB HBM3: median ms a query, by scale factor.
_CRYSTAL_OPT_MS: dict[float, tuple[float, ...]] = {
    20: (0.36, 0.26, 0.24, 0.79, 0.70, 0.75, 2.03, 1.13, 1.03, 1.03, 2.25, 1.40, 1.36),
    100: (1.75, 1.24, 1.13, 6.65, 6.20, 5.90, 11.02, 5.57, 5.02, 5.07, 12.17, 7.31, 5.74),
}


@dataclass(frozen=True)
class Settings:
    suite: str  # "ssb" or "tpch"
    names: Sequence[str] = ()  # none means all
    scale_factor: float = 1
    data: Path | None = None  # read instead of generating
    connection: Mapping[str, Any] = field(default_factory=dict)  # options of `connect`
    repeat: int = 5
    verify: bool = False
    compare_speed: bool = False
    parts: int | None = None  # check SSB's answers against the sums over this many parts
    cluster: bool = False  # put SSB's facts in `CLUSTER_ORDER`


@dataclass(frozen=True)
class Timing:
    """From SQL text to an Arrow table."""

    cold_ms: float  # the first run, which plans, and compiles what the disk cache lacks
    warm_ms: float  # the median of the later runs


@dataclass
class QueryRun:
    answer: pa.Table
    timing: Timing
    kernels_compiled: int
    bytes_read: int  # of stored columns, estimated
    floor_ms: float | None = None  # the time of those bytes alone
    verdict: Verdict | None = None
    duckdb: Timing | None = None
    quoted_crystal_opt_ms: float | None = None


@dataclass(frozen=True)
class DuckDbSetup:
    version: str
    threads: int
    load_seconds: float


@dataclass
class Report:
    settings: Settings
    device_kind: str
    device: str
    host: str
    table_rows: dict[str, int]
    open_seconds: float  # opening or parsing files, or running tpchgen-cli
    load_seconds: float  # reading or generating the columns, clustering, packing and placing them
    clustered_by: dict[str, list[str]]  # for each table whose rows are not in the order that they came in
    resident_bytes: int = 0
    reserved_bytes: int = 0
    bytes_a_second: float | None = None  # the device's memory bandwidth
    queries: dict[str, QueryRun] = field(default_factory=dict)
    duckdb: DuckDbSetup | None = None

    def with_outcome(self, outcome: Outcome) -> list[str]:
        return [name for name, run in self.queries.items() if run.verdict and run.verdict.outcome is outcome]

    def differences(self) -> list[str]:
        verdicts = {name: run.verdict for name, run in self.queries.items() if run.verdict}
        return [f"{name} differs: {each.difference}" for name, each in verdicts.items() if each.difference]


def run_suite(settings: Settings, progress: Progress) -> Report:
    queries = read_queries(settings.suite, settings.names)
    if settings.verify:
        reference.connect_duckdb().close()  # if it is missing, say so before the long work
    with closing(open_session(**settings.connection, progress=progress)) as session:
        started = time.perf_counter()
        with (
            open_for_reading(session, [settings.data], TextOptions())
            if settings.data
            else generated_data(settings.suite, settings.scale_factor, progress)
        ) as sources:
            tables = {table.name: table.source for table in session.tables.values()} | sources
            open_seconds = time.perf_counter() - started
            queries = fit_queries(settings.suite, queries, tables)
            report = _load(session, settings, tables, queries, open_seconds)
            _run_queries(session, report, queries, progress)
            if settings.compare_speed:
                _add_floors(session, report)
            if settings.verify:
                _run_duckdb(report, tables, queries, progress)
            elif settings.parts:
                session.close()  # to make room
                _check_by_parts(report, tables, queries, progress)
    _quote_crystal_opt(report)
    return report


def _load(
    session: Session,
    settings: Settings,
    tables: dict[str, Source],
    queries: dict[str, str],
    open_seconds: float,
) -> Report:
    started = time.perf_counter()
    layouts = choose_layouts(tables, {"lineorder": CLUSTER_ORDER}, None, {}) if settings.cluster else {}
    saved = {
        table.name
        for table in session.tables.values()
        if table.name not in layouts or table.layout.cluster_by == CLUSTER_ORDER
    }
    session.add_tables(
        {name: source for name, source in tables.items() if name not in saved},
        {name: layout for name, layout in layouts.items() if name not in saved},
    )
    session.load_columns(list(queries.values()))
    return Report(
        settings,
        session.device_kind,
        session.description,
        host=f"{cpu_target().name}, {cpu_target().threads} threads",
        table_rows={name: sum(source.piece_rows) for name, source in tables.items()},
        open_seconds=open_seconds,
        load_seconds=time.perf_counter() - started,
        clustered_by={
            table.name: list(order) for table in session.tables.values() if (order := table.layout.cluster_by)
        },
    )


def _run_queries(session: Session, report: Report, queries: dict[str, str], progress: Progress) -> None:
    def ask(query: str) -> tuple[pa.Table, Any]:
        result = session.sql(query)
        return result.to_arrow(), result

    for name, query in _each(queries, "running queries", progress):
        with _blaming(name, QueryError):
            (answer, result), timing = time_runs(partial(ask, query), report.settings.repeat)
        bytes_read = sum(pipeline.bytes_read for pipeline in result.stats.pipelines)
        report.queries[name] = QueryRun(answer, timing, result.stats.kernels_compiled, bytes_read)
    memory = session.memory().values()
    report.resident_bytes = sum(use.cached for use in memory)
    report.reserved_bytes = sum(use.cache_reserved + use.working_reserved for use in memory)


def _add_floors(session: Session, report: Report) -> None:
    device, *others = session.devices
    if others or any(
        report.settings.connection.get(name) is not None for name in ("cache_size", "scheduler")
    ):
        return  # other links count too
    report.bytes_a_second = copy_bandwidth(device)
    for run in report.queries.values():
        run.floor_ms = run.bytes_read / report.bytes_a_second * 1000


def _run_duckdb(
    report: Report, tables: Mapping[str, Source], queries: dict[str, str], progress: Progress
) -> None:
    import duckdb

    threads = cpu_target().threads
    with reference.connect_duckdb(threads) as connection, _blaming("DuckDB", duckdb.Error):
        started = time.perf_counter()
        reference.copy_tables(connection, tables, queries.values(), progress)
        report.duckdb = DuckDbSetup(duckdb.__version__, threads, time.perf_counter() - started)
        for name, query in _each(queries, "running DuckDB", progress):
            run, expected = report.queries[name], None
            if report.settings.compare_speed:
                ask = partial(reference.ask_duckdb, connection, query)
                expected, run.duckdb = time_runs(ask, report.settings.repeat)
            run.verdict = reference.compare(connection, query, run.answer, expected=expected)


def _check_by_parts(
    report: Report, tables: Mapping[str, Source], queries: dict[str, str], progress: Progress
) -> None:
    settings, answers = report.settings, {name: run.answer for name, run in report.queries.items()}
    devices = settings.connection.get("devices", "auto")
    verdicts = check_by_parts(tables, queries, answers, settings.parts or 1, devices, progress)
    for name, verdict in verdicts.items():
        report.queries[name].verdict = verdict


def _quote_crystal_opt(report: Report) -> None:
    settings = report.settings
    comparable = (
        settings.suite == "ssb"
        and settings.data is None
        and not report.clustered_by
        and "H100" in report.device
    )
    if settings.compare_speed and comparable and settings.scale_factor in _CRYSTAL_OPT_MS:
        quoted = dict(zip(read_queries("ssb"), _CRYSTAL_OPT_MS[settings.scale_factor], strict=True))
        for name, run in report.queries.items():
            run.quoted_crystal_opt_ms = quoted[name]


def time_runs(ask: Callable[[], Any], repeat: int) -> tuple[Any, Timing]:
    """The first run's answer, and the times."""

    def once() -> tuple[Any, float]:
        started = time.perf_counter()
        answer = ask()
        return answer, (time.perf_counter() - started) * 1000

    answer, cold_ms = once()
    return answer, Timing(cold_ms, statistics.median(once()[1] for _ in range(repeat)))


def _each(queries: dict[str, str], label: str, progress: Progress) -> Iterator[tuple[str, str]]:
    for done, item in enumerate(queries.items()):
        progress(label, done, len(queries))
        yield item
    progress(label, len(queries), len(queries))


@contextmanager
def _blaming(culprit: str, failure: type[Exception]) -> Iterator[None]:
    try:
        yield
    except failure as error:
        raise QueryError(f"{culprit}: {error}") from error
