"""A Redis that persists nothing, is full, or has users with few rights."""

import asyncio
import re
import subprocess

import pytest

from tests.contrib.test_django import Project
from tests.contrib.test_prometheus import scraper
from tests.support.redis import RedisServer
from tests.support.waiting import eventually
from treadle import App, JobFailed, StoreUnavailable, UsageError

pytestmark = [pytest.mark.stores("redis"), pytest.mark.usefixtures("kind")]

NOT_DURABLE = r"no append-only file.*appendonly yes.*\?volatile=true"


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def stock(stack):
    return stack.enter_context(RedisServer(appendonly="no"))


@pytest.fixture
def url(server):
    return server.url


def as_user(server, rules):
    server.run("ACL SETUSER", "ada", "reset", "on", ">secret", *rules.split())
    return server.url.replace("//", "//ada:secret@")


# Persistence


def test_new_jobs_are_refused_from_the_moment_that_persistence_is_off(chores, server, tmp_path):
    app, square = chores.app, chores.square
    app.schedules.create("@yearly", square.bind(1), name="yearly")
    square.enqueue(1)
    server.run("CONFIG SET", "appendonly", "no")
    for enqueue in [
        lambda: square.enqueue(2),
        lambda: asyncio.run(square.aenqueue(2)),
        lambda: chores.fan.enqueue(tmp_path, 2),
        lambda: app.enqueue_many(map(square.bind, range(1500))),
        lambda: app.schedules.trigger("yearly"),
        lambda: app.schedules.create("@daily", square.bind(2), name="daily"),
    ]:
        with pytest.raises(UsageError, match=NOT_DURABLE):
            enqueue()
    assert (len(app.jobs.list()), len(app.schedules.list())) == (1, 1)
    app.schedules.remove("yearly")
    server.run("CONFIG SET", "appendonly", "yes")
    square.enqueue(2)


def test_stored_work_finishes_without_persistence(chores, server, tmp_path):
    app = chores.app
    run, cancelled = chores.fan.enqueue(tmp_path, 3), chores.square.enqueue(3)
    enqueuer = chores.in_child.enqueue(5)
    app.schedules.create("* * * * * *", chores.nothing.bind(0), name="ticking")
    server.run("CONFIG SET", "appendonly", "no")
    cancelled.cancel()
    cancelled.redrive()
    with app.worker():
        assert (run.result(30), cancelled.result(30)) == (3, 9)
        eventually(lambda: app.jobs.list("succeeded", chores.nothing.name).items)
        with pytest.raises(JobFailed, match=NOT_DURABLE):
            enqueuer.result(30)
        app.schedules.remove("ticking")


@pytest.mark.parametrize("query", ["volatile=true", "db=1&Volatile=YES", "volatile=1&db=1"])
def test_the_url_can_accept_a_volatile_server(chores, stock, query):
    chores.app.connect(f"{stock.url}?{query}")
    assert len(chores.app.enqueue_many(map(chores.square.bind, range(1001)))) == 1001
    chores.app.connect(f"{stock.url}?volatile=false")
    with pytest.raises(UsageError, match=NOT_DURABLE):
        chores.square.enqueue(2)


def test_a_volatile_server_refuses_a_send_unless_accepted(chores, stock):
    chores.app.connect(stock.url)
    with pytest.raises(UsageError, match=NOT_DURABLE):
        chores.said.send("k", "refused")
    chores.app.connect(f"{stock.url}?volatile=true")
    chores.said.send("k", "accepted")
    assert chores.hear.run("k") == "accepted"


def test_an_unclear_volatile_is_refused():
    for query in ("volatile=maybe", "volatile=", "volatile=true&volatile=false"):
        with pytest.raises(UsageError, match="as true or false"):
            App(f"redis://127.0.0.1?{query}")
    with pytest.raises(UsageError, match="use True or False"):
        App("memory://", volatile="false")


VOLATILE_APP = """
from treadle import App

app = App("memory://", volatile=True)

@app.job(executor="process")
def count_down(n: int) -> None:
    if n:
        count_down.enqueue(n - 1)
"""


def test_volatile_reaches_the_command_line_and_children(stock, namespace, processes, tmp_path):
    (tasks := tmp_path / "tasks.py").write_text(VOLATILE_APP)
    url = ("--url", stock.url)
    assert processes.treadle("enqueue", f"{tasks}:count_down", "--n", 1, *url).wait(60) == 0
    assert processes.worker("--burst", *url, target=tasks).wait(60) == 0
    with App(stock.url, namespace) as app:
        assert [job.state for job in app.jobs.list()] == ["succeeded"] * 2


def test_volatile_reaches_django(stock, tmp_path):
    project = Project(tmp_path, options={"URL": stock.url, "VOLATILE": True})
    assert project.evaluate("hang.enqueue().status") == "READY"


def test_a_policy_that_begins_to_evict_is_noticed(chores, server, monkeypatch):
    monkeypatch.setattr("treadle.stores.redis.server._SETTINGS_TRUSTED_FOR", 0, raising=False)
    for n in range(3):
        chores.square.enqueue(n)
    server.run("CONFIG SET", "maxmemory-policy", "allkeys-lfu")
    with pytest.raises(UsageError, match=r"allkeys-lfu.*noeviction"):
        chores.square.enqueue(3)


# Users


