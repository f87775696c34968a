"""What saving needs of files: flushing, checksums and scratch space."""

import fcntl
import mmap
import os
import tempfile
import zlib
from pathlib import Path

import numpy as np

from smalti.errors import DataError
from smalti.operators.threads import parallel

CHECKSUM_BYTES = 2**25  # part of the format; blocks let all cores check one file
_READ_BYTES = 2**18  # small enough to be summed from the processor's cache


def damaged(path: Path, fault: str) -> DataError:
    return DataError(f"the saved database is damaged: {path} {fault}; restore it, or import the data again")


def sync(path: Path) -> None:
    """Return once a file's bytes, or a folder's list of names, would survive a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if hasattr(fcntl, "F_FULLFSYNC"):  # macOS otherwise leaves them in the drive's cache
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def checksums(path: Path) -> list[int]:
    """The file is read and not mapped, so that a bad sector is an error and not a signal."""

    def of_block(start: int) -> int:
        checksum, buffer = 0, memoryview(bytearray(_READ_BYTES))
        with open(path, "rb") as file:
            file.seek(start)
            for _ in range(CHECKSUM_BYTES // _READ_BYTES):
                checksum = zlib.crc32(buffer[: file.readinto(buffer)], checksum)
        return checksum

    return list(parallel(of_block, range(0, path.stat().st_size, CHECKSUM_BYTES), purpose="checksums"))


class Scratch:
    """A file with no name, which vanishes however the process ends.

    It is written by system calls, since a full disk kills a process that writes through a mapping.
    """

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._end = 0

    def write(self, offset: int, array: np.ndarray) -> None:
        pending = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        while len(pending):
            written = os.pwrite(self._file.fileno(), pending.data, offset)
            pending, offset = pending[written:], offset + written

    def append(self, array: np.ndarray, alignment: int = 1) -> int:
        """Returns where the array starts."""
        offset = self._end + -self._end % alignment
        self.write(offset, array)
        self._end = offset + array.nbytes
        return offset

    def view(self, dtype: np.dtype | type, offset: int, count: int) -> np.ndarray:
        """A mapping of its own, so that its pages stop counting as the process's when it is dropped."""
        if not count:
            return np.empty(0, dtype)
        skipped = offset % mmap.ALLOCATIONGRANULARITY
        size = skipped + count * np.dtype(dtype).itemsize
        pages = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=offset - skipped)
        return np.frombuffer(pages, dtype, count, skipped)

    def close(self) -> None:
        self._file.close()
