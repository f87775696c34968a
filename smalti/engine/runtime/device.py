"""A device: a target, with the memory and the stream that one connection uses on it."""

import os
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import numpy as np

from smalti.engine.codegen.tuning import Tuning
from smalti.engine.runtime.arena import Arena
from smalti.errors import DeviceError
from smalti.operators.targets import Array, Target
from smalti.operators.targets.cpu import cpu_target
from smalti.operators.targets.discovery import cuda_target, gpu_count, missing_extra
from smalti.operators.targets.intrinsics import LANES

Step = Callable[[], None]

_STAGING_BYTES = 2**22


class Device(ABC):
    kind: str
    description: str
    tuning: Tuning

    def __init__(self, target: Target, memory_bytes: int) -> None:
        self.target = target
        self.arena = Arena(target.xp, memory_bytes)
        self._copies: dict[int, Array] = {}

    def resident(self, host: np.ndarray) -> Array:
        """This device's copy of a host array that never changes. It lasts as long as that array."""
        copy = self._copies.get(id(host))
        if copy is None:
            copy = self._copies[id(host)] = self.upload(host)
            weakref.finalize(host, _forget, weakref.ref(self), id(host))
        return copy

    @property
    def resident_bytes(self) -> int:
        return sum(copy.nbytes for copy in list(self._copies.values()))

    @property
    def reserved_bytes(self) -> int:
        return self.resident_bytes + self.arena.reserved_bytes

    def release(self) -> None:
        """Give all memory back. Copies are made again when they are next needed."""
        self._copies.clear()
        self.arena.release()

    @abstractmethod
    def active(self) -> AbstractContextManager[object]:
        """All other work with the device happens inside this."""

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def upload(self, host: np.ndarray) -> Array: ...

    @abstractmethod
    def copy(self, destination: Array, source: Array) -> None:
        """Fill a device array from one of the same size, on the host or the device."""

    @abstractmethod
    def clear(self, array: Array) -> None: ...

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """An array's contents once earlier work is done; on the CPU, the array itself."""

    @abstractmethod
    def synchronise(self) -> None: ...

    @abstractmethod
    def replicas(self, most: int, rows: float) -> int:
        """How many copies of an accumulator are worth having for some rows, up to `most`."""

    def stage(self, arrays: list[Array]) -> tuple[list[Step], Callable[[], list[np.ndarray]]]:
        """Steps that start bringing arrays to the host, and a function that has them after `synchronise`."""
        return [], lambda: [self.to_host(array) for array in arrays]

    def fuse(self, steps: list[Step]) -> list[Step]:
        """Steps that do the same as some launches and copies, with less work for the host."""
        return steps


def _forget(device: "weakref.ref[Device]", key: int) -> None:
    if (alive := device()) is not None:
        alive._copies.pop(key, None)


