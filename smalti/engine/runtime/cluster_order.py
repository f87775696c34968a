"""Finds the order of a clustered table's rows, with the split and sort operators."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from smalti.engine.devices.device import Device
from smalti.engine.storage.clustering import attribute, sort_words
from smalti.engine.storage.layout import Layout
from smalti.engine.storage.table import Table
from smalti.operators import sort, split

_COPIES_IN_A_SORT = 3.5  # of each row's key and id: the input, the output and the scratch
_LEAST_PART_ROWS = 2**10
_MOST_PARTS = 2**12
_SAMPLE_ROWS = 2**16


def cluster_order(device: Device, table: Table, layout: Layout, tables: Mapping[str, Table]) -> np.ndarray:
    """The rows in the order of the layout's attributes. Equal ones keep their order."""
    attributes = [attribute(table, name, layout, tables) for name in layout.cluster_by]
    order = np.arange(table.rows, dtype=np.uint32 if table.rows < 2**32 else np.int64)
    for turn, word in enumerate(reversed(sort_words(table, attributes)) if attributes and table.rows else ()):
        order = _sorted_by(device, word[order] if turn else word, order)
    return order


def _sorted_by(device: Device, keys: np.ndarray, ids: np.ndarray) -> np.ndarray:
    room = max(
        _LEAST_PART_ROWS, int(device.working_bytes / _COPIES_IN_A_SORT) // (keys.itemsize + ids.itemsize)
    )
    if len(keys) <= room:
        return _sorted_on(device, keys, ids)
    # Too many for the device at once: split them by key range on the host, and sort each range.
    parts = min(_MOST_PARTS, 2 * -(-len(keys) // room))
    sample = np.sort(keys[:: max(1, len(keys) // _SAMPLE_ROWS)])
    splitters = sample[np.arange(1, parts) * len(sample) // parts]
    ranges = split(keys, splitters.searchsorted(keys, "right").astype(np.uint16), parts, ids)
    assert ranges.values is not None
    for start, stop in pairwise(ranges.offsets):
        own_keys, own_ids = ranges.keys[start:stop], ranges.values[start:stop]
        fits = stop - start <= room  # unless one key has most of the rows
        own_ids[:] = _sorted_on(device, own_keys, own_ids) if fits else sort(own_keys, own_ids)[1]
    return ranges.values


def _sorted_on(device: Device, keys: np.ndarray, ids: np.ndarray) -> np.ndarray:
    if len(keys) < 2:
        return ids
    with device.active():
        return device.to_host(sort(device.upload(keys), device.upload(ids))[1])
