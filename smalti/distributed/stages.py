"""A query as stages: plan fragments that workers run, and the ways in which rows move between them."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from smalti.distributed.parcels import Parcel, ReceivedTable, from_stream
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Node, Query, Scan, all_nodes
from smalti.engine.storage.table import Table
from smalti.engine.types import SqlType

Origin = Node | tuple[Node, str]  # whose rows a stage makes: a node of the whole plan, or a step within one


class Place(Enum):
    EVERY_WORKER = "on every worker"
    ONE_WORKER = "on one worker"
    CLIENT = "on the client"


class Route(Enum):
    ALL = "all rows"  # a broadcast, or a gather if one task reads them
    BY_KEY = "the rows whose keys hash to it"
    OWN = "its own rows"


@dataclass(frozen=True)
class Stored:
    """In a fragment's `Scan`: the worker's share of a table, or its own copy of all of it."""

    table: str  # casefolded
    whole: bool


@dataclass(frozen=True, eq=False)
class Input:
    """In a fragment's `Scan`: what a task gets of an earlier stage's rows."""

    stage: Stage
    route: Route
    types: tuple[tuple[str, SqlType], ...]  # of the stage's leading outputs, by name


@dataclass(frozen=True, eq=False)
class Stage:
    query: Query
    place: Place
    origin: Origin
    keys: tuple[int, ...] | None = None  # if its rows are shuffled, the outputs to hash

    @cached_property
    def _scanned(self) -> list[Any]:
        return list(
            dict.fromkeys(each.table for each in all_nodes(self.query.root) if isinstance(each, Scan))
        )

    @cached_property
    def stored(self) -> list[Stored]:
        return [each for each in self._scanned if isinstance(each, Stored)]

    @cached_property
    def inputs(self) -> list[Input]:
        return [each for each in self._scanned if isinstance(each, Input)]

    @cached_property
    def fragment(self) -> bytes:
        """The query, as `read_fragment` takes it."""
        body = io.BytesIO()
        writer = _Writer(body, self)
        writer.dump(self.query)
        columns = sorted(writer.columns, key=lambda column: column.number)
        labels = [(writer.columns[column], column.name, column.type) for column in columns]
        return pickle.dumps((labels, [each.types for each in self.inputs], body.getvalue()))


def in_running_order(last: Stage) -> list[Stage]:
    ordered: dict[Stage, None] = {}

    def add(stage: Stage) -> None:
        if stage not in ordered:
            for each in stage.inputs:
                add(each.stage)
            ordered[stage] = None

    add(last)
    return list(ordered)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, stage: Stage) -> None:
        super().__init__(file)
        self._stage = stage
        self.columns: dict[Column, int] = {}

    def persistent_id(self, value: object) -> tuple[str, Any] | None:
        match value:
            case Column():
                return "column", self.columns.setdefault(value, len(self.columns))
            case Stored():
                return "stored", self._stage.stored.index(value)
            case Input():
                return "input", self._stage.inputs.index(value)
            case Table():  # the rows of a VALUES clause
                return "values", value.source
        return None


def read_fragment(
    fragment: bytes, stored: list[Table], inputs: Sequence[Sequence[Parcel]], segment_rows: int
) -> Query:
    """A stage's query, over the parts of tables that it names and the parcels of each input."""
    labels, input_types, body = pickle.loads(fragment)
    # Columns are made anew and in their old order, which decides the order of a kernel's lines.
    columns = {number: Column(name, type) for number, name, type in labels}
    received = [
        ReceivedTable(
            f"input_{number}", [from_stream(each.data) for each in parcels], dict(types), segment_rows
        )
        for number, (parcels, types) in enumerate(zip(inputs, input_types, strict=True), 1)
    ]
    reader = _Reader(io.BytesIO(body))
    reader.known = {"column": columns, "stored": stored, "input": received}
    return reader.load()


class _Reader(pickle.Unpickler):
    known: dict[str, Any]

    def persistent_load(self, reference: tuple[str, Any]) -> object:
        kind, value = reference
        return Table("values", value) if kind == "values" else self.known[kind][value]
