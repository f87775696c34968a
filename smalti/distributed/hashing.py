"""Splits rows among workers by the values of their keys, whatever the keys' widths, codes or dictionaries."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from smalti.distributed.parcels import pieces_of
from smalti.engine.storage.dictionary import Dictionary
from smalti.engine.storage.pieces import Piece, as_words
from smalti.operators import split
from smalti.operators.block.hash_table import hash_key
from smalti.operators.block.partition import destination_by_hash
from smalti.operators.targets import Kernel
from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.intrinsics import Pointer, Worker, my_rows


@Kernel
def _hash_texts(worker: Worker, rows: int, offsets: Pointer, utf8: Pointer, hashes: Pointer) -> None:
    for row in my_rows(worker, rows):
        mixed: Any = np.int64(1)
        for place in range(offsets[row], offsets[row + 1]):
            mixed = np.int64(hash_key((mixed + np.int64(utf8[place]),)))
        hashes[row] = mixed


@Kernel
def _add_key(
    worker: Worker, rows: int, words: Pointer, hashes: Pointer, count: int, destinations: Pointer
) -> None:
    for row in my_rows(worker, rows):
        hashes[row] = np.int64(hash_key((hashes[row], words[row])))
        destinations[row] = destination_by_hash((hashes[row],), count)


def split_by_key(table: pa.Table, keys: Sequence[int], count: int) -> list[pa.Table]:
    """The rows for each of `count` workers, in their order. `keys` are the places of columns."""
    if not keys or not len(table) or count == 1:
        return [table, *[table.slice(0, 0)] * (count - 1)]
    rows = len(table)
    hashes, destinations = np.zeros(rows, np.int64), np.empty(rows, np.int32)
    for key in keys:
        words = np.concatenate([_words(piece) for piece in pieces_of(table.column(key))])
        cpu_target().launch(_add_key, [rows, words, hashes, count, destinations], rows)
    row_ids, _, offsets = split(np.arange(rows), destinations, count)
    return [table.take(row_ids[start:stop]) for start, stop in pairwise(offsets)]


def _words(piece: Piece) -> np.ndarray:
    """An int64 for each row, the same for values that SQL takes to be the same."""
    if piece.texts is not None:
        texts = Dictionary(piece.texts)
        hashes = np.empty(len(texts), np.int64)
        cpu_target().launch(_hash_texts, [len(texts), texts.offsets, texts.utf8, hashes], len(texts))
        words = hashes[piece.values]
    elif piece.values.dtype.kind == "f":  # adding zero turns -0.0 into 0.0
        words = np.where(np.isnan(piece.values), np.nan, piece.values + 0.0).view(np.int64)
    else:
        words = as_words(piece.values, wide=False)[:, 0]
    return words if piece.valid is None else np.where(piece.valid, words, 0)
