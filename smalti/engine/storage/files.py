"""Parquet and Arrow IPC files as sources. Opening reads their layout; columns are read when first used."""

import os
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from smalti.engine.storage.source import ArrowSource, Source
from smalti.errors import DataError
from smalti.operators.threads import core_count

PARQUET_MAGIC, IPC_FILE_MAGIC = b"PAR1", b"ARROW1"
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}

# Text stored in fewer bytes a value than this is mostly dictionary codes, and is best read as such.
_MOST_CODED_BYTES = 4


@contextmanager
def data_errors(action: str) -> Iterator[None]:
    """Turn the failures of the file system and of Arrow into one line that starts with "cannot <action>"."""
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        number = getattr(error, "errno", None)
        reason = os.strerror(number) if number else " ".join(str(error).split())
        raise DataError(f"cannot {action}: {reason}") from error


def open_unpacked(path: Path) -> pa.NativeFile:
    """A text file's bytes, decompressed as its suffix says."""
    suffix = path.suffix.lower()
    if suffix in (".xz", ".zip"):
        raise DataError(f"{path}: {suffix} files cannot be read; unpack it, or use {', '.join(_CODECS)}")
    return pa.input_stream(path, _CODECS.get(suffix))


def check_column_names(schema: pa.Schema, origin: object) -> None:
    if not schema.names:
        raise DataError(f"{origin} has no columns")
    for name, count in Counter(name.casefold() for name in schema.names).items():
        if count > 1:
            raise DataError(f"{origin} has {count} columns named {name!r}; names ignore letter case")


def read_pieces(source: Source, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Each piece in order, in the schema's own types. All cores read ahead, by a piece or two of memory."""
    schema = pa.schema([source.schema.field(name) for name in columns or source.schema.names])
    pieces_ahead = -(-2 * core_count() // len(schema))
    pending: deque[list[Future[pa.Array]]] = deque()

    def read(field: pa.Field, piece: int) -> pa.Array:
        values = source.read(field.name, piece)
        if pa.types.is_dictionary(values.type) and not pa.types.is_dictionary(field.type):
            values = values.cast(values.type.value_type)  # Arrow cannot go straight to a view type
        return values.cast(field.type)

    def oldest() -> pa.Table:
        return pa.table([column.result() for column in pending.popleft()], schema=schema)

    with ThreadPoolExecutor(core_count()) as pool:
        for piece in range(len(source.piece_rows)):
            pending.append([pool.submit(read, field, piece) for field in schema])
            if len(pending) > pieces_ahead:
                yield oldest()
        while pending:
            yield oldest()


class File(ABC):
    """A file of chunks: Parquet's row groups or Arrow's record batches."""

    schema: pa.Schema
    chunk_rows: list[int]

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with data_errors(f"read {path}"):
            self.version = self._current_version()
            self._read_layout()
        check_column_names(self.schema, path)

    def read(self, column: str, chunks: range) -> pa.ChunkedArray:
        with data_errors(f"read column {column} of {self.path}"):
            try:
                values = self._read_column(column, chunks)
            finally:
                if self._current_version() != self.version:
                    raise DataError(f"{self.path} has changed since it was loaded: load it again")
            values.validate(full=True)  # kernels trust offsets and dictionary codes
        if len(values) != sum(self.chunk_rows[chunk] for chunk in chunks):
            raise DataError(f"{self.path} is damaged: column {column} has the wrong number of rows")
        return values

    def _current_version(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    @abstractmethod
    def _read_layout(self) -> None:
        """Set `schema` and `chunk_rows`."""

    @abstractmethod
    def _read_column(self, column: str, chunks: range) -> pa.ChunkedArray: ...


class ParquetFile(File):
    def _read_layout(self) -> None:
        import pyarrow.parquet as pq  # it brings in every file system, and TLS

        with pa.OSFile(str(self.path)) as stream:
            file = pq.ParquetFile(stream)
        self._metadata = metadata = file.metadata
        self.schema = file.schema_arrow
        self.chunk_rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        self._text_leaves = {
            leaf.path: index
            for index, leaf in enumerate(map(file.schema.column, range(metadata.num_columns)))
            if leaf.logical_type.type == "STRING"
        }

    def _read_column(self, column: str, chunks: range) -> pa.ChunkedArray:
        import pyarrow.parquet as pq

        with pa.OSFile(str(self.path)) as stream:
            file = pq.ParquetFile(
                stream,
                metadata=self._metadata,
                read_dictionary=[column] if self._is_coded_text(column, chunks[0]) else None,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            return file.read_row_groups(chunks, [column], use_threads=False).column(column)

    def _is_coded_text(self, column: str, group: int) -> bool:
        if column not in self._text_leaves:
            return False
        stored = self._metadata.row_group(group).column(self._text_leaves[column])
        return (
            stored.has_dictionary_page
            and stored.total_uncompressed_size < _MOST_CODED_BYTES * stored.num_values
        )


class IpcFile(File):
    """Never memory-mapped, since a mapped file that someone shortens kills the process."""

    def _read_layout(self) -> None:
        with pa.OSFile(str(self.path)) as stream:
            reader = pa.ipc.open_file(stream)
            self.schema = reader.schema
            self.chunk_rows = [len(batch) for batch in self._read_field(0, range(reader.num_record_batches))]

    def _read_column(self, column: str, chunks: range) -> pa.ChunkedArray:
        batches = self._read_field(self.schema.get_field_index(column), chunks)
        return pa.chunked_array([batch.column(0) for batch in batches])

    def _read_field(self, field: int, chunks: range) -> Iterator[pa.RecordBatch]:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[field])
        with pa.OSFile(str(self.path)) as stream:
            yield from map(pa.ipc.open_file(stream, options=options).get_batch, chunks)


class FileSource(Source):
    """One file, its small chunks joined into larger pieces."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.schema = file.schema
        self._pieces = list(_join_chunks(file.chunk_rows))
        self.piece_rows = [sum(file.chunk_rows[chunk] for chunk in chunks) for chunks in self._pieces]

    def read(self, column: str, piece: int) -> pa.ChunkedArray:
        return self._file.read(column, self._pieces[piece])


def _join_chunks(chunk_rows: list[int]) -> Iterator[range]:
    first = rows = 0
    for chunk, more_rows in enumerate(chunk_rows):
        if rows and rows + more_rows > ArrowSource.PIECE_ROWS:
            yield range(first, chunk)
            first, rows = chunk, 0
        rows += more_rows
    if rows:
        yield range(first, len(chunk_rows))
