"""Moves rows between devices, and splits them into parts that are handled in turn."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from smalti.engine.codegen.fields import Field, Relation
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.value import Value
from smalti.engine.devices.device import Device
from smalti.engine.devices.spread import Spread, each
from smalti.engine.plan.expressions import Column
from smalti.engine.runtime.buffers import buffer
from smalti.engine.runtime.measuring import Part
from smalti.engine.runtime.run import INT64, Run
from smalti.engine.storage.domain import Domain
from smalti.engine.types import BIGINT
from smalti.operators.block.partition import counter_words, describe_outputs
from smalti.operators.block.permute import list_by_destination, take_rows
from smalti.operators.targets import Array, address_of
from smalti.operators.targets.block_intrinsics import MOST_TILE_COUNTERS


@dataclass(frozen=True)
class Slice:
    """Some of the rows that one device has of a relation."""

    relation: Relation
    device: int
    start: int
    stop: int


def assemble(run: Run, like: Relation, slices: Sequence[Sequence[Slice]], title: str) -> Relation:
    """A relation in which each device has its list of slices, one after another."""
    counts = Spread(sum(piece.stop - piece.start for piece in own) for own in slices)
    fields = {
        column: Field.allocate(field.domain, counts, run.empty_buffer)
        for column, field in like.fields.items()
    }
    report = run.report(
        title, [f"{sum(counts):,} rows of {', '.join(column.name for column in fields) or 'no columns'}"]
    )
    copies: list[list[tuple[Array, Array]]] = [[] for _ in run.devices]
    received: list[Counter[str]] = [Counter() for _ in run.devices]
    crossing, queued = False, True
    for index, own in enumerate(slices):
        start, device = 0, run.devices[index]
        for piece in (piece for piece in own if piece.stop > piece.start):
            stop, source = start + piece.stop - piece.start, run.devices[piece.device]
            # The CPU cannot reach into a GPU, so the GPU sends.
            mover = piece.device if device.kind == "cpu" and source.kind == "gpu" else index
            for column, field in fields.items():
                arrays = (
                    field.rows(start, stop).arrays,
                    piece.relation.fields[column].rows(piece.start, piece.stop).arrays,
                )
                for destinations, sources in zip(*arrays, strict=True):
                    copies[mover].append((destinations[index], sources[piece.device]))
                    received[index][source.name] += destinations[index].nbytes * (source is not device)
            crossing, queued, start = (
                crossing or source is not device,
                queued and device.shares_memory_with(source),
                stop,
            )
    parts = [
        Part(report, index, counts[index], received=dict(received[index]))
        for index in range(len(counts))
        if copies[index] or counts[index]
    ]
    if crossing:
        run.barrier()
    run.measured_step(
        parts, each(lambda device, own: partial(_copy, device, own), run.devices, Spread(copies)), queued
    )
    if crossing:
        run.barrier()
    return replace(like, counts=counts, fields=fields, in_order=False, replicated=False)


def _copy(device: Device, pairs: list[tuple[Array, Array]]) -> None:
    for destination, source in pairs:
        device.copy(destination, source)


def _whole(relation: Relation) -> list[Slice]:
    return [Slice(relation, index, 0, count) for index, count in enumerate(relation.counts)]


def broadcast(run: Run, relation: Relation) -> Relation:
    """All the rows, on every device."""
    if len(run.devices) > 1:
        relation = assemble(run, relation, [_whole(relation)] * len(run.devices), "broadcast")
    return replace(relation, replicated=True)


def gather(run: Run, relation: Relation) -> Relation:
    """All the rows on one device: the first, unless they are on one already."""
    return relation if relation.devices_with_rows <= 1 else gather_on_first(run, relation)


def gather_on_first(run: Run, relation: Relation) -> Relation:
    if not any(relation.counts[1:]):
        return relation
    return assemble(run, relation, [_whole(relation), *[[]] * (len(run.devices) - 1)], "gather")


def concatenate(run: Run, relations: list[Relation]) -> Relation:
    """On each device, its rows of relations whose fields have the same domains."""
    slices = [[_whole(relation)[index] for relation in relations] for index in range(len(run.devices))]
    return replace(
        assemble(run, relations[0], slices, "concatenate"), keys=(), replicated=relations[0].replicated
    )


class Shuffle:
    """A pipeline's rows, split for each device and pass. A replicated pipeline's rows stay where they are."""

    def __init__(
        self,
        run: Run,
        pipeline: Pipeline,
        columns: Iterable[Column],
        passes: int,
        destination: Callable[[str], str],
    ) -> None:
        """`destination` writes the code for a row's part, given code for the number of parts."""
        self._run, self._passes, self._local = run, passes, pipeline.replicated
        count, column = passes * (1 if self._local else len(run.devices)), Column("destination", BIGINT)
        code = pipeline.writer.let(
            "destination", destination(pipeline.writer.argument("destinations", count))
        )
        pipeline.define_as(column, Value(code, Domain(BIGINT, 0, MOST_TILE_COUNTERS)))
        pipeline.position = None
        relation = buffer(run, pipeline, [*columns, column])
        row_ids, self.offsets = _list_rows(run, relation, relation.fields[column].values, count)
        fields = {
            name: _take(run, field, row_ids, relation.counts)
            for name, field in relation.fields.items()
            if name is not column
        }
        self._relation = replace(relation, fields=fields)

    def _slices(self, device: int, turn: int) -> list[Slice]:
        part = turn if self._local else device * self._passes + turn
        senders = [device] if self._local else range(len(self._run.devices))
        return [
            Slice(self._relation, sender, *map(int, self.offsets[sender, part : part + 2]))
            for sender in senders
        ]

    def part(self, turn: int) -> Relation:
        """Each device's rows for one pass."""
        slices = [self._slices(device, turn) for device in range(len(self._run.devices))]
        if len(slices[0]) > 1:
            return assemble(self._run, self._relation, slices, "shuffle")
        starts, stops = (Spread(getattr(own[0], end) for own in slices) for end in ("start", "stop"))
        return self._relation.cut(starts, stops)

    def all_parts(self) -> tuple[Relation, Spread]:
        """Each device's rows for all passes, and where each pass's start and end."""
        devices = range(len(self._run.devices))
        turns = [[self._slices(device, turn) for turn in range(self._passes)] for device in devices]
        sizes = [[sum(piece.stop - piece.start for piece in turn) for turn in own] for own in turns]
        edges = Spread(np.cumsum([0, *own]).tolist() for own in sizes)
        if len(devices) == 1:
            return self._relation, edges
        slices = [[piece for turn in own for piece in turn] for own in turns]
        return assemble(self._run, self._relation, slices, "shuffle"), edges


