"""Working memory. Each query starts again at the same addresses, so its launches can be replayed."""

from collections.abc import Callable

import numpy as np

from smalti.operators.targets import Array, address_of

_ALIGNMENT = 256
_CHUNK_BYTES = 2**25

Mark = tuple[int, ...]


class Arena:
    def __init__(self, reserve: Callable[[int], Array], limit: int, chunk_bytes: int = _CHUNK_BYTES) -> None:
        self.limit = limit
        self._reserve = reserve
        # A small arena is one chunk, so that none of it is lost between chunks.
        self._chunk_bytes = limit if limit <= 8 * chunk_bytes else chunk_bytes
        self._chunks: list[Array] = []
        self._used: list[int] = []

    @property
    def reserved_bytes(self) -> int:
        return sum(len(chunk) for chunk in self._chunks)

    @property
    def fragmented(self) -> bool:
        """Whether the chunks that earlier queries left might keep a query from using most of the limit."""
        return len(self._chunks) > 1 and self.reserved_bytes > self.limit // 2

    def used_parts(self) -> list[Array]:
        return [chunk[:used] for chunk, used in zip(self._chunks, self._used, strict=True) if used]

    def holds(self, address: int) -> bool:
        return any(0 <= address - address_of(chunk) < len(chunk) for chunk in self._chunks)

    def allocate(self, count: int, dtype: np.dtype) -> Array | None:
        """An array, or None if there is no room. Even of an empty one, a kernel may read the first value."""
        size = max(2, count) * dtype.itemsize
        index = next((n for n, chunk in enumerate(self._chunks) if self._used[n] + size <= len(chunk)), None)
        if index is None:
            room = self.limit - self.reserved_bytes
            if size > room:
                return None
            try:  # a little extra, as the next pass of a query often needs slightly more
                self._chunks.append(self._reserve(min(room, max(size + size // 8, self._chunk_bytes))))
            except MemoryError:
                return None
            index = len(self._used)
            self._used.append(0)
        start = self._used[index]
        self._used[index] += -(-size // _ALIGNMENT) * _ALIGNMENT
        return self._chunks[index][start : start + size].view(dtype)[:count]

    def mark(self) -> Mark:
        return tuple(self._used)

    def rewind(self, mark: Mark = ()) -> None:
        """Free all that was allocated after a mark."""
        self._used = [*mark, *[0] * (len(self._chunks) - len(mark))]

    def release(self) -> None:
        self._chunks, self._used = [], []
