"""Checks answers against DuckDB's, allowing exactly the freedom that SQL does.

Rows may come in any order that ORDER BY leaves open, and where LIMIT or OFFSET cuts through tied rows, any of
them may be kept. Floats may differ by rounding.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import sqlglot
from sqlglot import exp

from smalti.engine.storage.files import read_pieces
from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress
from smalti.errors import Error
from smalti.operators.threads import core_count

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Row = tuple[Any, ...]

_RELATIVE_TOLERANCE = {pa.float32(): 1e-5, pa.float64(): 1e-9}
_ABSOLUTE_TOLERANCE = 1e-12
_MANY_ROWS = 2**14
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class Outcome(StrEnum):
    SAME = "same"
    EMPTY = "empty"  # neither side found anything, which proves little
    DIFFERENT = "different"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    difference: str = ""


def connect_duckdb(threads: int | None = None) -> "DuckDBPyConnection":
    try:
        import duckdb
    except ImportError as error:
        raise Error('DuckDB is not installed: in the Smalti folder, run `pip install ".[bench]"`') from error
    connection = duckdb.connect(config={"threads": threads or core_count(), "temp_directory": ""})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return connection


def path_literal(path: Path) -> str:
    return exp.Literal.string(path).sql("duckdb")


def ask_duckdb(
    connection: "DuckDBPyConnection", query: str, parameters: Sequence[Any] | None = None
) -> pa.Table:
    return connection.sql(query, params=parameters).to_arrow_table()


def copy_tables(
    connection: "DuckDBPyConnection",
    tables: Mapping[str, Source],
    queries: Iterable[str],
    progress: Progress | None = None,
) -> None:
    """Fill DuckDB's own tables with the columns that the queries read."""
    for name, columns in columns_read(queries, tables).items():
        source, table = tables[name], exp.to_identifier(name, quoted=True).sql("duckdb")
        connection.from_arrow(source.schema.empty_table().select(columns)).create(table)
        pieces, done = read_pieces(source, columns), 0
        while batch := list(itertools.islice(pieces, core_count())):
            connection.from_arrow(pa.concat_tables(batch)).insert_into(table)
            done += len(batch)
            if progress:
                progress(f"copying {name} to DuckDB", done, len(source.piece_rows))


def columns_read(queries: Iterable[str], tables: Mapping[str, Source]) -> dict[str, list[str]]:
    """The columns of each table that the queries may read, going by names alone."""
    read: dict[str, set[str]] = defaultdict(set)
    for query in queries:
        tree = sqlglot.parse_one(query, dialect="duckdb")
        names = {identifier.name.casefold() for identifier in tree.find_all(exp.Identifier)}
        reads_all = any(not star.find_ancestor(exp.Count, exp.Exists) for star in tree.find_all(exp.Star))
        for name in (name for name in tables if name.casefold() in names):
            columns = tables[name].schema.names
            read[name].update(
                [each for each in columns if reads_all or each.casefold() in names] or columns[:1]
            )
    return {name: [each for each in tables[name].schema.names if each in read[name]] for name in read}


def compare(
    connection: "DuckDBPyConnection",
    query: str,
    answer: pa.Table,
    parameters: Sequence[Any] | None = None,
    *,
    expected: pa.Table | None = None,
) -> Verdict:
    """Whether `answer` is a right result of `query` on DuckDB's tables. Values count; names and types do not.

    `expected` is DuckDB's result, for a caller that has it already.
    """
    if expected is None:
        expected = ask_duckdb(connection, query, parameters)
    if answer.shape != expected.shape:
        return Verdict(Outcome.DIFFERENT, f"{_shape(answer)}, but DuckDB has {_shape(expected)}")
    if len(answer) > _MANY_ROWS and _plainly_equal(answer, expected, _parse(query, parameters)):
        return Verdict(Outcome.SAME)
    tolerances = [_RELATIVE_TOLERANCE.get(field.type, 0.0) for field in expected.schema]
    rows, expected_rows = _rows(answer), _rows(expected)
    if all(_close(*pair, tolerances) for pair in zip(rows, expected_rows, strict=True)):
        found_nothing = len(rows) <= 1 and all(value is None for row in rows for value in row)
        return Verdict(Outcome.EMPTY if found_nothing else Outcome.SAME)
    for places, allowed in _allowed_rows(connection, _parse(query, parameters), expected):
        if (place := _first_stranger(rows, places, allowed, tolerances)) is not None:
            ours, theirs = (_show(table, place) for table in (answer, expected))
            return Verdict(Outcome.DIFFERENT, f"row {place + 1} is {ours}, but DuckDB has {theirs}")
    return Verdict(Outcome.SAME)


def _plainly_equal(answer: pa.Table, expected: pa.Table, tree: exp.Expression) -> bool:
    """A quick test in Arrow, for results that would take minutes as Python rows."""
    if answer.schema.types != expected.schema.types:
        return False
    names = [str(number) for number in range(answer.num_columns)]
    ours, theirs = (pa.table(table.columns, names) for table in (answer, expected))
    order = [(name, "ascending") for name in names]
    return ours.equals(theirs) or (
        not tree.args.get("order") and ours.sort_by(order).equals(theirs.sort_by(order))
    )


def _shape(table: pa.Table) -> str:
    return f"{table.num_rows} rows of {table.num_columns} columns"


def _show(table: pa.Table, row: int) -> str:
    return f"({', '.join(str(column[row]) for column in table.columns)})"


