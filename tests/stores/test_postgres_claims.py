"""A claim is right, and reads few rows, among many names and queues and behind others' jobs."""

import psycopg
import pytest

from tests.stores.kit import Worker, ids, job, outcome, slots
from tests.support.waiting import eventually
from treadle.stores import open_store
from treadle.stores.postgres import schema

pytestmark = [pytest.mark.stores("postgres"), pytest.mark.usefixtures("kind")]

MANY = 1000
READS = """
    SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = %s AND relname = %s
"""
BACKLOGS = {
    "many names": lambda n: {"name": f"work{n}"},
    "many queues": lambda n: {"queue": f"q{n:04}"},
    "many urgent queues": lambda n: {"queue": f"q{n:04}", "priority": 5},
    "another name": lambda n: {"name": "unknown"},
    "another name at many priorities": lambda n: {"name": "unknown", "queue": "q", "priority": n},
    "a paused queue": lambda n: {"queue": "paused", "priority": n},
    "a reservation": lambda n: {"reserved_for": "other"},
}


@pytest.mark.parametrize("fields", BACKLOGS.values(), ids=BACKLOGS)
def test_a_claim_does_not_read_through_the_backlog(url, namespace, clock, fields):
    store = open_store(f"{url}?application_name={namespace}", namespace, clock=clock)
    Worker(store, "other")
    worker = Worker(store, names=["work", *(f"work{n}" for n in range(MANY))])
    store.pause_queue("paused", True)
    store.enqueue([job(f"j{n}", **fields(n)) for n in range(MANY)])
    store.enqueue([job(f"last{n}") for n in range(8)])
    assert len(store.exchange(worker.id, worker.scope, 8).claims) == 8
    store.close()
    assert 0 < rows_read(url, namespace, "jobs") < MANY / 2


def rows_read(url, namespace, table):
    """By the connections that had the namespace as their `application_name`."""
    with psycopg.connect(url, autocommit=True) as admin:
        if admin.info.server_version < 150_000:
            pytest.skip("before PostgreSQL 15, the counts of rows read come with a delay")
        # A backend reports its reads as it exits.
        backends = "SELECT 1 FROM pg_stat_activity WHERE application_name = %s"
        eventually(lambda: not admin.execute(backends, [namespace]).fetchall())
        return admin.execute(READS, [namespace, table]).fetchone()[0]


def limited(n, name="work", **fields):
    return job(f"{name}{n}", f"{name}{n}", gates=[slots(f"{name}{n}")], **fields)


@pytest.mark.parametrize("queues", [1, 3])
def test_a_claim_does_not_visit_each_limited_name(url, namespace, clock, queues):
    reads = []
    for claims in (3, 1):  # The first three make the lanes.
        store = open_store(f"{url}?application_name={namespace}", namespace, clock=clock)
        worker = Worker(store, names=[f"work{n}" for n in range(MANY)])
        store.enqueue([limited(n, queue=f"q{n % queues}") for n in range(MANY)])
        for _ in range(claims):
            assert len(store.exchange(worker.id, worker.scope, 2).claims) == 2
        store.close()
        reads.append(rows_read(url, namespace, "lanes"))
    assert 0 < reads[1] - reads[0] < MANY


@pytest.mark.parametrize("in_the_way", [0, 10, 100])
@pytest.mark.parametrize("queues", [1, 2])
def test_many_limited_names_keep_their_order(store, in_the_way, queues):
    worker = Worker(store, names=[f"work{n}" for n in range(80)])
    store.enqueue([limited(n, "unknown", queue="q0", priority=9) for n in range(in_the_way)])
    store.enqueue([limited(n, queue=f"q{n % queues}", priority=n % 2) for n in range(80)])
    assert worker.work_off(7) == [f"work{n}" for n in (*range(1, 80, 2), *range(0, 80, 2))]


def fill(store, queues, each):
    store.enqueue(
        [job(f"q{q:03}-{n}", queue=f"q{q:03}") for q in range(queues) for n in range(each)]
    )


@pytest.mark.parametrize("queues", [48, 100, 300])
def test_turns_go_round_many_queues_between_urgent_jobs(store, worker, queues):
    fill(store, queues, 9)
    claimed = []
    while len(claimed) < 4 * queues + 16:
        claimed += ids(worker.claim(16))
        worker.start(job(f"urgent{len(claimed)}", queue="q050 urgent", priority=1))
    served = {job_id[:4] for job_id in claimed}
    assert served == {f"q{q:03}" for q in range(queues)}


@pytest.mark.parametrize("gates", [(), [slots("k")]], ids=["ungated", "gated"])
@pytest.mark.parametrize("priorities", [(0, 1), (-1, 0), (-2, -1)])
def test_priority_comes_first_among_many_queues(store, worker, gates, priorities):
    low, high = priorities
    store.enqueue([job(f"j{n}", queue=f"q{n:03}", priority=low) for n in range(100)])
    store.enqueue([job("urgent", queue="q090", priority=high, gates=gates)])
    assert ids(worker.claim(2)) == ["urgent", "j0"]


def test_jobs_are_found_among_many_queues_of_other_names(store, worker):
    store.enqueue([job(f"j{n}", "unknown", queue=f"q{n:03}") for n in range(200)])
    store.enqueue([job("own", queue="q150")])
    assert ids(worker.claim()) == ["own"]


def test_jobs_of_other_names_do_not_disturb_the_order(store, worker):
    names = ["work" if n % 30 in (0, 1, 9) else "unknown" for n in range(120)]
    store.enqueue([job(f"j{n}", name) for n, name in enumerate(names)])
    assert worker.work_off(5) == [f"j{n}" for n, name in enumerate(names) if name == "work"]


def test_a_locked_job_uses_up_no_room(store, worker, url, namespace):
    store.limit_queue("default", 1)
    store.enqueue([job("locked"), job("free"), job("later")])
    with psycopg.connect(url) as other:
        other.execute(f"SELECT FROM {namespace}.jobs WHERE id = 'locked' FOR UPDATE")
        assert ids(worker.claim()) == ["free"]


def test_claims_go_on_from_a_bookmark_while_an_old_transaction_is_open(connect, url, monkeypatch):
    monkeypatch.setitem(schema._CONSTANTS, "MANY_DEAD", "25")
    store = connect()
    worker = Worker(store)
    store.enqueue([job(f"j{n}") for n in range(36)])
    with psycopg.connect(url) as forgotten:
        forgotten.execute("SELECT pg_current_xact_id()")
        claims = worker.claim(30)

        def hand_back_and_claim(free, **more):
            return worker.exchange(free, [outcome(claims.pop(0), "released")], **more).claims

        claims += worker.claim(1)
        claims += hand_back_and_claim(1)
        assert claims[-1].id == "j31"
        assert ids(worker.exchange(1, active=[x[:2] for x in claims]).claims) == ["j0"]

        worker.take("j32")
        worker.start(job("urgent", priority=1))
        worker.take("j33")
        assert ids(hand_back_and_claim(9)) == ["j34", "j35", "j1"]


def test_a_bookmark_passes_over_no_job_for_one_of_lower_priority(connect, monkeypatch):
    monkeypatch.setitem(schema._CONSTANTS, "MANY_DEAD", "-100")  # Every claim leaves one.
    store = connect()
    worker = Worker(store)
    store.enqueue([job("a", priority=1), job("b", priority=1), job("low")])
    first, _ = worker.claim(2)
    assert ids(worker.exchange(1, [outcome(first, "released")]).claims) == ["a"]
