"""A block's count of rows by bucket, in shared memory. For the GPU, with a thread for each bucket."""

from smalti.operators.targets.block_intrinsics import sync_block, thread_index
from smalti.operators.targets.intrinsics import Pointer, atomic_add


def clear_histogram(counts: Pointer, buckets: int) -> None:
    """Nothing may be counted until the block has waited, as it does in `copy_histogram`."""
    if thread_index() < buckets:
        counts[thread_index()] = 0


def count_in(counts: Pointer, bucket: int) -> None:
    # The hardware adds up a warp's increments of one counter in a single step, so skew costs nothing.
    atomic_add(counts, bucket, 1)


def copy_histogram(counts: Pointer, buckets: int, output: Pointer) -> None:
    """Write out the counts so far. This waits for the block."""
    sync_block()
    if thread_index() < buckets:
        output[thread_index()] = counts[thread_index()]
    sync_block()
