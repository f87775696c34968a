"""Follows a kernel's references to other functions: to key the cache, and to compile them for a target.

Kernels and primitives are plain functions, so that importing them does not import Numba. A target gets its
own jitted copy of each, in which `per_target` functions stand for that target's implementations.
"""

import hashlib
import uuid
from collections.abc import Callable, Iterable
from importlib import import_module
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

_KNOWN_TO_NUMBA = {"builtins", "cmath", "math", "numba", "numba_cuda", "numpy", "operator", "random"}


def per_target(function: F) -> F:
    """Mark a function that each target implements, under the same name, in a module of its own."""
    function.__dict__["per_target"] = True
    return function


def _known_to_numba(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _KNOWN_TO_NUMBA


def _plain(value: Any) -> Any:
    """The Python function inside one that its author already jitted."""
    return getattr(value, "py_func", value) if callable(value) else value


def _names(code: CodeType) -> list[str]:
    inner = [name for const in code.co_consts if isinstance(const, CodeType) for name in _names(const)]
    return [*code.co_names, *inner]


def _members(namespace: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: namespace[name] for name in names if name in namespace}


def fingerprint(function: FunctionType) -> str:
    """A digest of a function's code and of every function and constant that it can reach."""
    digest = hashlib.sha256()
    seen: dict[Any, int] = {}

    def visit(value: Any, names: list[str]) -> None:
        value = _plain(value)
        if isinstance(value, FunctionType | ModuleType):
            identity = value if isinstance(value, FunctionType) else (value, *names)
            if identity in seen:
                digest.update(f"@{seen[identity]}".encode())
                return
            seen[identity] = len(seen)
        label, parts = _describe(value, names)
        digest.update(f"{label}/{len(parts)};".encode())
        for part in parts:
            visit(part, _names(value.__code__) if isinstance(value, FunctionType) else names)

    visit(function, [])
    return digest.hexdigest()


def _describe(value: Any, names: list[str]) -> tuple[str, list[Any]]:
    """A label for a value, and the values within it that matter too."""
    if isinstance(value, FunctionType) and not _known_to_numba(value.__module__):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        used = _members(value.__globals__, _names(value.__code__))
        return f"def {list(used)}", [value.__code__, value.__defaults__, *cells, *used.values()]
    if isinstance(value, CodeType):
        shape = (value.co_argcount, value.co_code, value.co_names, value.co_freevars)
        return repr(shape), list(value.co_consts)
    if isinstance(value, ModuleType):
        used = {} if _known_to_numba(value.__name__) else _members(vars(value), names)
        return f"{value.__name__} {list(used)}", list(used.values())
    if isinstance(value, tuple):
        return repr(getattr(value, "_fields", "tuple")), list(value)
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}", []
    if isinstance(value, FunctionType | BuiltinFunctionType):
        return f"{value.__module__}.{value.__qualname__}", []
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__} {getattr(value, '_fields', '')}", []
    if value is None or isinstance(
        value, int | float | complex | str | bytes | np.generic | np.dtype | np.ufunc
    ):
        return repr(value), []
    return uuid.uuid4().hex, []  # no way to tell two of these apart, so never reuse their code


class Linker:
    """Makes one target's copies of functions."""

    def __init__(self, implementations: tuple[str, ...], jit: Callable[[FunctionType], Any]) -> None:
        self._modules = [import_module(f"{__package__}.{name}") for name in implementations]
        self._jit = jit
        self._jitted: WeakKeyDictionary[FunctionType, tuple[str, Any]] = WeakKeyDictionary()

    def rebind(self, function: FunctionType) -> FunctionType:
        """A copy of a function that refers to this target's functions."""
        names = _names(function.__code__)
        namespace = {"__name__": function.__module__ or "kernel"}
        namespace |= self._resolve_all(function.__globals__, names)
        cells = tuple(
            CellType(self._resolve(cell.cell_contents, names)) for cell in function.__closure__ or ()
        )
        return FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, cells)

    def _resolve_all(self, namespace: dict[str, Any], names: list[str]) -> dict[str, Any]:
        return {name: self._resolve(value, names) for name, value in _members(namespace, names).items()}

    def _resolve(self, value: Any, names: list[str]) -> Any:
        if isinstance(value, ModuleType) and not _known_to_numba(value.__name__):
            module = ModuleType(value.__name__)
            vars(module).update(
                self._resolve_all(vars(value), [name for name in names if name != value.__name__])
            )
            return module
        function = _plain(value)
        if not isinstance(function, FunctionType) or _known_to_numba(function.__module__):
            return value
        if function.__dict__.get("per_target"):
            found = [
                vars(module)[function.__name__]
                for module in self._modules
                if function.__name__ in vars(module)
            ]
            own = [each for each in found if each is not function]
            return self._resolve(own[0], names)
        # A caller's function may read a global that has changed since it was last compiled.
        version = (
            ""
            if (function.__module__ or "").startswith("smalti.") and not function.__closure__
            else fingerprint(function)
        )
        if self._jitted.get(function, (None,))[0] != version:
            self._jitted[function] = version, self._jit(self.rebind(function))
        return self._jitted[function][1]
