"""A second form of a column whose neighbouring rows are often equal: a code for each run of them."""

from dataclasses import dataclass

import numpy as np

from smalti.engine.storage.plane import Plane
from smalti.operators.block.load import Tile, item_bits
from smalti.operators.block.pack import pack_items, tile_at
from smalti.operators.block.runs import MOST_USUAL_RUNS
from smalti.operators.targets import Kernel
from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.intrinsics import (
    LANES,
    TILE_ROWS,
    Pointer,
    Worker,
    advance,
    count_ones,
    my_rows,
    tile_scratch,
    trailing_zeros,
)

_SAMPLED_TILES = 2**8
_USUAL_SHARE = 0.99  # of items, so that few tiles have any with more runs
_WORTHWHILE = 0.6  # of the plain plane's bytes


@dataclass(frozen=True)
class Runs:
    """`operators.block.load` describes the layout. Tiles leave room for the item with most runs."""

    plane: Plane
    width: int  # of a code
    usual: int  # nearly every item has at most this many runs
    length: float  # of a run, on average

    @property
    def usual_words(self) -> int:
        """What a lane reads of a tile."""
        return min(self.plane.width, _lane_words(self.usual, self.width))


def _lane_words(runs: int, width: int) -> int:
    return 1 + -(-runs * width // 32)


def _find_starts(tile: Tile, item: int, codes: Pointer) -> int:
    """Unpack an item's codes, and give a bit for each that starts a run."""
    for lane in range(LANES):
        codes[lane] = item_bits(tile, lane, item) & ((1 << tile[1]) - 1)
    starts = np.uint32(1)
    for lane in range(1, LANES):
        starts |= np.uint32(np.uint32(codes[lane] != codes[lane - 1]) << lane)
    return starts  # type: ignore[return-value]


@Kernel
def _count_runs(worker: Worker, tiles: int, step: int, words: Pointer, width: int, counts: Pointer) -> None:
    codes = tile_scratch()
    for tile in my_rows(worker, tiles):
        for item in range(32):
            counts[tile * 32 + item] = count_ones(
                _find_starts(tile_at(words, width, tile * step), item, codes)
            )


@Kernel
def _pack_runs(
    worker: Worker, tiles: int, words: Pointer, width: int, most: int, lane_words: int, packed: Pointer
) -> None:
    codes, by_run = tile_scratch(), tile_scratch()
    for tile in my_rows(worker, tiles):
        own = advance(packed, tile * lane_words * LANES)
        for index in range(most * LANES):
            by_run[index] = 0
        for item in range(32):
            own[item] = _find_starts(tile_at(words, width, tile), item, codes)
            starts = np.int64(own[item])
            for run in range(count_ones(starts)):
                by_run[run * LANES + item] = codes[trailing_zeros(starts)]
                starts &= starts - 1
        pack_items(by_run, most, width, advance(own, LANES))


def _run_counts(plane: Plane, tiles: int, step: int) -> np.ndarray:
    counts = np.empty(tiles * 32, np.uint8)
    cpu_target().launch(_count_runs, [tiles, step, plane.words, plane.width, counts], tiles * TILE_ROWS)
    return counts


def in_runs(plane: Plane, rows: int) -> Runs | None:
    """The plane's codes in runs, if scans would then read much less."""
    tiles, width = -(-rows // TILE_ROWS), plane.width
    if not tiles or _lane_words(1, width) > _WORTHWHILE * width:
        return None
    step = -(-tiles // _SAMPLED_TILES)
    sample = _run_counts(plane, tiles // step, step)
    usual = int(np.quantile(sample, _USUAL_SHARE, method="higher"))
    if usual > MOST_USUAL_RUNS or _lane_words(usual, width) > _WORTHWHILE * width:
        return None
    # A word is read whole, so the runs that share the last one cost little more.
    usual = min(MOST_USUAL_RUNS, usual + 1, (_lane_words(usual, width) - 1) * 32 // width)
    most = max(usual, int(_run_counts(plane, tiles, 1).max()))
    runs = Plane.of_zeros(_lane_words(most, width), rows)
    cpu_target().launch(_pack_runs, [tiles, plane.words, width, most, runs.width, runs.words], rows)
    return Runs(runs, width, usual, LANES / sample.mean())
