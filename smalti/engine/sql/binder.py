"""Syntax trees of scalar expressions to typed expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from sqlglot import exp

from smalti.engine.plan.expressions import Expression, Literal, Op
from smalti.engine.sql import arithmetic, coercion, functions, intervals, limits, literals, text
from smalti.engine.sql.aggregation import AGGREGATES, Aggregation
from smalti.engine.sql.comparisons import between, compare, connect, in_list, is_null, negation
from smalti.engine.sql.context import Context, Term
from smalti.engine.sql.refusal import (
    Refusal,
    invalid,
    located,
    refuse_other_parts,
    suggestion,
    unsupported,
    unsupported_syntax,
)
from smalti.engine.sql.scope import UNREADABLE, Field, Scope, unknown_column
from smalti.engine.sql.subqueries import Form, Subquery
from smalti.engine.types import BOOLEAN

# Each comparison as an operation, and whether its sides change places.
_COMPARISONS: dict[type[exp.Expr], tuple[Op, bool]] = {
    exp.EQ: (Op.EQUAL, False),
    exp.NEQ: (Op.NOT_EQUAL, False),
    exp.LT: (Op.LESS, False),
    exp.LTE: (Op.LESS_EQUAL, False),
    exp.GT: (Op.LESS, True),
    exp.GTE: (Op.LESS_EQUAL, True),
}
_OPPOSITES: dict[type[exp.Expr], type[exp.Expr]] = {
    exp.EQ: exp.NEQ,
    exp.NEQ: exp.EQ,
    exp.LT: exp.GTE,
    exp.LTE: exp.GT,
    exp.GT: exp.LTE,
    exp.GTE: exp.LT,
}
_OPERATORS: dict[type[exp.Expr], Callable[[Expression, Expression], Expression]] = {
    exp.Mul: arithmetic.multiply,
    exp.Div: arithmetic.divide,
    exp.IntDiv: arithmetic.quotient,
    exp.Mod: arithmetic.NUMERIC_FUNCTIONS["mod"],
    exp.Pow: arithmetic.power,
    exp.DPipe: text.join_texts,
    exp.StartsWith: text.starts_with,
    exp.RegexpLike: text.regexp_matches,
    exp.RegexpFullMatch: text.regexp_full_match,
    exp.NullSafeEQ: lambda left, right: compare(Op.SAME, left, right),
    exp.NullSafeNEQ: lambda left, right: negation(compare(Op.SAME, left, right)),
}


@dataclass(frozen=True)
class Binder:
    """Binds the expressions of one clause."""

    context: Context
    scope: Scope
    clause: str
    aliases: Mapping[str, exp.Alias] = field(default_factory=dict)  # of the select list, by casefolded name
    aliases_before: int | None = None  # a select item sees only the aliases to its left
    aggregation: Aggregation | None = None  # None where aggregates are not allowed

    def bind(self, node: exp.Expr) -> Expression:
        """One whole expression."""
        expression = self._bind(node)
        self.context.statement.sizes.count(expression)
        return expression

    def predicate(self, node: exp.Expr) -> Expression:
        with located(node):
            bound = self.bind(node)
            if not isinstance(node, exp.And):
                self._note_terms(node, [node], [bound])
            return coercion.as_boolean(bound)

    def _note_terms(self, whole: exp.Expr, nodes: list[exp.Expr], bound: list[Expression]) -> None:
        if isinstance(whole.parent, exp.Where | exp.Join):
            self.context.statement.terms += map(partial(Term, self), nodes, bound)

    def _bind(self, node: exp.Expr) -> Expression:
        statement = self.context.statement
        statement.terms_bound += 1
        statement.depth += 1
        try:
            limits.check_terms(statement.terms_bound, statement.depth)
            if type(node) not in _SYNTAX:
                raise unsupported_syntax(node)
            handler, parts = _SYNTAX[type(node)]
            refuse_other_parts(node, parts)
            expression = handler(self, node)
            statement.sizes.measure(expression)
        except Refusal as refusal:
            refusal.locate(node)
            raise
        statement.depth -= 1
        return expression

    def _enclosing(self) -> Iterator[Binder]:
        """This clause, then those of the queries around it."""
        binder: Binder | None = self
        while binder:
            yield binder
            binder = binder.context.outer

    def _column(self, node: exp.Column) -> Expression:
        if node.is_star:
            raise unsupported("* inside an expression")
        for binder in self._enclosing():
            if (value := binder._look_up(node)) is not None:
                return value
        if not node.table and node.name.casefold() in self.aliases:
            raise invalid(f'the alias "{node.name}" is used before it is defined')
        fields: list[Field] = [field for binder in self._enclosing() for field in binder.scope.fields]
        raise unknown_column(node, fields, (alias.alias for alias in self.aliases.values()))

    def _look_up(self, node: exp.Column) -> Expression | None:
        name, table = node.name, node.table
        found = self.scope.find(name, table)
        alias = None if table else self.aliases.get(name.casefold())
        if alias and self.aliases_before is not None and (alias.index or 0) >= self.aliases_before:
            alias = None
        if alias and found and self.clause == "HAVING" and self.aggregation:
            found = found if found.value in self.aggregation.keys else None
        if found:
            if found.value.type is UNREADABLE:
                raise invalid(f'column "{found.name}" has an Arrow type that queries cannot read')
            if self.aggregation:
                self.aggregation.mentions.setdefault(found.value, node)
            return found.value
        if alias:  # bound afresh, so that each use has its own subqueries
            clause = "SELECT" if self.clause == "HAVING" else self.clause
            return replace(self, clause=clause, aliases_before=alias.index)._bind(alias.this)
        return None

    def _literal(self, node: exp.Expr) -> Expression:
        return literals.number(node.name) if node.is_number else literals.string(node.name)

    def _connective(self, node: exp.And | exp.Or) -> Expression:
        terms = list(node.flatten(unnest=False))
        bound = [self._bind(term) for term in terms]
        if isinstance(node, exp.And):
            self._note_terms(node, terms, bound)
        return connect(Op(node.key), bound)

    def _operator(self, node: exp.Expr) -> Expression:
        return _OPERATORS[type(node)](self._bind(node.this), self._bind(node.expression))

    def _sum(self, node: exp.Add | exp.Sub) -> Expression:
        op = Op.ADD if isinstance(node, exp.Add) else Op.SUBTRACT
        return self._add(op, node.this, node.expression)

    def _add(self, op: Op, left: exp.Expr, right: exp.Expr) -> Expression:
        if op is Op.ADD and intervals.is_interval(left):
            left, right = right, left
        if not intervals.is_interval(right):
            return arithmetic.arithmetic(op, self._bind(left), self._bind(right))
        interval = intervals.bind_interval(right, self._bind)
        return intervals.shifted(self._bind(left), interval if op is Op.ADD else intervals.negated(interval))

    def _comparison(self, node: exp.Expr) -> Expression:
        right = node.expression
        if isinstance(right, exp.Any):
            return self._any(node.this, right.this, *_COMPARISONS[type(node)])
        if isinstance(right, exp.All):
            return negation(self._any(node.this, right.this, *_COMPARISONS[_OPPOSITES[type(node)]]))
        op, swapped = _COMPARISONS[type(node)]
        sides = self._bind(node.this), self._bind(right)
        return compare(op, *(reversed(sides) if swapped else sides))

    def _between(self, node: exp.Between) -> Expression:
        return between(*(self._bind(node.args[part]) for part in ("this", "low", "high")))

    def _is(self, node: exp.Is) -> Expression:
        if isinstance(node.expression, exp.Null):
            return is_null(self._bind(node.this))
        if isinstance(node.expression, exp.Boolean):
            return compare(Op.SAME, coercion.as_boolean(self._bind(node.this)), self._bind(node.expression))
        raise unsupported_syntax(node)

    def _in(self, node: exp.In) -> Expression:
        items = node.expressions
        if query := node.args.get("query") or (items and isinstance(items[0], exp.Values) and items[0]):
            return self._any(node.this, query, Op.EQUAL, False)
        if not items:
            raise invalid("IN needs at least one value")
        value = self._bind(node.this)
        return in_list(value, [self._bind(item) for item in items])

    def _like(self, node: exp.Expr, *escape: Expression) -> Expression:
        match = text.like if isinstance(node, exp.Like) else text.ilike
        test = match(self._bind(node.this), self._bind(node.expression), *escape)
        return negation(test) if node.args.get("negate") else test

    def _escape(self, node: exp.Escape) -> Expression:
        if not isinstance(node.this, exp.Like | exp.ILike):
            raise unsupported("ESCAPE without LIKE")
        return self._like(node.this, self._bind(node.expression))

    def _case(self, node: exp.Case) -> Expression:
        subject = self._bind(node.this) if node.this else None
        branches = []
        for branch in node.args["ifs"]:
            test = self._bind(branch.this)
            test = test if subject is None else compare(Op.EQUAL, subject, test)
            branches.append((test, self._bind(branch.args["true"])))
        otherwise = node.args.get("default")
        return coercion.case(branches, self._bind(otherwise) if otherwise else literals.NULL)

    def _cast(self, node: exp.Cast) -> Expression:
        op = Op.TRY_CAST if isinstance(node, exp.TryCast) else Op.CAST
        return literals.typed(coercion.cast(self._bind(node.this), coercion.named_type(node.to), op))

    def _function(self, node: exp.Anonymous) -> Expression:
        name, arguments = node.name.lower(), node.expressions
        if name in AGGREGATES:
            return self._aggregate(node, None)
        if name == "date_add" and len(arguments) == 2:
            return self._add(Op.ADD, *arguments)
        if name not in functions.FUNCTIONS:
            advice = suggestion(name, [*functions.FUNCTIONS, *AGGREGATES])
            raise unsupported(f"the function {name}()", advice=advice)
        return functions.call(name, [self._bind(argument) for argument in arguments])

    def _filter(self, node: exp.Filter) -> Expression:
        call = node.this
        if isinstance(call, exp.Anonymous) and call.name.lower() in AGGREGATES:
            return self._aggregate(call, node.expression.this)
        self._bind(call)  # an unknown aggregate is refused by its own name
        raise invalid("FILTER needs an aggregate function")

    def _aggregate(self, node: exp.Anonymous, only_where: exp.Expr | None) -> Expression:
        name, arguments = node.name.lower(), node.expressions
        distinct = len(arguments) == 1 and isinstance(arguments[0], exp.Distinct)
        if distinct:
            arguments = arguments[0].expressions
        inside = replace(self, clause="another aggregate", aggregation=None)
        value: Expression
        if name == "count" and not distinct and arguments in ([], [exp.Star()]):
            value = literals.integer(1)
        elif len(arguments) == 1:
            value = inside.bind(arguments[0])
        else:
            raise functions.wrong_argument_count(name, len(arguments))
        if only_where:
            value = coercion.case([(inside.predicate(only_where), value)])
        owner = self._owner(value)
        if owner.aggregation is None:
            raise invalid(f"the aggregate {name}() cannot be used in {owner.clause}")
        return AGGREGATES[name](owner.aggregation, value, distinct)

    def _owner(self, argument: Expression) -> Binder:
        """The clause that an aggregate belongs to: the innermost whose columns it reads."""
        if self.context.outer:
            behind = self.context.statement.subqueries.columns_behind
            read = behind(argument)
            for binder in self._enclosing():
                if any(not read.isdisjoint(behind(field.value)) for field in binder.scope.fields):
                    return binder
        return self

    def _subquery(self, node: exp.Expr, form: Form, width: int | None) -> Subquery:
        query = replace(self.context, outer=self).query(node)
        if width is None:
            return Subquery(form, query.root)
        if len(query.outputs) != width:
            raise invalid(f"the subquery gives {len(query.outputs)} columns where {width} is expected", node)
        return Subquery(form, query.root, tuple(value for _, value in query.outputs))

    def _scalar(self, node: exp.Subquery) -> Expression:
        return self.context.statement.subqueries.add(self._subquery(node, Form.SCALAR, 1))

    def _exists(self, node: exp.Exists) -> Expression:
        return self.context.statement.subqueries.add(self._subquery(node.this, Form.EXISTS, None))

    def _any(self, left: exp.Expr, query: exp.Expr, op: Op, swapped: bool) -> Expression:
        sides = left.expressions if isinstance(left, exp.Tuple) and op is Op.EQUAL else [left]
        operands = tuple(map(self._bind, sides))
        subquery = self._subquery(query, Form.ANY, len(operands))
        return self.context.statement.subqueries.add(
            replace(subquery, operands=operands, op=op, swapped=swapped)
        )


_BOTH_SIDES = ("this", "expression")

# How each kind of node is bound, and which of its parts that takes into account.
_SYNTAX: dict[type[exp.Expr], tuple[Callable[[Binder, Any], Expression], tuple[str, ...]]] = {
    exp.Column: (Binder._column, ("this", "table")),
    **dict.fromkeys((exp.Literal, exp.RawString), (Binder._literal, ("this", "is_string"))),
    exp.ByteString: (Binder._literal, ("this",)),
    exp.Null: (lambda binder, node: literals.NULL, ()),
    exp.Boolean: (lambda binder, node: Literal(int(node.this), BOOLEAN), ("this",)),
    exp.Placeholder: (
        lambda binder, node: literals.typed(binder.context.statement.parameters[node.name.casefold()]),
        ("this",),
    ),
    exp.Paren: (lambda binder, node: binder._bind(node.this), ("this",)),
    exp.Not: (lambda binder, node: negation(binder._bind(node.this)), ("this",)),
    exp.Neg: (lambda binder, node: arithmetic.negative(binder._bind(node.this)), ("this",)),
    **dict.fromkeys((exp.And, exp.Or), (Binder._connective, _BOTH_SIDES)),
    **dict.fromkeys((exp.Add, exp.Sub), (Binder._sum, _BOTH_SIDES)),
    **dict.fromkeys(_OPERATORS, (Binder._operator, (*_BOTH_SIDES, "safe"))),
    **dict.fromkeys(_COMPARISONS, (Binder._comparison, _BOTH_SIDES)),
    **dict.fromkeys((exp.Like, exp.ILike), (Binder._like, (*_BOTH_SIDES, "negate"))),
    **dict.fromkeys((exp.Cast, exp.TryCast), (Binder._cast, ("this", "to", "safe"))),
    exp.Escape: (Binder._escape, _BOTH_SIDES),
    exp.Between: (Binder._between, ("this", "low", "high")),
    exp.Is: (Binder._is, _BOTH_SIDES),
    exp.In: (Binder._in, ("this", "expressions", "query")),
    exp.Case: (Binder._case, ("this", "ifs", "default")),
    exp.Anonymous: (Binder._function, ("this", "expressions")),
    exp.Filter: (Binder._filter, _BOTH_SIDES),
    exp.Subquery: (Binder._scalar, ("this", "order", "limit", "offset")),
    exp.Exists: (Binder._exists, ("this",)),
}
