"""The intrinsics that differ by target, for the CPU: one thread holds all 32 lanes of a tile."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from smalti.operators.targets.intrinsics import (
    BLOCK_SCRATCH_WORDS,
    LANES,
    TILE_ROWS,
    Cursor,
    Pointer,
    Selection,
    Worker,
)
from smalti.operators.targets.layout import (
    CAPACITY,
    COLUMN_COUNT,
    COLUMNS,
    COUNTER,
    MASKS,
    PART,
    PARTS,
    STAGED,
    STAGING_ROWS,
    THREAD,
)
from smalti.operators.targets.llvm import (
    I32,
    Lowering,
    address_of,
    advance,
    atomic_add,
    call_llvm,
    choose,
    count_ones,
    ir,
    pointer_to,
    trailing_zeros,
    unrolled,
    words_on_stack,
)


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = builder.bitcast(arguments[0], cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), place, I32(0), I32(2), I32(1))

    return types.void(pointer), emit


@intrinsic
def _stack_masks(typing: Any) -> Lowering:
    return words_on_stack(LANES)


def load_if(condition: bool, words: Pointer, index: int) -> Any:
    return words[choose(condition, index, 0)]


def send_add(words: Pointer, index: int, value: int) -> None:
    atomic_add(words, index, value)


def prefetch_lines(words: Pointer, count: int) -> None:
    for half_line in range(2 * count):
        prefetch(advance(words, half_line * 16))


def share_words(words: Pointer, count: int, offset: int) -> Pointer:
    return words


@intrinsic
def block_scratch(typing: Any, offset: Any) -> Lowering:
    return words_on_stack(BLOCK_SCRATCH_WORDS, types.int64)


def block_is_one_worker() -> bool:
    return True


def my_block_share(count: int) -> range:
    return range(count)


def wait_for_block() -> None:
    pass


def my_rows(worker: Worker, rows: int) -> range:
    share = (rows + worker[PARTS] - 1) // worker[PARTS]
    return range(worker[PART] * share, min(rows, (worker[PART] + 1) * share))


def keep_in_step(row: int, rows: int) -> None:
    pass


def my_tiles(worker: Worker, rows: int) -> range:
    return my_rows(worker, (rows + TILE_ROWS - 1) // TILE_ROWS)


def first_ticket(worker: Worker, counters: Pointer) -> Any:
    return atomic_add(counters, 0, 1)


def redeem_ticket(counters: Pointer, ticket: Any) -> tuple[Any, Any]:
    return np.int64(ticket), atomic_add(counters, 0, 1)


def next_tile(tile: int) -> int:
    return tile + 1


def tile_rows(worker: Worker, rows: int, tile: int) -> range:
    return range(min(TILE_ROWS, rows - tile * TILE_ROWS))


def my_replica(worker: Worker, replicas: int) -> int:
    return worker[THREAD] if replicas > 1 else 0


def replica_is_private(replicas: int) -> bool:
    return replicas > 1


def across_lanes(combine: Callable[[Any, Any], Any], value: int) -> tuple[int, bool]:
    return value, True


def select_lanes(worker: Worker, mask_of: Callable[[int, Any], int], state: Any) -> Selection:
    live = pointer_to(address_of(advance(worker, MASKS)), np.uint32)
    for lane in range(LANES):
        live[lane] = mask_of(lane, state)
    return live


def narrow_lanes(live: Selection, mask_of: Callable[[int, int, Any], int], state: Any) -> Selection:
    passed = _stack_masks()  # storing straight into `live` might alias the column, and would not vectorise
    for lane in range(LANES):
        passed[lane] = mask_of(lane, live[lane], state)
    for lane in range(LANES):
        live[lane] &= passed[lane]
    return live


def _swap_corners(step: int, unused: int, words: Pointer) -> int:
    distance = 16 >> step
    for pair in range(LANES // 2):
        upper = 2 * pair - (pair & distance - 1)
        differing = (words[upper] >> distance ^ words[upper + distance]) & 0xFFFFFFFF // ((1 << distance) + 1)
        words[upper] ^= differing << distance
        words[upper + distance] ^= differing
    return unused


def narrow_items(
    live: Selection, heeds_live: bool, first: Callable[..., int], then: Callable[..., int], state: Any
) -> Selection:
    passed = _stack_masks()
    for item in range(32):
        passed[item] = first(item, np.uint32(0xFFFFFFFF), state)
    for item in range(32):
        passed[item] = then(item, passed[item], state)
    unrolled(5, _swap_corners, 0, passed)  # from a word an item to a word a lane
    for lane in range(LANES):
        live[lane] &= passed[lane]
    return live


def _row_list(live: Selection) -> Pointer:
    return pointer_to(address_of(advance(live, LANES)), np.uint16)


def survivors(live: Selection) -> Cursor:
    """Lists the rows after the masks. They are visited from the list's end, so the cursor is a count."""
    rows = _row_list(live)
    everywhere, occupied = live[0], 0
    for lane in range(LANES):
        everywhere &= live[lane]
        occupied |= (live[lane] != 0) << lane
    count = 0
    if everywhere == 0xFFFFFFFF:
        count, occupied = TILE_ROWS, 0
        for row in range(TILE_ROWS):
            rows[row] = TILE_ROWS - 1 - row
    while occupied:
        lane = trailing_zeros(occupied)
        occupied &= occupied - 1
        mask = np.int64(live[lane])
        end = count + count_ones(mask)
        while count < end:
            # Four at a time, wanted or not: a branch for each row would be mispredicted.
            for n in range(4):
                rows[count + n] = trailing_zeros(mask) * LANES + lane
                mask &= mask - 1
            count += 4
        count = end
    return count


def narrow_rows(
    live: Selection, cursor: Cursor, passes: Callable[[Any, Any], bool], state: Any, at_once: int = 1
) -> Cursor:
    rows, kept = _row_list(live), 0
    for index in range(cursor):
        rows[kept] = row = rows[index]
        kept += passes(np.uint32(row), state)
    return kept


def next_row(live: Selection, cursor: Cursor) -> tuple[Any, Cursor]:
    return np.uint32(_row_list(live)[cursor - 1]), cursor - 1


def line_up(live: Selection, cursor: Cursor) -> tuple[Any, range]:
    return live, range(cursor)


def row_in_line(line: Any, turn: int) -> tuple[Any, bool]:
    return np.uint32(_row_list(line)[turn]), True


def claim_row(worker: Worker, output: Pointer) -> int:
    """Rows wait in the thread's own staging area, so that threads share no counter or cache line for each."""
    if worker[STAGED] == STAGING_ROWS:
        flush_rows(worker, output)
    worker[STAGED] += 1
    return output[CAPACITY] + worker[THREAD] * STAGING_ROWS + worker[STAGED] - 1


def flush_rows(worker: Worker, output: Pointer) -> None:
    count, worker[STAGED] = worker[STAGED], 0
    start = atomic_add(pointer_to(output[COUNTER], np.int64), 0, count)
    if start + count <= output[CAPACITY]:
        for column in range(output[COLUMN_COUNT]):
            address, size = output[COLUMNS + 2 * column], output[COLUMNS + 2 * column + 1]
            staged = pointer_to(address + (output[CAPACITY] + worker[THREAD] * STAGING_ROWS) * size, np.uint8)
            final = pointer_to(address + start * size, np.uint8)
            for byte in range(count * size):
                final[byte] = staged[byte]
