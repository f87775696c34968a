"""A named table whose columns are packed on first use."""

from smalti.engine.storage.source import Source


class Table:
    def __init__(self, name: str, source: Source, segment_rows: int = 2**20) -> None:
        self.name = name
        self.source = source
        self.schema = source.schema
        self.rows = sum(source.piece_rows)
        self.segment_rows = segment_rows
