"""Interrupts changes to a saved database at each of their system calls.

As a program, it kills a child process at each step in turn, and prints how many steps each change has.
"""

import itertools
import os
import shutil
import signal
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa

from smalti.engine.session import Session
from smalti.engine.storage.source import ArrowSource
from smalti.saved import SavedDatabase

WRITING_CALLS = {"open", "mkdir", "write", "pwrite", "fsync", "replace"}
REMOVING_CALLS = {"unlink", "rmdir"}

BEFORE = {"a": [1, 2], "b": [3]}


def source(values):
    return ArrowSource(pa.table({"x": values}))


CHANGES = {
    "put": (lambda db: db.put({"a": source([7]), "c": source([8])}), {"a": [7], "b": [3], "c": [8]}),
    "append": (lambda db: db.append({"b": source([4])}), {"a": [1, 2], "b": [3, 4]}),
    "drop": (lambda db: db.drop("a"), {"b": [3]}),
}


@contextmanager
def opened(path):
    with closing(Session("cpu")) as session, closing(SavedDatabase(path, session)) as db:
        yield db, session


def values_in(session):
    return {name: table.source.read("x", 0).to_pylist() for name, table in session.tables.items()}


def contents(path):
    with opened(path) as (_, session):
        return values_in(session)


def start_afresh(path):
    shutil.rmtree(path, ignore_errors=True)
    with opened(path) as (db, _):
        db.put({name: source(values) for name, values in BEFORE.items()})


def assert_tidy(path, tables):
    assert sorted(os.listdir(path)) == ["smalti-manifest.json", "smalti-writer.lock", "tables"]
    assert len(os.listdir(path / "tables")) == len(tables)


@contextmanager
def fault_at(step, calls, fault):
    """Yields a list, which is not empty once `fault` has been called."""
    steps, reached = itertools.count(), []

    def watch(_frame, event, function):
        if event == "c_call" and function.__name__ in calls and next(steps) == step:
            reached.append(function)
            fault()

    sys.setprofile(watch)
    try:
        yield reached
    finally:
        sys.setprofile(None)


def killed_at(step, work):
    if not (child := os.fork()):
        with fault_at(step, WRITING_CALLS | REMOVING_CALLS, lambda: os.kill(os.getpid(), signal.SIGKILL)):
            work()
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def kill_a_change(path, change, after):
    def work():
        with opened(path) as (db, _):
            change(db)

    outcomes, original = [], path.with_name("original")
    start_afresh(original)
    for step in itertools.count():
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(original, path)
        killed = killed_at(step, work)
        with opened(path) as (db, session):
            outcomes.append([BEFORE, after].index(values_in(session)))
            db.put({})
            assert_tidy(path, session.tables)
        if not killed:
            assert outcomes == sorted(outcomes) and set(outcomes[:-1]) == {0, 1}
            return step


def kill_creation(path):
    for step in itertools.count():
        shutil.rmtree(path, ignore_errors=True)
        killed = killed_at(step, lambda: contents(path))
        assert contents(path) == {}
        if not killed:
            return step


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    print(*[kill_a_change(folder, *each) for each in CHANGES.values()], kill_creation(folder))
