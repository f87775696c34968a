"""Reads LIKE patterns."""

from enum import Enum

from smalti.errors import QueryError

DANGLING_ESCAPE = "A LIKE pattern must not end with its escape character"


class Wildcard(Enum):
    ANY_TEXT = "%"
    ANY_CHARACTER = "_"


def check_escape(escape: str) -> None:
    if len(escape.encode()) > 1:
        raise QueryError(f"The escape of LIKE must be empty or one ASCII character, not {escape!r}")


def symbols_of(pattern: str, escape: str) -> list[str | Wildcard]:
    """A pattern's plain characters and wildcards."""
    check_escape(escape)
    symbols: list[str | Wildcard] = []
    characters = iter(pattern)
    for character in characters:
        if character != escape:
            symbols.append(Wildcard(character) if character in "%_" else character)
        elif escaped := next(characters, None):
            symbols.append(escaped)
        else:
            raise QueryError(DANGLING_ESCAPE)
    return symbols


def plain_parts(pattern: str, escape: str) -> list[str] | None:
    """The texts around a pattern's % signs, or None if it has a _."""
    parts = [""]
    for symbol in symbols_of(pattern, escape):
        if isinstance(symbol, str):
            parts[-1] += symbol
        elif symbol is Wildcard.ANY_TEXT:
            parts.append("")
        else:
            return None
    return parts


def as_regex(pattern: str, escape: str) -> str:
    """For RE2, which never backtracks."""
    wildcards = {Wildcard.ANY_TEXT: ".*", Wildcard.ANY_CHARACTER: "."}
    pieces = (
        f"\\x{{{ord(symbol):x}}}" if isinstance(symbol, str) else wildcards[symbol]
        for symbol in symbols_of(pattern, escape)
    )
    return f"(?s)^{''.join(pieces)}$"
