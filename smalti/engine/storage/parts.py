"""Several files as one table: their columns matched by name, and Hive's `key=value` folders as columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from smalti.engine.storage.source import Source
from smalti.engine.types import Kind, from_arrow
from smalti.errors import DataError

_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")


@dataclass(frozen=True)
class Part:
    path: Path
    rows: Source


class Parts(Source):
    """Columns may differ in order, letter case and width. Each takes the type that holds every part's."""

    def __init__(self, parts: Sequence[Part], root: Path) -> None:
        self._parts = parts
        self._fields = [{field.name.casefold(): field for field in part.rows.schema} for part in parts]
        keys = dict.fromkeys(key for fields in self._fields for key in fields)
        fields = [self._common_field(key) for key in keys]
        partitions = _partition_values([part.path for part in parts], root)
        self._partitions = {name: each for name, each in partitions.items() if name.casefold() not in keys}
        self.schema = pa.schema([*fields, *((name, each.type) for name, each in self._partitions.items())])
        self._pieces = [
            (index, piece) for index, part in enumerate(parts) for piece in range(len(part.rows.piece_rows))
        ]
        self.piece_rows = [rows for part in parts for rows in part.rows.piece_rows]

    def _common_field(self, key: str) -> pa.Field:
        fields = [fields.get(key) for fields in self._fields]
        first = next(index for index, field in enumerate(fields) if field is not None)
        name, common = self._fields[first][key].name, self._fields[first][key].type
        for part, field in zip(self._parts, fields, strict=True):
            wider = None if field is None else _common_type(common, field.type)
            if wider is None:
                found = "missing" if field is None else field.type
                raise DataError(
                    f"the files of one table must have the same columns, but {name} is {common} in "
                    f"{self._parts[first].path} and {found} in {part.path}"
                )
            common = wider
        return pa.field(name, common)

    def path_of(self, piece: int) -> Path:
        return self._parts[self._pieces[piece][0]].path

    def read(self, column: str, piece: int) -> pa.Array | pa.ChunkedArray:
        index, own_piece = self._pieces[piece]
        if column in self._partitions:
            return pa.repeat(self._partitions[column][index], self.piece_rows[piece])
        field, wanted = self._fields[index][column.casefold()], self.schema.field(column).type
        values = self._parts[index].rows.read(field.name, own_piece)
        if from_arrow(field.type) == from_arrow(wanted) and not pa.types.is_null(field.type):
            return values
        try:
            return values.cast(wanted)
        except pa.ArrowException as error:
            raise DataError(
                f"{self.path_of(piece)}: column {column} does not fit {wanted}: {error}"
            ) from error


def _common_type(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    if left == right or pa.types.is_null(right):
        return left
    if pa.types.is_null(left):
        return right
    one, other = from_arrow(left), from_arrow(right)
    if one is None or other is None:
        return None
    if one == other:
        return one.to_arrow()
    kinds = {one.kind, other.kind}
    if kinds == {Kind.INTEGER, Kind.FLOAT}:  # pandas turns a part's integers into floats if one is NULL
        return pa.float64()
    if kinds <= {Kind.INTEGER, Kind.DECIMAL}:
        low, high = min(one.limits[0], other.limits[0]), max(one.limits[1], other.limits[1])
        if kinds != {Kind.INTEGER} or (low < 0 and high >= 2**63):
            scale = max(one.scale, other.scale)
            whole_digits = max(len(str(each.limits[1])) - each.scale for each in (one, other))
            return pa.decimal128(min(38, whole_digits + scale), scale)
    if len(kinds) == 1:
        with suppress(pa.ArrowException):
            schemas = [pa.schema([("", each.to_arrow())]) for each in (one, other)]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return None


def partition_of(folder: str) -> tuple[str, str] | None:
    key, mark, value = folder.partition("=")
    return (unquote(key), unquote(value)) if key and mark else None


def _partition_values(paths: Sequence[Path], root: Path) -> Mapping[str, pa.Array]:
    """For each key in the folders below the root, its value for each file."""
    found = [dict(filter(None, map(partition_of, path.relative_to(root).parts[:-1]))) for path in paths]
    for path, keys in zip(paths, found, strict=True):
        if keys.keys() != found[0].keys():
            raise DataError(f"{paths[0]} and {path} are not partitioned by the same keys")
    return {
        key: _typed([None if each[key] in _NULL_PARTITIONS else each[key] for each in found])
        for key in found[0]
    }


def _typed(values: list[str | None]) -> pa.Array:
    """Integers or dates only if they print as they were written, so that 007 stays text."""
    texts = pa.array(values, pa.string())
    for candidate in (pa.int64(), pa.date32()):
        with suppress(pa.ArrowInvalid):
            if texts.cast(candidate).cast(pa.string()) == texts:
                return texts.cast(candidate)
    return texts
