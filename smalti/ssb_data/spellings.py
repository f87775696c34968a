"""Lets SSB queries and SSB data meet when they name the date table or the brand column differently."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import sqlglot
from sqlglot import exp

from smalti.ssb_data.schema import BRAND_COLUMN_NAMES, DATE_TABLE_NAMES


def respell(query: str, schemas: Mapping[str, pa.Schema]) -> str:
    """The query, with each of those two names that is not loaded changed to the one that is."""
    columns = {
        table.casefold(): {name.casefold() for name in schema.names} for table, schema in schemas.items()
    }
    date_table = next((name for name in DATE_TABLE_NAMES if "d_datekey" in columns.get(name, ())), None)
    all_columns = set().union(*columns.values())
    brand = next((name for name in BRAND_COLUMN_NAMES if name in all_columns), None)
    try:
        tree = (
            sqlglot.parse_one(query.replace("`", '"'), dialect="duckdb")
            if date_table or brand
            else exp.Null()
        )
    except (sqlglot.errors.SqlglotError, RecursionError):
        return query

    edits = []
    known_tables = columns.keys() | {cte.alias.casefold() for cte in tree.find_all(exp.CTE)}
    for table in tree.find_all(exp.Table):
        if date_table and table.name.casefold() in set(DATE_TABLE_NAMES) - known_tables:
            edits.append((table.this, f'"{date_table}"' + ("" if table.alias else f' AS "{table.name}"')))
    for identifier in tree.find_all(exp.Identifier):
        if brand and identifier.name.casefold() in set(BRAND_COLUMN_NAMES) - all_columns:
            edits.append((identifier, brand))
    return _replace(query, edits)


def _replace(query: str, edits: Iterable[tuple[exp.Identifier, str]]) -> str:
    for identifier, text in sorted(edits, key=lambda edit: -edit[0].meta["start"]):
        query = query[: identifier.meta["start"]] + text + query[identifier.meta["end"] + 1 :]
    return query
