"""Migrating a store that processes are using."""

import hashlib
import json
import re
import subprocess
import sys

import psycopg
import pytest
import redis

from tests.formats.data_set import FOLDER, double
from tests.formats.data_set import app as frozen_app
from tests.stores.kit import Worker
from tests.support.binaries import find_binary
from tests.support.waiting import eventually
from treadle import Retry, StoreUnavailable, Throttle, UsageError
from treadle.client.workers import self_report
from treadle.model.documents import DocumentChange
from treadle.model.exchanges import ClaimOutcome, ProgressUpdate, Scope, Verdict
from treadle.stores.contract import FORMAT
from treadle.stores.postgres.schema import Schema

RELEASED = FOLDER / "released.py"


def contents(kind, url, namespace):
    """All that the store holds, in a form that can be compared."""
    if kind == "redis":
        with redis.Redis.from_url(url) as client:
            # The order in the DUMP of a hash or a set changes while Redis rehashes it.
            readers = {b"hash": client.hgetall, b"set": client.smembers}
            keys = client.scan_iter()
            return {key: readers.get(client.type(key), client.dump)(key) for key in keys}
    if kind == "postgres":
        command = [find_binary("pg_dump", "postgresql"), "--data-only", "-n", namespace, url]
        # A statement that failed may have used up a number of a sequence.
        return re.sub(r"(?m)^(\\\w*restrict|SELECT pg_catalog.setval).*", "", output(command))
    dump = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).iterdump())"
    return output([sys.executable, "-c", dump, url.removeprefix("sqlite:///")])


def output(command):
    return subprocess.check_output(command, text=True)


def move_to_a_later_format(kind, store, url, namespace):
    if kind == "redis":
        store.native.hincrby(f"treadle:{{{namespace}}}:meta", "version")
    elif kind == "postgres":
        with psycopg.connect(url) as connection:
            connection.execute(f"UPDATE {namespace}.treadle SET version = version + 1")
    else:
        store.native.execute(f'UPDATE "{namespace}.meta" SET version = version + 1')


def test_released_processes_change_nothing_after_the_migration(kind, url, namespace, released):
    writer = released(RELEASED, "writes")
    kept = json.loads(writer.stdout.readline())
    options = ["--queue", "default", "--lease", "1", "--grace", "0"]
    worker = released("-m", "treadle", "worker", RELEASED, *options)
    eventually(lambda: "started" in worker.log.read_text())
    producer = released(RELEASED, "produce")
    acknowledged = [producer.stdout.readline().strip() for _ in range(200)]
    eventually(lambda: "job.succeeded" in worker.log.read_text())

    frozen_app.connect(url, namespace)
    assert frozen_app.store.migrate() == FORMAT
    before = contents(kind, url, namespace)
    acknowledged += producer.stdout.read().split()
    assert json.loads(writer.communicate("\n")[0]) == []
    eventually(lambda: re.search("failed|waits for its store", worker.log.read_text()))
    worker.terminate()
    worker.wait()
    assert contents(kind, url, namespace) == before

    assert [frozen_app.jobs.get(id).status().state for id in kept] == ["queued", "scheduled"]
    with frozen_app, frozen_app.worker():
        results = [double.get(job_id).result(30) for job_id in acknowledged]
    assert results == [2 * n for n in range(len(acknowledged))]


@pytest.mark.stores("redis")
def test_work_that_a_released_process_left_half_done_is_finished(url, namespace, app, released):
    assert released(RELEASED, "sweep").wait(60) == 9
    app.store.migrate()
    eventually(
        lambda: not app.store.fire_timers() and app.store.count_steps("e") == {"cancelled": 50}
    )


def test_a_running_producer_and_worker_stop_at_a_later_format(
    kind, url, namespace, chores, processes
):
    worker = processes.worker()
    eventually(chores.app.workers)
    handle = chores.app.jobs.get(chores.square.using(delay=3600).enqueue(1).id)
    move_to_a_later_format(kind, chores.app.store, url, namespace)
    before = contents(kind, url, namespace)

    for use in (lambda: chores.square.enqueue(1), handle.cancel, handle.status, chores.app.drain):
        with pytest.raises(UsageError, match=rf"version {FORMAT + 1}.*upgrade Treadle"):
            use()
    assert worker.wait(30) == 2
    assert "upgrade Treadle" in worker.log.read_text()
    assert "Traceback" not in worker.log.read_text()
    assert contents(kind, url, namespace) == before


@pytest.mark.stores("postgres")
def test_a_callers_transaction_is_refused_at_a_later_format(kind, url, namespace, chores):
    chores.app.store.migrate()
    move_to_a_later_format(kind, chores.app.store, url, namespace)
    with psycopg.connect(url) as connection, pytest.raises(psycopg.Error, match="upgrade Treadle"):
        chores.square.using(connection=connection).enqueue(1)


