"""Host memory for large results. A block serves again once nothing refers to the result that it held.

That saves mapping, clearing and, for a GPU, pinning it. Only the pool keeps a block pinned: a result that
outlasts its place there is left with ordinary memory.
"""

import mmap
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from smalti.engine.storage.buffers import own_pages

_MOST_BLOCKS = 16


class _Block:
    def __init__(self, size: int, expose: Callable[[np.ndarray], int]) -> None:
        self.size = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        self._pages = own_pages(self.size)
        self._exposed = np.frombuffer(self._pages, np.uint8)
        self.address = expose(self._exposed)
        self.borrower: Callable[[], np.ndarray | None] = lambda: None

    def lend(self, size: int) -> np.ndarray:
        memory = np.frombuffer(self._pages, np.uint8, size)
        self.borrower = weakref.ref(memory)
        return memory


class ResultPool:
    def __init__(self, expose: Callable[[np.ndarray], int], limit: int) -> None:
        self.limit = limit
        self._expose = expose
        self._blocks: list[_Block] = []  # the last used comes last

    @property
    def reserved_bytes(self) -> int:
        return sum(block.size for block in self._blocks)

    @contextmanager
    def lend(self, size: int) -> Iterator[tuple[np.ndarray, int]]:
        """Some bytes to keep, and the address at which the device can write them until the context ends."""
        fitting = (
            block
            for block in reversed(self._blocks)
            if size <= block.size <= 2 * size + mmap.PAGESIZE and block.borrower() is None
        )
        block = next(fitting, None) or _Block(size, self._expose)
        self._blocks = [*(other for other in self._blocks if other is not block), block]
        yield block.lend(size), block.address
        # Not after an exception, when the device may still be writing.
        while len(self._blocks) > _MOST_BLOCKS or self.reserved_bytes > self.limit:
            del self._blocks[0]

    def release(self) -> None:
        self._blocks = []
