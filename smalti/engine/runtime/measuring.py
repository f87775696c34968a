"""What a run does on each device, for `explain` and for a result's statistics."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from smalti.engine.caching.placement import Traffic, Use
from smalti.engine.plan.nodes import Node
from smalti.engine.result import PipelineStats

CLOCK_SLOTS = 2**13


@dataclass(eq=False)
class Report:
    """A pipeline, or a step between pipelines."""

    title: str
    notes: list[str] = field(default_factory=list)
    source: str | None = None


@dataclass(eq=False)
class Part:
    """One device's share of a report."""

    report: Report
    index: int  # of the device
    rows: int = 0
    segments: int = 0
    skipped: int = 0
    scan: Node | None = None  # if the devices shared out its segments
    uses: list[Use] = field(default_factory=list)
    received: dict[str, int] = field(default_factory=dict)  # bytes, by the device that sent them
    # Slots of the device's clock. A replay does not stop between pipelines, so one's end is the next's start.
    start: int = 0
    replay_start: int = 0
    end: int = 0


@dataclass(frozen=True)
class Measurements:
    """Raw figures, cheap to take. They are worked into statistics only if someone asks."""

    devices: Sequence[str]
    parts: Sequence[Part]
    traffic: dict[Use, Traffic]
    clocks: Sequence[np.ndarray]
    replayed: bool

    def seconds(self, part: Part) -> float | None:
        clock = self.clocks[part.index]
        if part.end >= len(clock):
            return None
        return int(clock[part.end] - clock[part.replay_start if self.replayed else part.start]) / 1e9

    def of_part(self, part: Part) -> PipelineStats:
        traffic = [self.traffic[use] for use in part.uses if use in self.traffic]
        link_bytes = Counter(part.received)
        for each in traffic:
            link_bytes.update(each.link_bytes)
        return PipelineStats(
            name=part.report.title,
            device=self.devices[part.index],
            seconds=self.seconds(part),
            rows=part.rows,
            segments=part.segments,
            segments_skipped=part.skipped,
            cache_hits=sum(each.hits for each in traffic),
            cache_misses=sum(each.misses for each in traffic),
            bytes_read=int(sum(_bytes_read(use) for use in part.uses if use.kind != Use.WISHED)),
            bytes_cached=sum(each.copied_bytes for each in traffic),
            link_bytes=dict(+link_bytes),
        )

    def pipelines(self) -> list[PipelineStats]:
        return [self.of_part(part) for part in self.parts]


def _bytes_read(use: Use) -> float:
    pairs = zip(use.wanted, use.reads, strict=True)
    return sum(entry.sizes[segments].sum() * read.share for (entry, segments), read in pairs)


def describe_part(stats: PipelineStats) -> str:
    facts = [] if stats.seconds is None else [f"{stats.seconds * 1e3:.3f} ms"]
    facts.append(f"{stats.rows:,} rows")
    if stats.segments or stats.segments_skipped:
        facts.append(f"{stats.segments:,} segments read, {stats.segments_skipped:,} skipped")
    if stats.cache_hits or stats.cache_misses:
        facts.append(f"{stats.cache_hits:,} cache hits, {stats.cache_misses:,} misses")
    facts += [f"{size:,} bytes from {source}" for source, size in stats.link_bytes.items()]
    return f"{stats.device}: {'; '.join(facts)}"
