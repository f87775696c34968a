"""What the generator knows about the SQL that it has written."""

from dataclasses import dataclass, replace

NUMBERS = ("integer", "decimal", "float")
MOMENTS = ("date", "timestamp")
FAMILIES = (*NUMBERS, *MOMENTS, "boolean", "text")


@dataclass(frozen=True)
class Term:
    sql: str
    family: str
    digits: int = 0  # of a number, before the point
    scale: int = 0  # of a decimal
    samples: tuple = ()  # values that occur, from which to draw constants that match something
    key: bool = False  # drawn from values that all tables share
    unique: bool = False
    modest: bool = False  # a decimal whose type is known to have at most 30 whole digits and 8 places

    def written(self, sql):
        return replace(self, sql=sql)


@dataclass(frozen=True)
class Relation:
    sql: str
    columns: tuple[Term, ...]
    rows: int  # at most


def either(sql, terms):
    """A term that may have the value of any of these."""
    return Term(
        sql,
        terms[0].family,
        max(term.digits for term in terms),
        max(term.scale for term in terms),
        tuple(sample for term in terms for sample in term.samples[:4]),
        all(term.key for term in terms),
    )
