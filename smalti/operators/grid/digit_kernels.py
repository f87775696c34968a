"""The three kernels of a digit pass: histogram, scan and scatter.

A histogram block counts a group of consecutive tiles, and notes its counts as it reaches each one. Only the
groups' totals then need scanning, and no scatter block ever waits for another.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from smalti.operators.block.histogram import clear_histogram, copy_histogram, count_in
from smalti.operators.block.rank import block_place_buckets, warp_clear_counts, warp_rank
from smalti.operators.block.reorder import (
    Holding,
    held_by_block,
    held_by_warp,
    holds,
    load_items,
    reorder_items,
    row_of,
)
from smalti.operators.block.scan import SCAN_BYTES, block_scan, warp_index
from smalti.operators.block.scatter import block_scatter
from smalti.operators.grid.launch import GridKernel, bits_type
from smalti.operators.targets.block_intrinsics import (
    block_index,
    masked,
    registers,
    shared_at,
    sync_block,
    thread_index,
)
from smalti.operators.targets.intrinsics import (
    LANES,
    Pointer,
    advance,
    atomic_add,
    atomic_max,
    choose,
    pointer_to,
    unrolled,
)

Order = tuple[int, int]  # two words for `code_of`
CodeOf = Callable[[Any, Order], Any]  # a row's lead column to the uint64 that digits are cut from

DIGIT_BITS = 8
_COUNT_THREADS, _COUNT_ITEMS, _COUNT_RESIDENT = 256, 8, 8
COUNT_ROWS = _COUNT_THREADS * _COUNT_ITEMS  # every tile is a multiple of this
_SCAN_THREADS, _GROUPS_A_THREAD = 1024, 4
MOST_GROUPS = _SCAN_THREADS * _GROUPS_A_THREAD


class PassKind(NamedTuple):
    """What a pass's kernels are compiled for."""

    code_of: CodeOf
    lead_type: Any
    carried_sizes: tuple[int, int]  # bytes a row; zero for a column that is absent
    bits: int = DIGIT_BITS
    writes_lead: bool = True
    checks_codes: bool = False


class TileShape(NamedTuple):
    threads: int
    items: int  # rows for each thread
    resident: int  # blocks on a multiprocessor


