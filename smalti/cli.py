"""The `smalti` command. Each command imports what it needs, so that `--help` is quick."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from smalti.errors import Error

if TYPE_CHECKING:
    from smalti.database import Database

Command = Callable[..., None]
_INTERRUPTED = 130


def _complain(kind: str, message: object) -> None:
    from smalti.display.terminal import complain

    complain(kind, message)


class _Program(click.Group):
    """Turns each failure that a user can cause into one line on stderr. Click itself hushes a closed pipe."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        options["standalone_mode"] = False
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
                sys.exit(super().main(*arguments, **options))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            _complain("error", " ".join(error.format_message().split()))
            sys.exit(error.exit_code)
        except click.Abort:
            sys.exit(_INTERRUPTED)
        except (Error, OSError, MemoryError) as error:
            _complain("error", "out of memory" if isinstance(error, MemoryError) else error)
            sys.exit(1)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="smalti")
def main() -> None:
    """Smalti runs SQL as fused kernels over packed columns, on the GPU or the CPU."""


def _options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


_PATH = click.Path(path_type=Path, readable=False)
_SCALE = click.FloatRange(0, min_open=True)
_POLICIES = ("semantic", "lru", "lfu", "lru2")
_STRATEGIES = ("auto", "replicate", "broadcast", "shuffle", "copartition")
_devices = click.option(
    "--devices",
    default="auto",
    metavar="D",
    help="auto, cpu, gpu, gpu:0,gpu:1 or gpu:0,cpu; gpu:0*4 is logical.",
)
_connection_options = _options(
    _devices,
    click.option(
        "--cache-size", metavar="SIZE", help="For each device, such as 8GB.  [default: what is free]"
    ),
    click.option("--cache-policy", type=click.Choice(_POLICIES), default="semantic"),
    click.option("--join-strategy", type=click.Choice(_STRATEGIES), default="auto"),
    click.option(
        "--working-memory", metavar="SIZE", help="For each device's hash tables, buffers and sorts."
    ),
)
_CONNECTION_NAMES = ("devices", "cache_size", "cache_policy", "join_strategy", "working_memory")
_repeat = click.option("--repeat", type=click.IntRange(1), default=5, help="Timed runs after the first.")
_report_format = click.option(
    "--format", "output_format", type=click.Choice(["table", "json"]), default="table"
)
_suite_options = _options(
    click.argument("names", nargs=-1, metavar="[QUERY]..."),
    click.option("--sf", type=_SCALE, metavar="N", help="Generate data at this scale factor.  [default: 1]"),
    click.option("--data", type=_PATH, help="Read the tables from this folder instead."),
    _connection_options,
    _repeat,
    _report_format,
)
_query_options = _options(
    click.argument("query", required=False),
    click.option(
        "-f", "--file", type=click.File(encoding="utf-8-sig"), help="Read the query here; - is stdin."
    ),
    click.option(
        "--data",
        type=_PATH,
        multiple=True,
        required=True,
        help="A folder of tables, or one file. Repeatable.",
    ),
    _connection_options,
)


def _run_suite(sf: float | None, output_format: str, answer_rows: int | None, **settings: Any) -> None:
    if sf is not None and settings["data"]:
        raise click.UsageError("give --sf or --data, not both")
    from smalti.display.reports import print_report
    from smalti.display.terminal import progress_bars
    from smalti.queries.runner import Settings, run_suite

    connection = {name: settings.pop(name) for name in _CONNECTION_NAMES}
    with progress_bars() as progress:
        report = run_suite(Settings(scale_factor=sf or 1, connection=connection, **settings), progress)
    print_report(report, output_format, answer_rows)
    if differences := report.differences():
        raise Error("\n".join(differences))


@main.group()
def bench() -> None:
    """Measure speed beside other engines."""


