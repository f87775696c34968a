"""Values that differ by device. A pipeline is written once, and launched on every device with its own."""

from collections.abc import Callable
from typing import Any


class Spread(tuple[Any, ...]):
    """One value for each device of a run."""


def on_device(value: Any, index: int) -> Any:
    return value[index] if isinstance(value, Spread) else value


def each(function: Callable[..., Any], *arguments: Any) -> Spread:
    """Apply a function for each device. Arguments that are not spread are the same for all."""
    count = next(len(argument) for argument in arguments if isinstance(argument, Spread))
    return Spread(function(*(on_device(argument, index) for argument in arguments)) for index in range(count))


def sliced(arrays: Spread, start: Any, stop: Any) -> Spread:
    return each(lambda array, first, last: array[first:last], arrays, start, stop)
