"""The commands that need only a store's URL."""

import io
import shlex
import time
from urllib.parse import urlsplit

import pytest

from tests.cli import shop
from tests.support.redis import RedisServer
from tests.support.waiting import eventually
from treadle import App, UsageError


@pytest.fixture
def connected(url, namespace):
    shop.app.connect(url, namespace)
    yield shop
    shop.app.close()


def work():
    with shop.app.worker() as worker:
        worker.wait_idle(30)


def test_list_and_show_mask_secrets_and_escapes(treadle, connected):
    bad = connected.login.enqueue("hunter2", "\x1b[2J[bold]x[/bold]")
    good, run = connected.login.enqueue("hunter2", "fine"), connected.basket.enqueue([1])
    work()
    commands = [["list"], ["show", bad.id], ["show", good.id], ["show", run.id]]
    shown = [
        treadle("jobs", *command, *flag).out for command in commands for flag in ([], ["--json"])
    ]
    assert not any("hunter2" in text or "\x1b" in text for text in shown)
    assert r"\x1b[2J[bold]x[/bold]" in shown[0]
    assert "raise ValueError(note)" in shown[2]
    assert treadle("jobs", "show", run.id, "--json").json()["steps"].keys() == {"price", "total"}
    assert [job["id"] for job in treadle("jobs", "list", "--state", "FAILED", "--json").json()] == [
        bad.id
    ]
    assert "--cursor" in treadle("jobs", "list", "--limit", 1).err
    assert "queued, running" in treadle("jobs", "list", "--state", "done", status=2).err
    assert "no job 'abc'" in treadle("jobs", "show", "abc", status=1).err


def test_bulk_changes_show_their_count_and_ask(treadle, connected, monkeypatch):
    def counts():
        return {state: n for state, n in connected.app.queue().stats().items() if n}

    first, *_ = [connected.price.enqueue(0) for _ in range(3)]
    assert "give either" in treadle("jobs", "cancel", status=2).err
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert "Cancel 3 jobs?" in treadle("jobs", "cancel", "--queue", "default", status=1).err
    assert counts() == {"queued": 3}
    treadle("jobs", "cancel", "--name", connected.price.name)
    assert counts() == {"cancelled": 3}
    assert treadle("jobs", "redrive", first.id, "--json").json()["ids"] == [first.id]
    assert "it is queued" in treadle("jobs", "redrive", first.id, status=2).err
    work()
    assert treadle("jobs", "cleanup", "--older-than", "1 Hour", "--yes").out == "0 jobs deleted.\n"
    assert treadle("jobs", "cleanup", "--older-than", "0", "--yes").out == "2 jobs deleted.\n"
    treadle("jobs", "redrive", "--state", "failed", "--yes")
    assert counts() == {"queued": 1}


