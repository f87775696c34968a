"""The memory of one segment cache."""

from bisect import bisect

from smalti.engine.devices.device import Device
from smalti.operators.targets import Array, address_of

_LEAST_SLAB_BYTES = 2**25
_SLAB_GAP = 128  # unused bytes at the end of a slab, so that no hole runs on into another slab


class Slots:
    """Hands out pieces of slabs, which it takes from the device as they are needed, up to a limit."""

    def __init__(self, device: Device, limit: int) -> None:
        self.limit = limit
        self.lent_bytes = 0  # of the limit, to other arrays
        self.used_bytes = 0
        self._device = device
        self._slabs: list[Array] = []
        self._holes: list[tuple[int, int]] = []  # (address, size), ascending

    @property
    def reserved_bytes(self) -> int:
        return sum(len(slab) for slab in self._slabs) + self.lent_bytes

    @property
    def free_bytes(self) -> int:
        return max(0, self.limit - self.lent_bytes - self.used_bytes)

    def grow_for(self, size: int) -> None:
        """Make room for so many more bytes, as far as the limit and the device allow."""
        room = self.limit - self.reserved_bytes - _SLAB_GAP
        if room <= 0 or any(hole >= size for _, hole in self._holes):
            return
        # A slab that left only a scrap of the limit would waste that scrap.
        size = max(size, _LEAST_SLAB_BYTES)
        size = room if room < size + _LEAST_SLAB_BYTES else size
        try:
            self._slabs.append(self._device.reserve(size + _SLAB_GAP))
        except MemoryError:  # something else has taken the memory: the cache stays as large as it is
            self.limit = self.reserved_bytes
            return
        self._add_hole(address_of(self._slabs[-1]), size)

    def take(self, size: int) -> int | None:
        for index, (address, hole) in enumerate(self._holes):
            if hole >= size:
                self._holes[index : index + 1] = [(address + size, hole - size)] if hole > size else []
                self.used_bytes += size
                return address
        return None

    def give_back(self, address: int, size: int) -> None:
        self.used_bytes -= size
        self._add_hole(address, size)

    def _add_hole(self, address: int, size: int) -> None:
        first = last = bisect(self._holes, (address, 0))
        if last < len(self._holes) and self._holes[last][0] == address + size:
            size += self._holes[last][1]
            last += 1
        if first and sum(self._holes[first - 1]) == address:
            first -= 1
            address, size = self._holes[first][0], self._holes[first][1] + size
        self._holes[first:last] = [(address, size)]

    def release(self) -> None:
        self._slabs, self._holes, self.used_bytes = [], [], 0
