"""A device: a target, with the memory budgets and the stream that one connection has on it."""

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from smalti.engine.codegen.tuning import Tuning
from smalti.engine.devices.arena import Arena
from smalti.engine.devices.result_pool import ResultPool
from smalti.operators.targets import Array, Target, address_of

Step = Callable[[], None]
Phase = list[list[Step]]  # branches that may run side by side

HOST = "host"  # the name of main memory, as one end of a link
HOST_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
_ZEROED_BYTES = 2**22


class Device(ABC):
    """The working budget is shared out among tables, row buffers, small zeroed arrays and sorting."""

    kind: str  # "cpu" or "gpu"
    threads = 1  # that append to a buffer, each with a staging area

    def __init__(
        self, name: str, target: Target, tuning: Tuning, cache_bytes: int | None, working_bytes: int
    ) -> None:
        self.name = name
        self.target = target
        self.cache_bytes = cache_bytes  # None for a device that works on the host's memory in place
        self.working_bytes = working_bytes
        zeroed = min(_ZEROED_BYTES, working_bytes // 16)
        self.tables = Arena(self.reserve, working_bytes // 2)
        self.buffers = Arena(self.reserve, working_bytes // 4 - zeroed)
        self.zeroed = Arena(self.reserve, zeroed)
        self.sort_bytes = working_bytes // 4
        # Host memory that kernels can reach: for what exceeds the budget, and for what the host will read.
        self.spill = Arena(self.reserve_on_host, HOST_BYTES // 2, chunk_bytes=2**22)
        self.arenas = self.tables, self.buffers, self.zeroed, self.spill
        self.results = ResultPool(self.expose, HOST_BYTES // 16)
        self.tuning = replace(
            tuning,
            small_slots=min(tuning.small_slots, working_bytes // 1024),
            replica_words=min(tuning.replica_words, working_bytes // 128),
        )

    @abstractmethod
    def active(self) -> AbstractContextManager[object]:
        """Launches and copies happen inside this."""

    @abstractmethod
    def reserve(self, size: int) -> Array:
        """Some bytes of this device's memory."""

    @abstractmethod
    def reserve_on_host(self, size: int) -> Array: ...

    @abstractmethod
    def transfer(self, destination: int, source: int, size: int) -> None:
        """Queue a copy between any two addresses that this device can reach, host memory included."""

    @abstractmethod
    def clear(self, array: Array) -> None: ...

    @abstractmethod
    def synchronise(self) -> None: ...

    @abstractmethod
    def stamp(self, clock: Array) -> Step:
        """A step that writes the time, in nanoseconds, into an int64 of the `spill` arena."""

    @abstractmethod
    def replicas(self, most: int, rows: float) -> int:
        """How many copies of an accumulator are worth having for some rows, up to `most`."""

    @abstractmethod
    def can_read(self, other: "Device") -> bool:
        """Whether kernels here can read another device's memory."""

    @abstractmethod
    def expose(self, host: np.ndarray) -> int:
        """The address at which kernels can read a page-aligned host array, for as long as it exists."""

    def fuse(self, phases: list[Phase]) -> list[Step]:
        """Steps that do the same as some launches and copies, with less work for the host."""
        return [step for phase in phases for branch in phase for step in branch]

    def shares_memory_with(self, other: "Device") -> bool:
        return self.kind == other.kind == "cpu"

    def to_host(self, array: Array) -> np.ndarray:
        """An array's contents once earlier work is done; on the CPU, the array itself."""
        return array

    def copy(self, destination: Array, source: Array) -> None:
        assert destination.dtype == source.dtype and len(destination) == len(source)
        self.transfer(address_of(destination), address_of(source), destination.nbytes)

    def upload(self, host: np.ndarray, on_host: bool = False) -> Array:
        """A copy of a host array that kernels can read; on the CPU, the array itself."""
        return host

    def release(self) -> None:
        self.results.release()
        for arena in self.arenas:
            arena.release()


def host_view(array: Array) -> np.ndarray:
    """An array of a `spill` arena, as the host sees it. It must not outlive that array."""
    return np.frombuffer((ctypes.c_char * array.nbytes).from_address(address_of(array)), array.dtype)
