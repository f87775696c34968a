"""One execution of a plan, and its recording.

The first execution looks at row counts between pipelines, to size buffers and order stages. Tables do not
change while a plan is kept, so those counts hold next time too: the recorded steps are then done again, all
of them, without stopping to look.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.table_scan import SegmentAddresses
from smalti.engine.codegen.writer import HostArray, Program
from smalti.engine.plan.estimates import Estimates
from smalti.engine.runtime.device import Device, Step
from smalti.errors import QueryError
from smalti.operators.targets import Argument, Array, Kernel

INT64 = np.dtype(np.int64)


@dataclass
class Report:
    """A pipeline or a step between pipelines, for `explain`."""

    title: str
    notes: list[str] = field(default_factory=list)
    source: str | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Rendered:
    pipeline: Pipeline
    program: Program
    rows: int
    report: Report


class Replay:
    def __init__(
        self, device: Device, steps: list[tuple[Step, bool]], result: Callable[[], pa.Table]
    ) -> None:
        self._device = device
        self._recorded = steps
        self._steps: list[Step] | None = None
        self._result = result

    def __call__(self) -> pa.Table:
        if self._steps is None:  # not sooner, since most queries are never repeated
            runs = [
                (fusable, [step for step, _ in run])
                for fusable, run in groupby(self._recorded, lambda each: each[1])
            ]
            self._steps = [
                step for fusable, run in runs for step in (self._device.fuse(run) if fusable else run)
            ]
        for step in self._steps:
            step()
        self._device.synchronise()
        return self._result()


class Run:
    """In a `dry` run nothing is launched, and estimates stand in for counts."""

    def __init__(self, device: Device, estimates: Estimates, dry: bool = False, timed: bool = False) -> None:
        self.device = device
        self.tuning = device.tuning
        self.estimates = estimates
        self.dry = dry
        self.repeatable = True  # the counts are the same every time
        self.rounding_varies = False  # floats have been summed, in no fixed order
        self.reports: list[Report] = []
        self.steps: list[tuple[Step, bool]] = []  # each with whether it only queues work on the device
        self._timed = timed
        device.arena.rewind()

    def empty(self, count: int, dtype: np.dtype) -> Array:
        return np.empty(0, dtype) if self.dry else self.device.arena.allocate(count, dtype)

    def zeros(self, count: int, dtype: np.dtype = INT64) -> Array:
        array = self.empty(count, dtype)
        self.clear(array)
        return array

    def clear(self, array: Array) -> None:
        self.step(partial(self.device.clear, array), fusable=True)

    def address(self, array: Array) -> int:
        return 0 if self.dry else self.device.address(array)

    def step(self, step: Step, fusable: bool = False, replayed: Step | None = None) -> None:
        if not self.dry:
            step()
            self.steps.append((replayed or step, fusable))

    def observe(self, array: Array, guess: Sequence[float]) -> list[int]:
        return [int(each) for each in (guess if self.dry else self.device.to_host(array))]

    def checkpoint(self) -> Callable[[], None]:
        """A function that forgets the steps and memory from here on."""
        steps, memory = len(self.steps), self.device.arena.mark()

        def undo() -> None:
            del self.steps[steps:]
            self.device.arena.rewind(memory)

        return undo

    def render(self, pipeline: Pipeline, purpose: str) -> Rendered:
        head, rows = [pipeline.head], pipeline.source_rows
        notes: list[str] = []
        if pipeline.scan:
            head, notes = pipeline.scan.finish(self.tuning, self.device.target.shared_bytes)
            rows = pipeline.scan.row_count
        sections = [pipeline.setup, *head, pipeline.body, pipeline.ending]
        program = pipeline.writer.render(f"{purpose}_{pipeline.name}", sections)
        self.reports.append(Report(program.name, notes + pipeline.notes, program.source))
        return Rendered(pipeline, program, rows, self.reports[-1])

    def launch(
        self, rendered: Rendered, bound: dict[str, Argument], replayed: dict[str, Argument] | None = None
    ) -> None:
        """Run a pipeline with its remaining arguments, of which some may be different when `replayed`."""
        if self.dry:
            return
        pipeline, program = rendered.pipeline, rendered.program
        bound = {pipeline.rows_argument: rendered.rows, **bound}
        if program.failures:
            bound["failure"] = self.zeros(1)
            self.repeatable &= not self.rounding_varies
        work = bound[pipeline.rows_argument] * pipeline.work // max(1, pipeline.source_rows)

        def prepare(values: dict[str, Argument]) -> Step:
            arguments = [
                self._on_device(values.get(name, default)) for name, default in program.arguments.items()
            ]
            shared_bytes = pipeline.scan.shared_bytes if pipeline.scan else 0
            return self.device.target.prepare(program.kernel, arguments, work, shared_bytes)

        first, again = prepare(bound), prepare(bound | replayed) if replayed else None
        with self.timing(rendered.report):
            self.step(first, fusable=True, replayed=again)
        if program.failures and (failure := self.observe(bound["failure"], [0])[0]):
            raise QueryError(program.failures[failure - 1])

    def launch_kernel(self, kernel: Kernel, rows: int, *arguments: Argument) -> None:
        """Run a kernel of the form `f(worker, rows, ...)`."""
        if not self.dry:
            self.step(self.device.target.prepare(kernel, [rows, *arguments], rows), fusable=True)

    @contextmanager
    def timing(self, report: Report) -> Iterator[None]:
        if self._timed:
            self.device.synchronise()
        start = time.perf_counter()
        yield
        if self._timed:
            self.device.synchronise()
            report.seconds = time.perf_counter() - start

    def _on_device(self, argument: Any) -> Argument:
        device = self.device
        if isinstance(argument, SegmentAddresses):
            return device.resident(device.address(device.resident(argument.plane.words)) + argument.offsets)
        return device.resident(argument.array) if isinstance(argument, HostArray) else argument
