"""Expresses SUM, COUNT, MIN and MAX as one-word accumulators, and reads their results back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from smalti.engine.codegen.fields import least_value
from smalti.engine.codegen.pipeline import Pipeline
from smalti.engine.codegen.scalar import ordered
from smalti.engine.codegen.value import ALWAYS, Value, both
from smalti.engine.plan.expressions import Call, Column, Expression, Literal, Op
from smalti.engine.plan.nodes import Reduction
from smalti.engine.storage.domain import Domain
from smalti.engine.types import HUGEINT, MAX_PRECISION, Kind, SqlType, decimal
from smalti.operators.block import aggregate
from smalti.operators.block.aggregate import float_word, leads, limb, max_word, min_word, word_float
from smalti.operators.scalar.floats import float_from_key, float_key
from smalti.operators.scalar.wide import widen
from smalti.operators.targets.intrinsics import choose

SUM = aggregate.plus, aggregate.add
FLOAT_SUM = aggregate.plus_floats, aggregate.add_float
GREATEST = aggregate.greater, aggregate.keep_greater


@dataclass(frozen=True)
class Accumulator:
    combine: Callable[..., Any]
    update: Callable[..., Any]
    word: str  # what the current row adds
    hint: str


@dataclass(frozen=True)
class Totals:
    """The accumulators of the current group, in the pipeline that reads the groups."""

    pipeline: Pipeline
    word: Callable[[int], str]
    leading_word: Callable[[int], str]


Reader = Callable[[Totals], Value]


class Measures:
    def __init__(self, pipeline: Pipeline, slot: str, may_be_empty: bool) -> None:
        self.accumulators: list[Accumulator] = []
        # A 128-bit extreme takes two runs: the first finds the leading high word, in these arrays.
        self.leading: list[str] = []
        self._pipeline, self._writer = pipeline, pipeline.writer
        self._slot = slot
        self._may_be_empty = may_be_empty
        self._indices: dict[tuple[object, ...], int] = {}

    def add(self, column: Column, reduction: Reduction, value: Value, counted: str) -> Reader:
        """Accumulate a value where the code `counted` is true, which it is not for NULL."""
        if reduction is Reduction.COUNT:
            count, domain = self._count(counted), Domain(column.type, 0, max(1, self._pipeline.most_rows))
            return lambda totals: Value(totals.word(count), domain)
        read = (self._sum if reduction is Reduction.SUM else self._extreme)(column, reduction, value, counted)
        if value.valid == ALWAYS and not self._may_be_empty:
            return read
        count = self._count(counted)

        def read_or_null(totals: Totals) -> Value:
            writer, result = totals.pipeline.writer, read(totals)
            valid = writer.let(f"{column.name}_valid", f"{totals.word(count)} > 0")
            code = writer.call(choose, valid, result.code, least_value(writer, column.name, result.domain))
            return Value(writer.let(column.name, code), result.domain).when(valid)

        return read_or_null

    def _accumulate(self, kind: tuple[Callable[..., Any], ...], word: str, counted: str, hint: str) -> int:
        if (kind, word, counted) not in self._indices:
            self._indices[kind, word, counted] = len(self.accumulators)
            code = word if counted == ALWAYS else self._writer.call(choose, counted, word, 0)
            self.accumulators.append(Accumulator(kind[0], kind[1], code, hint))
        return self._indices[kind, word, counted]

    def _count(self, counted: str) -> int:
        return self._accumulate(SUM, "1", counted, "count")

    def _sum(self, column: Column, reduction: Reduction, value: Value, counted: str) -> Reader:
        writer, domain, rows = self._writer, value.domain, max(1, self._pipeline.most_rows)
        if domain.floating:
            index = self._accumulate(FLOAT_SUM, writer.call(float_word, value.code), counted, column.name)
            return lambda totals: _let(totals, column, word_float, totals.word(index), Domain(column.type))

        def summed(type: SqlType, low: int, high: int) -> Domain:
            return Domain(type, min(0, low * rows), max(0, high * rows))

        if not (total := summed(column.type, domain.low, domain.high)).wide:
            index = self._accumulate(SUM, f"np.int64({value.code})", counted, column.name)
            return lambda totals: Value(totals.word(index), total)

        # Limbs narrow enough that no sum of them passes 64 bits, so that no carry crosses words.
        bits = 63 - rows.bit_length()
        pair = (
            value.code if domain.wide else writer.let(f"{column.name}_wide", writer.call(widen, value.code))
        )
        starts = range(0, max(domain.high, ~domain.low).bit_length(), bits)
        limbs = []
        for start in reversed(starts):
            top = start == starts[-1]
            word = writer.call(
                limb,
                pair,
                writer.argument("limb_start", start),
                writer.argument("limb_mask", -1 if top else 2**bits - 1),
            )
            bounds = (domain.low >> start, domain.high >> start) if top else (0, 2**bits - 1)
            limbs.append((self._accumulate(SUM, word, counted, column.name), summed(column.type, *bounds)))

        def read(totals: Totals) -> Value:
            base = Literal(
                2**bits, decimal(MAX_PRECISION, 0) if column.type.kind is Kind.DECIMAL else HUGEINT
            )
            result: Expression | None = None
            for index, limb_domain in limbs:
                part = Column("limb", column.type)
                totals.pipeline.define_as(part, Value(totals.word(index), limb_domain))
                shifted = result and Call(Op.MULTIPLY, (result, base), column.type)
                result = Call(Op.ADD, (shifted, part), column.type) if shifted else part
            assert result is not None
            return totals.pipeline.value(result)

        return read

    def _extreme(self, column: Column, reduction: Reduction, value: Value, counted: str) -> Reader:
        writer, value = self._writer, ordered(self._writer, value)
        domain = replace(value.domain, type=column.type, nullable=False)
        as_word = max_word if reduction is Reduction.MAX else min_word
        if domain.wide:
            return self._wide_extreme(column, as_word, value, counted)
        number = writer.call(float_key, value.code) if domain.floating else f"np.int64({value.code})"
        index = self._accumulate(GREATEST, writer.call(as_word, number), counted, column.name)

        def read(totals: Totals) -> Value:
            result = _let(totals, column, as_word, totals.word(index), domain)
            return _let(totals, column, float_from_key, result.code, domain) if domain.floating else result

        return read

    def _wide_extreme(
        self, column: Column, as_word: Callable[[int], int], value: Value, counted: str
    ) -> Reader:
        writer, number = self._writer, len(self.leading)
        self.leading.append(writer.argument(f"{column.name}_leading", None))
        high = writer.call(choose, counted, writer.call(as_word, f"{value.code}[1]"), 0)
        leading = writer.fresh(f"{column.name}_leads")
        writer.do(f"{leading} = {writer.call(leads, self.leading[-1], self._slot, high)}")
        flip = "" if as_word is max_word else "~"  # the low word is unsigned already
        index = self._accumulate(GREATEST, f"{flip}{value.code}[0]", both(counted, leading), column.name)

        def read(totals: Totals) -> Value:
            reader = totals.pipeline.writer
            pair = f"({flip}{totals.word(index)}, {reader.call(as_word, totals.leading_word(number))})"
            return Value(
                reader.let(column.name, pair), replace(value.domain, type=column.type, nullable=False)
            )

        return read


def _let(
    totals: Totals, column: Column, function: Callable[..., Any], argument: str, domain: Domain
) -> Value:
    writer = totals.pipeline.writer
    return Value(writer.let(column.name, writer.call(function, argument)), domain)
