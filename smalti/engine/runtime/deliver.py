"""Runs a whole query, and brings its result to the host as an Arrow table."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Aggregate, Compute, Node, Query, Sort, all_nodes
from smalti.engine.runtime.arrow import converter
from smalti.engine.runtime.buffers import buffer
from smalti.engine.runtime.execute import Executor
from smalti.engine.runtime.grouping import sums_floats
from smalti.engine.runtime.ordering import Unsorted, buffer_for_sorting, sort_on_device
from smalti.engine.runtime.run import Report, Run


def deliver(run: Run, query: Query) -> Callable[[], pa.Table]:
    """Run a query. The function makes the result from what the run, or a replay of it, left in memory."""
    outputs = [Column(name, value.type) for name, value in query.outputs]
    definitions = tuple(zip(outputs, (value for _, value in query.outputs), strict=True))
    node = query.root
    while isinstance(node, Compute):
        definitions, node = node.definitions + definitions, node.input
    last = node if isinstance(node, Sort) else Sort(node, ())
    run.repeatable = _counts_repeat(last.input)

    last = replace(last, input=Compute(last.input, definitions))
    unsorted = buffer_for_sorting(run, Executor(run, last).before_sort(last, outputs), last, outputs)
    if unsorted.words and unsorted.relation.rows > run.tuning.host_sort_rows:
        relation = buffer(run, Pipeline.over_relation(sort_on_device(run, unsorted)), outputs)
        unsorted = Unsorted(relation, [], 0, relation.rows)
    elif unsorted.words:
        run.reports.append(Report("sort on the host"))
    return _fetch(run, unsorted, outputs)


def _counts_repeat(node: Node) -> bool:
    """Whether every run sees the same counts. A float sum or a LIMIT may differ, and so may what follows."""
    while isinstance(node, Compute):
        node = node.input
    for each in all_nodes(node):
        if isinstance(each, Sort) and (each.limit is not None or each.offset):
            return False
        if (
            isinstance(each, Aggregate)
            and each is not node
            and any(sums_floats(measure) for _, measure in each.measures)
        ):
            return False
    return True


def _fetch(run: Run, unsorted: Unsorted, outputs: list[Column]) -> Callable[[], pa.Table]:
    if run.dry:
        return lambda: pa.table({})
    relation, window = unsorted.relation, slice(unsorted.start, unsorted.stop)
    arrays, readers = list(reversed(unsorted.words)), []
    for column in outputs:
        field = relation.fields[column].rows(0, relation.rows if unsorted.words else unsorted.stop)
        readers.append((converter(field.domain, column.type), len(arrays), field.valid is not None))
        arrays += field.arrays
    steps, on_host = run.device.stage(arrays)
    for step in steps:
        run.step(step, fusable=True)
    names, words = [column.name for column in outputs], len(unsorted.words)

    def result() -> pa.Table:
        host = on_host()
        rows = window if not words else (np.lexsort(host[:words]) if words > 1 else host[0].argsort())[window]
        columns = [
            convert(host[at], host[at + 1] if nullable else None, rows) for convert, at, nullable in readers
        ]
        return pa.Table.from_arrays(columns, names)

    return result
