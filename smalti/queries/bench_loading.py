"""Times the ways from files to an answer, beside DuckDB. Every run has a new process."""

import math
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from smalti.database import connect, open_session
from smalti.engine.storage.table import Progress
from smalti.errors import Error
from smalti.inputs import open_folder
from smalti.queries import reference
from smalti.queries.suites import read_queries, write_data
from smalti.queries.wide.tables import make_tables
from smalti.ssb_data.schema import SCHEMAS

_FIRST_QUERY = "q2.1"
_COUNT = "select count(*), sum(lo_revenue) from lineorder"
_CSV_ROWS = 2_000_000  # for each unit of scale
_CSV_CHECK = "select count(rating), sum(amount), max(day), max(moment), max(price), max(score) from event"
_DUCKDB_TYPES = {pa.int32(): "INTEGER", pa.int64(): "BIGINT", pa.string(): "VARCHAR"}
_PROGRAMS = {
    "smalti": "from smalti.cli import main; main()",
    "duckdb": "import duckdb, sys; print(duckdb.connect(sys.argv[1], True).sql(sys.argv[2]).fetchall())",
}


@dataclass
class Run:
    """What a task measures, and the answers that it gives for checking."""

    seconds: float = 0
    cpu_seconds: float = 0
    peak_bytes: int = 0
    answers: list[list[tuple[Any, ...]]] | None = None

    @contextmanager
    def timing(self, who: int = resource.RUSAGE_SELF) -> Iterator[None]:
        before, started = resource.getrusage(who), time.perf_counter()
        yield
        self.seconds, after = time.perf_counter() - started, resource.getrusage(who)
        self.cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        self.peak_bytes = after.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def keep(self, answers: Sequence[pa.Table]) -> None:
        self.answers = [sorted(zip(*each.to_pydict().values(), strict=True), key=str) for each in answers]


Task = Callable[[Run], None]


def _generate(scale_factor: float, folder: Path, run: Run) -> None:
    with run.timing():
        write_data("ssb", scale_factor, folder, folder.name)


def _generate_csv(scale_factor: float, folder: Path, run: Run) -> None:
    """The wide benchmark's events, which have every common type. Above scale 1 they repeat."""
    with run.timing():
        copies = math.ceil(scale_factor)
        events = make_tables(math.ceil(_CSV_ROWS * scale_factor / copies))["event"]
        folder.mkdir()
        with pyarrow.csv.CSVWriter(folder / "event.csv", events.schema) as writer:
            for _ in range(copies):
                writer.write(events)


def _answer(devices: str, folder: Path, queries: Sequence[str], run: Run) -> None:
    with run.timing():
        db = connect(devices=devices)
        db.load_folder(folder)
        answers = [db.sql(query).to_arrow() for query in queries]
    run.keep(answers)


def _pack(devices: str, folder: Path, check: str, run: Run) -> None:
    with run.timing():
        session = open_session(devices)
        session.add_tables(open_folder(folder))
        for table in session.tables.values():
            table.pack(table.schema.names)
    run.keep([session.sql(check).to_arrow()])


def _import(devices: str, folder: Path, saved: Path, run: Run) -> None:
    with run.timing():
        db = connect(saved, devices=devices)
        db.load_folder(folder)
    run.keep([db.sql(_COUNT).to_arrow()])


def _open(devices: str, saved: Path, run: Run) -> None:
    with run.timing():
        connect(saved, devices=devices)


def _duckdb_load(folder: Path, saved: Path | None, queries: Sequence[str], run: Run) -> None:
    """The columns that the queries read, or all if there are none. Answering is not timed."""
    columns = {table: schema.names for table, schema in SCHEMAS.items()}
    if queries:
        columns = reference.columns_read(queries, open_folder(folder))
    with closing(reference.connect_duckdb()) as connection:
        with run.timing():
            if saved:
                connection.execute(f"attach {reference.path_literal(saved)} as saved; use saved")
            for table, names in columns.items():
                rows = f"select {', '.join(names)} from {_duckdb_reader(folder, table)}"
                connection.execute(f"create table {table} as {rows}")
            connection.execute("checkpoint")
        run.keep([reference.ask_duckdb(connection, query) for query in queries or [_COUNT]])


def _duckdb_load_csv(folder: Path, run: Run) -> None:
    with closing(reference.connect_duckdb()) as connection:
        with run.timing():
            connection.execute(
                f"create table event as from read_csv({reference.path_literal(folder / 'event.csv')})"
            )
        run.keep([reference.ask_duckdb(connection, _CSV_CHECK)])


