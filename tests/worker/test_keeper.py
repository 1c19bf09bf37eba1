"""A worker whose jobs hold the GIL keeps its lease, through a process that lives as long as it."""

import logging
import os
import pickle
import signal
import subprocess
import threading
from contextlib import closing, suppress
from enum import StrEnum
from pathlib import Path

import psutil
import pytest
import redis

from tests.support import gil
from tests.support.chores import marks
from tests.support.postgres import PASSWORD
from tests.support.processes import LEASE, is_alive, kill
from tests.support.redis import RedisCluster, RedisServer
from tests.support.waiting import eventually
from tests.worker import hogs
from treadle.model.time import SECOND
from treadle.stores import open_store

KEEPER = str(Path("keeper", "main.py"))
FIND_TESTS = "import sys; sys.path.insert(0, '.')"
one_store = pytest.mark.stores("sqlite")


@pytest.fixture
def store(url, namespace):
    hogs.app.connect(url, namespace)
    yield hogs.app.store
    hogs.app.close()


@pytest.fixture
def start(processes, store, tmp_path):
    def start(*script, concurrency=32, **options):
        """Returns a worker's process once a job has started in it."""
        if script:
            (tmp_path / "script.py").write_text("\n".join([FIND_TESTS, *script]))
            process = processes.python(tmp_path / "script.py")
        else:
            command = ("worker", "tests.worker.hogs", "--lease", LEASE)
            process = processes.treadle(*command, "--concurrency", concurrency, **options)
        eventually(lambda: marks(tmp_path / "started"))
        return process

    return start


def keepers(pid=None):
    children = psutil.Process(pid).children()
    return list(filter(is_keeper, children))


def is_keeper(process):
    """A zombie has no command line, and may be one."""
    with suppress(psutil.Error, OSError):  # On Windows, one that is starting cannot be read.
        return process.status() == "zombie" or KEEPER in " ".join(process.cmdline())


def outlasts_its_lease(store):
    """Rescue as another worker would, until the lease of the last heartbeat is well over."""

    def renewed():
        assert not store.rescue()
        [worker] = store.workers()
        return store.now() > worker.seen_at + (LEASE + 0.5) * SECOND

    return eventually(renewed)


def let_go(folder):
    (folder / "release").touch()


def test_one_long_c_call_runs_once_and_is_explained(start, store, processes, tmp_path):
    handle = hogs.hold_gil.enqueue(tmp_path)
    worker = start()
    assert outlasts_its_lease(store)
    waiting = hogs.on_thread.enqueue()
    eventually(lambda: "starved of the GIL" in handle.why())
    assert "starved of the GIL" in waiting.why()

    let_go(tmp_path)
    handle.result(timeout=30)
    assert len(marks(tmp_path / "started")) == 1
    eventually(lambda: "starved of the GIL" in worker.log.read_text())


def test_many_cpu_bound_jobs_run_once_and_hold_up_no_producer(start, store, tmp_path):
    handles = [hogs.crunch.enqueue(tmp_path, n) for n in range(32)]
    start()

    def enqueued_and_starved():
        assert not store.rescue()
        hogs.on_thread.using(delay=3600).enqueue()
        [worker] = store.workers()
        return store.now() > worker.seen_at + (LEASE + 0.5) * SECOND

    eventually(enqueued_and_starved, 60)
    (tmp_path / "go").touch()
    for handle in handles:
        handle.result(timeout=60)
    assert sorted(int(n) for [n] in marks(tmp_path / "started")) == list(range(32))


@one_store
@pytest.mark.parametrize("job", [hogs.hold_gil, hogs.hold_gil_on_loop], ids=["def", "async"])
def test_a_worker_that_is_busy_writing_does_not_keep_the_write_lock(start, tmp_path, job):
    job.enqueue(tmp_path)
    start(
        "from tests.worker.hogs import app, on_thread",
        "with app.worker(concurrency=1):",
        "    while True: on_thread.using(delay=3600).enqueue()",
    )
    for holds in range(1, 9):  # Each begins at another point of the producer's work.
        eventually(lambda holds=holds: len(marks(tmp_path / "started")) == holds)
        assert job.using(delay=3600).enqueue(tmp_path).status().state == "scheduled"
        let_go(tmp_path)
        hogs.app.drain(job.name)


