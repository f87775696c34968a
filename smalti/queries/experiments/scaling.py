"""SSB against the number of devices."""

from collections.abc import Sequence

import numpy as np

from smalti.engine.storage.table import Progress
from smalti.queries.experiments.projection import measure
from smalti.queries.experiments.setup import Answers, Cards, Record, Setup, Workload

TOTAL = "total"


def run(setup: Setup, progress: Progress, *, counts: Sequence[int], repeat: int) -> list[Record]:
    cards = Cards.behind(setup.devices)
    workload, answers = Workload.ssb(setup.scale_factor, progress), Answers()
    order = np.random.default_rng(setup.seed).permutation(list(workload.queries)).tolist()
    records: list[Record] = []
    for done, count in enumerate(sorted(counts)):
        progress("running SSB", done, len(counts))
        devices, logical, measured = cards.devices(count), not cards.are_enough_for(count), {}
        with workload.session(devices) as session:
            session.load_columns(workload.queries.values())
            for name in order:
                answer, measured[name] = measure(session, workload.queries[name], repeat, logical)
                answers.check(name, answer, devices)
        measured[TOTAL] = _total(list(measured.values()))
        records += [
            {"query": name, "devices": count} | measured[name] | setup.stamp(cards.description)
            for name in (*workload.queries, TOTAL)
        ]
    return records


def _total(queries: list[Record]) -> Record:
    """Times and sizes add up; shares do not."""
    sums = {
        key: sum(query[key] for query in queries)
        for key, value in queries[0].items()
        if key.endswith(("_ms", "_mb")) and value is not None
    }
    return queries[0] | sums | {"busiest_share": None}
