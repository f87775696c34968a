"""A connection's tables, its devices, and the plans that it keeps."""

import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from smalti.engine.caching.placement import Placement
from smalti.engine.caching.policies import CachePolicy
from smalti.engine.devices.choice import Size, describe, open_devices
from smalti.engine.devices.device import HOST_BYTES
from smalti.engine.plan.estimates import Estimates
from smalti.engine.plan.nodes import Query
from smalti.engine.result import MemoryUse, Result
from smalti.engine.runtime.cluster_order import cluster_order
from smalti.engine.runtime.deliver import deliver
from smalti.engine.runtime.measuring import describe_part
from smalti.engine.runtime.on_device import deliver_on_device
from smalti.engine.runtime.prepared import Answer, Prepared
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.strategies import STRATEGIES
from smalti.engine.runtime.trace import Trace
from smalti.engine.sql import bind, bind_template
from smalti.engine.sql.template import Template
from smalti.engine.storage.appending import appended
from smalti.engine.storage.clustering import ClusteredTable, zones_of
from smalti.engine.storage.layout import Layout
from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress, Table
from smalti.engine.types import from_arrow
from smalti.engine.variants import Variants
from smalti.errors import DataError, DeviceError, Error, QueryError
from smalti.operators.targets.intrinsics import TILE_ROWS

Parameters = Sequence[object] | Mapping[str, object] | None
T = TypeVar("T")

KEPT_PLANS = 256
_KEPT_HOST_BYTES = HOST_BYTES // 8  # of working memory, between queries
_WORTH_COLLECTING = 2**27  # bytes of working memory


