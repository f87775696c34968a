"""Searching views of text: STRPOS and LIKE."""

from typing import Any

import numpy as np

from smalti.operators.scalar.text import (
    ONES,
    TOP_BITS,
    Text,
    aligned_word,
    byte_at,
    byte_span,
    character_count,
    character_size,
    occurs_at,
    word_at,
)
from smalti.operators.targets.intrinsics import choose, trailing_zeros

NO_ESCAPE = -1
_ANY_TEXT, _ANY_CHARACTER = ord("%"), ord("_")


def _repeated(word: Any, index: int) -> Any:
    return ONES * (word >> np.uint64(8 * index) & np.uint64(255))


def find(text: Text, part: Text) -> Any:
    """The byte index at which a part first occurs, or -1.

    Each step tests the eight places in one aligned word for the part's first three bytes. That leaves few
    candidates to compare in full, which matters most on the GPU, where a whole warp waits for each.
    """
    if part[1] == 0:
        return choose(text[1] < 0, -1, 0)
    head = word_at(part, 0)
    first, second, third = _repeated(head, 0), _repeated(head, 1), _repeated(head, 2)
    has_second, has_third = np.uint64(-np.int64(part[1] > 1)), np.uint64(-np.int64(part[1] > 2))
    address, last = text[0] & ~7, text[0] + text[1] - part[1]
    word = aligned_word(address, text[2])
    while address <= last:
        following = aligned_word(address + 8, text[2])
        unlike = word ^ first
        unlike |= ((word >> np.uint64(8) | following << np.uint64(56)) ^ second) & has_second
        unlike |= ((word >> np.uint64(16) | following << np.uint64(48)) ^ third) & has_third
        candidates = (unlike - ONES) & ~unlike & TOP_BITS  # every zero byte, and rarely another
        while candidates != np.uint64(0):
            index = address + (np.int64(trailing_zeros(candidates)) >> 3) - text[0]
            if occurs_at(text, index, part):
                return index
            candidates &= candidates - np.uint64(1)
        address, word = address + 8, following
    return -1


def position_of(text: Text, part: Text) -> Any:
    """In characters, from 1. It is 0 if the part does not occur."""
    index = find(text, part)
    return character_count(byte_span(text, 0, max(index, 0))) + np.int64(index >= 0)


# A pattern of plain parts between % signs is a chain of these steps. Each gives the text that is left to
# match, which has a negative length once a step has failed.


def _left_over(text: Text, found: bool, first: int, stop: int) -> Text:
    return byte_span(text, choose(found, first, 0), choose(found, stop, -1))


def after_prefix(text: Text, prefix: Text) -> Text:
    return _left_over(text, occurs_at(text, 0, prefix), prefix[1], text[1])


def before_suffix(text: Text, suffix: Text) -> Text:
    return _left_over(text, occurs_at(text, text[1] - suffix[1], suffix), 0, text[1] - suffix[1])


def after_part(text: Text, part: Text) -> Text:
    index = find(text, part)
    return _left_over(text, index >= 0, index + part[1], text[1])


def matched(rest: Text) -> bool:
    return rest[1] >= 0


def like(text: Text, pattern: Text, escape: int) -> bool:
    """Any pattern. Only the latest % is ever retried, so the time is at most the product of the lengths."""
    index, place = 0, 0
    retry_index, retry_place = 0, -1
    while index < text[1]:
        symbol = byte_at(pattern, place) if place < pattern[1] else -2
        escaped = (symbol == escape) & (place + 1 < pattern[1])
        if (symbol == _ANY_TEXT) & (not escaped):
            place += 1
            retry_index, retry_place = index, place
        elif (symbol == _ANY_CHARACTER) & (not escaped):
            index, place = index + character_size(text, index), place + 1
        elif byte_at(text, index) == (byte_at(pattern, place + 1) if escaped else symbol):
            index, place = index + 1, place + 1 + escaped
        elif retry_place >= 0:
            retry_index += character_size(text, retry_index)
            index, place = retry_index, retry_place
        else:
            return False
    while place < pattern[1] and byte_at(pattern, place) == _ANY_TEXT and escape != _ANY_TEXT:
        place += 1
    return place == pattern[1]


def ends_in_escape(pattern: Text, escape: int) -> bool:
    """Whether a pattern's last character is an escape with nothing to apply to."""
    place = 0
    while place < pattern[1]:
        place += 1 + (byte_at(pattern, place) == escape)
    return place > pattern[1]
