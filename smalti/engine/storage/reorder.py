"""Reads packed columns back on the host, and puts their rows in another order."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.plane import Plane
from smalti.engine.storage.prefetch import AHEAD, prefetch
from smalti.operators.block.pack import code_at, pack_tiles, packed_words, unpack_rows
from smalti.operators.targets import Kernel
from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.intrinsics import LANES, TILE_ROWS, Pointer, Worker, advance, my_rows
from smalti.operators.threads import in_parts

T = TypeVar("T")

_CHUNK_ROWS = 2**19


def in_chunks(work: Callable[[int, int], T], rows: int, multiple_of: int = TILE_ROWS) -> list[T]:
    """`work(start, stop)` over all rows, in parallel."""
    step = multiple_of * max(1, _CHUNK_ROWS // multiple_of)
    return in_parts(lambda part: work(part.start, part.stop), rows, step)


def codes_of(packed: PackedColumn, start: int = 0, stop: int | None = None) -> np.ndarray:
    """The codes of some rows of a coded column. `start` is the first row of a tile."""
    rows = (packed.rows if stop is None else stop) - start
    parts = [np.empty(rows, np.int64) for _ in packed.planes]
    for plane, part in zip(packed.planes, parts, strict=True):
        words = plane.words[packed_words(start, plane.width) :]
        cpu_target(1).launch(unpack_rows, [rows, words, plane.width, part], 0)
    return parts[0] if len(parts) == 1 else parts[0] | parts[1] << 32


@Kernel
def _gather_rows(
    worker: Worker, rows: int, words: Pointer, width: int, row_ids: Pointer, codes: Pointer
) -> None:
    for row in my_rows(worker, rows):
        later = np.int64(row_ids[min(row + 2 * AHEAD, rows - 1)])
        # A code's first and last bits may lie in two words, which are two lines apart.
        lane, bit = advance(words, (later >> 10) * LANES * width + (later & 31)), (later >> 5 & 31) * width
        prefetch(advance(lane, bit & ~31))
        prefetch(advance(lane, (bit + width - 1) & ~31))
        codes[row] = code_at(words, width, np.int64(row_ids[row]))


def reordered(packed: PackedColumn, order: np.ndarray, segment_rows: int) -> PackedColumn:
    """The column whose row n is row `order[n]` of this one."""
    planes = tuple(Plane.of_zeros(plane.width, packed.rows) for plane in packed.planes)

    def move(start: int, stop: int) -> np.ndarray:
        rows, tiles = stop - start, -(-(stop - start) // TILE_ROWS)
        parts = [np.zeros(tiles * TILE_ROWS, np.uint32) for _ in planes]
        for old, new, part in zip(packed.planes, planes, parts, strict=True):
            cpu_target(1).launch(_gather_rows, [rows, old.words, old.width, order[start:stop], part], 0)
            cpu_target(1).launch(
                pack_tiles, [tiles, part, new.width, new.words[packed_words(start, new.width) :]], 0
            )
        if not packed.coding.coded:
            return np.empty((0, 2), np.int64)
        codes = parts[0] if len(parts) == 1 else parts[0] | parts[1].astype(np.int64) << 32
        return run_bounds(codes[:rows], segment_rows).astype(np.int64)

    bounds = np.concatenate([np.empty((0, 2), np.int64), *in_chunks(move, packed.rows, segment_rows)])
    unique = packed.ascending or vars(packed).get("unique")
    moved = replace(packed, planes=planes, segment_bounds=bounds, ascending=False)
    if unique:
        vars(moved)["unique"] = True  # proved already, in the old order
    return moved


def run_bounds(codes: np.ndarray, run_rows: int) -> np.ndarray:
    """The least and greatest code of each run of rows."""
    starts = np.arange(0, len(codes), run_rows)
    return np.stack([np.minimum.reduceat(codes, starts), np.maximum.reduceat(codes, starts)], axis=1)
