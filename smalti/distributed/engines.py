"""A connection's engine on one worker. It is only a cache: any task can make it again."""

import ctypes
import gc
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
import pyarrow as pa
from distributed.core import Status

from smalti.distributed.fragments import FragmentSession
from smalti.distributed.shares import Part, Parts
from smalti.engine.storage.table import Table

Described = tuple[Part, bytes]

_LEASE_SECONDS = 2  # between looks at whether the client is still there


class Engine(FragmentSession):
    def __init__(self, name: str, options: bytes) -> None:
        super().__init__(name, **cloudpickle.loads(options))
        self._parts = Parts(self)

    def open(self, described: Described) -> Table:
        with self._lock:
            table = self._parts.open(*described)
            self._list_tables()
            return table

    def _list_tables(self) -> None:
        """Devices keep cached only the segments of tables that are listed."""
        self.tables = {str(part).casefold(): table for part, table in self._parts.tables.items()}

    def open_all(self, parts: Sequence[Described]) -> tuple[list[Table], dict[str, Table]]:
        """Their tables, and the dimensions through which those are clustered."""
        with self._lock:
            stored = [self.open(each) for each in parts]
            return stored, {
                name: each for own in stored for name, each in self._parts.dimensions[own].items()
            }

    def load(self, described: Described, columns: Sequence[str], cache: bool) -> Table:
        """Pack some columns, and if asked, cache those that fit."""

        def load() -> Table:
            table = self.open(described)
            table.pack(columns)
            if cache:
                self._cache_columns(table, columns, self._parts.dimensions[table])
            return table

        return self._exclusively(load)

    def pin(self, described: Described, columns: Sequence[str], pinned: bool) -> None:
        self.open(described)
        self.set_pinned(str(described[0]), columns, pinned)

    def keep_only(self, parts: set[Part]) -> None:
        with self._lock:
            if not self._closed and self._parts.tables.keys() - parts:
                self._parts.keep_only(parts)
                self._list_tables()
                self.share_tables([])

    def close(self) -> None:
        with self._lock:
            self._parts.keep_only(set())
            super().close()
        _return_memory()


def _return_memory() -> None:
    """An idle worker would otherwise keep what it has freed."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


class Tenancy:
    """Lasts while the worker holds the connection's lease, which Dask takes away if the client goes."""

    def __init__(self, worker: Any, lease: str) -> None:
        self._worker, self._lease = worker, lease
        self.turn = threading.Lock()
        self.engine: Engine | None = None
        self.ended = False
        threading.Thread(target=self._watch, name="smalti-lease", daemon=True).start()

    def _watch(self) -> None:
        while not self.ended:
            time.sleep(_LEASE_SECONDS)
            leased = any(str(key).startswith(self._lease) for key in list(self._worker.state.tasks))
            if not leased or self._worker.status is Status.closed:
                self.end()

    def end(self) -> None:
        with self.turn:
            if not self.ended:
                self.ended = True
                del tenancies[self._worker.address, self._lease]
                if self.engine is not None:
                    self.engine.close()
                self.engine = None


tenancies: dict[tuple[str, str], Tenancy] = {}
_registering = threading.Lock()


@contextmanager
def engine_of(worker: Any, lease: str, options: bytes) -> Iterator[Engine]:
    while True:
        with _registering:
            tenancy = tenancies.get((worker.address, lease))
            if tenancy is None:
                tenancy = tenancies[worker.address, lease] = Tenancy(worker, lease)
        with tenancy.turn:
            if not tenancy.ended:
                tenancy.engine = tenancy.engine or Engine(worker.address, options)
                yield tenancy.engine
                return
