"""What a job keeps when it is redriven or handed back: its time, its finished work, its expiry."""

import threading
from datetime import timedelta

import pytest

from tests.support.waiting import eventually
from treadle import current
from treadle.model.exchanges import Scope
from treadle.model.time import micros, system_clock
from treadle.stores import open_store
from treadle.testing import Harness

DAY = timedelta(days=1)


@pytest.fixture
def app(memory_app):
    """The harness has a store of its own. `tests/stores` has these rules for each store."""
    return memory_app


@pytest.fixture
def harness(app):
    with Harness(app) as harness:
        yield harness


@pytest.mark.parametrize("wired", [False, True], ids=["after it", "given its result"])
def test_a_step_for_next_week_still_waits_after_a_redrive(app, jobs, harness, wired):
    next_week = harness.now + 7 * DAY

    @app.workflow
    def onboard() -> int:
        first = jobs.note.step(1)
        remind = jobs.note.using(name="remind", at=next_week, after=[first])
        return remind.step(first if wired else 2)

    jobs.broken.add(1)
    run = onboard.enqueue()
    harness.run_until_idle()
    jobs.broken.clear()
    run.redrive()
    harness.advance(6 * DAY)
    assert jobs.ran == [1, 1]
    harness.advance(DAY)
    assert run.status().state == "succeeded"


def test_a_delayed_job_that_was_cancelled_keeps_its_time(jobs, harness):
    handle = jobs.note.using(delay=2 * DAY).enqueue(1)
    handle.cancel()
    harness.advance(DAY)
    handle.redrive()
    harness.run_until_idle()
    assert jobs.ran == []
    harness.advance(DAY)
    assert jobs.ran == [1]


def test_a_restart_that_is_cancelled_in_time_loses_no_finished_work(app, jobs, harness):
    @app.workflow
    def both() -> int:
        return jobs.note.using(name="second", after=[jobs.note.step(1)]).step(2)

    jobs.broken.add(2)
    run = both.enqueue()
    harness.run_until_idle()
    jobs.broken.clear()
    run.redrive(restart=True)
    run.cancel()
    run.redrive()
    harness.run_until_idle()
    assert (run.result(), jobs.ran) == (2, [1, 2, 2])


def test_a_job_whose_claim_never_reached_its_worker_still_expires(app, jobs, harness):
    handle, scope = jobs.note.using(expires_in=DAY).enqueue(1), Scope(frozenset([jobs.note.name]))
    app.store.heartbeat("unlucky", "{}", 1)
    assert app.store.exchange("unlucky", scope, 1).claims
    app.store.exchange("unlucky", scope, 0, (), (), [])
    app.queue("default").pause()
    harness.advance(2 * DAY)
    assert (handle.status().state, jobs.ran) == ("expired", [])


def test_an_async_job_that_is_handed_back_before_it_starts_keeps_its_expiry(app):
    blocking, started = threading.Event(), []

    @app.job(priority="high")
    async def block_the_loop() -> None:
        blocking.set()
        eventually(lambda: current().cancelled)

    @app.job(expires_in=DAY)
    async def behind() -> None:
        started.append(True)

    now = system_clock()
    app._registry.store = open_store("memory://", clock=lambda: now)
    _, handle = app.enqueue_many([block_the_loop.bind(), behind.bind()])
    with app.worker(grace=0):
        assert blocking.wait(30)
    now += micros(2 * DAY)
    app.store.fire_timers()
    assert (handle.status().state, started) == ("expired", [])
