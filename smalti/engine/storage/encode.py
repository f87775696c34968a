"""Chooses a column's coding from its statistics, and packs it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from smalti.engine.storage.domain import Domain
from smalti.engine.storage.packed import Coding, PackedColumn
from smalti.engine.storage.pieces import Piece, as_words
from smalti.engine.storage.plane import Plane
from smalti.operators.block.pack import pack_tiles, packed_words
from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.intrinsics import TILE_ROWS

SAMPLE_ROWS = 2**14
_TASK_ROWS = 2**20
_LISTED_SPAN = 2**22  # the widest range in which to look for values that never occur

ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


class PlaneWriter:
    """Collects a column's planes in memory. Threads may write different tiles at once."""

    def start(self, widths: list[int], rows: int) -> None:
        self._planes = tuple(Plane.of_zeros(width, rows) for width in widths)

    def write(self, plane: int, first_row: int, bits: np.ndarray) -> None:
        width, words = self._planes[plane].width, self._planes[plane].words
        pack_into(words[packed_words(first_row, width) :], bits, width)

    def finish(self) -> tuple[Plane, ...]:
        return self._planes


def pack_into(zeros: np.ndarray, bits: np.ndarray, width: int) -> None:
    """Pack a uint32 for each row of some whole tiles."""
    cpu_target(1).launch(pack_tiles, [len(bits) // TILE_ROWS, np.ascontiguousarray(bits), width, zeros], 0)


def pack_column(
    pieces: Sequence[Piece],
    domain: Domain,
    segment_rows: int,
    parallel: ParallelMap,
    writer: PlaneWriter | None = None,
) -> PackedColumn:
    """Only a few pieces are held at a time, so `pieces` may fetch each from disk when it is asked for."""
    writer = writer or PlaneWriter()
    starts = np.cumsum([0, *map(len, pieces)])
    rows = int(starts[-1])
    coding = Coding(domain)
    sample = _sample(pieces, starts, coding)
    if _worth_listing(coding, len(np.unique(sample)), rows):
        coding = Coding(domain, _values_present(pieces, domain, parallel))
        sample = _sample(pieces, starts, coding)
    writer.start(coding.widths, rows)
    task_rows = segment_rows * max(1, _TASK_ROWS // segment_rows)

    def pack_task(start: int) -> np.ndarray:
        count = min(task_rows, rows - start)
        words = _task_words(_parts(pieces, starts, start, start + count), count, coding)
        for plane, bits in enumerate(words.T):
            writer.write(plane, start, bits)
        if not coding.coded:
            return np.empty((0, 2), np.int64)
        codes = words[:count].view(f"u{4 * words.shape[1]}")[:, 0]
        segments = np.arange(0, count, segment_rows)
        return np.stack(
            [np.minimum.reduceat(codes, segments), np.maximum.reduceat(codes, segments)], 1
        ).astype(np.int64)

    bounds = np.concatenate([np.empty((0, 2), np.int64), *parallel(pack_task, range(0, rows, task_rows))])
    in_order = _distinct_if_sorted(pieces, coding, sample)
    distinct = _estimate_distinct(sample, rows, coding) if in_order is None else in_order
    planes = writer.finish()
    return PackedColumn(rows, coding, planes, bounds, np.sort(sample), max(1, distinct), in_order == rows)


def _parts(
    pieces: Sequence[Piece], starts: np.ndarray, start: int, stop: int
) -> Iterator[tuple[Piece, slice, slice]]:
    """The pieces that hold some rows, with where those rows are in the piece and among the rows."""
    for index in range(starts.searchsorted(start, "right") - 1, starts.searchsorted(stop)):
        first, last = max(start, starts[index]), min(stop, starts[index + 1])
        yield (
            pieces[index],
            slice(first - starts[index], last - starts[index]),
            slice(first - start, last - start),
        )


def _task_words(parts: Iterable[tuple[Piece, slice, slice]], count: int, coding: Coding) -> np.ndarray:
    """A uint32 for each row and plane, padded to whole tiles."""
    planes = len(coding.widths)
    words = np.empty((-(-count // TILE_ROWS) * TILE_ROWS, planes), np.uint32)
    words[count:] = 0
    for piece, rows, place in parts:
        if coding.coded:
            _write_codes(piece, rows, coding, words[place].view(f"u{4 * planes}")[:, 0])
            continue
        raw = np.ascontiguousarray(as_words(_values_or_least(piece, rows, coding.domain), coding.domain.wide))
        words[place, : 2 * raw.shape[1]] = raw.view(np.uint32)
        if coding.domain.nullable:
            words[place, -1] = True if piece.valid is None else piece.valid[rows]
    return words


def _values_or_least(piece: Piece, rows: slice, domain: Domain) -> np.ndarray:
    """Even a piece of nothing but NULLs must hold values of the domain."""
    if piece.low is not None or domain.floating:
        return piece.values[rows]
    least = np.frombuffer(domain.low.to_bytes(16, "little", signed=True), np.int64)[: 1 + domain.wide]
    return np.tile(least, (rows.stop - rows.start, 1))


def _write_codes(piece: Piece, rows: slice | np.ndarray, coding: Coding, codes: np.ndarray) -> None:
    # Unsigned arithmetic wraps, and so gives the exact distance whatever the values' own type.
    codes[:] = piece.numbers(rows)
    codes -= codes.dtype.type(coding.domain.low % 2 ** (8 * codes.itemsize))
    if coding.listed is not None:
        codes[:] = coding.code_by_offset.take(codes, mode="clip")
    if piece.valid is not None:
        codes[~piece.valid[rows]] = coding.null_code


def _sample(pieces: Sequence[Piece], starts: np.ndarray, coding: Coding) -> np.ndarray:
    """Some rows in table order: their codes, or one word of each if the column has no codes."""
    rows = int(starts[-1])
    chosen = (
        np.arange(rows)
        if rows <= SAMPLE_ROWS
        else np.unique(np.random.default_rng(0).integers(0, rows, SAMPLE_ROWS))
    )
    sample = np.empty(len(chosen), np.uint64)
    for piece, start, (first, last) in zip(
        pieces, starts, pairwise(chosen.searchsorted(starts)), strict=False
    ):
        if coding.coded:
            _write_codes(piece, chosen[first:last] - start, coding, sample[first:last])
        else:
            sample[first:last] = as_words(piece.values[chosen[first:last] - start], wide=False)[:, 0]
    return sample.view(np.int64)


def _worth_listing(coding: Coding, sampled_values: int, rows: int) -> bool:
    domain = coding.domain
    if not coding.coded or domain.dictionary is not None or domain.size > _LISTED_SPAN:
        return False
    return 0 < sampled_values <= min(SAMPLE_ROWS // 2, domain.size // 4, rows // 8)


def _values_present(pieces: Sequence[Piece], domain: Domain, parallel: ParallelMap) -> np.ndarray:
    present = np.zeros(domain.size, bool)

    def mark(number: int) -> None:
        if (piece := pieces[number]).low is not None:
            own = np.zeros(domain.size, bool)  # since threads that write to the same lines slow each other
            own[np.subtract(piece.values, domain.low, dtype=np.int64, casting="unsafe")] = True
            present[np.flatnonzero(own)] = True

    list(parallel(mark, range(len(pieces))))
    return np.flatnonzero(present) + domain.low


def _distinct_if_sorted(pieces: Sequence[Piece], coding: Coding, sample: np.ndarray) -> int | None:
    """The exact number of distinct values, if the column is in ascending order."""
    domain = coding.domain
    if not coding.coded or domain.nullable or (sample[1:] < sample[:-1]).any():
        return None
    distinct, previous = 0, None
    for piece in pieces:
        values = piece.numbers()
        if (values[1:] < values[:-1]).any() or (previous is not None and int(values[0]) < previous):
            return None
        distinct += int(np.count_nonzero(values[1:] != values[:-1])) + (int(values[0]) != previous)
        previous = int(values[-1])
    return distinct


def _estimate_distinct(sample: np.ndarray, rows: int, coding: Coding) -> float:
    """Chao's estimate: values seen once, against those seen twice, tell how many were not seen at all."""
    counts = np.unique(sample, return_counts=True)[1]
    if len(sample) == rows:
        return len(counts)
    once, twice = int((counts == 1).sum()), int((counts == 2).sum())
    unseen = rows if once == len(sample) else once * once / (2 * max(twice, 1))
    return min(len(counts) + unseen, rows, coding.codes if coding.coded else rows)
