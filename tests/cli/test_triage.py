"""Finding jobs and acting on many from the command line."""

from datetime import UTC, datetime

import pytest
from pydantic import SecretStr

from tests.support.waiting import eventually
from treadle import Concurrency


@pytest.fixture
def sync(app):
    @app.job(name="sync", concurrency=Concurrency(9, by="order.tenant", name="crm"))
    def sync(order: dict[str, int | str], token: SecretStr | None = None) -> None:
        raise ConnectionResetError("no answer") if order["n"] else ValueError("\x1b[2Jzero")

    return sync


@pytest.fixture
def ids(treadle):
    def listed(*filters):
        return [job["id"] for job in treadle("jobs", "list", *filters, "--json").json()][::-1]

    return listed


def test_a_triage_from_start_to_end(treadle, app, sync, ids):
    orders = [("acme", 0), ("acme", 7), ("Müller=GmbH", "7"), ("acme", 8)]
    jobs = [sync.enqueue({"tenant": tenant, "n": n}, "hunter2").id for tenant, n in orders]
    with app.worker() as worker:
        worker.wait_idle(60)

    rows = treadle("jobs", "errors").out.splitlines()
    assert rows[1].split()[:3] == ["3", "sync", "ConnectionResetError"]
    assert rows[2].endswith(r"\x1b[2Jzero")
    [group] = treadle("jobs", "errors", "--text", "MÜLLER", "--json").json()
    assert (group["count"], group["latest"]["id"]) == (1, jobs[2])
    assert ids("--argument", "order.n=7") == jobs[1:3]
    assert ids("--argument", "order.n = 7", "--argument", "order.tenant=Müller=GmbH") == jobs[2:3]
    assert ids("--limit-key", "crm=Müller=GmbH") == jobs[2:3]
    assert ids("--limit-key", "crm") == jobs
    assert ids("--text", "hunter2") == ids("--argument", "token=hunter2") == []
    assert "Müller" in treadle("jobs", "list").out

    outage = ["--error", "connectionerror", "--argument", "order.tenant=acme"]
    assert treadle("jobs", "count", *outage).out == "2\n"
    assert treadle("jobs", "redrive", *outage, "-y", "--json").json()["ids"] == jobs[1::2]
    cancel = ["--text", "acme", "--reason", "account closed", "--yes"]
    assert treadle("jobs", "cancel", *cancel).out == "2 jobs cancelled.\n"
    assert "account closed" in treadle("why", jobs[1]).out
    assert treadle("jobs", "count", "--state", "failed", "--json").json() == {"count": 2}


@pytest.mark.stores("sqlite")
def test_jobs_are_chosen_by_time_and_schedule(treadle, app, sync, ids):
    app.schedules.create("@yearly", sync.bind({"tenant": "a"}), name="digest")
    first, after_first = sync.enqueue({"tenant": "a"}).id, app.store.now()
    eventually(lambda: app.store.now() > after_first)  # Windows' clock ticks slowly.
    second = app.schedules.trigger("digest").status()
    assert ids("--schedule", "digest") == [second.id]
    assert ids("--since", second.enqueued_at.isoformat()) == [second.id]
    assert ids("--until", f"{second.enqueued_at:%Y/%m/%d %H:%M:%S.%f}") == [first]
    assert ids("--since", "2 Hours ago") == ids("--since", "31 Jan 2020") == [first, second.id]
    assert ids("--until", "1h") == []
    for filters, advice in {
        ("--since", "01/02/2027"): "not a clear time",
        ("--since", "2027"): "not a clear time",
        ("--since", "1M"): "months or minutes",
        ("--argument", "tenant"): "PATH=VALUE",
        ("--argument", "a=1", "--argument", "a=2"): "two values",
        ("--text", "a", "--text", "b"): "keep one",
        ("--text", " "): "give a text",
        ("--text", "a", first): "give either",
        ("--reason", "all"): "give either",
    }.items():
        assert advice in treadle("jobs", "cancel", *filters, "--yes", status=2).err
    assert app.jobs.count("queued") == 2


@pytest.mark.stores("sqlite")
def test_only_the_jobs_that_were_counted_are_changed(treadle, app, sync, monkeypatch):
    counted, finished = sync.enqueue({"tenant": "a"}), sync.enqueue({"tenant": "a"})

    def meanwhile(*_, **__):
        sync.enqueue({"tenant": "a"})
        finished.cancel()

    monkeypatch.setattr("typer.confirm", meanwhile)
    done = treadle("jobs", "cancel", "--name", "sync", "--json")
    assert (done.json()["ids"], app.jobs.count("queued")) == ([counted.id], 1)
    assert "1 job left" in done.err


@pytest.mark.stores("sqlite")
def test_jobs_are_rescheduled(treadle, sync):
    job, ended = sync.enqueue({"tenant": "a"}), sync.enqueue({"tenant": "a"})
    treadle("jobs", "cancel", ended.id, "--reason", "twice")
    assert ended.status().reason == "twice"
    refused = treadle("jobs", "reschedule", ended.id, job.id, "--at", "2100-01-31 9:30", status=2)
    assert (refused.out, "redrive it first" in refused.err) == ("1 job rescheduled.\n", True)
    assert job.status().scheduled_for == datetime(2100, 1, 31, 9, 30, tzinfo=UTC)
    treadle("jobs", "reschedule", job.id, "--delay", "0")
    assert job.status().state == "queued"
    assert "give either" in treadle("jobs", "reschedule", job.id, status=2).err


@pytest.mark.stores("sqlite")
def test_a_filter_that_finds_nothing_says_what_may_be_wrong(treadle, app, sync):
    @app.workflow
    def order() -> None:
        sync.step({"tenant": "acme", "n": 1})

    order.enqueue()
    with app.worker() as worker:
        worker.wait_idle(60)

    counted = treadle("jobs", "count", "--name", "Sync")
    assert (counted.out, "Did you mean 'sync'?" in counted.err) == ("0\n", True)
    assert "Did you mean 'crm'?" in treadle("jobs", "list", "--limit-key", "crn=acme").err
    assert "Did you mean 'default'?" in treadle("jobs", "errors", "--queue", "defualt").err
    assert "matches only 1 step" in treadle("jobs", "redrive", "--name", "sync").err
    assert treadle("jobs", "cancel", "--name", "sync").err == ""
