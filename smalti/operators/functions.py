"""Prepares a caller's function of one key to be compiled into kernels."""

import dis
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from smalti.errors import Error
from smalti.operators.targets.linking import fingerprint

KeyFunction = Callable[[Any], Any]

_MOST_REMEMBERED = 256
_adapted: dict[tuple[Any, Any], tuple[FunctionType, KeyFunction]] = {}


def _as_predicate(function: KeyFunction) -> KeyFunction:
    def keeps(key: Any) -> bool:
        return bool(function(key))

    return keeps


def _as_bucket_function(function: KeyFunction) -> KeyFunction:
    def bucket_of(key: Any) -> Any:
        return np.int64(function(key) | 0)  # only integers and booleans have this operator

    return bucket_of


def predicate(keep: Any) -> KeyFunction:
    return _adapt("keep", keep, _as_predicate)


def bucket_function(bucket_of: Any) -> KeyFunction:
    return _adapt("bucket_of", bucket_of, _as_bucket_function)


def _adapt(name: str, function: Any, adapter: Callable[[KeyFunction], KeyFunction]) -> KeyFunction:
    """The same object for as long as the code and the constants are the same, so that kernels are reused."""
    function = getattr(function, "py_func", function)
    if not isinstance(function, FunctionType):
        raise Error(f"{name} must be a plain Python function of one key, not {type(function).__name__}")
    digest = _digest(function)
    known, adapted = _adapted.get((adapter, digest), (None, None))
    # The function remembered may be another one, whose constants have changed since.
    if adapted is None or known is None or (known is not function and _digest(known) != digest):
        try:
            inspect.signature(function).bind(0)
        except TypeError as error:
            raise Error(f"{name} must be a function of one key: {error}") from error
        _check_never_raises(name, function, set())
        if len(_adapted) >= _MOST_REMEMBERED:
            _adapted.clear()
        adapted = adapter(function)
        _adapted[adapter, digest] = function, adapted
    return adapted


def _reached(function: FunctionType) -> list[Any]:
    """The globals and closure variables that a function may read."""
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [*map(function.__globals__.get, function.__code__.co_names), *cells]


def _digest(function: FunctionType) -> Any:
    """This is paid on every call, so a function that reads only numbers skips the full fingerprint."""
    constants = (*_reached(function), *function.__code__.co_consts, function.__defaults__)
    if all(value is None or type(value) in (int, float, bool, str) for value in constants):
        return function.__code__, repr(constants)
    return fingerprint(function)


def _check_never_raises(name: str, function: FunctionType, seen: set[FunctionType]) -> None:
    """A GPU thread that raised would leave its block without a word, and the result would be wrong."""
    seen.add(function)
    if any(instruction.opname == "RAISE_VARARGS" for instruction in dis.get_instructions(function)):
        raise Error(f"{name} cannot be compiled: {function.__name__} has a raise or assert statement")
    for value in _reached(function):
        helper = getattr(value, "py_func", value) if callable(value) else None
        if isinstance(helper, FunctionType) and helper not in seen and not _is_library(helper):
            _check_never_raises(name, helper, seen)


def _is_library(value: Any) -> bool:
    return (value.__module__ or "").startswith(("numba", "numpy"))


@contextmanager
def compiling(name: str, dtype: np.dtype) -> Iterator[None]:
    """Turns Numba's refusal of a caller's function into an `Error`."""
    try:
        yield
    except RecursionError as error:
        raise Error(f"{name} cannot be compiled: it calls itself") from error
    except Exception as error:
        if not _is_library(type(error)) or isinstance(error, MemoryError):
            raise
        raise Error(f"{name} cannot be compiled for {dtype} keys: {_reason(str(error))}") from error


def _reason(report: str) -> str:
    """Numba reports each call on the way to the fault. The last complaint is the fault itself."""
    report = re.sub(r"\x1b\[[0-9;]*m", "", report)
    if result := re.search(r"or_\(([^,]+), Literal\[int\]\(0\)\)", report):
        return f"it returns {result[1]}, not an integer"
    complaints = re.findall(r"Failed in .*pipeline.*\n\s*(.+(?:\n\s*>>> .+)?)", report)
    return " ".join((complaints[-1] if complaints else report.strip().partition("\n")[0]).split())
