"""One device's segment cache."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from smalti.engine.caching.policies import CachedColumn, CachePolicy, Read
from smalti.engine.caching.slots import Slots
from smalti.engine.devices.device import Device
from smalti.engine.storage.plane import Plane
from smalti.errors import Error

# While nothing has to be evicted, only this many scans are kept for the policy to hear of later.
_UNHEARD_SCANS = 1024


@dataclass(eq=False)
class Entry:
    """A plane that the caches know of."""

    plane: Plane
    column: CachedColumn
    sizes: np.ndarray  # of its segments, in bytes
    words: np.ndarray  # the plane's, or a copy that can be pinned
    readers: int = 1  # how many devices last read each segment
    exposed: bool = False  # kernels can read it in host memory
    changed: bool = True  # since address tables were last written


@dataclass
class _Holding:
    addresses: np.ndarray  # of each segment's slot, or 0
    pinned: np.ndarray
    used_by: np.ndarray = field(init=False)  # the last query that read each segment

    def __post_init__(self) -> None:
        self.used_by = np.full(len(self.addresses), -1)


Segments = list[tuple[Entry, np.ndarray]]


class SegmentCache:
    def __init__(self, device: Device, policy: CachePolicy) -> None:
        self.device = device
        self.slots = Slots(device, device.cache_bytes or 0)
        self._policy = policy
        self._holdings: dict[Entry, _Holding] = {}
        self._unheard: deque[Sequence[Read]] = deque(maxlen=_UNHEARD_SCANS)

    def _holding(self, entry: Entry) -> _Holding:
        if entry not in self._holdings:
            count = entry.column.segments
            self._holdings[entry] = _Holding(np.zeros(count, np.int64), np.zeros(count, bool))
        return self._holdings[entry]

    def addresses(self, entry: Entry) -> np.ndarray:
        return self._holding(entry).addresses

    def note(self, reads: Sequence[Read]) -> None:
        self._unheard.append(reads)

    def protect(self, wanted: Segments, query: int) -> None:
        """Keep segments from being evicted while a query runs."""
        for entry, segments in wanted:
            self._holding(entry).used_by[segments] = query

    def missing(self, wanted: Segments) -> Segments:
        absent = [(entry, segments[self.addresses(entry)[segments] == 0]) for entry, segments in wanted]
        return [(entry, segments) for entry, segments in absent if len(segments)]

    def admit(
        self, missing: Segments, query: int, worth: Callable[[Entry], np.ndarray], forced: bool = False
    ) -> Segments:
        """Give slots, still to be filled, to the missing segments that fit or that outscore others."""
        needed, taken = total_bytes(missing), []
        held = {entry: holding.addresses != 0 for entry, holding in self._holdings.items()}
        self.slots.grow_for(needed)
        if needed <= self.slots.free_bytes:
            wanted = (
                (np.inf, entry, segment) for entry, segments in missing for segment in segments.tolist()
            )
            taken, missing = self._take_slots(wanted, iter(())), self.missing(missing)
        if missing and self.slots.limit:
            while self._unheard:
                self._policy.record(self._unheard.popleft())
            worths = {entry: worth(entry) for entry in self._holdings}
            scores = {entry: self._scores(entry, own) for entry, own in worths.items()}
            # A second copy may go even if this query reads the segment: it will find the peer's.
            evictable = [
                (
                    entry,
                    np.flatnonzero(
                        held[entry] & ~each.pinned & ((each.used_by != query) | (worths[entry] < 1))
                    ),
                )
                for entry, each in self._holdings.items()
            ]
            best_first = _by_score(missing, scores, descending=True)
            best_first = (
                ((np.inf, entry, segment) for _, entry, segment in best_first) if forced else best_first
            )
            taken += self._take_slots(best_first, _by_score(evictable, scores, descending=False))
        numbers: dict[Entry, list[int]] = {}
        for entry, segment in taken:
            numbers.setdefault(entry, []).append(segment)
        return [(entry, np.sort(segments)) for entry, segments in numbers.items()]

    def _scores(self, entry: Entry, worth: np.ndarray) -> np.ndarray:
        scores = np.asarray(self._policy.scores(entry.column, self.addresses(entry) != 0, worth), float)
        if scores.shape != worth.shape:
            raise Error(f"the cache policy gave {scores.size} scores for {entry.column.segments} segments")
        return scores

    def _take_slots(
        self, wanted: Iterator[tuple[float, Entry, int]], victims: Iterator[tuple[float, Entry, int]]
    ) -> list[tuple[Entry, int]]:
        taken: list[tuple[Entry, int]] = []
        for score, entry, segment in wanted:
            while (address := self.slots.take(int(entry.sizes[segment]))) is None:
                victim = next(victims, None)
                if victim is None or victim[0] >= score:
                    return taken
                self._evict(*victim[1:])
            self.addresses(entry)[segment], entry.changed = address, True
            taken.append((entry, segment))
        return taken

    def _evict(self, entry: Entry, segment: int) -> None:
        addresses = self.addresses(entry)
        self.slots.give_back(int(addresses[segment]), int(entry.sizes[segment]))
        addresses[segment], entry.changed = 0, True

    def fill(self, admitted: Segments) -> None:
        """Copy segments from the host, neighbours in one go."""
        with self.device.active():
            for entry, segments in admitted:
                slots, sizes = self.addresses(entry)[segments], entry.sizes[segments]
                sources = entry.words.ctypes.data + segments * entry.column.segment_bytes
                follows = (np.diff(slots) == sizes[:-1]) & (np.diff(sources) == sizes[:-1])
                starts = np.flatnonzero(np.concatenate([[True], ~follows]))
                for start, size in zip(starts, np.add.reduceat(sizes, starts), strict=True):
                    self.device.transfer(int(slots[start]), int(sources[start]), int(size))

    def pin(self, wanted: Segments, pinned: bool) -> None:
        for entry, segments in wanted:
            self._holding(entry).pinned[segments] = pinned

    def forget(self, entry: Entry) -> None:
        for segment in np.flatnonzero(self.addresses(entry)):
            self._evict(entry, int(segment))
        del self._holdings[entry]

    def empty(self) -> None:
        """Give all memory back. Pinned segments stay pinned once they are cached again."""
        for entry, holding in self._holdings.items():
            holding.addresses[:], entry.changed = 0, True
        self.slots.release()


def total_bytes(wanted: Segments) -> int:
    return sum(int(entry.sizes[segments].sum()) for entry, segments in wanted)


def _by_score(
    some: Segments, scores: dict[Entry, np.ndarray], descending: bool
) -> Iterator[tuple[float, Entry, int]]:
    values = np.concatenate([np.empty(0), *(scores[entry][segments] for entry, segments in some)])
    owners = np.repeat(np.arange(len(some)), [len(segments) for _, segments in some])
    numbers = np.concatenate([np.empty(0, int), *(segments for _, segments in some)])
    for index in np.argsort(-values if descending else values, kind="stable"):
        yield values[index], some[owners[index]][0], int(numbers[index])
