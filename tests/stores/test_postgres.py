"""What only the PostgreSQL store has: servers, roles, pools and connections that can fail."""

import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from tests.stores.kit import (
    BARE_EXCHANGE,
    Log,
    Worker,
    counts,
    idempotent,
    ids,
    job,
    outcome,
    record,
    slots,
    step,
    told,
)
from tests.stores.servers import Proxy, hears, told_in_full
from tests.stores.test_races import race
from tests.support.binaries import free_port
from tests.support.postgres import PASSWORD, USER, PgBouncer, PostgresServer
from tests.support.waiting import eventually
from treadle.model.queries import Query
from treadle.model.time import DAY
from treadle.stores import listener, open_store
from treadle.stores.contract import FORMAT
from treadle.stores.postgres import schema, wire
from treadle.stores.postgres import store as writing
from treadle.support.errors import StoreUnavailable, UsageError

pytestmark = [pytest.mark.stores("postgres"), pytest.mark.usefixtures("kind")]


@pytest.fixture
def reach(stack, namespace, clock):
    def reach(source, namespace=namespace):
        return stack.enter_context(closing(open_store(source, namespace, clock=clock)))

    return reach


@pytest.fixture
def admin(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def impatient(monkeypatch):
    """The same retries and timeouts, over less time."""
    monkeypatch.setattr(wire, "OPERATION_TIMEOUT", 2.5)
    monkeypatch.setattr(wire, "SILENCE_TIMEOUT", 1.0)
    monkeypatch.setattr(listener, "PING_EVERY", 0.1)


@pytest.fixture
def proxy(postgres_server):
    proxy = Proxy(postgres_server.port)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), proxy) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        proxy.url = postgres_server.url.replace(f":{proxy.port}/", f":{server.server_address[1]}/")
        yield proxy
        server.shutdown()


def works(store):
    worker = Worker(store)
    worker.lay_out(step(gates=[slots("k")]), step(0))
    return worker.work_off() == ["b.0", "b.1", "r"]


def waiting_for_locks(admin):
    return admin.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]


@pytest.mark.parametrize("name", ["9-lives", "select"])
def test_a_namespace_need_not_be_an_identifier(url, reach, name):
    assert works(reach(url, name))


def test_a_reserved_namespace_is_refused(url):
    with pytest.raises(UsageError, match="keeps 'pg_'"):
        open_store(url, "pg_jobs")


def test_a_schema_that_holds_something_else_is_left_alone(store, admin, namespace):
    admin.execute(f"CREATE SCHEMA {namespace} CREATE TABLE jobs (title text)")
    with pytest.raises(UsageError, match="is not Treadle's"):
        store.counts()


