"""What the parts of a query share while it is bound."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlglot import exp

from smalti.engine.plan.expressions import Expression, Literal
from smalti.engine.plan.nodes import Query
from smalti.engine.sql.limits import ExpressionSizes
from smalti.engine.sql.subqueries import Subqueries

if TYPE_CHECKING:
    from smalti.engine.sql.binder import Binder
    from smalti.engine.storage.table import Table


@dataclass(frozen=True, eq=False)
class Term:
    """One of the conditions that AND joins in a WHERE or an ON."""

    binder: Binder
    node: exp.Expr
    bound: Expression


class Statement:
    """The state of one call of `bind`."""

    def __init__(
        self,
        tables: Mapping[str, Table],
        parameters: Mapping[str, Literal],
        bind_query: Callable[[exp.Expr, Context], Query],
    ) -> None:
        self.tables = tables
        self.parameters = parameters
        self.bind_query = bind_query  # handed down, since queries hold expressions and expressions queries
        self.sizes = ExpressionSizes()
        self.subqueries = Subqueries(self.sizes)
        self.terms: list[Term] = []
        self.tables_read = 0
        self.terms_bound = 0
        self.depth = 0


@dataclass(frozen=True)
class Context:
    """What a query can see around it."""

    statement: Statement
    ctes: Mapping[str, Query] = field(default_factory=dict)
    outer: Binder | None = None  # the clause that holds this query, if it is a subquery

    def query(self, node: exp.Expr) -> Query:
        return self.statement.bind_query(node, self)
