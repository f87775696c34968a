"""Expressions as text, for `explain`."""

import numpy as np

from smalti.engine.plan.expressions import Column, Expression, Literal, Op
from smalti.engine.types import Kind

_INFIX = {
    Op.AND: "and",
    Op.OR: "or",
    Op.EQUAL: "=",
    Op.NOT_EQUAL: "<>",
    Op.LESS: "<",
    Op.LESS_EQUAL: "<=",
    Op.ADD: "+",
    Op.SUBTRACT: "-",
    Op.MULTIPLY: "*",
    Op.DIVIDE: "/",
}


def describe(expression: Expression, nested: bool = False) -> str:
    if isinstance(expression, Column):
        return expression.name
    if isinstance(expression, Literal):
        return _literal(expression)
    if expression.op in _INFIX:
        text = f" {_INFIX[expression.op]} ".join(
            describe(argument, True) for argument in expression.arguments
        )
        return f"({text})" if nested else text
    return f"{expression.op}({', '.join(map(describe, expression.arguments))})"


def _literal(literal: Literal) -> str:
    value, type = literal.value, literal.type
    if isinstance(value, int) and type.kind is Kind.DECIMAL and type.scale:
        whole, fraction = divmod(abs(value), 10**type.scale)
        return f"{'-' * (value < 0)}{whole}.{fraction:0{type.scale}}"
    if isinstance(value, int) and type.kind is Kind.DATE:
        return str(np.datetime64(value, "D"))
    return "null" if value is None else repr(value)
