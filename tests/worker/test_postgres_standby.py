"""An idle worker on PostgreSQL, whose exchange waits on a listening connection."""

from contextlib import closing

import psycopg
import pytest

from tests.stores.kit import job
from tests.support.postgres import PgBouncer
from tests.support.waiting import eventually
from treadle import App
from treadle.model.exchanges import Scope
from treadle.model.ids import new_id
from treadle.stores import open_store
from treadle.worker import pace

pytestmark = [pytest.mark.stores("postgres"), pytest.mark.usefixtures("kind")]

_LISTENERS = """\
SELECT pid, state, backend_xmin FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND classid = hashtext(%s)::oid AND objid = 0 AND mode = 'ShareLock'"""


@pytest.fixture
def admin(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def listeners(admin, namespace):
    return lambda: admin.execute(_LISTENERS, [f"treadle {namespace}"]).fetchall()


@pytest.fixture
def double(app, monkeypatch):
    monkeypatch.setattr(pace, "IDLE_POLL", 3600)  # Nothing is left to the poll.
    return app.job(lambda n: 2 * n, name="double")


def stands_by(worker):
    standby = worker._dispatcher.pace._standby
    eventually(lambda: standby._seconds and standby._wakeups)


def test_new_jobs_timers_and_a_resumed_queue_end_the_wait(app, double, listeners):
    with app.worker() as worker:
        for call in (double, double, double.using(delay=0.05)):
            stands_by(worker)
            assert call.enqueue(1).result(30) == 2
        app.queue().pause()
        held = double.enqueue(2)
        stands_by(worker)
        app.queue().resume()
        assert held.result(30) == 4
        stands_by(worker)
        eventually(lambda: {row[1:] for row in listeners()} == {("idle", None)})
    eventually(lambda: not listeners())


def test_a_pause_ends_the_wait_and_nothing_is_claimed(app, double):
    with app.worker() as worker:
        stands_by(worker)
        worker.pause()
        eventually(lambda: not worker._dispatcher.pace._standby._seconds)
        handle = double.enqueue(1)
        assert handle.status().state == "queued"
        worker.resume()
        assert handle.result(30) == 2


@pytest.mark.parametrize("by", ["the server", "the app"])
def test_it_goes_on_when_its_connection_is_closed(app, double, admin, listeners, caplog, by):
    with app.worker() as worker:
        stands_by(worker)
        if by == "the app":
            app.close()
        else:
            for pid, *_ in eventually(listeners):
                admin.execute("SELECT pg_terminate_backend(%s)", [pid])
        for _ in range(2):
            assert double.enqueue(1).result(30) == 2
            stands_by(worker)
    assert not [record for record in caplog.records if record.exc_info]


def test_a_worker_that_has_become_busy_stops_listening(url, namespace, listeners):
    scope = Scope(frozenset(), None)
    with closing(open_store(url, namespace)) as store, closing(store.standby()) as standby:
        standby.hold_next(3600)
        store.exchange("w", scope, 1)
        assert listeners()

        def is_spared():
            store.enqueue([job(new_id())])
            store.exchange("w", scope, 0)
            return not listeners()

        eventually(is_spared)
        standby.hold_next(3600)  # It has missed wake-ups, so this must not wait.
        store.exchange("w", scope, 1)
        assert listeners()


def test_behind_a_pooler_it_polls_instead(postgres_server, namespace, listeners):
    with PgBouncer(postgres_server) as pooler, closing(App(pooler.url, namespace=namespace)) as app:
        double = app.job(lambda n: 2 * n, name="double")
        with app.worker() as worker:
            eventually(lambda: not worker._dispatcher.pace._standby.works())
            assert double.enqueue(1).result(30) == 2
            assert not listeners()
