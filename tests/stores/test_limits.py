"""The settings of limits: sizes, pauses, whole-key snoozes and breakers."""

from dataclasses import fields

import pytest

from tests.stores.kit import START, Worker, ids, job, outcome, slots, steer, throttle
from treadle.model.exchanges import Effect, Feedback
from treadle.model.gates import FOREVER, UNLIMITED
from treadle.model.records import LimitSettings
from treadle.model.time import DAY, HOUR, SECOND
from treadle.stores.constants import REOPENED
from treadle.stores.contract import FAILURES_KEPT
from treadle.stores.transfer import WholeLimit

BREAKER = slots("breaker:api:1", UNLIMITED)
FAILURE, SUCCESS = Feedback(Effect.FAILURE, SECOND, 2), Feedback(Effect.SUCCESS)


def backlog(store, prefix, count, *gates):
    store.enqueue([job(f"{prefix}{n}", gates=gates) for n in range(count)])


def told(log):
    return [(e.what, e.name, e.reason) for e in log.read() if e.what.startswith("limit.")]


def test_a_keys_size_beats_its_limits_which_beats_the_codes(store, worker):
    for key in "abc":
        backlog(store, key, 9, slots(f"concurrency:api:{key}"))
    assert len(worker.claim()) == 3
    steer(store, "api:@concurrency", concurrency=2)
    assert len(worker.claim()) == 3
    steer(store, "api:a", concurrency=2)
    steer(store, "api:*", concurrency=3)
    assert sorted(ids(worker.claim())) == ["b2", "c2"]
    steer(store, "api:a", concurrency=None)
    assert ids(worker.claim()) == ["a2"]


def test_a_lowered_size_holds_the_backlog_until_enough_have_ended(store, worker):
    backlog(store, "j", 9, slots("shared-concurrency:api", 3))
    first, second, third = worker.claim()
    steer(store, "api:*", concurrency=1)
    assert worker.exchange(9, [outcome(first), outcome(second)]).claims == []
    assert ids(worker.exchange(9, [outcome(third)]).claims) == ["j3"]


def test_settings_touch_no_other_limit(store, worker):
    for n, key in enumerate(["concurrency:ap", "concurrency:api2:1", "each:api"]):
        backlog(store, f"j{n}-", 2, slots(key))
    steer(store, "api:*", paused_until=FOREVER)
    assert len(worker.claim()) == 3


def test_a_raise_reaches_more_keys_than_one_step_reopens(store, worker):
    keys = [f"{kind}:api:{n}" for kind in ("concurrency", "shared-concurrency") for n in range(250)]
    assert len(keys) > 2 * REOPENED
    store.enqueue([job(f"{key}/{n}", gates=[slots(key)]) for key in keys for n in range(2)])
    assert len(worker.claim(2000)) == len(keys)
    steer(store, "api:*", concurrency=2)
    assert len(worker.claim(2000)) == len(keys)