def _rows(table: pa.Table) -> list[Row]:
    return list(zip(*map(_values, table.columns), strict=True))


def _values(column: pa.ChunkedArray) -> list[Any]:
    """Python values that are equal when the SQL values are. Python's own dates cover too little."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):
        unit = _NANOSECONDS[column.type.unit]
        return [None if value is None else value * unit for value in column.cast(pa.int64()).to_pylist()]
    values = column.to_pylist()
    return (
        [value if value == value else "NaN" for value in values]
        if pa.types.is_floating(column.type)
        else values
    )


def _close(left: Row, right: Row, tolerances: Sequence[float]) -> bool:
    return left == right or all(map(_values_close, left, right, tolerances))


def _values_close(left: Any, right: Any, tolerance: float) -> bool:
    if not tolerance or not isinstance(left, float) or not isinstance(right, float):
        return left == right
    return math.isclose(left, right, rel_tol=tolerance, abs_tol=_ABSOLUTE_TOLERANCE)


def _first_stranger(
    rows: list[Row], places: range, allowed: list[Row], tolerances: list[float]
) -> int | None:
    """The place of a row that has no partner of its own among the allowed rows."""
    unused = Counter(allowed)
    inexact = []
    for place in places:
        if unused[rows[place]]:
            unused[rows[place]] -= 1
        else:
            inexact.append(place)

    def exact_part(row: Row) -> Row:
        return tuple(value for value, tolerance in zip(row, tolerances, strict=True) if not tolerance)

    def float_part(row: Row) -> list[float]:
        return [value for value in row if isinstance(value, float)]

    # With both sides in the same order, a row's partner is nearly always the first one tried.
    partners = defaultdict(list)
    for row in sorted(unused.elements(), key=float_part):
        partners[exact_part(row)].append(row)
    for place in sorted(inexact, key=lambda place: float_part(rows[place]), reverse=True):
        candidates = partners[exact_part(rows[place])]
        tried = reversed(range(len(candidates)))
        partner = next((index for index in tried if _close(rows[place], candidates[index], tolerances)), None)
        if partner is None:
            return place
        del candidates[partner]
    return None


def _parse(query: str, parameters: Sequence[Any] | None) -> exp.Expression:
    """With the parameters written in, so that clauses can be copied and dropped."""
    marks = [token for token in sqlglot.tokenize(query, "duckdb") if token.token_type.name == "PLACEHOLDER"]
    for number, mark in reversed(list(enumerate(marks, 1))):
        query = f"{query[: mark.start]} ${number} {query[mark.end + 1 :]}"
    tree: Any = sqlglot.parse_one(query, dialect="duckdb")
    for mark in list(tree.find_all(exp.Placeholder)):
        value = (parameters or ())[int(mark.name) - 1]  # type: ignore[attr-defined]
        constant = (
            exp.cast(exp.Literal.string(value), "double") if isinstance(value, float) else exp.convert(value)
        )
        mark.replace(exp.paren(constant))  # type: ignore[attr-defined]
    while isinstance(tree, exp.Subquery) and not any(map(tree.args.get, ("order", "limit", "offset"))):
        tree = tree.this
    return tree


def _allowed_rows(
    connection: "DuckDBPyConnection", tree: Any, expected: pa.Table
) -> Iterator[tuple[range, list[Row]]]:
    """For each run of places in the result, the tied rows that may fill it."""
    offset = tree.args.get("offset")
    skipped = connection.sql(f"SELECT {offset.expression.sql('duckdb')}").fetchall()[0][0] if offset else 0
    tree.set("limit", None)
    tree.set("offset", None)
    key_columns = _select_sort_keys(tree, expected.column_names)
    uncut = ask_duckdb(connection, tree.sql("duckdb"))
    keys = _rows(uncut.select(key_columns)) if key_columns else [()] * len(uncut)
    tolerances = [_RELATIVE_TOLERANCE.get(uncut.field(column).type, 0.0) for column in key_columns]
    shown = uncut.select(range(expected.num_columns))
    first = 0
    while first < min(len(keys), skipped + len(expected)):
        end = first + 1
        while end < len(keys) and _close(keys[first], keys[end], tolerances):
            end += 1
        if end > skipped:
            yield range(max(0, first - skipped), min(end - skipped, len(expected))), _rows(shown[first:end])
        first = end


def _select_sort_keys(tree: Any, names: list[str]) -> list[int]:
    """The result column of each ORDER BY key. A key that the query does not select is added to it."""
    order = tree.args.get("order")
    outputs = [name.casefold() for name in names]
    selected = [] if tree.is_star else [each.unalias() for each in tree.selects]
    columns: list[int] = []
    width = len(names)
    for key in (ordered.this for ordered in order.expressions) if order else ():
        if isinstance(key, exp.Var) and key.name.upper() == "ALL":
            columns.extend(range(len(names)))
        elif isinstance(key, exp.Literal) and key.is_int:
            columns.append(int(key.name) - 1)
        elif isinstance(key, exp.Column) and not key.table and key.name.casefold() in outputs:
            columns.append(outputs.index(key.name.casefold()))
        elif key in selected:
            columns.append(selected.index(key))
        elif isinstance(tree, exp.Select) and not tree.args.get("distinct"):
            tree.select(key.copy(), copy=False)
            columns.append(width)
            width += 1
        else:
            return list(range(len(names)))  # ties cannot be told, so only DuckDB's own order passes
    return columns
