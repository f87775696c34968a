"""Sorting on all the CPU's threads. NumPy's fast sort is neither stable nor parallel; this makes it both."""

import numpy as np

from smalti.operators.threads import core_count, in_parts, side_by_side

_LEAST_PIECE_ROWS = 2**16
_FEW_ROWS = 2**10


def take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = np.empty(len(rows), values.dtype)
    in_parts(lambda part: values.take(rows[part], out=taken[part], mode="clip"), len(rows))
    return taken


def _halves(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    middle = len(keys) // 2
    keys.partition(middle)
    return keys[:middle], keys[middle:]


def sort_in_place(keys: np.ndarray) -> None:
    """Not stable. The keys are halved at medians until each thread has a piece."""
    if keys.itemsize == 1:
        keys.sort(kind="stable")  # which counts
        return
    pieces = [keys]
    while len(pieces) < core_count() and len(pieces[0]) > _LEAST_PIECE_ROWS:
        pieces = [half for pair in side_by_side(_halves, pieces) for half in pair]
    side_by_side(np.ndarray.sort, pieces)


def _as_integers(floats: np.ndarray) -> np.ndarray:
    """In the same order, with NaNs last and both zeros equal."""
    bits = np.where(np.isnan(floats), np.nan, floats + 0.0).view(f"i{floats.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def stable_order(keys: np.ndarray) -> np.ndarray:
    """The rows in the order of their keys, found by sorting words of a key's top bits and its row."""
    rows = len(keys)
    if rows < _FEW_ROWS or (keys.itemsize <= 2 and core_count() <= 2) or keys.dtype.kind == "b":
        return np.argsort(keys, kind="stable")
    keys = _as_integers(keys) if keys.dtype.kind == "f" else keys
    if (keys[1:_FEW_ROWS] >= keys[: _FEW_ROWS - 1]).all() and not len(_descents(keys)):
        return np.arange(rows)
    ends = np.array(in_parts(lambda part: (keys[part].min(), keys[part].max()), rows))
    least, row_bits = ends.min(), rows.bit_length()
    dropped = max(0, (int(ends.max()) - int(least)).bit_length() + row_bits - 64)
    words = np.empty(rows, np.uint64)

    def top_bits(some: np.ndarray) -> np.ndarray:
        return (some.astype(np.uint64) - least.astype(np.uint64)) >> np.uint64(dropped) << np.uint64(row_bits)

    def pack(part: slice) -> None:
        np.bitwise_or(top_bits(keys[part]), np.arange(part.start, part.stop, dtype=np.uint64), words[part])

    in_parts(pack, rows)
    sort_in_place(words)
    row_mask = np.uint64((1 << row_bits) - 1)
    order = np.empty_like(words) if dropped else words
    in_parts(lambda part: np.bitwise_and(words[part], row_mask, order[part]), rows)
    order = order.view(np.int64)
    if dropped:
        _settle_ties(order, take(keys, order), words, row_mask)
    return order


def _descents(keys: np.ndarray) -> np.ndarray:
    """The places whose key is greater than the next."""

    def within(part: slice) -> np.ndarray:
        return part.start + np.flatnonzero(keys[part] > keys[part.start + 1 : part.stop + 1])

    return np.concatenate(in_parts(within, len(keys) - 1))


def _settle_ties(order: np.ndarray, keys: np.ndarray, words: np.ndarray, row_mask: np.uint64) -> None:
    """Sort again, by the whole key, each run of equal top bits that is out of order."""
    tied = np.unique(words[_descents(keys)] & ~row_mask)
    starts, stops = words.searchsorted(tied), words.searchsorted(tied | row_mask, "right")
    lengths = stops - starts
    places = np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)
    # Fewer rows leave more bits for the key, and so may a narrower range.
    again = stable_order if len(places) < len(order) else lambda some: np.argsort(some, kind="stable")
    order[places] = order[places][again(keys[places])]
