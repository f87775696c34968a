"""`pyarrow.compute`, imported on first use. Many queries of saved tables need none of it."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # tools ask every module for these
        raise AttributeError(name)
    return getattr(import_module("pyarrow.compute"), name)
