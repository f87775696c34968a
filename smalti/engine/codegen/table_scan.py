"""The head of a pipeline over a stored table: dense stages on whole tiles, then a loop over the survivors."""

from dataclasses import dataclass

import numpy as np

from smalti.engine.codegen.stages import Stage, arrange, choose_shared, live_shares
from smalti.engine.codegen.tuning import Tuning
from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.codegen.writer import KernelWriter, Section
from smalti.engine.plan.code_space import Spans, segments_within
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Scan
from smalti.engine.storage.packed import PackedColumn, Plane
from smalti.operators.block.aggregate import word_float
from smalti.operators.block.bitmap import probe_bitmap, probe_bitmap_sparse, probe_large_bitmap
from smalti.operators.block.filter import filter_range, filter_range_sparse
from smalti.operators.block.load import load_tile, locate, prefetch_tile, unpack, valid_rows
from smalti.operators.block.pack import packed_words
from smalti.operators.targets.intrinsics import (
    TILE_ROWS,
    choose,
    my_tiles,
    next_row,
    share_words,
    survivors,
)


@dataclass(frozen=True)
class SegmentAddresses:
    """An argument: the addresses of some segments of a plane, wherever the device has put it."""

    plane: Plane
    offsets: np.ndarray  # in bytes


class TableScan:
    def __init__(self, scan: Scan, writer: KernelWriter, setup: Section) -> None:
        self.table = scan.table
        self.columns = {column: scan.table.column(column.name) for column in scan.columns}
        self.stages: list[Stage] = []
        self.shared_bytes = 0
        self._writer = writer
        self._setup = setup
        self._gathers = Section(depth=2)
        self._segments = np.ones(-(-self.table.rows // self.table.segment_rows), bool)
        self._addresses: dict[Plane, str] = {}
        self._tiles: dict[Plane, str] = {}
        self.rows = writer.argument("rows", None)
        self._tile, self._place, self._live, self._cursor, self._row = map(
            writer.fresh, ("tile", "place", "live", "cursor", "row")
        )

    @property
    def row_id(self) -> str:
        return f"np.int64({self._tile}) * 1024 + {self._row}"

    def _load_tile(self, column: Column, plane: Plane) -> str:
        if plane not in self._addresses:
            self._addresses[plane] = self._writer.argument(f"{column.name}_column", None)
        return self._writer.call(load_tile, self._addresses[plane], plane.width, self._place)

    def _unpack(self, column: Column, *planes: Plane) -> str:
        """Code for the current row's bits in one plane, or in two together."""
        for plane in planes:
            if plane not in self._tiles:
                with self._writer.writing(self._gathers):
                    self._tiles[plane] = self._writer.let(
                        f"{column.name}_tile", self._load_tile(column, plane)
                    )
        codes = [self._writer.call(unpack, self._tiles[plane], self._row) for plane in planes]
        return codes[0] if len(codes) == 1 else f"{codes[0]} | {codes[1]} << 32"

    def code(self, column: Column) -> str:
        return self._writer.let(f"{column.name}_code", self._unpack(column, *self.columns[column].planes))

    def value(self, column: Column) -> Value:
        writer, packed = self._writer, self.columns[column]
        coding, domain, name = packed.coding, packed.domain, column.name
        valid = ALWAYS
        if not coding.coded:
            words = [
                self._unpack(column, *packed.planes[at : at + 2]) for at in range(0, 2 + 2 * domain.wide, 2)
            ]
            code = writer.call(word_float, *words) if domain.floating else f"({', '.join(words)})"
            if domain.nullable:
                valid = writer.let(f"{name}_valid", f"{self._unpack(column, packed.planes[-1])} != 0")
            return Value(writer.let(name, code), domain, valid)
        code = self.code(column)
        if domain.nullable:
            valid = writer.let(
                f"{name}_valid", f"{code} != {writer.argument(f'{name}_null', coding.null_code)}"
            )
            code = writer.call(choose, valid, code, 0)
        if coding.listed is not None:
            code = f"{writer.table(f'{name}_list', coding.listed)}[{code}]"
        elif domain.dictionary is None:
            code = f"{code} + {writer.argument(f'{name}_least', domain.low)}"
        return Value(writer.let(name, code), domain, valid)

    def staged(self, column: object) -> PackedColumn | None:
        """The stored column, if stages can test it."""
        packed = self.columns.get(column) if isinstance(column, Column) else None
        return packed if packed and packed.comparable and packed.coding.codes < 2**32 else None

    def skip_segments_outside(self, column: Column, spans: Spans) -> None:
        self._segments &= segments_within(self.columns[column], spans)

    @property
    def row_count(self) -> int:
        """The rows of the segments that are not skipped."""
        starts = np.flatnonzero(self._segments) * self.table.segment_rows
        return int(np.minimum(self.table.segment_rows, self.table.rows - starts).sum())

    def finish(self, tuning: Tuning, shared_limit: int) -> tuple[list[Section], list[str]]:
        """The lines that come before the pipeline's own, and what they do in words."""
        writer, live, cursor, tile = self._writer, self._live, self._cursor, self._tile
        stages, dense = arrange(self.stages, tuning)
        shared = choose_shared(stages, shared_limit if self.row_count >= tuning.shared_rows else 0)
        for stage in shared:
            self._share(stage)

        head, loop = Section(), Section(depth=2)
        with writer.writing(head):
            writer.enter(f"for {tile} in {writer.call(my_tiles, 'worker', self.rows)}")
            writer.do(f"{live} = {writer.call(valid_rows, 'worker', self.rows, tile)}")
            segment_tiles = writer.argument("segment_tiles", self.table.segment_rows // TILE_ROWS)
            writer.do(f"{self._place} = {writer.call(locate, tile, segment_tiles)}")
            self._prefetch(stages, tuning)
            for stage in stages[:dense]:
                near = stage in shared or stage is stages[0] or stage.words * 4 <= tuning.cached_bytes
                test = filter_range if stage.span else probe_bitmap if near else probe_large_bitmap
                writer.do(f"{live} = {writer.call(test, self._stage_tile(stage), live, stage.state)}")
            writer.do(f"{cursor} = {writer.call(survivors, live)}")
            for stage in stages[dense:]:
                thin = filter_range_sparse if stage.span else probe_bitmap_sparse
                writer.do(
                    f"{cursor} = {writer.call(thin, self._stage_tile(stage), live, cursor, stage.state)}"
                )
        with writer.writing(loop):
            writer.enter(f"while {cursor}")
            writer.do(f"{self._row}, {cursor} = {writer.call(next_row, live, cursor)}")
        segments = np.flatnonzero(self._segments)
        for plane, name in self._addresses.items():
            segment_bytes = 4 * packed_words(self.table.segment_rows, plane.width)
            writer.arguments[name] = SegmentAddresses(plane, segments * segment_bytes)

        scanned = f"{self.row_count:,} rows, {len(segments):,} of {len(self._segments):,} segments"
        notes = [f"scan {self.table.name}: {scanned}"]
        for index, stage in enumerate(stages):
            place = ", in shared memory" if stage in shared else ""
            kind = f"{'dense' if index < dense else 'sparse'} {'range' if stage.span else 'bitmap'}"
            notes.append(f"{kind}: {stage.label} (keeps {stage.share:.2%}{place})")
        return [head, self._gathers, loop], notes

    def _stage_tile(self, stage: Stage) -> str:
        return self._load_tile(stage.column, self.columns[stage.column].planes[0])

    def _share(self, stage: Stage) -> None:
        writer = self._writer
        words = writer.argument(f"{stage.bitmap}_words", stage.words)
        offset = writer.argument(f"{stage.bitmap}_offset", self.shared_bytes // 4)
        with writer.writing(self._setup):
            stage.bitmap = writer.let(
                f"shared_{stage.bitmap}", writer.call(share_words, stage.state, words, offset)
            )
        self.shared_bytes += stage.words * 4

    def _prefetch(self, stages: list[Stage], tuning: Tuning) -> None:
        """Later stages wait for the first, so start their loads now if they will touch most of a tile."""
        if not stages or self.row_count < tuning.shared_rows:
            return
        shares = live_shares(stages)
        live_share = dict.fromkeys(self._tiles, shares[-1])
        for stage, share in reversed(list(zip(stages, shares, strict=False))):
            live_share[self.columns[stage.column].planes[0]] = share
        del live_share[self.columns[stages[0].column].planes[0]]
        for column, packed in self.columns.items():
            for plane in packed.planes:
                if live_share.get(plane, 0) > tuning.prefetch_share:
                    self._writer.do(self._writer.call(prefetch_tile, self._load_tile(column, plane)))
