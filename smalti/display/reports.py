"""What `run`, `bench` and `info` print."""

import platform
from collections.abc import Callable
from dataclasses import asdict
from importlib import metadata
from typing import Any

from smalti.display.results import as_table, python_rows, to_json
from smalti.display.terminal import byte_size, counted, render_table, say
from smalti.errors import DeviceError
from smalti.operators.targets import cache, discovery
from smalti.operators.targets.cpu import cpu_target
from smalti.queries.reference import Outcome
from smalti.queries.runner import QueryRun, Report

_TITLES = {"ssb": "SSB", "tpch": "TPC-H"}
_PACKAGES = "numba numba-cuda cupy-cuda12x cupy-cuda13x numpy pyarrow sqlglot duckdb tpchgen-cli"

# Each column of times: its key in the JSON totals, its heading, and a query's value.
_TIMES: dict[str, tuple[str, Callable[[QueryRun], float | None]]] = {
    "cold_ms": ("cold ms", lambda run: run.timing.cold_ms),
    "warm_ms": ("warm ms", lambda run: run.timing.warm_ms),
    "floor_ms": ("floor ms", lambda run: run.floor_ms),
    "duckdb_cold_ms": ("DuckDB cold", lambda run: run.duckdb.cold_ms if run.duckdb else None),
    "duckdb_warm_ms": ("DuckDB warm", lambda run: run.duckdb.warm_ms if run.duckdb else None),
    "crystal_opt_quoted_ms": ("Crystal-Opt", lambda run: run.quoted_crystal_opt_ms),
}
_RATIOS = {"duckdb_warm_ms": "duckdb_ratio", "crystal_opt_quoted_ms": "crystal_opt_ratio"}


def print_report(report: Report, output_format: str, answer_rows: int | None) -> None:
    """`answer_rows` is how much of each answer a table shows. None leaves the answers out, of JSON too."""
    if output_format == "json":
        say(to_json(_describe(report, with_answers=answer_rows is not None)))
        return
    if answer_rows:
        for name, run in report.queries.items():
            say(f"{name}\n{as_table(run.answer, answer_rows)}\n")
    say("\n\n".join(["\n".join(_setup_lines(report)), _times_table(report), "\n".join(_notes(report))]))


def _figures(runs: list[QueryRun]) -> dict[str, float]:
    """The sum of each time that was taken, and after a rival's warm time, how many times ours that is."""
    figures: dict[str, float] = {}
    for key, (_, time_of) in _TIMES.items():
        times = [time for time in map(time_of, runs) if time is not None]
        if times:
            figures[key] = sum(times)
            if key in _RATIOS:
                figures[_RATIOS[key]] = figures[key] / figures["warm_ms"]
    return figures


def _describe(report: Report, with_answers: bool) -> dict[str, Any]:
    def describe_query(name: str, run: QueryRun) -> dict[str, Any]:
        facts = {"name": name, "row_count": len(run.answer), "kernels_compiled": run.kernels_compiled}
        check = (
            {"check": run.verdict.outcome, "difference": run.verdict.difference or None}
            if run.verdict
            else {}
        )
        answer = {"columns": run.answer.column_names, "rows": python_rows(run.answer)} if with_answers else {}
        return {**facts, **_figures([run]), **check, **answer}

    settings = report.settings
    return {
        "benchmark": settings.suite,
        "scale_factor": None if settings.data else settings.scale_factor,
        "data": settings.data and str(settings.data),
        "repeat": settings.repeat,
        **{key: value for key, value in vars(report).items() if key not in ("settings", "queries", "duckdb")},
        "duckdb": report.duckdb and asdict(report.duckdb),
        "queries": [describe_query(name, run) for name, run in report.queries.items()],
        "total": _figures(list(report.queries.values())),
    }


def _setup_lines(report: Report) -> list[str]:
    settings = report.settings
    origin = f"from {settings.data}" if settings.data else f"at scale factor {settings.scale_factor:g}"
    largest = max(report.table_rows, key=lambda name: report.table_rows[name])
    memory = f"; {byte_size(report.resident_bytes)} cached" if report.resident_bytes else ""
    lines = [f"{_TITLES[settings.suite]} {origin}: {counted(report.table_rows[largest], 'row')} in {largest}"]
    lines += [f"Order:  {name} is clustered by {', '.join(by)}" for name, by in report.clustered_by.items()]
    lines.append(f"Device: {report.device}")
    if report.device_kind == "gpu":
        lines.append(f"Host:   {report.host}")
        memory += f"; {byte_size(report.reserved_bytes)} of GPU memory held"
    work = "cluster and pack" if settings.cluster else "pack"
    lines.append(
        f"Load:   {report.open_seconds:.2f} s to open, {report.load_seconds:.2f} s to {work}{memory}"
    )
    if duckdb := report.duckdb:
        threads = counted(duckdb.threads, "thread")
        lines.append(
            f"DuckDB: {duckdb.version}, {threads}, {duckdb.load_seconds:.2f} s to fill its own tables"
        )
    return lines


