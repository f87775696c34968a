"""The CPU as a device: the host itself, or one of several logical devices with caches of their own."""

import ctypes
from contextlib import AbstractContextManager, nullcontext
from math import inf
from time import perf_counter_ns

import numpy as np

from smalti.engine.codegen.tuning import Tuning
from smalti.engine.devices.device import Device, Step
from smalti.operators.targets import Array
from smalti.operators.targets.cpu import cpu_target

_TUNING = Tuning(
    range_cost=10,
    bitmap_cost=65,
    miss_cost=60,
    turn_cost=0,
    survivor_cost=500,
    near_bytes=2**18,
    cached_bytes=2**40,
    prefetch_share=0.15,
    line_up_share=1,
    prefetch_unstaged=False,
    light_bits=inf,
    balance=False,
    paired_share=1,
    unpack_share=0.1,
    long_rows=2**20,
    exact_width_rows=2**20,
    run_rows=inf,
    block_words=0,
    lookahead_slots=2**17,
    long_list=2**12,
    partitioned_keys=2**23,
    exchange_rows=2e5,
)


class CpuDevice(Device):
    kind = "cpu"

    def __init__(self, name: str, threads: int, cache_bytes: int | None, working_bytes: int) -> None:
        super().__init__(name, cpu_target(threads), _TUNING, cache_bytes, working_bytes)
        self.threads = threads

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def reserve(self, size: int) -> Array:
        return np.empty(size, np.uint8)

    def reserve_on_host(self, size: int) -> Array:
        return self.reserve(size)

    def transfer(self, destination: int, source: int, size: int) -> None:
        ctypes.memmove(destination, source, size)

    def clear(self, array: Array) -> None:
        array.fill(0)

    def synchronise(self) -> None:
        pass

    def stamp(self, clock: Array) -> Step:
        return lambda: clock.fill(perf_counter_ns())

    def replicas(self, most: int, rows: float) -> int:
        private = max(2, self.threads)
        return private if private <= most else 1

    def can_read(self, other: Device) -> bool:
        return other.kind == "cpu"

    def expose(self, host: np.ndarray) -> int:
        return host.ctypes.data
