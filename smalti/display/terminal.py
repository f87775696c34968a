"""Text for people. Everything here escapes control characters, and none of it reads rich's markup."""

import re
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

# The C0 and C1 controls, line separators, the marks that reorder text, and undecodable bytes of file names.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNLIMITED_WIDTH = 10**6
_REDRAW_SECONDS = 0.1


def printable(text: str, keep: str = "") -> str:
    """The text with its control characters, except those in `keep`, written as escapes such as \\x1b."""
    return _CONTROLS.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text, keep="\n\t"), flush=True)


def complain(kind: str, message: object) -> None:
    print(printable(f"{kind}: {message}", keep="\n"), file=sys.stderr)


def render_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[str]],
    right_aligned: Collection[int],
    footers: Sequence[str] = (),
    fit_terminal: bool = True,
) -> str:
    """Cells that do not fit the terminal are folded. Anywhere else a table is as wide as it needs."""
    table = Table(
        box=box.SIMPLE_HEAD if not footers else box.SIMPLE, show_edge=False, show_footer=bool(footers)
    )
    for index, header in enumerate(headers):
        table.add_column(
            Text(printable(header)),
            Text(printable(footers[index]) if footers else ""),
            justify="right" if index in right_aligned else "left",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    is_fitted = fit_terminal and sys.stdout.isatty()
    console = Console(color_system=None, width=None if is_fitted else _UNLIMITED_WIDTH)
    lines = console.render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


class ProgressBars:
    """A `progress(label, done, total)` that draws on stderr inside a `with` block, if that is a terminal.

    It draws only when called: a thread that redrew by itself would disturb the timed queries.
    """

    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._drawn = 0.0

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._bars = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TaskProgressColumn(),
                TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
            )
        return self

    def __exit__(self, *_: object) -> None:
        bars, self._bars, self._tasks = self._bars, None, {}
        if bars is not None and bars.live.is_started:
            bars.stop()

    def __call__(self, label: str, done: int, total: int) -> None:
        if (bars := self._bars) is None:
            return
        if label not in self._tasks:
            bars.start()
            self._tasks[label] = bars.add_task(printable(label), total=total)
        bars.update(self._tasks[label], completed=done, total=total, visible=done < total)
        if time.monotonic() - self._drawn > _REDRAW_SECONDS:
            self._drawn = time.monotonic()
            bars.refresh()


def byte_size(count: int) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
