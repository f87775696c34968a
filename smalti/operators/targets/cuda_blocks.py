"""The block intrinsics for CUDA."""

from typing import Any

import numpy as np
from numba import cuda, types
from numba.core import cgutils
from numba.core.errors import RequireLiteralValue
from numba.extending import intrinsic

from smalti.operators.targets.cuda_lanes import shared_memory
from smalti.operators.targets.intrinsics import LANES, Pointer
from smalti.operators.targets.llvm import (
    I32,
    I64,
    Lowering,
    advance,
    atomic_add,
    call_llvm,
    cast_pointer,
    inline_ptx,
    ir,
)

_ALL_LANES = I32(-1)


def thread_index() -> Any:
    return np.int64(cuda.threadIdx.x)


def block_index() -> Any:
    return np.int64(cuda.blockIdx.x)


def shared_at(offset: int, dtype: type) -> Pointer:
    return cast_pointer(advance(shared_memory(np.uint8), offset), dtype)


@intrinsic(prefer_literal=True)
def registers(typing: Any, count: Any, dtype: Any) -> Lowering:
    if not isinstance(count, types.IntegerLiteral):
        raise RequireLiteralValue("registers() needs a constant count")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = ir.ArrayType(context.get_data_type(dtype.instance_type), count.literal_value)
        return builder.gep(cgutils.alloca_once(builder, array), [I32(0), I32(0)])

    return types.CPointer(dtype.instance_type)(count, dtype), emit


@intrinsic
def sync_block(typing: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_llvm(builder, "llvm.nvvm.barrier0", ir.VoidType())

    return types.void(), emit


def any_in_block(condition: bool) -> bool:
    return cuda.syncthreads_or(np.int32(condition)) != 0


@intrinsic
def sync_lanes(typing: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_llvm(builder, "llvm.nvvm.bar.warp.sync", ir.VoidType(), _ALL_LANES)

    return types.void(), emit


def _warp_call(builder: Any, name: str, mode: int, *arguments: Any) -> Any:
    result = ir.LiteralStructType([I32, ir.IntType(1)])
    return builder.extract_value(call_llvm(builder, name, result, _ALL_LANES, I32(mode), *arguments), 0)


@intrinsic
def ballot(typing: Any, condition: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _warp_call(builder, "llvm.nvvm.vote.sync", 3, *arguments)

    return types.uint32(types.boolean), emit


def _instruction(text: str, *operands: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return inline_ptx(builder, text, "=r" + ",r" * len(operands), I32, *arguments)

    return types.uint32(*[types.uint32] * len(operands)), emit


@intrinsic
def masked(typing: Any, value: Any, mask: Any) -> Lowering:
    return _instruction("and.b32 $0, $1, $2;", value, mask)


@intrinsic
def inverted(typing: Any, value: Any) -> Lowering:
    return _instruction("not.b32 $0, $1;", value)


@intrinsic
def common_bits(typing: Any, first: Any, second: Any, third: Any) -> Lowering:
    return _instruction("lop3.b32 $0, $1, $2, $3, 0x80;", first, second, third)


@intrinsic
def shuffle(typing: Any, value: Any, lane: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _warp_call(builder, "llvm.nvvm.shfl.sync.i32", 0, *arguments, I32(LANES - 1))

    return types.uint32(types.uint32, types.uint32), emit


def _access(
    builder: Any, text: str, constraints: str, result: Any, pointer: Any, index: Any, *rest: Any
) -> Any:
    operands = builder.ptrtoint(builder.gep(pointer, [index]), I64), *rest
    shape = ir.FunctionType(result, [I64] * len(operands))
    return builder.asm(shape, text, constraints, operands, side_effect=True)


@intrinsic
def load_fresh(typing: Any, pointer: Any, index: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _access(builder, "ld.relaxed.gpu.u64 $0, [$1];", "=l,l", I64, *arguments)

    return types.uint64(pointer, types.int64), emit


@intrinsic
def store_fresh(typing: Any, pointer: Any, index: Any, value: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _access(builder, "st.relaxed.gpu.u64 [$0], $1;", "l,l", ir.VoidType(), *arguments)

    return types.void(pointer, types.int64, types.uint64), emit


def my_lane_share(count: int) -> range:
    return range(np.int32(cuda.threadIdx.x & (LANES - 1)), np.int32(count), np.int32(LANES))


def tile_counters(count: int, offset: int) -> Pointer:
    return advance(shared_memory(np.uint32), offset + (cuda.threadIdx.x >> 5) * count)


def bump_counter(counters: Pointer, index: int) -> Any:
    return atomic_add(counters, index, 1)