def _add_suite(suite: str, title: str) -> None:
    group = click.Group(suite, help=f"Run {title}, or write its data.")
    main.add_command(group)

    @group.command(help=f"Run the queries of {title}, all or those named, and print answers and times.")
    @_suite_options
    @click.option("--verify", is_flag=True, help="Compare the answers with DuckDB's; fail on a difference.")
    @click.option("--max-rows", type=click.IntRange(0), default=5, help="Rows to show of each answer.")
    def run(max_rows: int, **options: Any) -> None:
        _run_suite(suite=suite, answer_rows=max_rows, **options)

    @group.command(help=f"Write the tables of {title} to a folder.")
    @click.option("--sf", type=_SCALE, metavar="N", default=1, help="The scale factor.")
    @click.option("--out", type=_PATH, required=True, metavar="DIR", help="Nothing in it is replaced.")
    @click.option(
        "--format", "file_format", type=click.Choice(["parquet", "arrow", "tbl"]), default="parquet"
    )
    def generate(sf: float, out: Path, file_format: str) -> None:
        from smalti.display.terminal import progress_bars, say
        from smalti.queries.suites import write_data

        with progress_bars() as progress:
            write_data(suite, sf, out, file_format, progress)
        say(f"Wrote {title} at scale factor {sf:g} to {out}")

    @bench.command(suite, help=f"Time {title} here and in DuckDB, and check the answers.")
    @_suite_options
    @click.option("--no-duckdb", is_flag=True, help="Time only Smalti, and check nothing.")
    def measure(no_duckdb: bool, **options: Any) -> None:
        _run_suite(suite=suite, answer_rows=None, verify=not no_duckdb, compare_speed=True, **options)


_add_suite("ssb", "the Star Schema Benchmark")
_add_suite("tpch", "TPC-H")


@bench.command()
@_devices
@click.option("--size", "sizes", type=click.IntRange(1), multiple=True, help="A number of keys. Repeatable.")
@_repeat
@_report_format
def operators(devices: str, sizes: tuple[int, ...], repeat: int, output_format: str) -> None:
    """Time compact, split and sort."""
    from smalti.display.reports import print_records
    from smalti.queries import bench_operators

    print_records(bench_operators.run(devices, list(sizes) or None, repeat), output_format)


@bench.command()
@_devices
@click.option(
    "--rows", type=click.IntRange(1, 10**9), default=10**6, metavar="N", help="Rows in the smaller tables."
)
@click.option("--case", "cases", multiple=True, metavar="NAME", help="Run only this query. Repeatable.")
@click.option("--no-duckdb", is_flag=True, help="Time only Smalti, and check nothing.")
@_repeat
@_report_format
def growth(
    devices: str, rows: int, cases: tuple[str, ...], no_duckdb: bool, repeat: int, output_format: str
) -> None:
    """Time joins, groups and sorts at N and 10 N rows, on uniform and skewed keys."""
    from smalti.display.reports import print_records
    from smalti.display.terminal import progress_bars, say
    from smalti.queries import bench_growth

    if unknown := [case for case in cases if case not in bench_growth.QUERIES]:
        raise click.UsageError(
            f"there is no case {unknown[0]!r}; the cases are {' '.join(bench_growth.QUERIES)}"
        )
    with progress_bars() as progress:
        device, records = bench_growth.run(devices, rows, list(cases), repeat, not no_duckdb, progress)
    if output_format == "table":
        say(f"{device}; {rows:,} and {bench_growth.GROWTH * rows:,} rows a table\n")
    print_records(records, output_format)
    if wrong := [f"{each['case']} ({each['keys']})" for each in records if each.get("check") == "different"]:
        raise Error(f"answers differ from DuckDB's: {', '.join(wrong)}")


@main.group()
def experiment() -> None:
    """Study caches, joins and scaling. Each study prints a table, and writes a CSV and a plot."""


def _axis(flag: str, name: str, kind: click.ParamType, default: tuple[Any, ...], meaning: str) -> Any:
    """An option that lists the values along one side of an experiment's grid."""

    def distinct(_context: click.Context, _option: click.Parameter, values: tuple[Any, ...]) -> list[Any]:
        if any(value != value for value in values):
            raise click.BadParameter("nan is not a number")
        return list(dict.fromkeys(values))

    explained = f"{meaning} Repeatable."
    return click.option(
        flag, name, type=kind, multiple=True, default=default, callback=distinct, help=explained
    )


_STREAMS = ("uniform", "zipf", "shifting")
_counts = _axis("--count", "counts", click.IntRange(1, 32), (1, 2, 4, 8), "A number of devices.")
_experiment_options = _options(
    _devices,
    click.option("--sf", type=_SCALE, metavar="N", default=1, help="The scale factor."),
    click.option("--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", default=0, help="For every draw."),
    click.option("--out", type=_PATH, default=".", metavar="DIR", help="Nothing in it is replaced."),
)


