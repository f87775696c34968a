"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from smalti.engine.storage.delimited.options import TextOptions

Command = Callable[..., None]


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


PATH = click.Path(path_type=Path, readable=False)
SCALE = click.FloatRange(0, min_open=True)
POLICIES = ("semantic", "lru", "lfu", "lru2")
STRATEGIES = ("auto", "replicate", "broadcast", "shuffle", "copartition")
devices_option = click.option(
    "--devices",
    default="auto",
    metavar="D",
    help="auto, cpu, gpu, gpu:0,gpu:1 or gpu:0,cpu; gpu:0*4 is logical.",
)
connection_options = together(
    devices_option,
    click.option(
        "--cache-size", metavar="SIZE", help="For each device, such as 8GB.  [default: what is free]"
    ),
    click.option("--cache-policy", type=click.Choice(POLICIES), default="semantic"),
    click.option("--join-strategy", type=click.Choice(STRATEGIES), default="auto"),
    click.option(
        "--working-memory", metavar="SIZE", help="For each device's hash tables, buffers and sorts."
    ),
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers, each with these devices."
)
CONNECTION_NAMES = ("devices", "cache_size", "cache_policy", "join_strategy", "working_memory")
repeat_option = click.option(
    "--repeat", type=click.IntRange(1), default=5, help="Timed runs after the first."
)


def pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """The values of a repeatable `--option A=B`."""
    if not all("=" in value for value in values):
        raise click.BadParameter(f"write it as {option.metavar}")
    return {left: right for left, _, right in (value.rpartition("=") for value in values)}


reading_options = together(
    click.option("--encoding", metavar="NAME", help="Of text files.  [default: utf-8]"),
    click.option("--separator", metavar="C", help="CSV: the character between fields, or tab."),
    click.option("--quote", metavar="C", help="CSV: the quote character; '' for none."),
    click.option("--header/--no-header", default=None, help="CSV: whether the first row holds names."),
    click.option("--skip-lines", type=click.IntRange(0), metavar="N", help="Lines above the table."),
    click.option("--skip-footer", type=click.IntRange(0), metavar="N", help="CSV: rows below the table."),
    click.option("--ragged", type=click.Choice(["pad", "skip"]), help="CSV: for rows of the wrong length."),
    click.option("--trim", is_flag=True, help="CSV: remove spaces around text."),
    click.option("--null", "nulls", multiple=True, metavar="TEXT", help="CSV: means NULL. Repeatable."),
    click.option("--decimal", type=click.Choice([".", ","]), help="CSV: the decimal mark."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="CSV: for 03/04/2025."),
    click.option(
        "--type",
        "types",
        multiple=True,
        metavar="COLUMN=TYPE",
        callback=pairs,
        help="CSV: a column's type. Repeatable.",
    ),
)


def take_reading_options(options: dict[str, Any]) -> "TextOptions":
    """Remove them from a command's options."""
    from smalti.engine.storage.delimited.options import TextOptions

    return TextOptions.of({name: options.pop(name) for name in TextOptions.names()})
