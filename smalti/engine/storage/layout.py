"""How a table's rows are ordered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from smalti.errors import DataError


@dataclass(frozen=True)
class Reference:
    """A foreign key: `column` holds values of `key`, a unique column of `table`."""

    column: str
    table: str
    key: str


@dataclass(frozen=True)
class Layout:
    """Rows are ordered by `cluster_by`: the table's own columns, or those of a table that it references."""

    cluster_by: tuple[str, ...] = ()
    references: tuple[Reference, ...] = ()

    @classmethod
    def parse(cls, cluster_by: str | Sequence[str] | None, references: Mapping[str, str] | None) -> "Layout":
        names = cluster_by.split(",") if isinstance(cluster_by, str) else cluster_by or ()
        if not isinstance(names, Sequence) or not all(
            isinstance(name, str) and name.strip() for name in names
        ):
            raise DataError(f"cluster_by must name columns, as in 'a,b' or ['a', 'b'], not {cluster_by!r}")
        if not isinstance(references or {}, Mapping):
            raise DataError("references must map each foreign key to 'table.column'")
        declared = []
        for column, target in (references or {}).items():
            table, _, key = str(target).rpartition(".")
            if not table or not key:
                raise DataError(f"the reference of {column} must be written table.column, not {target!r}")
            declared.append(Reference(str(column), table, key))
        return cls(tuple(name.strip() for name in names), tuple(declared))
