"""Renders a finished pipeline for each kind of device, shares out its rows, and launches it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from smalti.engine.caching.cache import Entry
from smalti.engine.caching.placement import Use
from smalti.engine.caching.policies import Read
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.scan_form import Form, lay_out
from smalti.engine.codegen.stored import StoredColumns
from smalti.engine.codegen.table_scan import TableScan
from smalti.engine.codegen.tuning import Tuning
from smalti.engine.codegen.writer import HostArray, Program
from smalti.engine.devices.device import Device, Step
from smalti.engine.devices.spread import Spread, each, on_device
from smalti.engine.runtime.assignment import Balance, share_with_cpu
from smalti.engine.runtime.measuring import Part, Report
from smalti.engine.runtime.pruning import TilePruner
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.trace import Launch
from smalti.errors import QueryError, UnsupportedError
from smalti.operators.targets.intrinsics import TICKET_WORDS, TILE_ROWS

Arguments = dict[str, Any]  # by parameter name; each may be a `Spread`

_LINK_SLOWNESS = 40  # a bit from the host takes this many times as long as one from a GPU's own memory
_MOSTLY_CACHED = 0.7
_FETCH_BYTES = 32
_MOST_ARGUMENTS = 4000  # a CUDA kernel takes 32 kB of them


@dataclass(frozen=True)
class _Share:
    """One device's part of a pipeline."""

    program: Program
    form: Form | None
    rows: int
    segments: np.ndarray  # visited, in order
    skipped: int  # of its own segments, never visited


