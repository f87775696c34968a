"""What the experiments share: their hardware, their data, and the check of their answers."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from smalti.database import open_session
from smalti.engine.session import Session
from smalti.engine.storage.packed import PackedColumn
from smalti.engine.storage.plane import Plane
from smalti.engine.storage.source import Source
from smalti.engine.storage.table import Progress, Table
from smalti.errors import Error
from smalti.operators.targets.intrinsics import TILE_ROWS
from smalti.queries.reference import columns_read
from smalti.queries.suites import read_queries
from smalti.ssb_data.generator import generate

Record = dict[str, Any]  # a line of the CSV

_LEAST_SEGMENTS = 256
_MOST_SEGMENT_ROWS = 2**20


@dataclass(frozen=True)
class Setup:
    devices: str = "auto"
    scale_factor: float = 1
    seed: int = 0

    def stamp(self, hardware: str) -> Record:
        """The columns with which a line can be repeated."""
        return {"hardware": hardware, "sf": self.scale_factor, "seed": self.seed}


@dataclass(frozen=True)
class Cards:
    """The real devices behind a list of names. The CPU stands for one card."""

    names: list[str]
    description: str

    @classmethod
    def behind(cls, devices: str) -> "Cards":
        with closing(open_session(devices)) as session:
            if len({device.kind for device in session.devices}) > 1:
                raise Error(f"this experiment needs devices of one kind, not {devices!r}")
            models = {device.name.partition("#")[0]: device.target.name for device in session.devices}
        description = " + ".join(sorted(set(models.values())))
        return cls(list(models), description if len(models) == 1 else f"{len(models)} cards: {description}")

    def are_enough_for(self, count: int) -> bool:
        return count <= len(self.names)

    def devices(self, count: int) -> str:
        """Real cards if there are enough, and otherwise logical devices on the first."""
        real = self.are_enough_for(count) and self.names != ["cpu"]  # the plain CPU has no cache
        return ",".join(self.names[:count]) if real else f"{self.names[0]}*{count}"


@dataclass(frozen=True)
class Workload:
    """Queries, and tables that are packed once for any number of sessions."""

    queries: dict[str, str]
    tables: list[Table]
    columns: list[PackedColumn]  # that the queries read

    def planes(self, devices: str) -> list[Plane]:
        """The columns in the form that some devices cache."""
        with self.session(devices) as session:
            run_rows = session.devices[0].tuning.run_rows
        return [plane for column in self.columns for plane in column.planes_read(run_rows)]

    @classmethod
    def pack(cls, queries: dict[str, str], sources: Mapping[str, Source], progress: Progress) -> "Workload":
        rows = segment_rows_for(max(sum(source.piece_rows) for source in sources.values()))
        tables, packed = [], list[PackedColumn]()
        for name, columns in columns_read(queries.values(), sources).items():
            tables.append(table := Table(name, sources[name], rows, progress))
            table.pack(columns)
            packed += map(table.column, columns)
        return cls(queries, tables, packed)

    @classmethod
    def ssb(cls, scale_factor: float, progress: Progress) -> "Workload":
        return cls.pack(read_queries("ssb"), generate(scale_factor), progress)

    @contextmanager
    def session(self, devices: str, **options: Any) -> Iterator[Session]:
        """A new session, with empty caches."""
        with closing(Session(devices, **options)) as session:
            session.share_tables(self.tables)
            yield session


def segment_rows_for(rows: int) -> int:
    """A power of two that makes a few hundred segments, so that a cache can hold a part of a column."""
    return min(_MOST_SEGMENT_ROWS, 1 << (max(TILE_ROWS, rows // _LEAST_SEGMENTS).bit_length() - 1))


class Answers:
    """Holds each query to the rows that it gave first, in any order."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[pa.Table, str]] = {}

    def check(self, query: str, answer: pa.Table, setting: str) -> None:
        rows = answer.sort_by([(name, "ascending") for name in answer.column_names])
        first, first_setting = self._first.setdefault(query, (rows, setting))
        if not rows.equals(first):
            raise Error(f"{query} has one answer with {first_setting} and another with {setting}")
