"""Finds the table in a text file: its separator, what stands above it, and its column names."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from smalti.engine.storage.delimited.options import TextOptions, option
from smalti.engine.storage.delimited.text import open_text, wrong_encoding
from smalti.errors import DataError

Record = tuple[int, list[str]]  # the line on which a row starts, and its fields

_SEPARATORS = "\t;|,"  # a tie goes to the one that is rarer in text
_SAMPLE_LINES = 200
_VALUE = re.compile(r"[-+]?\d[\d.,/: -]*")
_YEAR_OR_MONTH = re.compile(r"(19|20)\d\d(-\d\d)?")


@dataclass(frozen=True)
class Shape:
    path: Path
    options: TextOptions
    separator: str
    spaced: bool  # a space follows each separator
    line_end: str
    lines_above_rows: int
    names: list[str]
    unnamed: frozenset[str]  # the names that were made up

    @contextmanager
    def open_at_rows(self) -> Iterator[TextIO]:
        with open_text(self.path, self.options.encoding) as text:
            for _ in range(self.lines_above_rows):
                text.readline()
            yield text

    def records(self) -> Iterator[Record]:
        """The rows that are not empty. This is slow, but knows their lines."""
        with self.open_at_rows() as text:
            reader = _reader(text, self.separator, self.options, skipinitialspace=self.spaced, strict=True)
            line = self.lines_above_rows + 1
            try:
                for fields in reader:
                    if _filled(fields):
                        yield line, fields
                    line = self.lines_above_rows + reader.line_num + 1
            except csv.Error as error:
                raise DataError(
                    f"{self.path}, line {line}: a quote does not close at the end of its field ({error}), so "
                    f"the file may be cut short; if its quotes are plain text, give {option('quote', '')}"
                ) from error


def _reader(lines: Iterable[str], separator: str, options: TextOptions, **more: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), 2**26))
    quoting = {"quotechar": options.quote} if options.quote else {"quoting": csv.QUOTE_NONE}
    return csv.reader(lines, delimiter=separator, **quoting, **more)


def find_shape(path: Path, options: TextOptions) -> Shape:
    above = options.skip_lines or 0
    with open_text(path, options.encoding) as text:
        lines = list(itertools.islice(text, above, above + _SAMPLE_LINES))
    if lines and "\0" in lines[0]:
        raise wrong_encoding(path, above + 1, options.encoding)
    separator = options.separator
    if lines and (declared := re.fullmatch(r'"?sep=([\t -~])"?\s*', lines[0], re.I)):  # Excel's convention
        separator, lines, above = separator or declared[1], lines[1:], above + 1
    separator = separator or _likeliest_separator(path, lines, options)
    records = _sample(lines, separator, options)
    filled = [index for index, (_, fields) in enumerate(records) if _filled(fields)]
    if not filled:
        raise DataError(f"{path} is empty" + (f" below line {above}" if above else ""))
    is_placed = options.skip_lines is not None or options.header is False
    first = filled[0] if is_placed else _header_index([fields for _, fields in records])
    start, cells = records[first]
    end = records[first + 1][0] if first + 1 < len(records) else len(lines)
    below = [fields for _, fields in records[first + 1 :] if _filled(fields)]
    if options.header is None:
        _check_header(f"{path}, line {above + start + 1}", above + end, cells, below)
    given = [""] * len(cells) if options.header is False else [cell.strip() for cell in cells]
    names = _column_names(given)
    return Shape(
        path,
        options,
        separator,
        spaced=_is_spaced(lines[start], separator),
        line_end=lines[end - 1][len(lines[end - 1].rstrip("\r\n")) :],
        lines_above_rows=above + (start if options.header is False else end),
        names=names,
        unnamed=frozenset(name for name, cell in zip(names, given, strict=True) if not cell),
    )


def _is_spaced(line: str, separator: str) -> bool:
    """Whether a space follows every separator that is outside quotes."""
    between = re.sub(r'"[^"]*"', "x", line).split(separator)[1:]
    return bool(between) and all(cell.startswith(" ") for cell in between)


def _sample(lines: list[str], separator: str, options: TextOptions) -> list[Record]:
    reader = _reader(lines, separator, options, skipinitialspace=separator != " ")
    records, start = [], 0
    for fields in reader:
        records.append((start, fields))
        start = reader.line_num
    return records


def _filled(fields: list[str]) -> int:
    return sum(1 for field in fields if field and not field.isspace())


def _likeliest_separator(path: Path, lines: list[str], options: TextOptions) -> str:
    """The one that cuts the most rows into equally many fields."""

    def agreement(separator: str) -> float:
        widths = [len(fields) for _, fields in _sample(lines, separator, options) if _filled(fields)]
        counts = Counter(width for width in widths if width > 1)
        if not counts or (widths[0] == 1 and counts.total() < max(2, len(widths) / 3)):
            return 0  # one column, some of whose values hold this character
        return max(counts.values()) / len(widths)

    best = max((each for each in _SEPARATORS if each != options.quote), key=agreement)
    return best if agreement(best) else "\t" if ".tsv" in path.name.lower() else ","


def _used_width(fields: list[str]) -> int:
    return max((index + 1 for index, field in enumerate(fields) if field.strip()), default=0)


def _header_index(rows: list[list[str]]) -> int:
    """The first row that is not a title or a note. Those are narrower than the table."""
    usual = Counter(len(fields) for fields in reversed(rows) if _filled(fields)).most_common(1)[0][0]
    width = max(_used_width(fields) for fields in rows if len(fields) == usual)
    full = next(index for index, fields in enumerate(rows) if _used_width(fields) >= width)
    for index, fields in enumerate(rows[:full]):
        is_set_apart = not all(map(_filled, rows[index + 1 : full]))
        is_note = _used_width(fields) <= width // 2 or fields[0].startswith("#")
        names_every_column = len(fields) >= width and not _are_words(rows[full])
        if _filled(fields) and (not (is_note or is_set_apart) or names_every_column):
            return index
    return full


def _are_words(fields: list[str]) -> bool:
    values = [cell for cell in map(str.strip, fields) if _VALUE.fullmatch(cell)]
    return not values or (1 < len(values) < len(fields) and all(map(_YEAR_OR_MONTH.fullmatch, values)))


def _check_header(place: str, lines_through: int, cells: list[str], below: list[list[str]]) -> None:
    keep = option("header", True)
    if not _are_words(cells):
        raise DataError(
            f"{place} looks like data, not column names: give {option('header', False)} if it is data, "
            f"{keep} if it is names, or {option('skip_lines', lines_through)} if the names are lower"
        )
    if len(below) > 1 and _are_words(below[0]) and not _are_words(below[1]):
        has_gaps = any(name.strip() and not cell.strip() for cell, name in zip(cells, below[0], strict=False))
        if has_gaps and _filled(below[0]) >= max(map(_filled, below)):
            raise DataError(
                f"{place} and the next both look like column names: "
                f"give {option('skip_lines', lines_through)} to use the second, or {keep} to use the first"
            )


def _column_names(cells: list[str]) -> list[str]:
    """As in DuckDB, a missing name is made up and a repeated one is numbered."""
    names: dict[str, str] = {}
    for index, cell in enumerate(cells):
        name = cell or f"column{index}"
        choices = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
        name = next(choice for choice in choices if choice.casefold() not in names)
        names[name.casefold()] = name
    return list(names.values())
