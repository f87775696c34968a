"""Estimates which of a tile's rows are left, and how much of a column is fetched for them."""

from math import gcd
from typing import NamedTuple

from smalti.engine.storage.runs import Runs
from smalti.operators.targets.intrinsics import LANES

_LANES_A_FETCH = 16  # memory is read 64 bytes at a time


class Live(NamedTuple):
    """A share of whole runs of some length, and a share of the rows in those."""

    runs: float = 1
    run_length: float = 1
    rows: float = 1

    @property
    def share(self) -> float:
        return self.runs * self.rows

    def thinned(self, share: float, runs: Runs | None = None) -> "Live":
        """After a test of a column, which keeps or drops whole runs if it has them."""
        if not runs:
            return Live(self.runs, self.run_length, min(1, self.rows * share))
        length = runs.length if self.runs == 1 else min(self.run_length, runs.length)
        return Live(self.runs * share, length, self.rows)

    def any_among(self, neighbours: float, stretches: float) -> float:
        """The chance that some stretches of neighbouring rows hold a live one."""
        runs = 1 + (neighbours - 1) / self.run_length
        return any_of(stretches * runs, self.runs * any_of(neighbours / runs, self.rows))

    def bits_read(self, width: int, runs: Runs | None, dense: bool) -> float:
        """What is fetched of a column, for each of its rows."""
        codes_in_a_word = (32 + width - gcd(32, width)) / width
        if not runs:
            return width * self.any_among(_LANES_A_FETCH, 32 if dense else codes_in_a_word)
        if dense:
            return runs.usual_words
        starts, words = self.any_among(LANES, _LANES_A_FETCH), width * (LANES / runs.length + 1) / 32
        return starts + words * self.any_among(runs.length * codes_in_a_word, _LANES_A_FETCH)


def any_of(count: float, chance: float) -> float:
    return 1 - (1 - chance) ** count
