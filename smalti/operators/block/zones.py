"""Finds the tiles of a clustered table that a scan must read. A zone is a small number for some codes."""

from typing import Any

import numpy as np

from smalti.operators.block.aggregate import add, add_in_halves, block_totals, hand_in, my_block_replica, plus
from smalti.operators.block.load import locate_among
from smalti.operators.targets import Kernel
from smalti.operators.targets.intrinsics import (
    Pointer,
    Worker,
    advance,
    block_scratch,
    claim_row,
    count_ones,
    flush_rows,
    keep_in_step,
    my_rows,
    pointer_to,
    trailing_zeros,
)

TEST_WORDS = 4  # the addresses of tiles' bounds, of zones' wanted codes and of their sizes; a stage's bit


@Kernel
def count_by_zone(
    worker: Worker,
    words: int,
    keys: Pointer,
    codes: int,
    zone_of: Pointer,
    shift: int,
    zones: int,
    replicas: int,
    wanted: Pointer,
) -> None:
    """Count a bitmap's codes in each zone: `code >> shift`, or `zone_of[code]` if the shift is negative."""
    totals = block_totals(block_scratch(0), zones * replicas)
    mine, private = my_block_replica(worker, totals, replicas)
    for index in my_rows(worker, words):
        word = keys[index] & (1 << min(32, codes - index * 32)) - 1  # it may end in a NULL that no row has
        if shift >= 5:
            add_in_halves(mine, (index >> shift - 5) * replicas, count_ones(word), private)
        while word and shift < 5:
            code = index * 32 + trailing_zeros(word)
            add_in_halves(mine, (zone_of[code] if shift < 0 else code >> shift) * replicas, 1, private)
            word &= word - 1
    hand_in(wanted, totals, (0, zones, 1), replicas, plus, add)


def _any_wanted(wanted: Pointer, first: int, last: int) -> bool:
    zone = first
    while zone <= last:  # four loads at a time, since a tile between two clusters may span every zone
        if (
            wanted[zone]
            | wanted[min(zone + 1, last)]
            | wanted[min(zone + 2, last)]
            | wanted[min(zone + 3, last)]
        ):
            return True
        zone += 4
    return False


def _all_wanted(wanted: Pointer, sizes: Pointer, first: int, last: int) -> bool:
    while first <= last and wanted[first] == sizes[first]:
        first += 1
    return first > last


def _judge(tests: Pointer, count: int, tile: Any) -> int:
    """-1 if no row of a tile can pass; otherwise a bit for each stage that all its rows are sure to."""
    sure = 0
    for number in range(count):
        test = advance(tests, number * TEST_WORDS)
        bounds, wanted = pointer_to(test[0], np.uint16), pointer_to(test[1], np.int64)
        first, last = bounds[2 * tile] + 0, bounds[2 * tile + 1] + 0
        if not _any_wanted(wanted, first, last):
            return -1
        if test[3] and _all_wanted(wanted, pointer_to(test[2], np.int64), first, last):
            sure |= test[3]
    return sure


@Kernel
def list_tiles(
    worker: Worker,
    tiles: int,
    segments: Pointer,
    segment_tiles: int,
    tests: Pointer,
    count: int,
    output: Pointer,
    listed: Pointer,
    sure_stages: Pointer,
) -> None:
    """Append the tiles that pass every test, each with the stages that it need not go through."""
    for tile in my_rows(worker, tiles):
        keep_in_step(tile, tiles)
        segment, within = locate_among(segments, tile, segment_tiles)
        sure = _judge(tests, count, np.int64(segment) * segment_tiles + within)
        if sure >= 0:
            row = claim_row(worker, output)
            listed[row], sure_stages[row] = tile, sure
    flush_rows(worker, output)
