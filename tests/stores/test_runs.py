"""Jobs that expand into steps, wait for them, and gather."""

import pytest

from tests.stores.kit import (
    START,
    Worker,
    counts,
    ids,
    job,
    outcome,
    record,
    run,
    slots,
    states,
    step,
    throttle,
    told,
)
from treadle.model.records import StoredEvent
from treadle.model.states import MAX_CRASHES, Kind, Phase, Reason
from treadle.model.time import DAY, SECOND


def test_a_run_waits_for_its_steps_without_a_claim(store, worker):
    events = worker.lay_out(step(), step(0, optional=True, ends_run=True), step(0, 1))
    assert StoredEvent("enqueued", "job", "b.1", "work", 0, "r") in events
    assert states(store, "r", "b.0", "b.1", "b.2") == "waiting queued waiting waiting"
    found = record(store, "r")
    assert (found.phase, found.claimed, found.plan) == ("gather", False, '"plan"')
    assert (found.expansion_id, found.size, found.pending, found.started_at) == ("b", 3, 3, START)
    found = record(store, "b.1")
    assert (found.parent, found.root, found.step) == ("r", "r", "s1")
    assert found.optional is found.ends_run is True
    assert list(record(store, "b.2").upstreams) == [0, 1]


def test_gathering_is_the_same_attempt_and_carries_the_plan(store, worker, log):
    worker.lay_out(step(), payload="[1]")
    inner = worker.take("b.0")
    assert (inner.parent, inner.root, inner.plan) == ("r", "r", None)
    [gather] = worker.exchange(5, [outcome(inner)]).claims
    assert (gather.id, gather.phase, gather.attempt) == ("r", "gather", 1)
    assert (gather.plan, gather.payload, gather.timed_out) == ('"plan"', "[1]", False)
    worker.report(gather, result="7")
    assert told(log.read(), "r") == ["enqueued", "started", "succeeded"]
    assert record(store, "r").result == "7"


def test_a_run_with_no_steps_gathers_at_once(worker):
    worker.lay_out()
    assert worker.take("r").phase == "gather"


@pytest.mark.parametrize("together", [True, False])
def test_a_join_runs_once_after_all_its_upstreams(store, worker, together):
    worker.lay_out(step(), step(0), step(0), step(1, 2))
    worker.report(worker.take("b.0"))
    left, right = worker.claim()
    if not together:
        assert worker.exchange(5, [outcome(left)]).claims == []
    assert ids(worker.exchange(5, [outcome(left), outcome(right)]).claims) == ["b.3"]
    assert record(store, "r").pending == 1


def test_a_wide_run_fans_out_and_in(store, worker):
    worker.lay_out(step(), *[step(0)] * 2500, step(*range(1, 2501)))
    assert worker.work_off(400) == [*(f"b.{n}" for n in range(2502)), "r"]
    assert store.count_steps("b") == {"succeeded": 2502}


def test_a_failure_cancels_what_depends_on_it_and_lets_the_rest_finish(store, worker):
    worker.lay_out(step(), step(), step(0, 1), step(2), step(1))
    failing, other = worker.claim()
    assert told(worker.report(failing, "failed"), "b.3") == ["cancelled"]
    assert {found.reason for found in store.get(["b.2", "b.3"])} == {Reason.UPSTREAM_FAILED}
    worker.report(other)
    assert worker.work_off() == ["b.4", "r"]


@pytest.mark.parametrize("optional", [True, False])
@pytest.mark.parametrize("ending", ["skipped", "failed", "expired", "cancelled", "crashed"])
def test_however_a_step_ends_the_run_goes_on_to_gather(store, worker, clock, ending, optional):
    worker.lay_out(step(optional=optional, expires_in=SECOND), step(0))
    if ending == "expired":
        clock.advance(SECOND)
    elif ending == "cancelled":
        store.cancel("b.0", "request")
    else:
        for _ in range(MAX_CRASHES if ending == "crashed" else 1):
            worker.report(worker.take("b.0"), ending)
    passes = ending == "skipped" or (optional and ending != "cancelled")
    assert worker.work_off() == (["b.1", "r"] if passes else ["r"])


def test_a_cancelled_step_holds_its_run_until_its_code_stops(store, worker):
    worker.lay_out(step(), step(0))
    claim = worker.take("b.0")
    store.cancel("b.0", "request")
    assert worker.claim() == []
    worker.report(claim)
    assert worker.work_off() == ["r"]


def test_a_steps_expiry_counts_from_when_it_is_ready(store, worker, clock):
    worker.lay_out(step(), step(0, expires_in=SECOND), step(0, expires_in=SECOND))
    claim = worker.take("b.0")
    clock.advance(DAY)
    worker.report(claim)
    assert worker.take("b.1").run_at == clock.now
    clock.advance(SECOND)
    assert worker.claim() == []
    assert states(store, "b.2") == "expired"


