"""The one file that says which tables a database has. Replacing it is what makes a change happen."""

import base64
import json
import os
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from smalti.engine.storage.layout import Layout, Reference
from smalti.errors import DataError
from smalti.saved.disk import damaged, sync

FORMAT_VERSION = 1
MANIFEST = "smalti-manifest.json"
NEXT_MANIFEST = "smalti-manifest.next"


# The fields of these three classes are the format's keys: see docs/saved.md before changing one.
@dataclass(frozen=True)
class PackingEntry:
    low: int
    high: int
    nullable: bool
    widths: list[int]
    sorted_texts: bool
    distinct: int
    ascending: bool


@dataclass(frozen=True)
class ColumnEntry:
    file: str
    size: int
    checksums: list[int]
    packing: PackingEntry | None  # None for a column that is kept as plain Arrow


@dataclass(frozen=True)
class TableEntry:
    name: str
    folder: str
    rows: int
    segment_rows: int
    schema: pa.Schema
    layout: Layout
    columns: list[ColumnEntry]


def read_manifest(root: Path) -> list[TableEntry]:
    path = root / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        version, checksum = manifest["version"], manifest.pop("checksum", None)
        intact, newer = checksum == _checksum(manifest), version > FORMAT_VERSION
    except FileNotFoundError:
        raise damaged(path, "is missing") from None
    except (ValueError, KeyError, TypeError):
        raise damaged(path, "is not a manifest") from None
    if newer:
        raise DataError(
            f"{root} is saved in format {version}, which is newer than this Smalti's format "
            f"{FORMAT_VERSION}: upgrade Smalti" + ("" if intact else " (or else its manifest is damaged)")
        )
    if not intact:
        raise damaged(path, "does not match its checksum")
    return [_table_from_json(table) for table in manifest["tables"]]


def write_manifest(root: Path, tables: Sequence[TableEntry]) -> None:
    """Whatever happens meanwhile, the manifest afterwards is the whole old one or the whole new one."""
    manifest = {"version": FORMAT_VERSION, "tables": [_table_to_json(table) for table in tables]}
    with open(root / NEXT_MANIFEST, "w", encoding="ascii") as file:
        file.write(json.dumps(manifest | {"checksum": _checksum(manifest)}, indent=1) + "\n")
    sync(root / NEXT_MANIFEST)
    os.replace(root / NEXT_MANIFEST, root / MANIFEST)
    sync(root)


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode())


def _table_to_json(table: TableEntry) -> dict[str, Any]:
    layout = table.layout
    return vars(table) | {
        "schema": base64.b64encode(table.schema.serialize()).decode(),
        "layout": {
            "cluster_by": list(layout.cluster_by),
            "references": [[each.column, each.table, each.key] for each in layout.references],
        },
        "columns": [asdict(column) for column in table.columns],
    }


def _table_from_json(table: dict[str, Any]) -> TableEntry:
    layout = table["layout"]
    return TableEntry(
        table["name"],
        table["folder"],
        table["rows"],
        table["segment_rows"],
        pa.ipc.read_schema(pa.py_buffer(base64.b64decode(table["schema"]))),
        Layout(tuple(layout["cluster_by"]), tuple(Reference(*each) for each in layout["references"])),
        [
            ColumnEntry(**column | {"packing": column["packing"] and PackingEntry(**column["packing"])})
            for column in table["columns"]
        ],
    )
