"""`smalti experiment`."""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from smalti.cli.options import PATH, POLICIES, SCALE, STRATEGIES, devices_option, repeat_option, together
from smalti.cli.program import main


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
_experiment_options = together(
    devices_option,
    click.option("--sf", type=SCALE, metavar="N", default=1, help="The scale factor."),
    click.option("--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", default=0, help="For every draw."),
    click.option("--out", type=PATH, default=".", metavar="DIR", help="Nothing in it is replaced."),
)


def _run_experiment(name: str, devices: str, sf: float, seed: int, out: Path, **grid: Any) -> None:
    from smalti.display.experiments import present
    from smalti.display.terminal import ProgressBars
    from smalti.queries.experiments.setup import Setup

    def run() -> Any:
        study = import_module(f"smalti.queries.experiments.{name}")
        with ProgressBars() as progress:
            return study.run(Setup(devices, sf, seed), progress, **grid)

    present(name, out, run)


@experiment.command()
@_experiment_options
@_axis("--policy", "policies", click.Choice(POLICIES), POLICIES, "A cache policy.")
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
@_axis("--strategy", "strategies", click.Choice(STRATEGIES), STRATEGIES, "A join strategy.")
@_axis(
    "--dimension-rows", "dimension_rows", click.IntRange(1), (), "By default, three sizes that follow --sf."
)
@repeat_option
def joins(**options: Any) -> None:
    """Join strategies against device count and dimension size."""
    _run_experiment("joins", **options)


@experiment.command()
@_experiment_options
@_counts
@repeat_option
def scaling(**options: Any) -> None:
    """SSB against device count."""
    _run_experiment("scaling", **options)


@experiment.command()
@click.argument("csv", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def plot(csv: Path) -> None:
    """Draw the plot of an experiment's CSV, beside it."""
    from smalti.display.experiments import plot_again

    plot_again(csv)
