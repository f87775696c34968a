"""Why a query is turned down, and where in its text."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from sqlglot import exp

from smalti.errors import QueryError, UnsupportedError

# What users call the parts of a syntax tree, where sqlglot's own name would not tell them.
_FEATURES = {
    "by_name": "UNION BY NAME",
    "catalog": "a database name",
    "db": "a schema name",
    "field": "IN without parentheses",
    "groupingsets": "GROUPING SETS",
    "grouping_sets": "GROUPING SETS",
    "laterals": "LATERAL",
    "on": "DISTINCT ON",
    "order": "ORDER BY inside a function call",
    "percent": "LIMIT by percentage",
    "pivots": "PIVOT",
    "recursive": "WITH RECURSIVE",
    "symmetric": "BETWEEN SYMMETRIC",
    "tuple": "a row value",
    "window": "a window function (OVER)",
    "windows": "WINDOW",
    "with_ties": "WITH TIES",
    "withingroup": "WITHIN GROUP",
    "array": "a list value",
    "bracket": "a subscript",
    "dot": "a field or method after a dot",
    "interval": "an INTERVAL that is not added to a date or timestamp",
}


class Refusal(Exception):
    """A fault in the query. Code that has no syntax at hand leaves the place for a caller to fill in."""

    def __init__(self, kind: type[QueryError], message: str, place: exp.Expr | int | None) -> None:
        self.kind = kind
        self.message = message
        self.offset = place if isinstance(place, int) else None
        if isinstance(place, exp.Expr):
            self.locate(place)

    def locate(self, node: exp.Expr | None) -> None:
        # Only names and literals know their place, so look below the node, and then around it.
        while self.offset is None and node is not None:
            starts = (part.meta.get("start") for part in node.walk())
            self.offset = min((start for start in starts if start is not None), default=None)
            node = node.parent

    def to_error(self, text: str) -> QueryError:
        message = " ".join(self.message.splitlines())
        if self.offset is not None:
            line = text.count("\n", 0, self.offset) + 1
            column = self.offset - text.rfind("\n", 0, self.offset)
            message = f"line {line}, column {column}: {message}"
        return self.kind(message)


@contextmanager
def located(node: exp.Expr) -> Iterator[None]:
    """Blame a node for the refusals that have no nearer place."""
    try:
        yield
    except Refusal as refusal:
        refusal.locate(node)
        raise


def invalid(message: str, place: exp.Expr | int | None = None) -> Refusal:
    return Refusal(QueryError, message, place)


def unsupported(feature: str, place: exp.Expr | int | None = None, advice: str = "") -> Refusal:
    return Refusal(UnsupportedError, f"{feature} is not supported{advice}", place)


def unsupported_syntax(node: exp.Expr) -> Refusal:
    feature = _FEATURES.get(node.key) or shorten(node.sql("duckdb", comments=False))
    return unsupported(feature, node)


def refuse_other_parts(node: exp.Expr, handled: Collection[str]) -> None:
    """Make sure that no clause or modifier of a node goes unnoticed."""
    for key, part in node.args.items():
        if part and key not in handled:
            first = part[0] if isinstance(part, list) else part
            feature = _FEATURES.get(key) or key.strip("_").replace("_", " ").upper()
            raise unsupported(feature, first if isinstance(first, exp.Expr) else node)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    from difflib import get_close_matches  # only failing queries pay for the import

    spellings = {candidate.casefold(): candidate for candidate in known}
    near = get_close_matches(shorten(name).casefold(), spellings, n=1)
    return f'; did you mean "{spellings[near[0]]}"?' if near else ""


def shorten(text: str) -> str:
    return text if len(text) <= 60 else text[:57] + "..."
