"""Triggers through downtime and deploys. Each app is one version of the code, on a shared store."""

import pytest

from tests.support.waiting import eventually
from treadle import App, CursorExpired, Event, TriggerNotFound, UsageError
from treadle.model.time import DAY, MINUTE, SECOND, system_clock
from treadle.stores import open_store
from treadle.triggers.delivery import Delivery, Standing
from treadle.triggers.roster import Roster
from treadle.worker.pruner import Pruner


@pytest.fixture
def version(url, namespace):
    """Makes an app with a job that fails, and a trigger for each keyword."""
    apps = []

    def version(**filters):
        apps.append(app := App(url, namespace))
        app.seen = {name: [] for name in filters}

        @app.job(name="fail")
        def fail() -> None:
            raise ValueError

        for name, selected in filters.items():

            @app.on(selected, name=name)
            def record(event: Event, name: str = name) -> None:
                app.seen[name].append(event.job_id)

        app.fail = fail
        return app

    yield version
    for app in apps:
        app.close()


@pytest.fixture
def later(url, namespace):
    """The store, with a clock that is `ahead` of the real one."""
    store = open_store(url, namespace, clock=lambda: system_clock() + store.ahead)
    store.ahead = 0
    yield store
    store.close()


def work(app, failures=0):
    with app.worker() as worker:
        ids = [app.fail.enqueue().id for _ in range(failures)]
        worker.wait_idle(60)
    return ids


def cancel(app):
    (handle := app.fail.using(delay=3600).enqueue()).cancel()  # A worker must not get it first.
    return handle.id


def test_a_trigger_starts_from_its_first_declaration_and_keeps_its_place(version):
    old, new = version(page="error"), version(page="error", audit="error")
    first = work(old, 1)
    waiting = old.fail.enqueue().id
    work(new)
    missed = work(old, 2)
    work(new)
    assert sorted(old.seen["page"] + new.seen["page"]) == sorted([*first, waiting, *missed])
    assert sorted(new.seen["audit"]) == sorted([waiting, *missed])
    assert list(Roster.load(new.store).cursors.values()) == [["audit", "page"]]


def test_a_worker_with_an_older_filter_delivers_by_the_newer(version):
    old, new = version(page="error"), version(page="job.cancelled")
    with old.worker() as worker:
        work(new)
        cancelled = cancel(old)
        old.fail.enqueue()
        worker.wait_idle(30)
    assert old.seen["page"] == [cancelled]


def test_no_event_is_trimmed_before_its_trigger_has_seen_it(version, later):
    app = version(page="job.cancelled")
    work(app)
    cursor = app.events().cursor
    ids = [cancel(app) for _ in range(3)]
    later.ahead = 400 * DAY
    pruner = Pruner(later, 7 * DAY)
    eventually(lambda: pruner.step() > 1)
    assert app.jobs.list().items == []
    assert app.triggers.get("page").workers == 0
    work(app)
    assert sorted(app.seen["page"]) == sorted(ids)

    def trimmed():
        work(app)
        pruner.step()
        try:
            app.events(after=cursor)
        except CursorExpired:
            return True

    eventually(trimmed)


def test_a_trigger_is_dropped_once_workers_have_run_for_the_retention_without_it(version, later):
    app = version(page="job.cancelled")

    def run_without_it(half_minutes):
        pruner = Pruner(later, 5 * MINUTE)
        for _ in range(half_minutes):
            pruner.step()
            later.ahead += 30 * SECOND
        later.ahead += 30 * DAY  # No worker runs.

    work(app)
    run_without_it(7)
    assert 180 <= app.triggers.get("page").absent < 300
    kept = cancel(app)
    work(app)
    run_without_it(7)
    assert app.triggers.get("page").absent < 300
    cancel(app)
    run_without_it(7)
    assert app.triggers.list() == []
    work(app)
    assert app.seen["page"] == [kept]


def test_a_trigger_that_a_live_worker_declares_is_never_dropped(version):
    app = version(page="error")
    with app.worker():
        Pruner(app.store, 0).step()
        assert app.triggers.get("page").workers == 1
        with pytest.raises(UsageError, match="first deploy code without it"):
            app.triggers.remove("page")
    Pruner(app.store, None).step()
    assert len(app.triggers.list()) == 1
    Pruner(app.store, 0).step()
    assert app.triggers.list() == []


def test_a_backlog_is_delivered_in_bounded_commits(version):
    app = version(first="job.enqueued", second="job.enqueued")
    delivery = Delivery(app._registry, app.store)
    delivery.declare()
    app.enqueue_many([app.fail.bind()] * 700)
    queued = []
    while delivery.deliver() is not Standing.CAUGHT_UP:
        queued.append(app.queue().stats()["queued"] - 700)
    assert queued[:2] == [500, 1000]
    assert app.queue().stats()["queued"] == 2100


def test_an_idle_worker_delivers_what_another_process_did(version):
    app = version(page="job.cancelled")
    with app.worker():
        (handle := app.fail.using(delay=60).enqueue()).cancel()
        assert eventually(lambda: app.seen["page"]) == [handle.id]


@pytest.mark.stores("sqlite")
def test_a_trigger_that_is_defined_late_is_declared_before_its_job_is_claimed(app):
    called = []
    with app.worker():

        @app.job(on_success=lambda: called.append(True))
        def late() -> None: ...

        late.enqueue()
        app.queue().wait_idle(30)
        assert called == [True]


def test_a_trigger_whose_events_are_gone_says_so_and_goes_on(version, later, caplog):
    app = version(page="error")
    work(app)
    cancel(app)
    later.ahead = DAY
    while later.trim():
        pass
    assert work(app, 1) == app.seen["page"]
    assert "these triggers go on from now: page" in caplog.text


def test_an_operator_sees_how_far_behind_a_trigger_is(version, later):
    app, operator = version(page="job.cancelled"), version()
    operator._registry.store = later
    work(app)
    assert operator.triggers.get(" page ").behind == 0
    cancel(app)
    later.ahead = DAY
    assert operator.triggers.get("page").behind >= 86_400
    assert "behind, and there is no live worker" in operator.triggers.why("page").text
    with version().worker():
        assert "no live worker declares it" in app.triggers.why("page").text
    operator.triggers.remove("page")
    with pytest.raises(TriggerNotFound, match="no trigger 'page'"):
        operator.triggers.remove("page")
