"""The options that settle what a file leaves open."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import pyarrow as pa

from smalti.engine.types import from_arrow
from smalti.errors import DataError

_CHOICES = {"date_order": ("dmy", "mdy", "ymd"), "decimal": (".", ","), "ragged": ("pad", "skip")}
_TYPES = {
    **dict.fromkeys(("text", "varchar", "string"), pa.string()),
    **dict.fromkeys(("integer", "int", "bigint"), pa.int64()),
    **dict.fromkeys(("double", "float"), pa.float64()),
    **dict.fromkeys(("boolean", "bool"), pa.bool_()),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}


@dataclass(frozen=True)
class TextOptions:
    """None leaves a choice to the file's content."""

    encoding: str = "utf-8"
    separator: str | None = None
    quote: str = '"'
    header: bool | None = None
    skip_lines: int | None = None
    skip_footer: int | None = None
    ragged: str | None = None
    trim: bool = False
    nulls: Sequence[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    known_types: Mapping[str, pa.DataType] = field(default_factory=dict, repr=False)  # see `appending_to`

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.repr]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "TextOptions":
        """From a user's keywords, checked."""
        known = cls.names()
        if unknown := [name for name in given if name not in known]:
            raise DataError(f"there is no option {unknown[0]!r}; the reading options are {', '.join(known)}")
        given = {name: value for name, value in given.items() if value is not None}
        if given.get("separator") in ("tab", r"\t"):
            given["separator"] = "\t"
        if isinstance(given.get("nulls"), str):
            given["nulls"] = [given["nulls"]]
        for name, value in given.items():
            if expected := _expectation_missed(name, value):
                raise DataError(f"{name} must be {expected}, not {value!r}")
        options = cls(**given)
        if options.separator == options.quote:
            raise DataError("separator and quote must differ")
        for name in options.types.values():
            named_type(name)
        return options

    def appending_to(self, schemas: Iterable[pa.Schema]) -> "TextOptions":
        """A few new rows can look like another type than their column's: codes may all look like numbers."""
        types: dict[str, set[pa.DataType]] = defaultdict(set)
        for column in (column for schema in schemas for column in schema):
            if sql_type := from_arrow(column.type):
                types[column.name.casefold()].add(sql_type.to_arrow())
        return replace(self, known_types={name: each.pop() for name, each in types.items() if len(each) == 1})


def _expectation_missed(name: str, value: Any) -> str | None:
    if name in _CHOICES:
        return None if value in _CHOICES[name] else " or ".join(map(repr, _CHOICES[name]))
    match name:
        case "encoding":
            try:
                io.TextIOWrapper(io.BytesIO(), value)
            except (LookupError, TypeError, ValueError):
                return "the name of a text encoding, such as cp1252 or utf-16"
        case "separator" | "quote" if (name, value) != ("quote", ""):
            if not isinstance(value, str) or not re.fullmatch(r"[\x01-\t\x0e-\x7f]", value):
                return "one ASCII character"
        case "skip_lines" | "skip_footer" if not isinstance(value, int) or not 0 <= value < 2**31:
            return "a count"
        case "header" | "trim" if not isinstance(value, bool):
            return "True or False"
        case "nulls" if not isinstance(value, list | tuple) or not all(isinstance(x, str) for x in value):
            return "a list of texts"
        case "types" if not isinstance(value, Mapping):
            return "a dictionary from columns to types"
    return None


def named_type(name: object) -> pa.DataType:
    spelled = str(name).lower().replace(" ", "")
    sizes = re.fullmatch(r"decimal\((\d+),(\d+)\)", spelled)
    if sizes and max(1, int(sizes[2])) <= int(sizes[1]) <= 38:
        return pa.decimal128(int(sizes[1]), int(sizes[2]))
    if spelled not in _TYPES:
        raise DataError(
            f"there is no type {name!r}: use text, integer, double, decimal(p,s), boolean, date or timestamp"
        )
    return _TYPES[spelled]


def option(name: str, value: object) -> str:
    """An option as it is written in Python and on the command line, for messages."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    if isinstance(value, dict):
        word = "=".join(*value.items())
    else:
        word = str(value[0] if isinstance(value, list) else value)
    word = word if re.fullmatch(r"[\w=-]+", word) else repr(word)
    return f"{name}={value!r} (--{flag.removesuffix('s') if name in ('types', 'nulls') else flag} {word})"
