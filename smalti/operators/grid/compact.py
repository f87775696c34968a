"""Stable selection in one pass over memory."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from smalti.operators.block.rank import warp_rank_flag
from smalti.operators.block.reorder import Holding, held_by_warp, holds, load_items, row_of
from smalti.operators.block.scan import SCAN_BYTES, STATE_BYTES, lane_index, look_back, scan_warps, warp_index
from smalti.operators.block.scatter import warp_write_run
from smalti.operators.functions import RAISED, RowWithoutResult
from smalti.operators.grid.launch import (
    GridKernel,
    Workspace,
    bits_type,
    buffer_of,
    ceil_divide,
    empty_like,
    size_of,
)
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
from smalti.operators.targets.intrinsics import (
    LANES,
    Pointer,
    advance,
    atomic_max,
    choose,
    pointer_to,
    unrolled,
)

_THREADS, _RESIDENT, _REGISTERS_FOR_ROWS = 512, 3, 24
_HEADER_BYTES = 2 * SCAN_BYTES


def _items(key_size: int, value_size: int) -> int:
    return _REGISTERS_FOR_ROWS // (ceil_divide(key_size, 4) + ceil_divide(value_size, 4))


@lru_cache(256)
def compact_kernel(keeps: Callable[[Any], int], key_type: Any, value_size: int) -> GridKernel:
    """Each warp packs its survivors in shared memory; the block then learns where its own go."""
    key_size, value_type = np.dtype(key_type).itemsize, bits_type(value_size)
    items = _items(key_size, value_size)
    tile_rows = _THREADS * items

    def pack_item(item: int, count: int, state: Any) -> Any:
        held, holding, staged, (mark, rows_left) = state
        verdict = choose(holds(holding, item), keeps(held[0][item]), 0)
        if verdict == RAISED:
            atomic_max(mark, 0, rows_left - row_of(holding, item))
        is_kept = verdict > 0
        rank, kept = warp_rank_flag(is_kept)
        # Rejected rows go just past the kept ones, to be overwritten. That is cheaper than a branch.
        place = np.uint32(count + choose(is_kept, rank, rank + (LANES - 1 - lane_index())))
        staged[0][place] = held[0][item]
        if value_size:
            staged[1][place] = held[1][item]
        sync_lanes()
        return np.uint32(count + kept)

    def pack(keys: Pointer, values: Pointer, holding: Holding, staged: Any, failure: Any) -> Any:
        held = registers(items, key_type), registers(items, value_type)
        load_items(keys, holding, held[0])
        if value_size:
            load_items(values, holding, held[1])
        return unrolled(items, pack_item, np.uint32(0), (held, holding, staged, failure))

    def compact_tile(
        worker: int, keys_in: int, values_in: int, keys_out: int, values_out: int, rows: int, states: int,
        mark: int,
    ) -> None:  # fmt: skip
        """The mark is raised to the number of rows from the first for which `keeps` failed to the end."""
        tile, warp_start = block_index(), warp_index() * items * LANES
        keys = advance(pointer_to(keys_in, key_type), tile * tile_rows)
        values = advance(pointer_to(values_in, value_type), tile * tile_rows)
        staged_keys = advance(shared_at(_HEADER_BYTES, key_type), warp_start)
        staged_values = advance(shared_at(_HEADER_BYTES + tile_rows * key_size, value_type), warp_start)
        staged, left = (staged_keys, staged_values), rows - tile * tile_rows
        failure = pointer_to(mark, np.int64), left
        if left >= tile_rows:
            count = pack(keys, values, held_by_warp(items, tile_rows, True), staged, failure)
        else:
            count = pack(keys, values, held_by_warp(items, left, False), staged, failure)

        earlier_warps, total = scan_warps(count, _THREADS // LANES, shared_at(0, np.uint32))
        tile_start = shared_at(SCAN_BYTES, np.uint32)
        if warp_index() == 0:
            earlier_tiles = look_back(pointer_to(states, np.uint64), tile, total)
            if thread_index() == 0:
                tile_start[0] = earlier_tiles
        sync_block()

        start = tile_start[0] + earlier_warps
        warp_write_run(staged_keys, count, advance(pointer_to(keys_out, key_type), start))
        if value_size:
            warp_write_run(staged_values, count, advance(pointer_to(values_out, value_type), start))

    return GridKernel(compact_tile, _THREADS, _RESIDENT, _HEADER_BYTES + tile_rows * (key_size + value_size))


def compact(
    target: CudaTarget, keys: Array, keeps: Callable[[Any], int], values: Array | None
) -> tuple[Array, Array | None]:
    rows = len(keys)
    tiles = ceil_divide(rows, _THREADS * _items(keys.itemsize, size_of(values)))
    workspace = Workspace(target, [STATE_BYTES * tiles])
    (states,) = workspace.addresses
    workspace.clear(states, STATE_BYTES * tiles)
    kept_keys, kept_values = empty_like(target, keys), empty_like(target, values)
    kernel = compact_kernel(keeps, keys.dtype.type, size_of(values))
    last_state = states + STATE_BYTES * (tiles - 1)  # the mark lies beside it, so that one copy reads both
    buffers = *buffer_of(keys, values), *buffer_of(kept_keys, kept_values)
    kernel.launch(target, tiles, *buffers, rows, states, last_state + 8)
    count, _, mark = workspace.read(last_state, 3, np.uint32).tolist()
    if mark:
        raise RowWithoutResult(rows - mark)
    return _trim(kept_keys, count), None if kept_values is None else _trim(kept_values, count)


def _trim(column: Array, count: int) -> Array:
    """A view would keep the whole allocation alive, so a small result is copied out of it."""
    return column[:count].copy() if count < len(column) // 4 else column[:count]
