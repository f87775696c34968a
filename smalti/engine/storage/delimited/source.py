"""CSV and TSV files as a source. A column's type is chosen from all its values, in all the files."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from smalti.engine.storage.delimited.early import Misread, read_converting
from smalti.engine.storage.delimited.options import TextOptions, named_type, option
from smalti.engine.storage.delimited.plain import Texts, are_bare
from smalti.engine.storage.delimited.readings import Column, Reading, every, matches, readings, trimmed
from smalti.engine.storage.delimited.rows import Irregular, first_rows, read_rows
from smalti.engine.storage.delimited.shape import find_shape
from smalti.engine.storage.parts import Part, Parts
from smalti.engine.storage.source import Source
from smalti.errors import DataError
from smalti.operators.threads import core_count

_PROBE_ROWS = 100
_NUMBER = r"-?(?:0|[1-9]\d*)(?:[.,]\d{3})*(?:[.,]\d+)?"
_AMOUNT = rf"\(?-?[$€£¥]? ?{_NUMBER}(?: ?[%€$£]| [A-Za-z]{{1,3}})?[-)]?"
_DAY = r"\d{1,4}[-/]\d\d?[-/]\d{1,4}(?:[ T].*)?|\d\d?\.\d\d?\.\d{4}"


class DelimitedSource(Source):
    def __init__(self, paths: Sequence[Path], root: Path, options: TextOptions) -> None:
        self._options = options
        self._bare: dict[tuple[str, int, int | None], bool] = {}
        self._shapes = {path: find_shape(path, options) for path in paths}
        try:
            self._early = self._early_readings()
            parts = [Part(path, read_converting(shape, self._early)) for path, shape in self._shapes.items()]
            self._texts = Parts(parts, root)
        except (Irregular, Misread, DataError):
            # Start again with texts, from which any type can be chosen and any fault explained.
            self._early = {}
            parts = [Part(path, read_rows(shape)) for path, shape in self._shapes.items()]
            self._texts = Parts(parts, root)
        self.piece_rows = self._texts.piece_rows
        names = self._texts.schema.names[: len(parts[0].rows.schema)]  # partitions come after, and are typed
        self._given = {
            key: known
            for name in names
            if (known := options.known_types.get(key := name.casefold())) is not None
            and (known == pa.string() or pa.types.is_decimal(known) or self._is_empty(name))
        }
        self._given |= {str(name).casefold(): named_type(to) for name, to in options.types.items()}
        with ThreadPoolExecutor(core_count()) as pool:
            possible = dict(zip(names, pool.map(self._possible_readings, names), strict=True))
        # A column that can be read in only one way shows how its neighbours are written.
        self._evidence = {found[0].choice for found in possible.values() if len(found) == 1}
        self._readings = {name: self._choose(name, found) for name, found in possible.items()}
        self.schema = pa.schema(
            field.with_type(reading.type) if (reading := self._readings.get(field.name)) else field
            for field in self._texts.schema
        )

    def read(self, column: str, piece: int) -> pa.Array | pa.ChunkedArray:
        reading = None if column.casefold() in self._early else self._readings.get(column)
        return reading.convert(self._values(column, piece)) if reading else self._texts.read(column, piece)

    def _early_readings(self) -> dict[str, Reading]:
        """For the columns whose first values settle their type, unless a later one does not fit it."""
        first, options = first_rows(next(iter(self._shapes.values()))), self._options
        typed = {str(name).casefold() for name in (*options.types, *options.known_types)}
        early = {}
        for name, column in zip(first.column_names, first.columns, strict=True):
            texts = trimmed(column).drop_null()
            if not len(texts) or name.casefold() in typed:
                continue
            found = readings([texts[:_PROBE_ROWS].drop_null, texts.drop_null])
            if len(found) == 1 and found[0].admits and self._allowed(found):
                early[name.casefold()] = found[0]
        return early

    def _values(self, name: str, piece: int, rows: int | None = None) -> Texts:
        texts = self._texts.read(name, piece)[:rows]
        if (name, piece, rows) not in self._bare:
            self._bare[name, piece, rows] = are_bare(texts)
        return texts if self._bare[name, piece, rows] else trimmed(texts)

    def _pieces(self, name: str) -> Column:
        pieces = [partial(self._values, name, piece) for piece in range(len(self.piece_rows))]
        is_long = self.piece_rows and self.piece_rows[0] > _PROBE_ROWS
        return [partial(self._values, name, 0, _PROBE_ROWS), *pieces] if is_long else pieces

    def _is_empty(self, name: str) -> bool:
        return every(self._pieces(name), lambda texts: texts.null_count == len(texts))

    def _possible_readings(self, name: str) -> list[Reading]:
        if early := self._early.get(name.casefold()):
            return [early]
        given = self._given.get(name.casefold())
        if given is not None and given != pa.string() and self._is_empty(name):
            return [Reading(given, lambda texts: pa.chunked_array([pa.nulls(len(texts), given)]))]
        if given == pa.string() or self._is_empty(name):
            return []
        return self._allowed(readings(self._pieces(name), given))

    def _allowed(self, found: list[Reading]) -> list[Reading]:
        return [
            each
            for each in found
            if not each.choice or getattr(self._options, each.choice[0]) in (None, each.choice[1])
        ]

    def _choose(self, name: str, found: list[Reading]) -> Reading | None:
        if not found:
            self._explain_text(name)
            return None
        separator = next(iter(self._shapes.values())).separator
        if len(found) == 1:
            if found[0].choice == ("decimal", ",") and separator == "," and not self._options.decimal:
                self._refuse_bare_commas(name)
            return found[0]
        witness = self._first_difference(name, found)
        if witness is None:
            return found[0]
        shown = [each for each in found if each.choice in self._evidence]
        if len(shown) == 1:
            return shown[0]
        piece, value = witness
        setting = found[0].choice[0] if found[0].choice else ""
        # Points group thousands only where semicolons separate, and no country puts the month before a point.
        if not shown and "." in value.split(" ")[0] and (setting == "date_order" or separator != ";"):
            return found[0]
        meanings = (
            f"{option(*each.choice)} for {each.convert(pa.chunked_array([[value]]))[0]}"
            for each in found
            if each.choice
        )
        raise DataError(f"{self._place(name, piece, value)} is ambiguous: give {', or '.join(meanings)}")

    def _first_difference(self, name: str, found: list[Reading]) -> tuple[int, str] | None:
        for piece in range(len(self.piece_rows)):
            texts = self._values(name, piece)
            first, *others = (each.convert(texts).cast(pa.string()) for each in found)
            for other in others:
                if len(differing := texts.filter(pc.not_equal(first, other))):
                    return piece, differing[0].as_py()
        return None

    def _refuse_bare_commas(self, name: str) -> None:
        if witness := self._first_where(name, lambda texts: pc.match_substring(texts, ",")):
            raise DataError(
                f"{self._place(name, *witness)} is ambiguous: give {option('decimal', ',')} for a number, "
                f"or {option('types', {name: 'text'})}"
            )

    def _explain_text(self, name: str) -> None:
        """Say why a column that was asked to be, or mostly is, numbers or dates cannot be read so."""
        given = self._given.get(name.casefold())
        if given == pa.string() or not self.piece_rows:
            return
        if given is None:
            start = self._values(name, 0, 10 * _PROBE_ROWS).drop_null()
            if (pc.mean(matches(start, f"{_AMOUNT}|{_DAY}")).as_py() or 0) <= 0.5:
                return
        piece, value = self._first_misfit(name, given)
        if given is None and value.isascii() and value.lstrip("+").isdigit() and value[0] in "0+":
            return  # a code
        place, as_null = self._place(name, piece, value), option("nulls", [value[:40]])
        if given is not None:
            raise DataError(f"{place} cannot be read as {given}: give another type, or {as_null}")
        warnings.warn(
            f"{place} cannot be read exactly as a number or date like the rest, so the column is text. "
            f"Give {as_null} if it means NULL, or {option('types', {name: 'text'})} to accept this",
            stacklevel=2,
        )

    def _first_misfit(self, name: str, given: pa.DataType | None) -> tuple[int, str]:
        """The value that ends the longest readable start of the column, found by halving."""

        def fits(*pieces: Texts) -> bool:
            return bool(self._allowed(readings([each.drop_null for each in pieces], given)))

        start = self._values(name, 0, _PROBE_ROWS)
        count = len(self.piece_rows)
        piece = next((each for each in range(count) if not fits(start, self._values(name, each))), count - 1)
        texts, before = self._values(name, piece).drop_null(), [start] * (piece > 0)
        low, high = 0, len(texts) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if fits(*before, texts[: middle + 1]) else (low, middle)
        return piece, texts[low].as_py() if len(texts) else ""

    def _first_where(self, name: str, test: Callable[[Texts], pa.ChunkedArray]) -> tuple[int, str] | None:
        for piece in range(len(self.piece_rows)):
            texts = self._values(name, piece)
            if len(passing := texts.filter(test(texts))):
                return piece, passing[0].as_py()
        return None

    def _place(self, name: str, piece: int, value: str) -> str:
        shape = self._shapes[self._texts.path_of(piece)]
        index = [each.casefold() for each in shape.names].index(name.casefold())
        lines = (
            line for line, fields in shape.records() if "".join(fields[index : index + 1]).strip() == value
        )
        try:
            line = f", line {next(lines)}"
        except (StopIteration, DataError):  # pyarrow accepts some quoting that the csv module does not
            line = ""
        return f"{shape.path}{line}, column {name}: {value[:60]!r}"
