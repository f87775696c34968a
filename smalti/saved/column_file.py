"""One column as one Arrow IPC file, which is written once and then only mapped."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from smalti.engine.storage.buffers import as_arrow, as_numpy
from smalti.engine.storage.dictionary import Dictionary
from smalti.engine.storage.domain import Domain
from smalti.engine.storage.packed import Coding, PackedColumn
from smalti.engine.storage.plane import Plane
from smalti.engine.types import SqlType
from smalti.saved.disk import checksums, damaged
from smalti.saved.manifest import ColumnEntry, PackingEntry

_CACHE_LINE = 64


def write_packed(path: Path, column: PackedColumn) -> ColumnEntry:
    coding, domain, dictionary = column.coding, column.domain, column.domain.dictionary
    arrays = {f"plane_{number}": as_arrow(plane.words) for number, plane in enumerate(column.planes)}
    arrays["segment_bounds"] = as_arrow(column.segment_bounds.astype(np.int64).ravel())
    arrays["sample"] = as_arrow(column.sample)
    if coding.listed is not None:
        arrays["listed"] = as_arrow(coding.listed.astype(np.int64))
    if dictionary is not None:
        arrays["texts"] = dictionary.texts
    with pa.OSFile(str(path), "wb") as file:
        _write_row(file, _aligned(arrays))
    packing = PackingEntry(
        low=domain.low,
        high=domain.high,
        nullable=domain.nullable,
        widths=coding.widths,
        sorted_texts=dictionary is not None and dictionary.ordered,
        distinct=round(column.distinct),
        ascending=bool(column.ascending),
    )
    return _entry(path, packing)


def read_packed(folder: Path, entry: ColumnEntry, type: SqlType, rows: int) -> PackedColumn:
    packing = entry.packing
    assert packing is not None
    arrays = _read_row(file := _map_checked(folder / entry.file, entry))
    texts = arrays.get("texts")
    dictionary = None if texts is None else Dictionary(_with_padding(texts, file), packing.sorted_texts)
    domain = Domain(type, packing.low, packing.high, packing.nullable, dictionary)
    return PackedColumn(
        rows,
        Coding(domain, as_numpy(arrays["listed"], np.int64) if "listed" in arrays else None),
        tuple(
            Plane(width, as_numpy(arrays[f"plane_{number}"], np.uint32), mapped=True)
            for number, width in enumerate(packing.widths)
        ),
        as_numpy(arrays["segment_bounds"], np.int64).reshape(-1, 2).copy(),
        as_numpy(arrays["sample"], np.int64).copy(),
        packing.distinct,
        packing.ascending,
    )


def _with_padding(texts: pa.Array, file: pa.Buffer) -> pa.Array:
    """The file's footer serves as the bytes that kernels read past the last text, which saves a copy."""
    valid, offsets, data = texts.buffers()
    if not data:
        return texts
    return pa.Array.from_buffers(
        texts.type, len(texts), [valid, offsets, file[data.address - file.address :]]
    )


def write_plain(path: Path, field: pa.Field, parts: Iterable[pa.Array | pa.ChunkedArray]) -> ColumnEntry:
    """In the stream format, since only that lets nested dictionaries differ between batches."""
    schema = pa.schema([field])
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for part in parts:
            writer.write_table(pa.table([part], schema=schema))
    return _entry(path, None)


def read_plain(folder: Path, entry: ColumnEntry) -> pa.ChunkedArray:
    return pa.ipc.open_stream(_map_checked(folder / entry.file, entry)).read_all().column(0)


def _entry(path: Path, packing: PackingEntry | None) -> ColumnEntry:
    return ColumnEntry(path.name, path.stat().st_size, checksums(path), packing)


def _map_checked(path: Path, entry: ColumnEntry) -> pa.Buffer:
    """Kernels trust every code and offset, so nothing is used before all of it is checked."""
    try:
        size = path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        raise damaged(path, "is missing") from None
    if size != entry.size:
        raise damaged(path, f"has {size:,} bytes instead of {entry.size:,}")
    if checksums(path) != entry.checksums:
        raise damaged(path, "does not match its checksum")
    with pa.memory_map(str(path)) as file:  # the mapping outlives the descriptor
        return file.read_buffer()


def _write_row(file: pa.NativeFile, arrays: dict[str, pa.Array]) -> None:
    """Arrays of different lengths share a record batch by each being the one list of a column."""
    lists = [
        pa.LargeListArray.from_arrays(as_arrow(np.array([0, len(array)], np.int64)), array)
        for array in arrays.values()
    ]
    batch = pa.RecordBatch.from_arrays(lists, list(arrays))
    with pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)


def _read_row(file: pa.Buffer) -> dict[str, pa.Array]:
    batch = pa.ipc.open_file(file).get_batch(0)
    return {name: column.values for name, column in zip(batch.schema.names, batch.columns, strict=True)}


def _aligned(arrays: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Start the first plane on a cache line; Arrow promises 8 bytes. A tiny trial file shows how."""

    def padded(arrays: dict[str, pa.Array], size: int) -> dict[str, pa.Array]:
        return {"padding": as_arrow(np.zeros(size, np.uint8)), **arrays}

    if not len(arrays["plane_0"]):
        return arrays
    trial = pa.BufferOutputStream()
    _write_row(trial, padded({name: array[:1] for name, array in arrays.items()}, 0))
    file = trial.getvalue()
    offset = _read_row(file)["plane_0"].buffers()[1].address - file.address
    return padded(arrays, -offset % _CACHE_LINE)
