"""Sorts buffered rows. Many are first split by key range, so that each device and pass sorts one range."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from smalti.engine.codegen.fields import Relation
from smalti.engine.codegen.keys import Part as KeyPart
from smalti.engine.codegen.keys import as_tuple
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.devices.device import Device, Step
from smalti.engine.devices.spread import Spread, each
from smalti.engine.plan.expressions import Column
from smalti.engine.runtime.buffers import buffer
from smalti.engine.runtime.exchange import Shuffle, gather
from smalti.engine.runtime.measuring import Part
from smalti.engine.runtime.run import Run
from smalti.operators import sort
from smalti.operators.block.keys import destination_by_key_range
from smalti.operators.block.permute import add_to_rows, number_rows, take_rows
from smalti.operators.host_sort import stable_order, take
from smalti.operators.targets import Array

_SORT_BYTES_A_ROW = 64  # keys and row ids: the input, the output and the sort's scratch
_SAMPLE_ROWS = 2**13


@dataclass(frozen=True)
class Unsorted:
    """Buffered rows, of which those from `start` to `stop` in the order of `words` are wanted."""

    relation: Relation
    words: list[Column]
    start: int
    stop: int


def sort_on_devices(run: Run, unsorted: Unsorted) -> Relation:
    """The wanted rows, in order from the first device's to the last's."""
    relation, words, stop = unsorted.relation, unsorted.words, unsorted.stop
    if relation.sequence is not None:
        return relation
    if not words or unsorted.start == stop:
        return replace(relation.cut(*_windows(relation, unsorted)), in_order=True)
    room = max(1, min(device.sort_bytes for device in run.devices) // _SORT_BYTES_A_ROW)
    if relation.devices_with_rows > 1 and 4 * stop < max(relation.counts) <= room:
        best = _sort_ranges(
            run, relation, words, _whole(relation), run.everywhere(0), each(min, relation.counts, stop)
        )
        relation = buffer(run, Pipeline.over_relation(best), relation.fields)
    spread_out = relation.devices_with_rows > 1 and relation.rows > run.tuning.gather_rows
    if spread_out or relation.rows > room:
        passes = min(run.most_passes, -(-5 * relation.rows // (4 * room * len(run.devices))))
        relation, edges = _split_by_range(run, relation, words, passes)
    else:
        relation = gather(run, relation)
        edges = _whole(relation)
    return _sort_ranges(run, relation, words, edges, *_windows(relation, unsorted))


def row_id_dtype(rows: int) -> np.dtype:
    return np.dtype(np.int32 if rows < 2**31 else np.int64)


def _whole(relation: Relation) -> Spread:
    return each(lambda count: [0, count], relation.counts)


def _windows(relation: Relation, unsorted: Unsorted) -> tuple[Spread, Spread]:
    """Where the wanted rows start and stop on each device."""
    starts, stops = (
        each(
            lambda first, count, edge=edge: min(max(edge - first, 0), count), relation.firsts, relation.counts
        )
        for edge in (unsorted.start, unsorted.stop)
    )
    return starts, stops


def _split_by_range(
    run: Run, relation: Relation, words: list[Column], passes: int
) -> tuple[Relation, Spread]:
    run.repeatable &= not run.rounding_varies
    parts, pipeline = passes * len(run.devices), Pipeline.over_relation(relation)
    sample = _sample(run, relation, words)
    splitters = sample[np.lexsort(sample.T[::-1])][np.arange(1, parts + 1) * len(sample) // parts - 1]
    key = as_tuple([KeyPart(pipeline.value(word).code, 0) for word in words])
    table = pipeline.writer.table("splitters", splitters.ravel())

    def destination(count: str) -> str:
        return pipeline.writer.call(destination_by_key_range, key, table, count)

    return Shuffle(run, pipeline, relation.fields, passes, destination).all_parts()


def _sample(run: Run, relation: Relation, words: list[Column]) -> np.ndarray:
    """The keys of evenly spaced rows, a row of words for each."""
    if run.dry:
        return np.zeros((1, len(words)), np.int64)
    undo, step = run.checkpoint(), -(-relation.rows // _SAMPLE_ROWS)
    counts = each(lambda count: -(-count // step), relation.counts)
    row_ids = run.on_host(counts, np.dtype(np.int64))
    run.launch_kernel(number_rows, counts, 0, step, row_ids)
    columns = []
    for word in words:
        values = relation.fields[word].values
        taken = run.on_host(counts, values[0].dtype)
        run.launch_kernel(take_rows, counts, values, row_ids, taken)
        columns.append(
            np.concatenate(
                each(lambda device, own, count: device.to_host(own)[:count], run.devices, taken, counts)
            )
        )
    undo()
    return np.stack(columns, axis=1).astype(np.int64)


def _sort_ranges(
    run: Run, relation: Relation, words: list[Column], edges: Spread, starts: Spread, stops: Spread
) -> Relation:
    """Sort the rows between each two edges, as far as they fall between a device's start and stop."""
    counts = each(lambda start, stop: stop - start, starts, stops)
    dtype = row_id_dtype(max(relation.counts))
    sequences = run.empty_buffer(counts, dtype)

    def sorting(
        device: Device, own_edges: list[int], start: int, stop: int, sequence: Array, *keys: Array
    ) -> Step:
        def sort_each() -> None:
            for first, last in pairwise(own_edges):
                low, high = max(first, start), min(last, stop)
                if low < high:
                    order = sorted_rows(device, [key[first:last] for key in keys], high - first, first, dtype)
                    device.copy(sequence[low - start : high - start], order[low - first :])

        return sort_each

    ranges = max(len(own) for own in edges) - 1
    report = run.report(
        "sort", [f"keep {sum(counts):,} of {relation.rows:,} rows" + f", in {ranges} passes" * (ranges > 1)]
    )
    keys = [relation.fields[word].values for word in words]
    parts = [Part(report, index, relation.counts[index]) for index, count in enumerate(counts) if count]
    run.measured_step(parts, each(sorting, run.devices, edges, starts, stops, sequences, *keys), queued=False)
    return replace(relation, counts=counts, position=None, in_order=True, sequence=sequences)


