"""Turns what a user points at (a file, a glob, a folder or an Arrow object) into sources.

Each reader is imported when it is needed, so that a short run pays for no other.
"""

import glob
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import pyarrow as pa

from smalti.engine.storage.delimited.options import TextOptions
from smalti.engine.storage.files import (
    IPC_FILE_MAGIC,
    PARQUET_MAGIC,
    FileSource,
    IpcFile,
    ParquetFile,
    check_column_names,
    data_errors,
)
from smalti.engine.storage.parts import Part, Parts, partition_of
from smalti.engine.storage.source import ArrowSource, Source
from smalti.engine.storage.spool import spool_stream
from smalti.errors import DataError
from smalti.saved import is_database
from smalti.saved.table import saved_sources
from smalti.ssb_data import dbgen


class Format(Enum):
    PARQUET = "Parquet"
    ARROW = "Arrow IPC"
    DBGEN = "dbgen"
    CSV = "CSV"
    JSON = "JSON"


_SUFFIXES = {
    Format.PARQUET: r"\.(parquet|parq|pq)$",
    Format.ARROW: r"\.(arrows?|feather|ipc)$",
    Format.CSV: r"\.(csv|tsv|psv|tab)(\.(gz|bz2|zst|lz4|xz|zip))?$",
    Format.JSON: r"\.(nd)?jsonl?(\.\w+)?$",
}
_READABLE = (Format.PARQUET, Format.ARROW, Format.DBGEN, Format.CSV)
_READABLE_FILES = "Parquet, Arrow IPC, CSV, TSV or dbgen .tbl files"
_NAMED_TEXT = r"\.(txt|dat)(\.(gz|bz2|zst|lz4))?$"  # tables only when asked for, since notes look the same
_FEATHER_1_MAGIC = b"FEA1"
_DEFAULTS = TextOptions()


