"""What Dask runs on workers. The scheduler loads this file too, so it imports the engine only when called."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple

from distributed import get_worker

from smalti.errors import DataError, DeviceError

if TYPE_CHECKING:
    from smalti.distributed.engines import Engine
    from smalti.distributed.parcels import Parcel
    from smalti.distributed.statistics import Summary
    from smalti.engine.result import MemoryUse

PartName = tuple[str, int, int]  # a `Part`, as a plain tuple


class Connection(NamedTuple):
    lease: str
    version: str
    options: bytes  # of the session, pickled


class Work(NamedTuple):
    """One stage, for one share."""

    connection: Connection
    fragment: bytes
    parts: list[PartName]
    input_sizes: list[int]  # how many parcels each input has
    keys: tuple[int, ...] | None
    shares: int
    label: tuple[int, int]  # the numbers of the stage and the share
    kernels: bool | None


@cache
def version() -> str:
    return next((each.version for each in metadata.distributions(name="smalti")), "as a source tree")


@contextmanager
def _engine(connection: Connection) -> Iterator[Engine]:
    from smalti.distributed.engines import engine_of

    worker = get_worker()
    try:
        if connection.version != version():  # Dask may pick a worker that the client has not yet seen
            raise DeviceError(f"it has smalti {version()}, but the client has {connection.version}")
        with engine_of(worker, connection.lease, connection.options) as engine:
            yield engine
    except (DataError, DeviceError) as error:
        raise type(error)(f"worker {worker.address}: {error}") from None
    except (MemoryError, OSError) as error:  # on the client, these would seem to be its own
        raise DeviceError(f"worker {worker.address}: {str(error) or 'out of memory'}") from None


def _described(name: PartName, recipe: bytes) -> Any:
    from smalti.distributed.shares import Part

    return Part(*name), recipe


def hold(value: bytes) -> bytes:
    """Unlike scattered data, the result of a task can be made again when its worker is lost."""
    return value


def start(connection: Connection) -> tuple[str, str]:
    """The kind of the worker's first device, and all its devices in words."""
    with _engine(connection) as engine:
        return engine.device_kind, engine.description


def check_files(connection: Connection, files: bytes) -> None:
    import pickle

    with _engine(connection):
        for file in pickle.loads(files):
            file.check()


def load(
    connection: Connection,
    part: PartName,
    columns: list[str],
    table_rows: int,
    cache: bool,
    recipe: bytes,
    *_: object,
) -> list[Summary]:
    from smalti.distributed.statistics import summarise

    with _engine(connection) as engine:
        table = engine.load(_described(part, recipe), columns, cache)
        return [summarise(table.column(name), table_rows) for name in columns]


def set_pinned(
    connection: Connection, part: PartName, columns: list[str], pinned: bool, recipe: bytes
) -> None:
    with _engine(connection) as engine:
        engine.pin(_described(part, recipe), columns, pinned)


def memory(connection: Connection) -> dict[str, MemoryUse]:
    with _engine(connection) as engine:
        return {f"{engine.name} {device}": use for device, use in engine.memory().items()}


def run_stage(work: Work, *arguments: Any) -> Parcel | list[Parcel]:
    """The arguments are each part's recipe, then each input's parcels, then whatever it only waits for."""
    from smalti.distributed.hashing import split_by_key
    from smalti.distributed.parcels import Parcel, to_stream

    given = iter(arguments)
    parts = [_described(part, next(given)) for part in work.parts]
    inputs = [[next(given) for _ in range(size)] for size in work.input_sizes]
    with _engine(work.connection) as engine:
        table, report = engine.run_fragment(work.fragment, *engine.open_all(parts), inputs, work.kernels)
    reports = {label: each for own in inputs for parcel in own for label, each in parcel.reports.items()}
    reports[work.label] = report
    if work.keys is None:
        return Parcel(to_stream(table), report.worker, reports)
    return [
        Parcel(to_stream(rows), report.worker, reports if number == work.label[1] else {})
        for number, rows in enumerate(split_by_key(table, work.keys, work.shares))
    ]


def explain_stage(
    connection: Connection, fragment: bytes, parts: list[PartName], kernels: bool, *recipes: bytes
) -> list[str]:
    with _engine(connection) as engine:
        return engine.explain_fragment(
            fragment, *engine.open_all([*map(_described, parts, recipes)]), kernels
        )


async def keep_only(lease: str, parts: dict[str, Sequence[PartName]] | None, dask_worker: Any) -> None:
    """Free all but the parts listed for this worker; with None, the whole engine. This is not a task."""

    def free() -> None:
        from smalti.distributed.engines import tenancies

        if (tenancy := tenancies.get((dask_worker.address, lease))) is None:
            return
        if parts is None:
            tenancy.end()
        elif tenancy.engine is not None:
            tenancy.engine.keep_only(
                {_described(part, b"")[0] for part in parts.get(dask_worker.address, ())}
            )

    await asyncio.to_thread(free)
