"""Turns what a user points at (a file, a glob, a folder or an Arrow object) into sources."""

import glob
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from pathlib import Path

import pyarrow as pa

from smalti.engine.storage.files import (
    IPC_FILE_MAGIC,
    PARQUET_MAGIC,
    FileSource,
    IpcFile,
    ParquetFile,
    check_column_names,
    data_errors,
)
from smalti.engine.storage.source import ArrowSource, Source
from smalti.errors import DataError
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
    Format.CSV: r"\.[ct]sv(\.\w+)?$",
    Format.JSON: r"\.(nd)?jsonl?(\.\w+)?$",
}
_READABLE = (Format.PARQUET, Format.ARROW, Format.DBGEN)
_READABLE_FILES = "Parquet, Arrow IPC or SSB .tbl files"


def open_table(name: str, data: object) -> Source:
    """One table, from a file, a glob, a folder of parts, or anything with `__arrow_c_stream__`."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        with data_errors(f"read {data}"):
            return _open_files(name, _find_parts(_expand(data)))
    if not hasattr(data, "__arrow_c_stream__"):
        raise DataError(
            f"cannot load {type(data).__name__}: give a path, or an object with __arrow_c_stream__"
        )
    try:
        table = data if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data).read_all()
    except (OSError, ValueError, TypeError, pa.ArrowException) as error:
        raise DataError(f"cannot read table {name} as Arrow data: {error}") from error
    check_column_names(table.schema, f"table {name}")
    return ArrowSource(table)


def open_folder(folder: str | os.PathLike[str]) -> dict[str, Source]:
    """A table for each data file, set of dbgen chunks or subfolder of parts."""
    folder = _expand(folder)
    with data_errors(f"read the folder {folder}"):
        entries = _visible(folder)
        _refuse_partitions([entry for entry in entries if entry.is_dir()], folder)
        return _open_entries(entries, folder)


def open_paths(paths: Sequence[Path]) -> dict[str, Source]:
    tables: dict[str, Source] = {}
    for path in paths:
        more = open_path(path)
        if repeated := set(map(str.casefold, more)) & set(map(str.casefold, tables)):
            raise DataError(f"{path} holds a second table named {min(repeated)}")
        tables |= more
    return tables


def open_path(path: str | os.PathLike[str]) -> dict[str, Source]:
    """The tables of a folder, or the one table of a file, named after it."""
    path = _expand(path)
    with data_errors(f"read {path}"):
        if path.is_dir():
            return open_folder(path)
        path.stat()
    return {_table_name(path): open_table(_table_name(path), path)}


def _expand(path: str | os.PathLike[str]) -> Path:
    if not os.fspath(path) or "://" in os.fspath(path):
        raise DataError(f"{os.fspath(path)!r} is not the path of a local file or folder")
    return Path(os.path.expanduser(path))


def _open_entries(entries: Sequence[Path], folder: Path) -> dict[str, Source]:
    tables: dict[str, list[Path]] = defaultdict(list)
    skipped = []
    for entry in entries:
        formats = {_format_of(file) for file in _files_under(entry)}
        if formats.intersection(_READABLE):
            tables[_table_name(entry).casefold()].append(entry)
        elif formats - {None}:
            skipped.append(entry.name)
    unsupported = f"CSV and JSON files are not supported ({', '.join(skipped)})"
    if not tables:
        raise DataError(f"{folder} holds no {_READABLE_FILES}" + (f"; {unsupported}" if skipped else ""))
    if skipped:
        warnings.warn(f"skipped in {folder}: {unsupported}", stacklevel=4)
    return {_table_name(members[0]): _open_members(members) for members in tables.values()}


def _open_members(entries: Sequence[Path]) -> Source:
    name = _table_name(entries[0])
    if len(entries) > 1 and not all(dbgen.FILE_NAME.fullmatch(entry.name) for entry in entries):
        raise DataError(f"{' and '.join(map(str, entries))} would be the same table, {name}: keep one")
    return _open_files(name, [file for entry in entries for file in _find_parts(entry)])


def _table_name(entry: Path) -> str:
    if name := dbgen.FILE_NAME.fullmatch(entry.name):
        return name["table"]
    return entry.stem if _format_by_name(entry) else entry.name


def _find_parts(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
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
    if not files:
        raise DataError(f"{path} holds no {_READABLE_FILES}")
    _refuse_partitions([file.parent for file in files], root)
    return list(dict.fromkeys(files))  # ** matches both a folder and the files in it


def _refuse_partitions(folders: Sequence[Path], root: Path) -> None:
    for folder in folders:
        for part in folder.relative_to(root).parts:
            if "=" in part:
                raise DataError(
                    f"{root} has Hive partitions ({part}), which are not supported: "
                    "read it with pyarrow.parquet.read_table and load the result"
                )


def _natural_order(path: Path) -> list[str | int]:
    """Part 2 comes before part 10."""
    return [int(run) if index % 2 else run for index, run in enumerate(re.split(r"(\d+)", str(path)))]


def _is_hidden(name: str) -> bool:
    """Spark and Dask start their markers, summaries and unfinished work with an underscore."""
    return name.startswith((".", "_"))


def _visible(folder: Path) -> list[Path]:
    return sorted((entry for entry in folder.iterdir() if not _is_hidden(entry.name)), key=_natural_order)


def _files_under(entry: Path) -> list[Path]:
    return [file for inner in _visible(entry) for file in _files_under(inner)] if entry.is_dir() else [entry]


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


def _open_files(name: str, files: Sequence[Path]) -> Source:
    formats = {_format_by_name(file) or _format_by_content(file): file for file in files}
    for file_format, file in formats.items():
        if file_format not in _READABLE:
            kind = f"{file_format.value} files are" if file_format else "this kind of file is"
            raise DataError(f"cannot read {file}: {kind} not supported; use {_READABLE_FILES}")
    if len(formats) > 1:
        raise DataError(
            f"the files of one table must have one format: {' and '.join(map(str, formats.values()))}"
        )
    if Format.DBGEN in formats:
        return dbgen.read_dbgen(files, name)
    return FileSource([ParquetFile(file) if Format.PARQUET in formats else IpcFile(file) for file in files])
