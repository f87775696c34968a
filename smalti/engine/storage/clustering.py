"""Clustering attributes: the keys that order a table's rows, and the bounds that let scans skip tiles.

An attribute is a fixed function of one column's codes: the code itself, or the code of a dimension's column
in the row that a foreign key points to. A scan maps the keys that it wants through the same function, so
skipping is right whatever has become of the dimension since.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from smalti.engine.storage import compute as pc
from smalti.engine.storage.layout import Layout, Reference
from smalti.engine.storage.packed import MAX_CODES, PackedColumn
from smalti.engine.storage.reorder import codes_of, in_chunks, reordered, run_bounds
from smalti.engine.storage.table import Table
from smalti.engine.types import from_arrow
from smalti.errors import DataError
from smalti.operators.targets.intrinsics import TILE_ROWS

ZONE_BITS = 12  # a tile's bounds are kept to this precision, which bounds the work of testing them
_TABULATED_CODES = 2**24  # a function of up to this many codes, or 64 for each dimension row, is a table


@dataclass(frozen=True, eq=False)
class Attribute:
    name: str
    column: str  # of the clustered table
    size: int  # its values lie from 0 up to this
    of_codes: Callable[[np.ndarray], np.ndarray]
    table: np.ndarray | None = None  # the same function, if it is tabulated
    is_code: bool = False


@dataclass(frozen=True, eq=False)
class Zones:
    """Each tile's least and greatest zone. A code's zone is `zone_of[code]`, or else `code >> shift`."""

    name: str
    bounds: np.ndarray  # two uint16s for each tile
    shift: int
    zone_of: np.ndarray | None
    codes: int

    def count(self, start: int, stop: int) -> np.ndarray:
        """How many codes of a span lie in each zone."""
        if self.zone_of is not None:
            return np.bincount(self.zone_of[start:stop], minlength=len(self.sizes))
        return np.diff(np.clip(np.arange(len(self.sizes) + 1) << self.shift, start, stop))

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many codes each zone has."""
        if self.zone_of is not None:
            return np.bincount(self.zone_of)
        return np.diff([*range(0, self.codes, 1 << self.shift), self.codes])


def _named(table: Table, name: str) -> str | None:
    return next((each for each in table.schema.names if each.casefold() == name.casefold()), None)


def _coded(table: Table, name: str) -> PackedColumn:
    column = _named(table, name)
    if column is None:
        raise DataError(f"{table.name} has no column {name!r}")
    arrow = table.schema.field(column).type
    if from_arrow(arrow) is None or not table.column(column).coding.coded:
        raise DataError(
            f"cannot cluster through {table.name}.{column}: its {arrow} values have no packed codes"
        )
    return table.column(column)


def _ranks(packed: PackedColumn) -> np.ndarray | None:
    """For unsorted text, codes that sort as the texts do, with NULL last."""
    dictionary = packed.domain.dictionary
    return (
        None
        if dictionary is None or dictionary.ordered
        else np.append(dictionary.ranked[1].astype(np.int64), len(dictionary))
    )


def _dimension(reference: Reference, tables: Mapping[str, Table]) -> Table:
    if (dimension := tables.get(reference.table.casefold())) is None:
        raise DataError(
            f"{reference.column} references {reference.table}, which is not loaded: load that first"
        )
    return dimension


def attribute(table: Table, name: str, layout: Layout, tables: Mapping[str, Table]) -> Attribute:
    """`name` is a column of the table or of a dimension; `column.name` says through which foreign key."""
    if (own := _named(table, name)) is not None:
        packed = _coded(table, own)
        if (ranks := _ranks(packed)) is not None:
            return Attribute(own, own, len(ranks), ranks.take, ranks)
        return Attribute(own, own, packed.coding.codes, lambda codes: codes, is_code=True)
    path, _, last = name.rpartition(".")
    found = [
        (reference, column)
        for reference in layout.references
        if path.casefold() in ("", reference.column.casefold(), reference.table.casefold())
        and (column := _named(_dimension(reference, tables), last)) is not None
    ]
    if not found:
        raise DataError(
            f"cannot cluster by {name!r}: neither {table.name} nor a table that it references has that column"
        )
    if len(found) > 1:
        choices = " or ".join(f"{reference.column}.{column}" for reference, column in found)
        raise DataError(f"cannot tell which {name!r} to cluster {table.name} by: write {choices}")
    return _through(table, *found[0], _dimension(found[0][0], tables))


def _through(table: Table, reference: Reference, name: str, dimension: Table) -> Attribute:
    foreign, key, described = (
        _coded(table, reference.column),
        _coded(dimension, reference.key),
        _coded(dimension, name),
    )
    if (foreign.domain.type.kind, foreign.domain.type.scale) != (key.domain.type.kind, key.domain.type.scale):
        types = f"{foreign.domain.type} cannot reference {key.domain.type}"
        raise DataError(
            f"{table.name}.{reference.column} and {dimension.name}.{reference.key} differ: {types}"
        )
    values, ranks = codes_of(described), _ranks(described)
    missing = described.coding.codes if ranks is None else len(ranks)
    keys, rows = _as_foreign_codes(key, foreign)
    if (keys[1:] == keys[:-1]).any():
        raise DataError(f"{dimension.name}.{reference.key} cannot be referenced, since its values repeat")
    values = (values if ranks is None else ranks[values])[rows]
    column = _named(table, reference.column) or ""
    if foreign.coding.codes <= max(_TABULATED_CODES, 64 * dimension.rows):
        tabulated = np.full(foreign.coding.codes, missing, np.min_scalar_type(missing))
        tabulated[keys] = values
        return Attribute(name, column, missing + 1, tabulated.take, tabulated)
    keys, values = np.append(keys, MAX_CODES + 1), np.append(values, missing)

    def search(codes: np.ndarray) -> np.ndarray:
        places = keys.searchsorted(codes)
        return np.where(keys[places] == codes, values[places], missing)

    return Attribute(name, column, missing + 1, search)


