"""The thresholds behind code generation's choices. Tests lower them to reach rare paths with tiny tables."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Stages
    dense_share: float = 0.06  # a stage tests whole tiles while more than this share of rows is live
    prefetch_share: float = 0.03  # a later stage's tile is prefetched if more than this share will be live
    range_cost: float = 4  # of testing a row, in bits of memory traffic
    bitmap_cost: float = 6
    large_bitmap_cost: float = 24
    near_bytes: int = 0  # a bitmap up to this size is probed as cheaply as `bitmap_cost` says
    shared_rows: int = 2**23  # copying bitmaps to shared memory pays from this many rows on
    shared_beside_large: int = 2**15  # shared memory to use at most, when a bitmap left outside needs the L1

    # Tables
    small_slots: int = 2**16  # a table indexed by the key itself may always have this many slots,
    slots_a_row: int = 8  # or this many for each row
    bits_a_slot: int = 16  # a bitmap may be this many times as long
    replica_words: int = 2**18  # accumulators are replicated within this many words
    long_list: int = 256  # longer lists of a key's matches are shared out among workers
    reduce_build_rows: int = 2**16  # a build side this large may first be cut down by the probe side's keys

    # Results
    spare_rows: int = 2**12  # a buffer's room beyond the estimate
    host_sort_rows: int = 2**11  # a result up to this size is sorted after its copy to the host
    prefix_rows: int = 2**18  # LIMIT looks at this many rows of a table first
