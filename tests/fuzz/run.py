"""Compares Smalti with DuckDB on many seeds: python tests/fuzz/run.py --device cpu --first 0 --count 2000"""

import argparse
import math
import multiprocessing
import sys
import time
from collections import Counter
from multiprocessing.connection import wait
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from fuzz.case import Case, Finding

_PATIENCE = 120  # seconds for one seed


def serve(pipe, device, spread):
    """Sends each query before running it, so that a crash can be reported with its SQL."""
    while True:
        case = Case(pipe.recv(), device, spread)
        pipe.send(str(case))
        pipe.send(case.judge())
        case.pair.session.close()


class Worker:
    """A process that runs one seed at a time, and is replaced if it dies or hangs."""

    def __init__(self, device, spread):
        self.device = device
        self.spread = spread
        self.process = None

    def begin(self, seed):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, far_end = context.Pipe()
            self.process = context.Process(
                target=serve, args=(far_end, self.device, self.spread), daemon=True
            )
            self.process.start()
            far_end.close()
        self.seed, self.sql, self.deadline = seed, "-- no query yet", time.monotonic() + _PATIENCE
        self.pipe.send(seed)

    def poll(self):
        """The finding and its detail, once there is one."""
        try:
            while self.pipe.poll():
                message = self.pipe.recv()
                if not isinstance(message, str):
                    if message[0] is Finding.DIFFERED and self.device != "cpu":
                        self.stop()  # a faulty kernel spoils its CUDA context for good
                    return message
                self.sql = message
        except (EOFError, ConnectionError):
            return Finding.DIFFERED, f"the process died with status {self.stop()}"
        if time.monotonic() > self.deadline:
            self.stop()
            return Finding.DIFFERED, f"no answer in {_PATIENCE} s"
        return None

    def stop(self):
        process, self.process = self.process, None
        if process is None:
            return None
        process.kill()
        process.join()
        return process.exitcode


def run(seeds, device, jobs=1, seconds=math.inf, spread=False):
    """Prints each seed that does not plainly agree, and returns how many seeds had each finding."""
    seeds, counts, end = iter(seeds), Counter(), time.monotonic() + seconds
    idle, busy = [Worker(device, spread) for _ in range(jobs)], []
    while time.monotonic() < end:
        while idle and (seed := next(seeds, None)) is not None:
            busy.append(idle.pop())
            busy[-1].begin(seed)
        if not busy:
            break
        wait([worker.pipe for worker in busy], timeout=1)
        for worker in list(busy):
            if outcome := worker.poll():
                finding, detail = outcome
                counts[finding] += 1
                if finding not in (Finding.AGREED, Finding.EMPTY):
                    print(f"seed {worker.seed} {finding}: {detail}\n{worker.sql}\n", flush=True)
                busy.remove(worker)
                idle.append(worker)
    for worker in idle + busy:
        worker.stop()
    print(f"{counts.total()} queries on {device}: " + ", ".join(f"{counts[each]} {each}" for each in Finding))
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds, of one query each")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--seconds", type=float, default=math.inf, help="when to stop early")
    parser.add_argument("--spread", action="store_true", help="use several devices, or little memory")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    counts = run(seeds, options.device, options.jobs, options.seconds, options.spread)
    sys.exit(bool(counts[Finding.DIFFERED]))


if __name__ == "__main__":
    main()
