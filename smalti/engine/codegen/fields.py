"""Plain arrays that carry values from one pipeline to the next."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from smalti.engine.codegen.value import ALWAYS, Value, both
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import Column
from smalti.engine.storage.domain import Domain
from smalti.operators.targets import Array
from smalti.operators.targets.intrinsics import choose

Allocate = Callable[[int, np.dtype], Array]


@dataclass(frozen=True)
class Field:
    """Values in the narrowest signed type that holds the domain; a wide value takes two int64s."""

    domain: Domain
    values: Array
    valid: Array | None

    @classmethod
    def allocate(cls, domain: Domain, rows: int, empty: Allocate) -> "Field":
        values = empty(rows * (1 + domain.wide), field_dtype(domain))
        return cls(domain, values, empty(rows, np.dtype(np.uint8)) if domain.nullable else None)

    @property
    def arrays(self) -> list[Array]:
        return [self.values] if self.valid is None else [self.values, self.valid]

    def rows(self, start: int, stop: int) -> "Field":
        words = 1 + self.domain.wide
        valid = None if self.valid is None else self.valid[start:stop]
        return Field(self.domain, self.values[start * words : stop * words], valid)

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


def field_dtype(domain: Domain) -> np.dtype:
    if domain.floating or domain.wide:
        return np.dtype(np.float64 if domain.floating else np.int64)
    return np.min_scalar_type(min(domain.low, -domain.high - 1, -1))


def least_value(writer: KernelWriter, hint: str, domain: Domain) -> str:
    """Code for some value of a domain, to stand behind a NULL."""
    if domain.floating:
        return "0.0"
    words = np.frombuffer(domain.low.to_bytes(16, "little", signed=True), np.int64)[: 1 + domain.wide]
    names = [writer.argument(f"{hint}_least", int(word)) for word in words]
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

    def allocate(self, rows: int, empty: Allocate, arguments: dict[str, Array]) -> Field:
        field = Field.allocate(self._domain, rows, empty)
        arguments.update(zip(self._names, field.arrays, strict=True))
        return field


@dataclass(frozen=True)
class Relation:
    """Rows held in fields."""

    rows: int
    fields: dict[Column, Field]
    position: Column | None = None  # a field whose order is the rows' order
    in_order: bool = False  # the rows lie in their order, or `sequence` lists them in it
    sequence: Array | None = None
    keys: tuple[frozenset[Column], ...] = ()  # sets of columns on which no two rows are equal
