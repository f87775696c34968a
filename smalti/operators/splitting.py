"""Stable selection and partition of keys, with or without values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from smalti.errors import DataError
from smalti.operators import functions, host
from smalti.operators.arrays import (
    check_beside,
    check_buckets,
    check_column,
    check_movable,
    check_values,
    contiguous,
    working_on,
)
from smalti.operators.grid import compact as gpu_compact
from smalti.operators.grid import split as gpu_split
from smalti.operators.targets import Array


class Split(NamedTuple):
    """Rows in order of bucket. Bucket b is rows `offsets[b]` to `offsets[b + 1]`."""

    keys: Array
    values: Array | None
    offsets: Array


def _check_function_keys(keys: Any) -> None:
    wanted = "integers, or floats of 32 or 64 bits"
    check_column("keys", keys, "iuf", wanted)
    if keys.dtype == np.float16:
        raise DataError(f"keys of type float16 are not supported: they must be {wanted}")


@contextmanager
def _reporting(fault: str) -> Iterator[None]:
    try:
        yield
    except functions.RowWithoutResult as found:
        raise DataError(f"row {found.row:,}: {fault}") from None


def _copy(values: Array | None) -> Array | None:
    return None if values is None else values.copy()


def _no_rows(keys: Array, buckets: int, values: Array | None) -> Split:
    return Split(keys.copy(), _copy(values), np.zeros_like(keys, np.int64, shape=buckets + 1))


def compact(
    keys: Array, keep: Callable[[Any], Any], values: Array | None = None
) -> Array | tuple[Array, Array]:
    """The keys for which `keep(key)` is true, in their order; or (keys, values) when given values."""
    _check_function_keys(keys)
    check_values(keys, values)
    fault = "keep raised an exception"
    with working_on(keys, "compact") as gpu, functions.compiling("keep", keys.dtype), _reporting(fault):
        arguments = contiguous(keys), functions.predicate(keep), contiguous(values)
        if not len(keys):
            kept = keys.copy(), _copy(values)
        else:
            kept = gpu_compact.compact(gpu, *arguments) if gpu else host.compact(*arguments)
    return kept[0] if values is None else kept


def split(keys: Array, bucket_ids: Array, buckets: int, values: Array | None = None) -> Split:
    """Group rows by their bucket ids, from 0 to `buckets - 1`. A bucket's rows keep their order."""
    check_movable("keys", keys)
    check_column("bucket ids", bucket_ids, "biu", "integers")
    check_beside(keys, "bucket ids", bucket_ids)
    check_values(keys, values)
    buckets = check_buckets(buckets)
    fault = f"the bucket id is out of range (0 to {buckets - 1:,})"
    with working_on(keys, "split") as gpu, _reporting(fault):
        if not len(keys):
            return _no_rows(keys, buckets, values)
        bucket_ids = contiguous(bucket_ids)
        if bucket_ids.dtype.kind == "b":
            bucket_ids = bucket_ids.view(np.uint8)
        arguments = contiguous(keys), bucket_ids, buckets, contiguous(values)
        return Split(*(gpu_split.split(gpu, *arguments) if gpu else host.split(*arguments)))


def multisplit(
    keys: Array, bucket_of: Callable[[Any], Any], buckets: int, values: Array | None = None
) -> Split:
    """Group rows by `bucket_of(key)`, from 0 to `buckets - 1`. A bucket's rows keep their order."""
    _check_function_keys(keys)
    check_values(keys, values)
    buckets = check_buckets(buckets)
    fault = f"bucket_of returned an id out of range (0 to {buckets - 1:,}), or raised an exception"
    with working_on(keys, "split") as gpu, functions.compiling("bucket_of", keys.dtype), _reporting(fault):
        arguments = contiguous(keys), functions.bucket_function(bucket_of), buckets, contiguous(values)
        if not len(keys):
            return _no_rows(keys, buckets, values)
        return Split(*(gpu_split.multisplit(gpu, *arguments) if gpu else host.multisplit(*arguments)))
