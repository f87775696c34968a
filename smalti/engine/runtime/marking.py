"""Keeps a filtered pipeline's rows in order without sorting them.

Each row is written at its source's index, and marked there. The marked places are then listed.
"""

from collections.abc import Sequence

import numpy as np

from smalti.engine.codegen.fields import FieldWriter, Relation, field_bytes
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.devices.device import Device, Step
from smalti.engine.devices.spread import Spread, each, sliced
from smalti.engine.plan.expressions import Column
from smalti.engine.runtime.launching import Launcher
from smalti.engine.runtime.run import INT64, Run
from smalti.engine.runtime.sorting import row_id_dtype
from smalti.operators.block.permute import MARKED_RUN, count_marks, list_marks
from smalti.operators.prefix_sum import prefix_sum, prefix_sum_words
from smalti.operators.targets import Array
from smalti.operators.targets.intrinsics import TILE_ROWS, advance, prefetch

_LEAST_SHARE = 0.1  # fewer survivors are quicker to sort, and take far less room


def worth_marking(run: Run, pipeline: Pipeline, columns: Sequence[Column]) -> bool:
    few = max(run.tuning.host_sort_rows, _LEAST_SHARE * pipeline.source_rows)
    if pipeline.complete or not pipeline.index_gives_order or pipeline.expected_rows <= few:
        return False
    size = max(pipeline.counts) * sum(field_bytes(pipeline.value(column).domain) for column in columns)
    return 2 * size <= min(device.buffers.limit for device in run.devices)


def buffer_in_place(run: Run, pipeline: Pipeline, columns: Sequence[Column]) -> Relation:
    writer, values = pipeline.writer, {column: pipeline.value(column) for column in columns}
    row, marks = pipeline.value(pipeline.index).code, writer.argument("marks", None)
    writers = {column: FieldWriter(writer, column.name, value, row) for column, value in values.items()}
    writer.do(f"{marks}[{row}] = 1")
    if all(device.kind == "cpu" for device in run.devices):  # which writes a tile's rows in no order
        ahead = writer.let("ahead", f"{row} + {2 * TILE_ROWS}")
        writer.do(writer.call(prefetch, writer.call(advance, marks, ahead)))
        for own in writers.values():
            own.prefetch(writer, ahead)
    pipeline.notes.append(f"write {', '.join(column.name for column in columns)} in place")
    launcher = Launcher(run, pipeline, "mark")

    runs = each(lambda rows: rows // MARKED_RUN + 2, launcher.rows)  # the last is empty, and gets the total
    words = run.zeros(each(lambda count: count * MARKED_RUN // 8, runs))
    bound = {marks: each(lambda own: own.view(np.uint8), words)}
    fields = {column: own.allocate(launcher.rows, run.empty_buffer, bound) for column, own in writers.items()}
    launcher.launch(bound)

    share = pipeline.expected_rows / pipeline.source_rows
    guess = each(lambda rows: [rows * share], launcher.rows)
    counts, sequence = _list_marks(run, words, runs, guess, row_id_dtype(max(launcher.rows)))
    launcher.report.notes.append(f"{'about ' * run.dry}{sum(counts):,} rows")
    return Relation(counts, fields, pipeline.replicated, in_order=True, sequence=sequence)


def _list_marks(
    run: Run, marks: Spread, runs: Spread, guess: Spread, dtype: np.dtype
) -> tuple[Spread, Spread]:
    def summing(device: Device, counts: Array, length: int) -> Step:
        launches = [] if run.dry else prefix_sum(device.target, counts, length)

        def add_up() -> None:
            for launch in launches:
                launch()

        return add_up

    starts = run.empty_buffer(each(prefix_sum_words, runs), INT64)
    run.launch_kernel(count_marks, runs, marks, starts, weight=MARKED_RUN)
    run.step(each(summing, run.devices, starts, runs), queued=True)
    totals = sliced(starts, each(lambda count: count - 1, runs), runs)
    counts = Spread(run.observe(totals, guess)[:, 0].tolist())
    sequence = run.empty_buffer(counts, dtype)
    run.launch_kernel(list_marks, runs, marks, starts, sequence, weight=MARKED_RUN)
    return counts, sequence
