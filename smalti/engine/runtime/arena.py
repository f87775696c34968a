"""Working memory. Each query starts again at the same addresses, so its launches can be replayed."""

from types import ModuleType

import numpy as np

from smalti.operators.targets import Array

_ALIGNMENT = 256
_CHUNK_BYTES = 2**25

Mark = tuple[int, ...]


class Arena:
    def __init__(self, xp: ModuleType, limit_bytes: int) -> None:
        self._xp = xp
        self._limit = limit_bytes
        self._chunks: list[Array] = []
        self._used: list[int] = []

    @property
    def reserved_bytes(self) -> int:
        return sum(len(chunk) for chunk in self._chunks)

    @property
    def oversized(self) -> bool:
        """Whether it holds too much to keep between queries."""
        return self.reserved_bytes > self._limit // 4

    def allocate(self, count: int, dtype: np.dtype) -> Array:
        size = max(1, count) * dtype.itemsize
        index = next((n for n, chunk in enumerate(self._chunks) if self._used[n] + size <= len(chunk)), None)
        if index is None:
            if self.reserved_bytes + size > self._limit:  # the host would promise it, and kill us later
                raise MemoryError(f"{(self.reserved_bytes + size) / 1e9:,.1f} GB of working memory needed")
            index = len(self._chunks)
            self._chunks.append(self._xp.empty(max(size, _CHUNK_BYTES), np.uint8))
            self._used.append(0)
        start = self._used[index]
        self._used[index] += -(-size // _ALIGNMENT) * _ALIGNMENT
        return self._chunks[index][start : start + size].view(dtype)

    def mark(self) -> Mark:
        return tuple(self._used)

    def rewind(self, mark: Mark = ()) -> None:
        """Free all that was allocated after a mark."""
        self._used = [*mark, *[0] * (len(self._chunks) - len(mark))]

    def release(self) -> None:
        self._chunks, self._used = [], []
