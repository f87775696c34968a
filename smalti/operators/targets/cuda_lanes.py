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
    count_ones,
    funnel_shift,
    inline_ptx,
    ir,
    leading_zeros,
    pointer_to,
    reversed_bits,
    trailing_zeros,
    unrolled,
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
def _blend(typing: Any, first: Any, second: Any, mask: Any) -> Lowering:
    """The bits of `first` where the mask is set, and those of `second` elsewhere, in one instruction."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return inline_ptx(builder, "lop3.b32 $0, $1, $2, $3, 0xE4;", "=r,r,r,r", I32, *arguments)

    return types.uint32(types.uint32, types.uint32, types.uint32), emit


@intrinsic
def _pinned_down(typing: Any, shared: Any) -> Lowering:
    """The same pointer into shared memory, as one value, so that its offset is not added at each use."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        generic, own = arguments[0].type, arguments[0].type.pointee.as_pointer(3)
        address = builder.ptrtoint(builder.addrspacecast(arguments[0], own), I64)
        address = inline_ptx(builder, "mov.b64 $0, $1;", "=l,l", I64, address)
        return builder.addrspacecast(builder.inttoptr(address, own), generic)

    return shared(shared), emit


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


def _copy_word(turn: int, first: Any, state: tuple[Pointer, Pointer, Any]) -> Any:
    copy, words, last = state
    index = min(np.int32(first + turn * cuda.blockDim.x), last)
    copy[index] = load_if(True, words, index)
    return first


def share_words(words: Pointer, count: int, offset: int) -> Pointer:
    copy = block_scratch(offset)
    # A thread's loads are all in flight before it stores any.
    for first in range(np.int32(cuda.threadIdx.x), np.int32(count), np.int32(8 * cuda.blockDim.x)):
        unrolled(8, _copy_word, np.int32(first), (copy, words, np.int32(count - 1)))
    cuda.syncthreads()
    return copy


def block_scratch(offset: int) -> Pointer:
    return _pinned_down(advance(shared_memory(np.uint32), offset))


def block_is_one_worker() -> bool:
    return False


def my_block_share(count: int) -> range:
    return range(np.int32(cuda.threadIdx.x), np.int32(count), np.int32(cuda.blockDim.x))


def wait_for_block() -> None:
    cuda.syncthreads()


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


def first_ticket(worker: Worker, counters: Pointer) -> Any:
    return np.int32(~(_warp() >> worker))  # negative: it names its tile outright


def redeem_ticket(counters: Pointer, ticket: Any) -> tuple[Any, Any]:
    """The nth warps of all blocks share a counter, and every nth tile. The next ticket is not waited for."""
    warp, warps = np.int32(cuda.threadIdx.x >> 5), np.int32(cuda.blockDim.x >> 5)
    number = np.int32(cuda.shfl_sync(0xFFFFFFFF, ticket, 0))
    if _lane() == 0:
        ticket = np.int32(atomic_add(counters, warp * LANES, 1))
    return choose(number < 0, np.int32(~number), (number + cuda.gridDim.x) * warps + warp), ticket


def next_tile(tile: int) -> Any:
    return np.int32(tile + cuda.gridDim.x * (cuda.blockDim.x >> 5))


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
    live = np.uint32(mask_of(_lane(), state))
    if np.uint32(worker):
        cuda.syncwarp(0xFFFFFFFF)  # keeps this a branch, which a large table's tiles then skip
        items = 32 >> worker
        live = np.uint32(live & ((1 << items) - 1) << (_warp() & ((1 << worker) - 1)) * items)
    return live


def narrow_lanes(live: Selection, mask_of: Callable[[int, int, Any], int], state: Any) -> Selection:
    return np.uint32(live & mask_of(_lane(), live, state)) if live else live


def _shift_columns(step: int, word: Any, lane: Any) -> Any:
    staying = np.uint32(0xFFFFFFFF // ((1 << (1 << step)) + 1))
    arriving = np.uint32(cuda.shfl_sync(0xFFFFFFFF, np.int32(word), np.int32(lane - (1 << step))))
    return _blend(word, arriving, staying)


def _transposed(word: Any) -> Any:
    """Bit n of the result is this lane's bit of lane n's word. Three shears do it with constant masks."""
    lane = np.uint32(cuda.threadIdx.x)
    word = reversed_bits(unrolled(5, _shift_columns, funnel_shift(word, word, lane), lane))
    return funnel_shift(word, word, ~lane)


def narrow_items(
    live: Selection, heeds_live: bool, first: Callable[..., int], then: Callable[..., int], state: Any
) -> Selection:
    item, lanes = _lane(), _transposed(live) if heeds_live else np.uint32(0xFFFFFFFF)
    return np.uint32(live & _transposed(then(item, first(item, lanes, state), state)))


def survivors(live: Selection) -> Cursor:
    return live


def next_row(live: Selection, cursor: Cursor) -> tuple[Any, Cursor]:
    item = np.uint32(31 - leading_zeros(cursor))
    return np.uint32(item * LANES + _lane()), np.uint32(cursor ^ np.uint32(1) << item)


def narrow_rows(
    live: Selection, cursor: Cursor, passes: Callable[[int, Any], bool], state: Any, at_once: int = 1
) -> Cursor:
    kept = cursor
    while cursor:
        row, left = next_row(live, cursor)
        dropped = choose(passes(row, state), np.uint32(0), cursor ^ left)
        for _ in range(at_once - 1):
            cursor = choose(left != 0, left, cursor)  # with no row left, the last is tested again
            row, left = next_row(live, cursor)
            dropped = np.uint32(dropped | choose(passes(row, state), np.uint32(0), cursor ^ left))
        kept, cursor = np.uint32(kept ^ dropped), left
    return kept


def _add_earlier(step: int, count: Any, lane: Any) -> Any:
    earlier = cuda.shfl_up_sync(0xFFFFFFFF, count, 1 << step)
    return choose(lane >= 1 << step, np.int32(count + earlier), count)


def line_up(live: Selection, cursor: Cursor) -> tuple[Any, range]:
    own = np.int32(count_ones(cursor))
    through = unrolled(5, _add_earlier, own, np.int32(_lane()))
    total = np.int32(cuda.shfl_sync(0xFFFFFFFF, through, LANES - 1))
    return (cursor, np.int32(through - own), total), range(np.int32(np.uint32(total + LANES - 1) >> 5))


def _towards_owner(step: int, owner: Any, state: tuple[Any, Any]) -> Any:
    before, number = state
    later = np.int32(owner + (16 >> step))
    return choose(np.int32(cuda.shfl_sync(0xFFFFFFFF, before, later)) <= number, later, owner)


def row_in_line(line: Any, turn: int) -> tuple[Any, bool]:
    cursor, before, total = line
    number = np.int32(turn * LANES + _lane())
    owner = unrolled(5, _towards_owner, np.int32(0), (before, number))
    items = np.uint32(cuda.shfl_sync(0xFFFFFFFF, np.int32(cursor), owner))
    left = np.int32(count_ones(items) - (number - cuda.shfl_sync(0xFFFFFFFF, before, owner)))
    while np.int32(count_ones(items)) > max(left, np.int32(1)):
        items = np.uint32(items & items - 1)
    return np.uint32(trailing_zeros(items) * LANES + owner), number < total


def claim_row(worker: Worker, output: Pointer) -> int:
    # The assembler turns this into one atomic a warp. Rows that do not fit all land on one spare row.
    return min(atomic_add(pointer_to(output[COUNTER], np.int64), 0, 1), output[CAPACITY])


def flush_rows(worker: Worker, output: Pointer) -> None:
    pass
