"""Seeded sequences of queries."""

from collections.abc import Sequence

import numpy as np

_PHASES = 4


def draw_stream(kind: str, names: Sequence[str], warm_up: int, timed: int, seed: int) -> list[str]:
    """`warm_up` names and then `timed` more. A shifting stream first shifts within the timed part."""
    ranking, drawing = np.random.default_rng(seed).spawn(2)
    rankings = np.stack([ranking.permutation(len(names)) for _ in range(_PHASES)])
    weights = np.ones(len(names)) if kind == "uniform" else 1 / np.arange(1, len(names) + 1)
    ranks = drawing.choice(len(names), warm_up + timed, p=weights / weights.sum())
    phases = np.arange(-warm_up, timed).clip(0) * _PHASES // timed if kind == "shifting" else 0
    return [names[index] for index in rankings[phases, ranks]]
