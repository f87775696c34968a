"""Smalti: SQL compiled into fused kernels over packed Arrow columns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from smalti.errors import DataError, DeviceError, Error, QueryError, UnsupportedError

if TYPE_CHECKING:
    from smalti.database import Database, Result, connect

__all__ = [
    "DataError",
    "Database",
    "DeviceError",
    "Error",
    "QueryError",
    "Result",
    "UnsupportedError",
    "connect",
]


def __getattr__(name: str) -> Any:
    """Import the engine on first use, so that `smalti --help` and `smalti.operators` do not wait for it."""
    if name in __all__:
        return getattr(import_module("smalti.database"), name)
    raise AttributeError(f"module 'smalti' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
