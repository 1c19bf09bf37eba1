"""PostgreSQL as it is set up in production: publications, roles, restores and busy callers."""

import subprocess
from pathlib import Path

import psycopg
import pytest
from prometheus_client import CollectorRegistry

from tests.support.binaries import find_binary
from tests.support.postgres import PASSWORD, USER, PgBouncer, PostgresServer
from treadle import App, Concurrency, CursorExpired, Debounce, StoreUnavailable
from treadle.contrib.django.databases import postgres_url
from treadle.contrib.prometheus import instrument

pytestmark = [pytest.mark.stores("postgres"), pytest.mark.usefixtures("kind")]

NEXT_ID = "SELECT pg_current_xact_id()::text::bigint"


@pytest.fixture(scope="module")
def server():
    """One to crash and to restore into. It is slow to write what was committed without a sync."""
    settings = {"wal_level": "logical", "max_prepared_transactions": 2, "wal_writer_delay": "10s"}
    with PostgresServer(**settings) as server:
        yield server


@pytest.fixture
def url(server):
    return server.url


@pytest.fixture
def reach(stack, namespace):
    """An app on that URL, and its one job."""

    def reach(url, **options):
        app = stack.enter_context(App(url, namespace=namespace))
        return app, app.job(name="double", **options)(double)

    return reach


def double(n: int) -> int:
    return 2 * n


def work(app, job, numbers):
    handles = [job.enqueue(n) for n in numbers]
    with app.worker():
        assert [handle.result(10) for handle in handles] == [2 * n for n in numbers]
    return [handle.id for handle in handles]


def new_database(server, name):
    server.run(f"CREATE DATABASE {name}")
    return f"{server.url.rpartition('/')[0]}/{name}"


def new_login(server, name, *attributes):
    server.run(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}' {' '.join(attributes)}")
    return server.url.replace(f"//{USER}:", f"//{name}:")


def test_jobs_run_under_a_publication_of_all_tables(server, namespace, reach, stack):
    url = new_database(server, namespace)
    admin = stack.enter_context(psycopg.connect(url, autocommit=True))
    admin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    admin.execute("SELECT pg_create_logical_replication_slot('reader', 'pgoutput', true)")
    app, job = reach(url, concurrency=1)
    ids = work(app, job, range(3))
    app.store.trim()
    assert app.jobs.cleanup(0) == 3

    [(published,)] = admin.execute("""
        SELECT string_agg(data, '') FROM pg_logical_slot_get_binary_changes(
            'reader', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything')
    """)
    assert all(job_id.encode() in published for job_id in ids)
    without_identity = admin.execute(f"""
        SELECT relname FROM pg_class WHERE relnamespace = '{namespace}'::regnamespace
            AND relkind = 'r' AND relreplident <> 'f' AND pg_get_replica_identity_index(oid) IS NULL
    """)
    assert without_identity.fetchall() == []


def test_what_is_acknowledged_survives_a_crash_where_commits_are_not_synced(
    server, namespace, reach
):
    url = new_login(server, namespace, "SUPERUSER")
    server.run(f"ALTER ROLE {namespace} SET synchronous_commit = off")
    _, job = reach(url)
    handles = [job.enqueue(n) for n in range(20)]
    handles[-1].cancel()
    server.kill()
    server.start()
    assert [handle.status().state for handle in handles] == ["queued"] * 19 + ["cancelled"]
    with psycopg.connect(url) as caller:
        job.using(connection=caller).enqueue(1)
        assert caller.execute("SHOW synchronous_commit").fetchone() == ("off",)


def test_a_callers_transaction_can_commit_in_two_phases(url, reach):
    app, job = reach(url, concurrency=1)
    with psycopg.connect(url) as caller, app.worker():
        caller.tpc_begin("order")
        handle = job.using(connection=caller, idempotency_key="k").enqueue(2)
        caller.tpc_prepare()
        assert job.enqueue(1).result(10) == 2
        assert app.store.get([handle.id]) == []
        caller.tpc_commit()
        assert handle.result(10) == 4


def test_a_callers_commit_does_not_queue_behind_other_commits(url, reach, stack, namespace):
    """Every transaction that notifies takes one lock of the whole server until it has committed."""
    _, job = reach(url)
    listener = stack.enter_context(psycopg.connect(url, autocommit=True))
    listener.execute(f'LISTEN "treadle {namespace}"')
    listener.execute(f"SELECT pg_advisory_lock_shared(hashtext('treadle {namespace}'), 0)")
    with psycopg.connect(url) as caller:
        job.using(connection=caller).enqueue(1)
        caller_id = caller.info.backend_pid
    job.enqueue(2)
    first, *_ = listener.notifies(timeout=10, stop_after=1)
    assert first.pid != caller_id


@pytest.mark.parametrize(
    ("declared", "key"),
    [
        ({}, None),
        ({}, "idempotency_key"),
        ({"debounce": Debounce(60, by="n")}, None),
        ({"concurrency": Concurrency(1, by="n")}, "idempotency_key"),
    ],
    ids=["plain", "idempotent", "debounced", "limited"],
)
def test_serializable_callers_with_keys_of_their_own_all_commit(url, reach, stack, declared, key):
    app, job = reach(url, **declared)
    callers = [stack.enter_context(psycopg.connect(url)) for _ in range(4)]
    for caller in callers:
        caller.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
    for n, caller in enumerate(callers * 2):
        job.using(connection=caller, **{key: f"k{n}"} if key else {}).enqueue(n)
    for caller in callers:
        caller.commit()
    assert len(list(app.jobs.list())) == 8


