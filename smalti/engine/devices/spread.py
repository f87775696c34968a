"""Values that differ by device. A pipeline is written once, and launched on every device with its own."""

from collections.abc import Callable
from itertools import repeat
from typing import Any


class Spread(tuple[Any, ...]):
    """One value for each device of a run."""


def on_device(value: Any, index: int) -> Any:
    return value[index] if isinstance(value, Spread) else value


def each(function: Callable[..., Any], *arguments: Any) -> Spread:
    """Apply a function for each device. Arguments that are not spread are the same for all."""
    assert Spread in map(type, arguments)
    return Spread(map(function, *[own if type(own) is Spread else repeat(own) for own in arguments]))


def sliced(arrays: Spread, start: Any, stop: Any) -> Spread:
    return each(lambda array, first, last: array[first:last], arrays, start, stop)
