"""UTF-8 text, read in place, eight bytes at a time.

A view is `(address, byte length, case)`. The bytes behind it start at an aligned address and are padded by
16, so the whole aligned words around a view can be loaded. The case applies to ASCII text as it is read. It
is a constant in each kernel, and costs nothing when it is `AS_IS`.
"""

from typing import Any

import numpy as np

from smalti.operators.targets.intrinsics import (
    Pointer,
    address_of,
    choose,
    count_ones,
    pointer_to,
    trailing_zeros,
)

Text = tuple[Any, Any, Any]

# A case is the first of the 26 letters that it changes.
AS_IS, UPPER_CASE, LOWER_CASE = 0, ord("a"), ord("A")
END = 2**33  # a position past the end of any text

ONES = np.uint64(0x0101010101010101)
TOP_BITS = np.uint64(0x8080808080808080)


def text_at(utf8: Pointer, offsets: Pointer, code: int) -> Text:
    """A dictionary's entry."""
    return address_of(utf8) + offsets[code], offsets[code + 1] - offsets[code], np.int64(AS_IS)


def whole_text(utf8: Pointer, length: int) -> Text:
    return address_of(utf8), length, np.int64(AS_IS)


def in_case(text: Text, case: int) -> Text:
    return text[0], text[1], np.int64(case)


def byte_span(text: Text, first: int, stop: int) -> Text:
    return text[0] + first, stop - first, text[2]


def aligned_word(address: int, case: int) -> Any:
    word = pointer_to(address, np.uint64)[0]
    seven_bits = word & ~TOP_BITS  # so that a neighbour's bytes carry nothing into ours
    letters = (seven_bits + ONES * np.uint64(128 - case)) & ~(seven_bits + ONES * np.uint64(102 - case))
    return choose(case == AS_IS, word, word ^ ((letters & TOP_BITS) >> np.uint64(2)))


def word_at(text: Text, index: int) -> Any:
    """Eight bytes, the first one lowest. Those past the text's end are arbitrary."""
    address = text[0] + index
    shift = np.uint64((address & 7) * 8)
    low, high = aligned_word(address & ~7, text[2]), aligned_word((address & ~7) + 8, text[2])
    return (low >> shift) | (high << np.uint64(1) << (np.uint64(63) - shift))


def byte_at(text: Text, index: int) -> Any:
    byte = np.int64(pointer_to(text[0], np.uint8)[index])
    return choose((text[2] != AS_IS) & (text[2] <= byte) & (byte < text[2] + 26), byte ^ 32, byte)


def first_bytes(count: int) -> Any:
    """A mask of a word's first `count` bytes, for a positive count."""
    return ~np.uint64(0) >> np.uint64(64 - 8 * min(count, 8))


def key_word(text: Text, number: int) -> Any:
    """Bytes `7 * number` and on, seven at most, under their count. Equal words make equal texts."""
    count = max(0, min(7, text[1] - 7 * number))
    word = np.int64(word_at(text, min(7 * number, text[1])))
    return word & (1 << 8 * count) - 1 | count << 56


def _first_difference(a: Text, b: Text, length: int) -> Any:
    """The order of the first `length` bytes: negative, zero or positive."""
    index, order = 0, np.int64(0)
    while (index < length) & (order == 0):
        mask = first_bytes(length - index)
        left, right = word_at(a, index) & mask, word_at(b, index) & mask
        shift = trailing_zeros(left ^ right) & np.uint64(56)
        order = (np.int64(left >> shift) & 255) - (np.int64(right >> shift) & 255)
        index += 8
    return order


def compare_texts(a: Text, b: Text) -> Any:
    """Negative, zero or positive, as `a` is below, equal to or above `b`."""
    order = _first_difference(a, b, min(a[1], b[1]))
    return choose(order != 0, order, a[1] - b[1])


