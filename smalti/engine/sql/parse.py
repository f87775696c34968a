"""SQL text to a sqlglot syntax tree."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokens import Token, TokenType

from smalti.engine.sql import limits
from smalti.engine.sql.refusal import invalid, shorten, suggestion, unsupported

_QUERY_STARTS = {TokenType.SELECT, TokenType.WITH, TokenType.FROM, TokenType.VALUES, TokenType.L_PAREN}
_OTHER_STATEMENTS = {*DuckDBParser.STATEMENT_PARSERS, *DuckDB.Tokenizer.COMMANDS, TokenType.SUMMARIZE}
_NESTING = {TokenType.L_PAREN: 1, TokenType.CASE: 1, TokenType.R_PAREN: -1, TokenType.END: -1}
_BEFORE_AN_ITEM = {TokenType.COMMA, TokenType.L_PAREN, TokenType.SELECT}
# In the names of result columns, DuckDB has one spelling for each date part that is a keyword.
_KEYWORD_PARTS = {
    **{
        unit + plural: unit
        for unit in ("DECADE", "YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND")
        for plural in ("", "S")
    },
    "CENTURY": "CENTURY",
    "CENTURIES": "CENTURY",
    **dict.fromkeys(("MILLISECOND", "MILLISECONDS"), "MILLISECONDS"),
    **dict.fromkeys(("MICROSECOND", "MICROSECONDS"), "MICROSECONDS"),
}
_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}


class _Tokenizer(DuckDB.Tokenizer):
    IDENTIFIERS: ClassVar = ['"', "`"]
    # Without this token, ?::INT is a parameter and a cast.
    KEYWORDS: ClassVar = {word: kind for word, kind in DuckDB.Tokenizer.KEYWORDS.items() if word != "?::"}


def _as_call(
    parse: Callable[[Any], exp.Expr], name: Callable[[exp.Expr], str], *parts: str
) -> Callable[[Any], exp.Expr]:
    """A parser that turns a function with keywords between its arguments into a plain call."""

    def parse_call(parser: "_Parser") -> exp.Expr:
        start, word = parser._tokens[parser._index - 2], parser._curr.text
        node = parse(parser)
        if any(part and key not in (*parts, "position") for key, part in node.args.items()):
            parser.raise_error("Unexpected argument")
        arguments = [node.args[key] for key in parts if node.args.get(key)]
        if isinstance(arguments[0], exp.Var):
            arguments[0] = exp.Literal.string(_KEYWORD_PARTS.get(word.upper(), word))
        return exp.Anonymous(this=name(node), expressions=arguments).update_positions(start)

    return parse_call


class _Parser(DuckDBParser):
    """Leaves function calls as they were written: sqlglot would rename them and reorder their arguments."""

    FUNCTIONS: ClassVar = {}
    EXTRACT_FUNCTIONS: ClassVar = {}
    NO_PAREN_FUNCTION_PARSERS: ClassVar = {
        name: DuckDBParser.NO_PAREN_FUNCTION_PARSERS[name] for name in ("ANY", "CASE")
    }
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        "CAST": DuckDBParser.FUNCTION_PARSERS["CAST"],
        "TRY_CAST": DuckDBParser.FUNCTION_PARSERS["TRY_CAST"],
        "EXTRACT": _as_call(DuckDBParser._parse_extract, lambda _: "date_part", "this", "expression"),
        "SUBSTRING": _as_call(
            DuckDBParser._parse_substring, lambda _: "substring", "this", "start", "length"
        ),
        "TRIM": _as_call(
            DuckDBParser._parse_trim,
            lambda node: _TRIMS.get(node.args.get("position") or "", "trim"),
            "this",
            "expression",
        ),
        "POSITION": lambda self: self._parse_position_call(),
    }
    PLACEHOLDER_PARSERS: ClassVar = {
        **DuckDBParser.PLACEHOLDER_PARSERS,
        TokenType.PLACEHOLDER: lambda self: self.expression(exp.Placeholder(), self._prev),
    }

    def _parse_position_call(self) -> exp.Expr:
        part = self._parse_bitwise()
        text = self._parse_bitwise() if self._match(TokenType.IN) else None
        if not part or not text:
            self.raise_error("Expected POSITION(part IN text)")
        return exp.Anonymous(this="position", expressions=[text, part])

    def _parse_join(self, *arguments: Any, **options: Any) -> exp.Join | None:
        first = self._curr
        join = super()._parse_join(*arguments, **options)
        if join is None:
            return None
        join.meta["comma"] = first.token_type is TokenType.COMMA
        # sqlglot takes a JOIN that lacks its condition for a cross join.
        conditional = join.args.get("on") or join.args.get("using") or join.method
        if not conditional and first.token_type not in (TokenType.COMMA, TokenType.CROSS):
            raise invalid("syntax error: JOIN needs ON or USING", first.start)
        return join

    def _parse_interval_span(self, this: exp.Expr, *arguments: Any, **options: Any) -> exp.Interval:
        after_amount = self._index
        interval = super()._parse_interval_span(this, *arguments, **options)
        if isinstance(this, exp.Literal):  # sqlglot writes 1 DAY, '1' DAY and '1 day' all as the second
            interval.set("this", this)
            if self._index == after_amount:
                interval.set("unit", None)
        return interval

    def _parse_type(self, *arguments: Any, **options: Any) -> exp.Expr | None:
        starts_with_type = self._curr.token_type in self.TYPE_TOKENS
        node = super()._parse_type(*arguments, **options)
        if not (starts_with_type and isinstance(node, exp.Cast) and isinstance(node.this, exp.Cast)):
            return node
        innermost = later_casts = node.this
        while isinstance(innermost, exp.Cast):
            innermost = innermost.this
        if not isinstance(innermost, exp.Literal):
            return node
        # sqlglot reads DATE '...'::TEXT as DATE ('...'::TEXT).
        innermost.replace(exp.Cast(this=innermost.copy(), to=node.to))
        return later_casts.pop()

    def _parse_types(self, *arguments: Any, **options: Any) -> exp.Expr | None:
        first = self._index
        node = super()._parse_types(*arguments, **options)
        if node is not None:  # the spelling shows in the names of result columns
            node.meta["words"] = [token.text for token in self._tokens[first : self._index]]
        return node


_DIALECT = DuckDB()


def parse(text: str) -> exp.Expr:
    """The one query in the text."""
    limits.check(len(text), limits.MAX_CHARACTERS, "characters")
    tokens = _tokenize(text)
    _check_tokens(tokens)
    try:
        [tree] = _Parser(dialect=_DIALECT).parse(tokens, text)
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise error.__cause__ from None
        detail = error.errors[0] if error.errors else {}
        place = detail.get("line"), detail.get("col")
        token = next((token for token in tokens if (token.line, token.col) == place), tokens[-1])
        raise _syntax_error(token) from None
    if tree is None:
        raise _syntax_error(tokens[0])
    return tree


def _syntax_error(token: Token) -> Exception:
    return invalid(f'syntax error at or near "{shorten(token.text)}"', token.start)


def _tokenize(text: str) -> list[Token]:
    tokenizer = _Tokenizer(_DIALECT)
    try:
        tokens = tokenizer.tokenize(text)
    except TokenError:
        read = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        place = len(text) - len(text[read:].lstrip())
        raise invalid("syntax error: an unclosed quote or comment, or a malformed literal", place) from None
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    return tokens


def _check_tokens(tokens: list[Token]) -> None:
    """Refuse what the parser would be slow over, warn about, or let pass."""
    if not tokens:
        raise invalid("the query is empty")
    first = tokens[0]
    if first.token_type in _OTHER_STATEMENTS:
        raise unsupported(f"the {first.text.upper()} statement", first.start, ": only queries run")
    if first.token_type not in _QUERY_STARTS:
        advice = suggestion(first.text, ["SELECT", "WITH"])
        raise invalid(f'syntax error at or near "{shorten(first.text)}"{advice}', first.start)
    depth = 0
    for token, following in pairwise(tokens):
        kind = token.token_type
        if kind is TokenType.SEMICOLON:
            raise unsupported("more than one statement at a time", following.start)
        if following.token_type is TokenType.COMMA and kind in _BEFORE_AN_ITEM:
            raise _syntax_error(following)
        if kind in _NESTING:
            depth += _NESTING[kind]
            limits.check(depth, limits.MAX_NESTING, "levels of parentheses and CASE")
