"""Concurrent enqueues share a commit, but not their errors."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue

import pytest

from tests.support.waiting import eventually
from treadle import UsageError
from treadle.model.ids import new_id
from treadle.model.records import NewJob
from treadle.runtime.group_commit import GroupCommit


async def together(calls):
    return await asyncio.gather(*calls, return_exceptions=True)


@pytest.mark.stores("postgres")
def test_a_job_that_the_server_refuses_fails_only_its_own_caller(app, namespace):
    @app.job
    def send(n: int) -> None: ...

    with app.store.native.connection() as connection:
        found = "SELECT table_schema, table_name FROM information_schema.columns"
        for schema, table in connection.execute(
            f"{found} WHERE table_schema ~ %s AND column_name = 'payload'", [namespace]
        ).fetchall():
            connection.execute(f"ALTER TABLE {schema}.{table} ADD CHECK (payload !~ '13')")

    replies = asyncio.run(together(send.aenqueue(n) for n in range(50)))
    assert [n for n, reply in enumerate(replies) if isinstance(reply, Exception)] == [13]
    stored = sorted(job.arguments["n"] for job in app.jobs.list())
    assert stored == [n for n in range(50) if n != 13]


def test_a_job_that_cannot_be_sent_fails_only_its_own_caller(app):
    jobs = [
        NewJob(new_id(), "send", "default", 0, "\ud800" if n == 13 else "{}") for n in range(50)
    ]
    commit = GroupCommit()
    replies = asyncio.run(together(commit.aenqueue(app.store, [job]) for job in jobs))
    assert isinstance(replies.pop(13), Exception)
    del jobs[13]
    assert replies == [[(job.id, True)] for job in jobs]
    assert sum(count.jobs for count in app.store.counts()) == 49


class Crowd:
    """Threads whose enqueues wait, just before they reach the store, until `go` is set."""

    SIZE = 20

    def __init__(self, app, stack):
        self.app, self.go, self.writes = app, threading.Event(), []
        self.pool = stack.enter_context(ThreadPoolExecutor(self.SIZE))
        stack.callback(self.go.set)
        self.committer = app._registry.group_commit._committer()

        @app.job
        def send(n: int) -> None: ...

        self.send, process, inside = send, os.getpid(), threading.local()

        def delayed(write):
            def wait_and_write(jobs):
                if getattr(inside, "jobs", None) is not jobs:  # One method may call the other.
                    inside.jobs = jobs
                    self.writes.append((threading.current_thread(), len(jobs)))
                assert os.getpid() != process or self.go.wait(60)
                return write(jobs)

            return wait_and_write

        app.store.migrate()
        app.store.enqueue = delayed(app.store.enqueue)
        app.store.enqueue_promptly = delayed(app.store.enqueue_promptly)

    def gather(self, enqueue=None):
        self.futures = [self.pool.submit(enqueue or self.send.enqueue, n) for n in range(self.SIZE)]
        eventually(lambda: self.arrived() == self.SIZE)

    def arrived(self):
        return sum(jobs for _, jobs in self.writes) + self.committer._requests.qsize()

    def finish(self):
        self.go.set()
        return [future.exception(60) or future.result() for future in self.futures]

    def stored(self):
        return sorted(job.arguments["n"] for job in self.app.jobs.list())


@pytest.fixture
def crowd(app):
    with ExitStack() as stack:
        yield Crowd(app, stack)


def test_a_lone_caller_writes_on_its_own_thread(crowd):
    crowd.go.set()
    for n in range(10):
        crowd.send.enqueue(n)
    assert crowd.writes == [(threading.current_thread(), 1)] * 10


def test_threads_share_commits_and_each_gets_its_own_job(crowd):
    crowd.gather(lambda n: crowd.send.using(idempotency_key=f"k{n % 15}").enqueue(n % 15))
    handles = crowd.finish()
    assert [handle.status().arguments["n"] for handle in handles] == [n % 15 for n in range(20)]
    assert sum(handle.created for handle in handles) == 15
    assert len(crowd.writes) <= 6


def test_a_thread_whose_job_cannot_be_sent_fails_alone(crowd):
    def enqueue(n):
        job = NewJob(new_id(), "send", "default", 0, "\ud800" if n == 19 else f'{{"n":{n}}}')
        return crowd.app._registry.group_commit.enqueue(crowd.app.store, [job])

    crowd.gather(enqueue)
    assert [isinstance(reply, Exception) for reply in crowd.finish()] == [False] * 19 + [True]
    assert crowd.stored() == list(range(19))


@pytest.mark.stores("sqlite")
@pytest.mark.posix
def test_ctrl_c_in_one_caller_leaves_the_others_to_finish(crowd):
    def interrupt():
        eventually(lambda: crowd.arrived() > crowd.SIZE)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        crowd.go.set()

    crowd.gather()
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        crowd.send.enqueue(99)
    assert all(handle.created for handle in crowd.finish())
    assert not crowd.committer.blocked_callers


@pytest.mark.stores("sqlite")
def test_callers_that_have_gone_leave_none_of_those_behind_them_waiting(crowd):
    for n in range(100, 105):
        job = NewJob(new_id(), "send", "default", 0, f'{{"n":{n}}}')
        assert crowd.committer.take(crowd.app.store, [job], SimpleQueue())
    crowd.futures = [crowd.pool.submit(crowd.send.enqueue, n) for n in range(crowd.SIZE)]
    eventually(lambda: crowd.arrived() == crowd.SIZE + 5)
    assert all(handle.created for handle in crowd.finish())


@pytest.mark.stores("sqlite")
def test_an_enqueue_that_interrupts_a_write_is_refused_rather_than_hold_up_the_crowd(crowd):
    crowd.gather()
    with crowd.app.store._database.write():
        crowd.go.set()
        with pytest.raises(UsageError, match="signal handler"):
            crowd.send.enqueue(99)
    assert all(handle.created for handle in crowd.finish())
    assert crowd.stored() == list(range(20))


@pytest.mark.stores("sqlite")
def test_a_finalizer_may_enqueue_on_the_thread_that_commits(crowd):
    write, late = crowd.app.store.enqueue_promptly, [99]

    def interrupted(jobs):
        while late:
            crowd.send.enqueue(late.pop())
        return write(jobs)

    crowd.gather()
    crowd.app.store.enqueue_promptly = interrupted
    last = threading.Thread(target=crowd.send.enqueue, args=[20])
    last.start()
    eventually(lambda: crowd.arrived() > crowd.SIZE)
    crowd.finish()
    last.join(60)
    assert crowd.stored() == [*range(21), 99]


@pytest.mark.stores("sqlite")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.posix
def test_a_forked_child_neither_waits_for_its_parents_callers_nor_stores_their_jobs(crowd):
    crowd.gather()
    if not (child := os.fork()):
        try:
            crowd.send.enqueue(98)
            asyncio.run(crowd.send.aenqueue(99))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert crowd.stored() == [98, 99]
    crowd.finish()
    assert crowd.stored() == [*range(20), 98, 99]
