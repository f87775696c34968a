"""Cache policies. A policy scores segments; a cache keeps those that score highest."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable
from weakref import WeakKeyDictionary

import numpy as np

from smalti.errors import Error


@dataclass(frozen=True, eq=False)
class CachedColumn:
    """A stored column, or up to 32 bits of a wider one. One object stands for it until it is replaced."""

    table: str
    name: str
    segments: int
    segment_bytes: int


@dataclass(frozen=True)
class Read:
    """What one scan reads of one column on one device."""

    column: CachedColumn
    segments: np.ndarray  # their numbers
    share: float  # of each segment's bytes, estimated


@runtime_checkable
class CachePolicy(Protocol):
    def record(self, reads: Sequence[Read]) -> None:
        """Note the columns that a scan reads together."""

    def scores(self, column: CachedColumn, held: np.ndarray, worth: np.ndarray) -> np.ndarray:
        """A score for each of a column's segments.

        `held` says which are in this device's cache. `worth` is the time that having each there saves for a
        byte that is read: 1 if it would otherwise come from the host, and less if a peer has a copy.
        """


class _History:
    """Keeps some numbers for each segment, all zero at first."""

    numbers = 1

    def __init__(self) -> None:
        self._histories: WeakKeyDictionary[CachedColumn, np.ndarray] = WeakKeyDictionary()
        self.scans = 0

    def history(self, column: CachedColumn) -> np.ndarray:
        if column not in self._histories:
            self._histories[column] = np.zeros((self.numbers, column.segments))
        return self._histories[column]


class LeastRecentlyUsed(_History):
    def record(self, reads: Sequence[Read]) -> None:
        self.scans += 1
        for read in reads:
            self.history(read.column)[0, read.segments] = self.scans

    def scores(self, column: CachedColumn, held: np.ndarray, worth: np.ndarray) -> np.ndarray:
        return self.history(column)[0]


class _WithRecency(_History):
    """Scores by a whole number, and breaks ties by the last use."""

    numbers = 2

    def scores(self, column: CachedColumn, held: np.ndarray, worth: np.ndarray) -> np.ndarray:
        rank, last = self.history(column)
        return rank + last / (self.scans + 1)


class LeastFrequentlyUsed(_WithRecency):
    def record(self, reads: Sequence[Read]) -> None:
        self.scans += 1
        for read in reads:
            uses, last = self.history(read.column)
            uses[read.segments] += 1
            last[read.segments] = self.scans


class LeastRecentlyUsedTwice(_WithRecency):
    """LRU-2: goes by the use before the last."""

    def record(self, reads: Sequence[Read]) -> None:
        self.scans += 1
        for read in reads:
            before_last, last = self.history(read.column)
            before_last[read.segments] = last[read.segments]
            last[read.segments] = self.scans


class Semantic(_History):
    """Scores a segment by the time that keeping it would have saved lately, for each of its bytes.

    A filter reads every byte of a column and a gather only a few, so equal uses are not equal savings.
    Weights halve every `epoch` scans. `together` is the part of a scan's saving that needs all of its
    columns at once, and so is shared out evenly over their bytes.
    """

    def __init__(self, together: float = 0.0, epoch: int = 128) -> None:
        super().__init__()
        self.together = together
        self.epoch = epoch

    def record(self, reads: Sequence[Read]) -> None:
        self.scans += 1
        if self.scans % self.epoch == 0:
            for weights in self._histories.values():
                weights /= 2
        sizes = [read.column.segment_bytes for read in reads]
        joint = float(np.average([read.share for read in reads], weights=sizes))
        for read in reads:
            self.history(read.column)[0, read.segments] += read.share + self.together * (joint - read.share)

    def scores(self, column: CachedColumn, held: np.ndarray, worth: np.ndarray) -> np.ndarray:
        # Bringing a segment in costs one whole read, which a segment that is already there has paid.
        return (self.history(column)[0] + held) * worth


_NAMED: dict[str, Callable[[], CachePolicy]] = {
    "lru": LeastRecentlyUsed,
    "lfu": LeastFrequentlyUsed,
    "lru2": LeastRecentlyUsedTwice,
}
POLICY_NAMES = ("semantic", *_NAMED)

# Beside a CPU, caching one column of a segment saves little: the CPU would still be the faster place for it.
_TOGETHER_BESIDE_CPU = 0.5


def make_policies(policy: str | CachePolicy, count: int, beside_cpu: bool) -> list[CachePolicy]:
    """One for each cache. The first gets a user's own object, and the others get copies of it."""
    name = policy.strip().lower() if isinstance(policy, str) else ""
    if name == "semantic":
        return [Semantic(_TOGETHER_BESIDE_CPU * beside_cpu) for _ in range(count)]
    if name in _NAMED:
        return [_NAMED[name]() for _ in range(count)]
    if isinstance(policy, type) or not isinstance(policy, CachePolicy):
        choices = f"one of {', '.join(POLICY_NAMES)}, or an object with record and scores"
        raise Error(f"cache_policy must be {choices}, not {policy!r}")
    return [copy.deepcopy(policy) if index else policy for index in range(count)]
