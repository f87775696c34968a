"""Limits on a query's size. They keep every later pass quick, and within Python's stack."""

from smalti.engine.plan.expressions import Call, Column, Expression
from smalti.engine.sql.refusal import Refusal
from smalti.errors import UnsupportedError

MAX_CHARACTERS = 250_000
MAX_NESTING = 30
MAX_TABLES = 100
MAX_EXPRESSION_DEPTH = 128
MAX_TERMS = 50_000
MAX_PLAN_DEPTH = 150
MAX_PLAN_STEPS = 5_000


def too_large(excess: str) -> Refusal:
    return Refusal(UnsupportedError, f"the query is too large: {excess}", None)


def check(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise too_large(f"more than {limit:,} {unit}")


def check_terms(terms: int, depth: int) -> None:
    check(terms, MAX_TERMS, "terms once its expressions are written out")
    check(depth, MAX_EXPRESSION_DEPTH, "levels in one expression")


class ExpressionSizes:
    """Measures expressions as the trees that later passes walk, without walking repeated parts again."""

    def __init__(self) -> None:
        self._total = 0
        # Keyed by identity, since hashing an expression walks it. Holding it keeps its id its own.
        self._known: dict[int, tuple[Expression, int, int]] = {}

    def measure(self, expression: Expression) -> tuple[int, int]:
        """An expression's terms and depth."""
        if known := self._known.get(id(expression)):
            return known[1:]
        if not isinstance(expression, Call):
            return 1, 1
        terms = depth = 1
        for argument in expression.arguments:
            argument_terms, argument_depth = self.measure(argument)
            terms += argument_terms
            depth = max(depth, argument_depth + 1)
        check_terms(terms, depth)
        self._known[id(expression)] = expression, terms, depth
        return terms, depth

    def count(self, expression: Expression) -> None:
        """Add a whole expression to the query's total."""
        self._total += self.measure(expression)[0]
        check_terms(self._total, 0)

    def define(self, column: Column, expression: Expression) -> None:
        """Let a column weigh as much as the expression that may be put in its place."""
        self._known[id(column)] = column, *self.measure(expression)
