"""Quick proofs, from the bytes of a column's texts, that they are written in the plainest way.

Each saves matching a pattern against every value. Where a proof fails, the pattern decides.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smalti.engine.storage.buffers import as_arrow, as_flags, text_bytes, text_offsets

Texts: TypeAlias = pa.ChunkedArray  # of type string

_MINUS, _POINT, _ZERO, _NINE = b"-.09"


def _chunks(texts: Texts) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each chunk's bytes, and where among them its texts start and stop. NULLs are left out."""
    for chunk in texts.chunks:
        if chunk.null_count == len(chunk):
            continue
        offsets = text_offsets(chunk)
        offsets = offsets - np.int64(offsets[0])
        starts, stops = offsets[:-1], offsets[1:]
        if chunk.null_count:
            valid = as_flags(chunk.is_valid())
            starts, stops = starts.compress(valid), stops.compress(valid)
        yield text_bytes(chunk), starts, stops


def _is_digit(data: np.ndarray) -> np.ndarray:
    return data - np.uint8(_ZERO) < 10


def may_hold(texts: Texts, character: str) -> bool:
    """False if the character's first byte is nowhere."""
    byte = character.encode()[0]
    return any((text_bytes(chunk) == byte).any() for chunk in texts.chunks if len(chunk))


def _are_figures(data: np.ndarray) -> bool:
    """Nothing but digits, minus signs, points and slashes, which are neighbours in ASCII."""
    return bool(len(data) and data.min() >= _MINUS and data.max() <= _NINE)


def are_figures(texts: Texts) -> bool:
    return all(_are_figures(text_bytes(chunk)) for chunk in texts.chunks if chunk.null_count < len(chunk))


def as_texts(strings: Sequence[str]) -> pa.Array:
    """`pa.array` would import pandas, which takes as long as reading 50 MB."""
    encoded = [each.encode() for each in strings]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def longer_than(texts: Texts, size: int) -> Texts:
    lengths = pc.binary_length(texts)
    return texts.filter(pc.greater(lengths, as_arrow(np.array([size], np.int32))[0]))


def are_bare(texts: Texts) -> bool:
    """Each starts and ends as a number does, so it is neither padded nor a word for NULL."""
    return all(
        (starts < stops).all()
        and (
            _are_figures(data) or (_are_figures(data.take(starts)) and _is_digit(data.take(stops - 1)).all())
        )
        for data, starts, stops in _chunks(texts)
    )


def are_numbers(texts: Texts, whole: bool) -> bool:
    """Such as -12.5, with no leading zero; or if `whole`, such as -12."""
    return all(_are_numbers(*chunk, whole) for chunk in _chunks(texts))


def _are_numbers(data: np.ndarray, starts: np.ndarray, stops: np.ndarray, whole: bool) -> bool:
    if not _are_figures(data) or (starts == stops).any():
        return False
    signed = data.take(starts) == _MINUS
    if signs := np.count_nonzero(signed):
        starts = starts + signed
    lengths, first = stops - starts, data.take(starts, mode="clip")
    if lengths.min() < 1 or first.min() < _ZERO:
        return False
    marks = np.count_nonzero(data < _ZERO) - signs
    if whole:
        is_code = (first == _ZERO) & ((lengths > 1) | signed)
        return not marks and not is_code.any()
    points = np.flatnonzero(data == _POINT)
    is_code = (first == _ZERO) & (lengths > 1) & (data.take(starts + 1, mode="clip") != _POINT)
    if len(points) != marks or is_code.any():
        return False
    rows = np.arange(len(stops)) if marks == len(stops) else stops[:-1].searchsorted(points, "right")
    return bool(
        (rows[1:] > rows[:-1]).all()
        and ((starts.take(rows) < points) & (points + 1 < stops.take(rows))).all()
    )


def one_of_each_form(texts: Texts) -> Texts:
    """Where a chunk's texts differ only in which digits they have, its first stands for them all."""

    def examples(chunk: pa.Array) -> pa.Array:
        for data, starts, stops in _chunks(pa.chunked_array([chunk])):
            width = stops[0] - starts[0]
            if width and len(data) == width * len(starts) and (stops - starts == width).all():
                form = data * ~_is_digit(data)
                if data.all() and (form[width:] == form[:-width]).all():
                    return chunk.drop_null()[:1]
        return chunk

    return pa.chunked_array(map(examples, texts.chunks), texts.type)
