"""A bitonic network over (code, place) pairs in shared memory. For the GPU.

Places are distinct and break ties, which makes the network stable. A thread takes eight pairs through three
stages at a time, so that only every third stage costs a trip through shared memory.
"""

from typing import Any

import numpy as np

from smalti.operators.targets.block_intrinsics import sync_block, thread_index
from smalti.operators.targets.intrinsics import Pointer, choose

STAGES_A_TRIP = 3
PAIRS_A_THREAD = 1 << STAGES_A_TRIP


def padded(slot: Any) -> Any:
    """Where a slot lies. The gaps keep threads whose slots are eight apart in different banks."""
    return slot + (slot >> STAGES_A_TRIP)


def _exchange(codes: Pointer, places: Pointer, low: int, high: int, descending: bool) -> None:
    low_code, high_code, low_place, high_place = codes[low], codes[high], places[low], places[high]
    swap = ((low_code > high_code) | (low_code == high_code) & (low_place > high_place)) != descending
    codes[low], codes[high] = choose(swap, high_code, low_code), choose(swap, low_code, high_code)
    places[low], places[high] = choose(swap, high_place, low_place), choose(swap, low_place, high_place)


def _trip(shared: Any, held: Any, level: int, stages_left: int) -> None:
    low_bit = max(stages_left - STAGES_A_TRIP, 0)
    below = thread_index() & ((1 << low_bit) - 1)
    first = np.int32((thread_index() - below) * PAIRS_A_THREAD + below)
    for item in range(PAIRS_A_THREAD):
        slot = np.int32(padded(np.int32(first + (item << low_bit))))
        held[0][item], held[1][item] = shared[0][slot], shared[1][slot]
    for stage in range(STAGES_A_TRIP):
        bit = STAGES_A_TRIP - 1 - stage
        if low_bit + bit < stages_left:
            for pair in range(PAIRS_A_THREAD // 2):
                low = (pair >> bit << (bit + 1)) + (pair & ((1 << bit) - 1))
                descending = np.int32((first + (low << low_bit)) & (1 << level)) != 0
                _exchange(held[0], held[1], low, low + (1 << bit), descending)
    for item in range(PAIRS_A_THREAD):
        slot = np.int32(padded(np.int32(first + (item << low_bit))))
        shared[0][slot], shared[1][slot] = held[0][item], held[1][item]


def block_bitonic(shared: Any, held: Any, first_level: int, last_level: int) -> None:
    """Sort `2**last_level` slots: from level 1 if they are in no order, or from the last if they are bitonic.

    `shared` and `held` are each (codes, places), the latter in registers. The block must wait before this.
    """
    for level in range(first_level, last_level + 1):
        stages_left = level
        while stages_left > 0:
            if thread_index() * PAIRS_A_THREAD < 1 << last_level:
                _trip(shared, held, level, stages_left)
            sync_block()
            stages_left -= STAGES_A_TRIP
