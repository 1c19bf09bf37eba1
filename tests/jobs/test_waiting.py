"""Many callers that wait for results, and the one watcher that serves them."""

import asyncio
import gc
import math
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.stores.kit import Worker, job
from tests.support.postgres import PgBouncer
from tests.support.waiting import eventually
from treadle import App, JobCancelled, JobExpired, JobNotFound, current
from treadle.model.ids import new_id
from treadle.runtime import waiting, watcher
from treadle.stores.sqlite.listeners_file import ListenersFile
from treadle.stores.sqlite.wakeups import HINTS
from treadle.support.errors import FormatTooNew, StoreUnavailable

on_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def double(app):
    return app.job(lambda n: 2 * n, name="double")


@pytest.fixture
def threads():
    threads = ThreadPoolExecutor(20)
    yield threads
    threads.shutdown(wait=False)


@pytest.fixture
def reads(app, monkeypatch):
    """The ids of each read of endings, once it has been made."""
    reads, endings = [], app.store.endings

    def read(ids, *more):
        found = endings(ids, *more)
        reads.append(list(ids))
        return found

    monkeypatch.setattr(app.store, "endings", read)
    return reads


@pytest.fixture
def no_polls(monkeypatch):
    monkeypatch.setattr(watcher._Watcher, "_next_poll", lambda self: self._polled_at + 3600)
    monkeypatch.setattr(waiting, "backoff", lambda *_: math.inf)


@pytest.fixture
def new_threads(monkeypatch):
    monkeypatch.setattr(watcher, "LINGER", 0)
    before, names = set(threading.enumerate()), ("treadle-watcher", "treadle-listener")
    return lambda: sorted(x.name for x in set(threading.enumerate()) - before if x.name in names)


def await_waiters(app, count, *, subscribed=True):
    """Until that many jobs are awaited, and the watcher has nothing left to read."""

    def is_ready():
        found = watcher._watchers.get(app.store)
        connected = found and (not subscribed or found.hearing is not False)
        return connected and len(found._waiters) == count and not found._due

    eventually(is_ready)


async def results_of(handles):
    return await asyncio.gather(*(x.aresult(60) for x in handles), return_exceptions=True)


@pytest.mark.parametrize("by", ["hints", "polls"])
def test_threads_and_coroutines_get_their_results(app, double, threads, by, request, monkeypatch):
    if by == "hints":
        request.getfixturevalue("no_polls")
    else:
        monkeypatch.setattr(app.store, "watch", lambda hear: lambda: None)
    handles = app.enqueue_many(map(double.bind, range(600)))
    blocked = [threads.submit(handle.result) for handle in handles[:10]]
    on_a_loop = threads.submit(asyncio.run, results_of(handles))
    await_waiters(app, 600, subscribed=by == "hints")
    with app.worker():
        assert on_a_loop.result(30) == list(range(0, 1200, 2))
    assert [one.result(30) for one in blocked] == list(range(0, 20, 2))


def test_a_job_that_ends_while_the_watcher_connects_is_found(app, double, no_polls, monkeypatch):
    handle, watch = double.enqueue(1), app.store.watch
    monkeypatch.setattr(app.store, "watch", lambda hear: handle.cancel() and watch(hear))
    with pytest.raises(JobCancelled):
        ThreadPoolExecutor(1).submit(handle.result, 60).result(30)


@pytest.mark.stores("postgres")
def test_results_come_through_a_pooler(postgres_server, namespace):
    with PgBouncer(postgres_server) as pooler, App(pooler.url, namespace=namespace) as app:
        double = app.job(lambda n: 2 * n, name="double")
        with app.worker():
            handles = [double.using(delay=0.05).enqueue(n) for n in range(20)]
            assert asyncio.run(results_of(handles)) == list(range(0, 40, 2))


def test_a_quiet_store_is_asked_about_no_job(app, double, threads, reads, monkeypatch):
    handles = app.enqueue_many(map(double.bind, range(20)))
    waited = threads.submit(asyncio.run, results_of(handles))
    await_waiters(app, 20)
    polls, events = [], app.store.events  # A poll begins with this only between rounds.
    monkeypatch.setattr(
        app.store, "events", lambda *args: polls.append(len(reads)) or events(*args)
    )
    eventually(lambda: len(polls) > 3 and polls[-1] == polls[-4])
    app.store.cancel_many([handle.id for handle in handles], "request", "requested")
    assert {type(error) for error in waited.result(30)} == {JobCancelled}


@on_sqlite
def test_other_jobs_ends_make_it_read_only_a_few_at_each_poll(app, double, threads, reads):
    handles = app.enqueue_many(map(double.bind, range(1000)))
    waited = threads.submit(asyncio.run, results_of(handles))
    await_waiters(app, 1000)
    worker, found = Worker(app.store), watcher._watchers[app.store]

    def next_polls():
        for _ in range(2):
            worker.finish(job(new_id()))
            before = found._polled_at
            eventually(lambda before=before: found._polled_at != before)

    next_polls()
    reads.clear()
    next_polls()
    assert 0 < max(map(len, reads)) <= 50
    app.store.cancel_many([handle.id for handle in handles], "request", "requested")
    assert len(waited.result(30)) == 1000


def test_a_stream_is_woken_by_its_steps_output(app, threads, no_polls):
    given = threading.Semaphore(0)

    @app.job
    def speak() -> None:
        for n in range(3):
            current().emit(n)
            assert given.acquire(timeout=30)

    def read(handle):
        return [given.release() or output.value for output in handle.stream()]

    run = app.workflow(lambda: speak.step(), name="run").enqueue()
    reading = threads.submit(read, run)
    await_waiters(app, 2)
    with app.worker():
        assert reading.result(30) == [0, 1, 2]


