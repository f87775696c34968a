"""The Python interface: `connect`, and the database that it returns."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import pyarrow as pa

from smalti.distributed.connecting import open_cluster_session
from smalti.engine.caching.policies import CachePolicy
from smalti.engine.devices.choice import Size
from smalti.engine.result import MemoryUse, Result
from smalti.engine.session import Parameters, Session
from smalti.engine.storage.delimited.options import TextOptions
from smalti.engine.storage.source import Source
from smalti.errors import DataError, QueryError
from smalti.inputs import local_path, open_folder, open_paths, open_table
from smalti.layouts import ClusterBy, References, choose_layouts
from smalti.operators.targets.discovery import missing_extra
from smalti.saved import SavedDatabase, is_database
from smalti.ssb_data.spellings import respell

Answer = TypeVar("Answer")


def connect(
    path: str | os.PathLike[str] | None = None,
    *,
    devices: str = "auto",
    cache_size: Size = None,
    cache_policy: str | CachePolicy = "semantic",
    join_strategy: str = "auto",
    working_memory: Size = None,
    segment_rows: int = 2**20,
    client: Any = None,
) -> "Database":
    """The database saved at `path`, which is created if it is missing, or else an empty one in memory.

    `cache_size` and `working_memory` are budgets for each device. With a `dask.distributed.Client`, the
    tables are read and queried by its workers, and the other options are for each of them.
    """
    budgets: dict[str, Any] = {"cache_size": cache_size, "working_memory": working_memory}
    choices: dict[str, Any] = {"cache_policy": cache_policy, "join_strategy": join_strategy}
    return Database(open_session(devices, client, segment_rows=segment_rows, **budgets, **choices), path)


def open_session(
    devices: str = "auto", client: Any = None, scheduler: str | None = None, **options: Any
) -> Session:
    if client is not None or scheduler is not None:
        return open_cluster_session(client, scheduler, devices, **options)
    session = Session(devices, **options)
    if devices == "auto" and (advice := missing_extra()):
        warnings.warn(f"running on the CPU: {advice}", stacklevel=3)
    return session


@contextmanager
def open_for_reading(
    session: Session, paths: Sequence[Path], options: TextOptions
) -> Iterator[dict[str, Source]]:
    """Give the session the tables of the saved databases among `paths`, and yield those of the rest."""
    saved = [path for path in map(local_path, paths) if is_database(path)]
    with ExitStack() as opened:
        sources = open_paths([path for path in paths if local_path(path) not in saved], options)
        for path in saved:
            taken, before = {*session.tables, *map(str.casefold, sources)}, dict(session.tables)
            opened.enter_context(closing(SavedDatabase(path, session)))
            if repeated := [name for name in taken if session.tables.get(name) is not before.get(name)]:
                raise DataError(f"{path} holds a second table named {min(repeated)}")
        yield sources


class Database:
    def __init__(self, session: Session, path: str | os.PathLike[str] | None = None) -> None:
        self._session = session
        self._respelled: dict[str, str] = {}
        try:
            self._saved = None if path is None else SavedDatabase(local_path(path), session)
        except BaseException:
            session.close()
            raise

    @property
    def tables(self) -> dict[str, pa.Schema]:
        """The schema of each table, by name."""
        return {table.name: table.schema for table in self._session.tables.values()}

    def row_count(self, table: str) -> int:
        return self._session.table(table).rows

    def load(
        self,
        name: str,
        source: object,
        cluster_by: ClusterBy = None,
        references: References = None,
        **reading: Any,
    ) -> None:
        """Add or replace a table: a file, glob or folder of parts, or an object with `__arrow_c_stream__`.

        `reading` takes the fields of `TextOptions`, such as `encoding` and `date_order`.
        """
        self.load_sources({name: _open_named(name, source, reading)}, cluster_by, references)

    def load_folder(
        self,
        folder: str | os.PathLike[str],
        cluster_by: ClusterBy | Mapping[str | None, ClusterBy] = None,
        references: References = None,
        **reading: Any,
    ) -> None:
        """Add or replace a table for each file or subfolder. If one cannot be read, nothing changes.

        `cluster_by` is the largest table's order, or a dictionary of tables' orders.
        """
        self.load_sources(open_folder(folder, TextOptions.of(reading)), cluster_by, references)

    def load_sources(
        self,
        sources: Mapping[str, Source],
        cluster_by: ClusterBy | Mapping[str | None, ClusterBy] = None,
        references: References = None,
    ) -> None:
        """Add or replace tables that are open already, all or none."""
        layouts = choose_layouts(sources, cluster_by, references, self.tables)
        (self._saved.put if self._saved else self._session.add_tables)(sources, layouts)
        self._respelled.clear()

    def append(self, name: str, source: object, **reading: Any) -> None:
        """Add rows to a table. They must have its columns, in any order."""
        table = self._session.table(name)
        self.append_sources({name: _open_named(name, source, reading, table.schema)})

    def append_sources(self, sources: Mapping[str, Source]) -> None:
        """Add rows that are open already. A saved database takes all or none."""
        if self._saved:
            self._saved.append(sources)
        else:
            for name, rows in sources.items():
                self._session.append_rows(name, rows)

    def drop(self, name: str) -> None:
        (self._saved.drop if self._saved else self._session.drop_table)(name)
        self._respelled.clear()

    def sql(self, query: str, parameters: Parameters = None) -> Result:
        """Run a query. `parameters` holds the values of its placeholders."""
        return self._ask(self._session.sql, query, parameters)

    def sql_to_cupy(self, query: str, parameters: Parameters = None) -> dict[str, Any]:
        """Run a query, and leave each column of its result on the GPU as a CuPy array."""
        return self._ask(self._session.sql_to_cupy, query, parameters)

    def explain(
        self, query: str, parameters: Parameters = None, *, analyze: bool = False, kernel: bool = False
    ) -> str:
        """The query's plan. `analyze` runs it and adds measurements; `kernel` adds the generated code."""
        return self._ask(self._session.explain, query, parameters, analyze, kernel)

    def pin(self, table: str, columns: Sequence[str] | None = None) -> None:
        """Bring columns, or all of a table's, into the devices' caches and keep them there."""
        self._session.set_pinned(table, columns, True)

    def unpin(self, table: str, columns: Sequence[str] | None = None) -> None:
        self._session.set_pinned(table, columns, False)

    def memory(self) -> dict[str, MemoryUse]:
        """Each device's budgets, and how much of them it has taken."""
        return self._session.memory()

    def close(self) -> None:
        """Free the tables and the device's memory."""
        if self._saved:
            self._saved.close()
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, method: Callable[..., Answer], query: str, *arguments: Any) -> Answer:
        """Only a query that fails as written is tried with SSB's other spellings."""
        if not isinstance(query, str):
            return method(query, *arguments)  # which refuses it
        try:
            return method(self._respelled.get(query, query), *arguments)
        except QueryError:
            respelled = respell(query, self.tables)
            if respelled == self._respelled.get(query, query):
                raise
        self._respelled[query] = respelled
        return method(respelled, *arguments)


def _open_named(
    name: str, source: object, reading: Mapping[str, Any], like: pa.Schema | None = None
) -> Source:
    if not isinstance(name, str) or not name:
        raise DataError("load takes a table's name and then its data")
    return open_table(name, source, TextOptions.of(reading).appending_to([like] if like else []))