def _duckdb_reader(folder: Path, table: str) -> str:
    path = reference.path_literal(folder / f"{table}.{folder.name}")
    if folder.name == "parquet":
        return f"read_parquet({path})"
    types = {field.name: _DUCKDB_TYPES[field.type] for field in SCHEMAS[table]}
    return f"read_csv({path}, delim='|', header=false, auto_detect=false, columns={types})"


def _duckdb_open(saved: Path, run: Run) -> None:
    import duckdb

    with run.timing():
        duckdb.connect(saved, read_only=True)


def _whole_process(program: str, arguments: Sequence[object], run: Run) -> None:
    command = [sys.executable, "-c", _PROGRAMS[program], *map(str, arguments)]
    with run.timing(resource.RUSAGE_CHILDREN):
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if ended.returncode:
        raise Error(f"{program} failed: {ended.stderr.strip()}")


def _perform(task: Task) -> Run:
    task(run := Run())
    return run


def _in_new_process(task: Task) -> Run:
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_perform, task).result()
    except BrokenProcessPool as error:
        raise Error("a measuring process was killed, perhaps for lack of memory: lower --sf") from error


@dataclass(frozen=True)
class _Step:
    name: str
    ours: Task
    duckdb: Task | None = None
    written: Path | None = None  # a step that writes runs once; any other first fills the kernel cache


def _steps(devices: str, scale_factor: float, scratch: Path) -> list[_Step]:
    parquet, text, csv = scratch / "parquet", scratch / "tbl", scratch / "csv"
    saved, theirs = parquet.with_suffix(".smalti"), parquet.with_suffix(".duckdb")
    queries = read_queries("ssb")
    first = queries[_FIRST_QUERY]

    def answering(name: str, *asked: str) -> _Step:
        ours = partial(_answer, devices, parquet, asked)
        return _Step(f"parquet to {name}", ours, partial(_duckdb_load, parquet, None, asked))

    def importing(folder: Path) -> _Step:
        written = folder.with_suffix(".smalti")
        duckdb = partial(_duckdb_load, folder, folder.with_suffix(".duckdb"), ())
        return _Step(f"import {folder.name}", partial(_import, devices, folder, written), duckdb, written)

    sql = ["sql", "--data", saved, "--devices", devices, "--", first]
    return [
        _Step("generate parquet", partial(_generate, scale_factor, parquet), written=parquet),
        _Step("generate tbl", partial(_generate, scale_factor, text), written=text),
        _Step("generate csv", partial(_generate_csv, scale_factor, csv), written=csv),
        answering(_FIRST_QUERY, first),
        answering("all 13", *queries.values()),
        _Step("tbl to memory", partial(_pack, devices, text, _COUNT), partial(_duckdb_load, text, None, ())),
        _Step("csv to memory", partial(_pack, devices, csv, _CSV_CHECK), partial(_duckdb_load_csv, csv)),
        importing(text),
        importing(parquet),
        _Step("open saved", partial(_open, devices, saved), partial(_duckdb_open, theirs)),
        _Step(
            f"process to {_FIRST_QUERY}",
            partial(_whole_process, "smalti", sql),
            partial(_whole_process, "duckdb", [theirs, first]),
        ),
    ]


def run(
    devices: str, scale_factor: float, repeat: int, with_duckdb: bool, progress: Progress
) -> tuple[str, list[dict[str, Any]]]:
    """The device's description, and a record for each step."""
    if with_duckdb:
        reference.connect_duckdb().close()  # if it is missing, say so before the long work
    with closing(open_session(devices)) as session:
        device = session.description
    records = []
    with tempfile.TemporaryDirectory(prefix="smalti-loading-") as scratch:
        steps = _steps(devices, scale_factor, Path(scratch))
        for done, step in enumerate(steps):
            progress("measuring", done, len(steps))
            records.append(_measure(step, repeat, with_duckdb))
    return device, records


def _measure(step: _Step, repeat: int, with_duckdb: bool) -> dict[str, Any]:
    def median(task: Task) -> Run:
        runs = [_in_new_process(task) for _ in range(1 if step.written else repeat)]
        return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]

    if not step.written:
        _in_new_process(step.ours)
    ours = median(step.ours)
    files = [file for file in step.written.rglob("*") if file.is_file()] if step.written else []
    record = {"step": step.name, **_figures(ours)}
    record["disk_mb"] = round(sum(file.stat().st_size for file in files) / 1e6) if files else None
    if with_duckdb and step.duckdb:
        theirs = median(step.duckdb)
        record |= {f"duckdb_{name}": figure for name, figure in _figures(theirs).items()}
        if ours.answers is not None:
            record["check"] = "same" if ours.answers == theirs.answers else "different"
    return record


def _figures(run: Run) -> dict[str, Any]:
    return {"s": run.seconds, "cpu_s": run.cpu_seconds, "peak_mb": round(run.peak_bytes / 1e6)}