@on_sqlite
def test_a_job_that_is_deleted_during_a_wait_is_not_found(app, double, monkeypatch):
    handle, endings = double.enqueue(1), app.store.endings

    def read(ids):
        if threading.current_thread().name == "treadle-watcher":
            app.store.cancel(handle.id, "request")
            app.store.delete([handle.id])
        return endings(ids)

    monkeypatch.setattr(app.store, "endings", read)
    with pytest.raises(JobNotFound):
        ThreadPoolExecutor(1).submit(handle.result, 60).result(30)


@on_sqlite
def test_a_job_expires_although_no_worker_runs(double):
    with pytest.raises(JobExpired):
        asyncio.run(double.using(expires_in=0.01).enqueue(1).aresult(30))


@on_sqlite
@pytest.mark.parametrize("failing", ["the waiter", "the watcher"])
def test_a_read_that_fails_is_made_again(app, double, threads, monkeypatch, failing):
    other, handle = double.enqueue(1), double.enqueue(2)
    handle.cancel()
    waited = threads.submit(other.result)
    await_waiters(app, 1)
    endings, failures = app.store.endings, [StoreUnavailable("away")]

    def read(ids):
        if handle.id in ids and failures:
            raise failures.pop()
        return endings(ids)

    monkeypatch.setattr(app.store, "endings", read)
    wait = handle.result if failing == "the waiter" else lambda: asyncio.run(handle.aresult())
    assert isinstance(threads.submit(wait).exception(30), JobCancelled)
    other.cancel()
    assert isinstance(waited.exception(30), JobCancelled)


@on_sqlite
def test_an_error_that_is_no_outage_reaches_every_waiter(app, double, threads, monkeypatch):
    waits = [threads.submit(double.enqueue(n).result) for n in range(3)]
    await_waiters(app, 3)

    def refuse(*_):
        raise FormatTooNew("migrated")

    for operation in ("endings", "events"):
        monkeypatch.setattr(app.store, operation, refuse)
    assert {type(wait.exception(30)) for wait in waits} == {FormatTooNew}


def test_nothing_is_left_after_a_cancelled_wait(app, double, new_threads):
    async def give_up():
        wait = asyncio.create_task(double.enqueue(1).aresult())
        await asyncio.to_thread(await_waiters, app, 1)
        assert new_threads() == ["treadle-listener", "treadle-watcher"]
        wait.cancel()

    asyncio.run(give_up())
    eventually(lambda: not new_threads())
    assert app.store not in watcher._watchers


@on_sqlite
def test_nothing_is_left_after_a_loop_is_closed_under_a_wait(app, double, new_threads):
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    wait = loop.create_task(double.enqueue(1).aresult())
    loop.run_until_complete(asyncio.sleep(0))
    await_waiters(app, 1)
    loop.close()
    eventually(lambda: not new_threads())
    del wait
    gc.collect()


@on_sqlite
def test_ctrl_c_ends_a_wait_and_later_ones_work(app, double, threads, new_threads):
    handle = double.enqueue(1)
    with pytest.raises(KeyboardInterrupt):
        threads.submit(lambda: await_waiters(app, 1) or signal.raise_signal(signal.SIGINT))
        handle.result(60)
    eventually(lambda: not new_threads())
    with app.worker():
        assert handle.result(30) == 2


def test_closing_the_app_ends_a_watcher_that_lingers(app, double, new_threads, monkeypatch):
    monkeypatch.setattr(watcher, "LINGER", 3600)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(double.enqueue(1).aresult(), 0.01))
    assert "treadle-watcher" in new_threads()
    app.close()
    eventually(lambda: not new_threads())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.posix
def test_both_sides_of_a_fork_get_the_result(app, double, threads):
    handle = double.enqueue(21)
    in_parent = threads.submit(handle.result)
    await_waiters(app, 1)
    forking = multiprocessing.get_context("fork")
    is_waiting = forking.Event()

    def wait():
        ThreadPoolExecutor(1).submit(lambda: await_waiters(app, 1) or is_waiting.set())
        os._exit(handle.result(60))

    (child := forking.Process(target=wait, daemon=True)).start()
    assert is_waiting.wait(30)
    with app.worker():
        child.join(30)
        assert child.exitcode == in_parent.result(30) == 42


@on_sqlite
def test_a_waiter_polls_for_itself_if_no_thread_can_start(app, double, reads, threads, monkeypatch):
    handle, start = double.enqueue(1), threading.Thread.start

    def start_others(thread):
        if thread.name == "treadle-watcher":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_others)
    waited = threads.submit(handle.result)
    eventually(lambda: len(reads) > 1)
    handle.cancel()
    assert isinstance(waited.exception(30), JobCancelled)
    assert app.store not in watcher._watchers


@on_sqlite
def test_a_program_that_exits_leaves_no_listener(chores, processes):
    script = """if True:
        from tests.support.chores import app, square
        with app.worker():
            square.using(delay=0.2).enqueue(2).result(30)
    """
    assert processes.python("-c", script).wait(60) == 0
    listeners = ListenersFile(Path(f"{chores.app.store.location}-listeners"))
    assert not list(listeners.listeners(HINTS))


def test_code_in_a_jobs_child_process_can_wait(chores):
    with chores.app.worker():
        assert chores.await_in_child.enqueue(7).result(60) == 49
