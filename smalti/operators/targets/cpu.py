"""Runs kernels on a pool of CPU threads."""

import ctypes
import itertools
import platform
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from smalti.operators.targets.base import Argument, Kernel, Signature, Target, signature_of
from smalti.operators.targets.layout import PART, PARTS, THREAD, WORKER_WORDS
from smalti.operators.threads import core_count

# A launch is cut into parts that threads take in turn: enough to balance them, and to notice Ctrl-C.
_LEAST_PART_ROWS = 2**15
_PARTS_A_THREAD = 8


_WorkerWords = ctypes.c_int64 * WORKER_WORDS  # which start as zeros


def _processor_name() -> str:
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


class CpuTarget(Target):
    xp = np
    implementations = ("llvm", "cpu_lanes", "cpu_blocks", "layout", "cpu_compiler")
    compilers = ("numba", "llvmlite")
    shared_bytes = 0

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.name = _processor_name()
        self.architecture = f"{llvm.get_host_cpu_name()} {llvm.get_host_cpu_features().flatten()}"
        self._pool = ThreadPoolExecutor(threads, "smalti")
        self._libraries = itertools.count()
        self._link_lock = threading.Lock()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # JITLink keeps a kernel's code and constants together. The older linker maps them separately, and
        # aborts the process when they land over 2 GB apart, as they can among a GPU driver's reservations.
        self._jit = llvm.create_lljit_compiler(use_jit_link=True)

    def compile(self, kernel: Kernel, signature: Signature) -> bytes:
        from smalti.operators.targets.cpu_compiler import compile_object

        return compile_object(kernel.function, signature)

    def link(self, binary: bytes) -> Any:
        builder = (
            llvm.JITLibraryBuilder().add_object_img(binary).add_current_process().export_symbol("kernel")
        )
        with self._link_lock:
            return builder.link(self._jit, f"kernel{next(self._libraries)}")

    def prepare(
        self, kernel: Kernel, arguments: Sequence[Argument], rows: int, shared_bytes: int = 0
    ) -> Callable[[], None]:
        library = self.load(kernel, signature_of(arguments))
        function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(library["kernel"])
        words = np.array([_word(argument) for argument in arguments], np.int64)
        address = words.ctypes.data
        parts = max(1, min(rows // _LEAST_PART_ROWS, self.threads * _PARTS_A_THREAD))

        def work(thread: int, pending: list[int]) -> None:
            worker = _WorkerWords()
            worker[THREAD], worker[PARTS] = thread, parts
            while True:
                try:
                    worker[PART] = pending.pop()
                except IndexError:
                    return
                if function(worker, address):
                    raise RuntimeError(f"kernel {kernel.function.__name__} raised an exception")

        def launch(_keep_alive: object = (library, arguments, words)) -> None:
            if parts == 1:  # a small launch's time is mostly Python's
                return work(0, [0])
            pending = list(reversed(range(parts)))
            others = [
                self._pool.submit(work, thread, pending) for thread in range(1, min(parts, self.threads))
            ]
            try:
                work(0, pending)
            finally:
                pending.clear()
                wait([other for other in others if not other.cancel()])
            for other in others:
                if not other.cancelled():
                    other.result()

        return launch


def _word(argument: Argument) -> int:
    """An argument as it lies in its 64-bit slot, in the low bytes."""
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data
    if isinstance(argument, int):
        return argument
    return int.from_bytes(np.asarray(argument).tobytes().ljust(8, b"\0"), "little", signed=True)


@cache
def cpu_target(threads: int | None = None) -> CpuTarget:
    return CpuTarget(threads or core_count())
