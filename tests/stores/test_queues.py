"""Pausing and limiting queues."""

import threading

import pytest

from tests.stores.kit import Worker, ids, job, outcome, slots
from tests.support.waiting import eventually
from treadle.model.queries import QueueRecord


def test_a_paused_queue_gives_nothing_until_resumed(store, worker):
    store.pause_queue("q", True)
    store.enqueue([job("a", queue="q"), job("b", queue="q", gates=[slots("k")]), job("c")])
    assert ids(worker.claim()) == ["c"]
    store.pause_queue("q", False)
    assert sorted(ids(worker.claim())) == ["a", "b"]


@pytest.mark.parametrize("gates", [(), [slots("k", 9)]])
def test_a_queues_concurrency_counts_every_workers_claims(store, worker, gates):
    store.limit_queue("q", 2)
    store.enqueue([job(name, queue="q", gates=gates) for name in "abcd"])
    first = worker.take("a")
    store.enqueue([job("elsewhere", priority=-1)])
    assert ids(Worker(store, "another").claim(2)) == ["b", "elsewhere"]
    assert worker.claim() == []
    assert ids(worker.exchange(5, [outcome(first)]).claims) == ["c"]
    store.limit_queue("q", None)
    assert ids(worker.claim()) == ["d"]


def test_a_limit_counts_claims_made_before_it_and_cancelled_ones(store, worker):
    store.enqueue([job(name) for name in "abc"])
    a, b = worker.claim(2)
    store.limit_queue("default", 1)
    store.cancel("b", "request")
    assert worker.exchange(5, [outcome(a)]).claims == []
    assert ids(worker.exchange(5, [outcome(b)]).claims) == ["c"]


def test_a_queues_concurrency_holds_across_names(store, worker):
    store.limit_queue("q", 1)
    store.enqueue([job("a", queue="q"), job("b"), job("c"), job("d", "other", "q")])
    assert ids(worker.claim()) == ["b", "c", "a"]


def test_a_full_queue_takes_no_slot_from_another(store, worker):
    store.limit_queue("q", 1)
    gates = [slots("k", 2)]
    store.enqueue([job("a", queue="q", gates=gates), job("b", queue="q", gates=gates)])
    store.enqueue([job("c", gates=gates)])
    assert sorted(ids(worker.claim())) == ["a", "c"]


def test_room_in_a_limited_queue_wakes_the_workers(store, worker, stack):
    store.limit_queue("default", 1)
    store.enqueue([job(f"j{number}") for number in range(500)])
    woken = threading.Event()
    stack.callback(store.listen(woken.set))

    def a_finished_job_wakes():  # A wake-up may be lost while `listen` is still connecting.
        [claim] = worker.claim()
        woken.clear()
        worker.report(claim)
        return woken.wait(0.05)

    # Connecting may itself cause one wake-up.
    for _ in range(3):
        eventually(a_finished_job_wakes)


def test_pause_and_limit_are_kept_apart(store):
    store.enqueue([job("a", queue="untouched")])
    store.limit_queue("b", 3)
    store.pause_queue("b", True)
    store.pause_queue("a", True)
    store.limit_queue("a", None)
    store.pause_queue("c", False)
    assert store.queues() == [
        QueueRecord("a", True, None),
        QueueRecord("b", True, 3),
        QueueRecord("c", False, None),
    ]
