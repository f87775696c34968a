"""Stable sorting of keys, with or without values."""

import numpy as np

from smalti.operators.targets import Array


def sort(
    keys: Array, values: Array | None = None, *, descending: bool = False, algorithm: str = "auto"
) -> Array | tuple[Array, Array]:
    """The keys in order, or (keys, values) when given values. Equal keys keep their order."""
    if descending:
        order = (len(keys) - 1 - np.argsort(keys[::-1], kind="stable"))[::-1]
    else:
        order = np.argsort(keys, kind="stable")
    return keys[order] if values is None else (keys[order], values[order])
