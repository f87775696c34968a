"""Plain arrays that carry values from one pipeline to the next."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from smalti.engine.codegen.value import ALWAYS, Value, both
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.devices.spread import Spread, each, sliced
from smalti.engine.plan.expressions import Column
from smalti.engine.storage.domain import Domain
from smalti.operators.targets.intrinsics import advance, choose, prefetch

Rows = int | Spread
Allocate = Callable[[Rows, np.dtype], Spread]


@dataclass(frozen=True)
class Field:
    """An array for each device, of the narrowest signed type for the domain. A wide value takes two."""

    domain: Domain
    values: Spread
    valid: Spread | None

    @classmethod
    def allocate(cls, domain: Domain, rows: Rows, empty: Allocate) -> "Field":
        values = empty(_in_words(domain, rows), field_dtype(domain))
        return cls(domain, values, empty(rows, np.dtype(np.uint8)) if domain.nullable else None)

    @property
    def arrays(self) -> list[Spread]:
        return [self.values] if self.valid is None else [self.values, self.valid]

    def rows(self, start: Rows, stop: Rows) -> "Field":
        values = sliced(self.values, _in_words(self.domain, start), _in_words(self.domain, stop))
        return Field(self.domain, values, self.valid and sliced(self.valid, start, stop))

    def read(self, writer: KernelWriter, hint: str, index: str, present: str = ALWAYS) -> Value:
        """Where `present` is false, the index need only be in bounds, and the value is NULL."""
        domain = self.domain
        values = writer.argument(f"{hint}_values", self.values)
        if domain.wide:
            code = f"({values}[2 * {index}], {values}[2 * {index} + 1])"
        else:
            code = f"{values}[{index}]" if domain.floating else f"np.int64({values}[{index}])"
        if present != ALWAYS:
            code = writer.call(choose, present, code, least_value(writer, hint, domain))
        stored = (
            ALWAYS
            if self.valid is None
            else f"({writer.argument(f'{hint}_flags', self.valid)}[{index}] != 0)"
        )
        return Value(writer.let(hint, code), domain).when(writer.let(f"{hint}_valid", both(present, stored)))


def _in_words(domain: Domain, rows: Rows) -> Rows:
    words = 1 + domain.wide
    return Spread(count * words for count in rows) if isinstance(rows, Spread) else rows * words


def field_bytes(domain: Domain) -> int:
    return field_dtype(domain).itemsize * (1 + domain.wide) + domain.nullable


def field_dtype(domain: Domain) -> np.dtype:
    if domain.floating or domain.wide:
        return np.dtype(np.float64 if domain.floating else np.int64)
    return np.min_scalar_type(min(domain.low, -domain.high - 1, -1))


def least_words(domain: Domain) -> np.ndarray:
    return np.frombuffer(domain.low.to_bytes(16, "little", signed=True), np.int64)[: 1 + domain.wide]


def least_value(writer: KernelWriter, hint: str, domain: Domain) -> str:
    """Code for some value of a domain, to stand behind a NULL."""
    if domain.floating:
        return "0.0"
    names = [writer.argument(f"{hint}_least", int(word)) for word in least_words(domain)]
    return f"({', '.join(names)})" if domain.wide else names[0]


class FieldWriter:
    """Stores a value. The arrays are allocated later, and again if they prove too short."""

    def __init__(self, writer: KernelWriter, hint: str, value: Value, index: str) -> None:
        self._domain = replace(value.domain, nullable=value.valid != ALWAYS)
        self._names = [writer.argument(f"{hint}_out", None)]
        if value.domain.wide:
            writer.do(f"{self._names[0]}[2 * {index}], {self._names[0]}[2 * {index} + 1] = {value.code}")
        else:
            writer.do(f"{self._names[0]}[{index}] = {value.code}")
        if self._domain.nullable:
            self._names.append(writer.argument(f"{hint}_flags_out", None))
            writer.do(f"{self._names[1]}[{index}] = {value.valid}")

    def prefetch(self, writer: KernelWriter, index: str) -> None:
        for name, words in zip(self._names, (1 + self._domain.wide, 1), strict=False):
            writer.do(writer.call(prefetch, writer.call(advance, name, f"{words} * {index}")))

    def allocate(self, rows: Rows, empty: Allocate, arguments: dict[str, Spread]) -> Field:
        field = Field.allocate(self._domain, rows, empty)
        arguments.update(zip(self._names, field.arrays, strict=True))
        return field


@dataclass(frozen=True)
class Relation:
    """Rows held in fields. Each device has `counts` of them; if it is `replicated`, each has them all."""

    counts: Spread
    fields: dict[Column, Field]
    replicated: bool = False
    position: Column | None = None  # a field whose order is the rows' order
    in_order: bool = False  # the rows lie in their order, device after device, or `sequence` lists them in it
    sequence: Spread | None = None
    keys: tuple[frozenset[Column], ...] = ()  # sets of columns on which no two rows are equal

    @property
    def rows(self) -> int:
        return max(self.counts) if self.replicated else sum(self.counts)

    @property
    def firsts(self) -> Spread:
        """How many rows come before each device's."""
        return Spread(before * (not self.replicated) for before in accumulate(self.counts[:-1], initial=0))

    @property
    def devices_with_rows(self) -> int:
        return sum(count > 0 for count in self.counts)

    def cut(self, start: Rows, stop: Spread) -> "Relation":
        fields = {column: field.rows(start, stop) for column, field in self.fields.items()}
        return replace(self, counts=each(lambda first, last: last - first, start, stop), fields=fields)
