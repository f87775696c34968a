"""Times SSB's queries with constants that the connection has not seen, beside repeats of the same."""

import random
import re
from collections.abc import Sequence
from contextlib import closing
from itertools import product
from statistics import median

import pyarrow as pa

from smalti.engine.session import Session
from smalti.engine.storage.table import Progress
from smalti.queries.experiments.setup import Record
from smalti.queries.runner import time_runs
from smalti.queries.suites import read_queries
from smalti.ssb_data import words
from smalti.ssb_data.generator import generate

_CONSTANT = re.compile(r"'[^']*'|\b\d+\b")
_LISTS = words.REGIONS, words.NATIONS, words.CITIES, words.MANUFACTURERS, words.CATEGORIES, words.BRANDS
_SHIFTS = range(5)
_REPEATS = 3


def run(
    devices: str, scale_factor: float, names: Sequence[str], count: int, progress: Progress
) -> tuple[str, list[Record]]:
    """The device's description, and a record for each query, from up to `count` sets of constants."""
    queries, records = read_queries("ssb", names), list[Record]()
    with closing(Session(devices, progress=progress)) as session:
        session.add_tables(generate(scale_factor))
        session.load_columns(queries.values())
        for name, query in queries.items():
            progress("running queries", len(records), len(queries))
            records.append({"query": name} | _measure(session, query, _variants(query)[:count]))
        return session.description, records


def _variants(query: str) -> list[str]:
    """Each line's names move along their lists. If a query has no names, its numbers grow."""
    named = "'" in query

    def moved(constant: str, shift: int) -> str:
        if not named:
            return str(int(constant) + shift)
        name = constant.strip("'")
        return next((f"'{own[own.index(name) - shift]}'" for own in _LISTS if name in own), constant)

    def changed(line: str, shift: int) -> str:
        return _CONSTANT.sub(lambda match: moved(match[0], shift), line)

    lines = [dict.fromkeys(changed(line, shift) for shift in _SHIFTS) for line in query.splitlines(True)]
    texts = ["".join(each) for each in product(*lines)][1:]
    random.Random(0).shuffle(texts)
    return texts


def _with_parameters(text: str) -> tuple[str, list[object]]:
    values = [each.strip("'") if "'" in each else int(each) for each in _CONSTANT.findall(text)]
    return _CONSTANT.sub("?", text), values


def _measure(session: Session, query: str, variants: list[str]) -> Record:
    def timed(text: str, parameters: list[object] | None = None) -> tuple[pa.Table, float, float]:
        table, timing = time_runs(lambda: session.sql(text, parameters).to_arrow(), _REPEATS)
        return (
            table.sort_by([(name, "ascending") for name in table.column_names]),
            timing.cold_ms,
            timing.warm_ms,
        )

    timed(query)
    timed(*_with_parameters(query))
    runs = {
        "literals": [timed(text) for text in variants],
        "parameters": [timed(*_with_parameters(text)) for text in variants],
        # A comment of its own makes each text a query that is parsed and planned in full.
        "planned": [timed(f"/* variant_{number} */ {text}") for number, text in enumerate(variants)],
    }
    same = all(
        one[0] == other[0] for own in runs.values() for one, other in zip(own, runs["planned"], strict=True)
    )
    return {
        "repeat_ms": median(warm for _, _, warm in runs["literals"]),
        **{f"{way}_extra_ms": median(cold - warm for _, cold, warm in own) for way, own in runs.items()},
        "check": "same" if same else "different",
    }
