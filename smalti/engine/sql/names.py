"""The names that DuckDB gives to result columns that have no alias."""

import re
from collections.abc import Iterable, Iterator

from sqlglot import exp

_OPERATORS: dict[type[exp.Expr], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.Pow: "^",
    exp.DPipe: "||",
    exp.EQ: "=",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
    exp.Like: "~~",
    exp.ILike: "~~*",
    exp.StartsWith: "^@",
}
_OPERATOR_FUNCTIONS: dict[type[exp.Expr], str] = {
    exp.RegexpLike: "regexp_matches",
    exp.RegexpFullMatch: "regexp_full_match",
}
_KEYWORD = re.compile(
    "century|day|decade|hour|if|left|microsecond|millisecond|minute|month|nullif|position|quarter|"
    "replace|right|second|substring|trim|week|year",
    re.IGNORECASE,
)
# Types that are part of the grammar have one name. The others keep their spelling.
_TYPE_NAMES = {
    **dict.fromkeys(("int", "integer"), "INTEGER"),
    **dict.fromkeys(("real", "float"), "FLOAT"),
    **dict.fromkeys(("decimal", "numeric", "dec"), "DECIMAL"),
    **dict.fromkeys(("varchar", "char"), "VARCHAR"),
    **{word: word.upper() for word in ("smallint", "bigint", "boolean", "timestamp", "interval")},
    "double precision": "DOUBLE",
}


def unique_names(names: Iterable[str]) -> list[str]:
    """The column names of a table in FROM, where repeats are numbered."""
    taken: dict[str, int] = {}
    unique = []
    for name in names:
        candidate = name
        while candidate.casefold() in taken:
            taken[name.casefold()] += 1
            candidate = f"{name}_{taken[name.casefold()]}"
        taken[candidate.casefold()] = 0
        unique.append(candidate)
    return unique


def name_of(node: exp.Expr) -> str:
    if type(node) in _OPERATORS:
        operator = ("!" if node.args.get("negate") else "") + _OPERATORS[type(node)]
        return f"({name_of(node.this)} {operator} {name_of(node.expression)})"
    if type(node) in _OPERATOR_FUNCTIONS:
        return f"{_OPERATOR_FUNCTIONS[type(node)]}({_listed([node.this, node.expression])})"
    match node:
        case exp.Column() if not node.is_star:
            return ".".join(_identifier(part.name) for part in node.parts)
        case exp.Literal() | exp.RawString() | exp.ByteString():
            return node.name if node.is_number else "'" + node.name.replace("'", "''") + "'"
        case exp.Boolean():
            return "true" if node.this else "false"
        case exp.Placeholder():
            return f"${node.name}"
        case exp.Paren():
            return name_of(node.this)
        case exp.Neg():
            inner = name_of(node.this)
            if not node.this.unnest().is_number:
                return f"(-({inner}))"
            return inner[1:] if inner.startswith("-") else f"-{inner}"
        case exp.And() | exp.Or():
            return "(" + f" {node.key.upper()} ".join(map(name_of, _terms(node))) + ")"
        case exp.Not(this=exp.Is()):
            return _is_test(node.this, negated=True)
        case exp.Not():
            return f"(NOT {name_of(node.this)})"
        case exp.Is():
            return _is_test(node, negated=False)
        case exp.Between():
            low, high = name_of(node.args["low"]), name_of(node.args["high"])
            return f"({name_of(node.this)} BETWEEN {low} AND {high})"
        case exp.In():
            query = node.args.get("query")
            test = f"= ANY{name_of(query)}" if query else f"IN ({_listed(node.expressions)})"
            return f"({name_of(node.this)} {test})"
        case exp.Escape():
            test = (
                f"{node.this.key}_escape({_listed([node.this.this, node.this.expression, node.expression])})"
            )
            return f"(NOT {test})" if node.this.args.get("negate") else test
        case exp.Case():
            return _case(node)
        case exp.Cast():
            word = "TRY_CAST" if isinstance(node, exp.TryCast) else "CAST"
            return f"{word}({name_of(node.this)} AS {_type(node.to)})"
        case exp.Interval() if node.unit:
            return _interval(node.unit.name.lower().removesuffix("s"), name_of(node.this))
        case exp.Interval():
            return f"CAST({name_of(node.this)} AS INTERVAL)"
        case exp.Anonymous():
            return _call(node.name.lower(), node.expressions)
        case exp.Distinct():
            return f"DISTINCT {_listed(node.expressions)}"
        case exp.Filter():
            return f"{name_of(node.this)} FILTER (WHERE {name_of(node.expression.this)})"
    return node.sql("duckdb", normalize_functions="lower", comments=False)


def _terms(connective: exp.And | exp.Or) -> Iterator[exp.Expr]:
    """The terms of an AND or OR, and of others of its kind in parentheses."""
    for term in connective.flatten():
        yield from _terms(term) if isinstance(term, type(connective)) else [term]


def _listed(nodes: Iterable[exp.Expr]) -> str:
    return ", ".join(map(name_of, nodes))


def _identifier(name: str) -> str:
    if not _KEYWORD.fullmatch(name) and re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
        return name
    return '"' + name.replace('"', '""') + '"'


def _call(name: str, arguments: list[exp.Expr]) -> str:
    if name == "count" and all(isinstance(argument, exp.Star) for argument in arguments):
        return "count_star()"
    if name == "date":
        return f"CAST({_listed(arguments)} AS DATE)"
    return f"{'COALESCE' if name in ('coalesce', 'ifnull') else _identifier(name)}({_listed(arguments)})"


def _interval(unit: str, amount: str) -> str:
    amount = f"CAST({amount} AS DOUBLE)"
    if unit not in ("second", "millisecond"):
        amount = f"CAST(trunc({amount}) AS {'BIGINT' if unit in ('hour', 'minute') else 'INTEGER'})"
    return f"to_{unit}s({amount})"


def _is_test(node: exp.Is, negated: bool) -> str:
    value = name_of(node.this)
    if isinstance(node.expression, exp.Null):
        return f"({value} IS {'NOT ' if negated else ''}NULL)"
    return (
        f"(CAST({value} AS BOOLEAN) IS {'' if negated else 'NOT '}DISTINCT FROM {name_of(node.expression)})"
    )


def _case(node: exp.Case) -> str:
    shape = "({subject} = {test})" if node.this else "{test}"
    subject = node.this and name_of(node.this)
    branches = "".join(
        f" WHEN ({shape.format(subject=subject, test=name_of(branch.this))})"
        f" THEN ({name_of(branch.args['true'])})"
        for branch in node.args["ifs"]
    )
    return f"CASE {branches} ELSE {name_of(node.args.get('default') or exp.Null())} END"


def _type(node: exp.DataType) -> str:
    words = node.meta.get("words") or [node.sql("duckdb")]
    name, _, sizes = " ".join(words).partition(" (")
    sizes = sizes.replace(" ", "").replace(",", ", ")
    return _TYPE_NAMES.get(name.lower(), name) + (f"({sizes}" if sizes else "")
