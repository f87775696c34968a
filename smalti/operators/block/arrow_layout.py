"""Writes columns in Arrow's layout, into one block of memory.

Columns are described by rows of a table, so that the same two kernels serve every result. Texts are written
in chunks of rows. Each chunk's first byte is found beforehand, unless there is only one.
"""

from functools import cache
from typing import Any

import numpy as np

from smalti.operators.scalar.wide import between_wide
from smalti.operators.targets import Kernel
from smalti.operators.targets.intrinsics import (
    Pointer,
    Worker,
    advance,
    my_rows,
    pointer_to,
    prefetch,
    reinterpret,
)

# A double passes for an integer. Values that are `APART` are left to `integer_writer`.
INTEGERS, SINGLES, BOOLEANS, TEXTS, APART = range(5)

# A column's description. Each array that is read takes two words: its address, or 0, and its bytes a value.
ORDER, VALUES, VALID = 0, 2, 4  # row n of the output is row `order[n]` of the others
FORM, WIDTH = 6, 7  # the bytes of an output value, or of a text's offset
NULLS_AT, DATA_AT, BYTES_AT, BYTES_ROOM = range(8, 12)  # places in the block
UTF8, OFFSETS, CHUNK_STARTS = range(12, 15)  # addresses
CHECKED, LEAST, GREATEST = 15, 16, 18  # whether values may be out of bounds, and those, in two words each
COLUMN_WORDS = 20

_AHEAD_BYTES = 4096

Reader = tuple[Pointer, int, int, int]
Source = tuple[Reader, Reader, Reader]  # order, values and validity


def _reader(array: Pointer) -> Reader:
    address, size = array[0], array[1]
    return pointer_to(address & ~7, np.int64), address & 7, size, max(0, 64 - 8 * size)


def _source(column: Pointer) -> Source:
    return _reader(advance(column, ORDER)), _reader(advance(column, VALUES)), _reader(advance(column, VALID))


def _read(reader: Reader, index: int) -> Any:
    """A signed value of any width, or its low word, cut without a branch from the aligned word around it."""
    words, first, size, spare_bits = reader
    byte = first + index * size
    return words[byte >> 3] << (spare_bits - 8 * (byte & 7)) >> spare_bits


def _read_wide(reader: Reader, index: int) -> tuple[Any, Any]:
    low = _read(reader, index)
    return low, reader[0][2 * index + 1] if reader[2] == 16 else low >> 63


def _listed(order: Reader, row: int) -> Any:
    return _read(order, row) if order[2] else row


def _is_valid(valid: Reader, index: int) -> bool:
    return valid[2] == 0 or _read(valid, index) != 0


def _write_bits(worker: Worker, rows: int, order: Reader, flags: Reader, bits: Pointer) -> None:
    for byte in my_rows(worker, (rows + 7) >> 3):
        packed = np.int64(0)
        for bit in range(min(8, rows - 8 * byte)):
            packed |= np.int64(_read(flags, _listed(order, 8 * byte + bit)) != 0) << bit
        bits[byte] = packed


def _write_integers(mine: Any, order: Reader, values: Reader, output: Pointer) -> None:
    for row in mine:
        output[row] = _read(values, _listed(order, row))


def _write_numbers(mine: Any, column: Pointer, order: Reader, values: Reader, data: int) -> None:
    width = column[WIDTH]
    if column[FORM] == SINGLES:
        singles = pointer_to(data, np.float32)
        for row in mine:
            singles[row] = reinterpret(_read(values, _listed(order, row)), np.float64)
    elif width == 16:
        words = pointer_to(data, np.int64)
        for row in mine:
            words[2 * row], words[2 * row + 1] = _read_wide(values, _listed(order, row))
    elif width == 8:
        _write_integers(mine, order, values, pointer_to(data, np.int64))
    elif width == 4:
        _write_integers(mine, order, values, pointer_to(data, np.int32))
    elif width == 2:
        _write_integers(mine, order, values, pointer_to(data, np.int16))
    else:
        _write_integers(mine, order, values, pointer_to(data, np.int8))


def _within_bounds(mine: Any, column: Pointer, source: Source) -> bool:
    order, values, valid = source
    least, greatest = (column[LEAST], column[LEAST + 1]), (column[GREATEST], column[GREATEST + 1])
    for row in mine:
        index = _listed(order, row)
        if _is_valid(valid, index) and not between_wide(_read_wide(values, index), least, greatest):
            return False
    return True


def _looks_ahead(source: Source, on_cpu: int) -> bool:
    """A filter's survivors lie in rising order, but too unevenly for a CPU to foresee."""
    return on_cpu != 0 and source[0][2] != 0


