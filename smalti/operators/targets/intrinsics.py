"""The few operations that each target implements in its own way. They run only inside kernels.

`worker` is a kernel's first parameter. On the GPU a worker is one thread, which holds one lane of a tile.
On the CPU it is a thread that holds all 32 lanes.
"""

from collections.abc import Callable, Iterable
from typing import Any

from smalti.operators.targets.linking import per_target

Pointer = Any  # index it as an array, without bounds
Worker = Any
Number = Any  # a Python or NumPy integer or boolean: kernels mix them freely
Selection = Any  # a 32-bit mask for each lane that the worker holds; bit n is the lane's item n
Cursor = Any  # stands for the selected rows not yet visited; false when there are none

LANES = 32
TILE_ROWS = 1024
BLOCK_SCRATCH_WORDS = 2**14
TICKET_WORDS = 32 * 32  # uint32s

# Memory


@per_target
def pointer_to(address: Number, dtype: type) -> Pointer:
    """A pointer into main memory, to values of a NumPy scalar type."""


@per_target
def address_of(pointer: Pointer) -> int: ...


@per_target
def advance(pointer: Pointer, count: Number) -> Pointer:
    """A pointer `count` values further on."""


@per_target
def load_if(condition: Number, words: Pointer, index: Number) -> Any:
    """`words[index]` if the condition holds, and otherwise any uint32. It never branches."""


@per_target
def cast_pointer(pointer: Pointer, dtype: type) -> Pointer:
    """The same place, as values of another NumPy scalar type."""


@per_target
def prefetch(pointer: Pointer) -> None:
    """Start fetching the cache line at a pointer, which need not be valid."""


@per_target
def prefetch_lines(words: Pointer, count: Number) -> None:
    """Start fetching up to 32 lines of 32 words. All lanes of a tile call this together."""


@per_target
def tile_scratch() -> Pointer:
    """A uint32 for each row of a tile, in this worker's own memory. Call it in the kernel itself."""


@per_target
def share_words(words: Pointer, count: Number, offset: int) -> Pointer:
    """Words that will be read at random, in the fastest memory: `offset` words into the GPU's shared memory.

    Every worker calls this, before its loop.
    """


@per_target
def block_scratch(offset: int) -> Pointer:
    """Up to `BLOCK_SCRATCH_WORDS` uint32s that a block of workers shares. Call it in the kernel itself.

    On the GPU they start `offset` words into shared memory. On the CPU, a block is one worker.
    """


@per_target
def block_is_one_worker() -> bool: ...


@per_target
def my_block_share(count: Number) -> Iterable[int]:
    """This worker's share of `range(count)`, among its block."""


@per_target
def wait_for_block() -> None:
    """Every worker calls this, outside its loop, and then sees what the others in its block wrote."""


# Atomics. Each returns the value that was there before.


@per_target
def atomic_add(pointer: Pointer, index: Number, value: Any) -> Any:
    """Works on integers and on float64."""


@per_target
def send_add(words: Pointer, index: Number, value: int) -> None:
    """An atomic add to an int64 in main memory that waits for no answer."""


@per_target
def atomic_or(pointer: Pointer, index: Number, value: int) -> Any: ...


@per_target
def atomic_max(pointer: Pointer, index: Number, value: int) -> Any:
    """Compares as the pointer's type does: signed or unsigned."""


@per_target
def compare_and_swap(pointer: Pointer, index: Number, expected: int, value: int) -> Any: ...


# Bits. The counts have the type of their argument.


@per_target
def count_ones(value: Number) -> Any: ...


@per_target
def trailing_zeros(value: Number) -> Any: ...


@per_target
def leading_zeros(value: Number) -> Any: ...


@per_target
def reversed_bits(value: Any) -> Any: ...


@per_target
def funnel_shift(low: Number, high: Number, shift: Number) -> Any:
    """The uint32 that starts at bit `shift % 32` of two joined 32-bit words."""


@per_target
def multiply_high(left: Number, right: Number) -> Any:
    """The upper half, as a uint64, of the product of two unsigned 64-bit values."""


@per_target
def reinterpret(value: Any, dtype: type) -> Any:
    """The same bits as another NumPy scalar type of the same size."""


@per_target
def choose(condition: Number, if_true: Any, if_false: Any) -> Any:
    """A conditional expression that never branches. The result has the type of `if_true`."""


