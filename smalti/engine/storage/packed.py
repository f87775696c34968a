"""A column as the engine stores it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smalti.engine.storage.domain import Domain
from smalti.engine.storage.plane import Plane
from smalti.engine.storage.runs import Runs, in_runs
from smalti.operators.block.pack import unpack_rows
from smalti.operators.targets.cpu import cpu_target

# Larger sets of values are stored as their raw bits, since a code must leave room for NULL and for sums.
MAX_CODES = 2**62


@dataclass(frozen=True)
class Coding:
    """How values become codes that sort as they do, with NULL after the last.

    A code is a value's place in `listed` if there is such a list, and otherwise its distance from the least
    value. A domain that is not `coded` is stored as 64-bit words instead, and a bit that says "not NULL".
    """

    domain: Domain
    listed: np.ndarray | None = None

    @property
    def coded(self) -> bool:
        return not (self.domain.floating or self.domain.wide or self.domain.size >= MAX_CODES)

    @property
    def null_code(self) -> int:
        return self.domain.size if self.listed is None else len(self.listed)

    @property
    def codes(self) -> int:
        return self.null_code + self.domain.nullable

    @property
    def widths(self) -> list[int]:
        """The width of each plane, from the lowest bits up."""
        if not self.coded:
            return [32] * (4 if self.domain.wide else 2) + [1] * self.domain.nullable
        bits = max(1, (self.codes - 1).bit_length())
        return [bits] if bits <= 32 else [32, bits - 32]

    @cached_property
    def code_by_offset(self) -> np.ndarray:
        """For a listed coding, the code of each value less the least; -1 for those not listed."""
        assert self.listed is not None
        codes = np.full(self.domain.size, -1, np.int32)
        codes[self.listed - self.domain.low] = np.arange(len(self.listed))
        return codes

    def span(self, value: int | str) -> tuple[int, int]:
        """The first code not below a value, and the first above it. Text needs an ordered dictionary."""
        domain = self.domain
        if isinstance(value, str):
            assert domain.dictionary is not None
            return domain.dictionary.span(value)
        if not domain.low <= value <= domain.high:
            return (0, 0) if value < domain.low else (self.null_code, self.null_code)
        if self.listed is None:
            return value - domain.low, value - domain.low + 1
        return int(self.listed.searchsorted(value)), int(self.listed.searchsorted(value, "right"))


@dataclass(frozen=True, eq=False)
class PackedColumn:
    rows: int
    coding: Coding
    planes: tuple[Plane, ...]
    segment_bounds: np.ndarray  # each segment's least and greatest code, if the column is coded
    sample: np.ndarray  # the codes of some rows, sorted
    distinct: float  # estimated
    ascending: bool  # strictly, and without NULLs

    @property
    def domain(self) -> Domain:
        return self.coding.domain

    @property
    def comparable(self) -> bool:
        """Whether codes compare as the values do."""
        dictionary = self.domain.dictionary
        return self.coding.coded and (dictionary is None or dictionary.ordered)

    def runs(self, least_rows: float) -> Runs | None:
        """The codes in runs, if the column has so many rows and that pays. They are made on demand."""
        return self._runs if self.rows >= least_rows and len(self.planes) == 1 else None

    @cached_property
    def _runs(self) -> Runs | None:
        return None if self.ascending else in_runs(self.planes[0], self.rows)

    @property
    def runs_made(self) -> Runs | None:
        return vars(self).get("_runs")

    def planes_read(self, run_rows: float) -> tuple[Plane, ...]:
        """What a device reads, if it takes runs from `run_rows` rows on."""
        return (runs.plane,) if (runs := self.runs(run_rows)) else self.planes

    @cached_property
    def unique(self) -> bool:
        """Whether it is proved that no row is NULL and no two are equal."""
        if not self.comparable or self.domain.nullable:
            return False
        if self.ascending or self.distinct < self.rows:
            return self.ascending
        codes = np.zeros(self.rows, np.int64)
        for plane in reversed(self.planes):
            part = np.empty(self.rows, np.int64)
            cpu_target().launch(unpack_rows, [self.rows, plane.words, plane.width, part], self.rows)
            codes = codes << 32 | part
        codes.sort()
        return bool((codes[1:] != codes[:-1]).all())
