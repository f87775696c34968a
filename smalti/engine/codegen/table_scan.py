"""The head of a pipeline over a stored table: dense stages on whole tiles, then a loop over the survivors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smalti.engine.codegen.stages import Stage, arrange, choose_shared, live_shares, share_read
from smalti.engine.codegen.stored import StoredColumns
from smalti.engine.codegen.tuning import Tuning
from smalti.engine.codegen.writer import KernelWriter, Section
from smalti.engine.devices.spread import Spread, on_device
from smalti.engine.plan.code_space import Spans, segments_within
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Scan
from smalti.engine.storage.packed import PackedColumn, Plane
from smalti.operators.block.bitmap import probe_bitmap, probe_bitmap_sparse, probe_large_bitmap
from smalti.operators.block.filter import filter_range, filter_range_sparse
from smalti.operators.block.load import (
    load_tile,
    locate_among,
    prefetch_tile,
    row_id,
    unpack,
    unpack_all,
    valid_rows,
)
from smalti.operators.block.reduce import may_hold_keys
from smalti.operators.targets.intrinsics import (
    TILE_ROWS,
    my_tiles,
    next_row,
    share_words,
    survivors,
    tile_rows,
    tile_scratch,
)

_MOST_UNPACKED = 12  # tiles; more would crowd the nearest cache, and be slow to compile


@dataclass(frozen=True)
class Form:
    """A scan as one kind of device does it."""

    head: Section  # the lines that come before the pipeline's own
    notes: list[str]
    launch_shape: dict[str, int]  # further arguments of `Target.prepare`
    shares: dict[Plane, float]  # of each plane's bytes that the scan reads, estimated


class TableScan(StoredColumns):
    def __init__(self, node: Scan, writer: KernelWriter, devices: int) -> None:
        super().__init__(node.table, node.columns, writer)
        self.node = node
        self.stages: list[Stage] = []
        # For each device and segment: whether the kernel visits it, and whether it then goes on to read it.
        self.visited = np.ones((devices, self.table.segments), bool)
        self.unpruned = self.visited.copy()
        self.rows, self.segments = writer.argument("rows", None), writer.argument("segments", None)
        self.tile_list: tuple[str, str] | None = None  # the parameters for a list of tiles, and its rows
        self._tiles: dict[Plane, tuple[str, Column]] = {}  # those that the row loop reads
        self._widths: dict[Plane, str] = {}
        self._exact_widths = True
        self._passing: dict[Plane, float] = {}
        self.share_left = 1.0  # of the stages' survivors, where the pipeline has got to
        self._checks: list[tuple[str, str]] = []
        names = map(writer.fresh, ("tile", "place", "live", "cursor", "row"))
        self._tile, self._place, self._live, self._cursor, self._row = names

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
        self.tile_list = self._writer.argument("tiles", None), self._writer.argument("listed_rows", None)

    def lay_out(self, tuning: Tuning, shared_limit: int, rows: float, ahead: Section | None) -> Form:
        """A device scans about `rows`. `ahead` is the body of a loop to run before the real one."""
        writer, large = self._writer, rows >= tuning.shared_rows
        self._exact_widths = self.table.rows >= tuning.exact_width_rows
        stages, dense = arrange(self.stages, tuning)
        shared = choose_shared(stages, shared_limit if large else 0)
        states, words = {stage: stage.state for stage in stages}, 0
        head = Section()
        with writer.writing(head):
            for stage in shared:
                extent = (
                    writer.argument(f"{stage.state}_words", stage.words),
                    writer.argument(f"{stage.state}_offset", words),
                )
                states[stage] = writer.let(
                    f"shared_{stage.state}", writer.call(share_words, stage.state, *extent)
                )
                words += stage.words
            self._open_tile()
            if large and stages:
                self._prefetch(stages, tuning)
            if stages:
                self._run_stages(stages[:dense], stages[dense:], states, [*shared, *stages[:1]], tuning)
            self._load_tiles(stages, tuning if large else None)
            if ahead:
                cursor = writer.fresh("cursor")
                if stages:
                    writer.do(f"{cursor} = {self._cursor}")
                self._open_row_loop(cursor if stages else None)
                head.lines += ahead.lines
                head.depth -= 1
            self._open_row_loop(self._cursor if stages else None)

        notes = []
        for index, stage in enumerate(stages):
            place = ", in shared memory" if stage in shared else ""
            kind = f"{'dense' if index < dense else 'sparse'} {'range' if stage.span else 'bitmap'}"
            notes.append(f"{kind}: {stage.label} (keeps {stage.share:.2%}{place})")
        densely = {self._plane(stage) for stage in stages[:dense]}
        shares = {
            plane: share_read(plane.width, live, plane in densely)
            for plane, live in self._live_shares(stages).items()
        }
        shape = {"threads": tuning.threads} if tuning.threads else {"shared_bytes": 4 * words}
        return Form(head, notes, shape, shares)

    def _open_tile(self) -> None:
        writer, tile, place = self._writer, self._tile, self._place
        if self.tile_list:
            (listed, rows), turn = self.tile_list, writer.fresh("turn")
            writer.enter(f"for {turn} in {writer.call(my_tiles, 'worker', rows)}")
            writer.do(f"{tile} = np.int32({listed}[{turn}])")
        else:
            writer.enter(f"for {tile} in {writer.call(my_tiles, 'worker', self.rows)}")
        writer.do(f"{place} = {writer.call(locate_among, self.segments, tile, self._segment_tiles)}")
        for bounds, summary in self._checks:
            with writer.block(f"if not {writer.call(may_hold_keys, bounds, f'{place}[0]', summary)}"):
                writer.do("continue")
        writer.define(self._live, writer.call(valid_rows, "worker", self.rows, tile))

    def _load_tiles(self, stages: list[Stage], tuning: Tuning | None) -> None:
        writer, surviving = self._writer, live_shares(stages)[-1]
        for number, (plane, (name, column)) in enumerate(self._tiles.items()):
            tile = self._load_tile(column, plane)
            much_read = tuning and surviving * self._passing[plane] > tuning.unpack_share
            if much_read and plane.width < 32 and number < _MOST_UNPACKED:
                tile = writer.call(unpack_all, tile, self._live, writer.call(tile_scratch))
            writer.define(name, tile)

    def _open_row_loop(self, cursor: str | None) -> None:
        writer = self._writer
        if cursor:
            writer.enter(f"while {cursor}")
            writer.do(f"{self._row}, {cursor} = {writer.call(next_row, self._live, cursor)}")
        else:
            writer.enter(f"for {self._row} in {writer.call(tile_rows, 'worker', self.rows, self._tile)}")

    def _run_stages(
        self,
        dense: list[Stage],
        sparse: list[Stage],
        states: dict[Stage, str],
        near: list[Stage],
        tuning: Tuning,
    ) -> None:
        writer, live, cursor = self._writer, self._live, self._cursor
        for stage in dense:
            probe = (
                probe_bitmap
                if stage in near or stage.words * 4 <= tuning.cached_bytes
                else probe_large_bitmap
            )
            tile = self._load_tile(stage.column, self._plane(stage))
            writer.do(
                f"{live} = {writer.call(filter_range if stage.span else probe, tile, live, states[stage])}"
            )
        writer.do(f"{cursor} = {writer.call(survivors, live)}")
        for stage in sparse:
            test = filter_range_sparse if stage.span else probe_bitmap_sparse
            tile = self._load_tile(stage.column, self._plane(stage))
            writer.do(f"{cursor} = {writer.call(test, tile, live, cursor, states[stage])}")

    def _plane(self, stage: Stage) -> Plane:
        return self.columns[stage.column].planes[0]

    def _live_shares(self, stages: list[Stage]) -> dict[Plane, float]:
        """The share of rows that is live when each plane is first read."""
        shares = live_shares(stages)
        live = {plane: shares[-1] * passing for plane, passing in self._passing.items()}
        return live | {
            self._plane(stage): share for stage, share in reversed(list(zip(stages, shares, strict=False)))
        }

    def _prefetch(self, stages: list[Stage], tuning: Tuning) -> None:
        """Later stages wait for the first, so start their loads now if they will touch most of a tile."""
        live = self._live_shares(stages)
        for column, packed in self.columns.items():
            for plane in packed.planes:
                if plane is not self._plane(stages[0]) and live.get(plane, 0) > tuning.prefetch_share:
                    self._writer.do(self._writer.call(prefetch_tile, self._load_tile(column, plane)))
