"""Completes the names of tables and columns, keywords and the shell's commands."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

import pyarrow as pa
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from smalti.display.terminal import printable
from smalti.shell.commands import COMMANDS

_KEYWORDS = (
    "all and as asc between by case cast desc describe distinct else end except exists explain from group "
    "having in inner intersect is join left like limit not null offset on or order select then union using "
    "when where with"
)
_NAME = r'"[^"]+"|\w+'
_BEFORE_A_TABLE = re.compile(r"(?:\bfrom|\bjoin|describe|^\s*desc|\.schema|\\d)\s+$", re.I)


class NameCompleter(Completer):
    def __init__(self, tables: Mapping[str, pa.Schema]) -> None:
        self._tables = tables

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor
        if re.fullmatch(r"\.\w*", before):
            yield from (Completion(each, -len(before)) for each in COMMANDS if each.startswith(before))
            return
        if before.count("'") % 2:
            return
        is_quoted = before.count('"') % 2
        typed = before[before.rindex('"') :] if is_quoted else re.split(r"\W", before)[-1]
        for name, kind in self._candidates(document.text, before[: len(before) - len(typed)]).items():
            if name.casefold().startswith(typed.lstrip('"').casefold()):
                text = (
                    _quoted(name, always=bool(is_quoted))
                    if kind
                    else name.upper()
                    if typed.isupper()
                    else name
                )
                yield Completion(text, -len(typed), printable(name), printable(kind))

    def _candidates(self, statement: str, before: str) -> dict[str, str]:
        """Each name that may come next, with what it is: "table", a column's table, or nothing."""
        tables = dict.fromkeys(self._tables, "table")
        if _BEFORE_A_TABLE.search(before):
            return tables
        words = [word.strip('"').casefold() for word in re.findall(_NAME, statement)]
        named = [table for table in tables if table.casefold() in words] or list(tables)
        if qualifier := re.search(rf"({_NAME})\.$", before):
            alias, words = qualifier[1].strip('"').casefold(), [word for word in words if word != "as"]
            meant = {alias, *(table for table, word in pairwise(words) if word == alias)}
            return self._columns([table for table in tables if table.casefold() in meant] or named)
        return dict.fromkeys(_KEYWORDS.split(), "") | tables | self._columns(named)

    def _columns(self, tables: list[str]) -> dict[str, str]:
        return {column: table for table in tables for column in self._tables[table].names}


def _quoted(name: str, always: bool) -> str:
    is_plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in _KEYWORDS.split()
    return name if is_plain and not always else '"' + name.replace('"', '""') + '"'
