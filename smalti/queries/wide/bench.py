"""Times each query through Python, or as a whole `smalti sql` process, beside DuckDB doing the same."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from smalti.database import connect
from smalti.engine.storage.table import Progress
from smalti.errors import Error
from smalti.queries import reference
from smalti.queries.experiments.setup import Record
from smalti.queries.runner import time_runs
from smalti.queries.wide.tables import make_tables

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_DUCKDB_PROGRAM = """import duckdb, sys
duckdb.connect(sys.argv[1], read_only=True).sql(sys.argv[2]).write_parquet(sys.argv[3])"""


@dataclass(frozen=True)
class _Engines:
    """Each takes SQL, and gives its result or the Parquet file that holds it."""

    ours: Callable[[str], pa.Table | Path]
    duckdb: Callable[[str], pa.Table | Path]


def read_queries(cases: Sequence[str] = ()) -> dict[str, str]:
    text = (resources.files(__package__) / "queries.sql").read_text("utf-8")
    queries = dict(re.findall(r"^-- (\S+)\n(.*?);$", text, re.MULTILINE | re.DOTALL))
    if unknown := [case for case in cases if case not in queries]:
        raise Error(f"there is no case {unknown[0]!r}; the cases are {' '.join(queries)}")
    return {case: queries[case] for case in cases or queries}


def run(
    devices: str,
    sizes: Sequence[int],
    interfaces: Sequence[str],
    cases: Sequence[str],
    repeat: int,
    progress: Progress,
) -> list[Record]:
    queries, records = read_queries(cases), list[Record]()
    for rows in sizes:
        tables = make_tables(rows)
        with reference.connect_duckdb() as checker:
            for name, table in tables.items():
                checker.from_arrow(table).create(name)
            for interface in interfaces:
                open_engines = _in_this_process if interface == "python" else _as_programs
                with open_engines(devices, checker, tables) as engines:
                    for case, query in queries.items():
                        progress("running queries", len(records), len(sizes) * len(interfaces) * len(queries))
                        point = {"case": case, "rows": rows, "through": interface}
                        records.append(point | _measure(engines, checker, query, repeat))
    return records


@contextmanager
def _in_this_process(
    devices: str, duckdb: "DuckDBPyConnection", tables: dict[str, pa.Table]
) -> Iterator[_Engines]:
    with connect(devices=devices) as database:
        for name, table in tables.items():
            database.load(name, table)
        yield _Engines(lambda query: database.sql(query).to_arrow(), partial(reference.ask_duckdb, duckdb))


@contextmanager
def _as_programs(
    devices: str, duckdb: "DuckDBPyConnection", tables: dict[str, pa.Table]
) -> Iterator[_Engines]:
    """Each engine starts afresh on its own saved database, and writes the result to Parquet."""
    with tempfile.TemporaryDirectory(prefix="smalti-wide-") as folder:
        ours, theirs = Path(folder, "smalti"), Path(folder, "saved.duckdb")
        with connect(ours, devices=devices) as database:
            for name, table in tables.items():
                database.load(name, table)
        quoted = reference.path_literal(theirs)
        duckdb.execute(f"ATTACH {quoted}; COPY FROM DATABASE memory TO saved; DETACH saved")

        def start(out: Path, *arguments: object) -> Path:
            out.unlink(missing_ok=True)
            done = subprocess.run([sys.executable, *map(str, arguments), out], capture_output=True, text=True)
            if done.returncode:
                raise Error(done.stderr.strip())
            return out

        program = "-m", "smalti", "sql", "--data", ours, "--devices", devices
        yield _Engines(
            lambda query: start(Path(folder, "ours.parquet"), *program, query, "--out"),
            partial(start, Path(folder, "theirs.parquet"), "-c", _DUCKDB_PROGRAM, theirs),
        )


def _measure(engines: _Engines, checker: "DuckDBPyConnection", query: str, repeat: int) -> Record:
    answer, ours = time_runs(partial(engines.ours, query), repeat)
    expected, theirs = time_runs(partial(engines.duckdb, query), repeat)
    if isinstance(answer, Path):  # DuckDB writes its 128-bit sums to Parquet as floats
        answer, expected = pq.read_table(answer), None
    return {
        "result_rows": len(answer),
        "cold_ms": ours.cold_ms,
        "warm_ms": ours.warm_ms,
        "duckdb_cold_ms": theirs.cold_ms,
        "duckdb_warm_ms": theirs.warm_ms,
        "ratio": theirs.warm_ms / ours.warm_ms,
        "check": reference.compare(checker, query, answer, expected=expected).outcome,
    }
