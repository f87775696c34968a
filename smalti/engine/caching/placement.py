"""Keeps the devices' caches, and the address tables through which kernels read segments.

The host holds every segment. A device's table points to its own copy if it has one, to a peer's otherwise,
and failing that to pinned host memory, which the kernel then reads in place.
"""

import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from smalti.engine.caching.cache import Entry, SegmentCache, Segments, total_bytes
from smalti.engine.caching.policies import CachedColumn, CachePolicy, Read, make_policies
from smalti.engine.caching.slots import Slots
from smalti.engine.devices.device import HOST, Device
from smalti.engine.storage.plane import Plane
from smalti.engine.storage.table import Table
from smalti.errors import DeviceError
from smalti.operators.block.pack import packed_words
from smalti.operators.targets import Array

HOST_LINK_RATE = 46e9  # bytes a second, over PCIe 5
_PEER_WORTH = 0.13  # the time that a byte from a peer takes, against one from the host
_LARGE_CONSTANT_BYTES = 2**16


@dataclass(eq=False)
class Use:
    """What one pipeline reads on one device."""

    READ = "read"
    WISHED = "wished"  # the CPU reads these instead, since they are not cached
    GATHERED = "gathered"  # a few values, by row id: no reason to bring segments in

    device: Device
    wanted: Segments
    reads: list[Read]
    kind: str = READ

    @property
    def cacheable(self) -> bool:
        return self.kind != Use.GATHERED


@dataclass(frozen=True)
class Traffic:
    """Where the segments of a `Use` were. Bytes read in place are estimated; bytes copied are counted."""

    hits: int = 0
    misses: int = 0
    link_bytes: dict[str, int] = field(default_factory=dict)  # by where they came from
    copied_bytes: int = 0