@pytest.mark.parametrize(
    ("right", "wrong", "advice"),
    [
        (PASSWORD, "wr0ng", "check the user name and the password"),
        (PASSWORD, "wr0ng%zz", "percent-encoded"),
        ("/postgres", "/nowhere", "does not exist; check its name"),
        ("/postgres", "/postgres?colour=blue", "libpq's parameters"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(url, reach, right, wrong, advice):
    with pytest.raises((StoreUnavailable, UsageError), match=advice) as raised:
        reach(wrong.join(url.rsplit(right, 1))).counts()
    assert "wr0ng" not in told_in_full(raised)
    assert PASSWORD not in told_in_full(raised)


def test_a_password_that_breaks_the_url_is_not_shown(reach):
    password = "wr0ng/s3cret"
    with pytest.raises(StoreUnavailable, match="%2F") as raised:
        reach(f"postgresql://127.0.0.1:{password}@127.0.0.1/postgres").counts()
    assert "wr0ng" not in told_in_full(raised)
    assert "s3cret" not in told_in_full(raised)


def test_an_absent_server_is_unavailable(reach):
    with pytest.raises(StoreUnavailable, match="check that the server is running"):
        reach(f"postgresql://127.0.0.1:{free_port()}/postgres").enqueue([job("a")])


def test_an_old_server_is_refused(store, monkeypatch):
    monkeypatch.setattr(schema, "OLDEST_SERVER", 99)
    with pytest.raises(UsageError, match=r"is PostgreSQL \d+, and Treadle needs 99 or later"):
        store.counts()


def test_a_database_that_cannot_hold_all_text_is_refused(url, reach, admin, namespace):
    admin.execute(f"CREATE DATABASE {namespace} ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(UsageError, match="encoding LATIN1"):
        reach(f"{url.rpartition('/')[0]}/{namespace}").counts()


def test_a_newer_schema_is_refused(store, connect, admin, namespace):
    store.migrate()
    admin.execute(f"UPDATE {namespace}.treadle SET version = 99")
    with pytest.raises(UsageError, match="upgrade Treadle"):
        connect().counts()


def test_a_role_that_may_not_create_works_once_the_sql_is_applied(url, reach, admin, namespace):
    admin.execute(f"CREATE ROLE {namespace} LOGIN PASSWORD '{PASSWORD}'")
    store = reach(url.replace(f"//{USER}:", f"//{namespace}:"))
    with pytest.raises(StoreUnavailable, match="treadle migrate --sql"):
        store.counts()
    script = store.migration_sql()
    admin.execute(script)
    for line in script.splitlines():
        if line.startswith("--   GRANT"):
            admin.execute(line.removeprefix("--").replace("the_role", namespace))
    assert works(store)
    assert (store.migrate(), store.trim(), store.delete(["r"])) == (FORMAT, 0, 1)


def test_a_role_may_fill_an_empty_schema_that_it_owns(url, reach, admin, namespace):
    admin.execute(f"CREATE ROLE {namespace} LOGIN PASSWORD '{PASSWORD}'")
    admin.execute(f"CREATE SCHEMA {namespace} AUTHORIZATION {namespace}")
    assert works(reach(url.replace(f"//{USER}:", f"//{namespace}:")))


def test_the_callers_pool_is_used_whatever_its_settings_and_left_open(url, reach):
    settings = {"row_factory": dict_row, "client_encoding": "LATIN1"}
    with ConnectionPool(url, kwargs=settings, min_size=1, max_size=1) as pool:
        store = reach(pool)
        assert works(store)
        store.enqueue([job("a", payload='"🧵"')])
        assert record(store, "a").payload == '"🧵"'
        assert pool.get_stats()["requests_num"] > 0
        assert race(1, lambda _: record(store, "a").state) == ["queued"]
        with pool.connection():  # The application has taken every connection.
            Worker(store).take("a")
        store.close()
        assert (store.native, pool.closed) == (pool, False)
        assert PASSWORD not in store.location


def test_native_is_a_pool_on_the_same_database(store, namespace):
    store.enqueue([job("a")])
    with store.native.connection() as connection:
        assert connection.execute(f"SELECT id FROM {namespace}.jobs").fetchall() == [("a",)]


def test_limits_hold_where_transactions_default_to_repeatable_read(url, reach):
    store = reach(rf"{url}?options=-c%20default_transaction_isolation%3Drepeatable\%20read")
    store.enqueue([job(f"j{n}", gates=[slots("k", 3)]) for n in range(20)])
    assert sum(race(4, lambda number: len(Worker(store, f"w{number}").claim()))) == 3


def test_it_works_through_a_pooler_in_transaction_mode(postgres_server, stack, reach):
    bouncer = stack.enter_context(PgBouncer(postgres_server))
    store = reach(bouncer.url)
    stack.callback(store.listen(lambda: None))
    log = Log(store)
    assert works(store)
    store.enqueue([job(f"j{n}", gates=[slots("k", 3)]) for n in range(20)])
    assert sum(race(6, lambda number: len(Worker(store, f"w{number}").claim()))) == 3
    assert told(log.read(), "b.1") == ["enqueued", "started", "succeeded"]
    with psycopg.connect(bouncer.url, autocommit=True, prepare_threshold=None) as other:
        for _ in range(6):
            assert other.execute("SELECT pg_listening_channels()").fetchall() == []
            assert other.execute("SHOW enable_seqscan").fetchone() == ("on",)


@pytest.mark.parametrize("text", ["a\0b", "\1\2", "\1\1\0", "\\u0000", "\\\0"])
def test_text_with_nul_comes_back_as_it_went_in(store, worker, text):
    worker.start(job("a", payload=text, gates=[slots(text)]))
    assert (record(store, "a").payload, store.gates(None, 9)[0].key) == (text, text)
    assert store.get([text]) == []


def test_large_batches_cross_in_parts(reach, url, monkeypatch):
    monkeypatch.setattr(writing, "MOST_BYTES", 1000)
    monkeypatch.setitem(schema._CONSTANTS, "CLAIM_BYTES", "1000")
    store, names, result = reach(url), list("abcde"), f'"{"x" * 900}"'
    store.enqueue([job(name) for name in names])
    worker = Worker(store)
    answer = worker.exchange(
        0, [outcome(claim, result=result) for claim in worker.claim()], active=[]
    )
    assert [(event.job_id, event.what) for event in answer.events] == [
        (n, "succeeded") for n in names
    ]
    for found in (store.get(names), store.endings(names), store.find(Query()).records[::-1]):
        assert [(one.id, one.result) for one in found] == [(name, result) for name in names]


def test_blocked_calls_starve_neither_heartbeats_nor_exchanges(url, reach, admin, namespace):
    store = reach(f"{url}?application_name={namespace}")
    worker = Worker(store)
    store.enqueue([job("locked"), job("free")])
    with ThreadPoolExecutor(12) as threads, psycopg.connect(url) as other:
        other.execute(f"SELECT FROM {namespace}.jobs WHERE id = 'locked' FOR UPDATE")
        cancels = [threads.submit(store.cancel, "locked", "request") for _ in range(12)]
        eventually(lambda: waiting_for_locks(admin) == 4)
        store.heartbeat("w", "{}", DAY)
        worker.take("free")
        opened = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s"
        eventually(lambda: admin.execute(opened, [namespace]).fetchone() == (6,))
    assert {cancel.result().answer for cancel in cancels} == {"done"}


def test_a_key_that_stays_locked_is_named_as_the_cause(store, url, impatient):
    with psycopg.connect(url) as caller:
        store.enqueue_within(caller, [job("a", unique=idempotent())])
        with pytest.raises(StoreUnavailable, match="end the open transaction"):
            store.enqueue([job("b", unique=idempotent())])


def test_a_deadlock_is_retried(store, worker, url, admin, namespace):
    worker.lay_out(step())
    with ThreadPoolExecutor(1) as threads, psycopg.connect(url) as other:
        other.execute("SET deadlock_timeout = '1min'")
        other.execute(f"SELECT FROM {namespace}.jobs WHERE id = 'b.0' FOR UPDATE")
        cancel = threads.submit(store.cancel, "r", "request")
        eventually(lambda: waiting_for_locks(admin))
        other.execute(f"SELECT FROM {namespace}.jobs WHERE id = 'r' FOR UPDATE")
    assert cancel.result().answer == "done"
    assert counts(store) == {("default", "work", "cancelled"): 2}


def test_all_survives_a_crash_and_calls_wait_out_the_restart(stack, reach):
    server = stack.enter_context(PostgresServer())
    store, heard = reach(server.url), threading.Event()
    stack.callback(store.listen(heard.set))
    worker, log = Worker(store), Log(store)
    claim = worker.start(job("a"))
    server.kill()
    with ThreadPoolExecutor(1) as threads:
        report = threads.submit(worker.report, claim)
        server.start()
    assert told(report.result(), "a") == ["succeeded"]
    assert told(log.read(), "a") == ["enqueued", "started", "succeeded"]
    eventually(lambda: hears(store, heard))


@pytest.mark.parametrize("silent", [False, True])
def test_an_exchange_whose_reply_is_lost_still_gives_claims_and_events(
    store, impatient, proxy, reach, silent
):
    store.enqueue([job("first"), job("kept"), job("second")])
    worker = Worker(reach(proxy.url))
    first, _ = worker.claim(2)
    proxy.doomed, proxy.silent = b"second", silent
    answer = worker.exchange(5, [outcome(first)])
    assert (proxy.doomed, ids(answer.claims), answer.claims[0].attempt) == (None, ["second"], 1)
    assert told(answer.events, "first") == ["succeeded"]
    assert record(store, "kept").state == "running"


def test_an_exchange_that_turns_up_late_releases_no_later_claim(store, worker, monkeypatch):
    worker.start(job("a"))
    with monkeypatch.context() as earlier:
        earlier.setattr(writing, "monotonic_ns", lambda: 1)
        worker.exchange(active=[])
    assert record(store, "a").state == "running"


def test_a_server_that_stays_silent_is_unavailable(store, impatient, proxy, reach):
    store.migrate()
    far = reach(proxy.url)
    far.counts()
    proxy.deaf = True
    with pytest.raises(StoreUnavailable, match="does not answer") as raised:
        far.enqueue([job("a")])
    assert PASSWORD not in told_in_full(raised)
    proxy.deaf = False
    far.enqueue([job("a")])
    assert counts(store) == {("default", "work", "queued"): 1}


def test_long_work_is_not_taken_for_silence(store, admin, namespace, impatient):
    store.migrate()
    admin.execute(f"""
        ALTER TABLE {namespace}.jobs ADD CHECK (seq % 1024 <> 0 OR pg_sleep(0.15)::text = '')
    """)
    store.enqueue([job(f"j{n}") for n in range(18 * 1024)])
    assert counts(store) == {("default", "work", "queued"): 18 * 1024}


def test_wakeups_resume_after_their_connection_goes_silent(store, impatient, proxy, reach, stack):
    heard = threading.Event()
    stack.callback(reach(proxy.url).listen(heard.set))
    eventually(lambda: hears(store, heard))
    proxy.doomed, proxy.silent = b"treadle t", True
    eventually(lambda: not hears(store, heard) and not proxy.doomed)
    eventually(lambda: hears(store, heard) and hears(store, heard))


def test_a_worker_that_does_not_read_its_reply_holds_no_lock(store, worker, url, namespace):
    store.enqueue([job("huge", payload="1" * 2**24, gates=[slots("k", 2)])])
    arguments = f"{FORMAT}, 'exchange', '{BARE_EXCHANGE}', {store.now()}, '0', NULL, NULL"
    with closing(psycopg.connect(url)) as frozen:
        call = f"CALL {namespace}.operate({arguments})"
        frozen.pgconn.send_query(call.encode())
        eventually(lambda: store.endings(["huge"])[0].state == "running")
        Worker(store, "other").start(job("small", gates=[slots("k", 2)]))


@pytest.mark.parametrize("nested", [False, True])
def test_pruning_stops_at_a_number_of_steps(reach, url, monkeypatch, nested):
    monkeypatch.setitem(schema._CONSTANTS, "BATCH", "5")  # So that it stops at 50 steps.
    store = reach(url)
    worker, steps = Worker(store), [step() for _ in range(20)]
    for n in range(7):
        claim = worker.start(job(f"r{n}"))
        if nested:
            worker.expand(claim, f"outer{n}", step())
            claim = worker.take(f"outer{n}.0")
        worker.expand(claim, f"inner{n}", *steps)
        worker.work_off(20)
    assert [store.prune(0, ["succeeded"], 5) for _ in range(4)] == [3, 3, 1, 0]
    assert store.counts() == []
