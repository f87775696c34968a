"""The host's threads, for work that releases the GIL. A call must not wait for others of its own purpose."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_PART_ROWS = 2**17  # few enough that NumPy's temporary arrays stay in the cache


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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


def side_by_side(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    return list(parallel(function, items, purpose="arrays"))


def in_parts(function: Callable[[slice], T], rows: int, part_rows: int = 0) -> list[T]:
    part_rows = part_rows or _PART_ROWS
    return side_by_side(function, [slice(at, min(rows, at + part_rows)) for at in range(0, rows, part_rows)])
