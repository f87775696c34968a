"""Measures a query on several devices, and projects its time on real cards from one on logical devices."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import pyarrow as pa

from smalti.engine.caching.placement import HOST_LINK_RATE
from smalti.engine.devices.device import HOST
from smalti.engine.result import Stats
from smalti.engine.session import Session
from smalti.queries.experiments.setup import Record

# Bytes a second that a card can send, and at the same time receive. Neither was measured between two cards.
LINK_RATES = {"nvlink": 350e9, "pcie": HOST_LINK_RATE}
_UNTIMED_RUNS = 3  # for compiling, and for the caches to settle on their copies


@dataclass(frozen=True)
class Work:
    """One run of a query."""

    seconds: float
    device_seconds: float  # by the clock of the device that took longest; the rest is the host's
    busiest_share: float  # of all the rows that went into pipelines, those of the device with most
    exchanged_bytes: int
    busiest_link_bytes: int  # the most that one device sent, or received

    @classmethod
    def of(cls, stats: Stats) -> "Work":
        seconds: defaultdict[str, float] = defaultdict(float)
        rows: Counter[str] = Counter()
        for pipeline in stats.pipelines:
            seconds[pipeline.device] += pipeline.seconds or 0
            rows[pipeline.device] += pipeline.rows
        sent: Counter[str] = Counter()
        received: Counter[str] = Counter()
        for (source, destination), size in stats.link_bytes.items():
            if source != HOST:
                sent[source] += size
                received[destination] += size
        return cls(
            stats.seconds,
            min(stats.seconds, max(seconds.values(), default=0)),
            max(rows.values()) / rows.total() if rows.total() else 1,
            sent.total(),
            max([0, *sent.values(), *received.values()]),
        )

    def projected_seconds(self, link_rate: float) -> float:
        """Logical devices took turns on one card. With a card each, only the busiest one's work counts."""
        host = self.seconds - self.device_seconds
        return host + self.device_seconds * self.busiest_share + self.busiest_link_bytes / link_rate


def measure(session: Session, query: str, repeat: int, logical: bool) -> tuple[pa.Table, Record]:
    """The answer, and the figures of the median warm run. Only logical devices need a projection."""
    for _ in range(_UNTIMED_RUNS):
        answer = session.sql(query).to_arrow()
    runs = sorted((session.sql(query).stats for _ in range(repeat)), key=lambda stats: stats.seconds)
    work = Work.of(runs[repeat // 2])
    return answer, {
        "logical": logical,
        "measured_ms": work.seconds * 1e3,
        "exchanged_mb": work.exchanged_bytes / 1e6,
        **{
            f"projected_{link}_ms": work.projected_seconds(rate) * 1e3 if logical else None
            for link, rate in LINK_RATES.items()
        },
        "device_ms": work.device_seconds * 1e3,
        "busiest_share": work.busiest_share,
        "busiest_link_mb": work.busiest_link_bytes / 1e6,
    }
