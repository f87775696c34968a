"""Finds the tiles of a clustered table that a scan must read. A zone is a small number for some codes."""

import numpy as np

from smalti.operators.block.load import locate_among
from smalti.operators.targets import Kernel
from smalti.operators.targets.intrinsics import (
    Pointer,
    Worker,
    claim_row,
    flush_rows,
    keep_in_step,
    my_rows,
    pointer_to,
    trailing_zeros,
)


@Kernel
def mark_zones(worker: Worker, words: int, keys: Pointer, zone_of: Pointer, wanted: Pointer) -> None:
    """Flag each zone that a bitmap has a key in. Flags are bytes, so that workers need no atomics."""
    for index in my_rows(worker, words):
        word = keys[index] + 0
        while word:
            _flag(wanted, zone_of[index * 32 + trailing_zeros(word)])
            word &= word - 1


@Kernel
def mark_shifted_zones(worker: Worker, words: int, keys: Pointer, shift: int, wanted: Pointer) -> None:
    """The same, where a key's zone is its top bits."""
    for index in my_rows(worker, words):
        word = keys[index] + 0
        while word:
            _flag(wanted, (index * 32 + trailing_zeros(word)) >> shift)
            word = word & (word - 1) if shift < 5 else 0


def _flag(flags: Pointer, zone: int) -> None:
    if not flags[zone]:
        flags[zone] = 1


def _any_flag_within(flags: Pointer, first: int, last: int) -> bool:
    """`flags` reads them four at a time."""
    for index in range(first >> 2, (last >> 2) + 1):
        low, high = max(0, first - index * 4), min(3, last - index * 4)
        if (flags[index] & (2 << 8 * high) - 1) >> 8 * low:
            return True
    return False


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
) -> None:
    """Append the tiles that pass every test. A test is two addresses: tiles' bounds, and the zones wanted."""
    for tile in my_rows(worker, tiles):
        keep_in_step(tile, tiles)
        segment, within = locate_among(segments, tile, segment_tiles)
        number, passed = np.int64(segment) * segment_tiles + within, 0
        while passed < count:
            bounds, wanted = (
                pointer_to(tests[2 * passed], np.uint16),
                pointer_to(tests[2 * passed + 1], np.uint32),
            )
            if not _any_flag_within(wanted, bounds[2 * number] + 0, bounds[2 * number + 1] + 0):
                break
            passed += 1
        if passed == count:
            listed[claim_row(worker, output)] = tile
    flush_rows(worker, output)
