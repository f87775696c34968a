"""A saved database as a session sees it, and the changes that it can make."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from smalti.engine.session import Session
from smalti.engine.storage.appending import Chained, Conformed
from smalti.engine.storage.files import data_errors
from smalti.engine.storage.layout import Layout
from smalti.engine.storage.source import Source
from smalti.errors import DataError, Error
from smalti.saved.folder import TABLES, changing, create_if_missing, sync_table_folder
from smalti.saved.manifest import TableEntry, read_manifest, write_manifest
from smalti.saved.table import SavedTable
from smalti.saved.writing import write_in_order, write_table


class SavedDatabase:
    """The session has the tables as they were on opening, or at this object's latest change.

    A change starts from what is on disk then, so it never undoes another writer's.
    """

    def __init__(self, path: str | os.PathLike[str], session: Session) -> None:
        if not os.fspath(path) or "://" in os.fspath(path):
            raise DataError(f"{os.fspath(path)!r} is not the path of a local folder")
        self.path = Path(os.path.expanduser(path)).absolute()
        self._session = session
        self._tables: dict[str, SavedTable] = {}
        self._turn = threading.Lock()
        self._closed = False
        with data_errors(f"open the database {self.path}"):
            create_if_missing(self.path)
            self._catch_up()

    def put(self, sources: Mapping[str, Source], layouts: Mapping[str, Layout] | None = None) -> None:
        """Add or replace tables, all or none. Those with a layout are saved in its order."""
        named = {name.casefold(): layout for name, layout in (layouts or {}).items()}
        if len(keys := set(map(str.casefold, sources))) < len(sources):
            raise DataError(f"two of {', '.join(sources)} would be the same table; names ignore letter case")
        if strays := named.keys() - keys:
            raise DataError(f"cannot cluster {min(strays)}, since it is not among the tables being saved")
        with self._changing() as entries:
            for name, source in sources.items():
                layout = named.get(name.casefold(), Layout())
                entries[name.casefold()] = self._write(name, source, self._session.segment_rows, layout)
            for key in named:
                entries[key] = self._clustered(key, entries)

    def append(self, sources: Mapping[str, Source]) -> None:
        """All or none. A table is written afresh, since new values may change any column's coding."""
        with self._changing() as entries:
            found = [(*self._find(name), source) for name, source in sources.items()]
            for key, old, source in found:
                rows = Chained(old.source, Conformed(old.name, old.schema, source))
                entries[key] = self._write(old.name, rows, old.segment_rows, old.layout)
            for key, old, _ in found:
                if all(reference.table.casefold() in entries for reference in old.layout.references):
                    entries[key] = self._clustered(key, entries)

    def drop(self, *names: str) -> None:
        with self._changing() as entries:
            for key in {self._find(name)[0] for name in names}:
                del entries[key]

    def close(self) -> None:
        """Let writers remove the files of tables that they have replaced."""
        with self._turn:
            self._closed = True
            for table in self._tables.values():
                table.source.lease.close()
            self._tables = {}

    def _find(self, name: str) -> tuple[str, SavedTable]:
        if (key := str(name).casefold()) not in self._tables:
            raise DataError(f"there is no table {name!r}")
        return key, self._tables[key]

    def _write(self, name: str, source: Source, segment_rows: int, layout: Layout) -> TableEntry:
        return write_table(self.path, name, source, segment_rows, layout, self._session.progress)

    def _clustered(self, key: str, entries: Mapping[str, TableEntry]) -> TableEntry:
        entry = entries[key]
        if not entry.layout.cluster_by:
            return entry
        needed = {key, *(reference.table.casefold() for reference in entry.layout.references)}
        tables = {each: SavedTable(self.path, entries[each]) for each in needed & entries.keys()}
        try:
            order = self._session.cluster_order(tables[key], entry.layout, tables)
        finally:
            while tables:
                tables.popitem()[1].source.lease.close()
        return write_in_order(self.path, entry, order, self._session.progress)

    @contextmanager
    def _changing(self) -> Iterator[dict[str, TableEntry]]:
        """Yields the tables by casefolded name. What that holds at the end becomes the database."""
        with self._turn:
            if self._closed:
                raise Error("the connection is closed")
            with data_errors(f"write to the database {self.path}"), changing(self.path):
                self._catch_up()
                entries = {key: table.entry for key, table in self._tables.items()}
                durable = {entry.folder for entry in entries.values()}
                try:
                    yield entries
                except MemoryError as error:
                    raise DataError(f"not enough memory to write to {self.path}: {error}") from error
                for entry in entries.values():
                    if entry.folder not in durable:
                        sync_table_folder(self.path / TABLES / entry.folder)
                try:
                    write_manifest(self.path, list(entries.values()))
                finally:  # it may have failed only after the change could be seen
                    self._catch_up()

    def _catch_up(self) -> None:
        """Give the session the tables that the manifest names now."""
        known = {table.entry.folder: table for table in self._tables.values()}
        entries, leased = read_manifest(self.path), None
        while entries != leased:  # a writer may remove a table between the reading and the lease
            tables = {
                entry.name.casefold(): known.get(entry.folder) or SavedTable(self.path, entry)
                for entry in entries
            }
            entries, leased = read_manifest(self.path), entries
        if added := [table for table in tables.values() if table.entry.folder not in known]:
            self._session.share_tables(added)
        before, self._tables = self._tables, tables
        for key, table in before.items():
            if key not in tables:
                with suppress(DataError):  # the session's owner may have dropped it already
                    self._session.drop_table(table.name)
            if tables.get(key) is not table:
                table.source.lease.close()
