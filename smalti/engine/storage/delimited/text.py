"""Opens a text file, and names the line at which it is not in the encoding given."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

import pyarrow as pa

from smalti.engine.storage.delimited.options import option
from smalti.engine.storage.files import data_errors, open_unpacked
from smalti.errors import DataError


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    with _reading(path, encoding), _decoded(path, encoding, "strict") as text:
        yield text


@contextmanager
def open_utf8(path: Path, encoding: str) -> Iterator[BinaryIO]:
    """For pyarrow, which checks the bytes of a UTF-8 file faster than Python decodes them."""
    with (
        _reading(path, encoding),
        io.BufferedReader(pa.transcoding_input_stream(open_unpacked(path), encoding, "utf-8")) as stream,
    ):
        yield stream


def _decoded(path: Path, encoding: str, errors: str) -> TextIO:
    codec = "utf-8-sig" if re.fullmatch("utf[-_]?8", encoding, re.I) else encoding
    return io.TextIOWrapper(open_unpacked(path), codec, errors, newline="")


@contextmanager
def _reading(path: Path, encoding: str) -> Iterator[None]:
    with data_errors(f"read {path}"):
        try:
            yield
        except UnicodeDecodeError as error:
            with _decoded(path, encoding, "replace") as text:
                line = next((number for number, line in enumerate(text, 1) if "\ufffd" in line), 1)
            raise wrong_encoding(path, line, encoding) from error


def wrong_encoding(path: Path, line: int, encoding: str) -> DataError:
    return DataError(
        f"{path}, line {line} is not {encoding} text: name the file's encoding, "
        f"such as {option('encoding', 'cp1252')} or utf-16"
    )