def _run_experiment(name: str, devices: str, sf: float, seed: int, out: Path, **grid: Any) -> None:
    from smalti.display.experiments import present
    from smalti.display.terminal import progress_bars
    from smalti.queries.experiments.setup import Setup

    def run() -> Any:
        study = import_module(f"smalti.queries.experiments.{name}")
        with progress_bars() as progress:
            return study.run(Setup(devices, sf, seed), progress, **grid)

    present(name, out, run)


@experiment.command()
@_experiment_options
@_axis("--policy", "policies", click.Choice(_POLICIES), _POLICIES, "A cache policy.")
@_axis(
    "--share", "shares", click.FloatRange(0, 10), (0.1, 0.25, 0.5, 0.75, 1), "Cache size over working set."
)
@_axis("--stream", "streams", click.Choice(_STREAMS), _STREAMS, "How queries are drawn.")
@click.option("--queries", type=click.IntRange(1, 10**6), default=100, help="Timed queries in a stream.")
@click.option("--warm-up", type=click.IntRange(0, 10**6), default=40, help="Untimed queries before them.")
def cache(**options: Any) -> None:
    """Cache policies against cache size, on streams of SSB queries."""
    _run_experiment("cache", **options)


@experiment.command()
@_experiment_options
@_counts
@_axis("--strategy", "strategies", click.Choice(_STRATEGIES), _STRATEGIES, "A join strategy.")
@_axis(
    "--dimension-rows", "dimension_rows", click.IntRange(1), (), "By default, three sizes that follow --sf."
)
@_repeat
def joins(**options: Any) -> None:
    """Join strategies against device count and dimension size."""
    _run_experiment("joins", **options)


@experiment.command()
@_experiment_options
@_counts
@_repeat
def scaling(**options: Any) -> None:
    """SSB against device count."""
    _run_experiment("scaling", **options)


@experiment.command()
@click.argument("csv", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def plot(csv: Path) -> None:
    """Draw the plot of an experiment's CSV, beside it."""
    from smalti.display.experiments import plot_again

    plot_again(csv)


def _read_query(query: str | None, file: TextIO | None) -> str:
    if (query is None) == (file is None):
        raise click.UsageError("give either a query or -f FILE; there is no interactive shell")
    try:
        return file.read() if file else os.fsencode(query or "").decode()
    except UnicodeDecodeError as error:
        raise Error(f"{file.name if file else 'the query'} is not UTF-8 text") from error


@contextmanager
def _database(paths: tuple[Path, ...], connection: dict[str, Any]) -> Iterator["Database"]:
    from smalti.database import Database, open_session
    from smalti.display.terminal import progress_bars
    from smalti.inputs import open_paths

    with progress_bars() as progress, Database(open_session(**connection, progress=progress)) as database:
        for name, source in open_paths(paths).items():
            database.load(name, source)
        yield database


@main.command()
@_query_options
@click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"]), help="[default: table]"
)
@click.option("--out", type=_PATH, metavar="FILE", help="Write here: .csv, .json, .parquet or .arrow.")
@click.option("--max-rows", type=click.IntRange(0), default=1000, help="Rows to show in a table.")
def sql(
    query: str | None,
    file: TextIO | None,
    data: tuple[Path, ...],
    output_format: str | None,
    out: Path | None,
    max_rows: int,
    **connection: Any,
) -> None:
    """Run a query on files."""
    text = _read_query(query, file)
    from smalti.display.results import print_result, save_result

    with _database(data, connection) as database:
        result = database.sql(text).to_arrow()
    if out:
        save_result(result, output_format, out)
    else:
        print_result(result, output_format or "table", max_rows)


@main.command()
@_query_options
@click.option("--analyze", is_flag=True, help="Run the query, and add what was measured.")
@click.option("--kernel", is_flag=True, help="Add the generated kernels.")
def explain(
    query: str | None,
    file: TextIO | None,
    data: tuple[Path, ...],
    analyze: bool,
    kernel: bool,
    **connection: Any,
) -> None:
    """Show how a query runs."""
    text = _read_query(query, file)
    from smalti.display.terminal import say

    with _database(data, connection) as database:
        plan = database.explain(text, analyze=analyze, kernel=kernel)
    say(plan)


@main.command()
def info() -> None:
    """Show the devices, the kernel cache and the versions."""
    from smalti.display.reports import print_info

    print_info()
