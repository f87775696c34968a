"""Writes the head of a table's scan for one kind of device: dense stages, sparse ones, and the row loop."""

from dataclasses import dataclass, replace
from itertools import accumulate
from math import inf

from smalti.engine.codegen.live import Live
from smalti.engine.codegen.stage_lines import dense_test, share_state, sparse_test
from smalti.engine.codegen.stages import Stage, arrange, live_before
from smalti.engine.codegen.table_scan import TableScan
from smalti.engine.codegen.tuning import Tuning
from smalti.engine.codegen.writer import Section
from smalti.engine.plan.expressions import Column
from smalti.engine.storage.plane import Plane
from smalti.engine.storage.runs import Runs
from smalti.operators.block.load import (
    is_past_end,
    load_runs,
    load_tile,
    locate_among,
    prefetch_words,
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
    tile: str | None  # the name by which the row loop reads it, unless a stage does too


def lay_out(
    scan: TableScan, tuning: Tuning, shared_bytes: int, scratch_words: int, rows: float, ahead: Section | None
) -> Form:
    """A device scans about `rows`. `ahead` is the body of a loop to run before the real one."""
    long = rows >= tuning.long_rows
    room = min(shared_bytes - 4 * scratch_words, int(rows * tuning.shared_a_row)) if long else 0
    own = _HeadWriter(scan, tuning, room)
    stages, reads, writer, head = own.stages, own.reads(), scan.writer, Section()
    *offsets, words = accumulate((stage.shared_words for stage in stages), initial=scratch_words)
    surviving = live_before(stages)[-1].share
    with writer.writing(head):
        states = [share_state(writer, *pair) for pair in zip(stages, offsets, strict=True)]
        own.open_tile(long and tuning.balance)
        if long and (stages or tuning.prefetch_unstaged):
            own.prefetch(reads)
        own.run_stages(states)
        own.load_tiles(surviving, tuning.unpack_share if long else inf)
        if ahead:
            own.look_ahead(ahead)
        if long and tuning.line_up_share < surviving < _LANES_BUSY_ANYWAY:
            own.open_line()
        else:
            own.open_row_loop(scan.cursor)
    shape = {"shared_bytes": 4 * words} | ({"threads": tuning.threads} if tuning.threads else {})
    shares = {read.plane: min(1, read.bits / read.plane.width) for read in reads}
    return Form(head, [stage.describe() for stage in stages], shape, shares)


class _HeadWriter:
    def __init__(self, scan: TableScan, tuning: Tuning, shared_bytes: int) -> None:
        self._scan, self._writer, self._tuning = scan, scan.writer, tuning
        self._exact = scan.table.rows >= tuning.exact_width_rows
        stages = [replace(stage, runs=self._runs(stage.column)) for stage in scan.stages]
        self.stages = arrange(stages, tuning, shared_bytes)

    def _runs(self, column: Column) -> Runs | None:
        return self._scan.columns[column].runs(self._tuning.run_rows)

    def _plane(self, stage: Stage) -> Plane:
        return self._scan.columns[stage.column].planes[0]

    def _load_tile(self, column: Column, plane: Plane) -> str:
        scan = self._scan
        width = plane.width if self._exact else scan.width_argument(column, plane)
        if runs := self._runs(column):
            return self._writer.call(
                load_runs, scan.addresses(column, runs.plane), width, runs.plane.width, scan.place
            )
        return self._writer.call(load_tile, scan.addresses(column, plane), width, scan.place)

    def _locate(self, tile: str) -> str:
        scan = self._scan
        segment_tiles = scan.table.segment_rows // TILE_ROWS if self._exact else scan.segment_tiles
        return self._writer.call(locate_among, scan.segments, tile, segment_tiles)

    def reads(self) -> list[_Read]:
        """In the order in which planes are first read."""
        reads: dict[Plane, _Read] = {}

        def note(
            column: Column, plane: Plane, live: Live, dense: bool, tiles: float, name: str | None
        ) -> None:
            runs = self._runs(column)
            stored, words = (runs.plane, runs.usual_words) if runs else (plane, plane.width)
            bits = tiles * live.bits_read(plane.width, runs, dense)
            if plane not in reads or bits > reads[plane].bits:
                reads[plane] = _Read(column, stored, words, bits, dense, name)

        *before, left = live_before(self.stages)
        for stage, live in zip(self.stages, before, strict=True):
            tested = 0 if stage.idle else 1 - stage.sure_share
            note(stage.column, self._plane(stage), live, stage.dense, tested, None)
        for plane, read in self._scan.row_reads.items():
            note(read.column, plane, left.thinned(read.share), False, 1, read.tile)
        return list(reads.values())

    def open_tile(self, balanced: bool) -> None:
        writer, scan = self._writer, self._scan
        if scan.tile_list:
            (listed, sure, rows), turn = scan.tile_list, writer.fresh("turn")
            self._loop_over_tiles(turn, rows, balanced)
            writer.do(f"{scan.tile} = np.int32({listed}[{turn}])")
            self._sure = writer.let("sure", f"{sure}[{turn}]")
        else:
            self._loop_over_tiles(scan.tile, scan.rows, balanced)
        writer.do(f"{scan.place} = {self._locate(scan.tile)}")
        for bounds, summary in scan.segment_checks:
            with writer.block(f"if not {writer.call(may_hold_keys, bounds, f'{scan.place}[0]', summary)}"):
                writer.do("continue")
        writer.define(scan.live, writer.call(valid_rows, "worker", scan.rows, scan.tile))

    def _loop_over_tiles(self, tile: str, rows: str, balanced: bool) -> None:
        writer, counters = self._writer, self._scan.tickets
        if not balanced:
            writer.enter(f"for {tile} in {writer.call(my_tiles, 'worker', rows)}")
            return
        ticket = writer.fresh("ticket")
        writer.do(f"{ticket} = {writer.call(first_ticket, 'worker', counters)}")
        writer.enter("while True")
        writer.do(f"{tile}, {ticket} = {writer.call(redeem_ticket, counters, ticket)}")
        with writer.block(f"if {writer.call(is_past_end, rows, tile)}"):
            writer.do("break")

    def prefetch(self, reads: list[_Read]) -> None:
        """Later reads wait for the first, so start those now that will touch much of a tile."""
        writer, scan = self._writer, self._scan

        def fetching(read: _Read, place: str) -> str:
            addresses = scan.addresses(read.column, read.plane)
            return writer.call(prefetch_words, addresses, read.plane.width, read.words, place)

        first_is_dense = bool(reads) and reads[0].dense
        if first_is_dense and not scan.tile_list:
            bits = max(sum(read.bits for read in reads), 2 * reads[0].words)
            if bits < self._tuning.light_bits:
                later = writer.let("later", writer.call(next_tile, scan.tile))
                with writer.block(f"if not {writer.call(is_past_end, scan.rows, later)}"):
                    writer.do(fetching(reads[0], self._locate(later)))
        for read in reads[first_is_dense:]:
            if read.bits > self._tuning.prefetch_share * read.words:
                writer.do(fetching(read, scan.place), only_for=read.tile)

    def run_stages(self, states: list[str]) -> None:
        writer, live, cursor = self._writer, self._scan.live, self._scan.cursor
        tests = [
            (stage, self._load_tile(stage.column, self._plane(stage)), state)
            for stage, state in zip(self.stages, states, strict=True)
        ]
        for stage, tile, state in (test for test in tests if test[0].dense):
            every_row = stage is self.stages[0] or stage.words * 4 <= self._tuning.cached_bytes
            self._unless_sure(stage, f"{live} = {dense_test(writer, stage, every_row, tile, live, state)}")
        if self.stages:
            writer.do(f"{cursor} = {writer.call(survivors, live)}")
        for stage, tile, state in (test for test in tests if not test[0].dense):
            self._unless_sure(stage, f"{cursor} = {sparse_test(writer, stage, tile, live, cursor, state)}")

    def _unless_sure(self, stage: Stage, statement: str) -> None:
        if not stage.sure_bit:
            self._writer.do(statement)
            return
        with self._writer.block(f"if not {self._sure} & {stage.sure_bit}"):
            self._writer.do(statement)

    def load_tiles(self, surviving: float, unpack_share: float) -> None:
        writer = self._writer
        for number, (plane, read) in enumerate(self._scan.row_reads.items()):
            tile = self._load_tile(read.column, plane)
            packed = plane.width < 32 and not self._runs(read.column)
            if packed and surviving * read.share > unpack_share and number < _MOST_UNPACKED:
                tile = writer.call(unpack_all, tile, self._scan.live, writer.call(tile_scratch))
            writer.define(read.tile, tile)

    def look_ahead(self, body: Section) -> None:
        writer = self._writer
        cursor = writer.fresh("cursor")
        if self.stages:
            writer.do(f"{cursor} = {self._scan.cursor}")
        self.open_row_loop(cursor)
        writer.section.lines += body.lines
        writer.section.depth -= 1

    def open_row_loop(self, cursor: str) -> None:
        writer, scan = self._writer, self._scan
        if self.stages:
            writer.enter(f"while {cursor}")
            writer.do(f"{scan.row}, {cursor} = {writer.call(next_row, scan.live, cursor)}")
        else:
            writer.enter(f"for {scan.row} in {writer.call(tile_rows, 'worker', scan.rows, scan.tile)}")

    def open_line(self) -> None:
        """A row loop in which every lane takes its share of the survivors, whichever lane they were in."""
        writer, scan = self._writer, self._scan
        line, turns = writer.let_many(("line", "turns"), writer.call(line_up, scan.live, scan.cursor))
        turn, found = writer.fresh("turn"), writer.fresh("found")
        writer.enter(f"for {turn} in {turns}")
        writer.do(f"{scan.row}, {found} = {writer.call(row_in_line, line, turn)}")
        with writer.block(f"if not {found}"):
            writer.do("continue")