class Session:
    """Threads may share a session; their queries take turns."""

    def __init__(
        self,
        devices: str = "auto",
        segment_rows: int = 2**20,
        progress: Progress | None = None,
        *,
        cache_size: Size = None,
        cache_policy: str | CachePolicy = "semantic",
        join_strategy: str = "auto",
        working_memory: Size = None,
    ) -> None:
        if not isinstance(segment_rows, int) or not 0 < segment_rows <= 2**40 or segment_rows % TILE_ROWS:
            raise Error(f"segment_rows must be a positive multiple of {TILE_ROWS}, not {segment_rows!r}")
        if join_strategy not in STRATEGIES:
            raise Error(f"join_strategy must be one of {', '.join(STRATEGIES)}, not {join_strategy!r}")
        self.devices = open_devices(devices, cache_size, working_memory)
        self.device_kind, self.description = self.devices[0].kind, describe(self.devices)
        self.placement = Placement(self.devices, cache_policy)
        self.tables: dict[str, Table] = {}
        self._targets = list({id(device.target): device.target for device in self.devices}.values())
        self._join_strategy = join_strategy
        self.segment_rows = segment_rows
        self.progress = progress
        self._plans: OrderedDict[object, Prepared] = OrderedDict()
        self._variants = Variants()
        self._lock = threading.RLock()
        self._closed = False

    def add_tables(self, sources: Mapping[str, Source], layouts: Mapping[str, Layout] | None = None) -> None:
        """Add or replace tables, all or none. Those with a layout are put in its order."""
        with self._lock:
            tables = {
                name: Table(name, source, self.segment_rows, self.progress)
                for name, source in sources.items()
            }
            known = self.tables | {name.casefold(): table for name, table in tables.items()}
            for name, layout in (layouts or {}).items():
                if layout.cluster_by:
                    tables[name] = ClusteredTable(
                        tables[name], layout, self.cluster_order(tables[name], layout, known)
                    )
            self.share_tables(tables.values())

    def cluster_order(self, table: Table, layout: Layout, tables: Mapping[str, Table]) -> np.ndarray:
        def order() -> np.ndarray:
            self._free_working_memory()  # the sort may take the whole working budget
            try:
                return cluster_order(self.devices[0], table, layout, tables)
            finally:
                self._free_working_memory()

        return self._exclusively(order)

    def append_rows(self, name: str, source: Source) -> None:
        with self._lock:
            table = self.table(name)
            # Without the dimensions that ordered it, the table goes on in the order that its rows came.
            clustered = all(each.table.casefold() in self.tables for each in table.layout.references)
            self.add_tables(
                {table.name: appended(table.name, table.source, source)},
                {table.name: table.layout} if clustered else None,
            )

    def drop_table(self, name: str) -> None:
        with self._lock:
            del self.tables[self.table(name).name.casefold()]
            self.share_tables([])

    def table(self, name: str) -> Table:
        if (table := self.tables.get(str(name).casefold())) is None:
            raise (
                Error("the connection is closed")
                if self._closed
                else DataError(f"there is no table {name!r}")
            )
        return table

    def share_tables(self, tables: Iterable[Table]) -> None:
        """Add tables that another session may have too, so that they are packed only once."""
        named = {table.name.casefold(): table for table in tables}

        def add() -> None:
            self.tables.update(named)
            self._plans.clear()
            self._variants.clear()
            self._forget_unused_tables()

        self._exclusively(add)

    def load_columns(self, queries: Iterable[str]) -> None:
        """Pack every column that some queries read, and cache those that fit."""

        def load() -> None:
            names: dict[Table, dict[str, None]] = {}
            for text in texts:
                for column, scan in Estimates(bind(text, None, self.tables).root, self.tables).scans.items():
                    names.setdefault(scan.table, {})[column.name] = None
            for table, columns in names.items():
                self._cache_columns(table, list(columns), self.tables)

        texts = list(queries)
        self._exclusively(load)

    def _cache_columns(self, table: Table, columns: Sequence[str], dimensions: Mapping[str, Table]) -> None:
        self.placement.load(table, columns)
        for name in columns if table.layout.cluster_by else ():
            zones_of(table, name, dimensions)

    def set_pinned(self, table_name: str, columns: Sequence[str] | None, pinned: bool) -> None:
        def change() -> None:
            table, names = self._stored_columns(table_name, columns)
            if pinned:
                self.placement.load(table, names, pin=True)
            else:
                self.placement.set_pinned(table, names, False)

        self._exclusively(change)

    def _stored_columns(self, table_name: str, columns: Sequence[str] | None) -> tuple[Table, list[str]]:
        table = self.table(table_name)
        readable = {field.name.casefold(): field.name for field in table.schema if from_arrow(field.type)}
        wanted = list(readable) if columns is None else [columns] if isinstance(columns, str) else columns
        if unknown := [name for name in wanted if str(name).casefold() not in readable]:
            raise DataError(f"{table.name} has no column {unknown[0]!r} that queries can read")
        return table, [readable[name.casefold()] for name in wanted]

    def memory(self) -> dict[str, MemoryUse]:
        with self._lock:
            slots = {device: cache.slots for device, cache in self.placement.caches.items()}
            return {
                device.name: MemoryUse(
                    cache_size=device.cache_bytes,
                    cached=slots[device].used_bytes + slots[device].lent_bytes if device in slots else 0,
                    cache_reserved=slots[device].reserved_bytes if device in slots else 0,
                    working_memory=device.working_bytes,
                    working_reserved=sum(
                        arena.reserved_bytes for arena in device.arenas if arena is not device.spill
                    ),
                    spilled=device.spill.reserved_bytes + device.results.reserved_bytes,
                )
                for device in self.devices
            }

    def sql(self, text: str, parameters: Parameters = None) -> Result:
        start, compiled = perf_counter(), self._kernels_compiled()
        answer = self._exclusively(lambda: self._ask(text, parameters))
        compiled = self._kernels_compiled() - compiled
        return Result(
            answer.table, self.description, perf_counter() - start, compiled, answer.measurements.pipelines
        )

    def sql_to_cupy(self, text: str, parameters: Parameters = None) -> dict[str, Any]:
        return self._exclusively(
            lambda: self._plan(text, parameters).run_with(deliver_on_device, self._make_room)[1]
        )

    def explain(
        self, text: str, parameters: Parameters = None, analyze: bool = False, kernel: bool = False
    ) -> str:
        """The pipelines, in order. Only `analyze` runs them, for their real counts and times."""

        def trace() -> tuple[Answer | None, Run]:
            plan = self._plan(text, parameters)
            if analyze:
                self._answer(plan)  # so that loading and compiling stay out of the times
                return self._answer(plan)
            return None, self._dry_run(plan)

        answer, run = self._exclusively(trace)
        return "\n".join([f"device: {self.description}", *self._explanation(run, answer, kernel)])

    def _dry_run(self, plan: Prepared) -> Run:
        run = plan.start(dry=True)
        deliver(run, plan.query)
        return run

    def _explanation(self, run: Run, answer: Answer | None, kernel: bool) -> list[str]:
        lines = []
        for number, report in enumerate(run.reports, 1):
            parts = [part for part in run.parts if part.report is report]
            measured = [describe_part(answer.measurements.of_part(part)) for part in parts] if answer else []
            lines += [f"{number}. {report.title}", *(f"     {note}" for note in report.notes + measured)]
            lines += ["", report.source, ""] if kernel and report.source else []
        return lines

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self.tables.clear()
                self._plans.clear()
                self._forget_unused_tables()
                self._free_devices()

    def _kernels_compiled(self) -> int:
        return sum([target.kernels_compiled for target in self._targets])

    def _ask(self, text: str, parameters: Parameters) -> Answer:
        key = plan_key(text, parameters)
        if plan := self._plans.get(key):
            self._plans.move_to_end(key)
            return self._answer(plan)[0]
        if answer := self._variants.repeat(key):
            return answer
        _check_unicode(text, parameters)
        if answer := self._variants.answer(key, text, parameters):
            self._limit_host_memory()
            return answer
        template = bind_template(text, parameters, self.tables)
        return self._answer(self._kept(key, lambda: self._prepared(template.query, self.tables)), template)[0]

    def _plan(self, text: str, parameters: Parameters) -> Prepared:
        def prepare() -> Prepared:
            return self._prepared(checked_bind(text, parameters, self.tables), self.tables)

        return self._kept(plan_key(text, parameters), prepare)

    def _prepared(self, query: Query, tables: Mapping[str, Table]) -> Prepared:
        return Prepared(query, tables, self.devices, self.placement, self._join_strategy)

    def _kept(self, key: object, prepare: Callable[[], Prepared]) -> Prepared:
        plan = self._plans.get(key)
        if plan is None:
            plan = self._plans[key] = prepare()
            if len(self._plans) > KEPT_PLANS and self._has_own_tables(self._plans.popitem(last=False)[1]):
                self._forget_unused_tables()
        self._plans.move_to_end(key)
        return plan

    def _has_own_tables(self, plan: Prepared) -> bool:
        """Such as VALUES makes."""
        tables = {scan.table for scan in plan.estimates.scans.values()}
        return any(self.tables.get(table.name.casefold()) is not table for table in tables)

    def _answer(self, plan: Prepared, template: Template | None = None) -> tuple[Answer, Run]:
        answer, run = plan.answer(self._make_room)
        if not answer.measurements.replayed:
            if template and plan.replay and not self._has_own_tables(plan):
                self._variants.learn(template, plan.query, run.trace)
            run.trace = Trace()  # the replay needs none of its pipelines
            self._limit_host_memory()
        return answer, run

    def _limit_host_memory(self) -> None:
        if self._host_working_bytes() > _KEPT_HOST_BYTES:
            self._free_working_memory()

    def _host_working_bytes(self) -> int:
        return sum(
            arena.reserved_bytes
            for device in self.devices
            for arena in device.arenas
            if device.kind == "cpu" or arena is device.spill
        )

    def _make_room(self) -> None:
        if any(arena.fragmented for device in self.devices for arena in device.arenas):
            self._free_working_memory()

    def _forget_unused_tables(self) -> None:
        scanned = {scan.table for plan in self._plans.values() for scan in plan.estimates.scans.values()}
        self.placement.keep_only(scanned.union(self.tables.values()))

    def _exclusively(self, work: Callable[[], T]) -> T:
        with self._lock:
            if self._closed:
                raise Error("the connection is closed")
            for _ in range(2):
                try:
                    return work()
                except MemoryError as error:  # what earlier queries left may be all that is in the way
                    cause = str(error)
                except KeyboardInterrupt:
                    for device in self.devices:
                        device.synchronise()
                    raise
                self._free_devices()
            raise DeviceError(f"not enough memory on {self.description} for this query: {cause}")

    def _free_working_memory(self) -> None:
        for plan in self._plans.values():
            plan.replay = None
        self._variants.clear()
        reserved = sum(arena.reserved_bytes for device in self.devices for arena in device.arenas)
        if reserved > _WORTH_COLLECTING:
            gc.collect()  # pipelines refer to themselves, and to working memory
        for device in self.devices:
            device.synchronise()
            device.release()

    def _free_devices(self) -> None:
        self.placement.empty_caches()
        self._free_working_memory()


def plan_key(text: str, parameters: Parameters) -> object:
    if not isinstance(text, str):
        raise QueryError(f"a query must be a str, not {type(text).__name__}")
    return text if parameters is None else (text, _identity(parameters))


def checked_bind(text: str, parameters: Parameters, tables: Mapping[str, Table]) -> Query:
    _check_unicode(text, parameters)
    return bind(text, parameters, tables)


def _check_unicode(text: str, parameters: Parameters) -> None:
    values = (
        parameters.values()
        if isinstance(parameters, Mapping)
        else parameters
        if isinstance(parameters, Sequence)
        else ()
    )
    try:
        "".join([text, *(value for value in values if isinstance(value, str))]).encode()
    except UnicodeEncodeError as error:
        raise QueryError(f"the query or a parameter is not valid Unicode: {error.reason}") from error


def _identity(parameters: Parameters) -> object:
    """Equal only for parameters that bind alike, which 1, 1.0 and True do not."""
    if isinstance(parameters, Mapping):
        return tuple((name, type(value), repr(value)) for name, value in parameters.items())
    if isinstance(parameters, Sequence):
        return type(parameters), tuple((type(value), repr(value)) for value in parameters)
    return object()
