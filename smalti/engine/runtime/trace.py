"""Notes what a run's steps owe to the query's literals, and to what the host saw on the way."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.stages import Stage
from smalti.engine.devices.device import Step
from smalti.engine.devices.spread import Spread
from smalti.engine.plan.code_space import Spans
from smalti.engine.plan.expressions import Expression
from smalti.engine.runtime.measuring import Part
from smalti.engine.runtime.recording import Barrier, Work

if TYPE_CHECKING:
    from smalti.engine.runtime.launching import Arguments, Launcher
    from smalti.engine.runtime.run import Run


@dataclass(frozen=True)
class StagedFilter:
    pipeline: Pipeline
    stage: Stage
    terms: list[Expression]
    spans: Spans  # these two as the query had them; the stage's own change
    share: float


@dataclass
class Launch:
    launcher: Launcher
    bound: Arguments
    replayed: Arguments
    aside: bool
    parts: list[Part]
    recorded: Step  # on the first device
    prepare: Callable[[Arguments], Spread]  # other steps in place of that one
    settled: bool = False  # it skipped nothing and looked at nothing, so only its arguments can change


@dataclass(frozen=True)
class Check:
    """A look at some arrays. The later steps give the right answer whenever what it sees `fits`."""

    arrays: Spread
    fits: Callable[[np.ndarray], bool]
    steps: list[Work | Barrier] = field(default_factory=list)  # that fill the arrays, and are not recorded
    count: int | None = None  # the first integer seen, if the best plan depends on it


@dataclass
class Trace:
    filters: list[StagedFilter] = field(default_factory=list)
    row_filters: list[Expression] = field(default_factory=list)  # the terms that no stage took
    events: list[tuple[int, int, Launch | Check]] = field(
        default_factory=list
    )  # after their recorded steps' range
    looks: int = 0  # at a device's memory, outside the events. Each ties the run to its literals.
    groups: Callable[[], Pipeline] | None = None  # starts a pipeline over the latest aggregate's groups
    head: Head | None = None
    resumed: Pipeline | None = None  # if another run's head has been done, the pipeline over its groups

    @property
    def launches(self) -> list[Launch]:
        return [event for _, _, event in self.events if isinstance(event, Launch)]

    def mark(self, run: Run) -> tuple[int, int]:
        return len(run.recorded), self.looks

    def launched(self, run: Run, mark: tuple[int, int], launch: Launch) -> None:
        (start, looks), scan = mark, launch.launcher.pipeline.scan
        launch.settled = (
            looks == self.looks
            and any(each.step is launch.recorded for each in run.recorded[start:])
            and (not scan or bool(scan.visited.all() and scan.unpruned.all()))
        )
        self.events.append((start, len(run.recorded), launch))
        self.looks = looks

    def checked(self, run: Run, check: Check) -> None:
        self.events.append((len(run.recorded), len(run.recorded), check))
        self.looks -= 1

    def end_head(self, run: Run) -> None:
        """The query's last aggregate has its groups. Keep the way there, if it can serve other literals."""
        launched = {launch.launcher.pipeline for launch in self.launches}
        if (
            self.groups
            and self.filters
            and not self.looks
            and len(run.devices) == 1
            and all(isinstance(each, Work) and each.queued for each in run.recorded)
            and all(each.pipeline in launched for each in self.filters)
        ):
            self.head = Head(run, self.groups)


class Head:
    """A run as it was when its last aggregate had its groups."""

    def __init__(self, run: Run, groups: Callable[[], Pipeline]) -> None:
        self.groups = groups
        self.run, self.trace = _forked(run), _forked(run.trace)
        self._marks = [(arena, arena.mark()) for arena in run.devices[0].arenas]

    def resume(self) -> Run:
        """A run that has the head's memory, and none of its steps yet."""
        for arena, mark in self._marks:
            arena.rewind(mark)
        run = _forked(self.run)
        run.trace, run.recorded, run.parts, run.traffic = Trace(), [], [], {}
        run.restart_clocks()
        run.placement.begin_query()
        return run


def _forked(original: Any) -> Any:
    fork = copy(original)
    vars(fork).update({name: copy(own) for name, own in vars(fork).items() if type(own) in (list, dict)})
    return fork
