"""Opening and closing a store, and namespaces."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores.kit import Log, Worker, idempotent, job, slots, states
from treadle.model.documents import DocumentChange
from treadle.support.errors import StoreUnavailable


def test_namespaces_share_nothing(store, worker, connect, namespace):
    other = connect(f"{namespace}-2")
    log = Log(other)
    new = job("a", gates=[slots("k")], unique=idempotent())
    worker.start(new)
    store.pause_queue("default", True)
    store.change_documents([DocumentChange("schedule", "s", None, "v1", "{}")])
    assert other.get(["a"]) == other.counts() == other.workers() == log.read() == []
    assert other.queues() == other.documents("schedule", None) == other.gates(None, 5) == []
    Worker(other).finish(new)
    assert states(store, "a") == "running"


def test_without_create_a_missing_store_stays_missing(connect, namespace):
    for _ in range(2):
        with pytest.raises(StoreUnavailable, match=namespace):
            connect(create=False).counts()


def test_without_create_a_store_is_used_once_it_exists(store, connect, namespace):
    guest = connect(create=False)
    with pytest.raises(StoreUnavailable):
        guest.enqueue([job("a")])
    store.migrate()
    guest.enqueue([job("a")])
    assert states(store, "a") == "queued"
    with pytest.raises(StoreUnavailable):
        connect(f"{namespace}-2", create=False).counts()


def test_migrating_again_keeps_the_jobs(store, connect):
    store.enqueue([job("a")])
    assert store.migrate() == connect().migrate() >= 1
    assert states(store, "a") == "queued"


def test_a_closed_store_opens_again(store):
    store.close()
    store.enqueue([job("a")])
    store.close()
    store.close()
    assert states(store, "a") == "queued"
    assert store.native is not None


def test_threads_share_one_store(store):
    def work(number):
        worker = Worker(store, f"w{number}")
        done = []
        for n in range(15):
            store.enqueue([job(f"j{number}-{n}")])
            done += worker.work_off(3)
        return done

    with ThreadPoolExecutor(6) as pool:
        done = [name for names in pool.map(work, range(6)) for name in names]
    assert len(done) == len(set(done)) == 90
