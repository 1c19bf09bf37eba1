"""An idle worker on Redis, whose exchange waits in the server."""

import signal

import pytest
from redis import Redis

from tests.support.redis import RedisServer
from tests.support.waiting import eventually
from treadle.worker import pace

pytestmark = pytest.mark.stores("redis")


@pytest.fixture
def url(kind):
    with RedisServer() as server:  # Its own, so that every blocked client is this test's.
        yield server.url


@pytest.fixture
def admin(url):
    with Redis.from_url(url) as admin:
        yield admin


@pytest.fixture
def stands_by(admin):
    return lambda: admin.info("clients")["blocked_clients"]


@pytest.fixture
def endless(monkeypatch):
    """Nothing is left to the poll."""
    monkeypatch.setattr(pace, "IDLE_POLL", 3600)


@pytest.fixture
def double(app):
    return app.job(lambda n: 2 * n, name="double")


def test_new_jobs_timers_and_a_resumed_queue_end_the_wait(app, double, stands_by, endless):
    with app.worker():
        for call in (double, double, double.using(delay=0.05)):
            eventually(stands_by)
            assert call.enqueue(1).result(30) == 2
        app.queue().pause()
        held = double.enqueue(2)
        eventually(stands_by)
        app.queue().resume()
        assert held.result(30) == 4
        eventually(stands_by)
    eventually(lambda: not stands_by())


def test_a_pause_ends_the_wait_and_nothing_is_claimed(app, double, stands_by, endless):
    with app.worker() as worker:
        eventually(stands_by)
        worker.pause()
        eventually(lambda: not stands_by())
        handle = double.enqueue(1)
        assert handle.status().state == "queued"
        worker.resume()
        assert handle.result(30) == 2


@pytest.mark.parametrize("by", ["the server", "the app"])
def test_it_goes_on_when_its_connection_is_closed(app, double, admin, stands_by, caplog, by):
    with app.worker():
        eventually(stands_by)
        admin.client_kill_filter(_type="normal") if by == "the server" else app.close()
        assert double.enqueue(1).result(30) == 2
        eventually(stands_by)
    assert not [record for record in caplog.records if record.exc_info]


def test_a_killed_worker_claims_nothing_more(chores, processes, stands_by):
    worker = processes.worker()
    eventually(stands_by)
    worker.send_signal(signal.SIGKILL)
    worker.wait()
    eventually(lambda: not stands_by())
    assert chores.square.enqueue(1).status().state == "queued"


def test_a_user_who_may_not_wait_gets_wake_ups_instead(app, double, admin):
    admin.execute_command("ACL", "SETUSER", "default", "-xread")
    with app.worker() as worker:
        eventually(worker._dispatcher.pace.idle.is_set)
        assert double.enqueue(1).result(30) == 2
