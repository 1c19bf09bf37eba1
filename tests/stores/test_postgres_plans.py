"""The rows that an operation reads do not depend on the tables' size, or on their statistics."""

import psycopg
import pytest

from tests.stores.kit import (
    Log,
    Worker,
    idempotent,
    job,
    ordered,
    outcome,
    run,
    slots,
    steer,
    step,
    throttle,
    trailing,
)
from tests.support.waiting import eventually
from treadle.model.exchanges import Effect, Feedback, ProgressUpdate
from treadle.model.queries import Query, Scan
from treadle.model.records import LimitChange
from treadle.model.time import DAY, SECOND
from treadle.stores import open_store

pytestmark = [pytest.mark.stores("postgres"), pytest.mark.usefixtures("kind")]

MANY = 2000
READS = """
    SELECT relname, seq_tup_read FROM pg_stat_user_tables WHERE schemaname = %(schema)s
    UNION ALL
    SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes WHERE schemaname = %(schema)s
"""


def fill(store, prefix, **fields):
    store.enqueue([job(f"{prefix}{n}", "ballast", **fields) for n in range(MANY)])


def add_finished_jobs(store):
    fill(store, "finished")
    Worker(store, "ballast", ["ballast"]).work_off(MANY)


def add_unfinished_jobs(store):
    store.enqueue([
        job(
            f"gated{n}", "ballast", unique=idempotent(f"key{n}"),
            gates=[slots(f"slots{n}"), throttle(f"own{n}", 1, DAY), slots("shared", MANY)],
        )
        for n in range(2 * MANY)
    ])  # fmt: skip
    assert len(Worker(store, "ballast", ["ballast"]).claim(3 * MANY)) == MANY
    store.enqueue([job(f"lined{n}", "ballast", gates=[ordered("line")]) for n in range(MANY)])
    store.set_limits([LimitChange(f"ballast:{n}", {"concurrency": 1}) for n in range(MANY)])
    fill(store, "queued")
    fill(store, "scheduled", delay=DAY)


def use_everything(store, clock, tag):
    log, worker = Log(store), Worker(store)
    gates = [slots(tag), throttle(f"{tag}t", 1, SECOND)]
    expansion_id, plain, late = f"{tag}b", f"{tag}plain", f"{tag}late"

    claim = worker.start(job(plain, unique=idempotent(tag)))
    store.acquire(plain, claim.token, slots(f"{tag}a"), "holder")
    store.release(plain, f"{tag}a", "holder")
    update = ProgressUpdate(plain, claim.token, "1", None, (), "[]", 1)
    worker.exchange(0, (), [update], [claim[:2]])
    worker.report(claim, "retry", delay=SECOND)
    for _ in range(2):
        store.enqueue([job(late + str(_), delay=DAY, unique=trailing(f"{tag}d"))])
    store.enqueue([job(f"{tag}{n}", gates=gates, expires_in=2 * SECOND) for n in range(4)])
    store.drain("work", None, 9)
    for _ in range(3):
        worker.work_off(9)
        clock.advance(SECOND)

    limited = [ordered(f"concurrency:{tag}:1"), slots(f"breaker:{tag}:1", 9)]
    store.enqueue([job(f"{tag}o{n}", gates=limited) for n in range(2)])
    worker.report(worker.take(f"{tag}o0"), "failed", feedback=Feedback(Effect.FAILURE, SECOND, 1))
    assert worker.claim() == []
    steer(store, f"{tag}:*", concurrency=1)
    clock.advance(SECOND)
    worker.report(worker.take(f"{tag}o1"), feedback=Feedback(Effect.SUCCESS))

    worker.expand(
        worker.start(run(tag)), expansion_id, step(), step(0), step(1, ends_run=True), step(2)
    )
    worker.report(worker.take(f"{expansion_id}.0"), "failed")
    worker.report(worker.take(tag), "failed")
    store.redrive(tag, "redrive", restart=False)
    worker.report(worker.take(tag), "resumed")
    for _ in range(3):
        worker.exchange(0, [outcome(claim) for claim in worker.claim()])
    worker.report(worker.take(tag), "retry")
    worker.expand(worker.take(tag), f"{tag}c", step(), step(0), timeout=SECOND)
    clock.advance(SECOND)
    worker.take(tag)
    store.cancel(tag, "cancel")
    store.retire("w", crashed=True)

    (
        store.get([tag]),
        store.endings([tag]),
        store.count_steps(expansion_id),
        store.ahead("queued0"),
        log.read(),
    )
    store.find_steps(expansion_id, ["queued"], 9), store.gates([tag], 9), store.counts()
    for last in (False, True):
        store.output("ballast", 0, 9, last=last)
        store.output("ballast", 0, 9, step_id="ballast.0", last=last)
    store.find(Query(["queued", "succeeded"], limit=5))
    store.find(Query(["succeeded"], limit=5, oldest_first=True))
    store.last_finished("succeeded", 5), store.ids_starting("queued", 5)
    store.scan(Scan(Query(["queued", "succeeded"], limit=5), fields=["payload"], clues=[["{"]]))
    assert (store.delete([tag]), store.prune(0, ["expired"], 9)) == (1, 2)


@pytest.mark.parametrize("analyzed", ["empty", "small", "all finished", "full"])
def test_no_operation_reads_through_a_table(url, namespace, clock, analyzed):
    store, loader = (
        open_store(f"{url}?application_name={namespace}{role}", namespace, clock=clock)
        for role in ("store", "loader")
    )
    store.migrate()
    with psycopg.connect(url, autocommit=True) as admin:
        if admin.info.server_version < 150_000:
            pytest.skip("before PostgreSQL 15, the counts of rows read come with a delay")
        listing = admin.execute(
            "SELECT tablename FROM pg_tables WHERE schemaname = %s", [namespace]
        )
        tables = [f"{namespace}.{name}" for (name,) in listing]
        for table in tables:
            admin.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")

        def analyze(moment):
            if moment == analyzed:
                admin.execute(f"VACUUM ANALYZE {', '.join(tables)}")
                use_everything(store, clock, "warm")  # Which plans every statement.

        def leave(opened, role):
            """A backend reports its reads as it exits."""
            opened.close()
            backends = "SELECT 1 FROM pg_stat_activity WHERE application_name = %s"
            eventually(lambda: not admin.execute(backends, [namespace + role]).fetchall())
            return dict(admin.execute(READS, {"schema": namespace}))

        analyze("empty")
        use_everything(loader, clock, "few")
        analyze("small")
        add_finished_jobs(loader)
        analyze("all finished")
        add_unfinished_jobs(loader)
        admin.execute(f"""
            INSERT INTO {namespace}.event_batches (origin, time, size, events)
            SELECT {namespace}.event_origin(), 0, 0, '[]' FROM generate_series(1, {MANY})
        """)
        admin.execute(f"""
            INSERT INTO {namespace}.output
            SELECT n, 'ballast', 'ballast.0', 's0', '[]' FROM generate_series(1, {MANY}) n
        """)
        analyze("full")
        use_everything(loader, clock, "sweep")  # Which marks the dead entries that loading left.
        before = leave(loader, "loader")
        use_everything(store, clock, "real")
        reads = {name: rows - before[name] for name, rows in leave(store, "store").items()}
    del reads["count_changes"]  # Counting adds up all that have not been folded yet.
    assert reads["jobs_pkey"] > 0
    assert {name: rows for name, rows in reads.items() if rows >= MANY} == {}