def _sorted_by(device: Device, word: Array, order: Array | None, dtype: np.dtype | type) -> Array:
    """Some rows, or all in turn, put in the order of a word."""
    target = device.target
    if device.kind == "cpu":
        if order is None:
            return stable_order(word).astype(dtype, copy=False)
        return take(order, stable_order(take(word, order)))
    if order is None:
        order = target.xp.empty(len(word), dtype)
        target.launch(number_rows, [len(word), 0, 1, order], len(word))
        return sort(word, order)[1]
    keys = target.xp.empty(len(order), word.dtype)
    target.launch(take_rows, [len(order), word, order, keys], len(order))
    return sort(keys, order)[1]


def sorted_rows(
    device: Device, words: list[Array], count: int, first: int = 0, dtype: np.dtype | type = np.int64
) -> Array:
    """The ids, counted from `first`, of the first `count` rows in the order of the words."""
    rows, target = len(words[0]), device.target
    if (
        device.kind == "gpu" and rows * _SORT_BYTES_A_ROW > 2 * device.sort_bytes
    ):  # equal keys cannot be split
        on_host = np.lexsort([device.to_host(word) for word in reversed(words)])[:count]
        return device.upload((on_host + first).astype(dtype), on_host=True)
    order: Array = None
    if device.kind == "cpu" and count < rows // 8:
        order = np.flatnonzero(words[0] <= np.partition(words[0], count - 1)[count - 1]).astype(dtype)
    for word in reversed(words):  # the sort is stable, so the last word goes first
        order = _sorted_by(device, word, order, dtype)
    if first:
        target.launch(add_to_rows, [count, first, order], count)
    return order[:count]
