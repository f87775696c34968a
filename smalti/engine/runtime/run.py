"""One execution of a plan on some devices: its memory, and the steps that it records."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from smalti.engine.caching.placement import Placement, Traffic, Use
from smalti.engine.devices.arena import Arena
from smalti.engine.devices.device import Device, Step, host_view
from smalti.engine.devices.spread import Spread, each, on_device
from smalti.engine.plan.estimates import Estimates
from smalti.engine.plan.nodes import Node
from smalti.engine.runtime.assignment import Balance
from smalti.engine.runtime.measuring import CLOCK_SLOTS, Measurements, Part, Report
from smalti.engine.runtime.recording import Barrier, Work, side_by_side
from smalti.engine.runtime.trace import Trace
from smalti.operators.targets import Array, Kernel
from smalti.operators.targets.block_intrinsics import MOST_TILE_COUNTERS

INT64 = np.dtype(np.int64)
_SMALL_ZEROED_BYTES = 2**19


@dataclass
class Lessons:
    """What earlier runs of a plan have shown."""

    passes: dict[Node, int] = field(default_factory=dict)  # for operators whose tables did not fit at once
    balances: dict[Node, Balance] = field(default_factory=dict)


class OverBudget(Exception):
    """An operator's tables do not fit. The query starts again, with that operator in more passes."""


