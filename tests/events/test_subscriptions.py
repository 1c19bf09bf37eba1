import asyncio
import json
import logging
import subprocess
import threading
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest

import treadle
from tests.support.waiting import eventually
from treadle import CursorExpired, Retry, UsageError, current, each
from treadle.model.time import HOUR, system_clock
from treadle.stores import open_store


@pytest.fixture
def flaky(app):
    @app.job(retry=Retry(attempts=2, delay=0))
    def flaky(n: int) -> int:
        if current().attempt == 1:
            raise ValueError("first")
        with current().span("fetch", rows=n), current().limit("db", 1):
            current().progress(1, 1)
        return n

    return flaky


def test_a_jobs_events_are_the_same_here_and_from_the_store(app, flaky):
    here, stored = [], app.events()
    unsubscribe = treadle.subscribe(here.append)
    handle = flaky.enqueue(7)
    with app.worker():
        handle.result(30)
    unsubscribe()
    for events in (here, list(islice(stored, len(here)))):
        assert (events[0].type, events[-1].type) == ("job.enqueued", "job.succeeded")
        by_type = {event.type: event for event in events}
        assert {(event.job_id, event.name) for event in events} == {(handle.id, flaky.name)}
        assert by_type["job.retrying"].data["error"].message == "first"
        assert by_type["job.progress"].data["completed"] == 1
        assert by_type["span"].data.keys() == {"name", "rows", "duration"}
        assert Counter(event.type for event in events) == {
            "job.enqueued": 1, "job.started": 2, "job.retrying": 1, "limit.acquired": 1,
            "limit.released": 1, "span": 1, "job.progress": 1, "job.succeeded": 1,
        }  # fmt: skip
    assert (here[-1].data, here[-1].attempt) == ({"result": 7}, 2)


def test_filters_cursors_and_runs(app, flaky):
    @app.workflow
    def flow() -> list[int]:
        return each(flaky, [1, 2])

    seen, warnings = [], app.events(" WARN")
    unsubscribe = app.subscribe(seen.append, "info", "workflow.*")
    handle = flow.enqueue()
    with app.worker():
        handle.result(30)
    eventually(lambda: len(seen) == 4)
    unsubscribe()
    assert [event.type for event in seen] == [
        "workflow.started", "job.succeeded", "job.succeeded", "workflow.succeeded",
    ]  # fmt: skip
    assert {event.run_id for event in seen} == {handle.id}
    assert [next(warnings).type for _ in range(2)] == ["job.retrying"] * 2
    assert list(islice(app.events("info", after=seen[1].cursor), 2)) == seen[2:]
    assert replace(seen[0], cursor="from another reader") == seen[0] != seen[1]


def test_async_subscribers_run_on_their_own_loop(app, flaky):
    async def main():
        loop, loops = asyncio.get_running_loop(), asyncio.Queue()

        async def heard():
            await loops.put(asyncio.get_running_loop())

        unsubscribes = [treadle.subscribe(heard, "info"), app.subscribe(heard, "info")]
        events = app.aevents("info")
        async with app.worker():
            handle = await flaky.aenqueue(1)
            assert (await anext(events)).job_id == handle.id
            assert [await loops.get(), await loops.get()] == [loop, loop]
        for unsubscribe in unsubscribes:
            unsubscribe()

    asyncio.run(main())


def test_a_stuck_or_failing_subscriber_holds_up_nothing(memory_app, monkeypatch, caplog):
    monkeypatch.setattr("treadle.events.bus.BACKLOG", 50)
    release, seen = threading.Event(), []

    @memory_app.job
    def ping(n: int) -> int:
        return n

    def stuck(event):
        release.wait(60)
        seen.append(event.data["result"])

    unsubscribes = [treadle.subscribe(stuck, "info"), treadle.subscribe(lambda: 1 / 0, "info")]
    with memory_app.worker(concurrency=1):
        assert memory_app.enqueue_many(map(ping.bind, range(200)))[-1].result(30) == 199
        eventually(lambda: not memory_app.workers()[0].busy and "loses the oldest" in caplog.text)
        release.set()
        eventually(lambda: 199 in seen)
    for unsubscribe in unsubscribes:
        unsubscribe()
    assert len(seen) < 60
    assert "ZeroDivisionError" in caplog.text


