"""SQLite's files: who may read them, what stays in them, and what happens to them while in use."""

import gzip
import os
import random
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import closing

import apsw
import pytest

from tests.formats.data_set import FOLDER, NAMESPACE
from tests.stores.kit import ids, job
from tests.support.waiting import eventually
from treadle import App, StoreUnavailable, UsageError
from treadle.stores import open_store
from treadle.stores.sqlite import database

pytestmark = pytest.mark.stores("sqlite")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's locks")
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
OPEN = "import treadle; from treadle.stores.sqlite import database; store = treadle.App().store\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "treadle.db"


def modes(path):
    return [stat.S_IMODE(file.stat().st_mode) for file in path.parent.glob("treadle.db*")]


def listen(store, stack):
    listening = threading.Event()
    stack.callback(store.listen(listening.set))
    assert listening.wait(30)


def contents(path):
    return b"".join(file.read_bytes() for file in path.parent.glob("treadle.db*") if file.is_file())


def test_new_files_are_private(store, path, stack):
    stack.callback(os.umask, os.umask(0))
    listen(store, stack)
    store.enqueue([job("a")])
    assert modes(path) == [0o600] * 4


def test_a_mode_that_the_owner_sets_is_kept_and_passed_on(store, path, stack):
    stack.callback(os.umask, os.umask(0o077))
    store.enqueue([job("a")])
    store.close()
    path.chmod(0o660)
    store.enqueue([job("b")])
    listen(store, stack)
    assert modes(path) == [0o660] * 4


@pytest.mark.parametrize("by", ["age", "id"])
def test_deleted_jobs_leave_no_trace_and_the_file_shrinks(app, path, by):
    work, chance = app.job(lambda text: text, name="work"), random.Random(1)
    texts = [f"secret{n}." * chance.choice([1, 30, 2000]) for n in range(300)]
    handles = app.enqueue_many(map(work.bind, texts))
    kept = work.using(delay=3600).enqueue("still wanted")
    with app.worker() as worker:
        handles[-1].result(30)
        worker.wait_idle(30)
    before = len(contents(path))
    if by == "age":
        assert app.jobs.cleanup(0) == 300
    else:
        assert app.store.delete(ids(handles)) == 300
    assert not re.findall(rb"secret\d+", contents(path))
    assert len(contents(path)) < before / 5
    assert kept.status().state == "scheduled"


def test_a_reader_delays_erasing_but_fails_no_cleanup(app, path):
    app.job(lambda text: None, name="work").enqueue("secret").cancel()
    with closing(apsw.Connection(str(path))) as reader, reader:
        reader.execute("SELECT * FROM sqlite_schema").fetchall()
        assert app.jobs.cleanup(0) == 1
    assert app.jobs.cleanup(0) == 0
    assert b"secret" not in contents(path)


def test_migrating_erases_what_format_1_deleted(url, path):
    path.write_bytes(gzip.decompress((FOLDER / "v1/sqlite.gz").read_bytes()))
    with closing(apsw.Connection(str(path))) as old:
        old.execute("CREATE TABLE t (x); INSERT INTO t VALUES (?); DROP TABLE t", ["secret" * 9999])
    path.chmod(0o640)
    assert b"secretsecret" in contents(path)
    with App(url, NAMESPACE) as app:
        app.job(lambda text: None, name="work").enqueue("x" * 900_000).cancel()
        app.jobs.cleanup(0)
        assert b"secretsecret" not in contents(path)
        assert len(contents(path)) < 600_000
        assert set(modes(path)) == {0o640}


def archive(path):
    with tarfile.open(os.devnull, "w") as tar:
        tar.add(path.parent)


def query(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("SELECT * FROM sqlite_master").fetchall()


@on_linux
@pytest.mark.parametrize("read", [archive, query])
def test_reading_the_files_loses_nothing(store, path, processes, read):
    def count_elsewhere():
        code = OPEN + "print(store.counts()[0].jobs); store.close()"
        return int(processes.python("-c", code, **PIPES).communicate()[0])

    store.enqueue([job("a")])
    read(path)
    assert count_elsewhere() == 1
    store.enqueue([job("b")])
    assert count_elsewhere() == 2


def test_reading_the_files_during_a_write_lets_no_other_writer_in(connect, clock, path, processes):
    def reading_clock():
        archive(path)
        code = OPEN + "database.LOCK_TIMEOUT = 0.2; store.pause_queue('default', True)"
        other = processes.python("-c", code)
        assert (other.wait(), "is locked by" in other.log.read_text()) == (1, True)
        return clock()

    assert connect(clock=reading_clock).enqueue([job("a")]) == [("a", True)]


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("fate", ["deleted", "replaced"])
@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_an_enqueue_into_a_file_that_is_gone_raises(connect, clock, path, suffix, fate, when):
    file, due = path.with_name(path.name + suffix), []

    def lose():
        copy = shutil.copy(file, path.with_name("copy"))
        copy.replace(file) if fate == "replaced" else file.unlink()

    def clock_that_loses():
        while due:
            due.pop()()
        return clock()

    store = connect(clock=clock_that_loses)
    store.enqueue([job("a")])
    lose() if when == "before" else due.append(lose)
    for name in "bc":
        with pytest.raises(StoreUnavailable, match=f"{file.name} was deleted or replaced"):
            store.enqueue([job(name)])


@pytest.mark.parametrize("lost", ["log", "folder"])
def test_a_loss_is_noticed_in_a_folder_that_has_long_been_still(tmp_path, lost):
    (folder := tmp_path / "data").mkdir()
    with closing(open_store(f"sqlite:///{folder}/treadle.db")) as store:
        store.enqueue([job("a")])
        eventually(lambda: time.time() - folder.stat().st_ctime > 0.1)
        store.enqueue([job("b")])
        (folder / "treadle.db-wal").unlink() if lost == "log" else folder.rename(tmp_path / "gone")
        with pytest.raises(StoreUnavailable, match="was deleted or replaced"):
            store.enqueue([job("c")])


@on_linux
def test_the_lock_error_names_the_writer(store, processes, monkeypatch):
    code = OPEN + "with store._database.write(): print(flush=True); input()"
    writer = processes.python("-c", code, **PIPES)
    writer.stdout.readline()
    monkeypatch.setattr(database, "LOCK_TIMEOUT", 0.05)
    with pytest.raises(StoreUnavailable, match=f"locked by process {writer.pid},"):
        store.enqueue([job("a")])


def test_the_last_store_to_close_leaves_one_whole_file(url, path):
    first, second = open_store(url, "first"), open_store(url, "second")
    for store in (first, second):
        store.enqueue([job("a")])
    first.close()
    assert ids(second.get(["a"])) == ["a"]
    second.close()
    assert list(path.parent.iterdir()) == [path]


def test_a_damaged_file_is_called_so(store, path):
    store.enqueue([job("a")])
    store.close()
    header = path.read_bytes()[:100]
    path.write_bytes(header.ljust(path.stat().st_size, b"\xff"))
    with pytest.raises(StoreUnavailable, match=r"is damaged: .* restore a backup"):
        store.counts()


def test_a_home_folder_that_does_not_exist_is_refused():
    with pytest.raises(UsageError, match=r"~jobs\.db' starts with a home folder that does not"):
        open_store("sqlite:///~jobs.db")
