"""A GPU as a device. Several logical devices may share one card, each with its own stream and budgets."""

import weakref
from functools import cache
from itertools import cycle
from types import TracebackType
from typing import Any

import numpy as np

from smalti.engine.codegen.tuning import Tuning
from smalti.engine.devices.device import Device, Phase, Step
from smalti.operators.block.clock import read_clock
from smalti.operators.targets import Array, address_of
from smalti.operators.targets.discovery import cuda_target
from smalti.operators.targets.intrinsics import LANES

# Every card can use such host memory, and at the host's own address.
_PORTABLE_AND_MAPPED = 3
_STREAMS = 6
_OUT_OF_MEMORY = 2
_PEER_ACCESS_ALREADY_ENABLED = 704

_registered: set[int] = set()


def free_bytes(card: int) -> int:
    """What the card has free, counting the blocks that CuPy keeps for reuse."""
    cupy = cuda_target(card).xp
    with cupy.cuda.Device(card) as device:
        return device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()


@cache
def _enable_peer_access(card: int, other: int) -> bool:
    """Access goes one way, from the current card, and lasts as long as the process."""
    cuda = cuda_target(card).xp.cuda
    if not cuda.runtime.deviceCanAccessPeer(card, other):
        return False
    try:
        with cuda.Device(card):
            cuda.runtime.deviceEnablePeerAccess(other)
    except cuda.runtime.CUDARuntimeError as error:  # a card may also have too many peers
        return error.status == _PEER_ACCESS_ALREADY_ENABLED
    return True


class _Active:
    """Makes a card and a stream the calling thread's current ones."""

    def __init__(self, cuda: Any, card: int, stream: Any) -> None:
        self._runtime, self._card, self._stream = cuda.runtime, card, stream

    def __enter__(self) -> None:
        self._before = self._runtime.getDevice()
        self._runtime.setDevice(self._card)
        self._stream.__enter__()

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._stream.__exit__(kind, error, trace)
        self._runtime.setDevice(self._before)
        if getattr(error, "status", None) == _OUT_OF_MEMORY:  # as in loading or launching a kernel
            raise MemoryError(str(error)) from error


class GpuDevice(Device):
    kind = "gpu"

    def __init__(self, name: str, card: int, cache_bytes: int, working_bytes: int) -> None:
        target = self._target = cuda_target(card)
        super().__init__(name, target, Tuning(), cache_bytes, working_bytes)
        self.card = card
        self._cuda, self._runtime = target.xp.cuda, target.xp.cuda.runtime
        with self._cuda.Device(card):
            self._stream, *self._branches = (self._cuda.Stream(non_blocking=True) for _ in range(_STREAMS))

    def active(self) -> _Active:
        return _Active(self._cuda, self.card, self._stream)

    def reserve(self, size: int) -> Array:
        with self.active():
            return self.target.xp.empty(size, np.uint8)

    def reserve_on_host(self, size: int) -> Array:
        with self.active():
            try:
                pinned = self._cuda.PinnedMemory(size, _PORTABLE_AND_MAPPED)
            except self._runtime.CUDARuntimeError as error:
                raise MemoryError(f"{size:,} bytes of pinned host memory: {error}") from error
            memory = self._cuda.UnownedMemory(pinned.ptr, size, pinned, self.card)
            return self.target.xp.ndarray(size, np.uint8, self._cuda.MemoryPointer(memory, 0))

    def transfer(self, destination: int, source: int, size: int) -> None:
        # CUDA tells from the addresses where each end lies, and goes through the host between cards that are
        # not peers. A copy from or to ordinary host memory has finished with that memory when this returns.
        if size:
            self._runtime.memcpyAsync(
                destination, source, size, self._runtime.memcpyDefault, self._stream.ptr
            )

    def clear(self, array: Array) -> None:
        self._runtime.memsetAsync(array.data.ptr, 0, array.nbytes, self._stream.ptr)

    def synchronise(self) -> None:
        self._stream.synchronize()

    def stamp(self, clock: Array) -> Step:
        return self._target.prepare_grid(read_clock, [clock], blocks=1, threads=1)

    def replicas(self, most: int, rows: float) -> int:
        wanted = min(most, max(LANES, int(rows) // self.tuning.rows_a_replica))
        return 1 << max(0, wanted.bit_length() - 1)

    def shares_memory_with(self, other: Device) -> bool:
        return isinstance(other, GpuDevice) and other.card == self.card

    def can_read(self, other: Device) -> bool:
        return isinstance(other, GpuDevice) and (
            other.card == self.card or _enable_peer_access(self.card, other.card)
        )

    def expose(self, host: np.ndarray) -> int:
        address = host.ctypes.data
        with self.active():
            if address not in _registered:
                try:
                    self._runtime.hostRegister(address, host.nbytes, _PORTABLE_AND_MAPPED)
                except self._runtime.CUDARuntimeError as error:
                    raise MemoryError(f"cannot pin {host.nbytes:,} bytes of host memory: {error}") from error
                _registered.add(address)
                weakref.finalize(host, _unregister, self._runtime, address, host.base).atexit = False
            return self._runtime.pointerGetAttributes(address).devicePointer

    def fuse(self, phases: list[Phase]) -> list[Step]:
        """One CUDA graph. Other threads may use CUDA while it is captured."""
        self._stream.begin_capture(self._runtime.streamCaptureModeRelaxed)
        try:
            for phase in phases:
                self._side_by_side(phase)
        finally:
            graph = self._stream.end_capture()

        def launch(_keep_alive: object = phases) -> None:
            graph.launch(self._stream)

        return [launch]

    def _side_by_side(self, phase: Phase) -> None:
        """Queue each branch on a stream of its own, and have the device's stream wait for them all."""
        main, others = self._stream, self._branches[: len(phase) - 1]
        for stream in others:
            stream.wait_event(main.record())
        try:
            for stream, branch in zip(cycle([main, *others]), phase, strict=False):
                self._stream = stream
                with stream:
                    for step in branch:
                        step()
        finally:
            self._stream = main
            for stream in others:
                main.wait_event(stream.record())

    def to_host(self, array: Array) -> np.ndarray:
        host = np.empty(len(array), array.dtype)
        with self.active():
            self.copy(host, array)
        self.synchronise()
        return host

    def upload(self, host: np.ndarray, on_host: bool = False) -> Array:
        array = (self.reserve_on_host if on_host else self.reserve)(max(8, host.nbytes) + 7 & -8)
        with self.active():
            self.transfer(address_of(array), address_of(host), host.nbytes)
        self.synchronise()
        return array.view(host.dtype)[: max(1, len(host))]

    def release(self) -> None:
        super().release()
        with self.active():
            self.target.xp.get_default_memory_pool().free_all_blocks()


def _unregister(runtime: Any, address: int, _mapping: object) -> None:
    """The mapping is held until now, since it must not be unmapped while it is pinned."""
    runtime.hostUnregister(address)
    _registered.discard(address)