def _times_table(report: Report) -> str:
    def cells(figures: dict[str, float]) -> list[str]:
        return [f"{value:,.2f}" if key in _TIMES else f"{value:,.1f}x" for key, value in figures.items()]

    totals = _figures(list(report.queries.values()))
    headers = ["query", "rows", *(_TIMES[key][0] if key in _TIMES else "ratio" for key in totals)]
    numbers = range(1, len(headers))
    rows = [
        [
            name,
            f"{len(run.answer):,}",
            *cells(_figures([run])),
            *([run.verdict.outcome] if run.verdict else []),
        ]
        for name, run in report.queries.items()
    ]
    if report.duckdb or report.settings.parts:
        headers.append("check")
    return render_table(headers, rows, numbers, footers=["total", "", *cells(totals), ""])


def _notes(report: Report) -> list[str]:
    runs = report.queries.values()
    compiled = counted(sum(run.kernels_compiled for run in runs), "kernel")
    notes = [
        f"Times are from SQL text to Arrow result. Cold is the first run ({compiled} compiled in all);",
        f"warm is the median of {report.settings.repeat} more.",
    ]
    if any(run.duckdb or run.quoted_crystal_opt_ms for run in runs):
        notes[-1] += " A ratio is the time to its left over our warm time."
    if report.bytes_a_second:
        rate = f"{report.bytes_a_second / 1e9:,.0f} GB/s"
        notes.append(f"The floor is the column bytes that a plan touches, at the {rate} measured for a copy.")
    if any(run.quoted_crystal_opt_ms for run in runs):
        notes.append(
            "Crystal-Opt's times are quoted from another run on an H100 80GB HBM3, and count kernels only."
        )
    if report.clustered_by:
        notes.append("The rows are clustered: these times are not comparable with those in generated order.")
    if report.duckdb or report.settings.parts:
        rival = "DuckDB's" if report.duckdb else "the sums over parts of the data"
        same = len(report.with_outcome(Outcome.SAME))
        notes.append(f"{same} of {len(runs)} answers are the same as {rival}.")
    if empty := report.with_outcome(Outcome.EMPTY):
        notes.append(f"Empty on both sides, which proves little: {' '.join(empty)}.")
    return notes


def print_records(records: list[dict[str, Any]], output_format: str) -> None:
    if output_format == "json":
        say(to_json(records))
        return

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.3f}"
        return "" if value is None else f"{value:,}" if type(value) is int else str(value)

    keys = list(dict.fromkeys(key for record in records for key in record))
    numbers = [
        n for n, key in enumerate(keys) if any(isinstance(each.get(key), int | float) for each in records)
    ]
    say(render_table(keys, ([cell(record.get(key)) for key in keys] for record in records), numbers))


def print_info() -> None:
    facts = {
        "smalti": metadata.version("smalti")
        if any(metadata.distributions(name="smalti"))
        else "not installed",
        "python": f"{platform.python_version()} on {platform.platform(terse=True)}",
        "cpu": f"{cpu_target().name}, {counted(cpu_target().threads, 'thread')}",
    }
    facts |= {f"gpu:{index}": _describe_gpu(index) for index in range(discovery.gpu_count())} or {
        "gpu": "no NVIDIA driver with a GPU was found"
    }
    facts["kernel cache"] = (
        f"{cache.directory()} ({counted(len(list(cache.directory().glob('*.kernel'))), 'kernel')})"
    )
    facts |= {
        name: found.version for name in _PACKAGES.split() for found in metadata.distributions(name=name)
    }
    for name, fact in facts.items():
        say(f"{name:14}{fact}")


def _describe_gpu(index: int) -> str:
    try:
        target = discovery.cuda_target(index)
    except DeviceError as error:
        return str(error)
    free, total = target.xp.cuda.Device(index).mem_info
    return f"{target.name}, {target.architecture}, {byte_size(free)} free of {byte_size(total)}"