def _text(source: Source, offsets: Pointer, row: int, ahead: bool) -> tuple[Any, Any]:
    """Where a row's text starts in its dictionary, and its length."""
    order, values, valid = source
    index = _listed(order, row)
    if not _is_valid(valid, index):
        return 0, 0
    code = _read(values, index)
    if ahead:
        prefetch(advance(values[0], (index * values[2] + _AHEAD_BYTES) >> 3))
        prefetch(advance(offsets, code + _AHEAD_BYTES // 8))
    return offsets[code], offsets[code + 1] - offsets[code]


def _copy_word(destination: int, origin: int) -> None:
    pointer_to(destination, np.int64)[0] = pointer_to(origin, np.int64)[0]


def _copy_text(destination: int, origin: int, length: int, on_cpu: int) -> None:
    if on_cpu and length >= 8:  # a GPU's words must be aligned
        # The words overlap, so that most lengths take the same branches and none writes past its end.
        last = length - 8
        _copy_word(destination, origin)
        _copy_word(destination + min(8, last), origin + min(8, last))
        _copy_word(destination + min(16, last), origin + min(16, last))
        for at in range(24, last, 8):
            _copy_word(destination + at, origin + at)
        _copy_word(destination + last, origin + last)
    else:
        written, read = pointer_to(destination, np.uint8), pointer_to(origin, np.uint8)
        for at in range(length):
            written[at] = read[at]


def _put_offset(data: int, width: int, row: int, offset: int) -> None:
    if width == 4:
        pointer_to(data, np.int32)[row] = offset
    else:
        pointer_to(data, np.int64)[row] = offset


def _write_texts(
    first: int, stop: int, at: int, column: Pointer, source: Source, block: int, on_cpu: int
) -> int:
    """Write those of a chunk's texts that there is room for, and return where the last would end."""
    offsets, utf8, width = pointer_to(column[OFFSETS], np.int64), column[UTF8], column[WIDTH]
    data, output, room = block + column[DATA_AT], block + column[BYTES_AT], column[BYTES_ROOM]
    ahead = _looks_ahead(source, on_cpu)
    if block and not first:
        _put_offset(data, width, 0, 0)
    for row in range(first, stop):
        start, length = _text(source, offsets, row, ahead)
        if block and at + length <= room:
            if ahead:
                prefetch(pointer_to(utf8 + start + 2 * _AHEAD_BYTES, np.uint8))
            _copy_text(output + at, utf8 + start, length, on_cpu)
            _put_offset(data, width, row + 1, at + length)
        at += length
    return at


@Kernel
def measure_texts(
    worker: Worker, rows: int, chunk_rows: int, chunks: int, on_cpu: int, column: Pointer, lengths: Pointer
) -> None:
    source, offsets = _source(column), pointer_to(column[OFFSETS], np.int64)
    for chunk in my_rows(worker, chunks):
        total = 0
        for row in range(chunk * chunk_rows, min(rows, (chunk + 1) * chunk_rows)):
            total += _text(source, offsets, row, _looks_ahead(source, on_cpu))[1]
        lengths[chunk] = total


@Kernel
def write_columns(
    worker: Worker,
    rows: int,
    chunk_rows: int,
    chunks: int,
    on_cpu: int,
    count: int,
    columns: Pointer,
    needs: Pointer,
    block: int,
) -> None:
    """A column that does not fit sets its word of `needs`: to its bytes of text, or to 1 for a wider type.

    Nothing else is written if `block` is 0.
    """
    for number in range(count):
        column = advance(columns, number * COLUMN_WORDS)
        source, data = _source(column), block + column[DATA_AT]
        order, values, valid = source
        if column[CHECKED] and not _within_bounds(my_rows(worker, rows), column, source):
            needs[number] = 1
        if block and valid[2]:
            _write_bits(worker, rows, order, valid, pointer_to(block + column[NULLS_AT], np.uint8))
        if column[FORM] == TEXTS:
            for chunk in my_rows(worker, chunks):
                first, stop = chunk * chunk_rows, min(rows, (chunk + 1) * chunk_rows)
                at = pointer_to(column[CHUNK_STARTS], np.int64)[chunk] if chunk else 0
                at = _write_texts(first, stop, at, column, source, block, on_cpu)
                if stop == rows and at > column[BYTES_ROOM]:
                    needs[number] = at
        elif block and column[FORM] == BOOLEANS:
            _write_bits(worker, rows, order, values, pointer_to(data, np.uint8))
        elif block and column[FORM] != APART:
            _write_numbers(my_rows(worker, rows), column, order, values, data)


@cache
def integer_writer(width: int, listed: bool) -> Kernel:
    """For one column that is not wide. Compiled for its types, it takes a CPU under half the time."""
    word = {1: np.int8, 2: np.int16, 4: np.int32}.get(width, np.int64)

    def write_integers(worker: Worker, rows: int, order: Pointer, values: Pointer, data: int) -> None:
        output = pointer_to(data, word)
        for row in my_rows(worker, rows):
            value = np.int64(values[np.int64(order[row]) if listed else row])
            if width == 16:
                output[2 * row], output[2 * row + 1] = value, value >> 63
            else:
                output[row] = value

    return Kernel(write_integers)
