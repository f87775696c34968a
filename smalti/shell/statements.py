"""Cuts what was typed or piped into statements."""

import re

# Quotes and comments that are still open run to the end of the text.
_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)|(?P<space>\s+)|(?P<end>;)|/\*.*"""
    r"""|[eE]'(?:[^'\\]|\\.)*'?|'[^']*'?|"[^"]*"?|`[^`]*`?|\$(?P<tag>[^\W\d]*)\$.*?(?:\$(?P=tag)\$|\Z)|\w+|.""",
    re.S,
)
_COMMAND = re.compile(r"[.\\][A-Za-z?][^\n]*|(?i:help|quit|exit)(?=[ \t]*;?[ \t\r]*(?:\n|\Z))")


def split_statements(text: str) -> list[str]:
    """SQL ends at a semicolon or with the text; a command such as `.tables` ends with its line."""
    whole, rest = _split(text)
    return [*whole, rest] if rest else whole


def is_complete(text: str) -> bool:
    return not _split(text)[1]


def _split(text: str) -> tuple[list[str], str]:
    statements: list[str] = []
    start = place = 0
    has_begun = False
    while token := _TOKEN.match(text, place):
        if not has_begun and (command := _COMMAND.match(text, place)):
            statements.append(command[0].rstrip("; \t\r"))
            start = place = command.end()
            continue
        place = token.end()
        if token["end"]:
            statements += [text[start : token.start()]] * has_begun
            start, has_begun = place, False
        elif token["space"] and statements and token.start() == start:
            start = place  # so that errors count lines from their own statement
        elif not token["space"] and not token["comment"]:
            has_begun = True
    return statements, text[start:] if has_begun else ""
