"""The intrinsics that are the same LLVM instructions on both targets."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.errors import RequireLiteralValue
from numba.extending import intrinsic

from smalti.operators.targets.intrinsics import TILE_ROWS

I32, I64 = ir.IntType(32), ir.IntType(64)
Lowering = tuple[Any, Callable[..., Any]]  # a signature, and the function that emits its code


def on_gpu(builder: ir.IRBuilder) -> bool:
    return builder.module.triple.startswith("nvptx")


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def inline_ptx(
    builder: ir.IRBuilder, text: str, constraints: str, result: ir.Type, *arguments: ir.Value
) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.asm(shape, text, constraints, arguments, side_effect=isinstance(result, ir.VoidType))


@intrinsic
def pointer_to(typing: Any, address: Any, dtype: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        generic = context.get_value_type(signature.return_type)
        if not on_gpu(builder):
            return builder.inttoptr(arguments[0], generic)
        # The copy stops LLVM from working the address out again at each use, in 64-bit arithmetic.
        address = inline_ptx(builder, "mov.b64 $0, $1;", "=l,l", I64, arguments[0])
        # Passing through the global address space turns generic loads into global ones.
        return builder.addrspacecast(builder.inttoptr(address, generic.pointee.as_pointer(1)), generic)

    return types.CPointer(dtype.instance_type)(types.int64, dtype), emit


@intrinsic
def address_of(typing: Any, pointer: Any) -> Lowering:
    return types.int64(pointer), lambda context, builder, signature, values: builder.ptrtoint(values[0], I64)


@intrinsic
def advance(typing: Any, pointer: Any, count: Any) -> Lowering:
    return pointer(pointer, types.int64), lambda context, builder, _, values: builder.gep(
        values[0], values[1:]
    )


@intrinsic
def cast_pointer(typing: Any, pointer: Any, dtype: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.instance_type)(pointer, dtype), emit


def words_on_stack(count: int, *ignored: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = cgutils.alloca_once(builder, I32, size=count)
        words.align = 64
        return words

    return types.CPointer(types.uint32)(*ignored), emit


@intrinsic
def tile_scratch(typing: Any) -> Lowering:
    return words_on_stack(TILE_ROWS)


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(typing: Any, pointer: Any, index: Any, value: Any) -> Lowering:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            place, operand = builder.gep(arguments[0], [arguments[1]]), arguments[2]
            if pointer.dtype != types.float64:
                unsigned = operation == "max" and not pointer.dtype.signed
                return builder.atomic_rmw("umax" if unsigned else operation, place, operand, "monotonic")
            if on_gpu(builder):
                return call_llvm(builder, "llvm.nvvm.atomic.load.add.f64.p0f64", operand.type, place, operand)
            return builder.atomic_rmw("fadd", place, operand, "monotonic")

        return pointer.dtype(pointer, types.int64, pointer.dtype), emit

    return update


atomic_add, atomic_or, atomic_max = map(_atomic, ("add", "or", "max"))


@intrinsic
def compare_and_swap(typing: Any, pointer: Any, index: Any, expected: Any, value: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.gep(arguments[0], [arguments[1]])
        return builder.extract_value(builder.cmpxchg(place, *arguments[2:], "monotonic", "monotonic"), 0)

    return pointer.dtype(pointer, types.int64, pointer.dtype, pointer.dtype), emit


def _bit_count(name: str, *flags: ir.Constant) -> Any:
    @intrinsic
    def count(typing: Any, value: Any) -> Lowering:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return call_llvm(
                builder, f"llvm.{name}.i{value.bitwidth}", arguments[0].type, arguments[0], *flags
            )

        return types.unliteral(value)(value), emit

    return count


count_ones = _bit_count("ctpop")
trailing_zeros = _bit_count("cttz", cgutils.false_bit)
leading_zeros = _bit_count("ctlz", cgutils.false_bit)
reversed_bits = _bit_count("bitreverse")


@intrinsic
def funnel_shift(typing: Any, low: Any, high: Any, shift: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if on_gpu(builder):
            return inline_ptx(builder, "shf.r.wrap.b32 $0, $1, $2, $3;", "=r,r,r,r", I32, *arguments)
        return call_llvm(builder, "llvm.fshr.i32", I32, arguments[1], arguments[0], arguments[2])

    return types.uint32(types.uint32, types.uint32, types.uint32), emit


@intrinsic
def multiply_high(typing: Any, left: Any, right: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if on_gpu(builder):
            return inline_ptx(builder, "mul.hi.u64 $0, $1, $2;", "=l,l,l", I64, *arguments)
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), I64)

    return types.uint64(types.uint64, types.uint64), emit


@intrinsic
def reinterpret(typing: Any, value: Any, dtype: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return dtype.instance_type(value, dtype), emit


@intrinsic
def choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Lowering:
    result = types.unliteral(if_true)
    return result(types.boolean, result, result), lambda context, builder, _, values: builder.select(*values)


@intrinsic(prefer_literal=True)
def unrolled(typing: Any, count: Any, step: Any, total: Any, state: Any) -> Lowering:
    if not isinstance(count, types.IntegerLiteral):
        raise RequireLiteralValue("unrolled() needs a constant count")
    total, state = types.unliteral(total), types.unliteral(state)
    call = typing.resolve_function_type(step, (types.int64, total, state), {})

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = arguments[2]
        for n in range(count.literal_value):
            result = context.get_function(step, call)(builder, (I64(n), result, arguments[3]))
            result = context.cast(builder, result, call.return_type, total)
        return result

    return total(count, step, total, state), emit


@intrinsic
def call_or(typing: Any, function: Any, argument: Any, fallback: Any) -> Lowering:
    call = typing.resolve_function_type(function, (argument,), {})

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Numba passes an exception on by returning a status, so a function in between can stop it.
        convention = (context.fndesc if on_gpu(builder) else context).call_conv
        shape = types.int64, [argument]
        name = builder.module.get_unique_name(f"{builder.function.name}_guarded")
        guarded = ir.Function(builder.module, convention.get_function_type(*shape), name)
        guarded.linkage = "internal"
        guarded.attributes.add("alwaysinline")
        inner = ir.IRBuilder(guarded.append_basic_block())
        given = convention.decode_arguments(inner, [argument], guarded)
        convention.return_value(inner, context.get_function(function, call)(inner, given))
        status, result = convention.call_function(builder, guarded, *shape, [arguments[1]])
        return builder.select(status.is_error, arguments[2], result)

    return types.int64(function, argument, types.int64), emit


def numba_types(signature: tuple[str, ...]) -> tuple[Any, ...]:
    scalars = [from_dtype(np.dtype(name.removesuffix("*"))) for name in signature]
    return tuple(
        types.CPointer(s) if name.endswith("*") else s for name, s in zip(signature, scalars, strict=True)
    )
