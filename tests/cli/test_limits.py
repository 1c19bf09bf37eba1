"""`treadle limits`, which has only the store to go by."""

import shlex
from datetime import UTC, datetime, timedelta

import pytest

from treadle import Concurrency, Throttle


@pytest.fixture
def jobs(app):
    @app.job(
        name="sync",
        concurrency=Concurrency(2, by="tenant"),
        throttle=Throttle(100, per=60, by=("tenant", "shard"), name="crm"),
    )
    def sync(tenant: str, shard: int) -> None: ...

    @app.job(name="post", concurrency=Concurrency(1, by="account", ordered=True))
    def post(account: int) -> None: ...

    return [sync.enqueue("Müller GmbH", 7), sync.enqueue("7", 1), post.enqueue(7)]


@pytest.mark.parametrize("declared", [False, True])
def test_keys_are_taken_as_typed_and_shown_as_written(app, jobs, treadle, declared):
    if declared:
        with app.worker(queues="elsewhere"):
            pass
    treadle("limits", "set", "sync", "--key", "Müller GmbH", "--concurrency", 5)
    treadle("limits", "pause", "sync", "--key", 7)
    treadle("limits", "pause", "post", "--key", 7, "--until", "10m")
    rate = ["--throttle", "5 per minute", "--burst", 2]
    [changed] = treadle("limits", "set", "crm", "--key", "Müller GmbH, 7", *rate, "--json").json()
    assert changed["throttle"] == {"limit": 5, "per": 60, "burst": 2}
    rows = treadle("limits", "--json").json()
    assert [(x["name"], x["key"], x["waiting"], x["concurrency"], x["reason"]) for x in rows] == [
        ("crm", ["7", 1], 1, None, None),
        ("crm", ["Müller GmbH", 7], 1, None, None),
        ("post", 7, 1, 1, "paused"),
        ("sync", "7", 1, 2, "paused"),
        ("sync", "Müller GmbH", 1, 5, None),
    ]
    left = datetime.fromisoformat(rows[2]["paused_until"]) - datetime.now(UTC)
    assert timedelta(minutes=5) < left <= timedelta(minutes=10)
    table = " ".join(treadle("limits", "list").out.split())
    assert 'crm ["Müller GmbH", 7] 0 1 - 5 per 1 min, burst 2 overridden' in table
    assert "sync Müller GmbH 0 1 5 - overridden" in table
    assert "post 7 0 1 1 - paused, ends in " in table
    treadle("limits", "reset", "sync")
    treadle("limits", "resume", "sync", "--key", 7)
    rows = treadle("limits", "list", "sync", "--json").json()
    assert [(x["concurrency"], x["reason"]) for x in rows] == [(2, None)] * 2


def test_the_advice_of_why_works_as_copied(app, jobs, treadle):
    treadle("limits", "pause", "crm", "--key", "('Müller GmbH', 7)", "--until", "2099-01-01T09:00Z")
    with app.worker():
        advice = jobs[0].why().partition("Try: treadle ")[2].partition(" --url")[0]
        treadle(*shlex.split(advice))
        jobs[0].result(30)


@pytest.mark.stores("sqlite")
@pytest.mark.posix
@pytest.mark.usefixtures("jobs", "in_new_york")
def test_the_end_of_a_pause_is_utc_as_other_times_are(treadle):
    row, *_ = treadle("limits", "pause", "sync", "--until", "2099-01-01 09:00", "--json").json()
    assert datetime.fromisoformat(row["paused_until"]) == datetime(2099, 1, 1, 9, tzinfo=UTC)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pause snyc", "Did you mean 'sync'? Known: crm, post, sync."),
        ("set sync --concurrency 0", "concurrency=0 is not allowed"),
        ("set post --concurrency 2", "is ordered"),
        ("set crm --throttle 100", "'100' is not a rate"),
        ("set crm --throttle 0/m", "limit=0 is not allowed"),
        ("set crm --throttle 5/fortnight", "is not a duration"),
        ("set crm --burst 5", "needs a rate"),
        ("pause crm --until 01/02/2099", "is not a clear date"),
        ("pause crm --until 2020-01-01T00:00Z", "has passed"),
    ],
)
@pytest.mark.usefixtures("jobs")
def test_bad_input_is_refused(app, treadle, command, message):
    assert message in treadle("limits", *command.split(), status=2).err
    assert app.store.limit_settings(None) == []


@pytest.mark.stores("sqlite")
def test_steering_a_key_that_has_no_jobs_offers_the_nearest(jobs, treadle):
    assert "No job" not in treadle("limits", "pause", "sync", "--key", "Müller GmbH").err
    said = treadle("limits", "pause", "sync", "--key", "MÜLLER GMBH").err
    assert "under the key 'MÜLLER GMBH'. Did you mean 'Müller GmbH'?" in said
