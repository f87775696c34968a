"""The texts behind a column's codes."""

from bisect import bisect_left, bisect_right
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Up to this many texts, the planner applies a function or predicate to the dictionary instead of the rows.
SMALL_DICTIONARY = 4096
# Kernels may read this many bytes past the last text.
TEXT_PADDING = 16


class Dictionary:
    """Code n stands for `texts[n]`. There is at least one text, and none is NULL.

    In an `ordered` dictionary the texts are distinct and ascending, so codes compare as their texts do.
    Any other dictionary may repeat texts: a column of mostly distinct texts is its own dictionary.
    """

    def __init__(self, texts: pa.Array, ordered: bool = False) -> None:
        self.texts = texts.cast(pa.large_string()) if len(texts) else pa.array([""], pa.large_string())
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
        ranks = pc.rank(self.texts, tiebreaker="dense").to_numpy() - 1
        examples = np.empty(int(ranks.max()) + 1, np.int64)
        examples[ranks] = np.arange(len(self))
        return Dictionary(self.texts.take(examples), ordered=True), ranks.astype(code_dtype(len(examples)))

    def span(self, text: str) -> tuple[int, int]:
        """In an ordered dictionary, the first code not below `text` and the first code above it."""
        key = pa.LargeStringScalar.as_py
        return bisect_left(self.texts, text, key=key), bisect_right(self.texts, text, key=key)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Text n is `utf8[offsets[n]:offsets[n + 1]]`."""
        return np.frombuffer(self.texts.buffers()[1], np.int64, len(self) + 1, self.texts.offset * 8)

    @cached_property
    def utf8(self) -> np.ndarray:
        data = np.frombuffer(self.texts.buffers()[2] or b"", np.uint8, int(self.offsets[-1]))
        return np.concatenate([data, np.zeros(TEXT_PADDING, np.uint8)])


def code_dtype(count: int) -> np.dtype:
    """The narrowest signed type that holds codes below `count`."""
    return np.min_scalar_type(-count)


def merge(dictionaries: list[Dictionary]) -> tuple[Dictionary, list[np.ndarray]]:
    """One ordered dictionary of all the texts, and for each input the new code of each of its codes."""
    merged, ranks = Dictionary(pa.concat_arrays([each.texts for each in dictionaries])).ranked
    return merged, np.split(ranks, np.cumsum([len(each) for each in dictionaries])[:-1])
