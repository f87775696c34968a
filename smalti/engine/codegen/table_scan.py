"""What a pipeline asks of a stored table: its stages, its segments, and the columns that it reads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smalti.engine.codegen.stages import Stage
from smalti.engine.codegen.stored import StoredColumns
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.devices.spread import Spread, on_device
from smalti.engine.plan.code_space import Spans, segments_within
from smalti.engine.plan.expressions import Column
from smalti.engine.plan.nodes import Scan
from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.plane import Plane
from smalti.operators.block.load import (
    row_id,
    unpack,
)
from smalti.operators.targets.intrinsics import (
    TILE_ROWS,
)


@dataclass(frozen=True)
class RowRead:
    """A plane that the row loop reads."""

    column: Column
    tile: str  # the variable that holds its tile
    share: float  # of the stages' survivors that get so far


class TableScan(StoredColumns):
    def __init__(self, node: Scan, writer: KernelWriter, devices: int) -> None:
        super().__init__(node.table, node.columns, writer)
        self.node = node
        self.stages: list[Stage] = []
        # For each device and segment: whether the kernel visits it, and whether it then goes on to read it.
        self.visited = np.ones((devices, self.table.segments), bool)
        self.unpruned = self.visited.copy()
        self._skips: list[tuple[np.ndarray, Column, Spans | Spread]] = []  # what has narrowed one of those
        self.rows, self.segments = writer.argument("rows", None), writer.argument("segments", None)
        self.tickets = writer.argument("tickets", None)
        self.tile_list: tuple[str, ...] = ()  # the parameters for tiles, their sure stages, and their rows
        self.row_reads: dict[Plane, RowRead] = {}
        self.share_left = 1.0  # of the stages' survivors, where the pipeline has got to
        self.segment_checks: list[tuple[str, str]] = []  # the parameters for bounds, and for a join's keys
        self._widths: dict[Plane, str] = {}
        names = map(writer.fresh, ("tile", "place", "live", "cursor", "row"))
        self.tile, self.place, self.live, self.cursor, self.row = names

    @property
    def index(self) -> str:
        """Code for the row's number among those that this device visits."""
        return f"np.int64({self.tile}) * {TILE_ROWS} + {self.row}"

    def row_id(self) -> str:
        return self.writer.call(row_id, self.place, self.segment_tiles, self.row)

    def width_argument(self, column: Column, plane: Plane) -> str:
        if plane not in self._widths:
            self._widths[plane] = self.writer.argument(f"{column.name}_width", plane.width)
        return self._widths[plane]

    def _bits(self, column: Column, plane: Plane) -> str:
        if plane not in self.row_reads:
            self.row_reads[plane] = RowRead(column, self.writer.fresh(f"{column.name}_tile"), self.share_left)
        return self.writer.call(unpack, self.row_reads[plane].tile, self.row)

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
        self._skips.append((self.visited, column, spans))

    def prune_by_keys(self, column: Column, spans: Spread, summary: Callable[[], Spread]) -> None:
        """Skip segments by a join's keys, if that gains. The kernel does it, from each run's own keys."""
        within = self._within(column, spans)
        if not (self.visited & self.unpruned & ~within).any():
            return
        self.unpruned &= within
        self._skips.append((self.unpruned, column, spans))
        bounds = self.writer.table(f"{column.name}_bounds", self.columns[column].segment_bounds.ravel())
        self.segment_checks.append((bounds, self.writer.argument(f"{column.name}_summary", summary())))

    def find_segments(self) -> None:
        """Again, after the spans have been changed in place."""
        self.visited[:] = self.unpruned[:] = True
        for kept, column, spans in self._skips:
            kept &= self._within(column, spans)

    def list_tiles(self) -> None:
        """Have the kernel visit only the tiles on a list."""
        self.tile_list = tuple(
            self.writer.argument(name, None) for name in ("tiles", "sure_stages", "listed_rows")
        )
