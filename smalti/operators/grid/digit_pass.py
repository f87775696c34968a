"""One stable pass that groups rows by a digit of up to eight bits: histogram, scan, scatter.

Split, multisplit and radix sort are all made of these. A digit is cut from `code_of(lead, order)`, a uint64
computed from a row's lead column. Up to two more columns are carried along.

A histogram block counts a group of consecutive tiles, and notes its counts as it reaches each one. Only the
groups' totals then need scanning, and no scatter block ever waits for another.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from smalti.operators.block.rank import block_place_buckets, warp_clear_counts, warp_rank
from smalti.operators.block.reorder import (
    Holding,
    held_by_block,
    held_by_warp,
    holds,
    load_items,
    prefetch_rows,
    reorder_items,
    row_of,
)
from smalti.operators.block.scan import SCAN_BYTES, block_scan, warp_index
from smalti.operators.grid.launch import GridKernel, Workspace, bits_type, ceil_divide
from smalti.operators.targets.block_intrinsics import (
    block_index,
    masked,
    registers,
    shared_at,
    sync_block,
    thread_index,
)
from smalti.operators.targets.cuda import CudaTarget
from smalti.operators.targets.intrinsics import (
    LANES,
    Pointer,
    advance,
    atomic_add,
    atomic_max,
    choose,
    pointer_to,
)

Order = tuple[int, int]  # two words that mean what `code_of` wants them to
CodeOf = Callable[[Any, Order], Any]

DIGIT_BITS = 8
THREADS, ITEMS, RESIDENT, AHEAD, COUNT_THREADS, COUNT_RESIDENT = 512, 16, 2, 0, 512, 3
_SCAN_THREADS = 1024
_GROUPS_A_THREAD = 4
_MOST_GROUPS = _SCAN_THREADS * _GROUPS_A_THREAD


class PassShape(NamedTuple):
    """What a pass's kernels are compiled for."""

    code_of: CodeOf
    lead_type: Any
    carried_sizes: tuple[int, int]  # bytes a row; zero for a column that is absent
    bits: int = DIGIT_BITS
    writes_lead: bool = True
    checks_codes: bool = False

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.lead_type).itemsize + sum(self.carried_sizes)


