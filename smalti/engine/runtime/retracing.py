"""Does a recorded run's steps again with other literals in its filters, instead of planning and writing them.

Such a literal reaches a kernel only as the arguments of a stage, and through the segments and tiles that are
skipped. The steps up to the query's last aggregate are launched with new arguments, and stop wherever the
first run looked at a count, to check that the kernels still suit it. What follows the aggregate depends on
the number of groups, and is run as usual.
"""

from dataclasses import replace
from itertools import takewhile

from smalti.engine.caching.placement import Residence
from smalti.engine.codegen.pipeline import Pipeline, stage_arguments
from smalti.engine.plan.code_space import Spans, segments_within, share_within
from smalti.engine.plan.expressions import literals_in, transform
from smalti.engine.plan.nodes import Filter, Query, all_nodes, rows_scanned
from smalti.engine.runtime.deliver import deliver
from smalti.engine.runtime.launching import Arguments
from smalti.engine.runtime.measuring import Part
from smalti.engine.runtime.prepared import Answer, Replay
from smalti.engine.runtime.recording import Barrier, Work, side_by_side
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.trace import Check, Launch, StagedFilter, Trace
from smalti.engine.sql.plans import expressions_of
from smalti.engine.sql.template import Changes
from smalti.engine.storage.packed import PackedColumn

Steps = list[Work | Barrier]

# A filter that keeps this many times more or fewer rows than before may want another order of stages...
_TOLERANCE = 2
_NOISE_ROWS = 16
# ...unless the whole scan is quicker than planning it.
_QUICK_ROWS = {"cpu": 2**23, "gpu": 2**26}


class Retracer:
    def __init__(self, query: Query, trace: Trace) -> None:
        assert trace.head is not None
        self._query, self._head, self._trace = query, trace.head, trace.head.trace
        self._quick = rows_scanned(query.root) <= _QUICK_ROWS[self._head.run.devices[0].kind]
        self._launches = self._trace.launches
        self._borrowings: dict[int, tuple[list[Part], Residence]] = {}
        self._literals = [{id(each) for each in literals_in(*own.terms)} for own in self._trace.filters]
        nodes = [node for node in all_nodes(query.root) if not isinstance(node, Filter)]
        others = [*(each for node in nodes for each in expressions_of(node)), *trace.row_filters]
        fixed = literals_in(*others, *(value for _, value in query.outputs))
        self.free = set[int]().union(*self._literals) - set(map(id, fixed))  # the ids of literals

    def answer(self, changes: Changes) -> tuple[Answer, Replay] | None:
        """None if the recorded steps do not suit the new literals."""
        arguments: dict[Pipeline, Arguments] = {}
        skipping = set()
        for staged, literals in zip(self._trace.filters, self._literals, strict=True):
            stage, spans = staged.stage, staged.spans
            if not literals.isdisjoint(changes):
                packed = self._head.run.estimates.packed(stage.column)
                if not packed or (new := self._new_spans(staged, packed, changes)) is None:
                    return None
                spans, values = new, stage_arguments(packed, new, bool(stage.bitmap))
                arguments.setdefault(staged.pipeline, {}).update(zip(stage.parameters, values, strict=True))
                if not segments_within(packed, spans).all():
                    skipping.add(staged.pipeline)
            assert stage.spans is not None
            stage.spans[:] = spans  # in place, for the scan that skips segments by them
        settled = takewhile(lambda own: own.settled and own.launcher.pipeline not in skipping, self._launches)
        run = self._head.resume()
        try:
            if not self._do_head(run, arguments, len(list(settled))):
                return None
            run.trace.resumed = self._head.groups()
            result = deliver(run, self._query)
        finally:
            run.trace = Trace()
            run.synchronise()
        return Answer(result(), run.measurements(run.traffic, replayed=False)), Replay(run, result)

    def _new_spans(self, staged: StagedFilter, packed: PackedColumn, changes: Changes) -> Spans | None:
        terms = [transform(term, lambda part: changes.get(id(part))) for term in staged.terms]
        allowed, others = self._head.run.estimates.in_code_space(terms)
        if others or (len(spans := allowed[staged.stage.column]) > 1 and not staged.stage.bitmap):
            return None
        alike = self._quick or _alike(share_within(packed, spans) * packed.rows, staged.share * packed.rows)
        return spans if alike else None

    def _borrow(self, run: Run, launches: int) -> None:
        """Take over the measurements of the first launches, and bring in what they read."""
        if launches not in self._borrowings:
            # Only the clocks that a replay reads are recorded.
            parts = [
                replace(part, start=part.replay_start)
                for own in self._launches[:launches]
                for part in own.parts
            ]
            uses = [use for part in parts for use in part.uses]
            self._borrowings[launches] = parts, Residence(run.placement, uses)
        parts, residence = self._borrowings[launches]
        run.parts += parts
        run.traffic |= residence.ready()

    def _do_head(self, run: Run, arguments: dict[Pipeline, Arguments], settled: int) -> bool:
        """The first launches are `settled`, and keep their steps. The others are made anew."""
        self._borrow(run, settled)
        recorded, due, done = self._head.run.recorded, run.recording(), 0
        for start, stop, event in self._trace.events:
            run.recorded += recorded[done:start]
            due, done = due + recorded[done:start], stop
            if isinstance(event, Check):
                _do([*due, *event.steps])
                due, seen = [], run.observe(event.arrays, [])
                if not event.fits(seen) or not (
                    self._quick or event.count is None or _alike(seen[0, 0], event.count)
                ):
                    return False
            elif (settled := settled - 1) >= 0:
                now, later = _with_arguments(
                    recorded[start:stop], event, arguments.get(event.launcher.pipeline)
                )
                due += now
                run.recorded += later
            else:
                _do(due)
                due, bound = [], event.bound | arguments.get(event.launcher.pipeline, {})
                event.launcher.move_to(run)
                event.launcher.launch(bound, event.replayed, aside=event.aside)
        run.recorded += recorded[done:]
        _do([*due, *recorded[done:]])
        return True


def _alike(rows: float, before: float) -> bool:
    return max(rows, before) <= _TOLERANCE * min(rows, before) + _NOISE_ROWS


def _with_arguments(steps: Steps, launch: Launch, changed: Arguments | None) -> tuple[Steps, Steps]:
    """A launch's steps for now, and for replays."""

    def given(arguments: Arguments) -> Steps:
        step = launch.prepare(launch.bound | (changed or {}) | arguments)[0]
        return [replace(each, step=step) if each.step is launch.recorded else each for each in steps]

    now = given({}) if changed or launch.replayed else steps
    return now, given(launch.replayed) if launch.replayed else now


def _do(steps: Steps) -> None:
    if work := [each for each in steps if isinstance(each, Work)]:
        side_by_side(work)()
