"""The Python interface: `connect`, and the database that it returns."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import pyarrow as pa

from smalti.engine.caching.policies import CachePolicy
from smalti.engine.devices.choice import Size
from smalti.engine.result import MemoryUse, Result
from smalti.engine.session import Parameters, Session
from smalti.errors import DataError, QueryError
from smalti.inputs import open_folder, open_table
from smalti.operators.targets.discovery import missing_extra
from smalti.ssb_data.spellings import respell

Answer = TypeVar("Answer")


def connect(
    *,
    devices: str = "auto",
    cache_size: Size = None,
    cache_policy: str | CachePolicy = "semantic",
    join_strategy: str = "auto",
    working_memory: Size = None,
    segment_rows: int = 2**20,
) -> "Database":
    """An empty database in memory. `cache_size` and `working_memory` are budgets for each device."""
    budgets: dict[str, Any] = {"cache_size": cache_size, "working_memory": working_memory}
    choices = {"cache_policy": cache_policy, "join_strategy": join_strategy, "segment_rows": segment_rows}
    return Database(open_session(devices, **budgets, **choices))


def open_session(devices: str = "auto", **options: Any) -> Session:
    session = Session(devices, **options)
    if devices == "auto" and (advice := missing_extra()):
        warnings.warn(f"running on the CPU: {advice}", stacklevel=3)
    return session


class Database:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._respelled: dict[str, str] = {}

    @property
    def tables(self) -> dict[str, pa.Schema]:
        """The schema of each table, by name."""
        return {table.name: table.schema for table in self._session.tables.values()}

    def load(self, name: str, source: object) -> None:
        """Add or replace a table: a file, glob or folder of parts, or an object with `__arrow_c_stream__`."""
        if not isinstance(name, str) or not name:
            raise DataError("load takes a table's name and then its data")
        self._session.add_tables({name: open_table(name, source)})
        self._respelled.clear()

    def load_folder(self, folder: str | os.PathLike[str]) -> None:
        """Add or replace a table for each file or subfolder. If one cannot be read, nothing changes."""
        self._session.add_tables(open_folder(folder))
        self._respelled.clear()

    def sql(self, query: str, parameters: Parameters = None) -> Result:
        """Run a query. `parameters` holds the values of its placeholders."""
        return self._ask(self._session.sql, query, parameters)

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
