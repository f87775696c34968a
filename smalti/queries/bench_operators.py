"""Times the device-wide operators beside CuPy or NumPy, and checks that both give the same rows."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from smalti.engine.devices.choice import open_devices
from smalti.errors import DeviceError, Error
from smalti.operators import compact, multisplit, sort, split
from smalti.operators.targets import Array
from smalti.operators.targets.cuda import CudaTarget

SIZES = [2**12, 2**16, 2**22]
GPU_SIZE = 2**28
DISTRIBUTIONS = ("uniform", "skewed")

# CuPy exposes CUB's keys-only radix sort, but not its other operators. These are CUB's times in ms from
# CUDA 13.0, for `GPU_SIZE` uniform keys on this GPU.
QUOTED_GPU = "NVIDIA H100 80GB HBM3"
QUOTED_CUB = {
    "compact": 0.70,
    "multisplit 2": 1.77,
    "multisplit 32": 1.83,
    "multisplit 256": 1.87,
    "sort 32-bit": 6.40,
    "sort 32-bit with values": 8.77,
    "sort 64-bit": 16.89,
}


class Case(NamedTuple):
    operator: str
    ours: Callable[[], Any]
    peer_name: str
    peer: Callable[[], Any]


def run(device: str, sizes: list[int] | None, repeat: int) -> list[dict[str, Any]]:
    """A row for each operator, size, distribution and peer. Times are medians of whole calls, in ms."""
    if repeat < 1 or min(sizes or SIZES) < 1:
        raise Error("sizes and the number of repeats must be at least 1")
    opened, *others = open_devices(device, None, None)
    if others:
        raise DeviceError(f"the operators work on one device, not on {device!r}")
    target = opened.target
    xp, on_gpu = target.xp, isinstance(target, CudaTarget)
    wait = xp.cuda.runtime.deviceSynchronize if on_gpu else lambda: None
    rows: list[dict[str, Any]] = []
    with xp.cuda.Device(target.index) if isinstance(target, CudaTarget) else contextlib.nullcontext():
        for size in sizes or ([*SIZES, GPU_SIZE] if on_gpu else SIZES):
            for distribution in DISTRIBUTIONS:
                is_quoted = (target.name, size, distribution) == (QUOTED_GPU, GPU_SIZE, "uniform")
                try:
                    for case in _cases(xp, size, distribution):
                        row = {"operator": case.operator, "keys": size, "distribution": distribution}
                        row |= _measure(case, repeat, wait)
                        rows.append(row)
                        if is_quoted and case.operator in QUOTED_CUB:
                            quoted = {
                                "peer": "CUB",
                                "peer_ms": QUOTED_CUB[case.operator],
                                "peer_figure": "quoted",
                            }
                            rows.append(row | quoted)
                except MemoryError as error:
                    raise DeviceError(f"{target.name} has too little memory for {size:,} keys") from error
    return rows


def _measure(case: Case, repeat: int, wait: Callable[[], None]) -> dict[str, Any]:
    checked = _compare(case.ours(), case.peer())  # this also warms both up
    return {
        "ms": _median_ms(case.ours, repeat, wait),
        "peer": case.peer_name,
        "peer_ms": _median_ms(case.peer, repeat, wait),
        "peer_figure": "measured",
        "checked": checked,
    }


def _median_ms(call: Callable[[], Any], repeat: int, wait: Callable[[], None]) -> float:
    seconds = []
    for _ in range(repeat):
        wait()
        start = time.perf_counter()
        call()
        wait()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def _compare(ours: Any, theirs: Any) -> str:
    ours, theirs = (each if isinstance(each, tuple) else (each,) for each in (ours, theirs))
    for left, right in zip(ours, theirs, strict=False):
        if left.shape != right.shape or not (left == right).all():
            return "MISMATCH"
    return "equal" if len(ours[0]) else "empty"


def _random_keys(xp: ModuleType, size: int, distribution: str, bits: int) -> Array:
    """Skewed keys are as likely to have any length in bits, so most are small and many repeat."""
    words = xp.random.default_rng(size).integers(0, 2**32, size * bits // 32, np.uint32)
    keys = words.view(f"uint{bits}")
    return keys if distribution == "uniform" else keys >> (keys % keys.dtype.type(bits))


def _top_bits(buckets: int) -> Callable[[Any], Any]:
    shift = 33 - buckets.bit_length()
    return lambda key: key >> shift


def _is_odd(key: Any) -> Any:
    return key & 1 == 1


def _take_in_order(order_by: Array, *columns: Array) -> tuple[Array, ...]:
    order = np.argsort(order_by, kind="stable")
    return tuple(column[order] for column in columns)


def _split_by_sorting(keys: Array, bucket_of: Callable[[Any], Any]) -> tuple[Array, ...]:
    return _take_in_order(bucket_of(keys).astype(np.uint8), keys)


def _cases(xp: ModuleType, size: int, distribution: str) -> Iterator[Case]:
    keys, values = _random_keys(xp, size, distribution, 32), xp.arange(size, dtype=np.uint32)
    masking, taking = f"{xp.__name__} mask", f"{xp.__name__} argsort, take"
    sorting = "numpy.sort" if xp is np else "cupy.sort (CUB)"
    yield Case("compact", partial(compact, keys, _is_odd), masking, lambda: keys[_is_odd(keys)])
    for buckets in (2, 8, 32, 256):
        bucket_of = _top_bits(buckets)
        ours = partial(multisplit, keys, bucket_of, buckets)
        yield Case(f"multisplit {buckets}", ours, taking, partial(_split_by_sorting, keys, bucket_of))
    for buckets, id_type in ((256, np.uint8), (65_536, np.uint16)):
        ids = _top_bits(buckets)(keys).astype(id_type)
        ours = partial(split, keys, ids, buckets)
        yield Case(f"split {buckets}", ours, taking, partial(_take_in_order, ids, keys))

    for bits in (32, 64):
        sort_keys = keys if bits == 32 else _random_keys(xp, size, distribution, bits)
        yield Case(f"sort {bits}-bit", partial(sort, sort_keys), sorting, partial(xp.sort, sort_keys))
        peer = partial(_take_in_order, sort_keys, sort_keys, values)
        yield Case(f"sort {bits}-bit with values", partial(sort, sort_keys, values), taking, peer)
    if xp is not np:
        for algorithm in ("radix", "bitonic"):
            forced = partial(sort, keys, algorithm=algorithm)
            yield Case(f"{algorithm} sort 32-bit", forced, sorting, partial(xp.sort, keys))