class Launcher:
    def __init__(self, run: Run, pipeline: Pipeline, purpose: str) -> None:
        self.pipeline = pipeline
        self._run = run
        self._pruner = TilePruner(run, pipeline.scan) if pipeline.scan else None
        rendered: dict[str, tuple[Program, Form | None]] = {}
        for device in run.devices:
            if device.kind not in rendered:
                rendered[device.kind] = self._render(device, purpose)
        forms = [rendered[device.kind] for device in run.devices]
        program, form = forms[0]
        notes = pipeline.notes
        if pipeline.scan and form:
            self._shares = self._share_segments(pipeline.scan, forms)
            notes = [
                self._describe_scan(pipeline.scan),
                *([self._pruner.describe()] if self._pruner else []),
                *form.notes,
                *notes,
            ]
        else:
            self._shares = [
                _Share(*form, rows, np.empty(0, int), 0)
                for form, rows in zip(forms, pipeline.counts, strict=True)
            ]
        self.rows = Spread(share.rows for share in self._shares)
        self.report: Report = run.report(program.name, notes, program.source)

    def _render(self, device: Device, purpose: str) -> tuple[Program, Form | None]:
        pipeline, form, ahead = self.pipeline, None, self.pipeline.lookahead
        ahead = ahead if ahead and ahead.slots >= device.tuning.lookahead_slots else None
        if pipeline.scan:
            form = lay_out(
                pipeline.scan,
                self._scan_tuning(device, pipeline.scan),
                device.target.shared_bytes,
                pipeline.scratch_words,
                max(pipeline.counts) * (self._pruner.share if self._pruner else 1),
                ahead.section if ahead else None,
            )
        loops = [form.head, pipeline.body] if form else pipeline.range_loops(ahead)
        sections = [pipeline.setup, *loops, pipeline.ending]
        program = pipeline.writer.render(f"{purpose}_{pipeline.name}", sections)
        if len(program.arguments) > _MOST_ARGUMENTS:
            needed = f"{len(program.arguments):,} columns and constants"
            raise UnsupportedError(
                f"the query is too wide: one step needs {needed}, and {_MOST_ARGUMENTS:,} is the limit"
            )
        return program, form

    def _scan_tuning(self, device: Device, scan: TableScan) -> Tuning:
        """If much must be read from the host, bytes are what matters.

        Fewer warps then keep the link just as busy, and with the whole L1 cache to themselves, they seldom
        have to fetch a tile a second time.
        """
        tuning = device.tuning
        size = sum(
            plane.words.nbytes
            for packed in scan.columns.values()
            for plane in packed.planes_read(tuning.run_rows)
        )
        if device.kind != "gpu" or size * self.pipeline.busiest * _MOSTLY_CACHED <= (device.cache_bytes or 0):
            return tuning
        costs = ("range_cost", "bitmap_cost", "runs_cost", "miss_cost", "turn_cost")
        cheaper = {name: getattr(tuning, name) / _LINK_SLOWNESS for name in costs}
        return replace(tuning, **cheaper, threads=tuning.link_threads, long_rows=2**62)

    def _entries(self, stored: StoredColumns, program: Program) -> dict[str, Entry]:
        return {
            name: self._run.placement.entry(stored.table, column.name, plane)
            for plane, (name, column) in stored.address_tables.items()
            if name in program.arguments
        }

    def _share_segments(self, scan: TableScan, forms: list[tuple[Program, Form | None]]) -> list[_Share]:
        run, table = self._run, scan.table
        owners = self._homes = run.placement.homes(table)
        if run.hybrid and not self.pipeline.replicated:
            program, form = forms[0]
            assert form is not None
            shares = {entry: form.shares[entry.plane] for entry in self._entries(scan, program).values()}
            balance = run.lessons.balances.setdefault(scan.node, Balance.guess(table, run.devices[-1]))
            owners = owners.copy()
            share_with_cpu(
                run.placement, list(run.devices), owners, scan.visited[0] & scan.unpruned[0], shares, balance
            )
        divided = []
        for index, (program, form) in enumerate(forms):
            own = (owners == index) | self.pipeline.replicated
            segments = np.flatnonzero(own & scan.visited[index])
            rows = table.segment_lengths[segments].sum()
            divided.append(_Share(program, form, int(rows), segments, int(own.sum()) - len(segments)))
        return divided

    def _describe_scan(self, scan: TableScan) -> str:
        read = (scan.visited & scan.unpruned).any(axis=0).sum()
        where = " on every device" * (self.pipeline.replicated and len(self._run.devices) > 1)
        table = scan.table
        return f"scan {table.name}{where}: {table.rows:,} rows; {read:,} of {table.segments:,} segments"

    def launch(
        self,
        bound: Arguments,
        replayed: Arguments | None = None,
        rows: Spread | None = None,
        aside: bool = False,
    ) -> None:
        """Run on the source's first `rows`, with the remaining arguments. Some may differ when `replayed`.

        `aside` is as in `Run.launch_kernel`.
        """
        run, rows = self._run, rows or self.rows
        if run.dry:
            return
        start, failures = run.trace.mark(run), self._shares[0].program.failures
        if failures:
            bound = {**bound, "failure": run.zeros(1)}
        tiles: Sequence[np.ndarray | None] = [None] * len(rows)
        work = each(lambda count: int(count * self.pipeline.work_a_row), rows)
        if scan := self.pipeline.scan:
            segments = each(
                lambda device, share: device.upload(share.segments.astype(np.uint32)),
                run.devices,
                Spread(self._shares),
            )
            bound = {**bound, scan.segments: segments}
            if any(scan.tickets in share.program.arguments for share in self._shares):
                bound[scan.tickets] = run.zeros(TICKET_WORDS, np.dtype(np.uint32))
        if scan and scan.tile_list and self._pruner:
            lists, tiles = self._pruner.list_tiles(rows, segments)
            work = Spread(len(own) * TILE_ROWS for own in tiles)
            bound |= dict(zip(scan.tile_list, (*lists, work), strict=True))
        parts = [
            self._part(index, count, tiles[index])
            for index, count in enumerate(rows)
            if count or self._shares[index].skipped
        ]
        uses = [use for part in parts for use in part.uses]
        run.traffic.update(zip(uses, run.placement.prepare(uses), strict=True))

        def steps(values: Arguments) -> Spread:
            return Spread(
                self._prepare(index, count, work[index], values) if work[index] else _nothing
                for index, count in enumerate(rows)
            )

        touches = [*self._shares[0].program.arguments.values(), *bound.values()] if aside else []
        first = steps(bound)
        again = steps(bound | replayed) if replayed else first
        run.measured_step(parts, first, True, again, touches)
        if failures:
            check = partial(_raise_failure, run, bound["failure"], failures)
            check()
            if run.rounding_varies:  # otherwise a replay, with the same values, cannot fail
                run.barrier(replayed=check)
        run.trace.launched(run, start, Launch(self, bound, replayed or {}, aside, parts, again[0], steps))

    def move_to(self, run: Run) -> None:
        """Serve another run of the same kernels. Its spans and keys may leave other segments and tiles."""
        self._run = run
        if scan := self.pipeline.scan:
            scan.find_segments()
            self._shares = self._share_segments(scan, [(share.program, share.form) for share in self._shares])
            self.rows = Spread(share.rows for share in self._shares)
        if self._pruner:
            self._pruner.move_to(run)

    def _part(self, index: int, rows: int, tiles: np.ndarray | None) -> Part:
        run, pipeline, share = self._run, self.pipeline, self._shares[index]
        device, part = run.devices[index], Part(self.report, index, rows)
        if (scan := pipeline.scan) and share.form:
            visited = share.segments[: -(-rows // scan.table.segment_rows)]
            segments, kept = visited, 1.0
            if tiles is not None:
                segments = visited[np.unique(tiles // (scan.table.segment_rows // TILE_ROWS))]
                part.rows = min(rows, len(tiles) * TILE_ROWS)
                kept = part.rows / max(1, scan.table.segment_lengths[segments].sum())
            segments = segments[scan.unpruned[index, segments]]
            part.segments, part.skipped = len(segments), share.skipped + len(visited) - len(segments)
            part.scan = None if pipeline.replicated else scan.node
            shares = {
                entry: share.form.shares[entry.plane] * min(1, kept)
                for entry in self._entries(scan, share.program).values()
            }
            for entry in shares:
                entry.readers = len(run.placement.caches) if pipeline.replicated else 1
            part.uses += _uses(device, shares, segments, Use.READ)
            if run.hybrid and part.scan and device is not run.devices[-1]:
                # The policy must hear of the segments that the CPU took too, or they would never be cached.
                taken = self._shares[-1].segments
                part.uses += _uses(
                    device,
                    shares,
                    taken[(self._homes[taken] == index) & scan.unpruned[index, taken]],
                    Use.WISHED,
                )
        for stored in pipeline.gathers:
            reached = pipeline.expected_rows * rows / max(1, pipeline.source_rows)
            entries = self._entries(stored, share.program).values()
            shares = {entry: reached * _FETCH_BYTES / max(1, entry.plane.words.nbytes) for entry in entries}
            part.uses += _uses(device, shares, np.arange(stored.table.segments), Use.GATHERED)
        return part

    def _prepare(self, index: int, rows: int, work: int, bound: Arguments) -> Step:
        run, pipeline, share = self._run, self.pipeline, self._shares[index]
        device, values = (
            run.devices[index],
            {**share.program.arguments, **bound, pipeline.rows_argument: rows},
        )
        for stored in ([pipeline.scan] if pipeline.scan else []) + pipeline.gathers:
            for name, entry in self._entries(stored, share.program).items():
                values[name] = run.placement.address_table(device, entry)
        arguments = [on_device(values[name], index) for name in share.program.arguments]
        arguments = [
            run.placement.constant(device, value.array) if isinstance(value, HostArray) else value
            for value in arguments
        ]
        shape = share.form.launch_shape if share.form else {"shared_bytes": 4 * pipeline.scratch_words}
        return device.target.prepare(share.program.kernel, arguments, work, **shape)


def _raise_failure(run: Run, flags: Spread, messages: Sequence[str]) -> None:
    if failure := run.observe(flags, [0]).max():
        raise QueryError(messages[failure - 1])


def _nothing() -> None:
    """The step of a device that skips all its segments."""


def _uses(device: Device, shares: dict[Entry, float], segments: np.ndarray, kind: str) -> list[Use]:
    if not shares or not len(segments):
        return []
    reads = [Read(entry.column, segments, share) for entry, share in shares.items()]
    return [Use(device, [(entry, segments) for entry in shares], reads, kind)]
