"""Immutable nodes of a logical plan.

Each `Column` is made by one node, and a plan is a tree: to use rows twice, read them through `Shared`.
Nodes pass on all their inputs' columns unless they say otherwise; unused ones cost nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from smalti.engine.plan.expressions import Column, Expression, columns_in

if TYPE_CHECKING:
    from smalti.engine.storage.table import Table


@dataclass(frozen=True, eq=False)
class Scan:
    table: Table
    columns: tuple[Column, ...]  # named exactly as in the table


@dataclass(frozen=True, eq=False)
class OneRow:
    """The input of a SELECT without FROM."""


@dataclass(frozen=True, eq=False)
class Filter:
    input: Node
    predicate: Expression


@dataclass(frozen=True, eq=False)
class Compute:
    """Adds columns, each an expression over the input's and those defined before it."""

    input: Node
    definitions: tuple[tuple[Column, Expression], ...]


class JoinKind(StrEnum):
    INNER = auto()
    LEFT = auto()
    FULL = auto()
    SEMI = auto()  # the left rows that have a match; left columns only
    ANTI = auto()  # the left rows that have none; left columns only
    MARK = auto()  # every left row, with `mark` saying whether it has a match (never NULL)


@dataclass(frozen=True, eq=False)
class Join:
    """A join on any condition. Its EQUAL and SAME terms between the two sides become keys."""

    kind: JoinKind
    left: Node
    right: Node
    condition: Expression
    mark: Column | None = None


class Reduction(StrEnum):
    """What `Aggregate` computes. All skip NULLs, and all but COUNT are NULL over no values."""

    COUNT = auto()
    SUM = auto()
    MIN = auto()
    MAX = auto()


@dataclass(frozen=True)
class Measure:
    reduction: Reduction
    argument: Expression  # COUNT(*) counts a literal
    distinct: bool = False


@dataclass(frozen=True, eq=False)
class Aggregate:
    """One row for each group, or exactly one row without keys. Only keys and measures come out."""

    input: Node
    keys: tuple[tuple[Column, Expression], ...]
    measures: tuple[tuple[Column, Measure], ...]


@dataclass(frozen=True)
class SortKey:
    expression: Expression
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True, eq=False)
class Sort:
    """ORDER BY, LIMIT and OFFSET; `keys` may be empty. The order lasts through `Compute` only."""

    input: Node
    keys: tuple[SortKey, ...]
    limit: int | None = None
    offset: int = 0


@dataclass(frozen=True, eq=False)
class UnionAll:
    """The rows of all inputs. Each input comes with an expression of the right type for each column."""

    inputs: tuple[tuple[Node, tuple[Expression, ...]], ...]
    columns: tuple[Column, ...]


@dataclass(frozen=True, eq=False)
class Shared:
    """Reads rows that are computed once for all the `Shared` nodes that hold the same `source` object."""

    source: Node
    columns: tuple[tuple[Column, Column], ...]  # (this reader's own column, the source's)


Node = Scan | OneRow | Filter | Compute | Join | Aggregate | Sort | UnionAll | Shared


@dataclass(frozen=True, eq=False)
class Query:
    root: Node
    outputs: tuple[tuple[str, Expression], ...]  # the result's columns, over the root's
    ordered: bool = True  # whether rows that no Sort orders keep the order of their table


def inputs_of(node: Node) -> tuple[Node, ...]:
    match node:
        case Filter() | Compute() | Aggregate() | Sort():
            return (node.input,)
        case Join():
            return node.left, node.right
        case UnionAll():
            return tuple(branch for branch, _ in node.inputs)
        case Shared():
            return (node.source,)
    return ()


def columns_of(node: Node) -> list[Column]:
    """The columns that come out of a node."""
    match node:
        case Scan() | UnionAll():
            return list(node.columns)
        case Filter() | Sort():
            return columns_of(node.input)
        case Compute():
            return columns_of(node.input) + [column for column, _ in node.definitions]
        case Join(kind=JoinKind.INNER | JoinKind.LEFT | JoinKind.FULL):
            return columns_of(node.left) + columns_of(node.right)
        case Join():
            return columns_of(node.left) + ([node.mark] if node.mark else [])
        case Aggregate():
            return [column for column, _ in node.keys] + [column for column, _ in node.measures]
        case Shared():
            return [column for column, _ in node.columns]
    return []


def needed_definitions(
    node: Compute, needed: set[Column]
) -> tuple[list[tuple[Column, Expression]], set[Column]]:
    """The definitions behind the needed columns, in order, and those columns with all that they read."""
    definitions: list[tuple[Column, Expression]] = []
    for column, value in reversed(node.definitions):
        if column in needed:
            definitions.insert(0, (column, value))
            needed = needed | set(columns_in(value))
    return definitions, needed


def all_nodes(root: Node) -> list[Node]:
    """Every node of a plan, once."""
    nodes = [root]
    seen = {root}
    for node in nodes:
        nodes += [each for each in inputs_of(node) if each not in seen]
        seen.update(inputs_of(node))
    return nodes


def rows_scanned(root: Node) -> int:
    return sum(node.table.rows for node in all_nodes(root) if isinstance(node, Scan))
