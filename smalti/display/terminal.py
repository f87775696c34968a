"""Text for people. Everything here escapes control characters, and none of it reads rich's markup."""

import re
import shutil
import sys
import textwrap
import time
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from itertools import starmap, zip_longest
from typing import TYPE_CHECKING, Self

from rich.cells import cell_len, chop_cells

if TYPE_CHECKING:  # slow to import, and only for terminals
    from rich.progress import Progress, TaskID

# The C0 and C1 controls, line separators, the marks that reorder text, and undecodable bytes of file names.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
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
    body = [list(map(printable, row)) for row in (headers, *rows, footers[: len(headers)]) if row]
    widths = [max(map(_width, column)) for column in zip(*body, strict=True)]
    if fit_terminal and sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - (3 * len(widths) - 1)
        limit = bisect_right(range(1, room + 1), room, key=lambda most: sum(min(most, w) for w in widths))
        widths = [min(width, max(1, limit)) for width in widths]

    def padded(index: int, cell: str) -> str:
        space = " " * (widths[index] - _width(cell))
        return space + cell if index in right_aligned else cell + space

    def lines(row: list[str]) -> str:
        folded = zip_longest(*map(_folded, row, widths), fillvalue="")
        return "\n".join(f" {'   '.join(starmap(padded, enumerate(cells)))}".rstrip() for cells in folded)

    texts, rule = list(map(lines, body)), "─" * (sum(widths) + 3 * len(widths) - 1)
    if footers:
        texts.insert(-1, rule)
    return "\n".join([texts[0], rule, *texts[1:]])


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _folded(text: str, width: int) -> list[str]:
    if _width(text) <= width:
        return [text]
    return [part for line in textwrap.wrap(text, width) for part in chop_cells(line, width)]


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
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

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
