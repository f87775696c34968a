"""Turns Arrow arrays into the plain numbers that `Kind` describes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from smalti.engine.storage import compute as pc
from smalti.engine.storage.buffers import as_flags, as_numpy
from smalti.engine.storage.dictionary import Dictionary, code_dtype, concatenate
from smalti.engine.storage.domain import Domain
from smalti.engine.types import INTEGER, Kind, SqlType

# Text is worth a sorted dictionary up to this many entries, or one for each eight rows.
ALWAYS_SORTED_TEXTS = 2**16
_TEXT_PROBE_ROWS = 2**15
_LEAST_CHUNK_ROWS = 2**14  # smaller chunks cost more one by one than joined


@dataclass(frozen=True)
class Piece:
    """A run of rows. What `values` holds for a NULL is some value from `low` to `high`."""

    values: np.ndarray  # integers, float64s, or a row of (low word, high word) for each 128-bit value
    valid: np.ndarray | None
    low: int | None = None  # None for floats, and when every row is NULL
    high: int | None = None
    texts: pa.Array | None = None  # what the values index, for text
    new_codes: np.ndarray | None = None  # the code of each of those texts in the whole column's dictionary

    def __len__(self) -> int:
        return len(self.values)

    def numbers(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        return self.values[rows] if self.new_codes is None else self.new_codes.take(self.values[rows])


def read_pieces(column: pa.Array | pa.ChunkedArray, type: SqlType) -> list[Piece]:
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if not len(column):
        return []
    chunks = column.chunks
    if not pa.types.is_dictionary(column.type):
        column = column.cast(pa.large_string()) if type.kind is Kind.TEXT else column
        if type.kind is Kind.TEXT and _repeats_much(column):
            chunks = [column.dictionary_encode().combine_chunks()]
        else:
            is_shredded = len(chunks) > 1 + len(column) // _LEAST_CHUNK_ROWS
            chunks = [column.combine_chunks()] if is_shredded else column.chunks
    convert = _text_piece if type.kind is Kind.TEXT else _number_piece
    return [convert(chunk, type) for chunk in chunks if len(chunk)]


def _repeats_much(texts: pa.ChunkedArray) -> bool:
    return pc.count_distinct(texts[:_TEXT_PROBE_ROWS]).as_py() <= _TEXT_PROBE_ROWS * 0.9


def _number_piece(array: pa.Array, type: SqlType) -> Piece:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count == len(array):
        return Piece(
            np.zeros(len(array), np.float64 if type.kind is Kind.FLOAT else np.int8),
            np.zeros(len(array), bool),
        )
    valid = as_flags(array.is_valid()) if array.null_count else None
    array = array.cast(pa.float64() if type.kind is Kind.FLOAT else type.to_arrow())
    if pa.types.is_decimal(array.type):
        values = as_numpy(array, np.int64, 2).reshape(-1, 2)
    elif type.kind is Kind.BOOLEAN:
        values = as_flags(array).view(np.int8)
    else:
        letter = "f" if type.kind is Kind.FLOAT else "i" if type.signed else "u"
        values = as_numpy(array, np.dtype(f"{letter}{array.type.byte_width}"))
    if valid is not None:
        values = np.where(valid if values.ndim == 1 else valid[:, None], values, values[valid.argmax()])
    if type.kind is Kind.FLOAT:
        return Piece(values, valid)
    if values.ndim == 2 and (values[:, 0] >> 63 == values[:, 1]).all():
        values = values[:, 0].copy()
    low, high = integer_extremes(values)
    return Piece(values, valid, low, high)


def integer_extremes(values: np.ndarray) -> list[int]:
    """The least and greatest of some integers, if there are any. Each may be a row of two words."""
    if not len(values) or values.shape[1:] != (2,):
        return [int(values.min()), int(values.max())] if len(values) else []
    extremes = []
    for extreme in (np.min, np.max):
        high = extreme(values[:, 1])
        extremes.append(int(high) << 64 | int(extreme(values[values[:, 1] == high, 0].view(np.uint64))))
    return extremes


def _text_piece(array: pa.Array, type: SqlType) -> Piece:
    if pa.types.is_dictionary(array.type) and array.dictionary.null_count:
        texts = array.dictionary.cast(pa.large_string())
        array = texts.take(array.indices).dictionary_encode()
    valid = as_flags(array.is_valid()) if array.null_count else None
    if array.null_count == len(array):
        return Piece(np.zeros(len(array), np.int8), valid)
    if not pa.types.is_dictionary(array.type):
        texts = array if valid is None else array.fill_null("")
        return Piece(np.arange(len(array), dtype=code_dtype(len(array))), valid, texts=texts)
    return Piece(_number_piece(array.indices, INTEGER).values, valid, texts=array.dictionary)


def number_domain(pieces: Iterable[Piece], type: SqlType) -> Domain:
    """The domain of pieces that are not text."""
    nullable, extremes = False, []
    for piece in pieces:
        nullable |= piece.valid is not None
        extremes += [extreme for extreme in (piece.low, piece.high) if extreme is not None]
    return Domain(type, min(extremes, default=0), max(extremes, default=0), nullable)


def worth_sorting(texts: int, rows: int) -> bool:
    return texts <= max(ALWAYS_SORTED_TEXTS, rows // 8)


def common_numbering(pieces: list[Piece], type: SqlType) -> tuple[list[Piece], Domain]:
    """The domain of all the pieces, and the pieces with their texts numbered in one dictionary."""
    if type.kind is not Kind.TEXT:
        return pieces, number_domain(pieces, type)
    nullable = any(piece.valid is not None for piece in pieces)

    # Slices of one dictionary-encoded array all bring the same texts.
    def identity(texts: pa.Array) -> tuple[int, ...]:
        return texts.offset, len(texts), *(buffer.address for buffer in texts.buffers() if buffer is not None)

    lists = {identity(piece.texts): piece.texts for piece in pieces if piece.texts is not None}
    parts = [texts.cast(pa.large_string()) for texts in lists.values()]
    dictionary = Dictionary(concatenate(parts))
    if worth_sorting(len(dictionary), sum(map(len, pieces))):
        dictionary, codes = dictionary.ranked
    else:
        codes = np.arange(len(dictionary), dtype=code_dtype(len(dictionary)))
    new_codes = dict(
        zip(lists, np.split(codes, np.cumsum([len(part) for part in parts], dtype=int)), strict=False)
    )
    pieces = [
        piece
        if piece.texts is None
        else replace(piece, new_codes=new_codes[identity(piece.texts)], texts=None)
        for piece in pieces
    ]
    return pieces, Domain(type, 0, len(dictionary) - 1, nullable, dictionary)


def as_words(values: np.ndarray, wide: bool) -> np.ndarray:
    """Numbers as a row of one or two int64 words each."""
    if values.ndim == 2:
        return values
    words = values.view(np.int64) if values.itemsize == 8 else values.astype(np.int64)
    if not wide:
        return words[:, None]
    return np.stack([words, words >> 63 if values.dtype.kind == "i" else np.zeros_like(words)], axis=1)
