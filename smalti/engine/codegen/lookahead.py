"""A first loop over a tile's rows that only prefetches their slots of a large hash table, for the CPU.

Each row would otherwise wait for memory on its own, since the branches of a search hide the rows after it.
"""

from smalti.engine.codegen.writer import KernelWriter, Section
from smalti.operators.targets.intrinsics import advance, prefetch

_MOST_LINES = 40  # that are worth doing twice


class Lookahead:
    def __init__(self, writer: KernelWriter, slot: str, slots: int) -> None:
        """Repeats the writer's lines so far, which change nothing before a pipeline's sink."""
        self.slots = slots
        self._writer = writer
        self.section = Section(writer.section.depth, list(writer.section.lines))
        with writer.writing(self.section):
            self._slot = writer.let("home", slot)

    @staticmethod
    def is_cheap(body: Section) -> bool:
        """Whether the lines are few, and neither drop rows nor loop."""
        return len(body.lines) <= _MOST_LINES and all(defined for _, _, defined in body.lines)

    def fetch(self, array: str, stride: str | int = 1) -> None:
        writer = self._writer
        with writer.writing(self.section):
            writer.do(writer.call(prefetch, writer.call(advance, array, f"{self._slot} * {stride}")))
