"""Running again: retries, snoozes, redrives and the history that they leave."""

import pytest

from tests.stores.kit import START, job, record, states, step, told
from treadle.model.exchanges import ProgressUpdate
from treadle.model.records import Answer, PastAttempt, StoredEvent
from treadle.model.states import MAX_HISTORY, Reason
from treadle.model.time import SECOND


def test_a_retry_waits_and_then_counts_another_attempt(store, worker, clock):
    claim = worker.start(job("a"))
    clock.advance(7)
    events = worker.report(claim, "retry", error='"e"', failures_by_policy="[1]", delay=SECOND)
    assert events == [StoredEvent("retrying", "job", "a", "work", 1, None, None, '"e"')]
    found = record(store, "a")
    assert (found.state, found.error, found.started_at) == ("retrying", '"e"', None)
    assert list(found.history) == [PastAttempt(1, "w", START, START + 7, "retry", '"e"')]
    clock.advance(SECOND - 1)
    assert worker.claim() == []
    clock.advance(1)
    again = worker.take("a")
    assert (again.attempt, again.failures_by_policy, again.run_at) == (2, "[1]", clock.now)


@pytest.mark.parametrize("verdict", ["succeeded", "skipped"])
def test_a_good_end_clears_the_error_of_an_earlier_attempt(store, worker, verdict):
    worker.finish(job("a"), "retry")
    worker.report(worker.take("a"), verdict)
    assert record(store, "a").error is None


def test_cancelling_clears_the_error_of_an_earlier_attempt(store, worker):
    worker.finish(job("a"), "retry", delay=SECOND)
    store.cancel("a", "request")
    found = record(store, "a")
    assert (found.error, found.history[0].error) == (None, '"error"')


def test_a_job_keeps_its_place_in_the_order_of_arrival(store, worker):
    claim = worker.start(job("a"))
    store.enqueue([job("b")])
    worker.report(claim, "retry")
    assert worker.work_off() == ["a", "b"]


def test_a_snooze_spends_no_attempt(store, worker, clock):
    assert told(worker.finish(job("a"), "snoozed", delay=SECOND), "a") == ["snoozed"]
    found = record(store, "a")
    assert (found.state, found.attempts, found.history[0].ending) == ("retrying", 0, "snoozed")
    assert worker.claim() == []
    clock.advance(SECOND)
    assert worker.take("a").attempt == 1


@pytest.mark.parametrize(("verdict", "crashes"), [("released", 0), ("crashed", 1)])
def test_a_claim_handed_back_is_as_it_was(store, worker, clock, verdict, crashes):
    worker.finish(job("a"), "retry", failures_by_policy="[1]")
    first = worker.take("a")
    clock.advance(SECOND)
    worker.report(first, verdict)
    second = worker.take("a")
    assert second == first._replace(token=second.token, crashes=crashes, execution=3)
    assert [past.ending for past in record(store, "a").history] == ["retry", verdict]


def test_history_keeps_the_latest_attempts(store, worker):
    store.enqueue([job("a")])
    for _ in range(MAX_HISTORY + 3):
        worker.report(worker.take("a"), "retry")
    assert [past.attempt for past in record(store, "a").history] == [*range(4, MAX_HISTORY + 4)]


def test_a_redrive_starts_the_counts_again(store, worker, clock):
    worker.finish(job("a"), "crashed")
    worker.report(worker.take("a"), "retry", failures_by_policy="[1]")
    claim = worker.take("a")
    worker.exchange(updates=[ProgressUpdate("a", claim.token, "1", "[2]")])
    worker.report(claim, "failed", error='"last"')
    clock.advance(SECOND)
    answer, events = store.redrive("a", "request", restart=False)
    assert answer is Answer.DONE
    assert list(events) == [StoredEvent("enqueued", "job", "a", "work", 0, None, Reason.REDRIVEN)]
    found = record(store, "a")
    assert (found.state, found.attempts, found.crashes) == ("queued", 0, 0)
    assert {found.error, found.progress, found.reason, found.finished_at, found.started_at} == {
        None
    }
    assert found.history[-1] == (2, "w", START, START, "failed", '"last"')
    again = worker.take("a")
    assert (again.attempt, again.failures_by_policy, again.run_at) == (1, None, clock.now)
    assert again.token > claim.token


def test_a_redriven_job_that_never_started_keeps_its_time_and_has_no_history(store):
    store.enqueue([job("a", delay=SECOND)])
    store.cancel("a", "one")
    store.redrive("a", "two", restart=True)
    found = record(store, "a")
    assert (found.state, found.run_at, list(found.history)) == ("scheduled", START + SECOND, [])


def test_a_job_redriven_while_it_waited_to_retry_is_due_now(store, worker):
    worker.finish(job("a"), "retry", delay=SECOND)
    store.cancel("a", "one")
    store.redrive("a", "two", restart=False)
    worker.take("a")


def test_redrive_says_why_it_did_nothing(store, worker):
    worker.finish(job("done"))
    worker.lay_out(step())
    worker.report(worker.take("b.0"), "failed")
    answers = {
        name: store.redrive(name, "request", restart=False).answer
        for name in ("nobody", "done", "r", "b.0")
    }
    assert answers == {
        "nobody": Answer.MISSING,
        "done": Answer.WRONG_STATE,
        "r": Answer.WRONG_STATE,
        "b.0": Answer.IS_STEP,
    }
    assert states(store, "done", "r", "b.0") == "succeeded queued failed"


def test_a_skip_keeps_the_reason_that_its_worker_gave(store, worker):
    [event] = worker.finish(job("a"), "skipped", reason="its condition did not hold")
    assert record(store, "a").reason == event.reason == "its condition did not hold"
