"""Stable selection in one pass over memory."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from smalti.operators.block.rank import warp_rank_flag
from smalti.operators.block.reorder import Holding, held_by_warp, holds, load_items, prefetch_rows
from smalti.operators.block.scan import SCAN_BYTES, lane_index, look_back, scan_warps, warp_index
from smalti.operators.grid.launch import GridKernel, Workspace, bits_type, buffer_of, ceil_divide, size_of
from smalti.operators.targets import Array
from smalti.operators.targets.block_intrinsics import (
    block_index,
    registers,
    shared_at,
    sync_block,
    sync_lanes,
    thread_index,
)
from smalti.operators.targets.cuda import CudaTarget
from smalti.operators.targets.intrinsics import LANES, Pointer, advance, choose, pointer_to

THREADS, RESIDENT, BYTES, AHEAD = 256, 4, 128, 0
_HEADER_BYTES = 2 * SCAN_BYTES


def _items(row_bytes: int) -> int:
    return min(BYTES // 4, BYTES // row_bytes)


def _write_run(staged: Pointer, count: int, output: Pointer) -> None:
    for row in range(np.int32(lane_index()), np.int32(count), np.int32(LANES)):
        output[row] = staged[row]


@lru_cache(256)
def compact_kernel(keeps: Callable[[Any], bool], key_type: Any, value_size: int) -> GridKernel:
    """Each warp packs its survivors in shared memory; the block then learns where its own go."""
    key_size, value_type = np.dtype(key_type).itemsize, bits_type(value_size)
    threads, items, ahead = THREADS, _items(key_size + value_size), AHEAD
    tile_rows = threads * items

    def pack(keys: Pointer, values: Pointer, holding: Holding, staged: Any) -> Any:
        held_keys, held_values = registers(items, key_type), registers(items, value_type)
        load_items(keys, holding, held_keys)
        if value_size:
            load_items(values, holding, held_values)
        count = np.uint32(0)
        for item in range(items):
            is_kept = holds(holding, item) & keeps(held_keys[item])
            rank, kept = warp_rank_flag(is_kept)
            # Rejected rows go just past the kept ones, to be overwritten. That is cheaper than a branch.
            place = np.uint32(count + choose(is_kept, rank, rank + (LANES - 1 - lane_index())))
            staged[0][place] = held_keys[item]
            if value_size:
                staged[1][place] = held_values[item]
            sync_lanes()
            count = np.uint32(count + kept)
        return count

    def compact_tile(
        worker: int, keys_in: int, values_in: int, keys_out: int, values_out: int, rows: int, states: int
    ) -> None:
        tile, warp_start = block_index(), warp_index() * items * LANES
        keys = advance(pointer_to(keys_in, key_type), tile * tile_rows)
        values = advance(pointer_to(values_in, value_type), tile * tile_rows)
        staged_keys = advance(shared_at(_HEADER_BYTES, key_type), warp_start)
        staged_values = advance(shared_at(_HEADER_BYTES + tile_rows * key_size, value_type), warp_start)
        left = rows - tile * tile_rows
        if ahead and left >= (ahead + 1) * tile_rows:
            prefetch_rows(
                pointer_to(keys_in + (tile + ahead) * tile_rows * key_size, np.uint32),
                tile_rows * key_size,
                threads,
            )
        if left >= tile_rows:
            count = pack(keys, values, held_by_warp(items, tile_rows, True), (staged_keys, staged_values))
        else:
            count = pack(keys, values, held_by_warp(items, left, False), (staged_keys, staged_values))

        earlier_warps, total = scan_warps(count, threads // LANES, shared_at(0, np.uint32))
        tile_start = shared_at(SCAN_BYTES, np.uint32)
        if warp_index() == 0:
            earlier_tiles = look_back(pointer_to(states, np.uint64), tile, total)
            if thread_index() == 0:
                tile_start[0] = earlier_tiles
        sync_block()

        start = tile_start[0] + earlier_warps
        _write_run(staged_keys, count, advance(pointer_to(keys_out, key_type), start))
        if value_size:
            _write_run(staged_values, count, advance(pointer_to(values_out, value_type), start))

    return GridKernel(compact_tile, threads, RESIDENT, _HEADER_BYTES + tile_rows * (key_size + value_size))


def compact(
    target: CudaTarget, keys: Array, keeps: Callable[[Any], bool], values: Array | None
) -> tuple[Array, Array | None]:
    rows = len(keys)
    tiles = max(1, ceil_divide(rows, THREADS * _items(keys.itemsize + size_of(values))))
    kept_keys = target.xp.empty(rows, keys.dtype)
    kept_values = None if values is None else target.xp.empty(rows, values.dtype)
    workspace = Workspace(target, [8 * tiles])
    (states,) = workspace.addresses
    workspace.clear(states, 8 * tiles)
    kernel = compact_kernel(keeps, keys.dtype.type, size_of(values))
    kernel.launch(target, tiles, *buffer_of(keys, values), *buffer_of(kept_keys, kept_values), rows, states)
    count = int(workspace.read(states + 8 * (tiles - 1), 1, np.uint32)[0])
    return _trim(kept_keys, count), None if kept_values is None else _trim(kept_values, count)


def _trim(column: Array, count: int) -> Array:
    """A view would keep the whole allocation alive, so a small result is copied out of it."""
    return column[:count].copy() if count < len(column) // 4 else column[:count]
