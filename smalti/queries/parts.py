"""Checks SSB's answers where DuckDB cannot hold the data: they must be the sums of runs over parts of it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import closing
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from smalti.engine.session import Session
from smalti.engine.storage.row_ranges import row_range
from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress
from smalti.queries.reference import Outcome, Verdict


def _totals(answer: pa.Table) -> dict[tuple[Any, ...], int]:
    """Each query has one sum, which is its only decimal column."""
    [measure] = [field.name for field in answer.schema if pa.types.is_decimal(field.type)]
    pairs = ((row.pop(measure), tuple(row.values())) for row in answer.to_pylist())
    return {group: int(total) for total, group in pairs if total is not None}


def check_by_parts(
    tables: Mapping[str, Source],
    queries: Mapping[str, str],
    answers: Mapping[str, pa.Table],
    parts: int,
    devices: str,
    progress: Progress,
) -> dict[str, Verdict]:
    """Each part of the largest table is read, packed and queried on its own."""
    facts = max(tables, key=lambda name: sum(tables[name].piece_rows))
    piece_rows = tables[facts].piece_rows
    part_rows = [int(some.sum()) for some in np.array_split(piece_rows, max(1, min(parts, len(piece_rows))))]
    sums: defaultdict[str, Counter[tuple[Any, ...]]] = defaultdict(Counter)
    with closing(Session(devices, progress=progress)) as session:
        session.add_tables(tables)
        for start, stop in pairwise([0, *accumulate(part_rows)]):
            session.add_tables({facts: row_range(tables[facts], start, stop)})
            session.load_columns(queries.values())
            for name, query in queries.items():
                sums[name].update(_totals(session.sql(query).to_arrow()))
    return {name: _verdict(_totals(answers[name]), sums[name]) for name in queries}


def _verdict(whole: Mapping[tuple[Any, ...], int], summed: Mapping[tuple[Any, ...], int]) -> Verdict:
    for group in (*whole, *summed):
        if (ours := whole.get(group)) != (theirs := summed.get(group)):
            return Verdict(Outcome.DIFFERENT, f"group {group} has {ours}, but its parts sum to {theirs}")
    return Verdict(Outcome.SAME if whole else Outcome.EMPTY)
