"""Block primitives and the device-wide operators built from them."""

from smalti.operators.sorting import sort

__all__ = ["sort"]