def open_table(name: str, data: object, options: TextOptions = _DEFAULTS) -> Source:
    """One table, from a file, a glob, a folder of parts, or anything with `__arrow_c_stream__`."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        with data_errors(f"read {data}"):
            source = _open_files(name, *_find_parts(local_path(data)), options)
        return _check_typed_columns({name: source}, options)[name]
    try:
        source = _open_object(data)
    except DataError:
        raise
    except Exception as error:  # each library has errors of its own
        raise DataError(f"cannot read table {name} as Arrow data: {error}") from error
    check_column_names(source.schema, f"table {name}")
    return source


def _open_object(data: Any) -> Source:
    library = type(data).__module__.partition(".")[0].lstrip("_")
    if library == "polars" and hasattr(data, "collect"):
        data = data.collect()
    elif library == "duckdb" and hasattr(data, "execute") and hasattr(data, "cursor"):
        data = data.to_arrow_reader()  # a connection, holding the result of `execute`
    elif library == "pandas" and hasattr(data, "columns"):
        data = pa.Table.from_pandas(data, preserve_index=any(data.index.names))
    elif library == "pyarrow" and hasattr(data, "scanner"):
        data = data.scanner().to_reader()
    if isinstance(data, pa.Table):
        return ArrowSource(data)
    if not hasattr(data, "__arrow_c_stream__"):
        raise DataError(
            f"cannot load {type(data).__name__}: give a path, or an object with __arrow_c_stream__"
        )
    reader = pa.RecordBatchReader.from_stream(data)
    return ArrowSource(reader.read_all()) if library == "polars" else spool_stream(reader)


def open_folder(folder: str | os.PathLike[str], options: TextOptions = _DEFAULTS) -> dict[str, Source]:
    """A table for each data file, set of dbgen chunks or subfolder of parts."""
    return _check_typed_columns(_open_folder(local_path(folder), options), options)


def _open_folder(folder: Path, options: TextOptions) -> dict[str, Source]:
    with data_errors(f"read the folder {folder}"):
        if is_database(folder):
            return saved_sources(folder)
        entries = _visible(folder)
        if any(entry.is_dir() and partition_of(entry.name) for entry in entries):
            name = folder.resolve().name
            return {name: _open_files(name, *_find_parts(folder), options)}
        return _open_entries(entries, folder, options)


def open_paths(paths: Sequence[Path], options: TextOptions = _DEFAULTS) -> dict[str, Source]:
    """The tables of each folder, and a table for each file or glob, named after the file or its folder."""
    tables: dict[str, Source] = {}
    for path in paths:
        more = _open_path(local_path(path), options)
        if repeated := set(map(str.casefold, more)) & set(map(str.casefold, tables)):
            raise DataError(f"{path} holds a second table named {min(repeated)}")
        tables |= more
    return _check_typed_columns(tables, options)


def _open_path(path: Path, options: TextOptions) -> dict[str, Source]:
    with data_errors(f"read {path}"):
        if path.is_dir():
            return _open_folder(path, options)
        files, root = _find_parts(path)
        names = {_table_name(file) for file in files}
        name = names.pop() if len(names) == 1 and files[0].parent == root else root.resolve().name
        return {name: _open_files(name, files, root, options)}


def _check_typed_columns(tables: dict[str, Source], options: TextOptions) -> dict[str, Source]:
    if not options.types:
        return tables
    from smalti.engine.storage.delimited.source import DelimitedSource

    texts = (source for source in tables.values() if isinstance(source, DelimitedSource))
    known = {name.casefold() for source in texts for name in source.schema.names}
    if unknown := [name for name in options.types if str(name).casefold() not in known]:
        raise DataError(f"a type is given for {unknown[0]!r}, but no CSV or TSV file has that column")
    return tables


def local_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"expected a path, not {type(path).__name__}")
    if not os.fspath(path) or "://" in os.fspath(path):
        raise DataError(f"{os.fspath(path)!r} is not the path of a local file or folder")
    return Path(os.path.expanduser(path))


def _open_entries(entries: Sequence[Path], folder: Path, options: TextOptions) -> dict[str, Source]:
    tables: dict[str, list[Path]] = defaultdict(list)
    skipped = []
    for entry in entries:
        formats = {_format_of(file) for file in _files_under(entry)}
        if formats.intersection(_READABLE):
            tables[_table_name(entry).casefold()].append(entry)
        elif formats - {None}:
            skipped.append(entry.name)
    unsupported = f"JSON files are not supported ({', '.join(skipped)})"
    if not tables:
        raise DataError(f"{folder} holds no {_READABLE_FILES}" + (f"; {unsupported}" if skipped else ""))
    if skipped:
        warnings.warn(f"skipped in {folder}: {unsupported}", stacklevel=4)
    return {_table_name(members[0]): _open_members(members, folder, options) for members in tables.values()}


def _open_members(entries: Sequence[Path], folder: Path, options: TextOptions) -> Source:
    name = _table_name(entries[0])
    if len(entries) > 1 and not all(dbgen.FILE_NAME.fullmatch(entry.name) for entry in entries):
        raise DataError(f"{' and '.join(map(str, entries))} would be the same table, {name}: keep one")
    return _open_files(name, [file for entry in entries for file in _find_parts(entry)[0]], folder, options)


def _table_name(entry: Path) -> str:
    if name := dbgen.FILE_NAME.fullmatch(entry.name):
        return name["table"]
    suffixes = "|".join([*_SUFFIXES.values(), _NAMED_TEXT])
    return re.sub(suffixes, "", entry.name, flags=re.I)


def _find_parts(path: Path) -> tuple[list[Path], Path]:
    """A table's files, and the folder below which `key=value` is a partition."""
    if path.is_file():
        return [path], path.parent
    if is_database(path):
        raise DataError(f"{path} is a saved database, not one table: give it to connect or load_folder")
    if path.is_dir():
        root, matches = path, [path]
    elif path.exists():
        raise DataError(f"{path} is not a regular file or a folder")
    else:
        root = next(parent for parent in path.parents if parent.is_dir())
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)), key=_natural_order)
        matches = [match for match in matches if not any(map(_is_hidden, match.relative_to(root).parts))]
        if not matches:
            raise DataError(f"there is no file or folder {path}")
    files = [file for match in matches for file in _files_under(match) if _format_of(file)]
    files = files or [match for match in matches if re.search(_NAMED_TEXT, match.name, re.I)]
    if not files:
        raise DataError(f"{path} holds no {_READABLE_FILES}")
    return list(dict.fromkeys(files)), root  # ** matches both a folder and the files in it