def age(server, until):
    """Use up transaction ids."""
    server.run(f"DO $$ BEGIN WHILE ({NEXT_ID}) < {until} LOOP COMMIT; END LOOP; END $$")


def dump_and_restore(namespace, source, target):
    dump = Path(find_binary("pg_dump", "postgresql"))
    script = subprocess.check_output([dump, "-n", namespace, source])
    restore = [dump.with_name("psql"), "-q", "-v", "ON_ERROR_STOP=1", target]
    subprocess.run(restore, input=script, check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("into", ["a younger cluster", "the same cluster"])
def test_a_restored_dump_repeats_no_events(server, postgres_server, namespace, reach, into):
    source = postgres_server if into == "a younger cluster" else server
    age(source, server.run(NEXT_ID)[0][0] + 1000)
    app, job = reach(source.url)
    feed = app.events("job.succeeded")
    [(first_id,)] = source.run(NEXT_ID)
    with app.worker():
        for n in range(10):
            job.enqueue(n).result(10)
    cursor, waiting = next(feed).cursor, job.enqueue(5)
    url = new_database(server, namespace)
    dump_and_restore(namespace, source.url, url)

    called = []
    restored, job = reach(url, on_success=lambda event: called.append(event.job_id))
    feed = restored.events("job.succeeded")
    age(server, first_id)  # The copy now works under the ids that the restored events have.
    ids = [waiting.id]
    with restored.worker():
        for n in range(10):
            ids.append((handle := job.enqueue(n)).id)
            handle.result(10)
    age(server, source.run(NEXT_ID)[0][0])
    assert sorted(called) == sorted(event.job_id for event in feed.poll()) == sorted(ids)
    with pytest.raises(CursorExpired, match="restore"):
        restored.events(after=cursor)
    while restored.store.trim():
        pass
    ids = work(restored, job, [1])
    assert [event.job_id for event in feed.poll()] == ids


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "behind PgBouncer"])
def test_djangos_assumed_role_owns_and_runs_the_store(server, namespace, reach, stack, pooled):
    owner, login = f"{namespace} Owner", f"{namespace}_login"
    server.run(f'CREATE ROLE "{owner}"', f'GRANT CREATE ON DATABASE postgres TO "{owner}"')
    new_login(server, login, f'NOINHERIT IN ROLE "{owner}"')
    port = stack.enter_context(PgBouncer(server, login)).port if pooled else server.port
    database = {"USER": login, "PASSWORD": PASSWORD, "NAME": "postgres", "HOST": "127.0.0.1"}
    app, job = reach(postgres_url({**database, "PORT": port, "OPTIONS": {"assume_role": owner}}))
    work(app, job, range(5))
    owners = f"SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = '{namespace}'"
    assert server.run(owners) == [(owner,)]

    with psycopg.connect(server.url) as caller:
        job.using(connection=caller, idempotency_key="k").enqueue(1)
        repeat = job.using(idempotency_key="k").bind(1)._new_job()
        assert app.store.enqueue_promptly([repeat]) is None  # Its transaction is rolled back.
    plain = postgres_url({**database, "PORT": port, "OPTIONS": {}})
    with psycopg.connect(plain, autocommit=True, prepare_threshold=None) as other:
        assert {other.execute("SELECT current_user").fetchone() for _ in range(6)} == {(login,)}

    lacking, _ = reach(postgres_url({**database, "PORT": port, "OPTIONS": {"assume_role": USER}}))
    with pytest.raises(StoreUnavailable, match=f'permission denied to set role "{USER}"'):
        lacking.store.counts()


@pytest.mark.parametrize("by_default", ["off", "on"], ids=["by its grants", "by its setting too"])
def test_a_read_only_role_can_watch(server, url, namespace, reach, by_default):
    app, job = reach(url)
    app.store.migrate()
    watcher, _ = reach(new_login(server, namespace))
    server.run(
        f"ALTER ROLE {namespace} SET default_transaction_read_only = {by_default}",
        f"GRANT USAGE ON SCHEMA {namespace} TO {namespace}",
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {namespace} TO {namespace}",
    )
    metrics = CollectorRegistry()
    instrument(watcher, registry=metrics)
    assert metrics.get_sample_value("treadle_store_up") == 1
    work(app, job, [1])
    waiting = job.enqueue(2)
    # A reader that may write would fire this timer, and add up these changes.
    job.using(delay=0.001).enqueue(3)
    server.run(f"""
        INSERT INTO {namespace}.count_changes
        SELECT 'queued', 'default', 'double', 0 FROM generate_series(0, 10000)
    """)

    assert metrics.get_sample_value("treadle_store_up") == 1
    assert metrics.get_sample_value("treadle_jobs", {"queue": "default", "state": "queued"}) >= 1
    succeeded = {"name": "double", "outcome": "succeeded"}
    assert metrics.get_sample_value("treadle_outcomes_total", succeeded) == 1
    assert watcher.jobs.get(waiting.id).why()
    with pytest.raises(StoreUnavailable, match=r"permission denied|read-only"):
        watcher.jobs.get(waiting.id).cancel()