class Placement:
    def __init__(self, devices: list[Device], policy: str | CachePolicy) -> None:
        cached = [device for device in devices if device.cache_bytes is not None]
        policies = make_policies(policy, len(cached), beside_cpu=len(cached) < len(devices))
        self.caches = {
            device: SegmentCache(device, own) for device, own in zip(cached, policies, strict=True)
        }
        self.version = 0  # changes whenever a cache does
        self.peer_access = True
        self._devices = devices
        self._entries: dict[Plane, Entry] = {}
        self._planes_of: dict[Table, list[Plane]] = {}
        self._tables: dict[tuple[Device, Entry], Array] = {}
        self._constants: dict[tuple[Device, int], Array] = {}
        self._query = 0

    def entry(self, table: Table, name: str, plane: Plane) -> Entry:
        if plane not in self._entries:
            size = 4 * packed_words(table.segment_rows, plane.width)
            sizes = np.minimum(size, plane.words.nbytes - np.arange(table.segments) * size)
            self._entries[plane] = Entry(
                plane, CachedColumn(table.name, name, table.segments, size), sizes, plane.words
            )
            self._planes_of.setdefault(table, []).append(plane)
        return self._entries[plane]

    def homes(self, table: Table) -> np.ndarray:
        """The cache that each segment belongs to. Neighbours share one, as do a sorted table's key ranges."""
        return np.arange(table.segments) * max(1, len(self.caches)) // max(1, table.segments)

    def at_home(self, table: Table, names: Sequence[str]) -> dict[Device, Segments]:
        run_rows = self._devices[0].tuning.run_rows
        entries = [
            self.entry(table, name, plane)
            for name in names
            for plane in table.column(name).planes_read(run_rows)
        ]
        homes = self.homes(table)
        return {
            device: [(entry, np.flatnonzero(homes == index)) for entry in entries]
            for index, device in enumerate(self.caches)
        }

    def begin_query(self) -> None:
        self._query += 1

    def prepare(self, uses: Sequence[Use]) -> list[Traffic]:
        """Bring in what the policies want, and make everything else that the uses read reachable."""
        cached = [use for use in uses if use.device in self.caches]
        for use in cached:
            self.caches[use.device].protect(use.wanted, self._query)
            if use.cacheable:
                self.caches[use.device].note(use.reads)
        missing = {use: self.caches[use.device].missing(use.wanted) for use in cached}
        copied: dict[Use, int] = {}
        try:
            for use in cached:
                if missing[use] and use.cacheable:
                    copied[use] = self._admit(self.caches[use.device], use.wanted)
            for use in (use for use in cached if use.kind != Use.WISHED):
                for entry, segments in self.caches[use.device].missing(use.wanted):
                    if not entry.exposed and self.host_bytes(use.device, entry)[segments].any():
                        entry.exposed = entry.changed = True
            self._write_tables()
        except BaseException:  # an interrupted copy must not be taken for a segment
            self.empty_caches()
            raise
        return [
            self._traffic(use, missing[use], copied.get(use, 0)) if use in missing else Traffic()
            for use in uses
        ]

    def note(self, uses: Sequence[Use]) -> None:
        """Instead of `prepare`, when no cache has changed since it found everything in place."""
        for use in uses:
            if use.cacheable and use.device in self.caches:
                self.caches[use.device].note(use.reads)

    def _admit(self, cache: SegmentCache, wanted: Segments, forced: bool = False) -> int:
        missing = cache.missing(wanted)
        if not missing:
            return 0
        crowded = total_bytes(missing) > cache.slots.free_bytes
        self._synchronise()  # kernels that are still running may read a peer's slots
        admitted = cache.admit(missing, self._query, partial(self._worth, cache.device), forced)
        if crowded:  # these copies will recur, and are several times as fast from pinned memory
            for entry, _ in admitted:
                self._expose(cache.device, entry)
        cache.fill(admitted)
        return total_bytes(admitted)

    def _expose(self, device: Device, entry: Entry) -> int:
        if device.kind == "gpu" and entry.plane.mapped and entry.words is entry.plane.words:
            copy = Plane.of_zeros(entry.plane.width, len(entry.words) * 32 // entry.plane.width).words
            copy[:] = entry.words  # a file's pages cannot be pinned
            entry.words = copy
        return device.expose(entry.words)

    def _peers(self, device: Device) -> list[Device]:
        return [
            other
            for other in self.caches
            if other is not device and self.peer_access and device.can_read(other)
        ]

    def _holders(self, device: Device, entry: Entry) -> np.ndarray:
        """For each segment, which of the device and then its peers it is read from; -1 for the host."""
        held = np.stack([self.caches[each].addresses(entry) != 0 for each in (device, *self._peers(device))])
        return np.where(held.any(axis=0), held.argmax(axis=0), -1)

    def _worth(self, device: Device, entry: Entry) -> np.ndarray:
        """A second copy only spares reading a peer. The only copy spares every reader the host."""
        peers = self._peers(device)
        elsewhere = np.zeros(entry.column.segments, bool)
        for peer in peers:
            elsewhere |= self.caches[peer].addresses(entry) != 0
        return np.where(elsewhere, _PEER_WORTH, 1 + min(entry.readers - 1, len(peers)) * (1 - _PEER_WORTH))

    def _addresses(self, device: Device, entry: Entry) -> np.ndarray:
        segments = np.arange(entry.column.segments)
        addresses = np.zeros(len(segments), np.int64)
        if len(segments) and (entry.exposed or device not in self.caches):
            addresses = self._expose(device, entry) + segments * entry.column.segment_bytes
        for holder in reversed([device, *self._peers(device)]) if device in self.caches else ():
            held = self.caches[holder].addresses(entry)
            addresses = np.where(held != 0, held, addresses)
        return addresses

    def address_table(self, device: Device, entry: Entry) -> Array:
        """It stays at one address, and is rewritten whenever a cache changes."""
        if (device, entry) not in self._tables:
            self._tables[device, entry] = device.upload(self._addresses(device, entry))
        return self._tables[device, entry]

    def _write_tables(self) -> None:
        changed = [entry for entry in self._entries.values() if entry.changed]
        if not changed:
            return
        self.version += 1
        for entry in changed:
            for device in self.caches:
                if (table := self._tables.get((device, entry))) is not None and entry.column.segments:
                    with device.active():
                        device.copy(table, self._addresses(device, entry))
            entry.changed = False
        self._synchronise()

    def _synchronise(self) -> None:
        for device in self.caches:
            device.synchronise()

    def _traffic(self, use: Use, missing: Segments, copied: int) -> Traffic:
        link_bytes = Counter({HOST: copied})
        if use.kind == Use.WISHED:
            return Traffic(0, sum(len(segments) for _, segments in missing), dict(+link_bytes), copied)
        if not missing and len(self.caches) == 1:
            return Traffic(hits=sum(len(segments) for _, segments in use.wanted))
        names = [HOST, use.device.name, *(peer.name for peer in self._peers(use.device))]
        for (entry, segments), read in zip(use.wanted, use.reads, strict=True):
            sizes = np.bincount(
                self._holders(use.device, entry)[segments] + 1, entry.sizes[segments], len(names)
            )
            link_bytes.update({name: int(size * read.share) for name, size in zip(names, sizes, strict=True)})
        del link_bytes[use.device.name]
        misses = sum(len(segments) for _, segments in missing)
        return Traffic(
            sum(len(segments) for _, segments in use.wanted) - misses, misses, dict(+link_bytes), copied
        )

    def host_bytes(self, device: Device, entry: Entry) -> np.ndarray:
        """For each segment, its size if the device would read it from the host."""
        return entry.sizes * (self._holders(device, entry) < 0)

    def load(self, table: Table, names: Sequence[str], pin: bool = False) -> None:
        """Bring columns into their home caches, as far as they fit; if pinned, wholly and for good."""
        self.begin_query()
        homes = self.at_home(table, names)
        try:
            for device, wanted in homes.items():
                cache = self.caches[device]
                cache.protect(wanted, self._query)
                if pin or total_bytes(cache.missing(wanted)) <= cache.slots.free_bytes:
                    self._admit(cache, wanted, forced=pin)
            self._write_tables()
        except BaseException:
            self.empty_caches()
            raise
        for device, wanted in homes.items() if pin else ():
            if self.caches[device].missing(wanted):
                room = f"{device.name} has a cache of {self.caches[device].slots.limit:,} bytes"
                raise DeviceError(
                    f"cannot pin {total_bytes(wanted):,} bytes of {table.name}: {room}, less what is pinned"
                )
        if pin:
            self.set_pinned(table, names, True)

    def set_pinned(self, table: Table, names: Sequence[str], pinned: bool) -> None:
        for device, wanted in self.at_home(table, names).items():
            self.caches[device].pin(wanted, pinned)

    def constant(self, device: Device, host: np.ndarray) -> Array:
        """A device's copy of a host array that never changes. A large one takes its room from the cache."""
        if device.kind == "cpu":
            return host
        if (device, id(host)) not in self._constants:
            slots, size = self.caches[device].slots, host.nbytes * (host.nbytes > _LARGE_CONSTANT_BYTES)
            fits = size <= slots.limit - slots.reserved_bytes
            copy = self._constants[device, id(host)] = device.upload(host, on_host=size > 0 and not fits)
            weakref.finalize(host, _discard, weakref.ref(self), (device, id(host)))
            if size and fits:
                slots.lent_bytes += size
                weakref.finalize(copy, _repay, weakref.ref(slots), size)
        return self._constants[device, id(host)]

    def keep_only(self, tables: set[Table]) -> None:
        for table in self._planes_of.keys() - tables:
            self._synchronise()
            self.version += 1
            for entry in map(self._entries.pop, self._planes_of.pop(table)):
                for device in self._devices:
                    self._tables.pop((device, entry), None)
                for cache in self.caches.values():
                    cache.forget(entry)

    def empty_caches(self) -> None:
        self._synchronise()
        self.version += 1
        for cache in self.caches.values():
            cache.empty()
        self._constants.clear()


class Residence:
    """Keeps reachable what the recorded steps of a run read."""

    def __init__(self, placement: Placement, uses: list[Use]) -> None:
        self._placement, self._uses = placement, uses
        self._traffic: dict[Use, Traffic] = {}
        self._settled: int | None = None  # the version of the caches that held everything

    def ready(self) -> dict[Use, Traffic]:
        placement = self._placement
        if self._settled == placement.version:
            placement.note(self._uses)
        else:
            placement.begin_query()
            self._traffic = dict(zip(self._uses, placement.prepare(self._uses), strict=True))
            self._settled = None if any(each.misses for each in self._traffic.values()) else placement.version
        return self._traffic


def _discard(placement: "weakref.ref[Placement]", key: tuple[Device, int]) -> None:
    if (alive := placement()) is not None:
        alive._constants.pop(key, None)


def _repay(slots: "weakref.ref[Slots]", size: int) -> None:
    if (alive := slots()) is not None:
        alive.lent_bytes -= size
