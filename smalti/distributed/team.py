"""The cluster as one connection sees it: which worker has which share, and calls that end in bounded time."""

import asyncio
import secrets
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import dask
from dask.core import flatten
from dask.task_spec import Task
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker

from smalti.distributed import tasks
from smalti.errors import DeviceError, Error

_POLL_SECONDS = 1.0
_LINGERING_BYTES, _LINGERING_SECONDS = 2**22, 0.5  # results up to this size stay on the workers this long
# Versions must agree in this many leading parts. Plans travel as pickles, and Dask's protocol changes.
_CHECKED = {"smalti": None, "distributed": None, "python": 2}


@dataclass
class Graph:
    """Tasks, each with the worker that should run it. Dask picks another if that one is gone."""

    tasks: dict[Any, Task] = field(default_factory=dict)
    workers: dict[Any, list[str]] = field(default_factory=dict)
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    def add(self, worker: str, function: Callable[..., Any], *arguments: Any) -> tuple[str, int]:
        key = f"smalti_{function.__name__}-{self.token}", len(self.tasks)
        self.tasks[key], self.workers[key] = Task(key, function, *arguments), [worker]
        return key


def patience() -> float:
    """How long the scheduler may be silent, or the cluster without workers."""
    return parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))


class Team:
    def __init__(self, client: Client, options: bytes) -> None:
        if not isinstance(client, Client):
            raise Error(f"client must be a dask.distributed.Client, not {type(client).__name__}")
        if client.asynchronous:
            raise Error("an asynchronous Dask client cannot be used: make one with asynchronous=False")
        self.client: Any = client
        self.connection = tasks.Connection(f"smalti_lease-{secrets.token_hex(8)}", tasks.version(), options)
        self.owners: list[str] = []  # the worker of each share
        self.devices: dict[str, tuple[str, str]] = {}  # each worker's kind of device, and its description
        self._address = client.scheduler.address if client.scheduler else "its address"
        self._leases: dict[str, Future] = {}
        self._finished: list[Future] = []

    def refresh(self) -> bool:
        """Take in workers that joined and let go of those that left. True if any share has moved."""
        present = self._await_workers()
        # Dask cancels all of a client's futures when its connection breaks, even for a moment.
        known = {worker for worker in self.devices if not self._leases[worker].cancelled()}
        if present == known == self.devices.keys():
            return False
        joined = sorted(present - known)
        if joined:
            self._check_versions()
        for worker in joined:
            key = f"{self.connection.lease}-{secrets.token_hex(4)}"
            self._leases[worker] = self.client.submit(tasks.hold, b"", key=key, workers=[worker])
        started = dict(zip(joined, self.on_each(joined, tasks.start), strict=True))
        self.devices = {worker: own for worker, own in (self.devices | started).items() if worker in present}
        self._leases = {worker: self._leases[worker] for worker in present}
        self.owners = _reassigned(self.owners, sorted(present))
        return True

    def on_each(self, workers: Sequence[str], function: Callable[..., Any], *arguments: Any) -> list[Any]:
        graph = Graph()
        return self.compute(
            graph, [graph.add(each, function, self.connection, *arguments) for each in workers]
        )

    def hold(self, worker: str, value: bytes) -> Future:
        """A value that tasks on one worker need, and that should not be sent with each."""
        graph = Graph()
        with self._reaching(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # only the scheduler can send it again
            return self._submit(graph, [graph.add(worker, tasks.hold, value)])[0]

    def compute(self, graph: Graph, keys: list[Any]) -> list[Any]:
        """The results of some tasks, in lists nested as their keys are."""
        with self._reaching():
            loop = self.client.loop.asyncio_loop
            running = asyncio.run_coroutine_threadsafe(self._compute(graph, keys), loop)
            try:
                return running.result()
            finally:
                running.cancel()  # after Ctrl-C

    async def _compute(self, graph: Graph, keys: list[Any]) -> list[Any]:
        futures = self._submit(graph, keys)
        results = asyncio.ensure_future(self.client.gather(futures, asynchronous=True))
        try:
            staffed = time.monotonic()
            while not (await asyncio.wait([results], timeout=_POLL_SECONDS))[0]:
                if await asyncio.wait_for(self.client.nthreads(asynchronous=True), patience()):
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > patience():
                    raise self._no_workers()
            if sum(map(sys.getsizeof, flatten(results.result()))) <= _LINGERING_BYTES:
                self._release_soon(flatten(futures))
                futures = []
            return results.result()
        finally:
            # Releasing ends the gathering. Cancelling it instead would have Dask print a traceback.
            results.add_done_callback(lambda done: done.cancelled() or done.exception())
            _release(flatten(futures))

    def _release_soon(self, futures: Iterable[Future]) -> None:
        """Dask sends messages in batches 10 ms apart, so the next query would wait behind a release now."""

        def release() -> None:
            _release(self._finished)
            self._finished.clear()

        if not self._finished:
            asyncio.get_running_loop().call_later(_LINGERING_SECONDS, release)
        self._finished += futures

    def keep_only(self, parts: Mapping[str, Sequence[tasks.PartName]] | None) -> None:
        """Have each worker free all other parts, or with None, everything."""
        with self._reaching():
            self.client.sync(
                self.client.run,
                tasks.keep_only,
                self.connection.lease,
                parts,
                on_error="ignore",
                callback_timeout=patience(),
            )

    def close(self) -> None:
        self._leases.clear()
        with suppress(Error):  # a worker that does not hear this notices that its lease has gone
            self.keep_only(None)

    def _submit(self, graph: Graph, keys: list[Any]) -> list[Future]:
        with dask.annotate(workers=graph.workers.get, allow_other_workers=True):
            return self.client.get(graph.tasks, keys, sync=False)

    def _await_workers(self) -> set[str]:
        deadline = time.monotonic() + patience()
        with self._reaching():
            while not (workers := self.client.nthreads(callback_timeout=patience())):
                if time.monotonic() > deadline:
                    raise self._no_workers()
                time.sleep(0.1)
        return set(workers)

    def _no_workers(self) -> DeviceError:
        return DeviceError(f"the Dask scheduler at {self._address} has had no workers for {patience():g} s")

    def _check_versions(self) -> None:
        with self._reaching():
            found = self.client.sync(
                self.client.get_versions, packages=["smalti"], callback_timeout=patience()
            )
        others = {"the scheduler": found["scheduler"]}
        others |= {f"worker {address}": each for address, each in found["workers"].items()}
        for who, theirs in others.items():
            for package, parts in _CHECKED.items():
                own, other = (each["packages"].get(package) for each in (found["client"], theirs))
                if str(own).split(".")[:parts] != str(other).split(".")[:parts]:
                    has = f"{package} {other}" if other else f"no {package} installed"
                    raise DeviceError(
                        f"{who} has {has}, but the client has {own or 'none'}: install the same on all"
                    )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        lost = f"cannot reach the Dask scheduler at {self._address}"
        if self.client.status != "running":
            raise DeviceError(f"{lost}: the client is {self.client.status}")
        try:
            yield
        except KilledWorker as error:
            raise DeviceError(
                f"{error.allowed_failures + 1} workers died while they ran this query, the last at "
                f"{error.last_worker.address}: see their logs, and whether they ran out of memory"
            ) from None
        except (CancelledError, asyncio.CancelledError) as error:
            raise DeviceError(f"{lost}: the connection broke, or the query was cancelled there") from error
        except OSError as error:
            raise DeviceError(f"{lost}: {' '.join(str(error).split()) or 'it does not answer'}") from error
        except Exception as error:
            if isinstance(error, Error) or self.client.status == "running":
                raise
            raise DeviceError(f"{lost}: the client is {self.client.status}") from error


def _release(futures: Iterable[Future]) -> None:
    for future in futures:
        future.release()


def _reassigned(owners: list[str], present: list[str]) -> list[str]:
    """Shares stay where they are cached. There are as many as there have ever been workers at once."""
    held = Counter(dict.fromkeys(present, 0))
    kept: list[str | None] = []
    for owner in owners:
        kept.append(owner if owner in held and not held[owner] else None)
        if kept[-1]:
            held[owner] += 1
    assigned = []
    for own in kept + [None] * (len(present) - len(owners)):
        assigned.append(own or min(present, key=held.__getitem__))
        held[assigned[-1]] += own is None
    return assigned
