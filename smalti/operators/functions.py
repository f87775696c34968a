"""Prepares a caller's function of one key to be compiled into kernels."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from smalti.errors import Error
from smalti.operators.targets.intrinsics import call_or
from smalti.operators.targets.linking import fingerprint

KeyFunction = Callable[[Any], Any]

RAISED = -1

_MOST_REMEMBERED = 256
_adapted: dict[tuple[Any, Any], tuple[FunctionType, KeyFunction]] = {}


class RowWithoutResult(Exception):
    """The first row for which a function raised, or whose bucket is out of range."""

    def __init__(self, row: int) -> None:
        self.row = row


def _as_predicate(function: KeyFunction) -> KeyFunction:
    def verdict(key: Any) -> Any:
        return np.int64(bool(function(key)))

    return verdict


def _as_bucket_function(function: KeyFunction) -> KeyFunction:
    def bucket(key: Any) -> Any:
        return np.int64(function(key) | 0)  # only integers and booleans have this operator

    return bucket


def _guarded(function: KeyFunction) -> KeyFunction:
    def call(key: Any) -> int:
        return call_or(function, key, RAISED)

    return call


def predicate(keep: Any) -> KeyFunction:
    """A function that returns 1, 0 or `RAISED`."""
    return _adapt("keep", keep, _as_predicate)


def bucket_function(bucket_of: Any) -> KeyFunction:
    """A function that returns an int64, or `RAISED`."""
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
        if len(_adapted) >= _MOST_REMEMBERED:
            _adapted.clear()
        adapted = _guarded(adapter(function))
        _adapted[adapter, digest] = function, adapted
    return adapted


def _digest(function: FunctionType) -> Any:
    """This is paid on every call, so a function that reads only numbers skips the full fingerprint."""
    code, cells = function.__code__, [cell.cell_contents for cell in function.__closure__ or ()]
    constants = (
        *map(function.__globals__.get, code.co_names),
        *cells,
        *code.co_consts,
        function.__defaults__,
    )
    if all(value is None or type(value) in (int, float, bool, str) for value in constants):
        return code, repr(constants)
    return fingerprint(function)


@contextmanager
def compiling(name: str, dtype: np.dtype) -> Iterator[None]:
    """Turns Numba's refusal of a caller's function into an `Error`."""
    try:
        yield
    except RecursionError as error:
        raise Error(f"{name} cannot be compiled: it calls itself") from error
    except Exception as error:
        if not type(error).__module__.startswith("numba"):
            raise
        raise Error(f"{name} cannot be compiled for {dtype} keys: {_reason(str(error))}") from error


def _reason(report: str) -> str:
    """Numba reports each call on the way to the fault. The last complaint is the fault itself."""
    report = re.sub(r"\x1b\[[0-9;]*m", "", report)
    if result := re.search(r"or_\(([^,]+), Literal\[int\]\(0\)\)", report):
        return f"it returns {result[1]}, not an integer"
    complaints = re.findall(r"Failed in .*pipeline.*\n\s*(.+(?:\n\s*>>> .+)?)", report)
    return " ".join((complaints[-1] if complaints else report.strip().partition("\n")[0]).split())
