"""Ends a pipeline by writing its rows into a `Relation`."""

from collections.abc import Iterable

from smalti.engine.codegen.fields import Field, FieldWriter, Relation
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.writer import HostArray
from smalti.engine.devices.spread import Spread, each
from smalti.engine.plan.expressions import Column
from smalti.engine.runtime.launching import Arguments, Launcher
from smalti.engine.runtime.run import Run
from smalti.operators.targets import Array, address_of
from smalti.operators.targets.intrinsics import claim_row, flush_rows
from smalti.operators.targets.layout import STAGING_ROWS, describe_output


def in_order_of_making(columns: Iterable[Column]) -> list[Column]:
    """Sets have no fixed order, and a kernel's source must have one to be found in the cache."""
    return sorted(set(columns), key=lambda column: column.number)


class Buffering:
    """A pipeline that is ready to write some columns of its rows, and their positions if they have any.

    A few rows that are `for_host` are written straight into its memory.
    """

    def __init__(
        self, run: Run, pipeline: Pipeline, columns: Iterable[Column], for_host: bool = False
    ) -> None:
        self._run, self._pipeline, self._for_host = run, pipeline, for_host
        writer = pipeline.writer
        self._in_order = pipeline.already_in_order
        self._position = None if self._in_order else pipeline.position
        wanted = in_order_of_making([*columns, *([self._position] if self._position else [])])
        values = {column: pipeline.value(column) for column in wanted}
        self._output = writer.argument("output", None)
        if pipeline.complete:
            row = pipeline.value(pipeline.index).code
        else:
            row = writer.fresh("output_row")
            writer.do(f"{row} = {writer.call(claim_row, 'worker', self._output)}")
            with writer.writing(pipeline.ending):
                writer.do(writer.call(flush_rows, "worker", self._output))
        self._writers = {
            column: FieldWriter(writer, column.name, value, row) for column, value in values.items()
        }
        if not values:
            writer.do("pass")
        pipeline.notes.append(f"write {', '.join(column.name for column in wanted) or 'only the row count'}")
        self.launcher = Launcher(run, pipeline, "collect" if for_host else "buffer")

    def fill(
        self,
        bound: Arguments | None = None,
        rows: Spread | None = None,
        share: float | None = None,
        replayed: Arguments | None = None,
    ) -> Relation:
        """Run on the source's first `rows`, of which about `share` get through; again if more do."""
        run, pipeline, bound = self._run, self._pipeline, dict(bound or {})
        counts = rows = rows or self.launcher.rows
        if pipeline.complete:
            fields = self._allocate(rows, self._suits_host(rows), bound)
            self.launcher.launch(bound, replayed, rows)
        else:
            share = pipeline.expected_rows / max(1, pipeline.source_rows) if share is None else share
            spare = run.tuning.spare_rows
            room = each(
                lambda count: min(pipeline.most_rows, int(count * min(4, 1.5 * share)) + spare * (count > 0)),
                rows,
            )
            undo = run.checkpoint()
            counts, fields = self._append(rows, room, share, bound, replayed)
            # With less room, the next runs could write straight to the host.
            again = not pipeline.scan and run.repeatable and run.devices[0].kind == "gpu"
            oversized = again and self._suits_host(counts) and not self._suits_host(room)
            if oversized or any(count > limit for count, limit in zip(counts, room, strict=True)):
                undo()
                counts, fields = self._append(rows, counts, share, bound, replayed)
        keys = tuple(key for key in pipeline.keys if key <= fields.keys())
        relation = Relation(
            counts, fields, pipeline.replicated, self._position, self._in_order, keys=keys
        ).cut(0, counts)
        self.launcher.report.notes.append(f"{'about ' * run.dry}{relation.rows:,} rows")
        return relation

    def _suits_host(self, rows: Spread) -> bool:
        return self._for_host and max(rows) <= 4 * self._run.tuning.spare_rows

    def _allocate(self, rows: Spread, on_host: bool, bound: Arguments) -> dict[Column, Field]:
        empty = self._run.on_host if on_host else self._run.empty_buffer
        return {column: each.allocate(rows, empty, bound) for column, each in self._writers.items()}

    def _append(
        self, rows: Spread, room: Spread, share: float, bound: Arguments, replayed: Arguments | None
    ) -> tuple[Spread, dict[Column, Field]]:
        run = self._run
        allocated = each(lambda device, count: count + STAGING_ROWS * device.threads, run.devices, room)
        fields, counters = self._allocate(allocated, self._suits_host(room), bound), run.zeros(1)

        def describe(counter: Array, capacity: int, length: int, *arrays: Array) -> HostArray:
            columns = [(address_of(array), array.nbytes // length) for array in arrays]
            return HostArray(describe_output(address_of(counter), capacity, columns))

        arrays = [array for field in fields.values() for array in field.arrays]
        bound[self._output] = each(describe, counters, room, allocated, *arrays)
        self.launcher.launch(bound, replayed, rows)
        guess = each(lambda count, limit: [min(limit, count * share + (count > 0))], rows, room)
        return Spread(run.observe(counters, guess)[:, 0].tolist()), fields


def buffer(run: Run, pipeline: Pipeline, columns: Iterable[Column]) -> Relation:
    return Buffering(run, pipeline, [*columns, *pipeline.computed.values()]).fill()


def resume(pipeline: Pipeline, relation: Relation) -> Pipeline:
    """A pipeline that goes on where another was buffered."""
    resumed = Pipeline.over_relation(relation, pipeline.name)
    resumed.computed.update(pipeline.computed)
    return resumed
