"""Loading packed columns.

A tile is 1024 rows: 32 lanes of 32 items, with row = item * 32 + lane. At `width` bits a code, each lane
holds `width` 32-bit words, and word j of a lane is word `j * 32 + lane` of the tile. A column is a table of
its segments' addresses, each segment a run of tiles.
"""

from typing import Any

import numpy as np

from smalti.operators.targets.intrinsics import (
    LANES,
    TILE_ROWS,
    Pointer,
    Selection,
    Worker,
    advance,
    funnel_shift,
    load_if,
    narrow_lanes,
    pointer_to,
    prefetch_lines,
    select_lanes,
    unrolled,
)

Place = tuple[Any, Any]  # a segment, and a tile within it
Tile = tuple[Pointer, int]  # a tile's words, and their width


def locate(tile: int, segment_tiles: int) -> Place:
    segment = np.uint32(np.uint32(tile) // np.uint32(segment_tiles))
    return segment, np.uint32(tile - segment * segment_tiles)


def locate_among(segments: Pointer, tile: int, segment_tiles: int) -> Place:
    """For a scan that visits only some segments, whose numbers are listed."""
    turn, within = locate(tile, segment_tiles)
    return segments[turn], within


def row_id(place: Place, segment_tiles: int, row: int) -> Any:
    return (np.int64(place[0]) * segment_tiles + place[1]) * TILE_ROWS + row


def load_tile(column: Pointer, width: int, place: Place) -> Tile:
    """Find a column's tile. Its words are read only when codes are unpacked."""
    segment, tile = place
    return pointer_to(column[segment] + tile * (width * LANES * 4), np.uint32), width


def prefetch_tile(tile: Tile) -> None:
    """Start fetching a tile that later stages will read much of."""
    prefetch_lines(tile[0], tile[1])


def item_bits(tile: Tile, lane: int, item: int) -> Any:
    """A uint32 with an item's code at the bottom, and other items' bits above it."""
    words, width = tile
    start = item * width
    lane_words = advance(words, lane)
    low = lane_words[np.uint32(start & ~31)]
    high = lane_words[np.uint32((start + width - 1) & ~31)]
    return funnel_shift(low, high, start)


def item_at_top(tile: Tile, lane: int, item: int) -> Any:
    """A uint32 with an item's code at the top. For a constant item, this is a single shift."""
    words, width = tile
    start, end = item * width, (item + 1) * width
    lane_words = advance(words, lane)
    high = lane_words[(end - 1) & ~31]
    if start >> 5 == (end - 1) >> 5:
        return np.uint32(high << (-end & 31))
    return funnel_shift(lane_words[start & ~31], high, end)


def unpack(tile: Tile, row: int) -> Any:
    """The code of one of a tile's rows, as an int64."""
    words, width = tile
    if width == 32:  # said outright, so that a loop over rows can be vectorised
        return np.int64(words[row])
    start = np.uint32(row >> 5) * width
    place = advance(words, np.uint32(start & ~31 | row & 31))
    high = load_if((start & 31) + width > 32, place, LANES)
    return np.int64(np.uint32(funnel_shift(place[0], high, start) & ((1 << width) - 1)))


def _store_code(item: int, stored: Any, state: tuple[Tile, int, Pointer]) -> Any:
    tile, lane, codes = state
    codes[item * LANES + lane] = item_bits(tile, lane, item) & ((1 << tile[1]) - 1)
    return stored


def _store_lane(lane: int, mask: int, state: tuple[Tile, Pointer]) -> Any:
    return unrolled(32, _store_code, np.uint32(mask), (state[0], lane, state[1]))


def unpack_all(tile: Tile, live: Selection, codes: Pointer) -> Tile:
    """The same tile at 32 bits a code, in `tile_scratch`. That pays if many of its rows will be read."""
    narrow_lanes(live, _store_lane, (tile, codes))
    return codes, 32


def gather(column: Pointer, width: int, segment_tiles: int, row_id: int) -> Any:
    """The code of any row of a table, as an int64."""
    return unpack(load_tile(column, width, locate(row_id >> 10, segment_tiles)), row_id & (TILE_ROWS - 1))


def _items_before(lane: int, end: int) -> Any:
    return np.uint32((1 << ((end - lane + LANES - 1) >> 5)) - 1)


def valid_rows(worker: Worker, rows: int, tile: int) -> Selection:
    """This worker's rows of a tile, less those past the table's end."""
    return select_lanes(worker, _items_before, min(rows - tile * TILE_ROWS, TILE_ROWS))
