"""Numbers between NumPy and Arrow, uncopied. `pa.array` and `to_numpy` would import pandas, which is slow."""

import mmap
from contextlib import suppress

import numpy as np
import pyarrow as pa


def as_arrow(numbers: np.ndarray) -> pa.Array:
    type = pa.from_numpy_dtype(numbers.dtype)
    return pa.Array.from_buffers(type, len(numbers), [None, pa.py_buffer(np.ascontiguousarray(numbers))])


def as_numpy(array: pa.Array, dtype: np.dtype | type, words: int = 1) -> np.ndarray:
    """`words` numbers for each value. What stands for a NULL is arbitrary."""
    size = np.dtype(dtype).itemsize * words
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array) * words, array.offset * size)


def as_flags(array: pa.Array) -> np.ndarray:
    return as_numpy(array.cast(pa.uint8()), np.bool_)


def text_offsets(texts: pa.Array) -> np.ndarray:
    dtype = np.dtype(np.int64 if texts.type in (pa.large_string(), pa.large_binary()) else np.int32)
    return np.frombuffer(texts.buffers()[1], dtype, len(texts) + 1, texts.offset * dtype.itemsize)


def text_bytes(texts: pa.Array) -> np.ndarray:
    """From the first text to the last, without the rest of a buffer that a slice shares."""
    offsets = text_offsets(texts)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def own_pages(size: int) -> mmap.mmap:
    """Zeros that share no page with anything else, so that they can be pinned for a GPU."""
    try:
        pages = mmap.mmap(-1, max(1, size), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"{size:,} bytes of host memory: {error}") from error
    with suppress(AttributeError, OSError):  # where the system has them
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages
