"""A caller whose reply was lost asks again, and no harm is done."""

import pytest

from tests.stores.kit import (
    Worker,
    counts,
    expansion,
    idempotent,
    ids,
    job,
    outcome,
    record,
    slots,
    states,
    step,
    told,
    trailing,
)
from treadle.model.documents import DocumentChange
from treadle.model.exchanges import Verdict
from treadle.model.queries import Query
from treadle.model.records import Answer, StoredEvent
from treadle.model.states import Kind
from treadle.model.time import SECOND


def everything(store):
    return store.find(Query()).records, counts(store), store.gates(None, 10), store.activity()


def test_a_repeated_enqueue_gets_the_same_receipts_even_after_the_jobs_ran(store, worker, log):
    batch = [
        job("a"), job("b", unique=idempotent()), job("c", unique=idempotent()),
        job("d", unique=trailing("other")),
    ]  # fmt: skip
    receipts = store.enqueue(batch)
    assert store.enqueue(batch) == receipts
    assert worker.work_off() == ["a", "b", "d"]
    assert store.enqueue(batch) == receipts
    assert worker.claim() == []
    assert told(log.read(), "a") == ["enqueued", "started", "succeeded"]


def test_a_repeated_enqueue_does_not_undo_a_later_debounce(store):
    first = job("a", payload="1", unique=trailing())
    store.enqueue([first])
    store.enqueue([job("b", payload="2", unique=trailing())])
    assert store.enqueue([first]) == [("a", True)]
    assert record(store, "a").payload == "2"


@pytest.mark.parametrize("verdict", [v for v in Verdict if v != Verdict.RESUMED])
def test_a_repeated_outcome_changes_nothing(store, worker, log, verdict):
    worker.lay_out(step(kind=Kind.WORKFLOW, gates=[slots("k")]), step(delay=SECOND), step(0, 1))
    fields = {"expansion": expansion("c", [step()])} if verdict in ("expanded", "extended") else {}
    report = outcome(worker.take("b.0"), verdict, payload="1", **fields)
    worker.exchange(0, [report, report], active=[])
    before = everything(store)
    log.read()
    worker.exchange(0, [report], active=[])
    assert everything(store) == before
    assert log.read() == []
    assert states(store, "r") == "waiting"


def test_a_repeated_exchange_hands_over_the_claims_that_were_lost(store, worker):
    store.enqueue([job(name, gates=[slots("k", 2)]) for name in "abcd"])
    reports = [outcome(claim) for claim in worker.claim()]
    worker.exchange(5, reports)
    claims = worker.exchange(5, reports, active=[]).claims
    assert [(claim.id, claim.attempt) for claim in claims] == [("c", 1), ("d", 1)]


def test_a_repeated_cancel_is_done_and_another_is_too_late(store, log):
    store.enqueue([job("a")])
    answers = [store.cancel("a", request).answer for request in ("one", "one", "two")]
    assert answers == [Answer.DONE, Answer.DONE, Answer.WRONG_STATE]
    assert told(log.read(), "a") == ["enqueued", "cancelled"]


def test_a_repeated_redrive_does_not_run_the_job_a_third_time(store, worker):
    worker.finish(job("a"), "failed")
    for _ in range(2):
        assert store.redrive("a", "request", restart=False).answer is Answer.DONE
    worker.report(worker.take("a"), "failed")
    assert store.redrive("a", "request", restart=False).answer is Answer.DONE
    assert states(store, "a") == "failed"


def test_a_repeated_retirement_or_rescue_counts_one_crash(store, clock):
    Worker(store, "one").start(job("a"))
    Worker(store, "two", lease=SECOND).start(job("b"))
    clock.advance(2 * SECOND)
    for _ in range(2):
        store.retire("one", crashed=True)
        store.rescue()
    assert [found.suspicion for found in store.get(["a", "b"])] == [1, 1]


def test_a_repeated_acquire_takes_one_slot_and_a_repeated_release_frees_one(store, worker):
    token, gate = worker.start(job("a")).token, slots("k", 2)
    assert all(store.acquire("a", token, gate, holder) for holder in ("h1", "h1", "h2", "h2"))
    for _ in range(2):
        store.release("a", "k", "h1")
    assert list(store.gates(["k"], 1)[0].holders) == ["a"]


def test_a_repeated_schedule_change_fires_once_even_if_its_job_is_gone(store, worker, log):
    fired = StoredEvent("schedule.fired", None, None, "s", 0, None)
    change = DocumentChange("schedule", "s", None, "v1", "{}", None, [job("a")], [fired])
    store.change_documents([change])
    worker.work_off()
    assert [store.delete(["a"]) for _ in range(2)] == [1, 0]
    assert store.change_documents([change]) == [True]
    assert ids(worker.claim()) == []
    assert log.read().count(fired) == 1
