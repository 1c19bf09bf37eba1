"""Who holds a job: leases, tokens, rescue, audits and cancellation."""

import pytest

from tests.stores.kit import START, Worker, ids, job, outcome, record, slots, states, told
from treadle.model.exchanges import ProgressUpdate
from treadle.model.queries import WorkerRecord
from treadle.model.records import Answer, StoredEvent
from treadle.model.states import MAX_CRASHES, Reason
from treadle.model.time import SECOND


def test_a_heartbeat_registers_and_renews(store, clock):
    assert store.heartbeat("b", "1", SECOND) == START
    store.heartbeat("a", "2", SECOND)
    clock.advance(5 * SECOND)
    assert store.heartbeat("b", "3", SECOND) == store.now() == clock.now
    assert store.workers() == [
        WorkerRecord("a", "2", START, START + SECOND),
        WorkerRecord("b", "3", clock.now, clock.now + SECOND),
    ]


def test_a_renewal_moves_only_the_end_of_the_lease(store, clock):
    Worker(store).start(job("a"))
    store.heartbeat("w", '{"stopping": "é/"}', SECOND)
    clock.advance(5 * SECOND)
    store.renew("w", 2 * SECOND)
    clock.advance(SECOND)
    assert not store.rescue()
    assert store.workers() == [WorkerRecord("w", '{"stopping": "é/"}', START, START + 7 * SECOND)]


def test_a_renewal_brings_back_no_worker(store, clock):
    for worker in ("retired", "rescued"):
        store.heartbeat(worker, "{}", SECOND)
    store.retire("retired", crashed=False)
    clock.advance(2 * SECOND)
    store.rescue()
    for worker in ("retired", "rescued", "unknown"):
        store.renew(worker, SECOND)
    assert store.workers() == []


def test_rescue_waits_for_the_lease_to_run_out(store, clock):
    Worker(store, lease=10 * SECOND).start(job("a"))
    clock.advance(9 * SECOND)
    store.heartbeat("w", "{}", 10 * SECOND)
    clock.advance(9 * SECOND)
    assert not store.rescue()
    assert states(store, "a") == "running"


def test_a_rescued_job_runs_again_and_spends_no_attempt(store, worker, clock):
    first = Worker(store, "lost", lease=SECOND).start(job("a"))
    clock.advance(2 * SECOND)
    assert list(store.rescue()) == [
        StoredEvent("retrying", "job", "a", "work", 1, None, Reason.CRASHED)
    ]
    assert ids(store.workers()) == ["w"]
    assert list(record(store, "a").history) == [(1, "lost", START, clock.now, "crashed", None)]
    second = worker.take("a")
    assert (second.attempt, second.crashes, second.suspicion) == (1, 0, 1)
    assert second.token > first.token


def test_a_rescued_worker_changes_nothing_and_is_told_to_stop(store, worker, clock):
    lost = Worker(store, "lost", lease=SECOND)
    stale = lost.start(job("a", gates=[slots("k")]))
    store.enqueue([job("b", gates=[slots("k")])])
    clock.advance(2 * SECOND)
    store.rescue()
    worker.take("a")
    before = record(store, "a")
    assert lost.exchange(5, active=[("a", stale.token)])[:2] == ([], [("a", stale.token)])
    update = ProgressUpdate("a", stale.token, "1", "2", [("span", "3")])
    assert lost.exchange(0, [outcome(stale)], [update]).events == []
    assert record(store, "a") == before
    assert worker.claim() == []


def test_an_old_token_of_the_same_worker_changes_nothing(store, worker):
    stale = worker.start(job("a"))
    worker.report(stale, "released")
    fresh = worker.take("a")
    answer = worker.exchange(0, [outcome(stale)], active=[("a", stale.token), ("a", fresh.token)])
    assert (answer.events, answer.revoked) == ([], [("a", stale.token)])
    assert states(store, "a") == "running"


def test_only_its_own_workers_first_report_of_a_claim_counts(store, worker):
    claim = worker.start(job("a"))
    assert Worker(store, "other").report(claim, result="1") == []
    reports = [outcome(claim, result="2"), outcome(claim, result="3"), outcome(claim, "failed")]
    assert [event.what for event in worker.exchange(0, reports).events] == ["succeeded"]
    assert record(store, "a").result == "2"


def test_a_report_of_an_unknown_job_is_ignored(store, worker):
    claim = worker.start(job("a"))
    worker.exchange(0, [outcome(claim._replace(id="gone")), outcome(claim)])
    assert states(store, "gone", "a") == "succeeded"


def test_the_deaths_of_its_workers_never_fail_a_job(store):
    store.enqueue([job("a")])
    for deaths in range(2 * MAX_CRASHES):
        claim = Worker(store).take("a")
        assert (claim.crashes, claim.suspicion) == (0, deaths)
        store.retire("w", crashed=True)
    assert states(store, "a") == "queued"


@pytest.mark.parametrize(
    ("verdict", "left"), [("snoozed", 0), ("retry", 0), ("released", 1), ("unstarted", 1)]
)
def test_progress_clears_crashes_and_suspicion(store, worker, verdict, left):
    worker.report(worker.start(job("a")), "crashed")
    worker.report(worker.take("a"), "suspected")
    worker.report(worker.take("a"), verdict)
    found = record(store, "a")
    assert (found.crashes, found.suspicion) == (left, left)


def test_a_claim_that_never_started_can_be_put_off(store, worker, clock):
    worker.report(worker.start(job("a")), "suspected")
    worker.report(worker.take("a"), "unstarted", delay=SECOND)
    assert worker.claim() == []
    clock.advance(SECOND)
    assert worker.take("a").suspicion == 1


def test_the_death_of_a_stopping_worker_blames_no_job(store, clock):
    for name in "abc":
        Worker(store, name, lease=SECOND).start(job(name))
    for name in ("a", "b", "unknown"):
        store.mark_stopping(name)
    store.heartbeat("b", "{}", SECOND)
    assert told(store.retire("a", crashed=True), "a") == ["released"]
    clock.advance(2 * SECOND)
    store.rescue()
    assert [found.suspicion for found in store.get([*"abc"])] == [0, 0, 1]


def test_a_job_that_keeps_crashing_fails(store, worker):
    store.enqueue([job("a")])
    for crashes in range(MAX_CRASHES):
        claim = worker.take("a")
        assert claim.crashes == crashes
        events = worker.exchange(0, [outcome(claim, "crashed")]).events
    assert [(event.what, event.reason) for event in events] == [("failed", Reason.CRASHED)]
    found = record(store, "a")
    assert (found.state, found.reason, found.crashes) == ("failed", Reason.CRASHED, MAX_CRASHES)
    assert [past.ending for past in found.history] == ["crashed"] * (MAX_CRASHES - 1)


def test_retiring_hands_back_only_that_workers_claims(store, worker):
    worker.start(job("a"))
    Worker(store, "stays").start(job("b"))
    assert told(store.retire("w", crashed=False), "a") == ["released"]
    found = record(store, "a")
    assert (found.state, found.attempts, found.crashes, found.claimed) == ("queued", 0, 0, False)
    assert states(store, "b") == "running"
    assert worker.claim() == []


def test_an_audit_releases_the_claims_that_never_arrived(store, worker):
    kept, lost = worker.start(job("a")), worker.start(job("b"))
    Worker(store, "another").start(job("c"))
    assert worker.exchange(active=None).events == []
    answer = worker.exchange(5, active=[("a", kept.token)])
    [again] = answer.claims
    assert (again.id, again.attempt, again.crashes, answer.revoked) == ("b", 1, 0, [])
    assert again.token > lost.token
    assert states(store, *"abc") == "running running running"


def test_notes_are_saved_and_none_leaves_a_value(store, worker):
    token = worker.start(job("a")).token
    events = worker.exchange(
        updates=[ProgressUpdate("a", token, "1", "[1]", [("progress", "1")])]
    ).events
    assert events == [StoredEvent("progress", "job", "a", "work", 1, None, None, "1")]
    worker.exchange(
        updates=[ProgressUpdate("a", token, "2", None), ProgressUpdate("a", token, "3", None)]
    )
    found = record(store, "a")
    assert (found.progress, found.logs) == ("3", "[1]")


def test_a_cancelled_job_never_starts(store, worker, clock):
    store.enqueue([job("a"), job("b", delay=SECOND), job("c", gates=[slots("k")])])
    for name in "abc":
        answer, events = store.cancel(name, "request")
        assert answer is Answer.DONE
        assert list(events) == [
            StoredEvent("cancelled", "job", name, "work", 0, None, Reason.REQUESTED)
        ]
    clock.advance(SECOND)
    assert worker.claim() == []
    found = record(store, "b")
    assert (found.state, found.reason, found.finished_at) == ("cancelled", Reason.REQUESTED, START)


def test_cancel_says_why_it_did_nothing(store, worker):
    worker.finish(job("a"))
    assert store.cancel("a", "request").answer is Answer.WRONG_STATE
    assert store.cancel("nobody", "request").answer is Answer.MISSING
    assert states(store, "a") == "succeeded"


def test_a_cancelled_claim_is_revoked_and_its_report_discarded(store, worker):
    claim = worker.start(job("a"))
    store.cancel("a", "request")
    assert worker.exchange(active=[("a", claim.token)]).revoked == [("a", claim.token)]
    assert record(store, "a").claimed
    assert worker.report(claim, result="1") == []
    found = record(store, "a")
    assert (found.state, found.result, found.claimed) == ("cancelled", None, False)


def test_a_job_redriven_while_its_code_runs_waits_for_the_report(store, worker):
    claim = worker.start(job("a"))
    store.cancel("a", "one")
    assert store.redrive("a", "two", restart=False).answer is Answer.DONE
    assert states(store, "a") == "waiting"
    assert worker.exchange(5, active=[("a", claim.token)])[:2] == ([], [("a", claim.token)])
    worker.report(claim, result="1")
    assert worker.take("a").attempt == 1
    assert record(store, "a").result is None
