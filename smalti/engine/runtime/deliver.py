"""Runs a whole query, and brings its result to the host as an Arrow table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.fields import Relation
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.devices.device import Device, Step, host_view
from smalti.engine.devices.spread import Spread, each
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Compute, Query, Sort
from smalti.engine.plan.repeating import counts_repeat
from smalti.engine.runtime.arrow import (
    BatchWriter,
    HostWriter,
    Source,
    dictionary_arrays,
    scratch_words,
    write_on_device,
)
from smalti.engine.runtime.buffers import Buffering
from smalti.engine.runtime.execute import Executor
from smalti.engine.runtime.ordering import buffer_for_sorting
from smalti.engine.runtime.recording import Work, side_by_side
from smalti.engine.runtime.run import INT64, Run
from smalti.engine.runtime.sorting import Unsorted, sort_on_devices
from smalti.operators.targets import Array, address_of

_TEXTS_A_ROW = (
    64  # a dictionary with more than this for each row of a result is not worth sending to a device
)


def deliver(run: Run, query: Query) -> Callable[[], pa.Table]:
    """Run a query. The function makes the result from what the run, or a replay of it, left in memory."""
    outputs = result_columns(query)
    unsorted = run_to_last_sort(run, query, outputs, for_host=True)
    if unsorted.words and unsorted.relation.rows <= run.tuning.host_sort_rows:
        run.report("sort on the host")
        return _written_by_host(run, unsorted, outputs)
    relation = sort_on_devices(run, unsorted)
    by_devices = _suits_devices(run, relation, outputs)
    if unsorted.words or not by_devices:  # rows that are far apart are best read in all columns at once
        relation = lined_up(run, relation, outputs, for_host=not by_devices)
    if by_devices:
        return _written_by_devices(run, relation, outputs)
    return _written_by_host(run, Unsorted(relation, [], 0, relation.rows), outputs)


def result_columns(query: Query) -> list[Column]:
    return [Column(name, value.type) for name, value in query.outputs]


def run_to_last_sort(run: Run, query: Query, outputs: list[Column], for_host: bool) -> Unsorted:
    definitions = tuple(zip(outputs, (value for _, value in query.outputs), strict=True))
    node = query.root
    while isinstance(node, Compute):
        definitions, node = node.definitions + definitions, node.input
    last = node if isinstance(node, Sort) else Sort(node, ())
    run.repeatable = counts_repeat(last.input)
    last = replace(last, input=Compute(last.input, definitions))
    pipeline = Executor(run, last).before_sort(last, outputs)
    if not query.ordered and not isinstance(node, Sort):
        pipeline.position = None
    return buffer_for_sorting(run, pipeline, last, outputs, for_host)


def lined_up(run: Run, relation: Relation, outputs: list[Column], for_host: bool) -> Relation:
    """A sorted relation whose rows lie in their order."""
    if relation.sequence is None:
        return relation
    return Buffering(run, Pipeline.over_relation(relation, "sorted"), outputs, for_host).fill()


def _suits_devices(run: Run, relation: Relation, outputs: list[Column]) -> bool:
    texts = sum(len(relation.fields[column].domain.dictionary or ()) for column in outputs)
    sent = texts * (run.devices[0].cache_bytes is not None)
    return relation.rows > max(run.tuning.host_sort_rows, sent // _TEXTS_A_ROW)


def _no_table() -> pa.Table:
    return pa.table({})


def _written_by_devices(run: Run, relation: Relation, outputs: list[Column]) -> Callable[[], pa.Table]:
    """Each device makes a batch of its own rows."""
    run.report("write Arrow columns")
    if run.dry:
        return _no_table
    fields = [relation.fields[column] for column in outputs]
    domains = [field.domain for field in fields]
    scratch = run.empty_buffer(each(scratch_words, run.devices, relation.counts, domains), INT64)
    writers = []
    for index, (device, rows) in enumerate(zip(run.devices, relation.counts, strict=True)):
        if rows:
            sources = [
                Source(
                    column.name,
                    column.type,
                    field.domain,
                    field.values[index],
                    field.valid[index] if field.valid else None,
                    dictionary_arrays(field.domain, partial(run.placement.constant, device)),
                )
                for column, field in zip(outputs, fields, strict=True)
            ]
            order = relation.sequence[index] if relation.sequence else None
            writers.append(BatchWriter(device, rows, sources, order, scratch[index]))
    return partial(_write_batches, writers)


def _write_batches(writers: list[BatchWriter]) -> pa.Table:
    batches: dict[BatchWriter, pa.RecordBatch] = {}

    def write(writer: BatchWriter) -> None:
        batches[writer] = write_on_device(writer)

    behind = writers
    while behind:
        side_by_side([Work(writer.device, partial(write, writer), False) for writer in behind])()
        widest = np.max([writer.widenings for writer in writers], axis=0).tolist()
        behind = [writer for writer in writers if writer.widenings != widest]
        for writer in behind:  # all batches must have the same types
            writer.widen(widest)
    return pa.Table.from_batches([batches[writer] for writer in writers])


def _written_by_host(run: Run, unsorted: Unsorted, outputs: list[Column]) -> Callable[[], pa.Table]:
    if run.dry:
        return _no_table
    relation, window = unsorted.relation, slice(unsorted.start, unsorted.stop)
    keys = [_on_host(run, relation.fields[word].values) for word in reversed(unsorted.words)]
    sources = []
    for column in outputs:
        field = relation.fields[column]
        arrays = _on_host(run, field.values), _on_host(run, field.valid) if field.valid else None
        sources.append(
            Source(column.name, column.type, field.domain, *arrays, dictionary_arrays(field.domain))
        )
    rows = unsorted.stop - unsorted.start
    order = np.empty(rows, np.int64)
    write = HostWriter(rows, sources, order if keys else None)

    def result() -> pa.Table:
        if keys:
            order[:] = (np.lexsort(keys) if len(keys) > 1 else keys[0].argsort())[window]
        return pa.Table.from_batches([write()])

    return result


def _on_host(run: Run, arrays: Spread) -> np.ndarray:
    """All devices' arrays end to end, once they have finished."""
    filled = [(device, array) for device, array in zip(run.devices, arrays, strict=True) if len(array)]
    if not filled:
        return np.empty(0, arrays[0].dtype)
    device, whole = filled[0]
    if len(filled) > 1 or not (device.cache_bytes is None or device.spill.holds(address_of(whole))):
        starts = [0, *accumulate(map(len, arrays))]
        pinning = max(range(len(arrays)), key=lambda index: run.devices[index].kind == "gpu")
        counts = Spread(starts[-1] * (index == pinning) for index in range(len(arrays)))
        whole = run.on_host(counts, whole.dtype)[pinning]

        def copying(device: Device, array: Array, start: int) -> Step | None:
            return partial(device.copy, whole[start : start + len(array)], array) if len(array) else None

        run.step(each(copying, run.devices, arrays, Spread(starts[:-1])), queued=True)
    run.keep_alive(whole)
    return host_view(whole)
