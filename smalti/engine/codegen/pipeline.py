"""A pipeline: one kernel that takes each row of a source through filters and probes to a sink.

Operators write their lines as they are applied. A column is loaded by the first line that needs it.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from smalti.engine.codegen.fields import Relation
from smalti.engine.codegen.lookahead import Lookahead
from smalti.engine.codegen.scalar import Lowering
from smalti.engine.codegen.stages import Stage
from smalti.engine.codegen.stored import ByRowId, StoredColumns
from smalti.engine.codegen.table_scan import TableScan
from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.codegen.writer import HostArray, KernelWriter, Section
from smalti.engine.devices.spread import Spread
from smalti.engine.plan.code_space import Spans, share_within
from smalti.engine.plan.expressions import Call, Column, Expression
from smalti.engine.plan.nodes import Scan
from smalti.engine.storage.domain import Domain
from smalti.engine.storage.packed import Coding, PackedColumn
from smalti.engine.storage.table import Table
from smalti.engine.types import BIGINT
from smalti.operators.block.bitmap import bitmap_words
from smalti.operators.block.filter import EVERY_CODE
from smalti.operators.targets.intrinsics import TILE_ROWS, keep_in_step, my_rows, my_tiles, tile_rows

# No machine visits this many rows in a week, so it bounds sums when nothing smaller is proved.
MOST_ROWS = 2**56
_LISTED_BITMAP_BITS = 2**20


@dataclass(frozen=True)
class KeySet:
    """The keys that a side has, as a bitmap over the codes of `codings` packed together."""

    codings: tuple[Coding, ...]
    bitmap: Spread
    words: int
    count: int
    share: float  # of the keys that occur on either side
    spans: Spread  # for each device, from the least key to the greatest
    is_run: bool  # no key within the span is missing
    summary: Callable[[], Spread]  # has every run work these facts out again, for kernels to read
    label: str


# Sets outside of which a column's rows are of no use further on. Dropping those rows early is optional.
KeySets = dict[Column, KeySet]


class Pipeline:
    """Each device has `counts` of the source's rows; in a `replicated` pipeline, each has them all."""

    def __init__(self, name: str, counts: Spread, rows: int, replicated: bool) -> None:
        self.name = name
        self.counts = counts
        self.replicated = replicated
        self.writer = KernelWriter()
        self.setup, self.head, self.body, self.ending = Section(), Section(), self.writer.section, Section()
        self.notes: list[str] = []
        self.scan: TableScan | None = None
        self.lookahead: Lookahead | None = None
        self.gathers: list[StoredColumns] = []
        self.rows_argument = self._row = ""
        self.source_rows = self.most_rows = rows  # `most_rows` is proved to reach this point
        self.expected_rows = float(rows)
        self.work_a_row = 1.0
        self.scratch_words = 0  # that its lines take, from the start of `block_scratch`
        self.complete = True  # every source row gets here, once
        self.index = Column("index", BIGINT)  # of the source row, on its device
        self.row_id = Column("row_id", BIGINT)  # of the source row, among all devices'
        self.position: Column | None = None  # gives the order of the rows, if they have one
        self._ids_follow_devices = True
        self.keys: list[frozenset[Column]] = []  # sets of columns on which no two rows are equal
        self.repeats = False  # a source row may get here more than once
        self.key_sets: KeySets = {}  # what earlier probes have left of a column
        self.computed: dict[Call, Column] = {}  # calls that the host has evaluated
        self._readers: dict[Column, Callable[[], Value]] = {}
        self._values: dict[Column, Value] = {}
        self._lowering = Lowering(self.writer, self._read, self.computed)

    @classmethod
    def over_table(cls, node: Scan, counts: Spread, replicated: bool, in_device_order: bool) -> "Pipeline":
        pipeline = cls(node.table.name, counts, node.table.rows, replicated)
        scan = pipeline.scan = TableScan(node, pipeline.writer, len(counts))
        pipeline.rows_argument, pipeline.body.depth = scan.rows, 3
        for column in node.columns:
            pipeline.define(column, partial(scan.value, column))
        pipeline._define_number(pipeline.index, lambda: scan.index)
        pipeline._define_number(pipeline.row_id, scan.row_id)
        pipeline.position, pipeline._ids_follow_devices = pipeline.row_id, in_device_order
        return pipeline

    @classmethod
    def over_range(cls, name: str, counts: Spread, replicated: bool = False) -> "Pipeline":
        pipeline = cls(name, counts, max(counts) if replicated else sum(counts), replicated)
        writer = pipeline.writer
        row = pipeline._row = writer.fresh("row")
        pipeline.rows_argument, pipeline.body.depth = writer.argument("rows", None), 2
        with writer.writing(pipeline.head):
            writer.enter(f"for {row} in {writer.call(my_rows, 'worker', pipeline.rows_argument)}")
            writer.do(writer.call(keep_in_step, row, pipeline.rows_argument))
        pipeline._define_number(pipeline.index, lambda: row)
        return pipeline

    @classmethod
    def over_relation(cls, relation: Relation, name: str = "buffer") -> "Pipeline":
        pipeline = cls.over_range(name, relation.counts, relation.replicated)
        writer = pipeline.writer
        row = index = pipeline.value(pipeline.index).code
        if relation.sequence is not None:
            row = writer.let("row", f"np.int64({writer.argument('sequence', relation.sequence)}[{row}])")
        for column, field in relation.fields.items():
            pipeline.define(column, partial(field.read, writer, column.name, row))
        pipeline.position = relation.position
        if relation.in_order:
            pipeline.position = Column("position", BIGINT)
            pipeline._define_number(
                pipeline.position, lambda: f"{index} + {writer.argument('first_row', relation.firsts)}"
            )
            pipeline.row_id = pipeline.position
        pipeline.keys = list(relation.keys)
        pipeline.notes.append(f"read {relation.rows:,} buffered rows")
        return pipeline

    def _define_number(self, column: Column, code: Callable[[], str]) -> None:
        domain = Domain(BIGINT, 0, max(1, self.source_rows - 1))
        self.define(column, lambda: Value(self.writer.let(column.name, code()), domain))

    def read_by_row_id(self, table: Table, columns: list[Column], row_id: Column) -> None:
        stored = ByRowId(table, columns, self.writer, self.value(row_id).code)
        self.gathers.append(stored)
        for column in columns:
            self.define(column, partial(stored.value, column))
        self.notes.append(f"read {', '.join(column.name for column in columns)} by row id")

    @property
    def busiest(self) -> float:
        """The largest share of the source's rows that one device has."""
        return max(self.counts) / max(1, self.source_rows)

    @property
    def devices_with_rows(self) -> int:
        return sum(count > 0 for count in self.counts)

    @property
    def index_gives_order(self) -> bool:
        return self.position is self.row_id and self._ids_follow_devices

    @property
    def already_in_order(self) -> bool:
        """Whether the rows are in order if each is written at its index, one device's after another's."""
        return self.complete and self.index_gives_order

    def define(self, column: Column, reader: Callable[[], Value]) -> None:
        self._readers[column] = reader

    def define_as(self, column: Column, value: Value) -> None:
        self.define(column, lambda: value)

    def _read(self, column: Column) -> Value:
        value = self._values.get(column) or self._readers[column]()
        if not self.writer.is_guarded:
            self._values[column] = value
        return value

    def value(self, expression: Expression) -> Value:
        return self._lowering.value(expression)

    def holds(self, predicate: Expression) -> str:
        return self._lowering.holds(predicate)

    @contextmanager
    def branch(self) -> Iterator[None]:
        """For lines whose variables the lines after them must not use."""
        values = dict(self._values)
        with self._lowering.branch():
            yield
        self._values = values

    def require(self, condition: str, share: float = 1.0) -> None:
        """Drop the rows for which the code is false."""
        if condition != ALWAYS:
            self.thin(share)
            if self.scan:
                self.scan.share_left *= share
            with self.writer.block(f"if not {condition if condition.isidentifier() else f'({condition})'}"):
                self.writer.do("continue")

    def look_ahead(self, slot: str, slots: int) -> Lookahead:
        """For prefetching from a hash table. A pipeline uses one at most, and only on some devices."""
        lookahead = Lookahead(self.writer, slot, slots)
        if Lookahead.is_cheap(self.body) and (not self.lookahead or slots > 8 * self.lookahead.slots):
            self.lookahead = lookahead
        return lookahead

    def range_loops(self, lookahead: Lookahead | None) -> list[Section]:
        """The loops of a pipeline that scans no table. To look ahead, they take the rows a tile at a time."""
        if not lookahead:
            return [self.head, self.body]
        writer, rows, tiles, loop = self.writer, self.rows_argument, Section(), Section(depth=2)
        tile, within = writer.fresh("tile"), writer.fresh("within")
        with writer.writing(tiles):
            writer.enter(f"for {tile} in {writer.call(my_tiles, 'worker', rows)}")
        with writer.writing(loop):
            writer.enter(f"for {within} in {writer.call(tile_rows, 'worker', rows, tile)}")
            writer.define(self._row, f"np.int64({tile}) * {TILE_ROWS} + {within}")
        return [tiles, loop, lookahead.section.indented(), loop, self.body.indented()]

    def thin(self, share: float) -> None:
        self.complete = False
        self.expected_rows *= share

    def multiply(self, most: int, expected: float) -> None:
        """Note that each row now goes on up to `most` times."""
        self.thin(expected)
        self.most_rows = min(MOST_ROWS, self.most_rows * max(1, most))
        self.repeats, self.keys, self.position = True, [], None

    def add_stage(self, stage: Stage) -> None:
        assert self.scan is not None
        self.scan.stages.append(stage)
        self.thin(stage.share)

    def keep_codes(self, column: Column, spans: Spans, label: str, as_list: bool) -> Stage | None:
        """Keep the rows whose code is in the spans, if a stage can do that. `as_list` asks for a bitmap."""
        packed = self.scan.staged(column) if self.scan else None
        if not self.scan or not packed or (len(spans) > 1 and packed.coding.codes > _LISTED_BITMAP_BITS):
            return None
        self.scan.skip_segments_outside(column, spans)
        stage = Stage(column, packed.planes[0].width, share_within(packed, spans), label, spans=spans)
        listed = len(spans) > 1 or (as_list and packed.coding.codes <= _LISTED_BITMAP_BITS)
        hints = [f"{column.name}_{part}" for part in (["wanted"] if listed else ["first", "count"])]
        stage.parameters = tuple(map(self.writer.argument, hints, stage_arguments(packed, spans, listed)))
        if listed:
            stage.bitmap, stage.words = stage.parameters[0], bitmap_words(packed.coding.codes)
        else:
            stage.span = f"({', '.join(stage.parameters)})"
            stage.idle = spans == [(0, packed.coding.codes)]
        self.add_stage(stage)
        return stage

    def unique_on(self, columns: Iterable[Expression]) -> list[Column] | None:
        """Those of some columns on which rows are proved to differ, if there are such."""
        given = [column for column in columns if isinstance(column, Column)]
        stored = self.scan.columns if self.scan and not self.repeats else {}
        keys = [*({column} for column in given if column in stored and stored[column].unique), *self.keys]
        return next(
            ([column for column in given if column in key] for key in keys if key <= set(given)), None
        )


def stage_arguments(
    packed: PackedColumn, spans: Spans, as_bitmap: bool
) -> tuple[HostArray] | tuple[int, int]:
    """A bitmap of the codes in the spans, or else the first code of the only span and its length."""
    if not as_bitmap:
        start, stop = spans[0] if spans else (0, 0)
        return start, EVERY_CODE if stop - start == packed.coding.codes else stop - start
    bits = np.zeros(bitmap_words(packed.coding.codes) * 32, bool)
    for start, stop in spans:
        bits[start:stop] = True
    return (HostArray(np.packbits(bits, bitorder="little").view(np.uint32)),)