def _list_rows(run: Run, relation: Relation, destinations: Spread, count: int) -> tuple[Spread, np.ndarray]:
    """Row ids in the order of their destinations, and for each device where each destination's start."""

    def launch(row_ids: Spread, offsets: np.ndarray) -> Spread:
        totals = run.zeros(count)

        def describe(device: Device, own: Array, ids: Array, edges: np.ndarray) -> Array:
            buffers = [
                (int(stop - start), [address_of(ids) + 8 * int(start)]) for start, stop in pairwise(edges)
            ]
            return None if run.dry else device.upload(describe_outputs(address_of(own), buffers))

        outputs = each(describe, run.devices, totals, row_ids, Spread(offsets))
        run.launch_kernel(
            list_by_destination,
            relation.counts,
            destinations,
            count,
            outputs,
            shared_bytes=4 * counter_words(count),
        )
        return totals

    row_ids = run.empty_buffer(relation.counts, INT64)
    offsets = np.zeros((len(run.devices), count + 1), np.int64)
    undo = run.checkpoint()
    even = each(lambda rows: [rows // count] * count, relation.counts)
    offsets[:, 1:] = run.observe(launch(row_ids, offsets), even).cumsum(axis=1)
    undo()
    launch(row_ids, offsets)
    return row_ids, offsets


def _take(run: Run, field: Field, row_ids: Spread, counts: Spread) -> Field:
    taken = Field.allocate(field.domain, counts, run.empty_buffer)
    for source, destination in zip(field.arrays, taken.arrays, strict=True):
        if field.domain.wide and source is field.values:  # both words at once
            source, destination = (
                each(lambda array: array.view(np.complex128), arrays) for arrays in (source, destination)
            )
        run.launch_kernel(take_rows, counts, source, row_ids, destination)
    return taken


def in_passes(run: Run, passes: int) -> Iterator[int]:
    """Each pass's number. The tables of one pass are freed before the next."""
    free = run.table_mark()
    for turn in range(passes):
        yield turn
        free()