@per_target
def unrolled(count: Number, step: Callable[[int, Any, Any], Any], total: Any, state: Any) -> Any:
    """`for n in range(count): total = step(n, total, state)`, written out. `count` must be a constant."""


@per_target
def call_or(function: Callable[[Any], int], argument: Any, fallback: int) -> int:
    """The int64 that a function returns, or `fallback` if it raises. A GPU thread would stop unnoticed."""


@per_target
def gpu_nanoseconds() -> int:
    """The GPU's clock. The CPU has no need of it."""


# Sharing out the work


@per_target
def my_rows(worker: Worker, rows: int) -> Iterable[int]:
    """This worker's share of `range(rows)`."""


@per_target
def keep_in_step(row: int, rows: int) -> None:
    """At the top of a `my_rows` loop with branches, this keeps a GPU's lanes from drifting apart for good."""


@per_target
def my_tiles(worker: Worker, rows: int) -> Iterable[int]:
    """The tiles of a table of `rows` rows that this worker has a part in."""


@per_target
def first_ticket(worker: Worker, counters: Pointer) -> Any:
    """Instead of `my_tiles`, workers may take tiles as they become free, through zeroed `TICKET_WORDS`."""


@per_target
def redeem_ticket(counters: Pointer, ticket: Any) -> tuple[Any, Any]:
    """A tile, which is past the table's end once none are left, and the next ticket. All lanes call this."""


@per_target
def next_tile(tile: int) -> int:
    """A tile that will be taken at about the time when this one is done, unless it is past the end."""


@per_target
def tile_rows(worker: Worker, rows: int, tile: int) -> Iterable[int]:
    """This worker's rows of a tile, for a scan that needs no selection."""


@per_target
def my_replica(worker: Worker, replicas: int) -> int:
    """Which copy of an accumulator to update. Each CPU thread has its own, unless there is only one."""


@per_target
def replica_is_private(replicas: int) -> bool:
    """Whether updates to `my_replica` need no atomics."""


@per_target
def across_lanes(combine: Callable[[Any, Any], Any], value: int) -> tuple[int, bool]:
    """An int64 combined over the workers that share tiles, and whether this one is their leader."""


# Selections. A function that takes one and returns one may reuse its memory.


@per_target
def select_lanes(worker: Worker, mask_of: Callable[[int, Any], int], state: Any) -> Selection:
    """A new selection of `mask_of(lane, state)` in each lane, less the items that other workers take."""


@per_target
def narrow_lanes(live: Selection, mask_of: Callable[[int, int, Any], int], state: Any) -> Selection:
    """Keep only `mask_of(lane, mask, state)` in each lane."""


@per_target
def narrow_items(
    live: Selection, heeds_live: bool, first: Callable[..., int], then: Callable[..., int], state: Any
) -> Selection:
    """Keep only the lanes `then(item, first(item, lanes, state), state)` of each item. All lanes call this.

    `lanes` are those in which the item is live, or else all. The CPU vectorises `first`, so it must not loop.
    """


@per_target
def survivors(live: Selection) -> Cursor:
    """Start visiting the selected rows: `while cursor: row, cursor = next_row(live, cursor)`."""


@per_target
def narrow_rows(
    live: Selection, cursor: Cursor, passes: Callable[[int, Any], bool], state: Any, at_once: int = 1
) -> Cursor:
    """Before visiting any survivors, keep only those for which `passes(row, state)`.

    A GPU's lane tests some rows `at_once`, with all their loads in flight, whether or not it has so many.
    """


@per_target
def next_row(live: Selection, cursor: Cursor) -> tuple[int, Cursor]:
    """A row's place in its tile, from 0 to 1023, and the rest of the rows."""


@per_target
def line_up(live: Selection, cursor: Cursor) -> tuple[Any, Iterable[int]]:
    """Instead of `next_row`, share the rows evenly among the lanes. Gives a line, and this worker's turns."""


@per_target
def row_in_line(line: Any, turn: int) -> tuple[int, bool]:
    """A row's place in its tile, and whether this worker has a row in this turn. All lanes call this."""


# Appending rows, to an `output` from `layout.describe_output`.


@per_target
def claim_row(worker: Worker, output: Pointer) -> int:
    """Where to write the columns of a new row."""


@per_target
def flush_rows(worker: Worker, output: Pointer) -> None:
    """Every worker calls this after its last `claim_row`."""
