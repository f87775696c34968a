"""The threads that read, pack and check columns."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any

from smalti.operators.targets.cpu import core_count


@cache
def pool(purpose: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), f"smalti-{purpose}")


def parallel(
    function: Callable[[Any], Any], items: Iterable[Any], ahead: int | None = None, purpose: str = "pieces"
) -> Generator[Any, None, None]:
    """Results in order, at most `ahead` of them waiting. After a failure, no call is left running."""
    if isinstance(items, Sized) and len(items) <= 1:
        yield from map(function, items)
        return
    pending: deque[Future[Any]] = deque()
    try:
        for item in items:
            pending.append(pool(purpose).submit(function, item))
            if ahead is not None and len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])
