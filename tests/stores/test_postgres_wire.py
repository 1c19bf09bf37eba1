"""Whichever way a job crosses to PostgreSQL and back, it is the same job."""

import psycopg
import pytest

from tests.stores.kit import counts, job, outcome, record, run, slots, step, told, trailing
from treadle.stores.postgres import wire

pytestmark = [pytest.mark.stores("postgres"), pytest.mark.usefixtures("kind")]

TEXTS = {
    "small": '{"é": "🧵"}',
    "large": '["é\\n\\"", 🧵]' * 1000,
    "separators": "a\x1fb" * 1000,
    "NUL": "a\0\1\2\1\1b" * 1000,
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_documents_come_back_as_they_went_in(store, worker, text):
    store.enqueue([job(name, payload=name + text, options=name) for name in ("plain", "also")])
    store.enqueue([job("gated", payload="gated" + text, gates=[slots("k")])])
    store.enqueue([job("keyed", payload="first", unique=trailing())])
    store.enqueue([job("again", payload="keyed" + text, unique=trailing())])
    store.enqueue([run("r", priority=1)])
    worker.expand(worker.take("r"), "b", step(payload="b.0" + text), step(payload="b.1" + text))

    claims = worker.claim()
    expected = [(x, x + text) for x in ("plain", "also", "gated", "keyed", "b.0", "b.1")]
    assert [(claim.id, claim.payload) for claim in claims] == expected
    assert [claim.options for claim in claims[:3]] == ["plain", "also", None]
    worker.exchange(0, [outcome(claim, result=claim.payload) for claim in reversed(claims)])
    asked = [job_id for job_id, _ in expected]
    assert [(x.id, x.result) for x in store.endings(["r", *asked])] == [("r", None), *expected]
    assert [(x.id, x.result) for x in store.get(asked)] == expected


def test_a_cancelled_job_among_successes_stays_cancelled(store, worker, log):
    store.enqueue([job(name) for name in "abc"])
    claims = worker.claim()
    store.cancel("b", "request")
    for _ in range(2):
        worker.exchange(0, [outcome(claim, result="1") for claim in claims])
    assert [(x.result, x.claimed) for x in store.get(list("abc"))] == [
        ("1", False), (None, False), ("1", False)
    ]  # fmt: skip
    assert counts(store) == {
        ("default", "work", "succeeded"): 2,
        ("default", "work", "cancelled"): 1,
    }
    assert told(log.read(), "a") == ["enqueued", "started", "succeeded"]


def test_calls_go_on_when_the_server_forgets_what_was_prepared(store, monkeypatch):
    connections = set()
    ask = wire._ask_prepared

    def spy(connection, *more):
        connections.add(connection)
        return ask(connection, *more)

    monkeypatch.setattr(wire, "_ask_prepared", spy)
    for n in range(10):
        store.enqueue([job(f"j{n}")])
    [connection] = connections
    listing = b"SELECT count(*) FROM pg_prepared_statements"
    assert wire.ask(connection, wire.Deadline(), listing) == b"1"
    wire.ask(connection, wire.Deadline(), b"DEALLOCATE ALL")
    store.enqueue([job("last")])
    assert record(store, "last").state == "queued"


def test_jobs_that_are_deleted_by_hand_leave_the_counts(store, url, namespace):
    store.enqueue([job("a"), job("b")])
    with psycopg.connect(url) as admin:
        admin.execute(f"DELETE FROM {namespace}.jobs WHERE id = 'a'")
    assert counts(store) == {("default", "work", "queued"): 1}
