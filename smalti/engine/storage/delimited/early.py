"""Converts columns while a file is split, so that their texts are looked at once and never kept."""

from collections.abc import Mapping
from contextlib import suppress

import pyarrow as pa

from smalti.engine.storage.delimited.plain import Texts
from smalti.engine.storage.delimited.readings import Reading, trimmed
from smalti.engine.storage.delimited.rows import read_regular_rows
from smalti.engine.storage.delimited.shape import Shape
from smalti.engine.storage.source import Source


class Misread(Exception):
    """A value does not fit the reading that its column's first values had."""


def read_converting(shape: Shape, readings: Mapping[str, Reading]) -> Source:
    """`readings` has casefolded names. The other columns stay text."""
    own = [readings.get(name.casefold()) for name in shape.names]
    schema = pa.schema(zip(shape.names, [each.type if each else pa.string() for each in own], strict=True))

    def convert(table: pa.Table) -> pa.Table:
        return pa.Table.from_arrays(list(map(_converted, own, table.columns)), schema=schema)

    return read_regular_rows(shape, schema, convert)


def _converted(reading: Reading | None, texts: Texts) -> pa.ChunkedArray:
    if reading is None or reading.admits is None:
        return texts
    with suppress(ValueError):  # Arrow's errors too
        if reading.admits(texts) or reading.admits(texts := trimmed(texts)):
            return reading.convert(texts)
    raise Misread
