"""Turns typed expressions into straight-line kernel code."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from smalti.engine.codegen.scalar import arithmetic, casts, comparisons, floating, logic, moments, text
from smalti.engine.codegen.scalar.values import (
    NEVER,
    all_true,
    any_true,
    boolean,
    constant,
    flag,
    literal_of,
    negated,
    valid_where,
    with_validity,
)
from smalti.engine.codegen.scalar.views import View
from smalti.engine.codegen.value import ALWAYS, Value
from smalti.engine.codegen.writer import KernelWriter
from smalti.engine.plan.expressions import (
    Call,
    Column,
    Expression,
    Literal,
    Op,
    columns_in,
    condition,
    operands,
    walk,
)
from smalti.engine.types import Kind

# A rule is `f(writer, call, *values)`, for an operation that is NULL when an argument is. It sees no NULLs.
_EXACT_RULES = arithmetic.RULES | casts.RULES | moments.RULES
_FLOAT_RULES = floating.RULES | casts.RULES
_COMPARISONS = {*comparisons.OPERATORS, Op.SAME}
_FALLIBLE = {*arithmetic.RULES, Op.CAST, Op.REQUIRE, Op.ADD_MONTHS, Op.LIKE, Op.LPAD, Op.RPAD}


class NeedsHost(Exception):
    """A kernel cannot compute this call. Run `evaluate_on_host`, and lower again with it in `computed`."""

    def __init__(self, call: Call) -> None:
        super().__init__(call.op)
        self.call = call


class Lowering:
    """Writes the code for expressions over one row, each of them once."""

    def __init__(
        self,
        writer: KernelWriter,
        read: Callable[[Column], Value],
        computed: Mapping[Call, Column] | None = None,
    ) -> None:
        self.writer = writer
        self.read = read
        self.computed = {} if computed is None else computed
        self._known: dict[Expression, Value] = {}
        self._skips: list[Expression] = []
        self._masked_reads = 0

    def value(self, expression: Expression) -> Value:
        if isinstance(expression, Literal):  # not shared, or the source would depend on which ones are equal
            return constant(self.writer, expression.value, expression.type)
        value = self._known.get(expression)
        if value is None:
            lines, masked_reads = self.writer.section.lines, self._masked_reads
            start = len(lines)
            value = self._column(expression) if isinstance(expression, Column) else self._call(expression)
            only_for_guarded_rows = self.writer.is_guarded and (
                masked_reads != self._masked_reads or _has_effects(lines[start:])
            )
            if not only_for_guarded_rows:
                self._known[expression] = value
        return value

    def holds(self, predicate: Expression) -> str:
        """Code that is true only where the predicate is TRUE."""
        conditions = []
        with ExitStack() as guards:
            for term in operands(Op.AND, predicate):
                conditions.append(logic.is_true(self.writer, self.value(term)))
                # The same predicate as for the value of an AND, so that both ask the host for the same calls.
                guards.enter_context(self.skipping(condition(Op.NOT, term), conditions[-1]))
        return all_true(self.writer, "holds", *conditions)

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Forget afterwards what was computed in here, as the variables of a nested block must be."""
        known = dict(self._known)
        try:
            yield
        finally:
            self._known = known

    @contextmanager
    def skipping(self, predicate: Expression, others: str) -> Iterator[None]:
        """In here, only rows that meet the code `others` may fail; the predicate is not TRUE in them."""
        self._skips.append(predicate)
        try:
            with self.writer.guarded(others):
                yield
        finally:
            self._skips.pop()

    def operand(self, expression: Expression) -> Value | View:
        """Like `value`, for a consumer that can also read text in place."""
        if isinstance(expression, Call) and expression.op in text.VIEWS and expression not in self.computed:
            return self._known.get(expression) or text.view_or_value(self, expression)
        return self.value(expression)

    def from_host(self, call: Call) -> Value:
        """The result of a call that only the host can compute, for all rows at once."""
        arguments = [self._masked(each) if _may_fail(each) else each for each in call.arguments]
        if call.op in (Op.LPAD, Op.RPAD):
            arguments[0] = self._masked(call.arguments[0])
        masked = replace(call, arguments=tuple(arguments))
        if masked not in self.computed:
            raise NeedsHost(masked)
        self._masked_reads += masked != call
        return self.value(self.computed[masked])

    def _masked(self, argument: Expression) -> Expression:
        """The argument, but NULL in the rows being skipped, where it must cause no failure."""
        branches = [part for skip in self._skips for part in (skip, Literal(None, argument.type))]
        return Call(Op.CASE, (*branches, argument), argument.type) if branches else argument

    def _column(self, column: Column) -> Value:
        skips, self._skips = self._skips, []  # a column has its value in every row
        try:
            value = self.read(column)
        finally:
            self._skips = skips
        code, valid = self.writer.let(column.name, value.code), self.writer.let("valid", value.valid)
        return Value(code, value.domain, valid)

    def _call(self, call: Call) -> Value:
        if call in self.computed:
            return self.value(self.computed[call])
        if call.op in logic.FORMS:
            return logic.FORMS[call.op](self, call)
        if call.op in _COMPARISONS:
            return self._comparison(call)
        if call.op is Op.IN:
            return self._membership(call)
        if call.op not in moments.RULES and Kind.TEXT in (call.type.kind, call.arguments[0].type.kind):
            return text.function(self, call)
        values = [self.value(argument) for argument in call.arguments]
        valid = all_true(self.writer, "valid", *(value.valid for value in values))
        if valid == NEVER:
            return constant(self.writer, None, call.type)
        rule = (_FLOAT_RULES if values[0].domain.floating else _EXACT_RULES)[call.op]
        present = [with_validity(value, ALWAYS) for value in values]
        with self.writer.guarded(valid):
            return valid_where(self.writer, rule(self.writer, call, *present), valid)

    def _comparison(self, call: Call) -> Value:
        writer, op = self.writer, Op.EQUAL if call.op is Op.SAME else call.op
        a, b = map(self.operand, call.arguments)
        if isinstance(a, View) or isinstance(b, View) or a.domain.type.kind is Kind.TEXT:
            result = text.compare(writer, op, a, b)
        else:
            result = comparisons.compare(writer, op, a, b)
        if call.op is not Op.SAME:
            return valid_where(writer, result, a.valid, b.valid)
        equal = all_true(writer, "equal", flag(result), a.valid, b.valid)
        both_null = all_true(writer, "both_null", negated(writer, a.valid), negated(writer, b.valid))
        return boolean(writer, "same", any_true(writer, "same", equal, both_null))

    def _membership(self, call: Call) -> Value:
        value, members = self.operand(call.arguments[0]), comparisons.members_of(call)
        if isinstance(value, View) or value.domain.type.kind is Kind.TEXT:
            result = text.is_member(self.writer, value, members)
        else:
            result = comparisons.is_member(self.writer, value, members)
        return valid_where(self.writer, result, value.valid)


def _may_fail(expression: Expression) -> bool:
    return any(isinstance(part, Call) and part.op in _FALLIBLE for part in walk(expression))


def _has_effects(lines: list[tuple[int, str, tuple[str, ...]]]) -> bool:
    """Whether any line is more than an assignment, as a check for failure is."""
    return any(not defined for _, _, defined in lines)


def fold(expression: Expression) -> Literal | None:
    """The literal that an expression equals. None if it reads a column, may fail or needs a kernel."""
    if isinstance(expression, Literal):
        return expression
    if columns_in(expression):
        return None
    writer = KernelWriter()
    try:
        literal = literal_of(Lowering(writer, _no_columns).value(expression))
    except NeedsHost:
        return None
    return (
        None
        if literal is None or _has_effects(writer.section.lines)
        else replace(literal, type=expression.type)
    )


def _no_columns(column: Column) -> Value:
    raise AssertionError(column)
