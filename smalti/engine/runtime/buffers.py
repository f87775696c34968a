"""Ends a pipeline by writing its rows into a `Relation`."""

from collections.abc import Iterable
from functools import partial

from smalti.engine.codegen.fields import Field, FieldWriter, Relation
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.writer import HostArray
from smalti.engine.plan.expressions import Column
from smalti.engine.runtime.run import Run
from smalti.operators.targets import Argument
from smalti.operators.targets.intrinsics import claim_row, flush_rows
from smalti.operators.targets.layout import STAGING_ROWS, describe_output


def in_order_of_making(columns: Iterable[Column]) -> list[Column]:
    """Sets have no fixed order, and a kernel's source must have one to be found in the cache."""
    return sorted(set(columns), key=lambda column: column.number)


class Buffering:
    """A pipeline that is ready to write some columns of its rows, and their positions if they have any."""

    def __init__(
        self, run: Run, pipeline: Pipeline, columns: Iterable[Column], purpose: str = "buffer"
    ) -> None:
        self._run, self._pipeline = run, pipeline
        writer = pipeline.writer
        self._in_order = pipeline.complete and pipeline.position is pipeline.index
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
        pipeline.notes.append(
            f"write {', '.join(column.name for column in wanted) or 'nothing but the row count'}"
        )
        self.rendered = run.render(pipeline, purpose)

    def fill(self, bound: dict[str, Argument] | None = None, expected: float | None = None) -> Relation:
        """Run the pipeline, a second time with the exact room if the estimate was too small."""
        run, pipeline, bound = self._run, self._pipeline, dict(bound or {})
        expected = pipeline.expected_rows if expected is None else expected
        rows = bound.get(pipeline.rows_argument, self.rendered.rows)
        if pipeline.complete:
            fields = self._allocate(rows, bound)
            run.launch(self.rendered, bound)
        else:
            undo = run.checkpoint()
            room = min(
                pipeline.most_rows, int(min(1.5 * expected, 4 * pipeline.source_rows)) + run.tuning.spare_rows
            )
            rows, fields = self._append(room, expected, bound)
            if rows > room:
                undo()
                rows, fields = self._append(rows, expected, bound)
        self.rendered.report.notes.append(f"{'about ' * run.dry}{rows:,} rows")
        fields = {column: field.rows(0, max(1, rows)) for column, field in fields.items()}
        keys = tuple(key for key in pipeline.keys if key <= fields.keys())
        return Relation(rows, fields, self._position, self._in_order, keys=keys)

    def _allocate(self, rows: int, bound: dict[str, Argument]) -> dict[Column, Field]:
        return {
            column: each.allocate(max(1, rows), self._run.empty, bound)
            for column, each in self._writers.items()
        }

    def _append(
        self, room: int, expected: float, bound: dict[str, Argument]
    ) -> tuple[int, dict[Column, Field]]:
        run = self._run
        allocated = room + STAGING_ROWS * getattr(run.device.target, "threads", 1)
        fields = self._allocate(allocated, bound)
        counter = run.zeros(1)
        arrays = [
            (run.address(array), array.nbytes // allocated)
            for field in fields.values()
            for array in field.arrays
        ]
        bound[self._output] = HostArray(describe_output(run.address(counter), room, arrays))
        run.launch(self.rendered, bound)
        return run.observe(counter, [min(room, max(1, expected))])[0], fields


def buffer(run: Run, pipeline: Pipeline, columns: Iterable[Column]) -> Relation:
    return Buffering(run, pipeline, [*columns, *pipeline.computed.values()]).fill()


def resume(pipeline: Pipeline, relation: Relation) -> Pipeline:
    """A pipeline that goes on where another was buffered."""
    resumed = Pipeline.over_relation(relation)
    resumed.computed.update(pipeline.computed)
    return resumed


def concatenate(run: Run, relations: list[Relation], columns: list[Column]) -> Relation:
    """The rows of relations whose fields have the same domains."""
    rows = sum(relation.rows for relation in relations)
    fields = {
        column: Field.allocate(relations[0].fields[column].domain, max(1, rows), run.empty)
        for column in columns
    }
    start = 0
    for relation in relations:
        for column, field in fields.items():
            pairs = (
                field.rows(start, start + relation.rows).arrays,
                relation.fields[column].rows(0, relation.rows).arrays,
            )
            for destination, source in zip(*pairs, strict=True):
                run.step(partial(run.device.copy, destination, source), fusable=True)
        start += relation.rows
    return Relation(rows, fields)
