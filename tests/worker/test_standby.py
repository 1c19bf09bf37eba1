"""An idle worker, whose exchange waits: in Redis, or on a connection that listens to PostgreSQL."""

import signal
from contextlib import closing

import psycopg
import pytest
from redis import Redis

from tests.stores.kit import job
from tests.support.postgres import PgBouncer
from tests.support.redis import RedisServer
from tests.support.waiting import eventually
from treadle import App
from treadle.model.exchanges import Scope
from treadle.model.ids import new_id
from treadle.stores import open_store
from treadle.worker import pace

pytestmark = pytest.mark.stores("postgres", "redis")

_LISTENERS = """\
SELECT pid, state, backend_xmin FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND classid = hashtext(%s)::oid AND objid = 0 AND mode = 'ShareLock'"""


class OnPostgres:
    def __init__(self, url, namespace):
        self.admin = psycopg.connect(url, autocommit=True)
        self._channel = f"treadle {namespace}"

    def listeners(self):
        return self.admin.execute(_LISTENERS, [self._channel]).fetchall()

    def stands_by(self, worker):
        standby = worker._dispatcher.pace._standby
        return standby._seconds and standby._wakeups

    def hang_up(self):
        for pid, *_ in eventually(self.listeners):
            self.admin.execute("SELECT pg_terminate_backend(%s)", [pid])


class OnRedis:
    def __init__(self, url):
        self.admin = Redis.from_url(url)

    def listeners(self):
        return self.admin.info("clients")["blocked_clients"]

    def stands_by(self, worker):
        return self.listeners()

    def hang_up(self):
        self.admin.client_kill_filter(_type="normal")


@pytest.fixture
def url(kind, request):
    if kind == "postgres":
        yield request.getfixturevalue("postgres_server").url
    else:
        with RedisServer() as server:  # Its own, so that every blocked client is this test's.
            yield server.url


@pytest.fixture
def server(kind, url, namespace):
    server = OnPostgres(url, namespace) if kind == "postgres" else OnRedis(url)
    with closing(server.admin):
        yield server


@pytest.fixture
def endless(monkeypatch):
    """Nothing is left to the poll."""
    monkeypatch.setattr(pace, "IDLE_POLL", 3600)


@pytest.fixture
def double(app):
    return app.job(lambda n: 2 * n, name="double")


def test_new_jobs_timers_and_a_resumed_queue_end_the_wait(app, double, server, endless):
    with app.worker() as worker:
        for call in (double, double, double.using(delay=0.05)):
            eventually(lambda: server.stands_by(worker))
            assert call.enqueue(1).result(30) == 2
        app.queue().pause()
        held = double.enqueue(2)
        eventually(lambda: server.stands_by(worker))
        app.queue().resume()
        assert held.result(30) == 4
        eventually(lambda: server.stands_by(worker))
    eventually(lambda: not server.listeners())


def test_a_pause_ends_the_wait_and_nothing_is_claimed(app, double, server, endless):
    with app.worker() as worker:
        eventually(lambda: server.stands_by(worker))
        worker.pause()
        eventually(lambda: not server.stands_by(worker))
        handle = double.enqueue(1)
        assert handle.status().state == "queued"
        worker.resume()
        assert handle.result(30) == 2


@pytest.mark.parametrize("by", ["the server", "the app"])
def test_it_goes_on_when_its_connection_is_closed(app, double, server, request, caplog, by):
    if isinstance(server, OnPostgres):
        request.getfixturevalue("endless")
    with app.worker() as worker:
        eventually(lambda: server.stands_by(worker))
        server.hang_up() if by == "the server" else app.close()
        for _ in range(2):
            assert double.enqueue(1).result(30) == 2
            eventually(lambda: server.stands_by(worker))
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.stores("redis")
def test_a_killed_worker_claims_nothing_more(chores, processes, server):
    worker = processes.worker()
    eventually(server.listeners)
    worker.send_signal(signal.SIGKILL)
    worker.wait()
    eventually(lambda: not server.listeners())
    assert chores.square.enqueue(1).status().state == "queued"


@pytest.mark.stores("redis")
def test_a_user_who_may_not_wait_gets_wake_ups_instead(app, double, server):
    server.admin.execute_command("ACL", "SETUSER", "default", "-xread")
    with app.worker() as worker:
        eventually(worker._dispatcher.pace.idle.is_set)
        assert double.enqueue(1).result(30) == 2


@pytest.mark.stores("postgres")
def test_it_waits_outside_any_transaction(app, double, server, endless):
    with app.worker() as worker:
        assert double.enqueue(1).result(30) == 2
        eventually(lambda: server.stands_by(worker))
        eventually(lambda: {row[1:] for row in server.listeners()} == {("idle", None)})


@pytest.mark.stores("postgres")
def test_a_worker_that_has_become_busy_stops_listening(url, namespace, server):
    scope = Scope(frozenset(), None)
    with closing(open_store(url, namespace)) as store, closing(store.standby()) as standby:
        standby.hold_next(3600)
        store.exchange("w", scope, 1)
        assert server.listeners()

        def is_spared():
            store.enqueue([job(new_id())])
            store.exchange("w", scope, 0)
            return not server.listeners()

        eventually(is_spared)
        standby.hold_next(3600)  # It has missed wake-ups, so this must not wait.
        store.exchange("w", scope, 1)
        assert server.listeners()


@pytest.mark.stores("postgres")
def test_behind_a_pooler_it_polls_instead(postgres_server, namespace, server):
    with PgBouncer(postgres_server) as pooler, closing(App(pooler.url, namespace=namespace)) as app:
        double = app.job(lambda n: 2 * n, name="double")
        with app.worker() as worker:
            eventually(lambda: not worker._dispatcher.pace._standby.works())
            assert double.enqueue(1).result(30) == 2
            assert not server.listeners()
