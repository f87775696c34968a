"""Loading packed columns.

A tile is 1024 rows: 32 lanes of 32 items, with row = item * 32 + lane. At `width` bits a code, each lane
holds `width` 32-bit words, and word j of a lane is word `j * 32 + lane` of the tile. A column is a table of
its segments' addresses, each segment a run of tiles.

A tile may instead be stored in runs of equal codes. Each item's 32 rows are cut into runs of their own. Word
`item` has a bit for each row that starts a run. After those 32 words, run n of an item lies where row
`n * 32 + item` would.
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
    choose,
    count_ones,
    funnel_shift,
    load_if,
    narrow_lanes,
    pointer_to,
    prefetch_lines,
    select_lanes,
    unrolled,
)

Place = tuple[Any, Any]  # a segment, and a tile within it
Tile = tuple[Pointer, int, bool]  # a tile's codes, their width, and whether there is one for each run


def locate(tile: int, segment_tiles: int) -> Place:
    segment = np.uint32(np.uint32(tile) // np.uint32(segment_tiles))
    return segment, np.uint32(tile - segment * segment_tiles)


def locate_among(segments: Pointer, tile: int, segment_tiles: int) -> Place:
    """For a scan that visits only some segments, whose numbers are listed."""
    turn, within = locate(tile, segment_tiles)
    return segments[turn], within


def row_id(place: Place, segment_tiles: int, row: int) -> Any:
    return (np.int64(place[0]) * segment_tiles + place[1]) * TILE_ROWS + row


def _words_at(column: Pointer, lane_words: int, place: Place) -> Pointer:
    segment, tile = place
    return pointer_to(column[segment] + tile * (lane_words * LANES * 4), np.uint32)


def load_tile(column: Pointer, width: int, place: Place) -> Tile:
    """Find a column's tile. Its words are read only when codes are unpacked."""
    return _words_at(column, width, place), width, False


def load_runs(column: Pointer, width: int, lane_words: int, place: Place) -> Tile:
    """The same, for a column in runs, whose tiles have `lane_words` words a lane."""
    return advance(_words_at(column, lane_words, place), LANES), width, True


def run_starts(tile: Tile, item: int) -> Any:
    return tile[0][np.int64(item) - LANES]


def prefetch_words(column: Pointer, lane_words: int, count: int, place: Place) -> None:
    """Start fetching the first `count` words of each lane of a tile."""
    prefetch_lines(_words_at(column, lane_words, place), count)


def item_bits(tile: Tile, lane: int, item: int) -> Any:
    """A uint32 with an item's code at the bottom, and other items' bits above it."""
    words, width, _ = tile
    start = item * width
    lane_words = advance(words, lane)
    low = lane_words[np.uint32(start & ~31)]
    high = lane_words[np.uint32((start + width - 1) & ~31)]
    return funnel_shift(low, high, start)


def item_at_top(tile: Tile, lane: int, item: int) -> Any:
    """A uint32 with an item's code at the top. For a constant item, this is a single shift."""
    words, width, _ = tile
    start, end = item * width, (item + 1) * width
    lane_words = advance(words, lane)
    high = lane_words[(end - 1) & ~31]
    if start >> 5 == (end - 1) >> 5:
        return np.uint32(high << (-end & 31))
    return funnel_shift(lane_words[start & ~31], high, end)


def unpack(tile: Tile, row: int) -> Any:
    """The code of one of a tile's rows, as an int64."""
    words, width, in_runs = tile
    if in_runs:
        earlier = np.uint32(run_starts(tile, row >> 5) & np.uint32((2 << (row & 31)) - 2))
        return _unpack_at(words, width, np.uint32(count_ones(earlier) * LANES + (row >> 5)))
    return _unpack_at(words, width, row)


def _unpack_at(words: Pointer, width: int, row: Any) -> Any:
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
    return codes, 32, False


def gather(column: Pointer, width: int, segment_tiles: int, row_id: int) -> Any:
    """The code of any row of a table, as an int64."""
    return unpack(load_tile(column, width, locate(row_id >> 10, segment_tiles)), row_id & (TILE_ROWS - 1))


def gather_run(column: Pointer, width: int, lane_words: int, segment_tiles: int, row_id: int) -> Any:
    """The same, for a column in runs."""
    tile = load_runs(column, width, lane_words, locate(row_id >> 10, segment_tiles))
    return unpack(tile, row_id & (TILE_ROWS - 1))


def is_past_end(rows: int, tile: int) -> Any:
    return np.int32(tile) >= np.int32((rows + TILE_ROWS - 1) >> 10)


def _items_before(lane: int, end: Any) -> Any:
    return np.uint32((1 << np.uint32(np.uint32(end - lane + LANES - 1) >> 5)) - 1)


def valid_rows(worker: Worker, rows: int, tile: int) -> Selection:
    """This worker's rows of a tile, less those past the table's end."""
    end = choose(np.int32(tile) < np.int32(rows >> 10), np.uint32(TILE_ROWS), rows & TILE_ROWS - 1)
    return select_lanes(worker, _items_before, end)
