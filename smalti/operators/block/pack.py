"""Moves whole columns into and out of the packed layout that `load` describes."""

from typing import Any, NamedTuple

import numpy as np

from smalti.errors import Error
from smalti.operators.block.load import Tile, unpack
from smalti.operators.targets import Array, Kernel, Target, address_of
from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.intrinsics import LANES, TILE_ROWS, Pointer, Worker, advance, my_rows


def packed_words(rows: int, width: int) -> int:
    return -(-rows // TILE_ROWS) * LANES * width


def pack_items(codes: Pointer, items: int, width: int, words: Pointer) -> None:
    for item in range(items):
        item_codes = advance(codes, item * LANES)
        start = item * width
        low = advance(words, start & ~31)
        shift = start & 31
        for lane in range(LANES):
            low[lane] |= np.uint32(item_codes[lane] << shift)
        if shift + width > 32:
            for lane in range(LANES):
                low[LANES + lane] = item_codes[lane] >> (32 - shift)


@Kernel
def pack_tiles(worker: Worker, tiles: int, codes: Pointer, width: int, words: Pointer) -> None:
    """Pack whole tiles of uint32 codes into zeroed words."""
    for tile in my_rows(worker, tiles):
        pack_items(advance(codes, tile * TILE_ROWS), 32, width, advance(words, tile * LANES * width))


def tile_at(words: Pointer, width: int, tile: Any) -> Tile:
    """A tile of a column that lies in one piece."""
    return advance(words, tile * LANES * width), width, False


def code_at(words: Pointer, width: int, row: Any) -> Any:
    return unpack(tile_at(words, width, row >> 10), row & (TILE_ROWS - 1))


@Kernel
def unpack_rows(worker: Worker, rows: int, words: Pointer, width: int, codes: Pointer) -> None:
    for row in my_rows(worker, rows):
        codes[row] = code_at(words, width, row)


class Packed(NamedTuple):
    addresses: Array  # of the segments, for `load_tile` and `gather`
    words: Array  # which must be kept for as long as the addresses are used


def pack_column(target: Target, codes: np.ndarray, width: int, segment_tiles: int) -> Packed:
    """Pack integers from 0 up to 2**width into a target's memory, for a kernel written by hand."""
    if not 1 <= width <= 32 or (len(codes) and not 0 <= codes.min() <= codes.max() < 2**width):
        raise Error(f"codes must lie from 0 up to 2**width, and width from 1 to 32; the width is {width}")
    padded = np.pad(codes.astype(np.uint32), (0, -len(codes) % TILE_ROWS))
    words = np.zeros(packed_words(len(codes), width), np.uint32)
    cpu_target().launch(pack_tiles, [len(padded) // TILE_ROWS, padded, width, words], len(padded))
    words = target.xp.asarray(words)
    offsets = np.arange(0, words.nbytes, 4 * segment_tiles * LANES * width)
    return Packed(target.xp.asarray(address_of(words) + offsets), words)
