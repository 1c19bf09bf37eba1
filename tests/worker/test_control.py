"""Cancelling running jobs, and steering workers and queues."""

import asyncio
import threading

import pytest

from tests.support.waiting import eventually
from treadle import JobCancelled, ResultTimeout, UsageError, current


def test_cancel_reaches_a_coroutine(app):
    inside, stopped = threading.Event(), threading.Event()

    @app.job(retry=3)
    async def wait() -> None:
        try:
            inside.set()
            await asyncio.Event().wait()
        finally:
            stopped.set()

    handle = wait.enqueue()
    with app.worker():
        assert inside.wait(30)
        assert handle.cancel()
        assert stopped.wait(30)
    with pytest.raises(JobCancelled):
        handle.result(0)


def test_a_cancelled_thread_keeps_its_slot_and_is_not_run_again_until_it_stops(app):
    log, release = [], threading.Event()

    @app.job(concurrency=1)
    def stubborn(name: str) -> str:
        log.append(name)
        if not release.is_set():
            eventually(lambda: current().cancelled)
            log.append("told")
            release.wait(30)
            return "discarded"
        return "kept"

    @app.job
    def probe() -> None: ...

    first, second = stubborn.enqueue("first"), stubborn.enqueue("second")
    with app.worker():
        eventually(lambda: log)
        first.cancel()
        first.redrive()
        eventually(lambda: "told" in log)
        probe.enqueue().result(30)
        assert log == ["first", "told"]
        release.set()
        assert first.result(30) == second.result(30) == "kept"


def test_pausing_a_queue_or_a_worker(app):
    @app.job
    def ping() -> None: ...

    with app.worker() as worker:
        app.queue().pause()
        handle = ping.enqueue()
        ping.using(queue="other").enqueue().result(30)
        assert (app.queue().paused, handle.status().state) == (True, "queued")
        worker.wait_idle(30)
        worker.pause()
        app.queue().resume()
        with pytest.raises(ResultTimeout, match="1 queued"):
            app.queue().wait_idle(0.3)
        worker.resume()
        app.queue().wait_idle(30)
    assert handle.status().state == "succeeded"


def test_thread_jobs_fill_every_slot(memory_app):
    everyone = threading.Barrier(20, timeout=30)

    @memory_app.job
    def meet() -> int:
        return everyone.wait()

    handles = memory_app.enqueue_many(meet.bind() for _ in range(60))
    with memory_app.worker(concurrency=20):
        assert sorted(handle.result(30) for handle in handles) == sorted([*range(20)] * 3)


def test_closing_hands_back_a_coroutine_and_leaves_no_thread(app):
    inside = threading.Event()

    @app.job
    async def wait() -> None:
        inside.set()
        await asyncio.Event().wait()

    handle = wait.enqueue()
    before = set(threading.enumerate())
    with app.worker(grace=0) as worker:
        assert inside.wait(30)
    app.close()
    eventually(lambda: set(threading.enumerate()) <= before)
    assert (handle.status().state, handle.status().attempts) == ("queued", 0)
    with pytest.raises(UsageError, match="runs once"):
        worker.start()


@pytest.mark.stores("sqlite")
def test_jobs_and_schedules_defined_after_the_start_are_served(app):
    called_back = threading.Event()
    with app.worker():

        @app.cron("* * * * * *", on_success=lambda: called_back.set())
        def late() -> None: ...

        assert called_back.wait(30)
