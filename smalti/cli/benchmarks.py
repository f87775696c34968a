"""`smalti ssb`, `smalti tpch` and `smalti bench`."""

from pathlib import Path
from typing import Any

import click

from smalti.cli.options import (
    CONNECTION_NAMES,
    PATH,
    SCALE,
    connection_options,
    devices_option,
    repeat_option,
    scheduler_option,
    together,
)
from smalti.cli.program import main
from smalti.errors import Error

_report_format = click.option(
    "--format", "output_format", type=click.Choice(["table", "json"]), default="table"
)
_suite_options = together(
    click.argument("names", nargs=-1, metavar="[QUERY]..."),
    click.option("--sf", type=SCALE, metavar="N", help="Generate data at this scale factor.  [default: 1]"),
    click.option("--data", type=PATH, help="Read this folder or saved database instead."),
    connection_options,
    scheduler_option,
    repeat_option,
    _report_format,
)


def _run_suite(sf: float | None, output_format: str, answer_rows: int | None, **settings: Any) -> None:
    if sf is not None and settings["data"]:
        raise click.UsageError("give --sf or --data, not both")
    if settings.get("parts") and settings["verify"]:
        raise click.UsageError("give --parts or --verify, not both")
    from smalti.display.reports import print_report
    from smalti.display.terminal import ProgressBars
    from smalti.queries.runner import Settings, run_suite

    connection = {name: settings.pop(name) for name in (*CONNECTION_NAMES, "scheduler")}
    with ProgressBars() as progress:
        report = run_suite(Settings(scale_factor=sf or 1, connection=connection, **settings), progress)
    print_report(report, output_format, answer_rows)
    if differences := report.differences():
        raise Error("\n".join(differences))


@main.group()
def bench() -> None:
    """Measure speed beside other engines."""


def _require_same(records: list[dict[str, Any]], label: str, reference: str = "DuckDB's") -> None:
    if wrong := [label.format_map(each) for each in records if each.get("check") == "different"]:
        raise Error(f"answers differ from {reference}: {', '.join(wrong)}")


def _add_suite(suite: str, title: str) -> None:
    group = click.Group(suite, help=f"Run {title}, or write its data.")
    main.add_command(group)
    cluster = click.option("--cluster", is_flag=True, help="Order the facts by their dimensions first.")
    parts = click.option(
        "--parts", type=click.IntRange(2), metavar="N", help="Check against sums over N parts, not DuckDB."
    )
    suite_options = together(_suite_options, cluster, parts) if suite == "ssb" else _suite_options

    @group.command(help=f"Run the queries of {title}, all or those named, and print answers and times.")
    @suite_options
    @click.option("--verify", is_flag=True, help="Compare the answers with DuckDB's; fail on a difference.")
    @click.option("--max-rows", type=click.IntRange(0), default=5, help="Rows to show of each answer.")
    def run(max_rows: int, **options: Any) -> None:
        _run_suite(suite=suite, answer_rows=max_rows, **options)

    @group.command(help=f"Write the tables of {title} to a folder.")
    @click.option("--sf", type=SCALE, metavar="N", default=1, help="The scale factor.")
    @click.option("--out", type=PATH, required=True, metavar="DIR", help="Nothing in it is replaced.")
    @click.option(
        "--format", "file_format", type=click.Choice(["parquet", "arrow", "tbl"]), default="parquet"
    )
    def generate(sf: float, out: Path, file_format: str) -> None:
        from smalti.display.terminal import ProgressBars, say
        from smalti.queries.suites import write_data

        with ProgressBars() as progress:
            write_data(suite, sf, out, file_format, progress)
        say(f"Wrote {title} at scale factor {sf:g} to {out}")

    @bench.command(suite, help=f"Time {title} here and in DuckDB, and check the answers.")
    @suite_options
    @click.option("--no-duckdb", is_flag=True, help="Time only Smalti, and check nothing.")
    def measure(no_duckdb: bool, **options: Any) -> None:
        verify = not no_duckdb and not options.get("parts")
        _run_suite(suite=suite, answer_rows=None, verify=verify, compare_speed=True, **options)


_add_suite("ssb", "the Star Schema Benchmark")
_add_suite("tpch", "TPC-H")


@bench.command()
@devices_option
@click.option("--sf", type=SCALE, metavar="N", default=1, help="The scale factor.")
@click.option("--no-duckdb", is_flag=True, help="Time only Smalti, and check nothing.")
@click.option("--repeat", type=click.IntRange(1), default=3, help="Timed runs of steps that write nothing.")
@_report_format
def loading(devices: str, sf: float, no_duckdb: bool, repeat: int, output_format: str) -> None:
    """Time generating, reading, importing and opening SSB data."""
    from smalti.display.reports import print_records
    from smalti.display.terminal import ProgressBars, say
    from smalti.queries import bench_loading

    with ProgressBars() as progress:
        device, records = bench_loading.run(devices, sf, repeat, not no_duckdb, progress)
    if output_format == "table":
        say(f"{device}; SSB at scale factor {sf:g}\n")
    print_records(records, output_format)
    _require_same(records, "{step}")