def test_preparing_passes_no_gate_and_spends_no_attempt(store, worker, clock, log):
    holder = worker.start(job("holder", gates=[slots("k")]))
    worker.lay_out(step(phase=Phase.PREPARE, gates=[slots("k")], expires_in=5 * SECOND))
    clock.advance(DAY)
    claim = worker.take("b.0")
    assert (claim.phase, claim.attempt) == ("prepare", 0)
    worker.report(claim, "prepared", payload="[1]", gates=[slots("k")], delay=SECOND)
    assert states(store, "b.0") == "scheduled"
    clock.advance(SECOND)
    assert worker.claim() == []
    worker.report(holder)
    claim = worker.take("b.0")
    assert (claim.phase, claim.attempt, claim.payload) == ("run", 1, "[1]")
    assert told(log.read(), "b.0") == ["enqueued", "started"]


def test_the_verdict_that_ends_a_step_may_replace_its_payload(store, worker):
    worker.lay_out(*(step(payload="[0]") for _ in range(4)))
    claims = worker.claim()
    store.cancel("b.3", "request")
    worker.report(claims[0], payload="[1]", result="2")
    worker.report(claims[1], "failed", payload="[1]")
    worker.report(claims[2])
    worker.report(claims[3], payload="[1]")
    steps = store.get([claim.id for claim in claims])
    assert [one.payload for one in steps] == ["[1]", "[1]", "[0]", "[0]"]
    assert steps[0].result == "2"


def test_a_crash_while_preparing_or_gathering_leaves_the_attempts(store, worker):
    worker.lay_out(step(phase=Phase.PREPARE))
    worker.report(worker.take("b.0"), "crashed")
    claim = worker.take("b.0")
    assert (claim.phase, claim.attempt, claim.crashes) == ("prepare", 0, 1)
    worker.report(claim, "skipped")
    worker.report(worker.take("r"), "crashed")
    claim = worker.take("r")
    assert (claim.phase, claim.attempt, claim.crashes) == ("gather", 1, 1)
    assert not any(found.history for found in store.get(["r", "b.0"]))


def test_a_run_keeps_its_slot_to_its_end_and_gathers_without_a_token(store, worker):
    worker.lay_out(step(), gates=[slots("k"), throttle("t")])
    store.enqueue([job("next", gates=[slots("k")])])
    [inner] = worker.claim()
    [gather] = worker.exchange(5, [outcome(inner)]).claims
    [gather] = worker.exchange(5, [outcome(gather, "released")]).claims
    assert ids(worker.exchange(5, [outcome(gather)]).claims) == ["next"]


def test_nested_runs_need_only_one_claim_at_a_time(store, worker):
    store.limit_queue("default", 1)
    worker.lay_out(step(kind=Kind.EACH), step(0))
    worker.expand(worker.take("b.0"), "c", step(), step())
    assert (record(store, "c.1").parent, record(store, "c.1").root) == ("b.0", "r")
    assert worker.work_off(5) == ["c.0", "c.1", "b.0", "b.1", "r"]


def test_a_retried_run_frees_its_slot_and_is_laid_out_anew(store, worker, clock):
    worker.lay_out(step(kind=Kind.WORKFLOW), gates=[slots("k")])
    worker.expand(worker.take("b.0"), "c", step())
    for name in ("c.0", "b.0"):
        worker.report(worker.take(name), "failed")
    worker.report(worker.take("r"), "retry", delay=SECOND)
    assert store.gates(None, 5) == []
    clock.advance(SECOND)
    claim = worker.take("r")
    assert (claim.phase, claim.attempt, claim.plan) == ("run", 2, None)
    worker.expand(claim, "d", step())
    assert store.get(["b.0", "c.0"]) == []
    assert counts(store) == {("default", "work", "waiting"): 1, ("default", "work", "queued"): 1}


def test_a_worker_for_one_run_takes_nothing_else(store, worker):
    store.enqueue([job("before"), job("gated", gates=[slots("k")]), run("r"), job("after")])
    own = Worker(store, "own", root="r")
    [claim] = own.claim()
    own.expand(claim, "b", step(kind=Kind.WORKFLOW), step(0, gates=[slots("k")]))
    own.expand(own.take("b.0"), "c", step(gates=[slots("k")]), step(gates=[slots("k")]))
    assert own.work_off(5) == ["c.0", "c.1", "b.0", "b.1", "r"]
    assert sorted(worker.work_off()) == ["after", "before", "gated"]


@pytest.mark.parametrize("gate", [slots("k"), throttle("k")])
def test_a_worker_for_one_job_waits_at_its_gates(store, worker, clock, gate):
    holder = worker.start(job("holder", gates=[gate]))
    store.enqueue([job("before", gates=[gate, slots("x")]), job("mine", gates=[gate])])
    own = Worker(store, "own", root="mine")
    assert worker.claim() == own.claim() == []
    worker.report(holder)
    clock.advance(SECOND)
    assert own.work_off() == ["mine"]
    clock.advance(SECOND)
    worker.take("before")


def test_runs_nest_a_thousand_deep(store, worker):
    claim = worker.start(run("r"))
    for depth in range(1000):
        worker.expand(claim, f"b{depth}", step(kind=Kind.WORKFLOW))
        claim = worker.take(f"b{depth}.0")
    assert claim.root == "r"
    store.cancel("r", "request")
    worker.report(claim)
    assert counts(store) == {("default", "work", "cancelled"): 1001}
    assert record(store, "r").pending == 0
    assert store.delete(["r"]) == 1
    worker.exchange()
    assert counts(store) == {}
