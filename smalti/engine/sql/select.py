"""One SELECT, clause by clause."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from smalti.engine.plan.expressions import TRUE, Column, Expression
from smalti.engine.plan.nodes import Aggregate, Measure, Node, Query, Reduction, SortKey
from smalti.engine.sql.aggregation import Aggregation, key_column
from smalti.engine.sql.binder import Binder
from smalti.engine.sql.context import Context
from smalti.engine.sql.from_clause import bind_from
from smalti.engine.sql.names import name_of
from smalti.engine.sql.ordering import (
    ORDERING_PARTS,
    bare_name,
    ordered,
    output_at,
    sort_keys,
    without_parentheses,
)
from smalti.engine.sql.refusal import invalid, located, refuse_other_parts, suggestion
from smalti.engine.sql.scope import Scope

_PARTS = ("with_", "expressions", "distinct", "from_", "joins", "where", "group", "having", *ORDERING_PARTS)


def bind_select(node: exp.Select, context: Context) -> Query:
    refuse_other_parts(node, _PARTS)
    if not node.expressions:
        raise invalid("SELECT needs at least one column", node)
    subqueries = context.statement.subqueries
    rows, fields = bind_from(node, context)
    groups = Aggregation(rows, subqueries)
    select = _SelectList(node, Binder(context, Scope(fields), "SELECT", aggregation=groups))

    if where := node.args.get("where"):
        rows = subqueries.filter(rows, select.binder("WHERE", aggregates=False).predicate(where.this))
    group, having = node.args.get("group"), node.args.get("having")
    if group:
        _add_keys(group, select, groups)
    kept = select.binder("HAVING").predicate(having.this) if having else TRUE
    keys = sort_keys(node, select.outputs, select.sort_value)

    values = [value for _, value in select.outputs] + [key.expression for key in keys]
    if groups.keys or groups.measures or having or (group and not group.args.get("all")):
        kept, *values = map(groups.over_groups, [kept, *values])
        rows = subqueries.filter(groups.build(rows), kept)
    rows, values = subqueries.attach(rows, values)
    if clause := node.args.get("distinct"):
        refuse_other_parts(clause, ())
        rows, values = distinct(rows, values[: len(select.outputs)], values[len(select.outputs) :])

    remaining = iter(values)
    outputs = tuple((name, next(remaining)) for name, _ in select.outputs)
    keys = [SortKey(next(remaining), key.descending, key.nulls_first) for key in keys]
    return Query(ordered(rows, keys, node, context), outputs)


def distinct(
    rows: Node, values: Sequence[Expression], sort_values: Sequence[Expression] = ()
) -> tuple[Node, list[Expression]]:
    """One row for each combination of the values. A sort value that is not among them takes its least."""
    keys = {value: key_column(value) for value in values}
    least = {value: Column("least", value.type) for value in sort_values if value not in keys}
    measures = tuple((column, Measure(Reduction.MIN, value)) for value, column in least.items())
    columns = keys | least
    node = Aggregate(rows, tuple((column, value) for value, column in keys.items()), measures)
    return node, [columns[value] for value in (*values, *sort_values)]


class _SelectList:
    """The bound items of a SELECT, which its other clauses can refer to."""

    def __init__(self, node: exp.Select, binder: Binder) -> None:
        aliases = {item.alias.casefold(): item for item in node.expressions if isinstance(item, exp.Alias)}
        self._binder = replace(binder, aliases=aliases)
        self.outputs: list[tuple[str, Expression]] = []
        self._aliased: dict[str | None, Expression] = {}
        for position, item in enumerate(node.expressions):
            with located(item):
                self._add(item, replace(self._binder, aliases_before=position))

    def _add(self, item: exp.Expr, binder: Binder) -> None:
        if isinstance(item, exp.Star):
            self.outputs += _expand(item, "", binder)
        elif isinstance(item, exp.Column) and isinstance(item.this, exp.Star):
            refuse_other_parts(item, ("this", "table"))
            self.outputs += _expand(item.this, item.table, binder)
        elif isinstance(item, exp.Alias):
            value = self._aliased[item.alias.casefold()] = binder.bind(item.this)
            self.outputs.append((item.alias, value))
        else:
            value = binder.bind(item)
            self.outputs.append((_output_name(without_parentheses(item), binder.scope), value))

    def binder(self, clause: str, aggregates: bool = True) -> Binder:
        return replace(
            self._binder, clause=clause, aggregation=self._binder.aggregation if aggregates else None
        )

    def sort_value(self, node: exp.Expr) -> Expression:
        """In ORDER BY, a bare name means a select item before it means a column."""
        name = bare_name(node)
        if name in self._aliased:
            return self._aliased[name]
        named = {value for label, value in self.outputs if label.casefold() == name}
        return named.pop() if len(named) == 1 else self.binder("ORDER BY").bind(node)

    def group_value(self, node: exp.Expr) -> Expression:
        """In GROUP BY, it is the other way round."""
        name = bare_name(node)
        if name in self._aliased and self._binder.scope.find(node.name) is None:
            return self._aliased[name]
        return output_at(node, self.outputs) or self.binder("GROUP BY", aggregates=False).bind(node)


def _output_name(item: exp.Expr, scope: Scope) -> str:
    if not isinstance(item, exp.Column):
        return name_of(item)
    found = scope.find(item.name, item.table)
    return found.name if found else item.name


def _expand(star: exp.Star, table: str, binder: Binder) -> list[tuple[str, Expression]]:
    refuse_other_parts(star, ("except_", "replace"))
    fields = binder.scope.star(table)

    def matching(name: str, owner: str = "") -> list[int]:
        found = [
            position
            for position, field in enumerate(fields)
            if field.name.casefold() == name.casefold() and owner.casefold() in ("", field.table.casefold())
        ]
        if not found:
            raise invalid(f'* has no column "{name}"{suggestion(name, (field.name for field in fields))}')
        return found

    outputs = {position: (field.name, field.value) for position, field in enumerate(fields)}
    for alias in star.args.get("replace") or ():
        outputs.update(dict.fromkeys(matching(alias.alias), (alias.alias, binder.bind(alias.this))))
    for column in star.args.get("except_") or ():
        for position in matching(column.name, column.text("table")):
            outputs.pop(position, None)
    if not outputs:
        raise invalid("EXCLUDE leaves no column")
    for _, value in outputs.values():
        binder.context.statement.sizes.count(value)
    return list(outputs.values())


def _add_keys(clause: exp.Group, select: _SelectList, groups: Aggregation) -> None:
    refuse_other_parts(clause, ("expressions", "all"))
    if bool(clause.args.get("all")) == bool(clause.expressions):
        raise invalid("GROUP BY needs either ALL or a list of columns", clause)
    if clause.args.get("all"):
        for _, value in select.outputs:
            if groups.reads_rows(value) and not groups.has_aggregate(value):
                groups.add_key(value)
    for item in clause.expressions:
        for node in item.expressions if isinstance(item, exp.Tuple) else [item]:
            with located(node):
                value = select.group_value(without_parentheses(node))
                if groups.has_aggregate(value):
                    raise invalid("an aggregate cannot be used in GROUP BY")
            groups.add_key(value)