def _natural_order(path: Path) -> list[str | int]:
    """Part 2 comes before part 10."""
    return [int(run) if index % 2 else run for index, run in enumerate(re.split(r"(\d+)", str(path)))]


def _is_hidden(name: str) -> bool:
    """Spark and Dask start their markers, summaries and unfinished work with an underscore."""
    return name.startswith((".", "_"))


def _visible(folder: Path) -> list[Path]:
    return sorted((entry for entry in folder.iterdir() if not _is_hidden(entry.name)), key=_natural_order)


def _files_under(entry: Path) -> list[Path]:
    if not entry.is_dir():
        return [entry]
    # `smalti import . db` leaves a database among its sources.
    return [] if is_database(entry) else [file for inner in _visible(entry) for file in _files_under(inner)]


def _format_by_name(file: Path) -> Format | None:
    if dbgen.FILE_NAME.fullmatch(file.name):
        return Format.DBGEN
    return next((each for each, suffix in _SUFFIXES.items() if re.search(suffix, file.name, re.I)), None)


def _format_of(file: Path) -> Format | None:
    """Hive and Athena write parts with no suffix."""
    if file.suffix or not file.is_file():
        return _format_by_name(file)
    return _format_by_content(file)


def _format_by_content(file: Path) -> Format | None:
    with file.open("rb") as stream:
        start = stream.read(len(IPC_FILE_MAGIC))
    return (
        Format.PARQUET
        if start.startswith(PARQUET_MAGIC)
        else Format.ARROW
        if start == IPC_FILE_MAGIC
        else None
    )


def _format_of_named(file: Path, options: TextOptions) -> Format | None:
    is_text = options.separator or re.search(_NAMED_TEXT, file.name, re.I)
    return _format_by_name(file) or _format_by_content(file) or (Format.CSV if is_text else None)


def _open_files(name: str, files: Sequence[Path], root: Path, options: TextOptions) -> Source:
    formats = {_format_of_named(file, options): file for file in files}
    for file_format, file in formats.items():
        if file_format not in _READABLE:
            kind = f"{file_format.value} files are" if file_format else "this kind of file is"
            raise DataError(f"cannot read {file}: {kind} not supported; use {_READABLE_FILES}")
    if len(formats) > 1:
        raise DataError(
            f"the files of one table must have one format: {' and '.join(map(str, formats.values()))}"
        )
    if Format.DBGEN in formats:
        return dbgen.read_dbgen(files, name, options)
    if Format.CSV in formats:
        from smalti.engine.storage.delimited.source import DelimitedSource

        return DelimitedSource(files, root, options)
    open_file = _open_parquet if Format.PARQUET in formats else _open_arrow
    return Parts([Part(file, open_file(file)) for file in files], root)


def _open_parquet(path: Path) -> Source:
    return FileSource(ParquetFile(path))


def _open_arrow(path: Path) -> Source:
    with data_errors(f"read {path}"), pa.OSFile(str(path)) as stream:
        start = stream.read_at(len(IPC_FILE_MAGIC), 0)
        if start == IPC_FILE_MAGIC:
            return FileSource(IpcFile(path))
        # These forms have no index to find a column by, so they are read whole.
        import pyarrow.feather

        stream.seek(0)
        is_old = start.startswith(_FEATHER_1_MAGIC)
        reader = pyarrow.feather.read_table(stream).to_reader() if is_old else pa.ipc.open_stream(stream)
        check_column_names(reader.schema, path)
        return spool_stream(reader)
