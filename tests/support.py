"""Runs the same SQL on Smalti and on DuckDB."""

import ctypes
from dataclasses import replace

import pyarrow as pa

from smalti.engine.session import Session
from smalti.engine.storage.source import ArrowSource
from smalti.queries.reference import Outcome, compare, connect_duckdb

# With these, tiny tables take the paths that large ones do: hash tables that overflow, buffers that prove too
# short, sorts on the device, bitmaps in and out of shared memory.
CRAMPED = {
    "small_slots": 1,
    "slots_a_row": 0,
    "bits_a_slot": 256,
    "near_bytes": 0,
    "cached_bytes": 0,
    "long_rows": 0,
    "exact_width_rows": 0,
    "shared_a_row": 1,
    "run_rows": 0,
    "block_words": 256,
    "balance": True,
    "line_up_share": 0.05,
    "replica_words": 64,
    "long_list": 4,
    "reduce_build_rows": 1,
    "spare_rows": 0,
    "host_sort_rows": 0,
    "prefix_rows": 64,
    "gather_rows": 16,
    "hybrid_bytes": 0,
    "cpu_patience": float("inf"),
    "repeating_texts": 1,
}


def _poisoning(allocate):
    """Fresh memory is mostly zeros, which would hide a read of something that nothing wrote."""

    def poisoned(count, dtype):
        array = allocate(count, dtype)
        if array is not None:
            ctypes.memset(array.ctypes.data, 0x5A, max(2, count) * dtype.itemsize)
        return array

    return poisoned


class Pair:
    def __init__(self, device, tables, cramped=False, segment_rows=1024, tuning=None, **options):
        self.session = Session(device, segment_rows, **options)
        for each in self.session.devices:
            each.tuning = replace(each.tuning, **((CRAMPED if cramped else {}) | (tuning or {})))
            if cramped and each.kind == "cpu":
                each.tuning = replace(each.tuning, unpack_share=0.3, lookahead_slots=0)
            for arena in each.arenas if each.kind == "cpu" else ():
                arena.allocate = _poisoning(arena.allocate)
        self.session.add_tables({name: ArrowSource(table) for name, table in tables.items()})
        self.duckdb = connect_duckdb(1)
        for name, table in tables.items():
            self.duckdb.from_arrow(table).create(name)

    def rows(self, query, parameters=None):
        table = pa.table(self.session.sql(query, parameters))
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def check(self, query, parameters=None):
        """The first run plans, and the second replays: both must agree with DuckDB."""
        expected = self.duckdb.sql(query, params=parameters).to_arrow_table()
        for run in ("first run", "replay"):
            answer = self.session.sql(query, parameters).to_arrow()
            answer.validate(full=True)
            verdict = compare(self.duckdb, query, answer, parameters, expected=expected)
            assert verdict.outcome is not Outcome.DIFFERENT, f"{run}: {verdict.difference}\n{query}"
        return answer


def setups(device):
    """Ways of running on several devices or in little memory, as options for `Pair`."""
    several, beside_cpu = ("gpu:0*3", "gpu:0,cpu") if device == "gpu" else ("cpu*3", "cpu*2,cpu")
    return {
        "auto": {"device": several},
        "replicate": {
            "device": several,
            "join_strategy": "replicate",
            "cache_size": 20_000,
            "cache_policy": "lru",
        },
        "broadcast": {"device": several, "join_strategy": "broadcast", "cache_size": 0, "cramped": True},
        "shuffle": {
            "device": several,
            "join_strategy": "shuffle",
            "cramped": True,
            "tuning": {"late_reading": 99},
        },
        "copartition": {"device": several, "join_strategy": "copartition", "cache_size": 30_000},
        "hybrid": {"device": beside_cpu, "cache_size": 6_000, "cramped": True},
        "passes": {"device": device, "working_memory": 2**16},
        "devices and passes": {"device": several, "working_memory": 2**17, "tuning": {"least_passes": 2}},
    }
