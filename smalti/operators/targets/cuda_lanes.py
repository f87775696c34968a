"""The intrinsics that differ by target, for CUDA: a warp holds a tile, and each of its threads one lane.

When there are fewer tiles than warps, 2**worker warps share each tile's items.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda, types
from numba.extending import intrinsic

from smalti.operators.targets.intrinsics import LANES, TILE_ROWS, Cursor, Pointer, Selection, Worker
from smalti.operators.targets.layout import BLOCK_THREADS, CAPACITY, COUNTER
from smalti.operators.targets.llvm import (
    I32,
    I64,
    Lowering,
    address_of,
    advance,
    atomic_add,
    choose,
    inline_ptx,
    ir,
    leading_zeros,
    pointer_to,
)


@intrinsic
def shared_memory(typing: Any, dtype: Any) -> Lowering:
    """A pointer to the start of the launch's shared memory."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = builder.module.globals.get("smalti_shared")
        if memory is None:
            memory = ir.GlobalVariable(builder.module, ir.ArrayType(I32, 0), "smalti_shared", addrspace=3)
            memory.linkage, memory.align = "external", 16
        generic = builder.addrspacecast(memory, memory.value_type.as_pointer())
        return builder.bitcast(generic, context.get_value_type(signature.return_type))

    return types.CPointer(dtype.instance_type)(dtype), emit


@intrinsic
def _prefetch(typing: Any, address: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        inline_ptx(builder, "prefetch.global.L2 [$0];", "l", ir.VoidType(), *arguments)

    return types.void(types.int64), emit


def _lane() -> int:
    return cuda.threadIdx.x & (LANES - 1)


def _warp() -> int:
    """Neighbouring warps lie in different blocks, so that a few tiles spread over all multiprocessors."""
    return (cuda.threadIdx.x >> 5) * cuda.gridDim.x + cuda.blockIdx.x


@intrinsic
def load_if(typing: Any, condition: Any, words: Any, index: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wanted, address = (
            builder.zext(arguments[0], I32),
            builder.ptrtoint(builder.gep(arguments[1], arguments[2:]), I64),
        )
        load = "{ .reg .pred p; setp.ne.u32 p, $1, 0; mov.u32 $0, 0; @p ld.global.u32 $0, [$2]; }"
        return inline_ptx(builder, load, "=r,r,l", I32, wanted, address)

    return types.uint32(types.boolean, words, types.int64), emit


@intrinsic
def send_add(typing: Any, words: Any, index: Any, value: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.ptrtoint(builder.gep(arguments[0], [arguments[1]]), I64)
        inline_ptx(builder, "red.global.add.u64 [$0], $1;", "l,l", ir.VoidType(), address, arguments[2])

    return types.void(words, types.int64, types.int64), emit


@intrinsic
def gpu_nanoseconds(typing: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return inline_ptx(builder, "mov.u64 $0, %globaltimer;", "=l", I64)

    return types.int64(), emit


def prefetch(pointer: Pointer) -> None:
    _prefetch(address_of(pointer))


def prefetch_lines(words: Pointer, count: int) -> None:
    if _lane() < count:
        prefetch(advance(words, _lane() * LANES))


def share_words(words: Pointer, count: int, offset: int) -> Pointer:
    copy = advance(shared_memory(np.uint32), offset)
    for word in range(cuda.threadIdx.x, count, BLOCK_THREADS):
        copy[word] = words[word]
    cuda.syncthreads()
    return copy


def my_rows(worker: Worker, rows: int) -> range:
    share = np.int64(np.uint32(rows >> 10) // np.uint32(cuda.gridDim.x) + 1) * BLOCK_THREADS
    start = cuda.blockIdx.x * share
    return range(start + cuda.threadIdx.x, min(rows, start + share), BLOCK_THREADS)


def keep_in_step(row: int, rows: int) -> None:
    cuda.syncwarp(np.uint32((1 << min(LANES, rows - (row & -LANES))) - 1))


def my_tiles(worker: Worker, rows: int) -> range:
    # A 64-bit range would call a slow division routine.
    tiles, warps = (rows + TILE_ROWS - 1) >> 10, cuda.gridDim.x * (cuda.blockDim.x >> 5)
    return range(np.int32(_warp() >> worker), np.int32(tiles), np.int32(warps))


def tile_rows(worker: Worker, rows: int, tile: int) -> range:
    cuda.syncwarp(0xFFFFFFFF)
    count = TILE_ROWS >> worker
    first = (_warp() & ((1 << worker) - 1)) * count
    return range(
        np.int32(first + _lane()), np.int32(min(first + count, rows - tile * TILE_ROWS)), np.int32(LANES)
    )


def my_replica(worker: Worker, replicas: int) -> int:
    return (cuda.blockIdx.x * LANES + _lane()) & (replicas - 1)


def replica_is_private(replicas: int) -> bool:
    return False


def across_lanes(combine: Callable[[Any, Any], Any], value: int) -> tuple[int, bool]:
    for step in range(5):
        value = combine(value, cuda.shfl_xor_sync(0xFFFFFFFF, value, 1 << step))
    return value, _lane() == 0


def select_lanes(worker: Worker, mask_of: Callable[[int, Any], int], state: Any) -> Selection:
    # Without this, lanes that left the last tile's loop at different times may never meet again.
    cuda.syncwarp(0xFFFFFFFF)
    items = 32 >> worker
    mine = ((1 << items) - 1) << (_warp() & ((1 << worker) - 1)) * items
    return np.uint32(mask_of(_lane(), state) & mine)


def narrow_lanes(live: Selection, mask_of: Callable[[int, int, Any], int], state: Any) -> Selection:
    return np.uint32(live & mask_of(_lane(), live, state)) if live else live


def survivors(live: Selection) -> Cursor:
    return live


def next_row(live: Selection, cursor: Cursor) -> tuple[Any, Cursor]:
    item = np.uint32(31 - leading_zeros(cursor))
    return np.uint32(item * LANES + _lane()), np.uint32(cursor ^ np.uint32(1) << item)


def narrow_rows(live: Selection, cursor: Cursor, passes: Callable[[int, Any], bool], state: Any) -> Cursor:
    kept = cursor
    while cursor:
        before = cursor
        row, cursor = next_row(live, cursor)
        kept = choose(passes(row, state), kept, np.uint32(kept ^ before ^ cursor))
    return kept


def claim_row(worker: Worker, output: Pointer) -> int:
    # The assembler turns this into one atomic a warp. Rows that do not fit all land on one spare row.
    return min(atomic_add(pointer_to(output[COUNTER], np.int64), 0, 1), output[CAPACITY])


def flush_rows(worker: Worker, output: Pointer) -> None:
    pass