@one_store
def test_a_starved_worker_takes_no_thread_jobs_until_it_recovers(start, store, processes, tmp_path):
    hogs.hold_gil.enqueue(tmp_path)
    worker = start(concurrency=1)  # With a free slot, a claim might have been asked for already.
    eventually(lambda: hogs.app.workers()[0].starved)
    commands = [processes.treadle(name, stdout=subprocess.PIPE) for name in ("workers", "health")]
    for command in commands:
        assert "starved of the GIL" in command.communicate()[0]
        assert command.returncode == 0

    on_thread, on_loop = hogs.on_thread.enqueue(), hogs.on_loop.enqueue()
    let_go(tmp_path)
    on_thread.result(timeout=30)
    assert on_loop.status().finished_at < on_thread.status().started_at
    eventually(lambda: "gets the GIL again" in worker.log.read_text())
    eventually(lambda: not hogs.app.workers()[0].starved)


@one_store
@pytest.mark.posix
def test_a_stopped_worker_is_rescued_and_not_brought_back(start, store, tmp_path):
    hogs.hold_gil.enqueue(tmp_path)
    worker = start()
    eventually(lambda: (w := store.workers()[0]).expires_at > w.seen_at + LEASE * SECOND)
    worker.send_signal(signal.SIGSTOP)
    stopped_at = store.now()
    eventually(lambda: store.now() > store.workers()[0].expires_at)
    assert store.workers()[0].expires_at < stopped_at + (LEASE + 1) * SECOND
    assert store.rescue()
    assert store.workers() == []


@one_store
def test_a_worker_that_stays_silent_is_given_up(start, store, tmp_path):
    hogs.hold_gil.enqueue(tmp_path)
    worker = start(
        "import time, treadle.worker.keeper.process as keeper",
        "from tests.worker.hogs import app",
        "keeper.LONGEST_SILENCE = 1",
        "with app.worker(lease=1): time.sleep(100)",
    )
    assert eventually(store.rescue)
    assert worker.poll() is None


@one_store
@pytest.mark.posix
def test_the_keeper_ends_with_a_killed_worker_even_if_a_job_has_forked(start, tmp_path):
    hogs.fork_and_linger.enqueue(tmp_path)
    hogs.crunch.using(delay=0.2).enqueue(tmp_path, 0)
    worker = start()
    [[forked]] = eventually(lambda: marks(tmp_path / "forked"))
    try:
        [keeper] = keepers(worker.pid)
        worker.kill()
        eventually(lambda: not is_alive(keeper.pid))
    finally:
        kill(forked)


@one_store
@pytest.mark.posix
def test_the_keeper_outlasts_the_signals_that_stop_its_worker(start, store, tmp_path):
    handle = hogs.hold_gil.enqueue(tmp_path)
    worker = start(start_new_session=True)
    eventually(lambda: (w := store.workers()[0]).expires_at > w.seen_at + LEASE * SECOND)
    [keeper] = keepers(worker.pid)
    os.killpg(worker.pid, signal.SIGINT)  # As Ctrl-C does.
    keeper.terminate()  # As systemd does.
    assert outlasts_its_lease(store)
    let_go(tmp_path)
    assert worker.wait(30) == 0
    assert handle.status().state == "succeeded"
    assert not keeper.is_running()


@one_store
def test_a_dead_keeper_is_replaced_and_none_is_left_behind(app, caplog):
    running, go = threading.Event(), threading.Event()

    @app.job
    def wait() -> None:
        running.set()
        go.wait(30)

    before = set(keepers())
    with app.worker(lease=LEASE / 2):
        handle = wait.enqueue()
        assert running.wait(30)
        wait.using(delay=3600).enqueue()  # A job is running, so the keeper makes this write.
        [first] = set(keepers()) - before
        first.kill()
        assert wait.using(delay=3600).enqueue().status().state == "scheduled"
        eventually(lambda: set(keepers()) - before - {first})
        assert not first.is_running()
        go.set()
        handle.result(timeout=30)
    assert set(keepers()) == before
    [warning] = [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING][:1]
    assert "will start another keeper" in warning


