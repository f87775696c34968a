"""A connection's tables, its device, and the plans that it keeps."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import TypeVar

import pyarrow as pa

from smalti.engine.plan.estimates import Estimates
from smalti.engine.plan.nodes import Query
from smalti.engine.plan.rewrite import optimise
from smalti.engine.result import Result
from smalti.engine.runtime.deliver import deliver
from smalti.engine.runtime.device import open_device
from smalti.engine.runtime.run import Replay, Report, Run
from smalti.engine.sql import bind
from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress, Table
from smalti.errors import DeviceError, Error, QueryError
from smalti.operators.targets.intrinsics import TILE_ROWS

Parameters = Sequence[object] | Mapping[str, object] | None
T = TypeVar("T")

_KEPT_PLANS = 256


@dataclass
class _Plan:
    query: Query
    estimates: Estimates
    replay: Replay | None = None


class Session:
    """Threads may share a session; their queries take turns."""

    def __init__(
        self, devices: str = "auto", segment_rows: int = 2**20, progress: Progress | None = None
    ) -> None:
        if not isinstance(segment_rows, int) or not 0 < segment_rows <= 2**40 or segment_rows % TILE_ROWS:
            raise Error(f"segment_rows must be a positive multiple of {TILE_ROWS}, not {segment_rows!r}")
        self.device = open_device(devices)
        self.tables: dict[str, Table] = {}
        self._segment_rows = segment_rows
        self._progress = progress
        self._plans: OrderedDict[object, _Plan] = OrderedDict()
        self._lock = threading.RLock()
        self._closed = False

    def add_tables(self, sources: Mapping[str, Source]) -> None:
        tables = {
            name.casefold(): Table(name, source, self._segment_rows, self._progress)
            for name, source in sources.items()
        }
        with self._lock:
            self._check_open()
            self.tables.update(tables)
            self._plans.clear()

    def load_columns(self, queries: Iterable[str]) -> None:
        """Pack every column that some queries read, and place it on the device."""

        def load() -> None:
            for text in texts:
                for column, scan in Estimates(bind(text, None, self.tables).root).scans.items():
                    for plane in scan.table.column(column.name).planes:
                        self.device.resident(plane.words)

        texts = list(queries)
        self._on_device(load)

    def sql(self, text: str, parameters: Parameters = None) -> Result:
        start, target = perf_counter(), self.device.target
        compiled = target.kernels_compiled
        table = self._on_device(lambda: self._answer(self._plan(text, parameters)))
        return Result(
            table, self.device.description, perf_counter() - start, target.kernels_compiled - compiled
        )

    def explain(
        self, text: str, parameters: Parameters = None, analyze: bool = False, kernel: bool = False
    ) -> str:
        """The pipelines, in order. Only `analyze` runs them, for their real counts and times."""

        def report() -> list[Report]:
            plan = self._plan(text, parameters)
            if analyze:
                self._answer(plan)  # so that loading and compiling stay out of the times
            run = Run(self.device, plan.estimates, dry=not analyze, timed=analyze)
            deliver(run, plan.query)
            return run.reports

        lines = [f"device: {self.device.description}"]
        for number, each in enumerate(self._on_device(report), 1):
            lines.append(
                f"{number}. {each.title}"
                + ("" if each.seconds is None else f"  [{each.seconds * 1e3:.3f} ms]")
            )
            lines += [f"     {note}" for note in each.notes]
            lines += ["", each.source, ""] if kernel and each.source else []
        return "\n".join(lines)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.tables.clear()
            self._plans.clear()
            self.device.release()

    def _check_open(self) -> None:
        if self._closed:
            raise Error("the connection is closed")

    def _plan(self, text: str, parameters: Parameters) -> _Plan:
        if not isinstance(text, str):
            raise QueryError(f"a query must be a str, not {type(text).__name__}")
        key = text if parameters is None else (text, _identity(parameters))
        plan = self._plans.get(key)
        if plan is None:
            query = bind(text, parameters, self.tables)
            estimates = Estimates(query.root)
            plan = self._plans[key] = _Plan(optimise(query, estimates), estimates)
            if len(self._plans) > _KEPT_PLANS:
                self._plans.popitem(last=False)
        self._plans.move_to_end(key)
        return plan

    def _answer(self, plan: _Plan) -> pa.Table:
        if plan.replay is not None:
            return plan.replay()
        run = Run(self.device, plan.estimates)
        result = deliver(run, plan.query)
        self.device.synchronise()
        table = result()
        if self.device.arena.oversized:
            self._forget_replays()
            self.device.arena.release()
        elif run.repeatable:
            plan.replay = Replay(self.device, run.steps, result)
        return table

    def _forget_replays(self) -> None:
        for plan in self._plans.values():
            plan.replay = None

    def _on_device(self, work: Callable[[], T]) -> T:
        with self._lock, self.device.active():
            self._check_open()
            try:
                return work()
            except MemoryError:
                pass
            # What earlier queries left on the device may be all that is in the way.
            self._free_device()
            try:
                return work()
            except MemoryError as error:
                cause = str(error)
            self._free_device()
            raise DeviceError(f"not enough memory on {self.device.description} for this query: {cause}")

    def _free_device(self) -> None:
        self._forget_replays()
        self.device.release()


def _identity(parameters: Parameters) -> object:
    """Equal only for parameters that bind alike, which 1, 1.0 and True do not."""
    if isinstance(parameters, Mapping):
        return tuple((name, type(value), repr(value)) for name, value in parameters.items())
    if isinstance(parameters, Sequence):
        return type(parameters), tuple((type(value), repr(value)) for value in parameters)
    return object()
