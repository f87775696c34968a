"""A database's folder: what is in it, who may change it, and when old files go."""

import fcntl
import os
import re
import secrets
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from smalti.errors import DataError
from smalti.saved.disk import sync
from smalti.saved.manifest import MANIFEST, NEXT_MANIFEST, read_manifest, write_manifest

TABLES = "tables"
_WRITER_LOCK = "smalti-writer.lock"
_READERS_LOCK = "readers.lock"
_TABLE_FOLDER = re.compile("[0-9a-f]{16}")


def is_database(path: str | os.PathLike[str]) -> bool:
    """True of a damaged database too, so that opening it says what is wrong."""
    root = os.path.expanduser(path)
    return bool(root) and any(os.path.isfile(os.path.join(root, name)) for name in (MANIFEST, _WRITER_LOCK))


def create_if_missing(root: Path) -> None:
    if not root.exists():
        new_folders = [folder for folder in (root, *root.parents) if not folder.exists()]
        root.mkdir(parents=True, exist_ok=True)
        for folder in new_folders:
            sync(folder.parent)
    if not root.is_dir():
        raise DataError(f"{root} is a file, and a Smalti database is a folder: choose another path")
    if _is_blank(root):
        with _writer_lock(root, wait=True):  # several processes may start at once
            if _is_blank(root):
                write_manifest(root, [])
    elif not is_database(root):
        raise DataError(f"{root} is not a Smalti database and is not empty: choose a new or empty folder")


def _is_blank(root: Path) -> bool:
    """Empty, but for what an interrupted creation leaves."""
    return set(os.listdir(root)) <= {_WRITER_LOCK, NEXT_MANIFEST}


@contextmanager
def _writer_lock(root: Path, wait: bool = False) -> Iterator[None]:
    """The system frees the lock when its process dies, so it is never stale."""
    with open(root / _WRITER_LOCK, "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise DataError(f"another writer is changing {root}: try again when it has finished") from None
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a process forked meanwhile would keep it


@contextmanager
def changing(root: Path) -> Iterator[None]:
    """Be the only writer. Whatever the manifest does not name at the end is removed."""
    with _writer_lock(root):
        _sweep(root)  # a killed writer's files may be what fills the disk
        try:
            yield
        finally:
            with suppress(OSError):  # the next change tries again
                _sweep(root)


def new_table_folder(root: Path) -> Path:
    folder = root / TABLES / secrets.token_hex(8)
    folder.mkdir(parents=True)
    (folder / _READERS_LOCK).touch()
    return folder


def sync_table_folder(folder: Path) -> None:
    for path in (*folder.iterdir(), folder, folder.parent, folder.parent.parent):
        sync(path)


class Lease:
    """Keeps a table's files from being removed, until it is closed or forgotten. It only reads."""

    def __init__(self, folder: Path) -> None:
        self._closer = None
        with suppress(FileNotFoundError):  # either the manifest has moved on, or first use reports damage
            lock = os.open(folder / _READERS_LOCK, os.O_RDONLY)
            self._closer = weakref.finalize(self, os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_SH)

    def close(self) -> None:
        if self._closer is not None:
            self._closer()


def _sweep(root: Path) -> None:
    named = {table.folder for table in read_manifest(root)}
    (root / NEXT_MANIFEST).unlink(missing_ok=True)
    present = os.listdir(root / TABLES) if (root / TABLES).is_dir() else []
    unused = [root / TABLES / name for name in present if _TABLE_FOLDER.fullmatch(name) and name not in named]
    if unused:
        sync(root)  # or a loss of power could bring back a manifest that names them
    for folder in unused:
        with suppress(OSError), _without_readers(folder):
            shutil.rmtree(folder)


@contextmanager
def _without_readers(folder: Path) -> Iterator[None]:
    """Raises BlockingIOError if there is one."""
    if not (folder / _READERS_LOCK).exists():
        yield
        return
    with open(folder / _READERS_LOCK, "r+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
