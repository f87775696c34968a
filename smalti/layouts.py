"""Turns `cluster_by` and `references` into layouts, with the foreign keys of SSB and TPC-H known."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from smalti.engine.storage.layout import Layout, Reference
from smalti.engine.storage.source import Source
from smalti.errors import DataError
from smalti.ssb_data import schema as ssb
from smalti.ssb_data import tpch_schema

ClusterBy = str | Sequence[str] | None
References = Mapping[str, str] | None

_KNOWN = Layout.parse(None, ssb.REFERENCES | tpch_schema.REFERENCES).references


def choose_layouts(
    sources: Mapping[str, Source],
    cluster_by: ClusterBy | Mapping[str | None, ClusterBy],
    references: References,
    loaded: Mapping[str, pa.Schema],
) -> dict[str, Layout]:
    """A layout for each source that is to be clustered. Columns with no table are for the largest."""
    schemas = {**loaded, **{name: source.schema for name, source in sources.items()}}
    columns = {
        name.casefold(): {each.casefold() for each in schema.names} for name, schema in schemas.items()
    }
    layouts = {}
    for table, order in (cluster_by if isinstance(cluster_by, Mapping) else {None: cluster_by}).items():
        layout = Layout.parse(order, references)
        if layout.cluster_by:
            name = _chosen_table(sources, table)
            if name in layouts:
                raise DataError(f"two cluster orders are given for {name}")
            layouts[name] = _fitted(layout, columns[name.casefold()], columns)
    used = {each.column for layout in layouts.values() for each in layout.references}
    if unused := [column for column in references or () if column not in used]:
        raise DataError(f"a reference is given for {unused[0]}, but no clustered table has that column")
    return layouts


def _chosen_table(sources: Mapping[str, Source], table: str | None) -> str:
    if table is None:
        return max(sources, key=lambda name: sum(sources[name].piece_rows))
    for name in sources:
        if name.casefold() == str(table).casefold():
            return name
    raise DataError(f"cannot cluster {table!r}: the tables being loaded are {', '.join(sources)}")


def _fitted(layout: Layout, own: set[str], columns: Mapping[str, set[str]]) -> Layout:
    """In the data's spellings, with the table's own references and the known ones that its order needs."""
    everywhere = set().union(*columns.values())
    brands = [name for name in ssb.BRAND_COLUMN_NAMES if name in everywhere]
    order = tuple(
        brands[0] if brands and name.casefold() in set(ssb.BRAND_COLUMN_NAMES) - everywhere else name
        for name in layout.cluster_by
    )
    given = [each for each in layout.references if each.column.casefold() in own]
    undeclared = own - {each.column.casefold() for each in given}
    wanted = {name.rpartition(".")[2].casefold() for name in order} - own
    known = [
        Reference(each.column, table, each.key)
        for each in _KNOWN
        for table in [_spelled(each, columns)]
        if table and each.column in undeclared and wanted & columns[table]
    ]
    return replace(layout, cluster_by=order, references=(*given, *known))


def _spelled(reference: Reference, columns: Mapping[str, set[str]]) -> str | None:
    tables = (table for table in columns if ssb.standard_name(table) == reference.table)
    return next((table for table in tables if reference.key in columns[table]), None)
