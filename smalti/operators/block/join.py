"""Lists the build rows of each slot, for joins whose keys may repeat.

First `count_row` sees every row. If no slot has two, `firsts` already holds each slot's row. Otherwise
`place_lists` and `fill_lists` make `firsts` the start of each slot's run in one array of row ids.
"""

from smalti.operators.block.aggregate import greater, keep_greater, reduce_into
from smalti.operators.targets import Kernel
from smalti.operators.targets.intrinsics import Pointer, Worker, atomic_add, my_rows


def count_row(counts: Pointer, firsts: Pointer, places: Pointer, slot: int, row: int) -> None:
    """Note a row's slot, and its rank among the rows of that slot."""
    rank = atomic_add(counts, slot, 1)
    places[2 * row], places[2 * row + 1] = slot, rank
    if rank == 0:
        firsts[slot] = row


@Kernel
def longest_list(worker: Worker, slots: int, counts: Pointer, longest: Pointer) -> None:
    most = 0
    for slot in my_rows(worker, slots):
        most = max(most, counts[slot])
    reduce_into(longest, 0, most, greater, keep_greater)


@Kernel
def place_lists(worker: Worker, slots: int, counts: Pointer, firsts: Pointer, total: Pointer) -> None:
    mine = 0
    for slot in my_rows(worker, slots):
        mine += counts[slot]
    start = atomic_add(total, 0, mine) if mine else 0
    for slot in my_rows(worker, slots):
        firsts[slot] = start
        start += counts[slot]


@Kernel
def fill_lists(worker: Worker, rows: int, places: Pointer, firsts: Pointer, row_ids: Pointer) -> None:
    for row in my_rows(worker, rows):
        row_ids[firsts[places[2 * row]] + places[2 * row + 1]] = row


def match_span(counts: Pointer, firsts: Pointer, slot: int, found: bool) -> tuple[int, int]:
    """Where a slot's row ids start and end."""
    if not found:
        return 0, 0
    return firsts[slot] + 0, firsts[slot] + counts[slot]


def match_count(counts: Pointer, slot: int, found: bool) -> int:
    return counts[slot] + 0 if found else 0


def only_row(firsts: Pointer, slot: int, found: bool) -> int:
    """A slot's row, if no slot has two."""
    return firsts[slot] + 0 if found else 0
