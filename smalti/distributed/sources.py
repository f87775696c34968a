"""Describes some of a table's rows so that a worker can read them itself."""

import io
import pickle
from pathlib import Path
from typing import Any

import cloudpickle
import pyarrow as pa

from smalti.distributed.parcels import from_stream, to_stream
from smalti.engine.storage.appending import pieces_of
from smalti.engine.storage.delimited.source import DelimitedSource
from smalti.engine.storage.files import File, data_errors
from smalti.engine.storage.row_ranges import RowRange, row_range
from smalti.engine.storage.source import ArrowSource, Source
from smalti.engine.storage.spool import Spool
from smalti.engine.types import from_arrow
from smalti.errors import DataError
from smalti.saved.table import SavedSource


class DistantFile:
    """A file that the client has opened. A worker opens it again only if its share has rows there."""

    def __init__(self, kind: type[File], path: Path, version: tuple[int, ...]) -> None:
        self._kind, self._path, self._version = kind, path, version
        self._file: File | None = None

    def check(self) -> None:
        with data_errors(f"read {self._path}"):
            status = self._path.stat()
        # Each machine may number the same file differently, and keep its time less finely.
        _, size, nanoseconds = self._version
        if (status.st_size, status.st_mtime_ns // 10**9) != (size, nanoseconds // 10**9):
            raise DataError(
                f"{self._path} differs in size or time from the file that the client loaded: load it again"
            )

    def read(self, column: str, chunks: range) -> pa.ChunkedArray:
        if self._file is None:
            self.check()
            self._file = self._kind(self._path)
        return self._file.read(column, chunks)


class _OnlyHere(Exception):
    """The rows are in this process's memory or temporary files."""


class _Writer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.files: list[DistantFile] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ArrowSource | Spool | DelimitedSource):
            raise _OnlyHere
        if isinstance(value, SavedSource):
            return SavedSource, (value.root, value.entry)
        if isinstance(value, File):
            description = type(value), value.path, value.version
            self.files.append(DistantFile(*description))
            return DistantFile, description
        return super().reducer_override(value)


def _by_reference(source: Source) -> tuple[bytes, list[DistantFile]] | None:
    stream = io.BytesIO()
    writer = _Writer(stream)
    try:
        writer.dump(source)
    except (_OnlyHere, TypeError, pickle.PicklingError):
        return None
    return stream.getvalue(), writer.files


class _Rebuilt:
    """Pickles as a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return self._call


class _Sent(Source):
    """One piece, as an Arrow stream."""

    def __init__(self, data: pa.Buffer) -> None:
        self._table = from_stream(data)
        self.schema, self.piece_rows = self._table.schema, [len(self._table)]

    def read(self, column: str, piece: int) -> pa.ChunkedArray:
        return self._table.column(column)


class Describer:
    """Files and generators go by reference. Rows that only this process has are sent."""

    def __init__(self, source: Source) -> None:
        self._source = source
        found = {each: _by_reference(each) for each in dict.fromkeys(each for each, _ in pieces_of(source))}
        self._references = {each: _Rebuilt(pickle.loads, own[0]) for each, own in found.items() if own}
        self.files = [file for own in found.values() if own for file in own[1]]

    def rows(self, start: int, stop: int) -> object:
        """What unpickles as a `Source` of those rows."""
        wanted, runs = row_range(self._source, start, stop), []
        readable = [field.name for field in wanted.schema if from_arrow(field.type)]
        for number, (source, piece, first, rows) in enumerate(wanted.runs):
            if source in self._references:
                runs.append((self._references[source], piece, first, rows))
            else:
                table = pa.table({name: wanted.read(name, number) for name in readable})
                runs.append((_Rebuilt(_Sent, to_stream(table)), 0, 0, rows))
        return _Rebuilt(RowRange, wanted.schema, runs)
