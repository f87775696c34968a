"""A scheduler and worker processes on this machine, for benchmarks and tests. All listen on 127.0.0.1."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from smalti.distributed.connecting import connect_to
from smalti.errors import DeviceError

# Even with no dashboard, Dask serves health checks over HTTP, and by default on every interface.
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_START_SECONDS = 60
# Dask's own command, which also ends when its stdin does, and so never outlives the process that started it.
_PROGRAM = """
import os, threading
from distributed.cli.dask_{role} import main
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
main()
"""


class LoopbackCluster:
    def __init__(self) -> None:
        self.workers: dict[str, subprocess.Popen[bytes]] = {}  # by name
        self._folder = tempfile.TemporaryDirectory(prefix="smalti-cluster-")
        self._names = (f"worker-{number}" for number in count())
        self._processes: dict[subprocess.Popen[bytes], Path] = {}  # each with its log
        self.client: Any = None
        try:
            announcement = Path(self._folder.name, "scheduler.json")
            options = ["--port", "0", "--scheduler-file", str(announcement)]
            self.scheduler = self._start("scheduler", options, {})
            self.address = self._await_address(announcement)
            self.client = connect_to(self.address)
        except BaseException:
            self.close()
            raise

    def add_workers(
        self, *cores: Collection[int] | None, environment: Mapping[str, str] | None = None
    ) -> list[str]:
        """Start a worker for each set of cores, or None for all, and return their names once they joined."""
        names = [next(self._names) for _ in cores]
        for name, own in zip(names, cores, strict=True):
            options = ["--name", name, "--no-nanny", "--nthreads", "1", "--memory-limit", "0"]
            options += ["--local-directory", self._folder.name, "--death-timeout", "10", self.address]
            self.workers[name] = self._start("worker", options, environment or {})
            if own is not None:
                os.sched_setaffinity(self.workers[name].pid, own)
        deadline = time.monotonic() + _START_SECONDS
        while missing := set(names) - self._joined():
            self._pause(self.workers[min(missing)], deadline)
        return names

    def kill(self, name: str) -> None:
        process = self.workers.pop(name)
        process.kill()
        process.wait()

    def close(self) -> None:
        if self.client is not None:
            with suppress(OSError, TimeoutError):
                self.client.close(timeout=2)
        for process in self._processes:
            with process:  # which closes its pipe and waits
                process.kill()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(
        self, role: str, options: list[str], environment: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-c", _PROGRAM.format(role=role), *_LOOPBACK, *options]
        path = Path(self._folder.name, f"{len(self._processes)}.log")
        # They must find the packages that this process does, from another working directory.
        found_in = [*filter(None, [environment.get("PYTHONPATH")]), *map(os.path.abspath, sys.path)]
        with path.open("wb") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self._folder.name,
                env={**os.environ, **environment, "PYTHONPATH": os.pathsep.join(found_in)},
            )
        self._processes[process] = path
        return process

    def _await_address(self, announcement: Path) -> str:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            with suppress(OSError, ValueError):  # not written yet
                return json.loads(announcement.read_bytes())["address"]
            self._pause(self.scheduler, deadline)

    def _joined(self) -> set[str]:
        return {worker["name"] for worker in self.client.scheduler_info(n_workers=-1)["workers"].values()}

    def _pause(self, awaited: subprocess.Popen[bytes], deadline: float) -> None:
        if awaited.poll() is not None or time.monotonic() > deadline:
            lines = self._processes[awaited].read_text(errors="replace").splitlines()
            raise DeviceError(f"a Dask process did not start: {lines[-1] if lines else 'it said nothing'}")
        time.sleep(0.05)