@bench.command()
@click.argument("names", nargs=-1, metavar="[QUERY]...")
@devices_option
@click.option("--sf", type=SCALE, metavar="N", default=1, help="The scale factor.")
@click.option("--variants", type=click.IntRange(1), default=15, help="Sets of constants for each query.")
@_report_format
def literals(names: tuple[str, ...], devices: str, sf: float, variants: int, output_format: str) -> None:
    """Time what new constants in SSB's queries cost beyond a repeat."""
    from smalti.display.reports import print_records
    from smalti.display.terminal import ProgressBars, say
    from smalti.queries import bench_literals

    with ProgressBars() as progress:
        device, records = bench_literals.run(devices, sf, names, variants, progress)
    if output_format == "table":
        say(f"{device}; SSB at scale factor {sf:g}\n")
    print_records(records, output_format)
    _require_same(records, "{query}", "those of a new plan")


@bench.command()
@devices_option
@click.option("--size", "sizes", type=click.IntRange(1), multiple=True, help="A number of keys. Repeatable.")
@repeat_option
@_report_format
def operators(devices: str, sizes: tuple[int, ...], repeat: int, output_format: str) -> None:
    """Time compact, split and sort."""
    from smalti.display.reports import print_records
    from smalti.queries import bench_operators

    print_records(bench_operators.run(devices, list(sizes) or None, repeat), output_format)


@bench.command()
@devices_option
@click.option(
    "--rows", type=click.IntRange(1, 10**9), default=10**6, metavar="N", help="Rows in the smaller tables."
)
@click.option("--case", "cases", multiple=True, metavar="NAME", help="Run only this query. Repeatable.")
@click.option("--no-duckdb", is_flag=True, help="Time only Smalti, and check nothing.")
@repeat_option
@_report_format
def growth(
    devices: str, rows: int, cases: tuple[str, ...], no_duckdb: bool, repeat: int, output_format: str
) -> None:
    """Time joins, groups and sorts at N and 10 N rows, on uniform and skewed keys."""
    from smalti.display.reports import print_records
    from smalti.display.terminal import ProgressBars, say
    from smalti.queries import bench_growth

    if unknown := [case for case in cases if case not in bench_growth.QUERIES]:
        raise click.UsageError(
            f"there is no case {unknown[0]!r}; the cases are {' '.join(bench_growth.QUERIES)}"
        )
    with ProgressBars() as progress:
        device, records = bench_growth.run(devices, rows, list(cases), repeat, not no_duckdb, progress)
    if output_format == "table":
        say(f"{device}; {rows:,} and {bench_growth.GROWTH * rows:,} rows a table\n")
    print_records(records, output_format)
    _require_same(records, "{case} ({keys})")


@bench.command()
@devices_option
@click.option(
    "--rows",
    "sizes",
    type=click.IntRange(1, 5 * 10**7),
    multiple=True,
    default=(1000, 10**7),
    metavar="N",
    help="Rows in the larger table. Repeatable.",
)
@click.option(
    "--through",
    "interfaces",
    type=click.Choice(["python", "cli"]),
    multiple=True,
    default=("python", "cli"),
    help="An interface. Repeatable.",
)
@click.option("--case", "cases", multiple=True, metavar="NAME", help="Run only this query. Repeatable.")
@click.option("--all", "everything", is_flag=True, help="Then run bench operators and bench loading too.")
@repeat_option
@_report_format
@click.pass_context
def wide(context: click.Context, output_format: str, everything: bool, **options: Any) -> None:
    """Time queries of many shapes beside DuckDB, on tiny and large tables, and check the answers."""
    from smalti.display.reports import print_records
    from smalti.display.terminal import ProgressBars
    from smalti.queries.wide import bench as wide_bench

    with ProgressBars() as progress:
        records = wide_bench.run(progress=progress, **options)
    print_records(records, output_format)
    _require_same(records, "{case}")
    for other in (operators, loading) if everything else ():
        context.invoke(
            other, devices=options["devices"], repeat=options["repeat"], output_format=output_format
        )


@bench.command("cluster")
@click.argument("names", nargs=-1, metavar="[QUERY]...")
@click.option("--sf", type=SCALE, metavar="N", default=1, help="The scale factor of SSB.")
@click.option(
    "--measure",
    "measures",
    type=click.Choice(["overhead", "scaling", "bytes"]),
    multiple=True,
    default=("overhead", "scaling", "bytes"),
    help="Repeatable.",
)
@connection_options
@repeat_option
@_report_format
def dask_cluster(
    names: tuple[str, ...],
    sf: float,
    measures: tuple[str, ...],
    repeat: int,
    output_format: str,
    **connection: Any,
) -> None:
    """Start Dask workers on this machine, and measure what they add to SSB, gain and send."""
    from smalti.display.reports import print_records
    from smalti.display.terminal import ProgressBars
    from smalti.queries import bench_cluster

    with ProgressBars() as progress:
        records = bench_cluster.run(measures, sf, names, repeat, connection, progress)
    print_records(records, output_format)