def _as_foreign_codes(key: PackedColumn, foreign: PackedColumn) -> tuple[np.ndarray, np.ndarray]:
    """The foreign key's codes that the dimension has, ascending, and the dimension's row for each."""
    codes = codes_of(key)
    rows = np.flatnonzero(codes != key.coding.null_code)
    codes = codes[rows]
    if key.domain.dictionary is not None and foreign.domain.dictionary is not None:
        texts = key.domain.dictionary.texts.take(codes)
        if pc.count_distinct(texts).as_py() < len(texts):
            return np.zeros(2, np.int64), rows[:2]
        places = pc.index_in(foreign.domain.dictionary.texts, texts).fill_null(-1).to_numpy()
        return np.flatnonzero(places >= 0), rows[places[places >= 0]]
    values = codes + key.domain.low if key.coding.listed is None else key.coding.listed[codes]
    inside = (values >= foreign.domain.low) & (values <= foreign.domain.high)
    codes, rows = values[inside] - foreign.domain.low, rows[inside]
    if foreign.coding.listed is not None:
        codes = foreign.coding.code_by_offset[codes]
        codes, rows = codes[codes >= 0], rows[codes >= 0]
    order = np.argsort(codes)
    return codes[order].astype(np.int64), rows[order]


def sort_words(table: Table, attributes: list[Attribute]) -> list[np.ndarray]:
    """Each row's attributes, packed into as few words as will hold them."""
    runs: list[list[Attribute]] = [[]]
    for each in attributes:
        if runs[-1] and prod(other.size for other in runs[-1]) * each.size > MAX_CODES:
            runs.append([])
        runs[-1].append(each)
    words: list[np.ndarray] = [
        np.empty(table.rows, np.uint32 if prod(each.size for each in run) < 2**32 else np.int64)
        for run in runs
    ]

    columns = {each.column: table.column(each.column) for each in attributes}

    def fill(start: int, stop: int) -> None:
        unpacked = {name: codes_of(packed, start, stop) for name, packed in columns.items()}
        for word, run in zip(words, runs, strict=True):
            word[start:stop] = run[0].of_codes(unpacked[run[0].column])
            for each in run[1:]:
                word[start:stop] *= word.dtype.type(each.size)
                word[start:stop] += each.of_codes(unpacked[each.column]).astype(word.dtype)

    in_chunks(fill, table.rows)
    return words


def zones_of(table: Table, column: str, tables: Mapping[str, Table]) -> list[Zones]:
    """The bounds of each attribute that follows from a column. They are worked out when first wanted."""
    if column not in table.zones:
        layout, own = table.layout, column.casefold()
        through = Layout(
            references=tuple(each for each in layout.references if each.column.casefold() == own)
        )
        attributes = []
        for name in layout.cluster_by:
            if name.casefold() == own or _named(table, name) is None:
                with suppress(DataError):  # another column's, or its dimension is gone: scans then skip less
                    attributes.append(attribute(table, name, through, tables))
        usable = [each for each in attributes if each.is_code or each.table is not None]
        table.zones[column] = _measure_zones(table.column(column), usable) if usable and table.rows else []
    return table.zones[column]


def _measure_zones(packed: PackedColumn, attributes: list[Attribute]) -> list[Zones]:
    shifts = [max(0, (each.size - 1).bit_length() - ZONE_BITS) for each in attributes]

    def measure(start: int, stop: int) -> list[np.ndarray]:
        codes = codes_of(packed, start, stop)
        return [run_bounds(each.of_codes(codes), TILE_ROWS) for each in attributes]

    chunks = zip(*in_chunks(measure, packed.rows), strict=True)
    return [
        Zones(
            each.name,
            (np.concatenate(bounds) >> shift).astype(np.uint16).ravel(),
            shift,
            None if each.table is None else (each.table >> shift).astype(np.uint16),
            packed.coding.codes,
        )
        for each, shift, bounds in zip(attributes, shifts, chunks, strict=True)
    ]


class ClusteredTable(Table):
    """A table in memory whose columns are put in order as they are packed."""

    def __init__(self, unordered: Table, layout: Layout, order: np.ndarray) -> None:
        super().__init__(unordered.name, unordered.source, unordered.segment_rows, unordered.progress, layout)
        self._order = order
        self._unordered = dict(unordered._packed)

    def _pack_column(self, name: str) -> PackedColumn:
        packed = self._unordered.pop(name, None) or super()._pack_column(name)
        return reordered(packed, self._order, self.segment_rows)