def test_queues_and_why(treadle, connected, url, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", urlsplit(url).password or "")
    handle = connected.price.enqueue(1)
    treadle("queues", "pause", "default")
    treadle("queues", "set-concurrency", "default", 4)
    [queue] = treadle("queues", "--json").json()
    assert (queue["paused"], queue["concurrency"], queue["stats"]["queued"]) == (True, 4, 1)
    command = treadle("why", handle.id, "--json").json()["try"]
    treadle(*shlex.split(command)[1:], store=False)
    assert treadle("queues", "list").out.split("\n")[1].split()[:3] == ["default", "no", "4"]
    assert "no job 'nothing'" in treadle("why", "nothing", status=1).err


def test_several_queues_are_steered_at_once(treadle, connected):
    queues = [connected.app.queue(name) for name in ("mail", "sms")]
    connected.price.enqueue(1)
    treadle("queues", "pause", "mail, sms")
    treadle("queues", "set-concurrency", "mail,sms", 2)
    assert [(queue.paused, queue.concurrency) for queue in queues] == [(True, 2)] * 2
    treadle("queues", "resume", "mail,sms")
    assert not any(queue.paused for queue in queues)


def test_a_backfill_reads_times_in_the_schedules_zone(treadle, connected):
    call, schedules = connected.price.bind(2), connected.app.schedules
    schedules.create("@every 12h", call, name="poll", timezone="Asia/Tokyo")
    assert "Every 12 hours" in treadle("schedules", "show", "poll").out
    done = treadle("schedules", "backfill", "poll", "1 Mar 2024", "2024/3/2 9:00")
    ticks = [connected.price.get(job).status().scheduled_for for job in done.out.split()]
    assert [f"{tick:%d %H %Z}" for tick in ticks] == ["01 00 UTC", "01 12 UTC"]
    assert "Enqueued 2 ticks" in done.err
    again = treadle("schedules", "backfill", "poll", "2024-03-01", "2024-03-02T00:01Z", "--json")
    assert [job["created"] for job in again.json()] == [False, False, True]
    unclear = treadle("schedules", "backfill", "poll", "01/03/2024", "2024-03-02", status=2)
    assert "START '01/03/2024' is not a clear date" in unclear.err


def test_schedules(treadle, connected):
    connected.app.schedules.create("0 9 * * 1-5", connected.price.bind(2), name="digest")
    assert "Monday" in treadle("schedules", "show", "digest").out
    treadle("schedules", "pause", "digest")
    assert "is paused" in treadle("why", "digest").out
    job_id = treadle("schedules", "trigger", "digest").out
    assert connected.price.get(job_id).status().arguments == {"n": 2}
    assert treadle("schedules", "resume", "digest", "--json").json()["next_run"]
    assert "digest" in treadle("schedules", "list").out
    assert "Known: digest" in treadle("schedules", "pause", "other", status=1).err
    treadle("schedules", "remove", "digest")
    assert treadle("schedules", "--json").json() == []


@pytest.mark.stores("sqlite")
def test_cron_says_it_in_words(treadle):
    options = ["--timezone", "america/new york", "--after", "2027-03-13 12:00", "--count", 2]
    assert treadle("cron", "30 2 * * *", *options, store=False).out.splitlines() == [
        "At 02:30 every day (America/New_York)",
        "Sun 2027-03-14 03:00:00 EDT",
        "Mon 2027-03-15 02:30:00 EDT",
    ]
    assert "hour field" in treadle("cron", "0 25 * * *", status=2, store=False).err


def test_health_follows_the_claim_loop(treadle, connected):
    connected.app.store.migrate()
    assert "no live worker" in treadle("health", status=1).out
    with connected.app.worker(lease=1) as worker:
        assert treadle("health").out == "healthy\n"
        assert [found["id"] for found in treadle("workers", "--json").json()] == [worker.id]
        assert worker.id in treadle("workers").out
        with worker._claim_loop.stepping:  # The heartbeat goes on, but no claim can be made.
            stalled_at = time.monotonic()  # An older report may tell of an earlier stall.
            eventually(lambda: time.monotonic() - stalled_at > 1)
            eventually(lambda: any(found.claim_age > 1 for found in connected.app.workers()))
            assert "has not claimed" in treadle("health", "--within", 1, status=1).out


@pytest.mark.parametrize("command", ["jobs list", "queues", "workers", "schedules", "events"])
def test_only_migrate_creates_a_store(treadle, tmp_path, command):
    for _ in range(2):
        assert "treadle migrate" in treadle(*command.split(), status=1).err
    assert not list(tmp_path.iterdir())
    assert treadle("migrate", "--json").json()["version"] == 2
    treadle("workers")


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    "words",
    [
        ["--older-than", ""], ["--older-than="], ["--older-than", " "], ["--older-than", "1M"],
        ["--older-than", "7d", "--older-than", "0"], ["--queue", "default,"], ["--state", ","],
        ["--name", ""], ["--queue", ""], ["--url", ""], ["--namespace", ""], [""],
    ],
    ids=repr,
)  # fmt: skip
def test_an_empty_or_unclear_value_deletes_nothing(treadle, connected, words):
    connected.price.enqueue(1).cancel()
    treadle("jobs", "cleanup", "--state", "cancelled", *words, "--yes", status=2)
    assert len(connected.app.jobs.list()) == 1


def test_a_filter_takes_several_values(treadle, connected):
    def ids(*filters):
        return {job["id"] for job in treadle("jobs", "list", *filters, "--json").json()}

    a, b, c, both = (connected.price.using(queue=q).enqueue(1).id for q in ("a", "b", "c", "a,c"))
    total, _ = connected.total.enqueue([1]).id, connected.basket.enqueue([1])
    assert ids("--queue", "a", "--queue", "b") == ids("--queue", "a, b") == {a, b}
    assert ids("--queue", "a,c") == {both}
    names = f"{connected.price.name},{connected.total.name}"
    assert ids("--name", names, "--queue", "c,default") == {c, total}
    treadle("jobs", "cancel", "--queue", "a", "--queue", "b", "--yes")
    assert ids("--state", "cancelled", "--state", "failed") == {a, b}
    treadle("jobs", "redrive", "--state", "cancelled,failed", "--queue", "b,c", "--yes")
    assert treadle("jobs", "cleanup", "--state", "cancelled,failed", "-y").out == "1 job deleted.\n"

    first = connected.app.jobs.list(queue=["b", "c", "b"], limit=1)
    rest = connected.app.jobs.list(queue={"b", "c"}, cursor=first.cursor)
    assert [job.id for job in (*first, *rest)] == [c, b]
    with pytest.raises(UsageError, match="would match no job"):
        connected.app.jobs.list(name=[])


@pytest.mark.stores("redis")
def test_advice_has_no_password_and_finds_it_in_the_environment(treadle, monkeypatch):
    with RedisServer(durable=True, requirepass="hunter2") as server, App(server.url, "shop") as app:
        handle = app.job(lambda: None, name="work").enqueue()
        app.queue().pause()
        command = handle.why().partition("Try: treadle ")[2]
        assert "hunter2" not in command and "***" not in command
        monkeypatch.setenv("TREADLE_URL", server.url)
        treadle(*shlex.split(command), store=False)
        assert not app.queue().paused