@one_store
def test_a_write_through_the_keeper_raises_and_takes_types_as_a_direct_one(app):
    class Queue(StrEnum):
        MAIL = "mail"

    @app.job
    def write() -> str:
        app.store.pause_queue(Queue.MAIL, True)  # It cannot be pickled.
        with pytest.raises(AttributeError):
            app.store.enqueue([None])
        return write.using(delay=3600).enqueue().id

    with app.worker():
        assert app.jobs.get(write.enqueue().result(timeout=30)).status().state == "scheduled"
    assert [queue.name for queue in app.store.queues() if queue.paused] == ["mail"]


@one_store
def test_the_keeper_opens_the_store_before_any_job_needs_it(app):
    before = set(keepers())
    with app.worker():
        [keeper] = eventually(lambda: set(keepers()) - before)
        eventually(lambda: app.store.location in [file.path for file in keeper.open_files()])


@one_store
def test_exchanges_through_the_keeper_follow_the_scope_and_carry_large_documents(app):
    running, go = threading.Event(), threading.Event()

    @app.job
    def wait() -> None:
        running.set()
        go.wait(60)

    text = 'ü"\\🧵' * 100_000
    with app.worker():
        wait.enqueue()
        assert running.wait(30)
        try:
            for name in ("late", "later"):
                echo = app.job(lambda text: text, name=name)
                assert echo.enqueue(text).result(timeout=30) == text
        finally:
            go.set()


@pytest.mark.stores("redis")
def test_a_keeper_that_has_loaded_a_store_gives_the_memory_back(app, monkeypatch):
    monkeypatch.setattr("treadle.worker.keeper.process._SHED_AFTER", 0)
    before = set(keepers())
    with app.worker(lease=1):
        first, *_ = eventually(lambda: set(keepers()) - before)
        gil.holding(gil.sleeping(0.6))()
        eventually(lambda: not first.is_running())
        assert eventually(lambda: set(keepers()) - before)


def test_a_store_in_memory_needs_no_keeper(memory_app):
    @memory_app.job
    def count() -> int:
        return len(keepers())

    before = len(keepers())
    assert count.run() == before
    with memory_app.worker():
        assert count.enqueue().result(timeout=30) == before


@pytest.mark.stores("postgres")
def test_a_script_with_a_pool_and_no_guard_shows_no_password(start, store, url, tmp_path):
    hogs.hold_gil.enqueue(tmp_path)
    worker = start(
        "import os, time, psycopg.rows, psycopg_pool",
        "from tests.worker.hogs import app",
        "url, options = os.environ.pop('TREADLE_URL'), {'row_factory': psycopg.rows.dict_row}",
        "app.connect(psycopg_pool.ConnectionPool(url, kwargs=options, min_size=1, open=True))",
        f"with app.worker(lease={LEASE}): time.sleep(100)",
    )
    assert outlasts_its_lease(store)
    [keeper] = keepers(worker.pid)
    assert PASSWORD in url
    assert PASSWORD not in f"{keeper.cmdline()}{keeper.environ()}"


@pytest.mark.stores("redis")
def test_the_settings_of_a_redis_client_are_reused():
    class Secrets(redis.CredentialProvider):
        def get_credentials(self):
            return "default", "hush"

    with RedisServer(requirepass="hush") as server:
        options = {"db": 3, "decode_responses": True, "credential_provider": Secrets()}
        with redis.Redis("127.0.0.1", server.port, **options) as client:
            store = open_store(client)
            store.heartbeat("w", "{}", SECOND)
            other = pickle.loads(pickle.dumps(store.opener()))()
            with closing(other.native):
                assert other.workers() == store.workers() != []


@pytest.mark.stores("redis")
def test_the_settings_of_a_cluster_client_lead_to_the_node_of_the_namespace():
    with RedisCluster() as cluster, cluster.client() as client:
        for namespace in "abc":  # These are on three different nodes.
            store = open_store(client, namespace)
            store.heartbeat("w", "{}", SECOND)
            other = pickle.loads(pickle.dumps(store.opener()))()
            with closing(other.native):
                assert other.workers() == store.workers() != []
