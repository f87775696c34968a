"""The CPU side of the device-wide operators. NumPy moves the rows; a caller's function runs compiled."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from smalti.operators.functions import RAISED, RowWithoutResult
from smalti.operators.host_sort import sort_in_place, stable_order, take
from smalti.operators.targets import Kernel
from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.intrinsics import Pointer, Worker, my_rows

Column = np.ndarray


@lru_cache(256)
def _mapping_kernel(function: Callable[[Any], Any]) -> Kernel:
    def map_keys(worker: Worker, keys: Pointer, results: Pointer, rows: int) -> None:
        for row in my_rows(worker, rows):
            results[row] = function(keys[row])

    return Kernel(map_keys)


def _map(function: Callable[[Any], Any], keys: Column, dtype: type) -> Column:
    results: Column = np.empty(len(keys), dtype)
    cpu_target().launch(_mapping_kernel(function), (keys, results, len(keys)), len(keys))
    return results


def _take(rows: Column, keys: Column, values: Column | None) -> tuple[Column, Column | None]:
    return take(keys, rows), None if values is None else take(values, rows)


def compact(keys: Column, keeps: Callable[[Any], int], values: Column | None) -> tuple[Column, Column | None]:
    verdicts = _map(keeps, keys, np.int8)
    if verdicts.min() == RAISED:
        raise RowWithoutResult(int(verdicts.argmin()))
    return _take(np.flatnonzero(verdicts.view(bool)), keys, values)


def split(
    keys: Column, bucket_ids: Column, buckets: int, values: Column | None
) -> tuple[Column, Column | None, Column]:
    if int(bucket_ids.min()) < 0 or int(bucket_ids.max()) >= buckets:
        raise RowWithoutResult(int(((bucket_ids < 0) | (bucket_ids >= buckets)).argmax()))
    narrow_ids = bucket_ids.astype(np.min_scalar_type(buckets - 1), copy=False)
    offsets = np.zeros(buckets + 1, np.int64)
    np.cumsum(np.bincount(narrow_ids, minlength=buckets), out=offsets[1:])
    return *_take(stable_order(narrow_ids), keys, values), offsets


def multisplit(
    keys: Column, bucket_of: Callable[[Any], int], buckets: int, values: Column | None
) -> tuple[Column, Column | None, Column]:
    return split(keys, _map(bucket_of, keys, np.int64), buckets, values)


def sort(keys: Column, values: Column | None, descending: bool) -> tuple[Column, Column | None]:
    if values is None and keys.dtype.kind != "f":
        ascending = keys.copy()
        sort_in_place(ascending)
        return ascending[::-1].copy() if descending else ascending, None
    if values is None and keys.itemsize > 2:
        return _sort_floats(keys, descending), None
    ascending = keys if not descending else -keys if keys.dtype.kind == "f" else ~keys
    return _take(stable_order(ascending), keys, values)


def _sort_floats(keys: Column, descending: bool) -> Column:
    """NumPy's fastest sort is not stable. That shows only among zeros and NaNs, so those are put back."""
    is_nan = np.isnan(keys)
    numbers = keys[~is_nan]
    sort_in_place(numbers)
    ordered = np.concatenate([numbers[::-1] if descending else numbers, keys[is_nan]])
    ordered[ordered == 0] = keys[keys == 0]
    return ordered
