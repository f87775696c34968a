"""Writes generated tables as a folder of files, a piece at a time."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from smalti.engine.storage.files import data_errors, read_pieces
from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress
from smalti.errors import DataError
from smalti.ssb_data.schema import standard_name


def write_tables(
    tables: Mapping[str, Source], folder: Path, file_format: str, progress: Progress | None = None
) -> None:
    """`<table>.parquet`, `.arrow` or `.tbl` for each table."""
    with new_data_set(folder, tables) as staging:
        for name, source in tables.items():
            with _WRITERS[file_format](str(staging / f"{name}.{file_format}"), source.schema) as write:
                for done, piece in enumerate(read_pieces(source), 1):
                    write(piece)
                    if progress:
                        progress(f"writing {name}", done, len(source.piece_rows))


@contextmanager
def new_data_set(folder: Path, tables: Iterable[str]) -> Iterator[Path]:
    """A hidden folder to write in. Its files move into `folder` once all are whole, and replace nothing."""
    names = set(tables)

    def refuse_to_mix() -> None:
        for entry in sorted(folder.iterdir()):
            if standard_name(entry.name.partition(".")[0]) in names:
                raise DataError(f"{entry} already exists: remove the old tables, or choose another folder")

    with data_errors(f"write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        refuse_to_mix()
        with tempfile.TemporaryDirectory(prefix=".incomplete-", dir=folder) as staging:
            yield Path(staging)
            refuse_to_mix()
            for file in sorted(Path(staging).iterdir()):
                file.rename(folder / file.name)


@contextmanager
def _parquet_writer(path: str, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    text_columns = [field.name for field in schema if field.type == pa.string()]
    with pq.ParquetWriter(path, schema, use_dictionary=text_columns, write_page_checksum=True) as writer:
        yield writer.write_table


@contextmanager
def _arrow_writer(path: str, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    with pa.OSFile(path, "wb") as stream, pa.ipc.new_file(stream, schema) as writer:
        yield writer.write_table


@contextmanager
def _tbl_writer(path: str, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="|", quoting_style="none")
    closing = pa.field("", pa.null())  # dbgen ends each line with a separator
    with pyarrow.csv.CSVWriter(path, schema.append(closing), write_options=options) as writer:
        yield lambda piece: writer.write_table(piece.append_column(closing, pa.nulls(len(piece))))


_WRITERS = {"parquet": _parquet_writer, "arrow": _arrow_writer, "tbl": _tbl_writer}
