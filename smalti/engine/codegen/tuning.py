"""The thresholds behind code generation's choices. Tests lower them to reach rare paths with tiny tables."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Tuning:
    # Stages. Costs are for each row of a tile, in the time that reading one bit a row takes.
    range_cost: float = 4  # of a dense stage
    bitmap_cost: float = 7
    runs_cost: float = 1.5  # of going from a column's runs to its rows, in a dense stage
    miss_cost: float = 60  # for each probe of a bitmap of over `near_bytes` that is not in shared memory
    turn_cost: float = 2.8  # of a sparse stage, for each survivor of the lane that has most
    survivor_cost: float = 0  # of a sparse stage, for each live row
    near_bytes: int = 2**15
    cached_bytes: int = 2**15  # a bitmap up to this size is probed for all rows, live or not
    paired_share: float = 0.004  # a sparse stage that more rows reach tests them two at a time
    exact_width_rows: int = 2**22  # smaller tables pass their widths as arguments, and so share kernels
    run_rows: float = 2**22  # from this many rows on, a column of repeating codes is read in runs
    threads: int = 0  # in a GPU block, if fewer than usual
    link_threads: int = 128  # the same, for a scan that reads the host's memory

    # Long scans
    long_rows: int = 2**23  # the rest of this group is for scans of at least so many rows
    shared_a_row: float = 2**-8  # bytes of bitmaps that are worth copying to shared memory
    balance: bool = True  # workers take tiles as they become free
    prefetch_share: float = 0.8  # a tile is prefetched if more than this share of its bytes will be read
    prefetch_unstaged: bool = True  # even if the scan has no stages, and so reads each column in order
    light_bits: float = 28  # a scan that reads fewer for each row also prefetches for the next tile
    line_up_share: float = 0.012  # survivors are shared out among the lanes if there are more than this
    unpack_share: float = 1  # a tile is unpacked whole if more than this share of its rows will be read

    # Tables
    small_slots: int = 2**16  # a table indexed by the key itself may always have this many slots,
    slots_a_row: int = 8  # or this many for each row
    bits_a_slot: int = 16  # a bitmap may be this many times as long
    block_words: int = 6144  # up to this many accumulators are kept in each block's shared memory
    replica_words: int = 2**20  # accumulators are replicated within this many words
    rows_a_replica: int = 2**14  # on a GPU, there is a replica for each so many rows
    lookahead_slots: float = inf  # the slots of a table this large are prefetched, a tile of rows at a time
    long_list: int = 256  # longer lists of a key's matches are shared out among workers
    reduce_build_rows: int = 2**16  # a build side this large may first be cut down by the probe side's keys

    # Results
    spare_rows: int = 2**12  # a buffer's room beyond the estimate
    host_sort_rows: int = 2**11  # a result up to this size is sorted after its copy to the host
    repeating_texts: float = 0.25  # up to this share of distinct slices, the host gets each only once
    prefix_rows: int = 2**18  # LIMIT looks at this many rows of a table first

    # Devices and passes
    least_passes: int = 1
    partitioned_keys: float = inf  # a hashed join of this many keys is quicker in cache-sized passes
    gather_rows: int = 2**17  # up to this many rows are merged or sorted on one device
    exchange_rows: float = 5e7  # the rows that could be scanned in the time that any exchange takes
    late_reading: float = 1  # row ids are sent instead of values if that moves less than this share of bytes
    hybrid_bytes: int = 2**26  # the CPU joins in when more than this would be read from the host,
    cpu_patience: float = 1  # and stays unless it takes this many times as long as doing without it would
