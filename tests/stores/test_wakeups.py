"""Wake-ups: that they arrive, and that producers send none which nobody wants."""

import multiprocessing
import os
import signal
import socket
import time
from pathlib import Path
from queue import SimpleQueue
from threading import Event

import psycopg
import pytest

from tests.stores.kit import ids, job, outcome, step
from tests.support.waiting import eventually
from treadle.model.ids import new_id
from treadle.stores import listener
from treadle.stores.sqlite.listeners_file import ListenersFile
from treadle.stores.sqlite.wakeups import WORK

on_sqlite = pytest.mark.stores("sqlite")


def hears(producer, woken):
    woken.clear()
    producer.enqueue([job(new_id())])
    return woken.wait(0.05)


def sqlite_listeners(store):
    return list(ListenersFile(Path(f"{store.location}-listeners")).listeners(WORK))


@pytest.fixture
def is_sent(kind, store, url, namespace, stack):
    """Tells whether an enqueue would send a wake-up now."""
    if kind == "sqlite":
        return lambda: bool(sqlite_listeners(store))
    if kind == "redis":
        return lambda: bool(store.native.pubsub_numsub(f"treadle:{{{namespace}}}:wakeups")[0][1])
    spy = stack.enter_context(psycopg.connect(url, autocommit=True))
    spy.execute(f'LISTEN "treadle {namespace}"')

    def notifies():
        spy.execute(f"SELECT pg_notify('treadle {namespace}', 'before')")
        store.enqueue([job(new_id())])
        spy.execute(f"SELECT pg_notify('treadle {namespace}', 'after')")
        seen = []
        while "after" not in seen:
            seen += [message.payload for message in spy.notifies(timeout=30, stop_after=1)]
        return "" in seen[seen.index("before") :]

    return notifies


@pytest.mark.parametrize("same", [True, False], ids=["this connection", "another"])
def test_wake_ups_tell_of_new_work_until_they_are_stopped(store, worker, connect, same):
    producer = store if same else connect()
    stopped, listening = Event(), Event()
    stop = store.listen(stopped.set)
    eventually(lambda: hears(producer, stopped))  # One may be lost while it is still connecting.
    stop()
    stop = store.listen(listening.set)
    eventually(lambda: hears(producer, listening))
    stopped.clear()
    eventually(lambda: hears(producer, listening))
    stop()
    assert not stopped.is_set()
    assert ids(worker.claim())


def test_none_is_sent_while_the_worker_is_busy_and_one_comes_afterwards(store, stack, is_sent):
    woken, idle = Event(), Event()
    idle.set()
    stack.callback(stop := store.listen(woken.set, idle))
    assert woken.wait(30)
    assert is_sent()

    idle.clear()
    store.enqueue([job("a")])
    eventually(lambda: not is_sent())
    woken.clear()
    idle.set()
    assert woken.wait(30)
    assert is_sent()

    stop()
    eventually(lambda: not is_sent())


def test_a_busy_worker_does_not_silence_an_idle_one(store, connect, stack):
    woken, idle = Event(), Event()
    idle.set()
    stack.callback(connect().listen(woken.set, idle))
    assert woken.wait(30)
    idle.clear()
    other = Event()
    stack.callback(connect().listen(other.set))
    for _ in range(5):
        eventually(lambda: hears(store, other))


@on_sqlite
def test_nothing_is_sent_to_a_killed_worker_for_long(store, monkeypatch):
    def listen_and_die():
        store.listen(lambda: os.kill(os.getpid(), signal.SIGKILL))
        Event().wait()

    child = multiprocessing.get_context("fork").Process(target=listen_and_die)
    child.start()
    child.join()
    store.enqueue([job("a")])
    later = time.time() + 11
    monkeypatch.setattr(time, "time", lambda: later)
    assert sqlite_listeners(store) == []


@on_sqlite
def test_a_listener_ignores_datagrams_that_lack_its_secret(store, stack):
    heard = SimpleQueue()
    stack.callback(store._wakeups.listen(WORK, heard.put))
    assert heard.get(timeout=30) is None
    [(port, secret)] = sqlite_listeners(store)
    with socket.socket(type=socket.SOCK_DGRAM) as stray:
        for datagram in (b"", b"\xff" * 100, secret + b"real"):
            stray.sendto(datagram, ("127.0.0.1", port))
    assert heard.get(timeout=30) == "real"
    assert heard.empty()


@on_sqlite
def test_wake_ups_resume_after_the_listeners_file_is_deleted(store, connect, stack, monkeypatch):
    monkeypatch.setattr(listener, "PING_EVERY", 0.1)
    producer, woken = connect(), Event()
    stack.callback(store.listen(woken.set))
    eventually(lambda: hears(producer, woken))
    (path := Path(f"{store.location}-listeners")).unlink()
    eventually(path.exists)
    eventually(lambda: hears(producer, woken) and hears(producer, woken))


def test_an_exchange_wakes_workers_only_for_the_steps_that_it_leaves_queued(store, worker, stack):
    worker.lay_out(step(), step(0), step(1), step(1))
    first, woken = worker.take("b.0"), Event()
    stack.callback(store.listen(woken.set))
    assert woken.wait(30)  # One comes on subscribing.
    woken.clear()

    [second] = worker.exchange(1, [outcome(first)]).claims
    store.now()  # A round trip, in which a wake-up would most likely have arrived.
    assert not woken.is_set()
    assert ids(worker.exchange(1, [outcome(second)]).claims) == ["b.2"]
    assert woken.wait(30)