class Run:
    """In a `dry` run nothing is launched, and estimates stand in for counts."""

    def __init__(
        self,
        devices: list[Device],
        placement: Placement,
        estimates: Estimates,
        lessons: Lessons,
        join_strategy: str,
        dry: bool = False,
    ) -> None:
        self.devices = Spread(devices)
        self.placement = placement
        self.estimates = estimates
        self.lessons = lessons
        self.join_strategy = join_strategy
        self.dry = dry
        self.tuning = devices[0].tuning
        self.hybrid = len(devices) > 1 and devices[-1].cache_bytes is None
        self.most_passes = MOST_TILE_COUNTERS // len(devices)
        self.repeatable = True  # the counts are the same every time
        self.rounding_varies = False  # floats have been summed, in no fixed order
        self.reports: list[Report] = []
        self.parts: list[Part] = []
        self.traffic: dict[Use, Traffic] = {}
        self.recorded: list[Work | Barrier] = []
        self.trace = Trace()
        self._splittable: Node | None = None
        self._in_pass = False
        self._kept: list[object] = []
        self._slots_used = [0] * len(devices)
        self._last_stamps: list[int | None] = [None] * len(devices)
        for device in devices:
            for arena in device.arenas:
                arena.rewind()
        self._clocks = self.on_host(CLOCK_SLOTS + 1, INT64)
        self._clock_views = [] if dry else [host_view(clock)[:CLOCK_SLOTS] for clock in self._clocks]
        placement.begin_query()

    def everywhere(self, value: Any) -> Spread:
        return Spread(on_device(value, index) for index in range(len(self.devices)))

    def only_first(self, rows: int) -> Spread:
        return Spread(rows * (index == 0) for index in range(len(self.devices)))

    # Memory

    def empty(self, count: int | Spread, dtype: np.dtype) -> Spread:
        """For a table that is read at random."""
        return each(
            lambda device, size: self._allocate(device, device.tables, size, dtype), self.devices, count
        )

    def empty_buffer(self, count: int | Spread, dtype: np.dtype) -> Spread:
        """For rows that are read in turn, and so may as well overflow into the host's memory."""
        if self._in_pass:
            return self.empty(count, dtype)
        return each(
            lambda device, size: self._allocate(device, device.buffers, size, dtype), self.devices, count
        )

    def on_host(self, count: int | Spread, dtype: np.dtype) -> Spread:
        return each(
            lambda device, size: self._allocate(device, device.spill, size, dtype), self.devices, count
        )

    def _allocate(self, device: Device, arena: Arena, count: int, dtype: np.dtype) -> Array:
        if self.dry:
            return np.empty(0, dtype)
        array = arena.allocate(count, dtype)
        node = self._splittable
        if (
            array is None
            and arena is device.tables
            and node
            and (passes := self.passes(node)) < self.most_passes
        ):
            self.lessons.passes[node] = min(
                self.most_passes, passes * max(4, -(-3 * count * dtype.itemsize // arena.limit))
            )
            raise OverBudget
        if array is None and (array := device.spill.allocate(count, dtype)) is None:
            raise MemoryError(
                f"{count * dtype.itemsize / 1e9:,.1f} GB more are needed than the host can give"
            )
        return array

    def zeros(self, count: int | Spread, dtype: np.dtype = INT64) -> Spread:
        """Small arrays lie together, so that a replay clears them all at once."""
        small = not self.dry and max(self.everywhere(count)) * dtype.itemsize <= _SMALL_ZEROED_BYTES
        arrays = each(
            lambda device, size: device.zeroed.allocate(size, dtype) if small else None, self.devices, count
        )
        if any(array is None for array in arrays):
            arrays = self.empty(count, dtype)
            self.clear(arrays)
        else:
            self._do(self._clearing(arrays), queued=True)
        return arrays

    def _clearing(self, arrays: Spread) -> Spread:
        return each(lambda device, array: partial(device.clear, array), self.devices, arrays)

    def clear(self, arrays: Spread) -> None:
        self.step(self._clearing(arrays), queued=True, touches=[arrays])

    def constant(self, host: np.ndarray) -> Spread:
        return self.everywhere(host) if self.dry else each(self.placement.constant, self.devices, host)

    def keep_alive(self, arrays: object) -> None:
        """For arrays that recorded kernels know only by their addresses."""
        self._kept.append(arrays)

    def passes(self, node: Node) -> int:
        return self.lessons.passes.get(node, self.tuning.least_passes)

    @contextmanager
    def splittable(self, node: Node | None, in_pass: bool = False) -> Iterator[None]:
        """Tables made in here belong to an operator that can work in passes. A pass keeps nothing."""
        before = self._splittable, self._in_pass
        self._splittable, self._in_pass = node, in_pass
        try:
            yield
        finally:
            self._splittable, self._in_pass = before

    def table_mark(self) -> Callable[[], None]:
        """A function that frees the tables made from here on. Steps on one device never overlap."""
        marks = [device.tables.mark() for device in self.devices]

        def free() -> None:
            for device, mark in zip(self.devices, marks, strict=True):
                device.tables.rewind(mark)

        return free

    def checkpoint(self) -> Callable[[], None]:
        """A function that forgets the steps and memory from here on."""
        arenas = [arena for device in self.devices for arena in (device.tables, device.buffers, device.spill)]
        marks = [arena.mark() for arena in arenas]
        steps, parts, stamps = len(self.recorded), len(self.parts), list(self._last_stamps)

        def undo() -> None:
            del self.recorded[steps:], self.parts[parts:]
            self._last_stamps = list(stamps)
            for arena, mark in zip(arenas, marks, strict=True):
                arena.rewind(mark)

        return undo

    # Steps

    def _work(self, steps: Spread, queued: bool, touches: Sequence[Any] = ()) -> list[Work]:
        return [
            Work(device, step, queued, self._arrays(touches, index))
            for index, (device, step) in enumerate(zip(self.devices, steps, strict=True))
            if step
        ]

    def _arrays(self, arguments: Sequence[Any], index: int) -> list[Array]:
        own = (on_device(argument, index) for argument in arguments)
        return [argument for argument in own if getattr(argument, "ndim", 0)]

    def _do(self, steps: Spread, queued: bool) -> None:
        if not self.dry and (work := self._work(steps, queued)):
            side_by_side(work)()

    def step(self, steps: Spread, queued: bool = False, touches: Sequence[Any] = ()) -> None:
        """Do and record a step, or None, on each device.

        If it `touches` only the arrays among some arguments, a replay may do it beside other steps.
        """
        self._do(steps, queued)
        self.recorded += self._work(steps, queued, touches)

    def barrier(self, step: Step | None = None, replayed: Step | None = None) -> None:
        """Wait for every device, and then take a step on the host."""
        self.recorded.append(Barrier(replayed or step))
        self.restart_clocks()
        if not self.dry:
            self.synchronise()
            if step:
                step()

    def synchronise(self) -> None:
        for device in self.devices:
            device.synchronise()

    def launch_kernel(
        self,
        kernel: Kernel,
        rows: int | Spread,
        *arguments: Any,
        shared_bytes: int = 0,
        weight: int = 1,
        aside: bool = False,
    ) -> None:
        """Run a kernel of the form `f(worker, rows, ...)`, for which each row is `weight` rows' work.

        One that finds no array through an address in another may run `aside`, while other steps do.
        """

        def prepare(device: Device, count: int, *values: Any) -> Step | None:
            return (
                device.target.prepare(kernel, [count, *values], count * weight, shared_bytes)
                if count
                else None
            )

        if not self.dry:
            self.step(
                each(prepare, self.devices, rows, *arguments), queued=True, touches=arguments if aside else ()
            )

    def observe(self, arrays: Spread, guess: Sequence[float] | Spread) -> np.ndarray:
        """The integers in each device's array, a row for each."""
        self.trace.looks += 1
        if self.dry:
            return np.array(self.everywhere(guess), np.int64)
        return np.array(
            [device.to_host(array) for device, array in zip(self.devices, arrays, strict=True)], np.int64
        )

    def recording(self) -> list[Work | Barrier]:
        clears = [
            Work(device, partial(device.clear, part), True)
            for device in self.devices
            for part in device.zeroed.used_parts()
        ]
        return [*clears, *self.recorded]

    # Measurements

    def report(self, title: str, notes: Sequence[str] = (), source: str | None = None) -> Report:
        self.reports.append(Report(title, list(notes), source))
        return self.reports[-1]

    def restart_clocks(self) -> None:
        """The next part does not start when the last one ended."""
        self._last_stamps = [None] * len(self.devices)

    def measured_step(
        self,
        parts: list[Part],
        steps: Spread,
        queued: bool,
        replayed: Spread | None = None,
        touches: Sequence[Any] = (),
    ) -> None:
        """Like `step`, with a reading of the device's clock before and after each part."""
        first: list[Work] = []
        for part in parts:
            index = part.index
            arrays = self._arrays(touches, index)
            last = None if arrays else self._last_stamps[index]
            part.start, part.end = self._slots_used[index], self._slots_used[index] + 1
            part.replay_start = part.start if last is None else last
            self._slots_used[index], self._last_stamps[index] = part.end + 1, None if arrays else part.end
            if self.dry:
                continue
            device = self.devices[index]
            start, end = (self._stamp(index, slot, arrays) for slot in (part.start, part.end))
            first += [start, Work(device, steps[index], queued), end]
            self.recorded += [
                *[start] * (last is None),
                Work(device, (replayed or steps)[index], queued, arrays),
                end,
            ]
        self.parts += parts
        if first:
            side_by_side(first)()

    def _stamp(self, index: int, slot: int, touches: Sequence[Array]) -> Work:
        slot = min(slot, CLOCK_SLOTS)  # one spare slot takes what no longer fits
        return Work(
            self.devices[index],
            self.devices[index].stamp(self._clocks[index][slot : slot + 1]),
            True,
            touches,
        )

    def measurements(self, traffic: dict[Use, Traffic], replayed: bool) -> Measurements:
        clocks = [
            clock[:used].copy() for clock, used in zip(self._clock_views, self._slots_used, strict=False)
        ]
        return Measurements([device.name for device in self.devices], self.parts, traffic, clocks, replayed)