def scatter_header_bytes(threads: int, bits: int) -> int:
    """The shared memory before the staged rows: each bucket's place in the output, and each warp's counts."""
    return SCAN_BYTES + ((4 + 2 * threads // LANES) << bits)


def _digit_function(code_of: CodeOf, bits: int) -> Callable[[Any, Any], Any]:
    def digit_of(lead: Any, digit: tuple[Order, int]) -> Any:
        return np.uint32(code_of(lead, digit[0]) >> digit[1] & (1 << bits) - 1)

    return digit_of


@lru_cache(256)
def histogram_kernel(code_of: CodeOf, lead_type: Any, bits: int, checks_codes: bool) -> GridKernel:
    digit_of, buckets = _digit_function(code_of, bits), 1 << bits

    def count_item(step: int, stray: int, state: Any) -> Any:
        held, holding, digit, limit = state
        item = _COUNT_ITEMS - 1 - step  # backwards, to end on the first stray
        if holds(holding, item):
            count_in(shared_at(0, np.uint32), digit_of(held[item], digit))
            if checks_codes and code_of(held[item], digit[0]) >= np.uint64(limit):
                return np.int32(row_of(holding, item))
        return stray

    def count_rows(leads: Pointer, rows: int, is_full: bool, digit: Any, limit: int) -> Any:
        """Returns the first of this thread's rows whose code reaches the limit, or -1."""
        held, holding = (
            registers(_COUNT_ITEMS, lead_type),
            held_by_block(_COUNT_THREADS, _COUNT_ITEMS, rows, is_full),
        )
        load_items(leads, holding, held)
        return unrolled(_COUNT_ITEMS, count_item, np.int32(-1), (held, holding, digit, limit))

    def count_group(
        worker: int, lead: int, rows: int, group_tiles: int, flip: int, base: int, shift: int,
        tile_counts: int, group_counts: int, tile_rows: int, totals: int, limit: int, stray_mark: int,
    ) -> None:  # fmt: skip
        """The stray mark is raised to the number of rows from the first stray code to the end."""
        counts, digit, tile = shared_at(0, np.uint32), ((flip, base), shift), block_index() * group_tiles
        clear_histogram(counts, buckets)
        row, end = tile * tile_rows, min((tile + group_tiles) * tile_rows, rows)
        while row < end:
            if row == tile * tile_rows:
                copy_histogram(counts, buckets, advance(pointer_to(tile_counts, np.uint32), tile * buckets))
                tile += 1
            leads = advance(pointer_to(lead, lead_type), row)
            if end - row >= COUNT_ROWS:
                stray = count_rows(leads, COUNT_ROWS, True, digit, limit)
            else:
                stray = count_rows(leads, end - row, False, digit, limit)
            if stray >= 0:
                atomic_max(pointer_to(stray_mark, np.int64), 0, rows - row - stray)
            row += COUNT_ROWS
        copy_histogram(counts, buckets, advance(pointer_to(group_counts, np.uint32), block_index() * buckets))
        if thread_index() < buckets:
            atomic_add(pointer_to(totals, np.uint32), thread_index(), counts[thread_index()])

    return GridKernel(count_group, _COUNT_THREADS, _COUNT_RESIDENT, 4 * buckets)


def _scan_bucket(
    worker: int, group_counts: int, groups: int, buckets: int, totals: int, offsets: int, offset_count: int
) -> None:
    """Block b turns each group's count of bucket b into the output row at which those rows start."""
    bucket, thread = block_index(), thread_index()
    counts = advance(pointer_to(group_counts, np.uint32), bucket)
    held, total = registers(_GROUPS_A_THREAD, np.uint32), np.uint32(0)
    for item in range(_GROUPS_A_THREAD):
        group = thread * _GROUPS_A_THREAD + item
        held[item] = counts[group * buckets] if group < groups else np.uint32(0)
        total = np.uint32(total + held[item])
    earlier = pointer_to(totals, np.uint32)[thread] if thread < bucket else np.uint32(0)
    bucket_start = block_scan(earlier, _SCAN_THREADS, shared_at(0, np.uint32))[1]
    before, bucket_rows = block_scan(total, _SCAN_THREADS, shared_at(SCAN_BYTES, np.uint32))
    running = bucket_start + before
    for item in range(_GROUPS_A_THREAD):
        group = thread * _GROUPS_A_THREAD + item
        if group < groups:
            counts[group * buckets] = running
        running += held[item]
    if thread == 0 and bucket + 1 < offset_count:
        pointer_to(offsets, np.int64)[bucket + 1] = bucket_start + bucket_rows
        if bucket == 0:
            pointer_to(offsets, np.int64)[0] = 0


SCAN_KERNEL = GridKernel(_scan_bucket, _SCAN_THREADS, 2, 2 * SCAN_BYTES)


@lru_cache(256)
def scatter_kernel(kind: PassKind, shape: TileShape) -> GridKernel:
    """Warps rank their rows, the block reorders them in shared memory, and each bucket's leave as one run."""
    code_of, lead_type, (first_size, second_size), bits, writes_lead, _ = kind
    threads, items, resident = shape
    digit_of, buckets, tile_rows = _digit_function(code_of, bits), 1 << bits, threads * items
    first_type, second_type = bits_type(first_size), bits_type(second_size)
    moves_at, counts_at, lead_at = SCAN_BYTES, SCAN_BYTES + 4 * buckets, scatter_header_bytes(threads, bits)
    first_at = lead_at + tile_rows * np.dtype(lead_type).itemsize
    second_at = first_at + tile_rows * first_size

    def rank_item(item: int, places: Pointer, state: Any) -> Pointer:
        held, holding, digit, counts = state
        bucket = choose(holds(holding, item), digit_of(held[item], digit), buckets - 1)  # padding ranks last
        places[item] = masked(bucket * 0x10000 + warp_rank(bucket, bits, counts), -1)  # one register for both
        return places

    def stage_lead(leads: Pointer, holding: Holding, digit: Any, output_start: Any, places: Pointer) -> None:
        held, counts = registers(items, lead_type), shared_at(counts_at, np.uint16)
        my_counts = advance(counts, warp_index() * buckets)
        load_items(leads, holding, held)
        warp_clear_counts(my_counts, buckets)
        unrolled(items, rank_item, places, (held, holding, digit, my_counts))
        sync_block()
        start = block_place_buckets(counts, buckets, threads, shared_at(0, np.uint32))
        if thread_index() < buckets:
            shared_at(moves_at, np.uint32)[thread_index()] = output_start - start
        sync_block()
        for item in range(items):
            places[item] = (places[item] + my_counts[np.uint32(places[item] >> 16)]) & 0xFFFF
        reorder_items(held, holding, places, shared_at(lead_at, lead_type))

    def write_place(place: int, state: Any) -> None:
        outputs, digit = state
        lead = shared_at(lead_at, lead_type)[place]
        row = np.uint32(shared_at(moves_at, np.uint32)[digit_of(lead, digit)] + place)
        if writes_lead:
            outputs[0][row] = lead
        if first_size:
            outputs[1][row] = shared_at(first_at, first_type)[place]
        if second_size:
            outputs[2][row] = shared_at(second_at, second_type)[place]

    def move_rows(
        sources: Any, outputs: Any, rows: int, is_full: bool, digit: Any, output_start: Any
    ) -> None:
        holding, places = held_by_warp(items, rows, is_full), registers(items, np.uint32)
        stage_lead(sources[0], holding, digit, output_start, places)
        if first_size:
            firsts = registers(items, first_type)
            load_items(sources[1], holding, firsts)
            reorder_items(firsts, holding, places, shared_at(first_at, first_type))
        if second_size:
            seconds = registers(items, second_type)
            load_items(sources[2], holding, seconds)
            reorder_items(seconds, holding, places, shared_at(second_at, second_type))
        sync_block()
        block_scatter(held_by_block(threads, items, rows, is_full), write_place, (outputs, digit))

    def columns(lead: int, first: int, second: int, row: int) -> Any:
        return (
            advance(pointer_to(lead, lead_type), row),
            advance(pointer_to(first, first_type), row),
            advance(pointer_to(second, second_type), row),
        )

    def scatter_tile(
        worker: int, lead_in: int, first_in: int, second_in: int, lead_out: int, first_out: int,
        second_out: int, rows: int, group_tiles: int, flip: int, base: int, shift: int, tile_counts: int,
        group_starts: int,
    ) -> None:  # fmt: skip
        tile, bucket, output_start = block_index(), thread_index(), np.uint32(0)
        if bucket < buckets:
            group = np.int64(np.uint32(tile) // np.uint32(group_tiles))
            within_group = pointer_to(tile_counts, np.uint32)[tile * buckets + bucket]
            output_start = np.uint32(
                pointer_to(group_starts, np.uint32)[group * buckets + bucket] + within_group
            )
        row, digit = tile * tile_rows, ((flip, base), shift)
        sources = columns(lead_in, first_in, second_in, row)
        outputs = columns(lead_out, first_out, second_out, 0)
        if rows - row >= tile_rows:
            move_rows(sources, outputs, tile_rows, True, digit, output_start)
        else:
            move_rows(sources, outputs, rows - row, False, digit, output_start)

    return GridKernel(scatter_tile, threads, resident, second_at + tile_rows * second_size)
