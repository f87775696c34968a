"""Kernels that move whole columns into and out of the packed layout that `load` describes."""

import numpy as np

from smalti.operators.block.load import unpack
from smalti.operators.targets import Kernel
from smalti.operators.targets.intrinsics import LANES, TILE_ROWS, Pointer, Worker, advance, my_rows


def packed_words(rows: int, width: int) -> int:
    return -(-rows // TILE_ROWS) * LANES * width


@Kernel
def pack_tiles(worker: Worker, tiles: int, codes: Pointer, width: int, words: Pointer) -> None:
    """Pack whole tiles of uint32 codes into zeroed words."""
    for tile in my_rows(worker, tiles):
        for item in range(32):
            item_codes = advance(codes, tile * TILE_ROWS + item * LANES)
            start = item * width
            low = advance(words, tile * LANES * width + (start & ~31))
            shift = start & 31
            for lane in range(LANES):
                low[lane] |= np.uint32(item_codes[lane] << shift)
            if shift + width > 32:
                for lane in range(LANES):
                    low[LANES + lane] = item_codes[lane] >> (32 - shift)


@Kernel
def unpack_rows(worker: Worker, rows: int, words: Pointer, width: int, codes: Pointer) -> None:
    for row in my_rows(worker, rows):
        codes[row] = unpack((advance(words, (row >> 10) * LANES * width), width), row & (TILE_ROWS - 1))
