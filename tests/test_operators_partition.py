import numpy as np
import pytest

import smalti
from smalti.operators.block import partition
from smalti.operators.block.load import valid_rows
from smalti.operators.targets import Kernel
from smalti.operators.targets.block_intrinsics import tile_counters
from smalti.operators.targets.intrinsics import TILE_ROWS, my_tiles, narrow_lanes, next_row, survivors


def by_range(row, state):
    keys, start, splitters, destinations = state
    return partition.destination_by_range(keys[start + row], splitters, destinations)


def by_hash(row, state):
    keys, start, _, destinations = state
    return partition.destination_by_hash((keys[start + row],), destinations)


def even_items(lane, mask, state):
    return np.uint32(0x55555555)


def partition_kernel(destination_of):
    def partition_rows(worker, keys, rows, splitters, destinations, outputs):
        counters = tile_counters(destinations, 0)
        for tile in my_tiles(worker, rows):
            live = narrow_lanes(valid_rows(worker, rows, tile), even_items, 0)
            state = keys, tile * TILE_ROWS, splitters, destinations
            partition.count_rows(live, destination_of, state, counters, destinations)
            partition.reserve_rows(counters, outputs)
            cursor = survivors(live)
            while cursor:
                row, cursor = next_row(live, cursor)
                slot = partition.rank_row(counters, destination_of(row, state))
                partition.write_row(outputs, slot, 0, np.int64, tile * TILE_ROWS + row)
                partition.write_row(outputs, slot, 1, np.int32, keys[tile * TILE_ROWS + row])

    return Kernel(partition_rows)


BY_RANGE, BY_HASH = partition_kernel(by_range), partition_kernel(by_hash)


def host(array):
    return array.get() if hasattr(array, "get") else array


def address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def run(target, kernel, keys, splitters, capacity):
    """Each destination's total, row ids and keys. A spare row after each buffer shows any overrun."""
    xp, destinations = target.xp, len(splitters) + 1
    totals = xp.zeros(destinations, np.int64)
    ids, values = (xp.full((destinations, capacity + 1), -1, dtype) for dtype in (np.int64, np.int32))
    buffers = [(capacity, [address(ids[each]), address(values[each])]) for each in range(destinations)]
    outputs = xp.asarray(partition.describe_outputs(address(totals), buffers))
    arguments = xp.asarray(keys), len(keys), xp.asarray(np.array(splitters, np.int64)), destinations, outputs
    target.launch(kernel, arguments, len(keys), 4 * partition.counter_words(destinations))
    assert (host(ids)[:, -1] == -1).all()
    return host(totals), host(ids), host(values)


def selected(rows):
    return np.flatnonzero(np.arange(rows) // 32 % 2 == 0)


@pytest.mark.parametrize("splitters", [[], [0], [-500, 0, 0, 70], list(range(-990, 1000, 20))])
def test_rows_reach_the_destination_of_their_range(target, splitters):
    for rows in (0, 1, 31, 1025, 200_000):
        keys = np.random.default_rng(rows).integers(-1000, 1000, rows, np.int32)
        totals, ids, values = run(target, BY_RANGE, keys, splitters, capacity=rows // 2 + 32)
        wanted = np.searchsorted(splitters, keys[selected(rows)], "right")
        for destination, total in enumerate(totals):
            arrived = ids[destination, :total]
            np.testing.assert_array_equal(np.sort(arrived), selected(rows)[wanted == destination])
            np.testing.assert_array_equal(values[destination, :total], keys[arrived])


def test_equal_keys_of_different_widths_meet(target):
    keys = np.arange(60_000) // 3 - 10_000
    sent = []
    for dtype in (np.int32, np.int64):
        totals, _, values = run(target, BY_HASH, keys.astype(dtype), [0, 0], capacity=30_000)
        assert totals.sum() == len(selected(len(keys))) and totals.min() > 9000
        sent.append([set(values[destination, :total]) for destination, total in enumerate(totals)])
    assert sent[0] == sent[1] and not sent[0][0] & sent[0][1]


@pytest.mark.parametrize("capacity", [0, 100])
def test_rows_past_the_capacity_are_counted_but_not_written(target, capacity):
    totals, ids, _ = run(target, BY_RANGE, np.arange(8192, dtype=np.int32), [1024], capacity)
    assert list(totals) == [512, 3584]
    assert (ids[:, :capacity] >= 0).all()


def test_too_many_destinations():
    with pytest.raises(smalti.Error, match="1 to 256 destinations"):
        partition.describe_outputs(0, [(1, [0])] * 257)
