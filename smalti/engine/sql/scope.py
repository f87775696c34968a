"""The columns that a FROM clause makes visible, and how names find them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlglot import exp

from smalti.engine.plan.expressions import Expression
from smalti.engine.sql.refusal import Refusal, invalid, suggestion
from smalti.engine.types import Kind, SqlType

# The type of a column that no query can read. It may pass through `*`, as long as nothing uses it.
UNREADABLE = SqlType(Kind.TEXT, bits=-1)


class Field(NamedTuple):
    table: str
    name: str
    value: Expression
    merged: bool = False  # USING put another field in its place, so it needs its table's name


class Scope:
    def __init__(self, fields: Sequence[Field] = ()) -> None:
        self.fields = fields
        self._by_name: dict[str, list[Field]] = {}

    def find(self, name: str, table: str = "") -> Field | None:
        if not self._by_name:
            for field in self.fields:
                self._by_name.setdefault(field.name.casefold(), []).append(field)
        found = _of_table(self._by_name.get(name.casefold(), ()), table)
        if len(found) > 1:
            choices = " or ".join(f'"{field.table}.{field.name}"' for field in found if field.table)
            distinct = len({field.table.casefold() for field in found if field.table}) == len(found)
            advice = f"use {choices}" if distinct else "give each table its own alias"
            raise invalid(f'column "{name}" is ambiguous: {advice}')
        return found[0] if found else None

    def star(self, table: str = "") -> list[Field]:
        fields = _of_table(self.fields, table)
        if not fields:
            raise unknown_table(table, self.fields) if table else invalid("* needs a FROM clause")
        return fields


def _of_table(fields: Iterable[Field], table: str) -> list[Field]:
    if not table:
        return [field for field in fields if not field.merged]
    return [field for field in fields if field.table.casefold() == table.casefold()]


def unknown_table(table: str, fields: Sequence[Field]) -> Refusal:
    return invalid(f'no table "{table}" in FROM{suggestion(table, (field.table for field in fields))}')


def unknown_column(node: exp.Column, fields: Sequence[Field], aliases: Iterable[str] = ()) -> Refusal:
    if not node.table:
        known = [*(field.name for field in fields), *aliases]
        return invalid(f'unknown column "{node.name}"{suggestion(node.name, known)}')
    known = [field.name for field in _of_table(fields, node.table)]
    if not known:
        return unknown_table(node.table, fields)
    return invalid(f'table "{node.table}" has no column "{node.name}"{suggestion(node.name, known)}')
