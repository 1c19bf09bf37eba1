"""While jobs flow in large batches, a worker starts one batch during its next exchange."""

import asyncio
import threading
from collections import Counter

import pytest

import treadle
from tests.support.waiting import eventually
from treadle import StoreUnavailable


@pytest.fixture
def overlapping(app, monkeypatch):
    """Lists the exchanges that were made while jobs were started, and lets a test spoil them."""
    exchange, seen = app.store.exchange, []

    def watched(worker, scope, free, outcomes, *rest):
        reply = exchange(worker, scope, free, outcomes, *rest)
        dispatcher = watched.worker._dispatcher
        if dispatcher.starting_jobs:
            seen.append(reply)
            watched.spoil(len(seen))
        elif reply.claims:  # So that the earlier jobs have ended, however slow the machine is.
            eventually(lambda: all(x.ended for x in [*dispatcher.executions.values()]))
        return reply

    watched.seen, watched.spoil = seen, lambda _: None
    monkeypatch.setattr(app.store, "exchange", watched)
    monkeypatch.setattr("treadle.worker.dispatcher.POLL", 5)  # An audit would end the flow.
    # Until a slow keeper has loaded, each exchange would wait for the jobs, and none would overlap.
    monkeypatch.setattr("treadle.worker.keeper.writes.KeeperWrites.warm_up", lambda _: None)
    return watched


def test_no_job_is_lost_repeated_or_run_beyond_the_slots(app, overlapping):
    ran, inside, most, heard = Counter(), set(), [], []

    @app.job
    async def note(n: int) -> int:
        inside.add(n)
        most.append(len(inside))
        await asyncio.sleep(0)
        inside.remove(n)
        ran[n] += 1
        return n

    def lose_a_reply(count):
        if count == 2:
            raise StoreUnavailable("the reply was lost")

    handles = app.enqueue_many(map(note.bind, range(4000)))
    unsubscribe = treadle.subscribe(heard.append, "job.started")
    overlapping.worker, overlapping.spoil = app.worker(512), lose_a_reply
    with overlapping.worker as worker:
        worker.wait_idle(100)
    unsubscribe()
    assert len(overlapping.seen) > 2
    assert ran == Counter(range(4000))
    assert max(most) <= 512
    assert {event.job_id for event in heard} == {handle.id for handle in handles}
    assert handles[-1].result(0) == 3999


@pytest.mark.stores("sqlite")
def test_a_pause_ends_the_flow(app, overlapping):
    @app.job
    async def nothing() -> None: ...

    app.enqueue_many(nothing.bind() for _ in range(4000))
    worker = overlapping.worker = app.worker(512)
    pausing = threading.Thread(target=worker.pause)

    def pause(count):
        if count == 1:
            pausing.start()
            eventually(lambda: worker._dispatcher._woken)

    overlapping.spoil = pause
    with worker:
        eventually(lambda: overlapping.seen)
        eventually(lambda: pausing.ident)
        pausing.join(60)
    assert len(overlapping.seen) == 1
    assert app.queue().stats()["queued"] > 0