def test_a_user_without_info_is_told_so_and_can_still_work(chores, server):
    kept = chores.square.enqueue(2)
    chores.app.connect(url := as_user(server, "~* &* +@all -@dangerous"))
    with pytest.raises(UsageError, match=r"run INFO.*\+info"):
        chores.square.enqueue(3)
    with chores.app.worker():
        assert chores.square.get(kept.id).result(30) == 4
        as_user(server, "~treadle:* &treadle:* +@all -@dangerous +info")
        assert chores.square.enqueue(3).result(30) == 9
    as_user(server, "~* &* +@all -@dangerous")
    chores.app.connect(f"{url}?volatile=true")
    chores.square.enqueue(4)


@pytest.mark.parametrize("command", ["xadd", "zadd", "time"])
def test_a_denied_command_is_named_before_anything_is_written(chores, server, command):
    chores.app.store.migrate()
    keys = server.run("KEYS", "*")
    chores.app.connect(as_user(server, f"~* &* +@all -{command}"))
    with pytest.raises(StoreUnavailable, match=rf"run {command.upper()} on.*\+{command}$"):
        chores.square.enqueue(2)
    assert server.run("KEYS", "*") == keys
    server.run("ACL SETUSER", "ada", f"+{command}")
    chores.square.enqueue(2)


def test_the_commands_that_are_checked_are_those_that_scripts_use():
    from treadle.stores.redis import refusals
    from treadle.stores.support import sources

    folders = (sources("treadle.stores.redis", name) for name in ("library", "scripts"))
    text = "".join(text for folder in folders for _, text in folder)
    others = {"INFO", "PUBLISH", "COUNT", "LIMIT", "MATCH", "MINID", "REV", "WITHSCORES"}
    others |= {"MAXLEN"}
    checked = refusals.READING_COMMANDS + refusals.WRITING_COMMANDS + refusals.MIGRATING_COMMANDS
    assert set(re.findall(r"'([A-Z]{3,})'", text)) - others == set(checked)


@pytest.mark.parametrize("keys", ["~treadle:*", "%R~treadle:*"])
def test_a_read_only_user_can_export_metrics(chores, server, namespace, keys):
    handle = chores.square.enqueue(2)
    with App(as_user(server, f"{keys} +@read +@scripting +time"), namespace) as onlooker:
        scrape = scraper(onlooker)
        before = scrape()
        assert (before["treadle_store_up",], before["treadle_jobs", "default", "queued"]) == (1, 1)
        with pytest.raises(StoreUnavailable, match="does not let this user run"):
            onlooker.jobs.get(handle.id).cancel()
        with chores.app.worker():
            assert onlooker.jobs.get(handle.id).result(30) == 4
        assert scrape()["treadle_outcomes_total", chores.square.name, "succeeded"] == 1


# Memory


def test_workers_stop_claiming_on_a_full_server_and_say_why(app, server, processes, caplog):
    @app.job(name="bulky")
    def bulky(n: int) -> str:
        return "x" * 200_000

    app.schedule("@yearly", bulky.bind(0))
    server.run("CONFIG SET", "maxmemory", most := 8 * 2**20)
    *_, last = app.enqueue_many(map(bulky.bind, range(200)))
    remedy = "is out of memory; raise its maxmemory, or delete finished jobs"

    def said(command):
        return " ".join(command.communicate()[0].split())

    def unhealthy():
        probe = processes.treadle("health", stdout=subprocess.PIPE)
        return remedy in said(probe) and probe.returncode == 1

    with app.worker(concurrency=4):
        eventually(lambda: remedy in caplog.text or last.status().state == "succeeded")
        assert remedy in caplog.text
        eventually(lambda: remedy in str(last.why()) and not app.jobs.list("running").items)
        eventually(lambda: remedy in str(app.schedules.why("bulky")))
        eventually(unhealthy)  # Buffers that shrink may let a few more jobs start.
        eventually(lambda: remedy in said(processes.treadle("workers", stdout=subprocess.PIPE)))
        assert server.run("INFO", "memory")["used_memory"] < 1.5 * most
    caplog.clear()
    with app.worker(concurrency=4):  # It can start, too.
        eventually(lambda: remedy in caplog.text)
        app.schedules.pause("bulky")
        eventually(lambda: app.jobs.cleanup(0) >= 0 and not app.store.counts())
        eventually(lambda: "claims jobs again" in caplog.text)


def test_a_full_server_is_noticed_without_info(chores, server, caplog):
    chores.app.connect(as_user(server, "~* &* +@all -@dangerous") + "?volatile=true")
    handle = chores.square.enqueue(2)
    server.run("CONFIG SET", "maxmemory", 1)
    with chores.app.worker():
        eventually(lambda: "has stopped claiming" in caplog.text)
        assert "out of memory" in str(handle.why())
        server.run("CONFIG SET", "maxmemory", 0)
        assert handle.result(30) == 4


def test_a_backlog_that_filled_the_server_is_worked_off(server, namespace):
    with App(server.url, namespace, retention=0) as app:

        @app.job(name="swallow")
        def swallow(text: str) -> None: ...

        server.run("CONFIG SET", "maxmemory", 16 * 2**20)
        with pytest.raises(StoreUnavailable, match="out of memory"):
            eventually(lambda: not app.enqueue_many([swallow.bind("x" * 10_000)] * 10))
        info = server.run("INFO", "memory")
        used = info["used_memory"] - info["mem_not_counted_for_evict"]
        server.run("CONFIG SET", "maxmemory", int(used / 1.02))  # Buffers may yet shrink.
        with app.worker(concurrency=4):
            eventually(lambda: not app.store.counts())
        swallow.enqueue("room again")
