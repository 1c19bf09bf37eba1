"""The store goes away and comes back, and nobody has to do anything about it."""

import asyncio
import os
import signal
import time
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import pairwise

import psycopg
import pytest

from tests.support.chores import marks
from tests.support.postgres import PostgresServer
from tests.support.redis import RedisServer
from tests.support.waiting import eventually
from treadle.model.time import SECOND
from treadle.stores import open_store
from treadle.worker.heartbeat import Heartbeat

LEASE = 2


@pytest.fixture(scope="module")
def crashable_postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def crash(kind, request, chores, namespace, stack):
    if kind == "postgres":
        server = request.getfixturevalue("crashable_postgres")
    else:
        server = stack.enter_context(RedisServer(durable=True))
    chores.app.connect(server.url, namespace)

    @contextmanager
    def crash():
        server.kill()
        yield
        server.start()

    return crash


def outcomes(handle):
    return [attempt.outcome for attempt in handle.status().history]


@pytest.fixture
def ride_out(chores, stack, background, tmp_path):
    def ride_out(outage):
        app, heard = chores.app, []
        app.subscribe(heard.append, "job.succeeded")
        feed = stack.enter_context(closing(app.events("job.succeeded")))
        app.schedules.create("* * * * * *", chores.square.bind(0), name="beat")
        folders = during, after = tmp_path / "during", tmp_path / "after"
        handles = []
        for folder in folders:  # A worker each, so that each has another to judge.
            folder.mkdir()
            handles.append(chores.hold.using(queue=folder.name).enqueue(folder))
            stack.enter_context(app.worker(queues=[folder.name, "default"], lease=LEASE, grace=0))
        eventually(lambda: all(marks(folder / "started") for folder in folders))
        waiters = [
            background(handles[0].result, 60),
            background(asyncio.run, handles[1].aresult(60)),
            background(next, (event for event in feed if event.job_id == handles[1].id)),
        ]

        with outage():
            (during / "go").touch()
            time.sleep(LEASE + 0.5)
        back = time.time()

        def ticks():
            return sorted(job.scheduled_for for job in app.jobs.list(name=chores.square.name))

        eventually(lambda: any(tick.timestamp() > back + 1 for tick in ticks()))
        app.schedules.pause("beat")
        (after / "go").touch()
        assert all(waiter.result(30) for waiter in waiters)
        assert [outcomes(handle) for handle in handles] == [["succeeded"]] * 2
        assert [len(marks(folder / "started")) for folder in folders] == [1, 1]
        assert {b - a for a, b in pairwise(ticks())} == {timedelta(seconds=1)}
        jobs = sorted(job.id for job in app.jobs.list())
        eventually(lambda: sorted(event.job_id for event in heard) == jobs)

    return ride_out


@pytest.mark.stores("postgres", "redis")
def test_all_carry_on_after_a_crash_that_outlasts_the_lease(crash, ride_out):
    ride_out(crash)


@pytest.mark.stores("postgres", "redis")
def test_all_carry_on_after_a_stall_that_outlasts_the_lease(proxy, ride_out):
    @contextmanager
    def stall():
        proxy.flowing.clear()
        yield
        proxy.flowing.set()

    ride_out(stall)


@pytest.mark.stores("sqlite")
def test_all_carry_on_after_a_lock_that_outlasts_the_lease(app, ride_out):
    @contextmanager
    def lock():
        connection = app.store.native
        connection.execute("BEGIN IMMEDIATE")
        yield
        connection.execute("ROLLBACK")

    ride_out(lock)


class Beats:
    """Two workers' heartbeats on a virtual clock. Only the first judges."""

    def __init__(self, url, namespace):
        self.now = 1_800_000_000 * SECOND
        self.store = open_store(url, namespace, clock=lambda: self.now)
        self.start_judge()
        for _ in range(3):
            self.store.heartbeat("other", "{}", 20 * SECOND)
            self.beat_after(1)

    def start_judge(self):
        self.judge = Heartbeat(self.store, "judge", 20 * SECOND, lambda: "{}", lambda events: None)

    def beat_after(self, seconds):
        self.now += seconds * SECOND
        self.judge.step()
        return [worker.id for worker in self.store.workers()]


