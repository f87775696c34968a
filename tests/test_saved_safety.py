"""Saved databases under killed writers, full disks, damage and other processes."""

import errno
import itertools
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
import saved_faults
from saved_faults import BEFORE, CHANGES, assert_tidy, contents, opened, source, start_afresh, values_in

from smalti.errors import DataError, Error
from smalti.saved import database, disk, is_database


@pytest.fixture
def path(tmp_path):
    start_afresh(tmp_path / "db")
    return tmp_path / "db"


def file_of(path, table):
    entry = next(each for each in database.read_manifest(path) if each.name == table)
    return path / "tables" / entry.folder / entry.columns[0].file


def test_a_writer_killed_at_any_step_leaves_the_old_database_or_the_new(path):
    done = subprocess.run([sys.executable, saved_faults.__file__, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert min(map(int, done.stdout.split())) >= 8


@pytest.mark.parametrize("name", CHANGES)
def test_a_disk_that_fills_at_any_step_leaves_the_old_database_or_the_new(path, name):
    def fill():
        raise OSError(errno.ENOSPC, "full")

    change, after = CHANGES[name]
    failures = 0
    for step in itertools.count():
        with opened(path) as (db, session):
            try:
                with saved_faults.fault_at(step, saved_faults.WRITING_CALLS, fill) as reached:
                    change(db)
                assert values_in(session) == after
            except DataError as error:
                assert "No space left on device" in str(error)
                failures += 1
            now = contents(path)
            assert now in (BEFORE, after)
            if now == BEFORE:
                assert values_in(session) == now
                assert_tidy(path, now)
        if not reached:
            break
        if now == after:
            start_afresh(path)
    assert failures >= 8


@pytest.mark.parametrize("limit", [1_000, 20_000], ids=["in scratch", "in Arrow's writer"])
def test_a_write_that_the_system_cuts_short_changes_nothing(path, limit):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with opened(path) as (db, _):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        try:
            with pytest.raises(DataError, match=r"cannot write to the database .*File too large") as kept:
                db.put({"a": source(range(5000))})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        if (mappings := Path("/proc/self/maps")).exists():  # a mapped scratch file would keep its disk space
            assert kept.value and f"{path}/tables" not in mappings.read_text()
    assert contents(path) == BEFORE
    assert_tidy(path, BEFORE)


def test_everything_is_flushed_before_the_manifest_names_it(path, monkeypatch):
    events, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda *paths: (events.append("replace"), replace(*paths)))
    with opened(path) as (db, _):
        db.put({"c": source([1])})
    file, moment = file_of(path, "c"), events.index("replace")
    needed = [file, file.parent, path / "tables", path / "smalti-manifest.json"]
    assert {each.stat().st_ino for each in needed} <= set(events[:moment])
    assert path.stat().st_ino in events[moment:]


def flip(file, place):
    data = bytearray(file.read_bytes())
    data[place] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    "harm, message",
    [
        (lambda file: flip(file, 0), "checksum"),
        (lambda file: flip(file, 900), "checksum"),
        (lambda file: flip(file, -1), "checksum"),
        (lambda file: os.truncate(file, 100), "has 100 bytes"),
        (os.remove, "is missing"),
    ],
)
def test_a_damaged_column_is_an_error_on_first_use_and_can_be_replaced(path, harm, message):
    harm(file_of(path, "a"))
    with opened(path) as (db, session):
        with pytest.raises(DataError, match=f"damaged: .*0.arrow .*{message}"):
            session.sql("select sum(x) from a")
        with pytest.raises(DataError, match="damaged"):
            db.append({"a": source([1])})
        db.put({"a": source([9])})
    assert contents(path) == {"a": [9], "b": [3]}


def test_every_block_of_a_large_file_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "CHECKSUM_BYTES", 2**18)
    (file := tmp_path / "file").write_bytes(bytes(2**19 + 1))
    before = disk.checksums(file)
    flip(file, -1)
    assert [old == new for old, new in zip(before, disk.checksums(file), strict=True)] == [True, True, False]


def test_no_flipped_bit_in_the_manifest_goes_unnoticed(path):
    manifest = path / "smalti-manifest.json"
    for place in range(manifest.stat().st_size):
        flip(manifest, place)
        with pytest.raises(DataError, match="damaged"):
            database.read_manifest(path)
        flip(manifest, place)
    manifest.unlink()
    with pytest.raises(DataError, match=r"damaged: .*smalti-manifest.json is missing"):
        contents(path)
    assert len(os.listdir(path / "tables")) == 2


def test_a_newer_format_is_refused(path):
    manifest = path / "smalti-manifest.json"
    manifest.write_text(json.dumps({"version": 99, "something else": []}))
    with pytest.raises(DataError, match=r"format 99, which is newer .* upgrade Smalti"):
        contents(path)


def test_other_folders_and_files_are_left_alone(tmp_path):
    (tmp_path / "tables").write_text("mine")
    for path, message in [(tmp_path, "not a Smalti database"), (tmp_path / "tables", "is a file")]:
        with pytest.raises(DataError, match=message):
            contents(path)
        assert not is_database(path)
    assert os.listdir(tmp_path) == ["tables"] and (tmp_path / "tables").read_text() == "mine"


def test_a_second_writer_is_refused_and_no_change_is_lost(path):
    with opened(path) as (first, session), opened(path) as (second, _):

        def meanwhile(*_):
            with pytest.raises(DataError, match="another writer is changing"):
                second.drop("a")
            assert contents(path) == BEFORE

        session.progress = meanwhile
        first.append({"a": source([5])})
        second.append({"a": source([6])})
    assert contents(path)["a"] == [1, 2, 5, 6]
    with pytest.raises(Error, match="closed"):
        first.drop("a")


def test_a_reader_keeps_its_tables_while_a_writer_replaces_them(path):
    with opened(path) as (writer, _):
        with opened(path) as (_, reader):
            writer.put({"a": source([9])})
            writer.drop("b")
            assert values_in(reader) == BEFORE
        writer.put({})
    assert_tidy(path, ["a"])


def test_a_reader_that_opens_just_as_a_table_is_replaced_gets_the_new_one(path, monkeypatch):
    read = database.read_manifest

    def overtaken(root):
        entries = read(root)
        monkeypatch.undo()
        with opened(path) as (writer, _):
            writer.put({"a": source([9])})
        return entries

    monkeypatch.setattr(database, "read_manifest", overtaken)
    assert contents(path) == {"a": [9], "b": [3]}


def test_reading_writes_nothing(path):
    def state():
        return {each: each.stat().st_mtime_ns for each in [path, *path.rglob("*")]}

    before = state()
    assert contents(path) == BEFORE and state() == before


def test_a_source_that_fails_late_changes_nothing(path):
    short = source([1, 2])
    short.piece_rows = [3]
    with opened(path) as (db, session):
        with pytest.raises(DataError, match="does not have the table's 3 rows"):
            db.put({"a": source(pa.array([5])), "c": short})
        assert values_in(session) == BEFORE
    assert contents(path) == BEFORE
    assert_tidy(path, BEFORE)
