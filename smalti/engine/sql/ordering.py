"""ORDER BY, LIMIT and OFFSET, and how ORDER BY and GROUP BY point at select items."""

from collections.abc import Callable, Sequence

from sqlglot import exp

from smalti.engine.plan.expressions import Expression, Literal
from smalti.engine.plan.nodes import Node, Sort, SortKey
from smalti.engine.sql.binder import Binder
from smalti.engine.sql.context import Context
from smalti.engine.sql.literals import NULL, integer_value
from smalti.engine.sql.refusal import invalid, refuse_other_parts, unsupported
from smalti.engine.sql.scope import Scope

Outputs = Sequence[tuple[str, Expression]]

ORDERING_PARTS = ("order", "limit", "offset")
_MOST_ROWS = 2**62


def without_parentheses(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def output_at(node: exp.Expr, outputs: Outputs) -> Expression | None:
    """The select item that a whole number stands for."""
    if not (node.is_int and isinstance(node, exp.Literal | exp.Neg)):
        return None
    position = int(node.to_py())
    if not 1 <= position <= len(outputs):
        raise invalid(f"position {position} is not in the select list, which has {len(outputs)}", node)
    return outputs[position - 1][1]


def bare_name(node: exp.Expr) -> str | None:
    """The casefolded name of a column that has no table before it."""
    return node.name.casefold() if isinstance(node, exp.Column) and not node.table else None


def sort_keys(query: exp.Expr, outputs: Outputs, bind: Callable[[exp.Expr], Expression]) -> list[SortKey]:
    clause = query.args.get("order")
    if clause is None:
        return []
    refuse_other_parts(clause, ("expressions",))
    keys = []
    for item in clause.expressions:
        refuse_other_parts(item, ("this", "desc", "nulls_first"))
        node = without_parentheses(item.this)
        if isinstance(node, exp.Var) and node.name.upper() == "ALL":
            values = [value for _, value in outputs]
        elif (value := output_at(node, outputs)) is not None:
            values = [value]
        elif isinstance(node, exp.Literal | exp.Placeholder):
            raise invalid("ORDER BY a constant has no effect: name a column or give its position", node)
        else:
            values = [bind(node)]
        keys += [SortKey(value, bool(item.args.get("desc")), item.args["nulls_first"]) for value in values]
    return keys


def ordered(rows: Node, keys: Sequence[SortKey], query: exp.Expr, context: Context) -> Node:
    """The rows, sorted by the keys and cut by the query's LIMIT and OFFSET."""
    limit, offset = (_row_count(query.args.get(part), context) for part in ("limit", "offset"))
    varying = tuple(key for key in keys if not isinstance(key.expression, Literal))
    return Sort(rows, varying, limit, offset or 0) if varying or offset or limit is not None else rows


def _row_count(clause: exp.Expr | None, context: Context) -> int | None:
    if clause is None:
        return None
    refuse_other_parts(clause, ("expression", "count", "direction", "limit_options"))
    if options := clause.args.get("limit_options"):
        refuse_other_parts(options, ("rows",))
    node = clause.args.get("count") or clause.expression
    if node is None:  # FETCH FIRST ROW ONLY
        return 1
    word = clause.key.upper()
    value = NULL if isinstance(node, exp.Var) else Binder(context, Scope(), word).bind(node)
    if value is NULL:
        return None
    count = integer_value(value)
    if count is None:
        raise unsupported(f"a {word} that is not an integer constant or parameter", node)
    if count < 0:
        raise invalid(f"{word} cannot be negative", node)
    return min(count, _MOST_ROWS)
