"""`App(defaults=...)`."""

import pytest

from treadle import App, Breaker, Concurrency, Retry, UsageError
from treadle.testing import Harness


def test_a_default_applies_where_a_job_gives_none():
    app = App("memory://", defaults={"retry": Retry(attempts=3, delay=0), "queue": "slow"})

    @app.job
    def usual() -> None:
        raise ValueError

    @app.job(retry=None, priority=2)
    def own() -> None:
        raise ValueError

    @app.cron("@yearly")
    def yearly() -> None: ...

    with Harness(app) as harness:
        jobs = [usual.enqueue(), own.enqueue(), usual.using(retry=0, queue="q").enqueue()]
        harness.advance(60)
        found = [(job.status().attempts, job.status().queue) for job in jobs]
        assert found == [(3, "slow"), (1, "slow"), (1, "q")]
        assert yearly.enqueue().status().queue == "slow"


def test_a_workflow_takes_no_default_that_is_about_a_whole_run():
    shared = Concurrency(1, name="all")
    defaults = {"retry": Retry(attempts=2, delay=0), "queue": "slow", "concurrency": shared}
    app, calls = App("memory://", defaults=defaults), []

    @app.job
    def charge() -> None:
        calls.append("charge")

    @app.job
    def ship() -> None:
        calls.append("ship")
        raise ValueError

    @app.workflow
    def order() -> None:
        ship.using(after=[charge.step()]).step()

    with Harness(app) as harness:
        run = order.enqueue()
        harness.advance(60)
        assert (run.status().state, run.status().queue) == ("failed", "slow")
    assert calls == ["charge", "ship", "ship"]


@pytest.mark.parametrize("by", [None, "tenant"])
def test_a_default_breaker_is_for_jobs_and_not_for_runs(by):
    app = App("memory://", defaults={"breaker": Breaker(1, by=by)})

    @app.job
    def sync(tenant: str) -> None:
        raise ConnectionError

    @app.workflow
    def nightly() -> None:
        sync.step("acme")

    with Harness(app) as harness:
        nightly.enqueue()
        harness.run_until_idle()
        assert [(x.name, x.reason) for x in app.limits.list()] == [(sync.name, "breaker")]


@pytest.mark.parametrize(
    ("defaults", "advice"),
    [
        ({"retries": 3}, "Did you mean 'retry'"),
        ({"name": "x"}, "each job needs its own"),
        ({"timeout": -1}, "timeout=-1"),
        ({"priority": "urgent"}, "priority='urgent'"),
        ([("retry", 3)], "not a dict"),
    ],
)
def test_wrong_defaults_are_refused_at_once(defaults, advice):
    with pytest.raises(UsageError, match=advice):
        App("memory://", defaults=defaults)