@cache
def _items(row_bytes: int, shared_limit: int) -> int:
    """As many rows for each thread as leave room for two blocks on a multiprocessor."""
    room = shared_limit // RESIDENT - _header_bytes(1 << DIGIT_BITS)
    return max(2, min(ITEMS, room // (THREADS * row_bytes)))


def _header_bytes(buckets: int) -> int:
    return SCAN_BYTES + (4 + 2 * THREADS // LANES) * max(buckets, 4)


def _digit_function(code_of: CodeOf, bits: int) -> Callable[[Any, Any], Any]:
    def digit_of(lead: Any, digit: tuple[Order, int]) -> Any:
        return np.uint32(code_of(lead, digit[0]) >> digit[1] & (1 << bits) - 1)

    return digit_of


@lru_cache(256)
def histogram_kernel(
    code_of: CodeOf, lead_type: Any, bits: int, checks_codes: bool, tile_rows: int
) -> GridKernel:
    digit_of, buckets = _digit_function(code_of, bits), 1 << bits
    threads = COUNT_THREADS
    items = tile_rows // threads

    def count_tile(tile: Pointer, holding: Holding, digit: Any, noted: Pointer, limit: int) -> Any:
        """Returns the first of this thread's rows whose code is over the limit, or -1."""
        held, counts = registers(items, lead_type), shared_at(0, np.uint32)
        load_items(tile, holding, held)
        sync_block()
        if thread_index() < buckets:
            noted[thread_index()] = counts[thread_index()]
        sync_block()
        stray = np.int32(-1)
        for step in range(items):
            item = items - 1 - step
            if holds(holding, item):
                atomic_add(counts, digit_of(held[item], digit), 1)
                if checks_codes:
                    stray = choose(
                        code_of(held[item], digit[0]) >= np.uint64(limit),
                        np.int32(row_of(holding, item)),
                        stray,
                    )
        return stray

    def count_group(
        worker: int, lead: int, rows: int, group_tiles: int, flip: int, base: int, shift: int,
        tile_counts: int, group_counts: int, totals: int, limit: int, stray_mark: int,
    ) -> None:  # fmt: skip
        bucket, counts, digit = thread_index(), shared_at(0, np.uint32), ((flip, base), shift)
        if bucket < buckets:
            counts[bucket] = 0
        tile = block_index() * group_tiles
        while tile < (block_index() + 1) * group_tiles and tile * tile_rows < rows:
            leads = advance(pointer_to(lead, lead_type), tile * tile_rows)
            noted, left = advance(pointer_to(tile_counts, np.uint32), tile * buckets), rows - tile * tile_rows
            if left >= tile_rows:
                stray = count_tile(leads, held_by_block(threads, items, tile_rows, True), digit, noted, limit)
            else:
                stray = count_tile(leads, held_by_block(threads, items, left, False), digit, noted, limit)
            if stray >= 0:
                atomic_max(pointer_to(stray_mark, np.int64), 0, left - stray)
            tile += 1
        sync_block()
        if bucket < buckets:
            pointer_to(group_counts, np.uint32)[block_index() * buckets + bucket] = counts[bucket]
            atomic_add(pointer_to(totals, np.uint32), bucket, counts[bucket])

    return GridKernel(
        count_group, threads, COUNT_RESIDENT if items * np.dtype(lead_type).itemsize <= 64 else 2, 4 * buckets
    )


def _scan_bucket(
    worker: int, group_counts: int, groups: int, buckets: int, totals: int, offsets: int, offset_count: int
) -> None:
    """Block b turns each group's count of bucket b into the output row at which those rows start."""
    bucket, thread = block_index(), thread_index()
    counts, held = (
        advance(pointer_to(group_counts, np.uint32), bucket),
        registers(_GROUPS_A_THREAD, np.uint32),
    )
    total = np.uint32(0)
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
def scatter_kernel(shape: PassShape, items: int) -> GridKernel:
    """Warps rank their rows, the block reorders them in shared memory, and each bucket's leave as one run."""
    code_of, lead_type, (first_size, second_size), bits, writes_lead, _ = shape
    digit_of, buckets, threads, ahead = _digit_function(code_of, bits), 1 << bits, THREADS, AHEAD
    first_type, second_type, tile_rows = bits_type(first_size), bits_type(second_size), threads * items
    lead_size = np.dtype(lead_type).itemsize
    shifts_at, counts_at, lead_at = SCAN_BYTES, SCAN_BYTES + 4 * buckets, _header_bytes(buckets)
    first_at = lead_at + tile_rows * lead_size
    second_at = first_at + tile_rows * first_size

    def stage_lead(leads: Pointer, holding: Holding, digit: Any, output_start: int, places: Pointer) -> None:
        held = registers(items, lead_type)
        counts = shared_at(counts_at, np.uint16)
        my_counts = advance(counts, warp_index() * buckets)
        load_items(leads, holding, held)
        warp_clear_counts(my_counts, buckets)
        for item in range(items):
            # Rows past the end rank last of all.
            bucket = choose(holds(holding, item), digit_of(held[item], digit), buckets - 1)
            rank = warp_rank(bucket, bits, my_counts)
            places[item] = masked(bucket * 0x10000 + rank, -1)  # one register for both
        sync_block()
        start = block_place_buckets(counts, buckets, threads, shared_at(0, np.uint32))
        if thread_index() < buckets:
            shared_at(shifts_at, np.uint32)[thread_index()] = output_start - start
        sync_block()
        for item in range(items):
            places[item] = (places[item] + my_counts[np.uint32(places[item] >> 16)]) & 0xFFFF
        reorder_items(held, holding, places, shared_at(lead_at, lead_type))

    def scatter_rows(
        sources: Any, outputs: Any, rows: int, is_full: bool, digit: Any, output_start: int
    ) -> None:
        holding, places = held_by_warp(items, rows, is_full), registers(items, np.uint32)
        firsts, seconds = shared_at(first_at, first_type), shared_at(second_at, second_type)
        stage_lead(sources[0], holding, digit, output_start, places)
        if first_size:
            held_firsts = registers(items, first_type)
            load_items(sources[1], holding, held_firsts)
            reorder_items(held_firsts, holding, places, firsts)
        if second_size:
            held_seconds = registers(items, second_type)
            load_items(sources[2], holding, held_seconds)
            reorder_items(held_seconds, holding, places, seconds)
        sync_block()
        holding = held_by_block(threads, items, rows, is_full)
        for item in range(items):
            if holds(holding, item):
                place = row_of(holding, item)
                lead = shared_at(lead_at, lead_type)[place]
                row = np.uint32(shared_at(shifts_at, np.uint32)[digit_of(lead, digit)] + place)
                if writes_lead:
                    outputs[0][row] = lead
                if first_size:
                    outputs[1][row] = firsts[place]
                if second_size:
                    outputs[2][row] = seconds[place]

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
            group_start = pointer_to(group_starts, np.uint32)[group * buckets + bucket]
            output_start = np.uint32(
                group_start + pointer_to(tile_counts, np.uint32)[tile * buckets + bucket]
            )
        row, digit = tile * tile_rows, ((flip, base), shift)
        sources, outputs = (
            columns(lead_in, first_in, second_in, row),
            columns(lead_out, first_out, second_out, 0),
        )
        if ahead and rows - row >= (ahead + 1) * tile_rows:
            prefetch_rows(
                pointer_to(lead_in + (row + ahead * tile_rows) * lead_size, np.uint32),
                tile_rows * lead_size,
                threads,
            )
        if rows - row >= tile_rows:
            # The carried columns have no registers to wait in until the lead is staged.
            prefetch_rows(pointer_to(first_in + row * first_size, np.uint32), tile_rows * first_size, threads)
            prefetch_rows(
                pointer_to(second_in + row * second_size, np.uint32), tile_rows * second_size, threads
            )
            scatter_rows(sources, outputs, tile_rows, True, digit, output_start)
        else:
            scatter_rows(sources, outputs, rows - row, False, digit, output_start)

    return GridKernel(scatter_tile, threads, RESIDENT, second_at + tile_rows * second_size)


def table_sizes(target: CudaTarget, shape: PassShape, rows: int) -> list[int]:
    """The bytes of the tables that passes over at most `rows` rows need."""
    tiles = max(1, ceil_divide(rows, THREADS * _items(shape.row_bytes, target.shared_bytes)))
    return [4 * tiles << shape.bits, 4 * min(tiles, _MOST_GROUPS) << shape.bits, 4 << shape.bits]


class DigitPasses:
    """Launches passes. The workspace's first parts must have the `table_sizes`."""

    def __init__(
        self, target: CudaTarget, shape: PassShape, workspace: Workspace, order: Order = (0, 0)
    ) -> None:
        self._target, self._workspace, self._order = target, workspace, order
        self._buckets = 1 << shape.bits
        items = _items(shape.row_bytes, target.shared_bytes)
        self._tile_rows = THREADS * items
        self._histogram = histogram_kernel(
            shape.code_of, shape.lead_type, shape.bits, shape.checks_codes, self._tile_rows
        )
        self._scatter = scatter_kernel(shape, items)

    def run(
        self,
        sources: Sequence[int],
        outputs: Sequence[int],
        rows: int,
        shift: int,
        check: tuple[int, int] = (0, 0),
        offsets: tuple[int, int] = (0, 0),
    ) -> None:
        """Move three columns, given by address.

        `check` is a limit for codes and the address of an int64, which is raised to the number of rows from
        the first that reaches the limit to the end. `offsets` is where to write bucket offsets, and how many.
        """
        target, (tile_counts, group_counts, totals) = self._target, self._workspace.addresses[:3]
        tiles = ceil_divide(rows, self._tile_rows)
        group_tiles = ceil_divide(tiles, _MOST_GROUPS)
        groups = ceil_divide(tiles, group_tiles)
        layout = rows, group_tiles, *self._order, shift, tile_counts, group_counts
        self._workspace.clear(totals, 4 * self._buckets)
        self._histogram.launch(target, groups, sources[0], *layout, totals, *check)
        SCAN_KERNEL.launch(target, self._buckets, group_counts, groups, self._buckets, totals, *offsets)
        self._scatter.launch(target, tiles, *sources, *outputs, *layout)