@pytest.mark.stores("postgres")
def test_a_migration_gives_way_to_an_open_transaction(url, namespace, app, released):
    writer = released(RELEASED, "writes")
    writer.stdout.readline()
    with psycopg.connect(url) as caller:
        caller.execute(f"""SELECT {namespace}.dispatch('enqueue', '[[
            ["open", "double", "default", 0, "{{}}", null, "job", 0, null, null, [], null]
        ]]', NULL)""")
        with pytest.raises(StoreUnavailable, match=f"open transaction.*{caller.info.backend_pid}"):
            app.store.migrate()
        assert "enqueue" in json.loads(writer.communicate("\n")[0])
    assert app.store.migrate() == FORMAT
    assert len(app.store.get(["open"])) == 1


@pytest.mark.stores("postgres")
def test_the_printed_sql_upgrades_an_existing_store(url, namespace, app, released):
    waiting, _ = json.loads(released(RELEASED, "writes").stdout.readline())
    upgrade = app.store.migration_sql()
    assert "CREATE TABLE jobs" not in upgrade
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute(upgrade)
        assert owner.execute(f"SELECT version FROM {namespace}.treadle").fetchone() == (FORMAT,)
        assert "up to date" in app.store.migration_sql()
        owner.execute(app.store.migration_sql())
        with pytest.raises(psycopg.Error, match="for a store of format 1"):
            owner.execute(upgrade)
    assert app.jobs.get(waiting).status().state == "queued"


def test_postgresql_functions_change_only_with_the_format():
    """A store gets new functions only when it is migrated."""
    code = re.sub(r"--.*", "", Schema("treadle", "").functions())
    digest = hashlib.sha256(" ".join(code.split()).encode()).hexdigest()[:16]
    recorded = FOLDER / "functions.json"
    released = (FOLDER / f"v{FORMAT}").exists()
    advice = "add a format and a migration" if released else "recreate your development stores"
    assert json.loads(recorded.read_text()).get(str(FORMAT)) == digest, (
        f"the functions have changed: {advice}, and put {digest} in {recorded.name}"
    )


@pytest.mark.stores("sqlite")
def test_fields_that_a_later_release_adds_to_documents_are_ignored(app):
    def widened(document):
        value = json.loads(document)
        return json.dumps({**value, "later": {"nested": [1]}})

    @app.job
    def flaky(n: int) -> None:
        raise KeyError(n)

    store, policy = app.store, Retry(attempts=2, delay=0).dump() | {"later": 1}
    store.heartbeat("new", widened(self_report([flaky.name], 1, store.now())), 60_000_000)
    handle = flaky.enqueue(1)
    assert [worker.id for worker in app.workers()] == ["new"]
    assert "should start soon" in handle.why()

    [claim] = store.exchange("new", Scope(frozenset([flaky.name])), 1).claims
    progress = widened('{"completed": 1, "total": 2, "message": null}')
    logs = f"""[{widened('{"time": 0, "level": "info", "message": "hi", "fields": {}}')}]"""
    error = widened('{"type": "KeyError", "message": "1", "traceback": "", "bases": []}')
    store.exchange(
        "new", Scope(frozenset()), 0, [ClaimOutcome(*claim[:2], Verdict.FAILED, error=error)],
        [ProgressUpdate(*claim[:2], progress, logs)],
    )  # fmt: skip
    status = handle.status()
    assert (status.error.type, status.progress.total, status.logs) == ("KeyError", 2, ["hi"])
    with pytest.raises(Exception, match="KeyError: 1"):
        handle.result()

    app.schedules.create("@daily", flaky.bind(2), name="daily")
    [record] = store.documents("schedule", None)
    body = json.loads(widened(record.body))
    body["definition"] |= {"later": 1, "job": [*body["definition"]["job"], "later"]}
    store.change_documents(
        [DocumentChange("schedule", "daily", record.revision, "r", json.dumps(body))]
    )
    assert app.schedules.trigger("daily").status().arguments == {"n": 2}

    retried = flaky.bind(3)._new_job()._replace(options=widened(json.dumps({"retry": [policy]})))
    store.enqueue([retried])
    with app.worker() as worker:
        worker.wait_idle(30)
    assert app.jobs.get(retried.id).status().attempts == 2


PARKING = """
from treadle import App, Concurrency, Throttle
from treadle.model.records import Scope

app = App()
limits = {"concurrency": Concurrency(1, by="key"), "throttle": Throttle(1, 86_400, 2, name="crm")}
sync = app.job(lambda key: None, name="sync", **limits)
app.enqueue_many(sync.bind(key) for key in [7, 8] * 3)
app.store.heartbeat("old", "{}", 10**10)
print(len(app.store.exchange("old", Scope(frozenset(["sync"])), 9).claims))
"""


def test_jobs_that_format_1_left_parked_can_be_steered(app, released):
    def claim():
        return len(Worker(app.store, names=["sync"]).claim())

    assert released("-c", PARKING).communicate()[0] == "2\n"
    assert [(x.name, x.key, x.running, x.waiting) for x in app.limits.list()] == [
        ("crm", None, 2, 4), ("sync", 7, 1, 2), ("sync", 8, 1, 2),
    ]  # fmt: skip
    app.limits.pause("sync", key=8)
    app.limits.set("sync", concurrency=3)
    assert claim() == 0
    app.limits.set("crm", throttle=Throttle(1000, per=1, burst=9))
    eventually(lambda: not claim() and app.limits.list("sync")[0].running == 3)
    assert (claim(), app.limits.list("sync")[1].waiting) == (0, 2)
