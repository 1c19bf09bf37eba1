"""Hints, by which a waiter learns at once that a job has finished or has emitted."""

from queue import SimpleQueue

import pytest

from tests.stores.kit import ids, job, outcome, slots, step
from treadle.model.exchanges import ProgressUpdate
from treadle.model.ids import new_id
from treadle.model.time import SECOND
from treadle.stores.contract import OUTPUT_MARK


@pytest.fixture(params=["this connection", "another"])
def expect(request, store, connect, stack):
    """Waits for these hints. It returns every word that came meanwhile."""
    texts = SimpleQueue()
    stack.callback((connect() if request.param == "another" else store).watch(texts.put))
    assert texts.get(timeout=30) is None

    def expect(*hints):
        heard = set()
        while not heard.issuperset(hints):
            heard.update((texts.get(timeout=30) or "").split())
        return heard

    return expect


def test_every_way_of_ending_gives_a_hint(store, worker, clock, expect):
    store.enqueue([job("plain"), job("failing"), job("gated", gates=[slots("k")])])
    store.enqueue([job(name, queue="q", delay=SECOND, expires_in=1) for name in ("late", "off")])
    claims = {claim.id: claim for claim in worker.claim(3)}
    failure = outcome(claims.pop("failing"), "failed", error="{}")
    worker.exchange(0, [failure, *map(outcome, claims.values())])
    assert expect("plain", "failing", "gated") == {"plain", "failing", "gated"}
    store.cancel("off", "request")
    expect("off")
    clock.advance(2 * SECOND)
    while store.fire_timers():
        pass
    expect("late")
    worker.lay_out(step(), step(0))
    worker.work_off()
    expect("b.0", "b.1", "r")


def test_a_batch_that_fills_several_messages_loses_no_hint(store, worker, expect):
    store.enqueue(jobs := [job(new_id()) for _ in range(700)])
    worker.exchange(0, list(map(outcome, worker.claim(700))))
    expect(*ids(jobs))


def test_a_steps_output_gives_a_hint_of_its_root(worker, expect):
    worker.lay_out(step())
    claim = worker.take("b.0")
    worker.exchange(0, updates=[ProgressUpdate(claim.id, claim.token, None, None, (), "1", 1)])
    assert expect(f"r{OUTPUT_MARK}") == {f"r{OUTPUT_MARK}"}
