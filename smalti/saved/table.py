"""A saved table. Each column is checked and mapped when it is first used."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from smalti.engine.runtime.arrow import to_arrow
from smalti.engine.storage.files import data_errors
from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.reorder import codes_of
from smalti.engine.storage.source import ArrowSource, Source
from smalti.engine.storage.table import Table
from smalti.engine.types import from_arrow
from smalti.saved.column_file import read_packed, read_plain
from smalti.saved.folder import TABLES, Lease
from smalti.saved.manifest import TableEntry, read_manifest

PIECE_ROWS = ArrowSource.PIECE_ROWS


class SavedSource(Source):
    """The rows of a saved table, decoded again."""

    def __init__(self, root: Path, entry: TableEntry) -> None:
        self.schema = entry.schema
        self.piece_rows = [min(PIECE_ROWS, entry.rows - start) for start in range(0, entry.rows, PIECE_ROWS)]
        self.root, self.entry = root, entry
        self._folder = root / TABLES / entry.folder
        self._mapped: dict[str, PackedColumn | pa.ChunkedArray] = {}
        self.lease = Lease(self._folder)

    def column(self, name: str) -> PackedColumn | pa.ChunkedArray:
        """As it is stored: packed, unless queries cannot read its type."""
        if (column := self._mapped.get(name)) is None:
            column = self._mapped.setdefault(name, self._map(name))
        return column

    def forget(self, name: str) -> None:
        """Unmap a column once nobody else holds it."""
        self._mapped.pop(name, None)

    def read(self, column: str, piece: int) -> pa.Array | pa.ChunkedArray:
        stored, start, rows = self.column(column), piece * PIECE_ROWS, self.piece_rows[piece]
        if isinstance(stored, PackedColumn):
            return _decode(stored, self.schema.field(column).type, start, rows)
        return stored.slice(start, rows)

    def _map(self, name: str) -> PackedColumn | pa.ChunkedArray:
        entry = self.entry.columns[self.schema.get_field_index(name)]
        with data_errors(f"read {self._folder / entry.file}"):
            if entry.packing is None:
                return read_plain(self._folder, entry)
            type = from_arrow(self.schema.field(name).type)
            assert type is not None
            return read_packed(self._folder, entry, type, self.entry.rows)


def saved_sources(root: Path) -> dict[str, Source]:
    """A database's tables as rows to load elsewhere."""
    return {entry.name: SavedSource(root.absolute(), entry) for entry in read_manifest(root)}


class SavedTable(Table):
    source: SavedSource

    def __init__(self, root: Path, entry: TableEntry) -> None:
        super().__init__(entry.name, SavedSource(root, entry), entry.segment_rows, layout=entry.layout)
        self.entry = entry

    def _pack_column(self, name: str) -> PackedColumn:
        return self.source.column(name)


def _decode(column: PackedColumn, type: pa.DataType, start: int, rows: int) -> pa.Array:
    def bits_of(planes: slice) -> np.ndarray:
        return codes_of(replace(column, planes=column.planes[planes]), start, start + rows)

    coding, domain = column.coding, column.domain
    if pa.types.is_null(type):
        return pa.nulls(rows)
    if coding.coded:
        codes = codes_of(column, start, start + rows)
        valid = codes != coding.null_code if domain.nullable else None
        if (dictionary := domain.dictionary) is not None:
            indices = pa.array(codes, mask=None if valid is None else ~valid)
            if dictionary.ordered and len(dictionary) <= PIECE_ROWS:
                return pa.DictionaryArray.from_arrays(indices, dictionary.texts, safe=False)
            return dictionary.texts.take(indices).cast(type)
        values = codes + domain.low if coding.listed is None else coding.listed.take(codes, mode="clip")
    else:
        valid = bits_of(slice(-1, None)) != 0 if domain.nullable else None
        words = [bits_of(slice(at, at + 2)) for at in (0, 2)[: 1 + domain.wide]]
        values = np.stack(words, axis=1).ravel().view(np.float64 if domain.floating else np.int64)
    return to_arrow(domain, domain.type, values, valid).cast(type)
