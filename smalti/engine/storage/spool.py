"""Holds rows that can be read only once, such as parsed text or a stream, in bounded memory."""

import os
import tempfile
import weakref
from collections.abc import Iterable
from typing import BinaryIO

import pyarrow as pa

from smalti.engine.storage.files import data_errors
from smalti.engine.storage.source import ArrowSource, Source

MEMORY_BYTES = 2**28
_PIECE_BYTES = 2**26


class Spool(Source):
    """The first pieces stay in memory. The rest go to a temporary file that has no name to leave behind."""

    def __init__(self, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        self.schema = schema
        self.piece_rows: list[int] = []
        self._pieces: list[pa.Table | dict[str, tuple[int, int]]] = []
        self._bytes = 0
        self._file: BinaryIO | None = None
        waiting: list[pa.Table] = []
        rows = size = 0
        for table in filter(len, tables):
            waiting.append(table)
            rows, size = rows + len(table), size + table.nbytes
            if rows >= ArrowSource.PIECE_ROWS or size >= _PIECE_BYTES:
                self._add(pa.concat_tables(waiting), size)
                waiting, rows, size = [], 0, 0
        if waiting:
            self._add(pa.concat_tables(waiting), size)

    def _add(self, piece: pa.Table, size: int) -> None:
        self.piece_rows.append(len(piece))
        self._bytes += size
        if self._bytes <= MEMORY_BYTES:
            self._pieces.append(piece)
            return
        with data_errors(f"write a temporary file in {tempfile.gettempdir()}, which TMPDIR sets"):
            self._pieces.append({name: self._write(piece.select([name])) for name in piece.column_names})

    def _write(self, column: pa.Table) -> tuple[int, int]:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the source)
            weakref.finalize(self, self._file.close)
        start = self._file.tell()
        with pa.ipc.new_stream(self._file, column.schema) as writer:
            writer.write_table(column)
        self._file.flush()
        return self._file.tell() - start, start

    def read(self, column: str, piece: int) -> pa.ChunkedArray:
        held = self._pieces[piece]
        if not isinstance(held, dict):
            return held.column(column)
        assert self._file is not None
        return pa.ipc.open_stream(os.pread(self._file.fileno(), *held[column])).read_all().column(0)


def spool_stream(reader: pa.RecordBatchReader) -> Spool:
    def slices(batch: pa.RecordBatch) -> Iterable[pa.Table]:
        batch.validate(full=True)  # kernels trust offsets and dictionary codes
        table, rows = pa.Table.from_batches([batch]), ArrowSource.PIECE_ROWS
        return (table.slice(start, rows) for start in range(0, len(table), rows))

    return Spool(reader.schema, (table for batch in reader for table in slices(batch)))
