"""Whole queries: WITH, set operations and VALUES."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
from sqlglot import exp

from smalti.engine.plan.expressions import Column, Expression, Literal, Op, all_of, condition
from smalti.engine.plan.nodes import Join, JoinKind, Node, OneRow, Query, Scan, UnionAll
from smalti.engine.sql.binder import Binder
from smalti.engine.sql.coercion import common_type, convert, meeting_type
from smalti.engine.sql.context import Context
from smalti.engine.sql.from_clause import column_names, materialized
from smalti.engine.sql.literals import NULL
from smalti.engine.sql.names import name_of
from smalti.engine.sql.ordering import ORDERING_PARTS, ordered, sort_keys
from smalti.engine.sql.refusal import invalid, located, refuse_other_parts, shorten, unsupported
from smalti.engine.sql.scope import Field, Scope
from smalti.engine.sql.select import bind_select, distinct
from smalti.engine.storage.source import ArrowSource
from smalti.engine.storage.table import Table
from smalti.engine.types import HUGEINT, INTEGER, TEXT, Kind, SqlType

_AROUND_A_QUERY = ("with_", *ORDERING_PARTS)
_SET_PARTS = ("this", "expression", "distinct")


def bind_query(node: exp.Expr, context: Context) -> Query:
    with located(node):
        if clause := node.args.get("with_"):
            context = _with_ctes(clause, context)
        if isinstance(node, exp.Select):
            return bind_select(node, context)
        return _with_ordering(_bind_body(node, context), node, context)


def _bind_body(node: exp.Expr, context: Context) -> Query:
    # In FROM, an alias and joins hang on the node too. They are the FROM clause's to bind.
    in_from = isinstance(node.parent, exp.From | exp.Join | exp.Lateral | exp.Subquery)
    around = (*_AROUND_A_QUERY, "alias", "joins") if in_from else _AROUND_A_QUERY
    match node:
        case exp.Subquery():
            refuse_other_parts(node, ("this", *around))
            if not isinstance(node.this, exp.Select) and node.this.args.get("joins"):
                raise invalid("JOIN needs a FROM clause")
            return bind_query(node.this, context)
        case exp.Values():
            refuse_other_parts(node, ("expressions", *around))
            return _values(node, context)
        case exp.SetOperation():
            refuse_other_parts(node, (*_SET_PARTS, *_AROUND_A_QUERY))
            return (
                _union(node, context) if isinstance(node, exp.Union) else _intersect_or_except(node, context)
            )
    raise unsupported(f"{shorten(node.sql('duckdb'))} as a query", node)


def _with_ctes(clause: exp.With, context: Context) -> Context:
    refuse_other_parts(clause, ("expressions",))
    own: set[str] = set()
    for cte in clause.expressions:
        refuse_other_parts(cte, ("this", "alias", "materialized"))
        name = cte.alias.casefold()
        if name in own:
            raise invalid(f'WITH defines "{cte.alias}" twice', cte)
        own.add(name)
        query = materialized(bind_query(cte.this, context))
        names = column_names([label for label, _ in query.outputs], cte.args["alias"])
        outputs = tuple(zip(names, _values_of(query), strict=True))
        context = replace(context, ctes={**context.ctes, name: Query(query.root, outputs)})
    return context


def _with_ordering(query: Query, node: exp.Expr, context: Context) -> Query:
    """ORDER BY and LIMIT after a query that is not a plain SELECT, where only its outputs can be seen."""
    by_name = {name.casefold(): value for name, value in reversed(query.outputs)}
    binder = Binder(context, Scope([Field("", name, value) for name, value in by_name.items()]), "ORDER BY")

    def sort_value(item: exp.Expr) -> Expression:
        name = item.name if isinstance(item, exp.Column) else name_of(item)
        return by_name.get(name.casefold()) or binder.bind(item)

    keys = sort_keys(node, query.outputs, sort_value)
    rows, values = context.statement.subqueries.attach(query.root, [key.expression for key in keys])
    keys = [replace(key, expression=value) for key, value in zip(keys, values, strict=True)]
    return Query(ordered(rows, keys, node, context), query.outputs)


def _values_of(query: Query) -> list[Expression]:
    return [value for _, value in query.outputs]


def _named_like(model: Query, rows: Node, values: Sequence[Expression]) -> Query:
    return Query(rows, tuple((name, value) for (name, _), value in zip(model.outputs, values, strict=True)))


def _column_type(values: Sequence[Expression]) -> SqlType:
    """The type of one column of a set operation. Types that have nothing in common meet as text."""
    met = None
    for value in values:
        if value is not NULL:
            met = value.type if met is None else common_type(met, value.type) or TEXT
    return met or INTEGER


def _of_equal_types(queries: Sequence[Query], word: str) -> list[tuple[Expression, ...]]:
    widths = sorted({len(query.outputs) for query in queries})
    if len(widths) > 1:
        raise invalid(f"the sides of {word} have {widths[0]} and {widths[-1]} columns")
    rows = [_values_of(query) for query in queries]
    types = [_column_type(column) for column in zip(*rows, strict=True)]
    return [tuple(map(convert, row, types)) for row in rows]


def _union(node: exp.Union, context: Context) -> Query:
    # A chain of unions leans left. It is one step, and a loop keeps long ones off the stack.
    sides, left = [node.expression], node.this
    while isinstance(left, exp.Union) and _continues(left, node):
        sides.append(left.expression)
        left = left.this
    queries = [bind_query(side, context) for side in (left, *reversed(sides))]
    converted = _of_equal_types(queries, "UNION")
    columns = tuple(
        Column(name, value.type) for (name, _), value in zip(queries[0].outputs, converted[0], strict=True)
    )
    rows = UnionAll(tuple(zip((query.root for query in queries), converted, strict=True)), columns)
    if node.args.get("distinct"):
        return _named_like(queries[0], *distinct(rows, columns))
    return _named_like(queries[0], rows, columns)


def _continues(inner: exp.Union, outer: exp.Union) -> bool:
    plain = not any(part for key, part in inner.args.items() if key not in _SET_PARTS)
    return plain and bool(outer.args.get("distinct") or not inner.args.get("distinct"))


def _intersect_or_except(node: exp.SetOperation, context: Context) -> Query:
    word = node.key.upper()
    if not node.args.get("distinct"):
        raise unsupported(f"{word} ALL", node.expression)
    left, right = bind_query(node.this, context), bind_query(node.expression, context)
    left_values, right_values = _of_equal_types([left, right], word)
    rows, values = distinct(left.root, left_values)
    same = all_of(condition(Op.SAME, *pair) for pair in zip(values, right_values, strict=True))
    kind = JoinKind.SEMI if isinstance(node, exp.Intersect) else JoinKind.ANTI
    return _named_like(left, Join(kind, rows, right.root, same), values)


def _values(node: exp.Values, context: Context) -> Query:
    binder = Binder(context, Scope(), "VALUES")
    rows = [[binder.bind(item) for item in row.expressions] for row in node.expressions]
    if len({len(row) for row in rows}) != 1 or not rows[0]:
        raise invalid("every row of VALUES needs the same number of values, and at least one")
    types = [meeting_type(column) for column in zip(*rows, strict=True)]
    rows = [list(map(convert, row, types)) for row in rows]
    columns = tuple(Column(f"col{position}", sql_type) for position, sql_type in enumerate(types))
    outputs = tuple((column.name, column) for column in columns)

    constants = [
        [value.value for value in column if isinstance(value, Literal)] for column in zip(*rows, strict=True)
    ]
    if len(rows) > 1 and HUGEINT not in types and all(len(column) == len(rows) for column in constants):
        arrays = {
            column.name: _array(values, column.type)
            for column, values in zip(columns, constants, strict=True)
        }
        return Query(Scan(Table("values", ArrowSource(pa.table(arrays))), columns), outputs)
    branches = (context.statement.subqueries.attach(OneRow(), row) for row in rows)
    return Query(UnionAll(tuple((branch, tuple(row)) for branch, row in branches), columns), outputs)


def _array(values: Sequence[object], sql_type: SqlType) -> pa.Array:
    if sql_type.kind is Kind.DECIMAL:
        values = [None if value is None else Decimal(f"{value}e-{sql_type.scale}") for value in values]
    elif sql_type.kind is Kind.BOOLEAN:
        values = [None if value is None else bool(value) for value in values]
    return pa.array(values, sql_type.to_arrow())
