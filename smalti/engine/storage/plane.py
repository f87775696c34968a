"""The unit of storage that caches hold and kernels read."""

from dataclasses import dataclass

import numpy as np

from smalti.engine.storage.buffers import own_pages
from smalti.operators.block.pack import packed_words


@dataclass(frozen=True, eq=False)
class Plane:
    """Up to 32 bits of each row, packed. The segments lie one after another."""

    width: int
    words: np.ndarray
    mapped: bool = False  # from a file

    @classmethod
    def of_zeros(cls, width: int, rows: int) -> "Plane":
        """On pages of its own, so that it can be pinned for a GPU."""
        words = packed_words(rows, width)
        return cls(width, np.frombuffer(own_pages(4 * words), np.uint32, words))
