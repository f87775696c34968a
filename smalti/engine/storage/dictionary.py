"""The texts behind a column's codes."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from smalti.engine.storage import compute as pc
from smalti.engine.storage.buffers import as_arrow, as_numpy, text_bytes, text_offsets
from smalti.engine.storage.text_sort import rank_texts
from smalti.operators.threads import side_by_side

# Up to this many texts, the planner applies a function or predicate to the dictionary instead of the rows.
SMALL_DICTIONARY = 4096
# Kernels may read this many bytes past the last text.
TEXT_PADDING = 16
# Arrow ranks up to this many texts, which saves loading a kernel.
FEW_TEXTS = 2**16


class Dictionary:
    """Code n stands for `texts[n]`. There is at least one text, and none is NULL.

    In an `ordered` dictionary the texts are distinct and ascending, so codes compare as their texts do.
    Any other dictionary may repeat texts: a column of mostly distinct texts is its own dictionary.
    """

    def __init__(self, texts: pa.Array, ordered: bool = False) -> None:
        if texts.type != pa.large_string():  # even an idle cast would import `pyarrow.compute`
            texts = texts.cast(pa.large_string())
        self.texts = texts if len(texts) else pa.array([""], pa.large_string())
        self.ordered = ordered or len(self.texts) == 1

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def small(self) -> bool:
        return len(self) <= SMALL_DICTIONARY

    @cached_property
    def ranked(self) -> tuple["Dictionary", np.ndarray]:
        """The ordered dictionary of the same texts, and the code there of each code here."""
        if self.ordered:
            return self, np.arange(len(self), dtype=code_dtype(len(self)))
        if len(self) > FEW_TEXTS:
            utf8, offsets, ranks = rank_texts(self.utf8, self.offsets, TEXT_PADDING)
            return Dictionary(_as_texts(utf8, offsets), ordered=True), ranks
        ranks = as_numpy(pc.rank(self.texts, tiebreaker="dense"), np.int64) - 1
        examples = np.empty(int(ranks.max()) + 1, np.int64)
        examples[ranks] = np.arange(len(self))
        distinct = self.texts.take(as_arrow(examples))
        return Dictionary(distinct, ordered=True), ranks.astype(code_dtype(len(examples)))

    def span(self, text: str) -> tuple[int, int]:
        """In an ordered dictionary, the first code not below `text` and the first code above it."""
        if self.small:
            return bisect_left(self._strings, text), bisect_right(self._strings, text)
        key = pa.LargeStringScalar.as_py
        return bisect_left(self.texts, text, key=key), bisect_right(self.texts, text, key=key)

    @cached_property
    def _strings(self) -> list[str]:
        return self.texts.to_pylist()

    @cached_property
    def offsets(self) -> np.ndarray:
        """Text n is `utf8[offsets[n]:offsets[n + 1]]`."""
        return text_offsets(self.texts)

    @cached_property
    def utf8(self) -> np.ndarray:
        """Aligned to a word, and padded."""
        data, size = np.frombuffer(self.texts.buffers()[2] or b"", np.uint8), int(self.offsets[-1])
        if len(data) >= size + TEXT_PADDING and data.ctypes.data % 8 == 0:
            return data[: size + TEXT_PADDING]
        return np.concatenate([data[:size], np.zeros(TEXT_PADDING, np.uint8)])


def _as_texts(utf8: np.ndarray, offsets: np.ndarray) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(utf8))


def concatenate(parts: Sequence[pa.Array]) -> pa.Array:
    """Large strings without NULLs as one array, copied on all threads and padded for kernels."""
    parts = [part for part in parts if len(part)]
    ends = [text_offsets(part) for part in parts]
    rows = np.cumsum([0, *map(len, parts)])
    places = np.cumsum([0, *(each[-1] - each[0] for each in ends)])
    offsets, data = np.zeros(rows[-1] + 1, np.int64), np.zeros(places[-1] + TEXT_PADDING, np.uint8)

    def copy(index: int) -> None:
        own = ends[index]
        np.add(own[1:], places[index] - own[0], out=offsets[rows[index] + 1 : rows[index + 1] + 1])
        data[places[index] : places[index + 1]] = text_bytes(parts[index])

    list((side_by_side if rows[-1] > FEW_TEXTS else map)(copy, range(len(parts))))
    return _as_texts(data, offsets)


def code_dtype(count: int) -> np.dtype:
    """The narrowest signed type that holds codes below `count`."""
    return np.min_scalar_type(-count)


def merge(dictionaries: list[Dictionary]) -> tuple[Dictionary, list[np.ndarray]]:
    """One ordered dictionary of all the texts, and for each input the new code of each of its codes."""
    merged, ranks = Dictionary(concatenate([each.texts for each in dictionaries])).ranked
    return merged, np.split(ranks, np.cumsum([len(each) for each in dictionaries])[:-1])
