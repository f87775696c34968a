"""Tables, derived tables and joins."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from sqlglot import exp

from smalti.engine.plan.expressions import TRUE, Column, Expression, Op, all_of, columns_in, substitute
from smalti.engine.plan.nodes import Compute, Join, JoinKind, Node, OneRow, Query, Scan, columns_of
from smalti.engine.sql import limits
from smalti.engine.sql.binder import Binder
from smalti.engine.sql.coercion import choose
from smalti.engine.sql.comparisons import compare
from smalti.engine.sql.context import Context
from smalti.engine.sql.decorrelate import decorrelate
from smalti.engine.sql.literals import NULL
from smalti.engine.sql.names import unique_names
from smalti.engine.sql.plans import dependent_nodes, reader
from smalti.engine.sql.refusal import (
    invalid,
    located,
    refuse_other_parts,
    shorten,
    suggestion,
    unsupported,
)
from smalti.engine.sql.scope import UNREADABLE, Field, Scope
from smalti.engine.sql.subqueries import Subqueries
from smalti.engine.types import SqlType, from_arrow

if TYPE_CHECKING:
    from smalti.engine.storage.table import Table

_KINDS = {
    "": JoinKind.INNER,
    "INNER": JoinKind.INNER,
    "CROSS": JoinKind.INNER,
    "LEFT": JoinKind.LEFT,
    "RIGHT": JoinKind.LEFT,
    "FULL": JoinKind.FULL,
    "SEMI": JoinKind.SEMI,
    "ANTI": JoinKind.ANTI,
    "LEFT SEMI": JoinKind.SEMI,
    "LEFT ANTI": JoinKind.ANTI,
}

# Each table's columns as SQL names them, as Arrow does, and their types. Arrow schemas are slow to read.
_layouts: "WeakKeyDictionary[Table, list[tuple[str, str, SqlType]]]" = WeakKeyDictionary()


class Relation(NamedTuple):
    rows: Node
    fields: list[Field]


def bind_from(select: exp.Select, context: Context) -> Relation:
    clause = select.args.get("from_")
    joins = select.args.get("joins") or []
    if clause is None:
        if joins:
            raise invalid("JOIN needs a FROM clause", joins[0])
        return Relation(OneRow(), [])
    # A comma binds less tightly than JOIN.
    groups: list[tuple[exp.Expr, list[exp.Join]]] = [(clause.this, [])]
    for join in joins:
        if join.meta.get("comma"):
            refuse_other_parts(join, ("this",))
            groups.append((join.this, []))
        else:
            groups[-1][1].append(join)
    left = _joined(*groups[0], context)
    for first, group in groups[1:]:
        right = _joined(first, group, _beside(left, context))
        left_rows, right_rows, predicates = _side_by_side(left, right)
        left = Relation(
            Join(JoinKind.INNER, left_rows, right_rows, all_of(predicates)), left.fields + right.fields
        )
    return left


def materialized(query: Query) -> Query:
    """The query with a column of its own for each output, which an outer join can then make NULL."""
    own = set(columns_of(query.root))
    definitions, outputs = [], []
    for name, value in query.outputs:
        if value is not NULL and not (isinstance(value, Column) and value in own):
            definitions.append((Column(name, value.type), value))
            value = definitions[-1][0]
        outputs.append((name, value))
    return Query(Compute(query.root, tuple(definitions)) if definitions else query.root, tuple(outputs))


def column_names(names: Sequence[str], alias: exp.TableAlias | None) -> list[str]:
    """Column names after an alias such as `t(a, b)`."""
    given = [column.name for column in alias.columns] if alias else []
    if len(given) > len(names):
        raise invalid(f"{len(given)} column names are given for {len(names)} columns", alias)
    return unique_names([*given, *names[len(given) :]])


def _beside(left: Relation, context: Context) -> Context:
    """The context of a FROM item, which may read the items before it."""
    return Context(context.statement, context.ctes, Binder(context, Scope(left.fields), "FROM"))


def _side_by_side(left: Relation, right: Relation) -> tuple[Node, Node, list[Expression]]:
    return (left.rows, right.rows, []) if isinstance(right.rows, Scan) else decorrelate(left.rows, right.rows)


def _joined(first: exp.Expr, joins: Sequence[exp.Join], context: Context) -> Relation:
    relation = _item(first, context)
    for join in (*(first.args.get("joins") or ()), *joins):
        with located(join):
            relation = _join(relation, join, context)
    return relation


def _item(node: exp.Expr, context: Context) -> Relation:
    alias = node.args.get("alias")
    match node:
        case exp.Table(this=exp.Values()):  # how sqlglot gives VALUES that start a join in parentheses
            relation = _item(node.this, context)
        case exp.Table():
            relation = _table(node, context)
        case exp.Lateral(this=exp.Subquery()):
            refuse_other_parts(node, ("this", "alias"))
            relation = _item(node.this, context)
        case exp.Subquery() if _holds_tables(node.this):
            refuse_other_parts(node, ("this", "alias", "joins"))
            relation = _joined(node.this, (), context)
        case exp.Subquery() | exp.Values():
            query = materialized(context.query(node))
            names = column_names([name for name, _ in query.outputs], alias)
            outputs = zip(names, query.outputs, strict=True)
            fields = [Field("unnamed_subquery", name, value) for name, (_, value) in outputs]
            relation = Relation(query.root, fields)
        case _:
            raise unsupported(f"{shorten(node.sql('duckdb'))} in FROM", node)
    if alias is None:
        return relation
    fields = [field for field in relation.fields if not field.merged]
    names = column_names([field.name for field in fields], alias)
    renamed = zip(names, fields, strict=True)
    return Relation(relation.rows, [Field(alias.name, name, field.value) for name, field in renamed])


def _holds_tables(node: exp.Expr) -> bool:
    """Whether parentheses in FROM hold a join, as opposed to a query."""
    if isinstance(node, exp.Subquery | exp.Values) and (node.args.get("joins") or node.args.get("alias")):
        return True
    return _holds_tables(node.this) if isinstance(node, exp.Subquery) else isinstance(node, exp.Table)


def _table(node: exp.Table, context: Context) -> Relation:
    if not isinstance(node.this, exp.Identifier):
        raise unsupported(f"{shorten(node.this.sql('duckdb'))} in FROM", node)
    refuse_other_parts(node, ("this", "alias", "joins"))
    statement, name = context.statement, node.name
    statement.tables_read += 1
    limits.check(statement.tables_read, limits.MAX_TABLES, "table references")
    if cte := context.ctes.get(name.casefold()):
        rows, renaming = reader(cte.root, columns_in(*(value for _, value in cte.outputs)))
        return Relation(
            rows, [Field(name, label, substitute(value, renaming)) for label, value in cte.outputs]
        )
    table = statement.tables.get(name.casefold())
    if table is None:
        known = [*(table.name for table in statement.tables.values()), *context.ctes]
        raise invalid(f'unknown table "{name}"{suggestion(name, known)}', node)
    if table not in _layouts:
        labels = zip(unique_names(table.schema.names), table.schema, strict=True)
        _layouts[table] = [(label, own.name, from_arrow(own.type) or UNREADABLE) for label, own in labels]
    layout = _layouts[table]
    columns = tuple(Column(stored, sql_type) for _, stored, sql_type in layout)
    fields = [Field(name, label, column) for (label, _, _), column in zip(layout, columns, strict=True)]
    return Relation(Scan(table, columns), fields)


def _join(left: Relation, node: exp.Join, context: Context) -> Relation:
    refuse_other_parts(node, ("this", "on", "using", "side", "kind", "method"))
    words = f"{node.side} {node.kind}".removesuffix("OUTER" if node.side else "").strip()
    if words not in _KINDS or node.method not in ("", "NATURAL"):
        raise unsupported(" ".join(f"{node.method} {words} JOIN".split()), node)
    kind = _KINDS[words]
    right = _joined(node.this, (), _beside(left, context))
    if words in ("RIGHT", "FULL") and dependent_nodes(right.rows, set(columns_of(left.rows))):
        raise invalid(f"the right side of a {words} JOIN cannot read the left side")
    left_rows, right_rows, predicates = _side_by_side(left, right)

    fields = left.fields + right.fields
    if on := node.args.get("on"):
        predicates.append(Binder(context, Scope(fields), "a JOIN condition").predicate(on))
    if names := _common_names(left, right, node):
        fields, equalities = _merge(left, right, names, words)
        predicates += equalities
    if kind in (JoinKind.SEMI, JoinKind.ANTI):
        fields = left.fields
    if words == "RIGHT":
        left_rows, right_rows = right_rows, left_rows
    joined = Join(kind, left_rows, right_rows, all_of(predicates))
    return Relation(_with_subqueries(joined, context.statement.subqueries), fields)


def _with_subqueries(join: Join, subqueries: Subqueries) -> Node:
    """A join whose condition may hold subqueries. Each goes to the side that it reads."""
    pending = subqueries.used_in(join.condition)
    if pending and join.kind is JoinKind.INNER:
        return subqueries.filter(replace(join, condition=TRUE), join.condition)
    for column in pending:
        read = subqueries.columns_behind(column)
        if read.isdisjoint(columns_of(join.left)):
            rows, [value] = subqueries.attach(join.right, [column])
            join = replace(join, right=rows)
        elif read.isdisjoint(columns_of(join.right)):
            rows, [value] = subqueries.attach(join.left, [column])
            join = replace(join, left=rows)
        else:
            raise unsupported("a subquery that reads both sides of an outer, semi or anti join in its ON")
        join = replace(join, condition=substitute(join.condition, {column: value}))
    return join


def _common_names(left: Relation, right: Relation, node: exp.Join) -> list[str]:
    if not node.method:
        return list({name.name.casefold(): name.name for name in node.args.get("using") or ()}.values())
    right_names = {field.name.casefold() for field in right.fields}
    names = [field.name for field in Scope(left.fields).star() if field.name.casefold() in right_names]
    if not names:
        raise invalid("the sides of NATURAL JOIN have no column name in common")
    return names


def _merge(
    left: Relation, right: Relation, names: Sequence[str], words: str
) -> tuple[list[Field], list[Expression]]:
    """The fields and the condition of a join USING some columns."""
    replacements: dict[int, list[Field]] = {}  # by identity, since two fields may be equal
    equalities: list[Expression] = []
    for name in names:
        first, second = _using(left, name, "left"), _using(right, name, "right")
        equalities.append(compare(Op.EQUAL, first.value, second.value))
        value = second.value if words == "RIGHT" else first.value
        if words == "FULL":
            value = choose(Op.COALESCE, first.value, second.value)
        replacements[id(first)] = [Field("", first.name, value), first._replace(merged=True)]
        replacements[id(second)] = [second._replace(merged=True)]
    fields = [new for old in left.fields + right.fields for new in replacements.get(id(old), [old])]
    return fields, equalities


def _using(side: Relation, name: str, which: str) -> Field:
    found = Scope(side.fields).find(name)
    if found is None:
        advice = suggestion(name, (field.name for field in side.fields))
        raise invalid(f'the {which} side of the join has no column "{name}"{advice}')
    return found
