"""Orders a scan's stages, decides where to go from dense to sparse, and which bitmaps to share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import inf, sqrt

from smalti.engine.codegen.live import Live, any_of
from smalti.engine.codegen.tuning import Tuning
from smalti.engine.devices.spread import Spread
from smalti.engine.plan.code_space import Spans
from smalti.engine.plan.expressions import Column
from smalti.engine.storage.runs import Runs
from smalti.operators.targets.intrinsics import LANES

_SEARCHED = 4  # the best order of this many stages is found
_BUSY_SHARE = 0.1  # a sparse stage that fewer rows reach leaves a large bitmap's room to the L1 cache
_SCREEN_SHARE = 0.3  # of rows, that a screen may let through,
_SMALL_SCREEN_SHARE = 0.15  # and that it may let through so as to be smaller than it has to
_SCREEN_SLOWNESS = 1.6  # of a dense test that looks at a screen first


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
    parameters: tuple[str, ...] = ()  # that take the constant spans or their bitmap
    idle: bool = False  # its span has every code, which the kernel sees before it reads anything
    # The codes that pass, for skipping tiles: constant spans, or each device's bitmap of a join's keys.
    spans: Spans | None = None
    keys: Spread | None = None
    # On a clustered table, this share of the tiles is sure to pass, and has this bit to say so.
    sure_share: float = 0
    sure_bit: int = 0
    # The rest is for one kind of device.
    runs: Runs | None = None  # if it reads the column in that form
    dense: bool = True
    at_once: int = 1  # rows that a lane of a sparse stage tests together
    shared: bool = False  # the bitmap is in shared memory,
    folds: int = 0  # or else a screen is: a copy that has been folded in two so many times

    @property
    def state(self) -> str:
        return self.span or self.bitmap or ""

    @property
    def shared_words(self) -> int:
        return -(-self.words >> self.folds) if self.shared or self.folds else 0

    def describe(self) -> str:
        facts = [f"keeps {self.share:.2%}"]
        facts += (
            ["in runs"] * bool(self.runs)
            + ["in shared memory"] * self.shared
            + ["screened"] * bool(self.folds)
        )
        facts += [f"{self.sure_share:.0%} of tiles skip it"] * bool(self.sure_bit)
        kind = f"{'dense' if self.dense else 'sparse'} {'range' if self.span else 'bitmap'}"
        return f"{kind}: {self.label} ({', '.join(facts)})"


Start = tuple[float, list[Stage], int]  # a cost, some stages in order, and how many of those are dense


def live_before(stages: Sequence[Stage]) -> list[Live]:
    """What reaches each stage, and then what passes them all."""
    return list(accumulate(stages, lambda live, stage: live.thinned(stage.share, stage.runs), initial=Live()))


def arrange(stages: list[Stage], tuning: Tuning, shared_bytes: int) -> list[Stage]:
    """The stages in the cheapest order, each told whether it is dense and where its bitmap is."""
    by_size = sorted(
        (stage for stage in stages if stage.bitmap and stage.sure_share < 0.9), key=lambda stage: stage.words
    )
    _share_bitmaps(by_size, tuning, shared_bytes)
    order, dense = _cheapest(stages, tuning)
    for index, (stage, live) in enumerate(zip(order, live_before(order), strict=False)):
        stage.dense = index < dense
        if not stage.dense:
            stage.at_once = 2 if live.share > tuning.paired_share else 1
            if stage in by_size and stage.words * 4 > tuning.near_bytes and live.share < _BUSY_SHARE:
                by_size.remove(stage)
            stage.shared, stage.folds = False, 0
    _share_bitmaps(by_size, tuning, shared_bytes)  # again, as those that dropped out may have left room
    return order


def _share_bitmaps(stages: list[Stage], tuning: Tuning, room: int) -> None:
    for stage in stages:
        stage.shared, stage.folds = stage.words * 4 <= room, 0
        if not stage.shared and stage.dense and room >= 4:
            stage.folds = _screen_folds(stage, tuning, room)
        room -= stage.shared_words * 4


def _screen_folds(stage: Stage, tuning: Tuning, room: int) -> int:
    folds = (-(-stage.words // (room // 4)) - 1).bit_length()
    while (
        stage.words * 4 >> folds > 2 * tuning.near_bytes
        and _let_through(stage, folds + 1) <= _SMALL_SCREEN_SHARE
    ):
        folds += 1  # which leaves more to the L1 cache
    return folds if _let_through(stage, folds) <= _SCREEN_SHARE else 0


def _let_through(stage: Stage, folds: int) -> float:
    return any_of(2**folds, stage.share)


def _cheapest(stages: list[Stage], tuning: Tuning) -> tuple[list[Stage], int]:
    """An order, and how many of its stages are dense."""
    ranked = sorted(stages, key=lambda stage: _dense_cost(stage, Live(), tuning) / max(1e-6, 1 - stage.share))
    # For each set of stages, as bits: the best start that is all dense, and the best of any kind.
    starts: dict[int, tuple[Live, Start, Start]] = {0: (Live(), (0, [], 0), (0, [], 0))}
    never: Start = inf, [], 0
    for step in range(len(ranked)):
        longer: dict[int, tuple[Live, Start, Start]] = {}
        for done, (live, dense, best) in starts.items():
            for number in range(min(len(ranked), _SEARCHED)) if step < _SEARCHED else [step]:
                if done >> number & 1:
                    continue
                stage = ranked[number]
                tested = max(0.01, 1 - stage.sure_share)
                as_dense = dense[0] + tested * _dense_cost(stage, live, tuning), [*dense[1], stage], step + 1
                as_sparse = best[0] + tested * _sparse_cost(stage, live, tuning), [*best[1], stage], best[2]
                _, old_dense, old_best = longer.get(done | 1 << number, (live, never, never))
                longer[done | 1 << number] = (
                    live.thinned(stage.share, stage.runs),
                    min(old_dense, as_dense, key=_cost),
                    min(old_best, as_sparse, as_dense, key=_cost),
                )
        starts = longer
    [(_, _, (_, order, count))] = starts.values()
    return order, count


def _cost(start: Start) -> float:
    return start[0]


def _miss_cost(stage: Stage, probes: float, tuning: Tuning) -> float:
    return 0 if stage.shared or stage.words * 4 <= tuning.near_bytes else tuning.miss_cost * probes


def _dense_cost(stage: Stage, live: Live, tuning: Tuning) -> float:
    testing, probes = tuning.range_cost if stage.span else tuning.bitmap_cost, live.share
    if stage.runs:
        testing = testing * stage.runs.usual / 32 + tuning.runs_cost
        probes = live.any_among(stage.runs.length, 1) / stage.runs.length
    else:
        testing *= live.any_among(LANES, 32)
    testing += tuning.bitmap_cost * stage.shared_words / 2**16  # it takes room from the L1 cache
    if stage.folds:
        testing, probes = testing * _SCREEN_SLOWNESS, probes * _let_through(stage, stage.folds)
    return live.bits_read(stage.width, stage.runs, dense=True) + testing + _miss_cost(stage, probes, tuning)


def _sparse_cost(stage: Stage, live: Live, tuning: Tuning) -> float:
    if stage.idle:
        return live.share / 1e3  # so that it goes last
    mean = LANES * live.share
    busiest_lane = max(live.any_among(LANES, 32), mean + 2.3 * sqrt(mean * (1 - live.share)))
    return (
        live.bits_read(stage.width, stage.runs, dense=False)
        + tuning.turn_cost * busiest_lane
        + tuning.survivor_cost * live.share
        + _miss_cost(stage, live.share, tuning)
    )
