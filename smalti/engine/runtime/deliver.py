"""Runs a whole query, and brings its result to the host as an Arrow table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.fields import Relation
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.devices.device import Device, host_view
from smalti.engine.devices.spread import Spread, each
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Compute, Query, Sort
from smalti.engine.plan.repeating import counts_repeat
from smalti.engine.runtime.arrow import Converter, converter
from smalti.engine.runtime.buffers import Buffering
from smalti.engine.runtime.execute import Executor
from smalti.engine.runtime.ordering import buffer_for_sorting
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.sorting import Unsorted, sort_on_devices
from smalti.operators.targets import Array, address_of
from smalti.operators.targets.cpu import cpu_target

_CHUNKED_ROWS = 2**18
_STAGED_BYTES = 2**29  # an array up to this size comes to the host through pinned memory, inside the graph


def deliver(run: Run, query: Query) -> Callable[[], pa.Table]:
    """Run a query. The function makes the result from what the run, or a replay of it, left in memory."""
    outputs = result_columns(query)
    unsorted = run_to_last_sort(run, query, outputs, for_host=True)
    if unsorted.words and unsorted.relation.rows <= run.tuning.host_sort_rows:
        run.report("sort on the host")
    else:
        relation = sorted_result(run, unsorted, outputs, for_host=True)
        unsorted = Unsorted(relation, [], 0, relation.rows)
    return (lambda: pa.table({})) if run.dry else _fetch(run, unsorted, outputs)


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


def sorted_result(run: Run, unsorted: Unsorted, outputs: list[Column], for_host: bool) -> Relation:
    relation = sort_on_devices(run, unsorted)
    if relation.sequence is None:
        return relation
    return Buffering(run, Pipeline.over_relation(relation, "sorted"), outputs, for_host).fill()


def _fetch(run: Run, unsorted: Unsorted, outputs: list[Column]) -> Callable[[], pa.Table]:
    relation, window = unsorted.relation, slice(unsorted.start, unsorted.stop)
    fetchers, readers = [_fetcher(run, relation.fields[word].values) for word in reversed(unsorted.words)], []
    for column in outputs:
        field = relation.fields[column]
        readers.append((converter(field.domain, column.type), len(fetchers), field.valid is not None))
        fetchers += [_fetcher(run, arrays) for arrays in field.arrays]
    names, words = [column.name for column in outputs], len(unsorted.words)

    def result() -> pa.Table:
        host = [fetch() for fetch in fetchers]
        rows = window if not words else (np.lexsort(host[:words]) if words > 1 else host[0].argsort())[window]
        columns = [
            _converted(convert, host[at], host[at + 1] if nullable else None, rows)
            for convert, at, nullable in readers
        ]
        return pa.Table.from_arrays(columns, names)

    return result


def _converted(
    convert: Converter, values: np.ndarray, valid: np.ndarray | None, rows: np.ndarray | slice
) -> pa.Array | pa.ChunkedArray:
    """Many rows are converted in chunks, side by side, unless their types then differ."""
    if isinstance(rows, slice) and rows.stop - rows.start > _CHUNKED_ROWS:
        first = rows.start
        chunks = cpu_target().in_parts(
            lambda part: convert(values, valid, slice(first + part.start, first + part.stop)),
            rows.stop - first,
        )
        if len({chunk.type for chunk in chunks}) == 1:
            return pa.chunked_array(chunks)
    return convert(values, valid, rows)


def _fetcher(run: Run, arrays: Spread) -> Callable[[], np.ndarray]:
    """A function that gives all devices' arrays end to end, once they have finished."""

    def on_host(device: Device, array: Array) -> bool:
        return device.cache_bytes is None or device.spill.holds(address_of(array))

    staged = each(
        lambda device, array: len(array) * (not on_host(device, array) and array.nbytes <= _STAGED_BYTES),
        run.devices,
        arrays,
    )
    if any(staged):
        copies = each(
            lambda copy, array, count: copy if count else array,
            run.on_host(staged, arrays[0].dtype),
            arrays,
            staged,
        )
        run.step(
            each(
                lambda device, copy, array, count: partial(device.copy, copy, array) if count else None,
                run.devices,
                copies,
                arrays,
                staged,
            ),
            queued=True,
        )
        arrays = copies
    parts: list[Callable[[], np.ndarray]] = [
        partial(_kept, host_view(array), array) if on_host(device, array) else partial(device.to_host, array)
        for device, array in zip(run.devices, arrays, strict=True)
        if len(array)
    ]
    return (
        parts[0]
        if len(parts) == 1
        else lambda: np.concatenate([np.empty(0, arrays[0].dtype), *(part() for part in parts)])
    )


def _kept(view: np.ndarray, _owner: Array) -> np.ndarray:
    return view