@pytest.fixture
def beats(url, namespace):
    beats = Beats(url, namespace)
    yield beats
    beats.store.close()


def test_an_outage_between_a_heartbeat_and_its_rescue_condemns_nobody(beats, monkeypatch):
    heartbeat = beats.store.heartbeat

    def then_an_outage(*arguments):
        answer = heartbeat(*arguments)
        beats.now += 60 * SECOND
        return answer

    monkeypatch.setattr(beats.store, "heartbeat", then_an_outage)
    assert beats.beat_after(1) == ["judge", "other"]


@pytest.mark.stores("sqlite")
def test_a_hiccup_does_not_cut_short_the_time_to_come_back_from_an_outage(beats):
    for seconds in (60, 3, *[1] * 16):
        assert beats.beat_after(seconds) == ["judge", "other"]
    assert beats.beat_after(1) == ["judge"]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("lease", "outage", "wait"), [(20, 60, 5), (20, 19, 5), (3, 4, 3)])
def test_a_worker_that_starts_after_an_outage_gives_others_time_to_reconnect(
    beats, lease, outage, wait
):
    beats.store.heartbeat("other", "{}", lease * SECOND)
    beats.start_judge()
    for seconds in (outage, *[1] * (wait - 1)):
        assert beats.beat_after(seconds) == ["judge", "other"]
    assert beats.beat_after(1) == ["judge"]


@pytest.mark.stores("postgres")
def test_a_crash_that_forgets_rolled_back_transactions_costs_no_event(
    crash, crashable_postgres, chores
):
    """PostgreSQL gives their numbers out again, and a cursor is made of such numbers."""
    chores.square.enqueue(0)
    with psycopg.connect(crashable_postgres.url) as connection:
        [(writer,)] = connection.execute(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
        )
        os.kill(writer, signal.SIGSTOP)  # Or it would close the gap within a second.
        for _ in range(20):
            connection.execute("SELECT pg_current_xact_id()")
            connection.rollback()
    feed = chores.app.events("job.enqueued")
    with crash():
        pass
    ids = [chores.square.enqueue(n).id for n in range(30)]
    assert [event.job_id for event in feed.poll()] == ids


@pytest.mark.stores("redis")
@pytest.mark.parametrize("ends", ["during", "after"])
def test_all_carry_on_when_redis_goes_back_to_a_snapshot(
    impatient, chores, namespace, stack, tmp_path, caplog, ends
):
    """It forgets that the job was claimed, and gives out the same claim again."""
    server = stack.enter_context(RedisServer(appendonly="no"))
    app, heard = chores.app, []
    app.connect(f"{server.url}?volatile=true", namespace)
    app.subscribe(heard.append, "job.succeeded")
    worker = stack.enter_context(app.worker(grace=0))
    worker.pause()
    handle = chores.ignore_everything.enqueue(tmp_path)
    app.store.native.save()
    worker.resume()
    for n in range(50):
        chores.square.enqueue(n).result(30)
    eventually(lambda: len(heard) == 50)

    server.kill()
    if ends == "during":
        (tmp_path / "go").touch()
        eventually(lambda: "waits for its store" in caplog.text)
    server.start()
    eventually(lambda: handle.status().state != "queued")
    (tmp_path / "go").touch()
    assert handle.result(30) is None
    worker.wait_idle(10)

    def hears_a_new_job():
        later = chores.square.enqueue(0)
        later.result(30)
        for subscription in app._subscriptions:
            subscription.flush()
        return heard[-1].job_id == later.id

    assert not [record for record in caplog.records if record.exc_info]
    assert hears_a_new_job() or hears_a_new_job()
    assert "has lost its latest events" in caplog.text
