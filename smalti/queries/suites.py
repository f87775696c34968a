"""The two benchmarks: their queries, and where their data comes from."""

import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata, resources
from pathlib import Path

from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress
from smalti.errors import DataError, Error
from smalti.inputs import open_folder
from smalti.ssb_data.generator import generate
from smalti.ssb_data.spellings import respell
from smalti.ssb_data.tpch_schema import SCHEMAS as TPCH_TABLES
from smalti.ssb_data.writing import new_data_set, write_tables

_TPCHGEN = "tpchgen-cli"


def read_queries(suite: str, names: Sequence[str] = ()) -> dict[str, str]:
    """The SQL of the named queries of "ssb" or "tpch", or of all of them. "Q1.1" and "1.1" both mean q1.1."""
    folder = resources.files(__package__) / suite
    known = [file.name.removesuffix(".sql") for file in folder.iterdir() if file.name.endswith(".sql")]
    known.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    chosen = ["q" + name.lower().removeprefix("q") for name in names] or known
    for given, name in zip(names, chosen, strict=False):
        if name not in known:
            raise Error(f"there is no query {given!r}; the queries are {' '.join(known)}")
    return {name: (folder / f"{name}.sql").read_text("utf-8") for name in chosen}


def fit_queries(suite: str, queries: dict[str, str], tables: dict[str, Source]) -> dict[str, str]:
    """SSB's queries in the data's spellings; TPC-H's with the one constant that depends on the scale."""
    if suite == "ssb":
        schemas = {name: source.schema for name, source in tables.items()}
        return {name: respell(query, schemas) for name, query in queries.items()}
    suppliers = sum(tables["supplier"].piece_rows) if "supplier" in tables else 0
    if "q11" in queries and suppliers:
        # The fraction is 0.0001 / SF, and there are 10,000 suppliers for each unit of SF.
        return queries | {"q11": re.sub(r"0\.00010*\b", f"{1 / suppliers:.10f}", queries["q11"])}
    return queries


@contextmanager
def generated_data(
    suite: str, scale_factor: float, progress: Progress | None = None
) -> Iterator[dict[str, Source]]:
    """Generated tables, which last until the block ends."""
    if suite == "ssb":
        yield generate(scale_factor)
    else:
        with tempfile.TemporaryDirectory(prefix="smalti-tpch-") as folder:
            _run_tpchgen(scale_factor, Path(folder), "parquet", progress)
            yield open_folder(folder)


def write_data(
    suite: str, scale_factor: float, folder: Path, file_format: str, progress: Progress | None = None
) -> None:
    if suite == "ssb":
        write_tables(generate(scale_factor), folder, file_format, progress)
        return
    with new_data_set(folder, TPCH_TABLES) as staging:
        if file_format != "arrow":
            _run_tpchgen(scale_factor, staging, file_format, progress)
            return
        with tempfile.TemporaryDirectory(dir=staging) as parquet:
            _run_tpchgen(scale_factor, Path(parquet), "parquet", progress)
            write_tables(open_folder(parquet), staging, file_format, progress)


def _run_tpchgen(scale_factor: float, folder: Path, file_format: str, progress: Progress | None) -> None:
    if not 0 < scale_factor < math.inf:
        raise DataError(f"the scale factor must be a number above 0: {scale_factor}")
    options = ["--quiet", f"--scale-factor={scale_factor}", f"--output-dir={folder}"]
    command = [find_tpchgen(), file_format, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        try:
            complaint = None
            while complaint is None:
                with suppress(subprocess.TimeoutExpired):
                    complaint = process.communicate(timeout=0.2)[1]
                if progress:
                    progress("generating TPC-H", len(list(folder.glob(f"*.{file_format}"))), len(TPCH_TABLES))
        finally:
            process.kill()
    if process.returncode:
        reason = textwrap.shorten(complaint, 160) or f"exit status {process.returncode}"
        raise DataError(f"{_TPCHGEN} failed at scale factor {scale_factor:g}: {reason}")


def find_tpchgen() -> str:
    """An environment that is used without being activated is not on PATH, and nor is `pip --target`'s bin."""
    beside_package = [str(package.locate_file("bin")) for package in metadata.distributions(name=_TPCHGEN)]
    folders = [os.path.dirname(sys.executable), *os.get_exec_path(), *beside_package]
    if program := shutil.which(_TPCHGEN, path=os.pathsep.join(folders)):
        return program
    raise Error(f'{_TPCHGEN} is not installed: in the Smalti folder, run `pip install ".[bench]"`')
