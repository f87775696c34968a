"""Packs a column of any size in bounded memory, by keeping its pieces and planes in scratch files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from smalti.engine.storage import compute as pc
from smalti.engine.storage.buffers import text_bytes
from smalti.engine.storage.dictionary import Dictionary
from smalti.engine.storage.domain import Domain
from smalti.engine.storage.encode import PlaneWriter, pack_column, pack_into
from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.pieces import Piece, number_domain, worth_sorting
from smalti.engine.storage.plane import Plane
from smalti.engine.types import Kind, SqlType
from smalti.operators.block.pack import packed_words
from smalti.operators.threads import parallel
from smalti.saved.disk import Scratch

HELD_BYTES = 2**28  # of pieces; the rest wait on disk
SORTED_TEXT_BYTES = 2**26  # a dictionary that is larger stays unsorted, since sorting takes several times it
PIECES_AT_ONCE = 8

Fetch = Callable[[], np.ndarray]


def pack_through_disk(
    pieces: Iterable[Piece], type: SqlType, segment_rows: int, folder: Path
) -> PackedColumn:
    """The planes and texts of the result are mapped from files that vanish with it."""
    with ExitStack() as files:

        def new_scratch() -> Scratch:
            return files.enter_context(closing(Scratch(folder)))

        spilled = _SpilledPieces(new_scratch(), _SpilledTexts(new_scratch))
        for piece in pieces:
            spilled.add(piece)
        domain = spilled.number_texts(type) if type.kind is Kind.TEXT else number_domain(spilled, type)
        few_at_once = partial(parallel, ahead=PIECES_AT_ONCE)
        return pack_column(spilled, domain, segment_rows, few_at_once, _PlanesOnDisk(new_scratch))


class _SpilledTexts:
    """The texts of all pieces, one list after another."""

    def __init__(self, new_scratch: Callable[[], Scratch]) -> None:
        self._offsets, self._utf8, self._ranks = new_scratch(), new_scratch(), new_scratch()
        self._offsets.append(np.zeros(1, np.int64))
        self._count = self._bytes = 0
        self._last: pa.Array | None = None
        self._ranked = False

    def add(self, texts: pa.Array) -> range:
        """Returns their places. Slices of one dictionary-encoded array all bring the same texts."""
        if self._last is None or not texts.equals(self._last):
            self._last, listed = texts, Dictionary(texts)
            first, last = listed.offsets[[0, -1]].tolist()
            self._offsets.append(listed.offsets[1:] + (self._bytes - first))
            self._utf8.append(text_bytes(listed.texts))
            self._count, self._bytes = self._count + len(texts), self._bytes + last - first
        return range(self._count - len(texts), self._count)

    def dictionary(self, rows: int) -> Dictionary:
        self._last = None
        distinct = self._distinct() if worth_sorting(self._count, rows) else None
        if distinct is None:
            return Dictionary(self._all())
        dictionary, self._ranked = Dictionary(distinct).ranked[0], True
        for batch in self._batches():
            self._ranks.append(pc.index_in(batch, dictionary.texts).to_numpy())
        return dictionary

    def codes(self, places: range) -> np.ndarray:
        """What the texts at some places are called in the dictionary."""
        if self._ranked:
            return self._ranks.view(np.int32, 4 * places.start, len(places))
        return np.arange(places.start, places.stop)

    def _distinct(self) -> pa.Array | None:
        distinct = self._all()[:0]
        for batch in self._batches():
            distinct = pc.unique(pa.chunked_array([distinct, batch]))
            if distinct.nbytes > SORTED_TEXT_BYTES:
                return None
        return distinct

    def _all(self) -> pa.Array:
        parts = self._offsets.view(np.int64, 0, self._count + 1), self._utf8.view(np.uint8, 0, self._bytes)
        return pa.Array.from_buffers(pa.large_string(), self._count, [None, *map(pa.py_buffer, parts)])

    def _batches(self) -> Iterator[pa.Array]:
        step = max(1, self._count * SORTED_TEXT_BYTES // (self._bytes + 8 * self._count + 1))
        return (self._all().slice(start, step) for start in range(0, self._count, step))


class _SpilledPieces(Sequence[Piece]):
    """A piece takes memory only for as long as someone holds it."""

    def __init__(self, scratch: Scratch, texts: _SpilledTexts) -> None:
        self._scratch, self._texts = scratch, texts
        self._pieces: list[tuple[Piece, Fetch, Fetch | None, range | None]] = []
        self._rows = self._held_bytes = 0

    def add(self, piece: Piece) -> None:
        values = self._keep(_narrowed(piece))
        valid = None if piece.valid is None else self._keep(piece.valid)
        places = None if piece.texts is None else self._texts.add(piece.texts)
        self._pieces.append((Piece(np.empty(0), None, piece.low, piece.high), values, valid, places))
        self._rows += len(piece)

    def number_texts(self, type: SqlType) -> Domain:
        dictionary = self._texts.dictionary(self._rows)
        nullable = any(valid is not None for _, _, valid, _ in self._pieces)
        return Domain(type, 0, len(dictionary) - 1, nullable, dictionary)

    def __len__(self) -> int:
        return len(self._pieces)

    def __getitem__(self, index: Any) -> Any:
        piece, values, valid, places = self._pieces[index]
        new_codes = None if places is None else self._texts.codes(places)
        return replace(piece, values=values(), valid=None if valid is None else valid(), new_codes=new_codes)

    def _keep(self, array: np.ndarray) -> Fetch:
        if self._held_bytes + array.nbytes <= HELD_BYTES:
            self._held_bytes += array.nbytes
            return lambda: array
        scratch, dtype, shape, size = self._scratch, array.dtype, array.shape, array.size
        offset = scratch.append(array, alignment=8)
        return lambda: scratch.view(dtype, offset, size).reshape(shape)


def _narrowed(piece: Piece) -> np.ndarray:
    low, high = (piece.low, piece.high) if piece.texts is None else (0, len(piece.texts))
    if low is not None and high is not None and piece.values.ndim == 1:
        for dtype in map(np.dtype, ("i1", "i2", "i4")):
            limits = np.iinfo(dtype)
            if dtype.itemsize < piece.values.itemsize and limits.min <= low and high <= limits.max:
                return piece.values.astype(dtype)
    return piece.values


class _PlanesOnDisk(PlaneWriter):
    def __init__(self, new_scratch: Callable[[], Scratch]) -> None:
        self._new_scratch = new_scratch

    def start(self, widths: list[int], rows: int) -> None:
        self._files, self._rows = [(width, self._new_scratch()) for width in widths], rows

    def write(self, plane: int, first_row: int, bits: np.ndarray) -> None:
        width, file = self._files[plane]
        words = np.zeros(packed_words(len(bits), width), np.uint32)
        pack_into(words, bits, width)
        file.write(4 * packed_words(first_row, width), words)

    def finish(self) -> tuple[Plane, ...]:
        return tuple(
            Plane(width, file.view(np.uint32, 0, packed_words(self._rows, width)), mapped=True)
            for width, file in self._files
        )
