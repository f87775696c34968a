"""The head of a pipeline over a stored table: dense stages on whole tiles, then a loop over the survivors."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import accumulate
from math import inf

import numpy as np

from smalti.engine.codegen.stage_lines import dense_test, share_state, sparse_test
from smalti.engine.codegen.stages import Stage, arrange, live_before
from smalti.engine.codegen.stored import StoredColumns
from smalti.engine.codegen.tuning import Tuning
from smalti.engine.codegen.writer import KernelWriter, Section
from smalti.engine.devices.spread import Spread, on_device
from smalti.engine.plan.code_space import Spans, segments_within
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Scan
from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.plane import Plane
from smalti.engine.storage.runs import Runs
from smalti.operators.block.load import (
    is_past_end,
    load_runs,
    load_tile,
    locate_among,
    prefetch_words,
    row_id,
    unpack,
    unpack_all,
    valid_rows,
)
from smalti.operators.block.reduce import may_hold_keys
from smalti.operators.targets.intrinsics import (
    TILE_ROWS,
    first_ticket,
    line_up,
    my_tiles,
    next_row,
    next_tile,
    redeem_ticket,
    row_in_line,
    survivors,
    tile_rows,
    tile_scratch,
)

_MOST_UNPACKED = 12  # tiles; more would crowd the nearest cache, and be slow to compile
_LANES_BUSY_ANYWAY = 0.25  # with this share of rows surviving, lining them up gains less than it costs


@dataclass(frozen=True)
class Form:
    """A scan as one kind of device does it."""

    head: Section  # the lines that come before the pipeline's own
    notes: list[str]
    launch_shape: dict[str, int]  # further arguments of `Target.prepare`
    shares: dict[Plane, float]  # of each plane's bytes that the scan reads, estimated


@dataclass(frozen=True)
class _Read:
    column: Column
    plane: Plane  # in the form that the device reads
    words: int  # of each lane, if a whole tile is read
    bits: float  # for each row, estimated
    dense: bool


class TableScan(StoredColumns):
    def __init__(self, node: Scan, writer: KernelWriter, devices: int) -> None:
        super().__init__(node.table, node.columns, writer)
        self.node = node
        self.stages: list[Stage] = []
        # For each device and segment: whether the kernel visits it, and whether it then goes on to read it.
        self.visited = np.ones((devices, self.table.segments), bool)
        self.unpruned = self.visited.copy()
        self.rows, self.segments = writer.argument("rows", None), writer.argument("segments", None)
        self.tickets = writer.argument("tickets", None)
        self.tile_list: tuple[
            str, ...
        ] = ()  # the parameters for listed tiles, their sure stages, and their rows
        self._tiles: dict[Plane, tuple[str, Column]] = {}  # those that the row loop reads
        self._widths: dict[Plane, str] = {}
        self._exact_widths = True
        self._runs: dict[Column, Runs | None] = {}
        self._passing: dict[Plane, float] = {}
        self.share_left = 1.0  # of the stages' survivors, where the pipeline has got to
        self._checks: list[tuple[str, str]] = []
        names = map(writer.fresh, ("tile", "place", "live", "cursor", "row", "sure"))
        self._tile, self._place, self._live, self._cursor, self._row, self._sure = names

    @property
    def index(self) -> str:
        """Code for the row's number among those that this device visits."""
        return f"np.int64({self._tile}) * {TILE_ROWS} + {self._row}"

    def row_id(self) -> str:
        return self._writer.call(row_id, self._place, self._segment_tiles, self._row)

    def _load_tile(self, column: Column, plane: Plane) -> str:
        if plane not in self._widths:
            self._widths[plane] = self._writer.argument(f"{column.name}_width", plane.width)
        width = plane.width if self._exact_widths else self._widths[plane]
        if runs := self._runs[column]:
            addresses = self._addresses(column, runs.plane)
            return self._writer.call(load_runs, addresses, width, runs.plane.width, self._place)
        return self._writer.call(load_tile, self._addresses(column, plane), width, self._place)

    def _bits(self, column: Column, plane: Plane) -> str:
        if plane not in self._tiles:
            self._passing[plane] = self.share_left
            self._tiles[plane] = self._writer.fresh(f"{column.name}_tile"), column
        return self._writer.call(unpack, self._tiles[plane][0], self._row)

    def staged(self, column: object) -> PackedColumn | None:
        """The stored column, if stages can test it."""
        packed = self.columns.get(column) if isinstance(column, Column) else None
        return packed if packed and packed.comparable and packed.coding.codes < 2**32 else None

    def _within(self, column: Column, spans: Spans | Spread) -> np.ndarray:
        packed = self.columns[column]
        return np.stack(
            [segments_within(packed, on_device(spans, index)) for index in range(len(self.visited))]
        )

    def skip_segments_outside(self, column: Column, spans: Spans | Spread) -> None:
        self.visited &= self._within(column, spans)

    def prune_by_keys(self, column: Column, spans: Spread, summary: Callable[[], Spread]) -> None:
        """Skip segments by a join's keys, if that gains. The kernel does it, from each run's own keys."""
        within = self._within(column, spans)
        if not (self.visited & self.unpruned & ~within).any():
            return
        self.unpruned &= within
        bounds = self._writer.table(f"{column.name}_bounds", self.columns[column].segment_bounds.ravel())
        self._checks.append((bounds, self._writer.argument(f"{column.name}_summary", summary())))

    def list_tiles(self) -> None:
        """Have the kernel visit only the tiles on a list."""
        self.tile_list = tuple(
            self._writer.argument(name, None) for name in ("tiles", "sure_stages", "listed_rows")
        )

    def lay_out(
        self, tuning: Tuning, shared_bytes: int, scratch_words: int, rows: float, ahead: Section | None
    ) -> Form:
        """A device scans about `rows`. `ahead` is the body of a loop to run before the real one."""
        large = rows >= tuning.long_rows
        self._exact_widths = self.table.rows >= tuning.exact_width_rows
        read = [*(stage.column for stage in self.stages), *(column for _, column in self._tiles.values())]
        self._runs = {column: self.columns[column].runs(tuning.run_rows) for column in read}
        stages = [replace(stage, runs=self._runs[stage.column]) for stage in self.stages]
        stages = arrange(
            stages,
            tuning,
            min(shared_bytes - 4 * scratch_words, int(rows * tuning.shared_a_row)) if large else 0,
        )
        *offsets, words = accumulate((stage.shared_words for stage in stages), initial=scratch_words)
        reads, surviving = self._reads(stages), live_before(stages)[-1].share
        writer, head = self._writer, Section()
        with writer.writing(head):
            states = [share_state(writer, *pair) for pair in zip(stages, offsets, strict=True)]
            self._open_tile(large and tuning.balance)
            if large:
                self._prefetch(reads, tuning)
            self._run_stages(stages, states, tuning)
            self._load_tiles(surviving, tuning.unpack_share if large else inf)
            if ahead:
                cursor = writer.fresh("cursor")
                if stages:
                    writer.do(f"{cursor} = {self._cursor}")
                self._open_row_loop(cursor if stages else None)
                head.lines += ahead.lines
                head.depth -= 1
            if large and tuning.line_up_share < surviving < _LANES_BUSY_ANYWAY:
                self._open_line()
            else:
                self._open_row_loop(self._cursor if stages else None)
        shape = {"shared_bytes": 4 * words} | ({"threads": tuning.threads} if tuning.threads else {})
        shares = {read.plane: min(1, read.bits / read.plane.width) for read in reads}
        return Form(head, [stage.describe() for stage in stages], shape, shares)

    def _reads(self, stages: list[Stage]) -> list[_Read]:
        """In the order in which planes are first read."""
        *before, left = live_before(stages)
        uses = [
            (self._plane(stage), stage.column, live, stage.dense, 1 - stage.sure_share)
            for stage, live in zip(stages, before, strict=True)
        ]
        uses += [
            (plane, column, left.thinned(self._passing[plane]), False, 1)
            for plane, (_, column) in self._tiles.items()
        ]
        reads: dict[Plane, _Read] = {}
        for plane, column, live, dense, tiles in uses:
            runs = self._runs[column]
            stored, words = (runs.plane, runs.usual_words) if runs else (plane, plane.width)
            bits = tiles * live.bits_read(plane.width, runs, dense)
            if plane not in reads or bits > reads[plane].bits:
                reads[plane] = _Read(column, stored, words, bits, dense)
        return list(reads.values())

    def _open_tile(self, balanced: bool) -> None:
        writer, tile, place = self._writer, self._tile, self._place
        if self.tile_list:
            (listed, sure, rows), turn = self.tile_list, writer.fresh("turn")
            self._loop_over_tiles(turn, rows, balanced)
            writer.do(f"{tile} = np.int32({listed}[{turn}])")
            writer.define(self._sure, f"{sure}[{turn}]")
        else:
            self._loop_over_tiles(tile, self.rows, balanced)
        writer.do(f"{place} = {self._locate(tile)}")
        for bounds, summary in self._checks:
            with writer.block(f"if not {writer.call(may_hold_keys, bounds, f'{place}[0]', summary)}"):
                writer.do("continue")
        writer.define(self._live, writer.call(valid_rows, "worker", self.rows, tile))

    def _loop_over_tiles(self, tile: str, rows: str, balanced: bool) -> None:
        writer = self._writer
        if not balanced:
            writer.enter(f"for {tile} in {writer.call(my_tiles, 'worker', rows)}")
            return
        ticket = writer.fresh("ticket")
        writer.do(f"{ticket} = {writer.call(first_ticket, 'worker', self.tickets)}")
        writer.enter("while True")
        writer.do(f"{tile}, {ticket} = {writer.call(redeem_ticket, self.tickets, ticket)}")
        with writer.block(f"if {writer.call(is_past_end, rows, tile)}"):
            writer.do("break")

    def _locate(self, tile: str) -> str:
        segment_tiles = self.table.segment_rows // TILE_ROWS if self._exact_widths else self._segment_tiles
        return self._writer.call(locate_among, self.segments, tile, segment_tiles)

    def _prefetch(self, reads: list[_Read], tuning: Tuning) -> None:
        """Later reads wait for the first, so start those now that will touch much of a tile."""
        writer = self._writer

        def prefetch(read: _Read, place: str) -> None:
            addresses = self._addresses(read.column, read.plane)
            writer.do(writer.call(prefetch_words, addresses, read.plane.width, read.words, place))

        if (
            reads
            and not self.tile_list
            and max(sum(read.bits for read in reads), 2 * reads[0].words) < tuning.light_bits
        ):
            later = writer.let("later", writer.call(next_tile, self._tile))
            with writer.block(f"if not {writer.call(is_past_end, self.rows, later)}"):
                prefetch(reads[0], self._locate(later))
        for read in reads[bool(reads and reads[0].dense) :]:
            if read.bits > tuning.prefetch_share * read.words:
                prefetch(read, self._place)

    def _run_stages(self, stages: list[Stage], states: list[str], tuning: Tuning) -> None:
        writer, live, cursor = self._writer, self._live, self._cursor
        tests = [
            (stage, self._load_tile(stage.column, self._plane(stage)), state)
            for stage, state in zip(stages, states, strict=True)
        ]
        for stage, tile, state in (test for test in tests if test[0].dense):
            every_row = stage is stages[0] or stage.words * 4 <= tuning.cached_bytes
            self._unless_sure(stage, f"{live} = {dense_test(writer, stage, every_row, tile, live, state)}")
        if stages:
            writer.do(f"{cursor} = {writer.call(survivors, live)}")
        for stage, tile, state in (test for test in tests if not test[0].dense):
            self._unless_sure(stage, f"{cursor} = {sparse_test(writer, stage, tile, live, cursor, state)}")

    def _unless_sure(self, stage: Stage, statement: str) -> None:
        with (
            self._writer.block(f"if not {self._sure} & {stage.sure_bit}") if stage.sure_bit else nullcontext()
        ):
            self._writer.do(statement)

    def _load_tiles(self, surviving: float, unpack_share: float) -> None:
        writer = self._writer
        for number, (plane, (name, column)) in enumerate(self._tiles.items()):
            tile = self._load_tile(column, plane)
            much_read = surviving * self._passing[plane] > unpack_share
            if much_read and plane.width < 32 and not self._runs[column] and number < _MOST_UNPACKED:
                tile = writer.call(unpack_all, tile, self._live, writer.call(tile_scratch))
            writer.define(name, tile)

    def _open_row_loop(self, cursor: str | None) -> None:
        writer = self._writer
        if cursor:
            writer.enter(f"while {cursor}")
            writer.do(f"{self._row}, {cursor} = {writer.call(next_row, self._live, cursor)}")
        else:
            writer.enter(f"for {self._row} in {writer.call(tile_rows, 'worker', self.rows, self._tile)}")

    def _open_line(self) -> None:
        """A row loop in which every lane takes its share of the survivors, whichever lane they were in."""
        writer = self._writer
        line, turns = writer.let_many(("line", "turns"), writer.call(line_up, self._live, self._cursor))
        turn, found = writer.fresh("turn"), writer.fresh("found")
        writer.enter(f"for {turn} in {turns}")
        writer.do(f"{self._row}, {found} = {writer.call(row_in_line, line, turn)}")
        with writer.block(f"if not {found}"):
            writer.do("continue")

    def _plane(self, stage: Stage) -> Plane:
        return self.columns[stage.column].planes[0]
