"""A worker's part of a table: how the client describes it, and how the worker opens it."""

import pickle
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from smalti.distributed.sources import Describer
from smalti.distributed.statistics import StandIn
from smalti.engine.session import Session
from smalti.engine.storage.clustering import ClusteredTable
from smalti.engine.storage.files import data_errors
from smalti.engine.storage.layout import Layout
from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.row_ranges import row_range
from smalti.engine.storage.table import Table
from smalti.operators.block.pack import packed_words
from smalti.operators.targets.intrinsics import TILE_ROWS
from smalti.saved.folder import TABLES
from smalti.saved.manifest import TableEntry
from smalti.saved.table import SavedTable


class Part(NamedTuple):
    """Names the same rows on every worker, for as long as the table is not replaced."""

    table: str  # the token of one load
    start: int
    stop: int


@dataclass(frozen=True)
class _Recipe:
    name: str
    rows: Any  # a source of the part's rows, or the folder and entry of the whole saved table
    layout: Layout
    dimensions: dict[str, tuple[Part, bytes]]  # through which it is clustered


class SpreadTable:
    """The client's record of a table."""

    def __init__(self, table: Table, others: Mapping[str, "SpreadTable"]) -> None:
        self.table, self.stand_in = table, StandIn(table)
        self.token = secrets.token_hex(8)
        self.whole = Part(self.token, 0, table.rows)
        self._describer = None if isinstance(table, SavedTable) else Describer(table.source)
        self._referenced = {each.table.casefold() for each in table.layout.references}
        self._ordered_by = self._dimensions_among(others) if self._describer else {}

    def _dimensions_among(self, tables: Mapping[str, "SpreadTable"]) -> dict[str, "SpreadTable"]:
        return {
            name: tables[name] for name in self._referenced & tables.keys() - {self.table.name.casefold()}
        }

    @property
    def files(self) -> list[Any]:
        """Each has a `check` that fails on a worker that cannot read the table."""
        if isinstance(self.table, SavedTable):
            return [_SavedFolder(self.table.source.root / TABLES / self.table.entry.folder)]
        return self._describer.files if self._describer else []

    def share(self, number: int, shares: int) -> Part:
        """A run of rows. Those of a saved table are packed already, so they go by whole tiles."""
        rows, step = self.table.rows, TILE_ROWS if isinstance(self.table, SavedTable) else 1
        steps = -(-rows // step)
        start, stop = (min(rows, -(-steps * each // shares) * step) for each in (number, number + 1))
        return Part(self.token, start, stop)

    def recipe(self, part: Part, tables: Mapping[str, "SpreadTable"]) -> bytes:
        table, others = self.table, {name: each for name, each in tables.items() if each is not self}
        if isinstance(table, SavedTable):
            rows: Any = table.source.root, table.entry
            through = self._dimensions_among(others)  # it is in order already, and these only help to skip
        else:
            assert self._describer is not None
            rows, through = self._describer.rows(part.start, part.stop), self._ordered_by
        dimensions = {name: (each.whole, each.recipe(each.whole, others)) for name, each in through.items()}
        return pickle.dumps(_Recipe(table.name, rows, table.layout, dimensions), pickle.HIGHEST_PROTOCOL)


@dataclass(frozen=True)
class _SavedFolder:
    path: Path

    def check(self) -> None:
        with data_errors(f"read {self.path}"):
            self.path.stat()


class Parts:
    """The parts that a worker has open."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.tables: dict[Part, Table] = {}
        self.dimensions: dict[Table, dict[str, Table]] = {}

    def open(self, part: Part, description: bytes) -> Table:
        if part not in self.tables:
            recipe: _Recipe = pickle.loads(description)
            dimensions = {name: self.open(*each) for name, each in recipe.dimensions.items()}
            if isinstance(recipe.rows, tuple):
                table: Table = _SavedRows(recipe.rows[0], recipe.rows[1], part)
            else:
                table = Table(recipe.name, recipe.rows, self._session.segment_rows)
                if recipe.layout.cluster_by:
                    known = {recipe.name.casefold(): table} | dimensions
                    order = self._session.cluster_order(table, recipe.layout, known)
                    table = ClusteredTable(table, recipe.layout, order)
            self.tables[part], self.dimensions[table] = table, dimensions
        return self.tables[part]

    def keep_only(self, parts: set[Part]) -> None:
        self.tables = {part: table for part, table in self.tables.items() if part in parts}
        self.dimensions = {table: self.dimensions[table] for table in self.tables.values()}


class _SavedRows(Table):
    """Some tiles of a saved table, mapped as they are packed."""

    def __init__(self, root: Path, entry: TableEntry, part: Part) -> None:
        _SavedFolder(root / TABLES / entry.folder).check()
        self._whole, self._part = SavedTable(root, entry), part
        rows = row_range(self._whole.source, part.start, part.stop)
        super().__init__(entry.name, rows, entry.segment_rows, layout=entry.layout)

    def _pack_column(self, name: str) -> PackedColumn:
        whole, (_, start, stop) = self._whole.source.column(name), self._part
        assert isinstance(whole, PackedColumn)
        planes = tuple(
            replace(
                plane, words=plane.words[packed_words(start, plane.width) : packed_words(stop, plane.width)]
            )
            for plane in whole.planes
        )
        bounds = whole.segment_bounds
        if len(bounds):  # a segment here may lie across two of the saved ones
            firsts = start + np.arange(self.segments) * self.segment_rows
            one, other = (
                bounds[rows // self.segment_rows] for rows in (firsts, firsts + self.segment_lengths - 1)
            )
            bounds = np.stack([np.minimum(one, other)[:, 0], np.maximum(one, other)[:, 1]], axis=1)
        distinct = max(1, min(whole.distinct, self.rows))
        return replace(whole, rows=self.rows, planes=planes, segment_bounds=bounds, distinct=distinct)
