"""Cache policies against cache size, on streams of SSB queries."""

from collections.abc import Sequence
from contextlib import closing
from itertools import product
from statistics import fmean

from smalti.database import open_session
from smalti.engine.devices.device import HOST
from smalti.engine.result import Stats
from smalti.engine.session import Session
from smalti.engine.storage.table import Progress
from smalti.queries.experiments.setup import Answers, Record, Setup, Workload
from smalti.queries.experiments.streams import draw_stream


def run(
    setup: Setup,
    progress: Progress,
    *,
    policies: Sequence[str],
    shares: Sequence[float],
    streams: Sequence[str],
    queries: int,
    warm_up: int,
) -> list[Record]:
    devices, caches, hardware = _cached_devices(setup.devices)
    workload, answers = Workload.ssb(setup.scale_factor, progress), Answers()
    drawn = {
        kind: draw_stream(kind, list(workload.queries), warm_up, queries, setup.seed) for kind in streams
    }
    used = {name: text for name, text in workload.queries.items() if any(name in s for s in drawn.values())}
    planes, records = workload.planes(devices), list[Record]()
    working_set = sum(plane.words.nbytes for plane in planes)
    for share in sorted(shares):
        size = int(share * working_set / caches)
        # A kernel depends on the cache's size. This session compiles them, and takes its warm cache with it.
        with workload.session(devices, cache_size=size) as session:
            for plane in planes:  # or else the first policy to miss would pay for the pinning
                session.devices[0].expose(plane.words)
            for name, text in used.items():
                answers.check(name, session.sql(text).to_arrow(), f"a share of {share:g}")
        for kind, policy in product(streams, policies):
            progress("running streams", len(records), len(shares) * len(streams) * len(policies))
            with workload.session(devices, cache_size=size, cache_policy=policy) as session:
                setting = f"{policy} at a share of {share:g}"
                timed = _play(session, used, drawn[kind], answers, setting)[warm_up:]
                point = {"stream": kind, "share": share, "policy": policy}
                lengths = {
                    "working_set_mb": working_set / 1e6,
                    "queries": queries,
                    "warm_up": warm_up,
                }
                records.append(point | _figures(timed) | _memory(session) | lengths | setup.stamp(hardware))
    return sorted(records, key=lambda record: streams.index(record["stream"]))


def _cached_devices(devices: str) -> tuple[str, int, str]:
    """Their names, how many have a cache, and their description. A logical device replaces a lone CPU."""
    with closing(open_session(devices)) as session:
        caches, description = len(session.placement.caches), session.description
    return (devices, caches, description) if caches else _cached_devices("cpu*1")


def _play(
    session: Session, queries: dict[str, str], stream: list[str], answers: Answers, setting: str
) -> list[Stats]:
    for text in queries.values():
        session.explain(text)  # plans the query, and neither fills the cache nor tells the policy
    measured = []
    for name in stream:
        result = session.sql(queries[name])
        measured.append(result.stats)
        answers.check(name, result.to_arrow(), setting)
    return measured


def _figures(timed: list[Stats]) -> Record:
    pipelines = [pipeline for stats in timed for pipeline in stats.pipelines]
    hits, misses = sum(each.cache_hits for each in pipelines), sum(each.cache_misses for each in pipelines)
    return {
        "mean_ms": fmean(stats.seconds for stats in timed) * 1e3,
        "hit_rate": hits / max(1, hits + misses),
        "host_mb": sum(each.link_bytes.get(HOST, 0) for each in pipelines) / len(timed) / 1e6,
        "copied_mb": sum(each.bytes_cached for each in pipelines) / len(timed) / 1e6,
        "kernels_compiled": sum(stats.kernels_compiled for stats in timed),
    }


def _memory(session: Session) -> Record:
    uses = session.memory().values()
    return {
        "cache_reserved_mb": sum(use.cache_reserved for use in uses) / 1e6,
        "cache_budget_mb": sum(use.cache_size or 0 for use in uses) / 1e6,
        "working_reserved_mb": sum(use.working_reserved for use in uses) / 1e6,
        "working_budget_mb": sum(use.working_memory for use in uses) / 1e6,
    }
