"""A connection's tables, and what its workers have been told about them."""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dask.task_spec import TaskRef
from distributed import Future

from smalti.distributed import tasks
from smalti.distributed.shares import Part, SpreadTable
from smalti.distributed.stages import Stored
from smalti.distributed.team import Graph, Team
from smalti.engine.storage.table import Progress, Table


class Catalog:
    def __init__(self, team: Team, progress: Progress | None) -> None:
        self._team, self._progress = team, progress
        self.tables: dict[str, SpreadTable] = {}
        self._recipes: dict[tuple[Part, str], Future] = {}  # by the worker that holds each

    def add(self, tables: Iterable[Table]) -> None:
        """All or none. What is wrong with a file or a cluster order shows here, and not in a query."""
        before, added = dict(self.tables), []
        try:
            for table in sorted(tables, key=lambda table: bool(table.layout.references)):
                added.append(table.name.casefold())
                self.tables[added[-1]] = SpreadTable(table, self.tables)
            if files := [file for name in added for file in self.tables[name].files]:
                self._team.on_each(list(self._team.devices), tasks.check_files, pickle.dumps(files))
            self.load(
                {Stored(name, False): [] for name in added if self.tables[name].table.layout.cluster_by}
            )
        except BaseException:
            self.tables = before
            raise
        if before.keys() & added:
            self.free_unused()

    def drop(self, name: str) -> None:
        del self.tables[name]
        self.free_unused()

    def locate(self, stored: Stored, share: int) -> tuple[Part, TaskRef]:
        table, worker = self.tables[stored.table], self._team.owners[share]
        part = table.whole if stored.whole else table.share(share, len(self._team.owners))
        if (part, worker) not in self._recipes or self._recipes[part, worker].cancelled():
            self._recipes[part, worker] = self._team.hold(worker, table.recipe(part, self.tables))
        return part, TaskRef(self._recipes[part, worker].key)

    def load(self, columns: Mapping[Stored, Sequence[str]], cache: bool = False) -> None:
        """Have the workers pack some columns, and learn their statistics."""
        if not columns:
            return
        graph, keys = Graph(), []
        for share, worker in enumerate(self._team.owners):
            previous: list[TaskRef] = []  # in turn, as a query's stages are
            for stored, names in columns.items():
                (part, recipe), rows = self.locate(stored, share), self.tables[stored.table].table.rows
                arguments = self._team.connection, tuple(part), list(names), rows, cache, recipe
                keys.append(graph.add(worker, tasks.load, *arguments, *previous))
                previous = [TaskRef(keys[-1])]
        self._report(0)
        summaries = self._team.compute(graph, keys)
        self._report(1)
        for number, (stored, names) in enumerate(columns.items()):
            shares = summaries[number :: len(columns)][: 1 if stored.whole else None]
            for place, name in enumerate(names):
                self.tables[stored.table].stand_in.learn(name, [share[place] for share in shares])

    def _report(self, done: int) -> None:
        if self._progress:
            self._progress("Packing on the workers", done, 1)

    def set_pinned(self, forms: Iterable[Stored], columns: list[str], pinned: bool) -> None:
        graph = Graph()
        keys: list[Any] = []
        for stored in forms:
            for share, worker in enumerate(self._team.owners):
                part, recipe = self.locate(stored, share)
                arguments = self._team.connection, tuple(part), columns, pinned, recipe
                keys.append(graph.add(worker, tasks.set_pinned, *arguments))
        self._team.compute(graph, keys)

    def free_unused(self) -> None:
        """Forget the parts that no query would now ask of each worker."""
        owners = self._team.owners
        wanted: dict[str, set[Part]] = {worker: set() for worker in owners}
        for share, worker in enumerate(owners):
            for table in self.tables.values():
                wanted[worker] |= {table.whole, table.share(share, len(owners))}
        self._recipes = {key: held for key, held in self._recipes.items() if key[0] in wanted.get(key[1], ())}
        self._team.keep_only({worker: [(*part,) for part in parts] for worker, parts in wanted.items()})

    def close(self) -> None:
        self.tables.clear()
        self._recipes.clear()
