"""Orders a scan's stages by their selectivity and width, and decides where to go from dense to sparse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, permutations
from math import gcd, sqrt
from operator import mul

from smalti.engine.codegen.tuning import Tuning
from smalti.engine.devices.spread import Spread
from smalti.engine.plan.code_space import Spans
from smalti.engine.plan.expressions import Column
from smalti.operators.targets.intrinsics import LANES, TILE_ROWS

_SEARCHED = 4  # every order of this many stages is tried
_LANES_A_FETCH = 16  # memory is read 64 bytes at a time


@dataclass(eq=False)
class Stage:
    """A test of one column's codes: against a span, or against a bitmap of some words."""

    column: Column
    width: int
    share: float  # of rows that pass, estimated
    label: str
    span: str | None = None
    bitmap: str | None = None
    words: int = 0
    # The codes that pass, for skipping tiles: constant spans, or each device's bitmap of a join's keys.
    spans: Spans | None = None
    keys: Spread | None = None

    @property
    def state(self) -> str:
        return self.span or self.bitmap or ""


def live_shares(stages: Sequence[Stage]) -> list[float]:
    """The share of rows that reaches each stage, and then the share that passes them all."""
    return list(accumulate((stage.share for stage in stages), mul, initial=1.0))


def arrange(stages: list[Stage], tuning: Tuning) -> tuple[list[Stage], int]:
    """The cheapest order, and how many of its stages are dense."""
    _, order, dense = min(candidates(stages, tuning), key=lambda candidate: candidate[0])
    return order, dense


def candidates(stages: list[Stage], tuning: Tuning) -> Iterator[tuple[float, list[Stage], int]]:
    ranked = sorted(stages, key=lambda stage: _dense_cost(stage, 1, tuning) / max(1e-6, 1 - stage.share))
    for first in permutations(ranked[:_SEARCHED]):
        order = [*first, *ranked[_SEARCHED:]]
        reached = list(zip(order, live_shares(order), strict=False))
        dense = [_dense_cost(stage, live, tuning) for stage, live in reached]
        sparse = [_sparse_cost(stage, live, tuning) for stage, live in reached]
        for count in range(len(order) + 1):
            yield sum(dense[:count]) + sum(sparse[count:]), order, count


def _any_of(rows: float, live: float) -> float:
    return 1 - (1 - live) ** rows


def share_read(width: int, live: float, dense: bool) -> float:
    """The share of a column's bytes that is fetched when a share of its rows is live."""
    codes_in_a_word = (32 + width - gcd(32, width)) / width
    return _any_of(_LANES_A_FETCH * (32 if dense else codes_in_a_word), min(1, live))


def _miss_cost(stage: Stage, live: float, tuning: Tuning) -> float:
    return tuning.miss_cost * live if stage.words * 4 > tuning.near_bytes else 0


def _dense_cost(stage: Stage, live: float, tuning: Tuning) -> float:
    testing = (tuning.range_cost if stage.span else tuning.bitmap_cost) * _any_of(TILE_ROWS, live)
    return stage.width * share_read(stage.width, live, dense=True) + testing + _miss_cost(stage, live, tuning)


def _sparse_cost(stage: Stage, live: float, tuning: Tuning) -> float:
    mean = LANES * live
    busiest_lane = max(_any_of(TILE_ROWS, live), mean + 2.3 * sqrt(mean * (1 - live)))
    reading = stage.width * share_read(stage.width, live, dense=False)
    return (
        reading
        + tuning.turn_cost * busiest_lane
        + tuning.survivor_cost * live
        + _miss_cost(stage, live, tuning)
    )


def choose_shared(stages: list[Stage], limit: int) -> list[Stage]:
    """The stages whose bitmaps go to shared memory: the earliest that fit."""
    shared = []
    for stage in stages:
        if stage.bitmap and stage.words * 4 <= limit:
            limit -= stage.words * 4
            shared.append(stage)
    return shared
