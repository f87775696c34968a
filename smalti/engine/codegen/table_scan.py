"""The head of a pipeline over a stored table: dense stages on whole tiles, then a loop over the survivors."""

from dataclasses import dataclass

import numpy as np

from smalti.engine.codegen.tuning import Tuning
from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.codegen.writer import KernelWriter, Section
from smalti.engine.plan.code_space import Spans, segments_within
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Scan
from smalti.engine.storage.packed import PackedColumn, Plane
from smalti.operators.block.aggregate import word_float
from smalti.operators.block.bitmap import has_bit, probe_bitmap, probe_large_bitmap
from smalti.operators.block.filter import filter_range, in_range
from smalti.operators.block.load import load_tile, locate, prefetch_tile, unpack, valid_rows
from smalti.operators.block.pack import packed_words
from smalti.operators.targets.intrinsics import choose, my_tiles, next_row, share_words, survivors


@dataclass(frozen=True)
class SegmentAddresses:
    """An argument: the addresses of some segments of a plane, wherever the device has put it."""

    plane: Plane
    offsets: np.ndarray  # in bytes


@dataclass(eq=False)
class Stage:
    """A test of one column's codes: against a span, or against a bitmap of some words."""

    column: Column
    share: float  # of rows that pass, estimated
    label: str
    span: str | None = None
    bitmap: str | None = None
    words: int = 0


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
        writer, live, tile = self._writer, self._live, self._tile
        stages = sorted(self.stages, key=lambda stage: self._cost(stage, tuning) / max(1e-6, 1 - stage.share))
        shares = np.cumprod([1, *(stage.share for stage in stages)])
        dense = [stage for stage, share in zip(stages, shares, strict=False) if share > tuning.dense_share]
        sparse = stages[len(dense) :]
        shared = self._share_bitmaps(
            stages, tuning, shared_limit if self.row_count >= tuning.shared_rows else 0
        )
        gathered = {plane: shares[-1] for plane in self._tiles}

        head, loop = Section(), Section(depth=2)
        with writer.writing(loop):
            writer.do(f"{self._cursor} = {writer.call(survivors, live)}")
            writer.enter(f"while {self._cursor}")
            writer.do(f"{self._row}, {self._cursor} = {writer.call(next_row, live, self._cursor)}")
            for stage in sparse:
                code = self.code(stage.column)
                test = (
                    writer.call(has_bit, stage.bitmap, code)
                    if stage.bitmap
                    else writer.call(in_range, code, "True", stage.span or "")
                )
                with writer.block(f"if not {test}"):
                    writer.do("continue")
        with writer.writing(head):
            writer.enter(f"for {tile} in {writer.call(my_tiles, 'worker', self.rows)}")
            segment_tiles = writer.argument("segment_tiles", self.table.segment_rows // 1024)
            writer.do(f"{self._place} = {writer.call(locate, tile, segment_tiles)}")
            if dense:
                self._prefetch(stages, shares, gathered, tuning)
            writer.do(f"{live} = {writer.call(valid_rows, 'worker', self.rows, tile)}")
            for stage in dense:
                near = (
                    stage in shared or (stage.words * 4 <= min(tuning.near_bytes, 2**15)) or not shared_limit
                )
                test_tile = filter_range if stage.span else probe_bitmap if near else probe_large_bitmap
                codes = self._load_tile(stage.column, self.columns[stage.column].planes[0])
                writer.do(f"{live} = {writer.call(test_tile, codes, live, stage.span or stage.bitmap or '')}")
        segments = np.flatnonzero(self._segments)
        for plane, name in self._addresses.items():
            segment_bytes = 4 * packed_words(self.table.segment_rows, plane.width)
            writer.arguments[name] = SegmentAddresses(plane, segments * segment_bytes)

        scanned = f"{self.row_count:,} rows, {len(segments):,} of {len(self._segments):,} segments"
        notes = [f"scan {self.table.name}: {scanned}"]
        for stage in stages:
            place = ", in shared memory" if stage in shared else ""
            kind = f"{'dense' if stage in dense else 'sparse'} {'range' if stage.span else 'bitmap'}"
            notes.append(f"{kind}: {stage.label} (keeps {stage.share:.2%}{place})")
        return [head, self._gathers, loop], notes

    def _cost(self, stage: Stage, tuning: Tuning) -> float:
        near = stage.words * 4 <= tuning.near_bytes
        test = tuning.range_cost if stage.span else tuning.bitmap_cost if near else tuning.large_bitmap_cost
        return self.columns[stage.column].planes[0].width + test

    def _share_bitmaps(self, stages: list[Stage], tuning: Tuning, limit: int) -> list[Stage]:
        bitmaps = [stage for stage in stages if stage.bitmap]
        if sum(stage.words for stage in bitmaps) * 4 > limit and any(
            s.words * 4 > limit for s in bitmaps[1:]
        ):
            limit = min(limit, max(tuning.shared_beside_large, bitmaps[0].words * 4))
        shared = []
        for stage in bitmaps:
            if self.shared_bytes + stage.words * 4 <= limit:
                words = self._writer.argument(f"{stage.bitmap}_words", stage.words)
                offset = self._writer.argument(f"{stage.bitmap}_offset", self.shared_bytes // 4)
                with self._writer.writing(self._setup):
                    copy = self._writer.call(share_words, stage.bitmap or "", words, offset)
                    stage.bitmap = self._writer.let(f"shared_{stage.bitmap}", copy)
                self.shared_bytes += stage.words * 4
                shared.append(stage)
        return shared

    def _prefetch(
        self, stages: list[Stage], shares: np.ndarray, gathered: dict[Plane, float], tuning: Tuning
    ) -> None:
        """Later stages wait for the first, so start their loads now if they will touch most of a tile."""
        live_share = dict(gathered)
        for stage, share in reversed(list(zip(stages, shares, strict=False))):
            live_share[self.columns[stage.column].planes[0]] = share
        del live_share[self.columns[stages[0].column].planes[0]]
        for column, packed in self.columns.items():
            for plane in packed.planes:
                if live_share.get(plane, 0) > tuning.prefetch_share:
                    self._writer.do(self._writer.call(prefetch_tile, self._load_tile(column, plane)))