def test_a_subscriber_that_is_cancelled_gets_the_next_event(caplog):
    seen = []

    async def cancelled(event):
        seen.append(event.data["result"])
        raise asyncio.CancelledError

    unsubscribe = treadle.subscribe(cancelled, "info")
    try:
        treadle.ensure(lambda: 1)
        treadle.ensure(lambda: 2)
        eventually(lambda: seen == [1, 2])
    finally:
        unsubscribe()
    assert "a subscriber failed on job.succeeded" in caplog.text


def test_an_old_cursor_and_an_unknown_filter_are_refused(app, flaky, url, namespace):
    feed = app.events()
    flaky.enqueue(1), flaky.enqueue(2)
    cursor = next(feed).cursor
    later = open_store(url, namespace, clock=lambda: system_clock() + 2 * HOUR)

    def expired():
        later.trim()
        try:
            app.events(after=cursor)
        except CursorExpired:
            return True

    eventually(expired)
    later.close()
    with pytest.raises(UsageError, match="not a cursor"):
        app.events(after="yesterday")
    with pytest.raises(UsageError, match=r"'job\.done' matches no event.*job\.succeeded"):
        app.subscribe(print, "job.done")


def test_a_feeds_cursor_outlives_the_events_that_it_filters_out(app, flaky, url, namespace):
    feed = app.events("job.cancelled")
    start = feed.cursor
    flaky.enqueue(1).cancel()
    [old] = feed.poll()
    flaky.enqueue(2)
    assert feed.poll() == []
    saved = feed.cursor
    later = open_store(url, namespace, clock=lambda: system_clock() + 2 * HOUR)
    eventually(later.trim)
    later.close()
    handle = flaky.enqueue(3)
    handle.cancel()
    for stale in (start, old.cursor):
        with pytest.raises(CursorExpired):
            app.events(after=stale)
    assert [event.job_id for event in app.events("job.cancelled", after=saved).poll()] == [
        handle.id
    ]


def test_a_feeds_cursor_never_passes_an_event_that_it_has_not_given(app, flaky):
    cursor = app.events().cursor
    handles = app.enqueue_many(map(flaky.bind, range(3)))
    for handle in handles:
        handle.cancel()
    for handle in handles:
        cursor = app.events("job.cancelled", after=cursor).cursor
        feed = app.events("job.cancelled", after=cursor)
        assert next(feed).job_id == handle.id
        cursor = feed.cursor
    assert app.events("job.cancelled", after=cursor).poll() == []


def test_events_are_logged_as_text(memory_app, caplog):
    @memory_app.job(name="a\x1b[2Jb")
    def noisy() -> None:
        current().log.warning("line\none", to="x")
        raise ValueError("\x1b]0;title\x07")

    with caplog.at_level(logging.INFO, "treadle"):
        noisy.execute()
    found = [(record.levelname, record.getMessage()) for record in caplog.records]
    assert [level for level, _ in found] == ["INFO", "INFO", "WARNING", "ERROR"]
    assert found[2][1] == r"line\none to=x"
    assert "\x1b" not in caplog.text


def test_a_third_process_sees_each_outcome_once_across_a_restart(chores, processes):
    feed = chores.app.events()
    chores.square.enqueue(0).cancel()
    cursor = next(feed).cursor
    for _ in range(2):
        processes.worker("--concurrency", 100, "--log-level", "error", lease=60)
    eventually(lambda: len(chores.app.workers()) == 2, 60)
    expected, seen = [], []
    for sent, read in ((7000, 3333), (3000, 6667)):
        reader = processes.treadle(
            "events", "info", "--json", "--after", cursor, "--limit", read, stdout=subprocess.PIPE
        )
        expected += [h.id for h in chores.app.enqueue_many(map(chores.nothing.bind, range(sent)))]
        seen += [json.loads(line) for line in reader.stdout]
        cursor = seen[-1]["cursor"]
    assert sorted(event["job_id"] for event in seen) == sorted(expected)


def test_a_subscriber_that_comes_during_an_exchange_hears_the_jobs_that_it_claims(app, monkeypatch):
    @app.job
    async def nothing() -> None: ...

    heard, unsubscribe, exchange = [], [], app.store.exchange

    def exchange_late(*arguments):
        if not unsubscribe:
            unsubscribe.append(treadle.subscribe(heard.append, "job.*"))
            nothing.enqueue()
        return exchange(*arguments)

    monkeypatch.setattr(app.store, "exchange", exchange_late)
    with app.worker():
        eventually(lambda: "job.succeeded" in [event.type for event in heard])
    unsubscribe[0]()
    assert [event.type for event in heard] == ["job.enqueued", "job.started", "job.succeeded"]
