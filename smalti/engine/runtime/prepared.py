"""A plan that a session keeps, with what it has learnt and the recording of its last run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa

from smalti.engine.caching.cache import Segments, total_bytes
from smalti.engine.caching.placement import Placement, Residence
from smalti.engine.devices.device import Device
from smalti.engine.plan.estimates import Estimates
from smalti.engine.plan.nodes import Query
from smalti.engine.plan.rewrite import optimise
from smalti.engine.runtime.deliver import deliver
from smalti.engine.runtime.measuring import Measurements
from smalti.engine.runtime.recording import compile_steps
from smalti.engine.runtime.run import Lessons, OverBudget, Run
from smalti.engine.storage.table import Table

T = TypeVar("T")

_MOST_REBALANCINGS = 2  # for one state of the caches
_WORTH_REPLANNING = 0.02  # a change of this much in the cached share moves segments to or from the CPU


@dataclass(frozen=True)
class Answer:
    table: pa.Table
    measurements: Measurements


class Replay:
    def __init__(self, run: Run, result: Callable[[], pa.Table]) -> None:
        self.run = run
        self._result = result
        self._recording = run.recording()
        self._steps: list[Callable[[], None]] | None = None
        self._residence = Residence(run.placement, [use for part in run.parts for use in part.uses])

    def __call__(self) -> Answer:
        if self._steps is None:  # not sooner, since most queries are never repeated
            self._steps = compile_steps(self.run.devices, self._recording)
        traffic = self._residence.ready()
        for step in self._steps:
            step()
        return Answer(self._result(), self.run.measurements(traffic, replayed=True))


class Prepared:
    def __init__(
        self,
        query: Query,
        tables: Mapping[str, Table],
        devices: list[Device],
        placement: Placement,
        join_strategy: str,
    ) -> None:
        self.estimates = Estimates(query.root, tables)
        self.query = optimise(query, self.estimates)
        self.replay: Replay | None = None
        self._devices, self._placement, self._join_strategy = devices, placement, join_strategy
        self._lessons = Lessons()
        self._beside_cpu = 0 < len(placement.caches) < len(devices)
        self._cpu_hinders = False
        self._rebalancings = 0
        self._version = -1
        self._share_planned_for = 0.0

    def start(self, dry: bool = False) -> Run:
        devices = self._devices[:-1] if self._beside_cpu and not self._cpu_helps() else self._devices
        return Run(devices, self._placement, self.estimates, self._lessons, self._join_strategy, dry)

    def _at_home(self, device: Device) -> Segments:
        """The segments that the query would have a device scan."""
        homes = (
            self._placement.at_home(scan.table, [column.name])
            for column, scan in self.estimates.scans.items()
        )
        return list(dict(pair for home in homes for pair in home[device]).items())

    def _cached_share(self) -> float:
        wanted = [(cache, self._at_home(device)) for device, cache in self._placement.caches.items()]
        missing = sum(total_bytes(cache.missing(own)) for cache, own in wanted)
        return 1 - missing / max(1, sum(total_bytes(own) for _, own in wanted))

    def _cpu_helps(self) -> bool:
        """Whether much would be read from the host. If not, the CPU's copy of each join only costs time."""
        beyond = sum(
            max(0, total_bytes(cache.missing(self._at_home(device))) - cache.slots.free_bytes)
            for device, cache in self._placement.caches.items()
        )
        return beyond > self._devices[0].tuning.hybrid_bytes and not self._cpu_hinders

    def answer(self, make_room: Callable[[], None]) -> tuple[Answer, Run]:
        if self._beside_cpu and self._version != self._placement.version:
            self._version = self._placement.version
            if abs((cached := self._cached_share()) - self._share_planned_for) > _WORTH_REPLANNING:
                self.replay, self._rebalancings, self._share_planned_for = None, 0, cached
        if self.replay:
            run, answer = self.replay.run, self.replay()
        else:
            run, answer = self._run_afresh(make_room)
        if run.hybrid:
            self._learn(run, answer.measurements)
        return answer, run

    def _run_afresh(self, make_room: Callable[[], None]) -> tuple[Run, Answer]:
        run, result = self.run_with(deliver, make_room)
        self.replay = Replay(run, result) if run.repeatable else None
        return run, Answer(result(), run.measurements(run.traffic, replayed=False))

    def run_with(self, delivery: Callable[[Run, Query], T], make_room: Callable[[], None]) -> tuple[Run, T]:
        while True:
            make_room()
            run = self.start()
            try:
                return run, delivery(run, self.query)
            except OverBudget:
                continue
            finally:
                run.synchronise()

    def _learn(self, run: Run, measurements: Measurements) -> None:
        """Move the line between the CPU's segments and the others', or leave out a CPU that hinders."""
        if self._rebalancings > _MOST_REBALANCINGS:
            return
        cpu, uneven, spared = len(run.devices) - 1, False, 0.0
        seconds = {part: measurements.seconds(part) or 0.0 for part in run.parts}
        for node, balance in self._lessons.balances.items():
            scans = [part for part in run.parts if part.scan is node]
            others = max((seconds[part] for part in scans if part.index != cpu), default=0.0)
            spared += balance.link_seconds_spared
            uneven |= balance.learn(sum(seconds[part] for part in scans if part.index == cpu), others)
        self._rebalancings += 1
        if uneven and self._rebalancings <= _MOST_REBALANCINGS:
            self.replay = None
            return
        self._rebalancings = _MOST_REBALANCINGS + 1
        totals = [sum(seconds[part] for part in run.parts if part.index == index) for index in range(cpu + 1)]
        if totals[cpu] / run.tuning.cpu_patience > max(totals[:cpu]) + spared:
            self._cpu_hinders, self.replay = True, None
