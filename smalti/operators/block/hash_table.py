"""An open-addressing table that gives each distinct key a slot, for joins and groups alike.

A key is a tuple of int64s from 0 to 2**62. The table is a zeroed int64 array of `slots * len(key)` words,
which hold the key's words plus one.
"""

from typing import Any

import numpy as np

from smalti.operators.targets.intrinsics import Pointer, advance, compare_and_swap, multiply_high

Key = tuple[int, ...]


def hash_key(key: Key) -> Any:
    """64 bits, best mixed at the top."""
    mixed = np.uint64(0)
    for word in key:
        mixed = (mixed ^ np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return mixed


def home_slot(key: Key, slots: int) -> Any:
    """Where the search for a key starts, and most often ends."""
    return np.int64(multiply_high(hash_key(key), slots))


def insert_key(table: Pointer, slots: int, key: Key, patience: int, full: Pointer) -> tuple[int, bool]:
    """A key's slot, and whether this call added it. After `patience` tries it sets `full[0]` and gives -1.

    A slot is claimed one word at a time, without a lock. Whoever wins or matches a word goes on to the
    next, so a slot always ends up holding the whole key of the worker that won its last word.
    """
    slot = home_slot(key, slots)
    for attempt in range(patience):
        words = advance(table, slot * len(key))
        found, matched = 0, 0
        while matched < len(key):
            found = words[matched] or compare_and_swap(words, matched, 0, key[matched] + 1)
            if found != 0 and found != key[matched] + 1:
                break
            matched += 1
        if matched == len(key):
            return slot, found == 0
        if attempt >= 8 and full[0]:
            break
        slot = slot + 1 if slot + 1 < slots else 0
    full[0] = 1
    return -1, False


def find_key(table: Pointer, slots: int, key: Key) -> int:
    """A key's slot, or -1. The table must have an empty slot."""
    slot = home_slot(key, slots)
    while table[slot * len(key)]:
        same = True
        for n in range(len(key)):
            same &= table[slot * len(key) + n] == key[n] + 1
        if same:
            return slot
        slot = slot + 1 if slot + 1 < slots else 0
    return -1
