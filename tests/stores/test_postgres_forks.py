"""A process that forks while it uses PostgreSQL."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores.kit import job, states
from tests.stores.test_races import race
from treadle.stores.postgres import database
from treadle.stores.postgres.source import Source

pytestmark = [pytest.mark.stores("postgres"), pytest.mark.filterwarnings("ignore:.*fork.*")]


def test_a_child_inherits_no_lock_from_a_thread_that_was_connecting(store, monkeypatch):
    store.migrate()
    connecting, forking = threading.Event(), threading.Event()
    in_library = threading.Lock()  # It stands for the locks that OpenSSL takes.
    really_open = Source.open

    def open_slowly(source):
        with in_library:
            connecting.set()
            assert forking.wait(60)
            return really_open(source)

    def child(_):
        assert not in_library.locked()
        store.enqueue([job("child")])

    monkeypatch.setattr(Source, "open", open_slowly)
    os.register_at_fork(before=forking.set)  # The last to be registered is called first.
    with ThreadPoolExecutor() as threads:
        enqueued = threads.submit(store.enqueue, [job("parent")])
        assert connecting.wait(60)
        race(1, child)
        enqueued.result(60)
    assert states(store, "parent", "child") == "queued queued"


def test_no_thread_of_a_child_uses_its_parents_connection(store):
    store.enqueue([job("parent")])
    [inherited] = store._database._common._idle
    calls, pool = inherited.calls, database.Pool

    def let_another_thread_in(*arguments):
        database.Pool = pool
        with ThreadPoolExecutor() as threads:
            threads.submit(store.enqueue, [job("second")]).result(60)
        return pool(*arguments)

    def child(_):
        database.Pool = let_another_thread_in  # Just as the first thread replaces the pools.
        store.enqueue([job("first")])
        return inherited.calls

    assert race(1, child) == [calls]
    assert states(store, "first", "second") == "queued queued"
