"""A hash table that a pipeline inserts into, and that grows by running the pipeline again."""

from smalti.engine.codegen.keys import Part, as_tuple
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.devices.spread import sliced
from smalti.engine.runtime.launching import Arguments
from smalti.engine.runtime.run import Run
from smalti.engine.runtime.trace import Check
from smalti.operators.block.hash_table import find_key, home_slot, insert_key

# At a load of one half, so long a search practically never happens.
_PATIENCE = 128
_GROWTH = 8


class HashIndex:
    def __init__(self, expected_keys: float, most_keys: int) -> None:
        self._enough_slots = 2 * most_keys + 1
        self.slots = min(self._enough_slots, int(2 * expected_keys) + 16)

    def insert(self, pipeline: Pipeline, key: list[Part], hint: str) -> tuple[str, str]:
        """Names for the key's slot, which is -1 if the table is too full, and for whether the key is new."""
        writer, self._words = pipeline.writer, len(key)
        self._names = [
            writer.argument(f"{hint}_{name}", None) for name in ("table", "slots", "patience", "full")
        ]
        table, slots, patience, full = self._names
        self._look_ahead(pipeline, key, table, slots)
        slot, is_new = writer.fresh(f"{hint}_slot"), writer.fresh(f"new_{hint}")
        writer.do(
            f"{slot}, {is_new} = {writer.call(insert_key, table, slots, as_tuple(key), patience, full)}"
        )
        return slot, is_new

    def find(self, pipeline: Pipeline, key: list[Part], hint: str) -> str:
        writer = pipeline.writer
        table, slots = (
            writer.argument(f"{hint}_table", self._table),
            writer.argument(f"{hint}_slots", self.slots),
        )
        self._look_ahead(pipeline, key, table, slots)
        return writer.let(f"{hint}_slot", writer.call(find_key, table, slots, as_tuple(key)))

    def _look_ahead(self, pipeline: Pipeline, key: list[Part], table: str, slots: str) -> None:
        self._lookahead = pipeline.look_ahead(
            pipeline.writer.call(home_slot, as_tuple(key), slots), self.slots
        )
        self.prefetch(table, len(key))

    def prefetch(self, array: str, stride: str | int = 1) -> None:
        """After `insert` or `find`: another array that will be read at the key's slot."""
        self._lookahead.fetch(array, stride)

    def allocate(self, run: Run, bound: Arguments, replayed: Arguments) -> None:
        memory = run.zeros(self.slots * self._words + 1)
        self._table, self._full = memory, sliced(memory, -1, None)
        patience = self.slots if self.slots == self._enough_slots else min(self.slots, _PATIENCE)
        bound.update(zip(self._names, (self._table, self.slots, patience, self._full), strict=True))
        # The keys fitted once, so they will again; but in another order one might have to look further.
        replayed[self._names[2]] = self.slots

    def grew(self, run: Run) -> bool:
        """Whether the table was too small. If so, it is larger when next allocated."""
        full = run.observe(self._full, [0]).any()
        if full:
            self.slots = min(self._enough_slots, self.slots * _GROWTH)
        else:
            run.trace.checked(run, Check(self._full, lambda flags: not flags.any()))
        return bool(full)
