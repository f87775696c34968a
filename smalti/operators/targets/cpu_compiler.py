"""Compiles a kernel into an object file for this CPU.

Numba would optimise and assemble each function that a kernel calls, and then the kernel. Here it only
lowers them, and LLVM runs once over the whole, which takes a fraction of the time.
"""

import inspect
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import codegen, compiler, registry
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from smalti.operators.targets.base import Signature
from smalti.operators.targets.cpu import CpuTarget
from smalti.operators.targets.linking import Linker
from smalti.operators.targets.llvm import Lowering, numba_types

_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}


class _UnassembledLibrary(codegen.CPUCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _lower(function: FunctionType, argument_types: tuple[Any, ...]) -> compiler.CompileResult:
    target = registry.cpu_target
    flags = compiler.Flags()
    target.options.parse_as_flags(flags, _OPTIONS)
    flags.no_compile = True
    library = _UnassembledLibrary(target.target_context.codegen(), function.__name__)
    contexts = target.typing_context, target.target_context
    lowered = compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, library)
    library.finalize()
    return lowered


def _callable_from_kernels(function: FunctionType) -> Any:
    parameters = inspect.signature(function)
    lower = cache(lambda argument_types: _lower(function, argument_types))

    def resolve(typing: Any, *positional: Any, **named: Any) -> Lowering:
        given = parameters.bind(*positional, **named).arguments
        lowered = lower(
            tuple(
                numba.types.unliteral(given[name]) if name in given else numba.typeof(parameter.default)
                for name, parameter in parameters.parameters.items()
            )
        )

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            context.add_linking_libs([lowered.library])
            return context.call_internal(builder, lowered.fndesc, signature, arguments)

        return lowered.signature, emit

    first = inspect.Parameter("_typing", inspect.Parameter.POSITIONAL_ONLY)
    vars(resolve)["__signature__"] = inspect.Signature([first, *parameters.parameters.values()])
    resolve.__name__ = function.__name__
    return intrinsic(resolve)


@cache
def _linker() -> Linker:
    return Linker(CpuTarget.implementations, _callable_from_kernels)


@cache
def _machine() -> llvm.TargetMachine:
    features = llvm.get_host_cpu_features().flatten()
    if "+avx2" in features:  # LLVM's tuning for some processors avoids gathers, which bitmap probes gain from
        features += ",+fast-gather,+slow-shld"
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(llvm.get_host_cpu_name(), features, reloc="pic", codemodel="small")


@global_compiler_lock
def optimised_module(function: FunctionType, signature: Signature) -> llvm.ModuleRef:
    """A module that exports `int kernel(int64 *worker, int64 *arguments)`."""
    lowered = _lower(_linker().rebind(function), numba_types(("int64*", *signature)))
    module = llvm.parse_assembly(str(_entry_point(lowered)))
    module.link_in(llvm.parse_assembly(lowered.library.get_llvm_str()))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != "kernel":
            symbol.linkage = "internal"
    passes = llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    return module


@global_compiler_lock
def compile_object(function: FunctionType, signature: Signature) -> bytes:
    return _machine().emit_object(optimised_module(function, signature))


def _entry_point(lowered: compiler.CompileResult) -> ir.Module:
    context, description = lowered.target_context, lowered.fndesc
    module = context.create_module("entry")
    words = ir.IntType(64).as_pointer()
    entry = ir.Function(module, ir.FunctionType(ir.IntType(32), [words, words]), "kernel")
    builder = ir.IRBuilder(entry.append_basic_block())
    arguments = [entry.args[0]]
    for index, argument_type in enumerate(description.argtypes[1:]):
        slot = builder.gep(entry.args[1], [ir.IntType(64)(index)])
        place = builder.bitcast(slot, context.get_data_type(argument_type).as_pointer())
        arguments.append(context.unpack_value(builder, argument_type, place))
    body = context.declare_function(module, description)
    status, _ = context.call_conv.call_function(
        builder, body, description.restype, description.argtypes, arguments
    )
    builder.ret(builder.zext(status.is_error, ir.IntType(32)))
    return module