class CpuDevice(Device):
    kind = "cpu"
    tuning = Tuning(
        range_cost=10,
        bitmap_cost=65,
        miss_cost=60,
        turn_cost=0,
        survivor_cost=500,
        near_bytes=2**18,
        cached_bytes=2**40,
        prefetch_share=0.005,
        shared_rows=2**20,
        long_list=2**12,
    )

    def __init__(self) -> None:
        target = cpu_target()
        super().__init__(target, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * 3 // 4)
        self.threads = target.threads
        self.description = f"cpu ({target.name}, {target.threads} thread{'s' * (target.threads > 1)})"

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def resident(self, host: np.ndarray) -> Array:
        super().resident(host)
        return host

    def upload(self, host: np.ndarray) -> Array:
        return weakref.proxy(host)  # only to count its bytes

    def copy(self, destination: Array, source: Array) -> None:
        destination[:] = source

    def clear(self, array: Array) -> None:
        array.fill(0)

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def synchronise(self) -> None:
        pass

    def replicas(self, most: int, rows: float) -> int:
        private = max(2, self.threads)
        return private if private <= most else 1


class GpuDevice(Device):
    kind = "gpu"

    def __init__(self, index: int) -> None:
        target = cuda_target(index)
        self._cuda = target.xp.cuda
        self._card = self._cuda.Device(index)
        try:
            with self._card:
                super().__init__(target, self._card.mem_info[1])
                self._stream = self._cuda.Stream(non_blocking=True)
                self._staging = np.frombuffer(
                    self._cuda.alloc_pinned_memory(_STAGING_BYTES), np.uint8, _STAGING_BYTES
                )
        except (RuntimeError, MemoryError) as error:
            raise DeviceError(f"gpu:{index} cannot be used: {error}") from error
        self.description = f"gpu:{index} ({target.name})"
        self.tuning = Tuning(near_bytes=target.shared_bytes)

    @property
    def reserved_bytes(self) -> int:
        with self._card:
            return self.target.xp.get_default_memory_pool().total_bytes()

    def release(self) -> None:
        super().release()
        with self._card:
            self.target.xp.get_default_memory_pool().free_all_blocks()

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._card, self._stream:
            yield

    def address(self, array: Array) -> int:
        return array.data.ptr

    def upload(self, host: np.ndarray) -> Array:
        array = self.target.xp.empty(len(host), host.dtype)
        self.copy(array, host)
        return array

    def copy(self, destination: Array, source: Array) -> None:
        if not destination.nbytes:
            return
        if isinstance(source, np.ndarray):
            destination.set(np.ascontiguousarray(source, destination.dtype), self._stream)
            self.synchronise()  # the source may not outlive this call
        else:
            destination.data.copy_from_device_async(source.data, destination.nbytes, self._stream)

    def clear(self, array: Array) -> None:
        array.data.memset_async(0, array.nbytes, self._stream)

    def to_host(self, array: Array) -> np.ndarray:
        return array.get(self._stream)

    def synchronise(self) -> None:
        self._stream.synchronize()

    def replicas(self, most: int, rows: float) -> int:
        return 1 << max(0, min(most, max(LANES, int(rows) // self.tuning.rows_a_replica)).bit_length() - 1)

    def stage(self, arrays: list[Array]) -> tuple[list[Step], Callable[[], list[np.ndarray]]]:
        ends = np.cumsum([0, *(-(-array.nbytes // 16) * 16 for array in arrays)])
        if ends[-1] > _STAGING_BYTES:
            return super().stage(arrays)
        hosts = [
            self._staging[at : at + array.nbytes].view(array.dtype)
            for at, array in zip(ends, arrays, strict=False)
        ]
        runtime = self._cuda.runtime  # CuPy's own copies to the host refuse to be part of a graph
        direction = runtime.memcpyDeviceToHost, self._stream.ptr
        steps: list[Step] = [
            partial(runtime.memcpyAsync, host.ctypes.data, array.data.ptr, array.nbytes, *direction)
            for array, host in zip(arrays, hosts, strict=True)
            if array.nbytes
        ]
        return steps, lambda: hosts

    def fuse(self, steps: list[Step]) -> list[Step]:
        """One CUDA graph. Other threads may use CUDA while it is captured."""
        self._stream.begin_capture(self._cuda.runtime.streamCaptureModeRelaxed)
        try:
            for step in steps:
                step()
        finally:
            graph = self._stream.end_capture()

        def launch(_keep_alive: object = steps) -> None:
            graph.launch(self._stream)

        return [launch]


def open_device(name: str) -> Device:
    wanted = name.strip().lower() if isinstance(name, str) else ""
    if wanted == "auto":
        wanted = "gpu" if gpu_count() and not missing_extra() else "cpu"
    if wanted == "cpu":
        return CpuDevice()
    if match := re.fullmatch(r"gpu(?::(\d{1,4}))?", wanted):
        return GpuDevice(int(match[1] or 0))
    if re.fullmatch(r"(cpu|gpu(:\d+)?)[,*].*", wanted):
        raise DeviceError(f"several devices at once are not supported: name one, not {name!r}")
    raise DeviceError(f"unknown device {name!r}: use auto, cpu, gpu or gpu:N")