def occurs_at(text: Text, index: int, part: Text) -> bool:
    if (index < 0) | (index + part[1] > text[1]):
        return False
    done = 0
    while done < part[1]:
        if np.int64((word_at(text, index + done) ^ word_at(part, done)) & first_bytes(part[1] - done)) != 0:
            return False
        done += 8
    return True


def equal_texts(a: Text, b: Text) -> bool:
    return a[1] == b[1] and occurs_at(a, 0, b)


def in_sorted_texts(text: Text, utf8: Pointer, offsets: Pointer, count: int) -> bool:
    first = 0
    while first < count:
        middle = (first + count) >> 1
        order = compare_texts(text, text_at(utf8, offsets, middle))
        if order == 0:
            return True
        first, count = choose(order > 0, middle + 1, first), choose(order > 0, count, middle)
    return False


def character_count(text: Text) -> Any:
    count, index = text[1], 0
    while index < text[1]:
        word = word_at(text, index) & first_bytes(text[1] - index)
        count -= np.int64(count_ones(word & ~(word << np.uint64(1)) & TOP_BITS))  # bytes like 10xxxxxx
        index += 8
    return count


def character_size(text: Text, index: int) -> Any:
    lead = byte_at(text, index)
    return 1 + np.int64(lead >= 0xC0) + np.int64(lead >= 0xE0) + np.int64(lead >= 0xF0)


def _previous_character(text: Text, index: int) -> int:
    index -= 1
    while index > 0 and byte_at(text, index) & 0xC0 == 0x80:
        index -= 1
    return index


def _byte_index(text: Text, position: int) -> int:
    """Where a character starts. A negative position counts from the end."""
    index = text[1] if (position < 0) | (position >= text[1]) else 0
    while (position > 0) & (index < text[1]):
        index, position = index + character_size(text, index), position - 1
    while (position < 0) & (index > 0):
        index, position = _previous_character(text, index), position + 1
    return min(index, text[1])


def slice_characters(text: Text, span: tuple[int, int]) -> Text:
    """`text[span[0]:span[1]]`, as in Python."""
    first = _byte_index(text, span[0])
    return byte_span(text, first, max(first, _byte_index(text, span[1])))


def _ascii_index(text: Text, position: int) -> int:
    return choose(position < 0, max(text[1] + position, 0), min(position, text[1]))


def slice_ascii(text: Text, span: tuple[int, int]) -> Text:
    first = _ascii_index(text, span[0])
    return byte_span(text, first, max(first, _ascii_index(text, span[1])))


# SQL's ways to name a part of a text, as the bounds of a Python slice. These also run on the host.


def _near(position: int) -> int:
    return max(min(position, END), -END)


def substring_span(start: int, length: int) -> tuple[int, int]:
    """A negative start counts from the end, and a negative length takes what lies before the start."""
    anchor = _near(start) - (start >= 0)
    first, stop = anchor + min(_near(length), 0), anchor + max(_near(length), 0)
    if start < 0:
        return first, (stop if stop < 0 else END)
    return max(first, 0), max(stop, 0)


def suffix_span(start: int) -> tuple[int, int]:
    return _near(start) - (start > 0), END


def left_span(count: int) -> tuple[int, int]:
    return 0, _near(count)


def right_span(count: int) -> tuple[int, int]:
    return (END if count == 0 else -_near(count)), END


def _is_among(text: Text, first: int, stop: int, characters: Text) -> bool:
    index = 0
    while index < characters[1] and not occurs_at(characters, index, byte_span(text, first, stop)):
        index += 1
    return index < characters[1]


def trim_left(text: Text, characters: Text) -> Text:
    first = 0
    while first < text[1] and _is_among(text, first, first + character_size(text, first), characters):
        first += character_size(text, first)
    return byte_span(text, first, text[1])


def trim_right(text: Text, characters: Text) -> Text:
    stop = text[1]
    while stop > 0 and _is_among(text, _previous_character(text, stop), stop, characters):
        stop = _previous_character(text, stop)
    return byte_span(text, 0, stop)