def test_a_faster_throttle_does_not_wait_out_the_old_interval(store, worker, clock):
    backlog(store, "j", 9, throttle("throttle:api", 1, HOUR))
    assert len(worker.claim()) == 1
    clock.advance(HOUR // 2)
    steer(store, "api:*", burst=1, interval=SECOND)
    assert worker.exchange(9)[::3] == ([], SECOND // 2)
    clock.advance(SECOND // 2)
    assert len(worker.claim()) == 1


def test_a_slower_throttle_grants_no_new_burst(store, worker, clock):
    backlog(store, "j", 20, throttle("throttle:api", 5, SECOND))
    assert len(worker.claim()) == 5
    steer(store, "api:*", burst=2, interval=HOUR)
    assert worker.exchange(9)[::3] == ([], HOUR)
    clock.advance(HOUR)
    assert len(worker.claim()) == 1


@pytest.mark.parametrize("gate", [slots("concurrency:api:1", 9), throttle("throttle:api:1", 9)])
@pytest.mark.parametrize("target", ["api:1", "api:*"])
def test_a_pause_ends_on_time_or_on_request(store, worker, clock, log, gate, target):
    steer(store, target, paused_until=START + HOUR)
    backlog(store, "a", 2, gate)
    assert worker.exchange(9)[::3] == ([], HOUR)
    clock.advance(HOUR)
    assert len(worker.claim()) == 2
    for _ in range(2):
        steer(store, target, paused_until=FOREVER)
    backlog(store, "b", 2, gate)
    clock.advance(DAY)
    assert worker.exchange(9)[::3] == ([], None)
    steer(store, target, paused_until=None)
    assert len(worker.claim()) == 2
    assert told(log) == [(f"limit.{x}", target, "paused") for x in ("paused", "resumed")] * 2
    assert store.limit_settings(None) == []


def test_one_key_can_be_exempt_from_a_pause_of_all(store, worker):
    for key in "ab":
        backlog(store, key, 1, slots(f"concurrency:api:{key}"))
    steer(store, "api:*", paused_until=FOREVER)
    assert worker.claim() == []
    steer(store, "api:b", paused_until=0)
    assert ids(worker.claim()) == ["b0"]


def test_a_worker_for_one_run_obeys_a_pause(store):
    backlog(store, "j", 1, slots("concurrency:api"))
    own = Worker(store, root="j0")
    steer(store, "api:*", paused_until=FOREVER)
    assert own.claim() == []
    steer(store, "api:*", paused_until=None)
    own.take("j0")


def test_a_snooze_holds_the_key_in_the_commit_that_frees_its_slot(store, worker, clock, log):
    window = slots("each:run", 9)
    backlog(store, "a", 3, slots("concurrency:api:a"), window)
    [claim] = worker.claim()
    backlog(store, "b", 1, slots("concurrency:api:b"), window)
    snoozed = outcome(claim, "snoozed", delay=HOUR, feedback=Feedback(Effect.SNOOZE, HOUR))
    assert ids(worker.exchange(9, [snoozed]).claims) == ["b0"]
    clock.advance(HOUR - 1)
    assert worker.exchange(9, [snoozed]).claims == []  # A repeat does not prolong it.
    clock.advance(1)
    assert ids(worker.claim()) == ["a0"]
    assert told(log) == [(f"limit.{x}", "api:a", "snoozed") for x in ("paused", "resumed")]


def test_the_feedback_of_a_cancelled_job_is_discarded(store, worker):
    backlog(store, "j", 2, slots("concurrency:api"))
    [claim] = worker.claim()
    store.cancel("j0", "request")
    worker.report(claim, "snoozed", feedback=Feedback(Effect.SNOOZE, HOUR))
    worker.take("j1")


def trip(store, worker):
    backlog(store, "j", 9, BREAKER)
    *failing, straggler = worker.claim(3)
    outcomes = [outcome(claim, "failed", feedback=FAILURE) for claim in failing]
    assert worker.exchange(9, outcomes)[::3] == ([], SECOND)
    return straggler


def test_a_success_breaks_a_row_of_failures(store, worker):
    backlog(store, "j", 4, BREAKER)
    for feedback in (FAILURE, SUCCESS, FAILURE):
        worker.report(worker.claim(1)[0], feedback=feedback)
    assert store.limit_settings(["api:1", "api:2"]) == [LimitSettings("api:1", failures=1)]
    worker.take("j3")


def test_a_tripped_breaker_lets_one_trial_through_at_a_time(store, worker, clock, log):
    trip(store, worker)
    clock.advance(SECOND)
    [trial] = worker.claim()
    assert worker.claim() == []
    [trial] = worker.exchange(9, [outcome(trial, "snoozed", delay=DAY)]).claims
    assert worker.exchange(9, [outcome(trial, "failed", feedback=FAILURE)]).claims == []
    clock.advance(SECOND)
    [trial] = worker.claim()
    assert len(worker.exchange(9, [outcome(trial, feedback=SUCCESS)]).claims) == 3
    assert told(log) == [
        (f"limit.{x}", "api:1", "breaker") for x in ("paused", "paused", "resumed")
    ]
    assert store.limit_settings(None) == []


@pytest.mark.parametrize("feedback", [SUCCESS, FAILURE])
def test_a_job_from_before_the_trip_is_no_trial(store, worker, clock, feedback):
    straggler = trip(store, worker)
    clock.advance(SECOND)
    [trial] = worker.claim()
    assert worker.exchange(9, [outcome(straggler, feedback=feedback)]).claims == []
    assert len(worker.exchange(9, [outcome(trial, "released")]).claims) == 1


def test_a_trial_that_is_lost_with_its_worker_makes_way_for_another(store, worker, clock):
    trip(store, worker)
    clock.advance(SECOND)
    assert len(Worker(store, "lost").claim()) == 1
    store.retire("lost", crashed=True)
    assert len(worker.claim()) == 1


def test_a_breaker_forgets_a_key_that_has_long_been_idle(store, worker, clock):
    worker.finish(job("j", gates=[BREAKER]), "failed", feedback=FAILURE)
    clock.advance(SECOND + FAILURES_KEPT)
    store.fire_timers()
    assert store.limit_settings(None) == []


def test_backlogs_count_only_jobs_that_are_queued_behind_gates(store, worker):
    gates = [slots("k"), throttle("t", 2, DAY)]
    backlog(store, "j", 4, *gates)
    store.enqueue([job("plain"), job("later", gates=gates, delay=DAY)])
    worker.claim(1)
    assert store.backlogs() == [(gates, 3)]


def test_a_copy_carries_every_setting_of_a_limit():
    carried = [field.name for field in fields(WholeLimit)]
    assert carried == [*LimitSettings._fields, "forget_at", "wake_at"]
