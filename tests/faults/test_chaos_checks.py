"""Every check of the chaos run can fail.

Each test makes up evidence that a check accepts, if only just, and then doctors it.
"""

from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from chaos.acts import Act
from chaos.bookings import Booking, Card, Heard
from chaos.checks import (
    CHECKS,
    bookings,
    delivery,
    keys,
    limits,
    long_jobs,
    orders,
    processes,
    runs,
    signals,
    storm,
    timeouts,
    triggers,
)
from chaos.evidence import Evidence
from chaos.figures import occurrences
from chaos.jobs import BASES, DEBOUNCE, ITEMS, LINES, PAGES, SCHEDULES, THROTTLE, TIMEOUT
from chaos.operators import Order
from chaos.plan import Plan
from chaos.producer import Enqueue
from chaos.signals import KEYS, Sends
from chaos.steering import Spell
from chaos.traces import Execution
from treadle import Output, State

WORKER = 7
TIMED_OUT = SimpleNamespace(type="JobTimeout")
LOST = SimpleNamespace(type="WorkerLost")


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def attempt(began=10, ended=11, outcome="succeeded", error=None):
    return SimpleNamespace(
        worker=f"host-{WORKER}-abc",
        started_at=at(began),
        finished_at=at(ended),
        outcome=outcome,
        error=error,
    )


class Case(Evidence):
    def job(self, name="plain", began=10, ended=11, arguments=(), **fields):
        """Add a job that ran once and succeeded, unless `fields` say otherwise."""
        n = len(self.jobs)
        usual = {
            "id": f"job-{n}", "name": name, "state": State.SUCCEEDED, "attempts": 1,
            "arguments": {"n": n, **dict(arguments)}, "result": f"{WORKER}-{n}", "error": None,
            "history": [attempt(began, ended)], "enqueued_at": at(began), "run_id": None,
            "scheduled_for": at(began), "started_at": at(began), "finished_at": at(ended),
            "step": None,
        }  # fmt: skip
        job = self.jobs[usual["id"]] = SimpleNamespace(**usual | fields)
        self.executions[job.id].append(Execution(f"{WORKER}-{n}", WORKER, began, ended))
        self.stories[job.id] += ["started", job.state]
        return job

    def run(self):
        """Add a run whose join began just as its other steps ended."""
        run = self.job("run")
        names = ["middle", *(f"part[{i}]" for i in range(ITEMS))]
        inputs = [self.job(run_id=run.id, step=name).result for name in names]
        join = self.job("join", 11, 12, run_id=run.id, step="join")
        run.result = join.result = [join.result, *inputs]
        return run, join

    def call(self, n, job, sent=10, answered=10.01, key=None, created=True):
        """Add a batch of one call that was given this job."""
        self.batches.append([call := Enqueue(n, job.name, key, sent, answered, job.id, created)])
        return call


@pytest.fixture
def seen():
    return Case()


@pytest.fixture
def catches(seen, request):
    """`catches(check)` sees that the check passes, and gives what tests it after the doctoring."""

    def prepare(check):
        assert check in CHECKS
        assert request.node.originalname.startswith(f"test_{check.__name__}")
        assert list(check(seen)) == []
        return lambda words: any(words in breach for breach in check(seen))

    return prepare


def test_every_check_has_a_test_here():
    tests = [name for name in globals() if name.startswith("test_")]
    assert [c for c in CHECKS if not any(t.startswith(f"test_{c.__name__}") for t in tests)] == []


# Delivery


def test_no_acknowledged_job_is_lost(seen, catches):
    gone, forged = seen.job(), seen.job()
    seen.call(0, gone)
    cancelled = seen.job("run", state=State.CANCELLED)
    step = seen.job(state=State.CANCELLED, run_id=cancelled.id, step="middle")
    seen.orders[cancelled.id] = [Order("cancel", 10)]
    failed = seen.job("endless", arguments={"timed": True}, state=State.FAILED, error=TIMED_OUT)
    says = catches(delivery.no_acknowledged_job_is_lost)
    del seen.jobs[gone.id], seen.orders[cancelled.id]
    forged.result, failed.error = "9-9", LOST
    assert says(f"{gone.id} is not in the store")
    assert says(f"{forged.id} has a result that none")
    assert says(f"{cancelled.id} is cancelled")
    assert says(f"{step.id} is cancelled")
    assert says(f"{failed.id} is failed")


def test_no_job_is_stored_twice_or_in_half_a_batch(seen, catches):
    seen.batches.append([Enqueue(n, "plain", None, 10) for n in (0, 1)])
    says = catches(delivery.no_job_is_stored_twice_or_in_half_a_batch)
    seen.job()
    assert says("only some of calls 0 to 1")
    seen.job(arguments={"n": 0})
    assert says("call 0 made 2 jobs")


def test_no_result_is_recorded_twice(seen, catches):
    job = seen.job()
    seen.executions[job.id].append(Execution("8-0", 8, 5, 12))
    says = catches(delivery.no_result_is_recorded_twice)
    seen.stories[job.id].append("succeeded")
    job.result = "8-0"
    assert says("heard 2 times")
    assert says("had lost its claim")


def test_no_job_runs_without_a_claim(seen, catches):
    job = seen.job()
    says = catches(delivery.no_job_runs_without_a_claim)
    seen.executions[job.id].append(Execution("8-0", 8, 12))
    assert says("ran 2 times, and was started 1")


def test_no_job_runs_beside_itself(seen, catches):
    seen.executions[seen.job().id].append(Execution("8-0", 8, 5, 10.5))
    seen.harm.freezes.append((8, 6, 10))
    says = catches(delivery.no_job_runs_beside_itself)
    seen.harm.freezes[0] = (8, 1, 5)
    assert says("while it still ran as 8-0")


def test_no_job_starts_before_it_is_due(seen, catches):
    job = seen.job()
    says = catches(delivery.no_job_starts_before_it_is_due)
    job.scheduled_for = at(10.001)
    assert says("began before")


def test_each_tick_makes_one_job(seen, catches):
    ticks = [
        seen.job("tick", second, arguments={"schedule": number})
        for number in range(len(SCHEDULES))
        for second in (1, 2)
    ]
    says = catches(delivery.each_tick_makes_one_job)
    ticks[1].scheduled_for, ticks[3].scheduled_for = at(1), at(3)
    del seen.jobs[ticks[4].id], seen.jobs[ticks[5].id]
    assert says("tick-0 fired for")
    assert says("tick-1 fired for")
    assert says("tick-2 never fired")


# Cancels and redrives


@pytest.mark.parametrize("excuse", [Order("redrive", 8, 9.05), Order("restart", 1)])
def test_a_cancelled_job_stays_cancelled_unless_redriven(seen, catches, excuse):
    """The excuse is a redrive that raced with the cancel, or an earlier one that is in doubt."""
    run, join = seen.run()
    seen.orders[run.id] = [Order("redrive", 7, 8), Order("cancel", 9, 9.1), excuse]
    seen.orders[seen.job().id] = [Order("cancel", 9)]
    says = catches(orders.a_cancelled_job_stays_cancelled_unless_redriven)
    seen.orders[run.id].pop()
    assert says("not redriven, but is succeeded")
    assert says(f"{join.id} started after {run.id} was cancelled")


def test_every_acknowledged_order_takes_effect(seen, catches):
    cancel, restart = seen.orders[seen.job().id] = [Order("cancel", 8), Order("restart", 9)]
    says = catches(orders.every_acknowledged_order_takes_effect)
    cancel.answered = restart.answered = 9.5
    assert says("cancelled 0 times, but 1")
    assert says("redriven 0 times, but 1")


@pytest.mark.parametrize(
    "story",
    ["cancelled succeeded", "failed started", "succeeded redriven", "started redriven"],
)
def test_only_a_redrive_follows_an_ending(seen, catches, story):
    seen.stories["job"] = ["started", "started", "failed", "redriven", "cancelled", "redriven"]
    says = catches(orders.only_a_redrive_follows_an_ending)
    seen.stories["job"] += story.split()
    assert says(story.replace(" ", " and then "))


# Runs


def test_no_join_runs_early(seen, catches):
    run, join = seen.run()
    says = catches(runs.no_join_runs_early)
    seen.executions[join.id][0].began = 10.999
    seen.steps[run.id]["part[2]"].result = "8-0"
    assert says("began before its steps had ended")
    assert says("is not made of those of its steps")


def test_a_redriven_run_keeps_its_succeeded_steps(seen, catches):
    seen.step_successes = Counter({("run", "part"): ITEMS + 1, ("run", "keyed"): 2})
    [order] = seen.orders["run"] = [Order("restart", 9)]
    says = catches(runs.a_redriven_run_keeps_its_succeeded_steps)
    order.verb = "redrive"
    assert says(f"part succeeded {ITEMS + 1} times")
    assert says("keyed succeeded 2 times")


def test_a_restarted_run_keeps_no_step(seen, catches):
    run, _ = seen.run()
    seen.orders[run.id] = [Order("restart", 9, 9.1), Order("redrive", 10.5, 10.6)]
    seen.orders[run.id].append(in_doubt := Order("restart", 10.5))
    says = catches(runs.a_restarted_run_keeps_no_step)
    in_doubt.answered = 10.6
    assert says("is from before the restart")
    seen.orders[run.id].append(Order("cancel", 10.4, 10.55))
    assert not says("is from before the restart")


# Timeouts


def test_no_timeout_comes_early(seen, catches):
    job = seen.job("late", history=[attempt(1, 1 + TIMEOUT, "failed", TIMED_OUT)])
    says = catches(timeouts.no_timeout_comes_early)
    job.history[0].started_at = at(1.001)
    assert says("timed out after 0.299 s")


def test_nothing_escapes_its_timeout(seen, catches):
    late, endless = seen.job("late_child", attempts=2), seen.job("endless", state=State.FAILED)
    says = catches(timeouts.nothing_escapes_its_timeout)
    late.attempts, endless.state = 1, State.SUCCEEDED
    assert says(late.id)
    assert says(endless.id)


# Limits and keys


def test_no_concurrency_limit_is_exceeded(seen, catches):
    for name, key in [("keyed", 0), ("throttled", 0), ("keyed", 1)]:
        seen.job(name, arguments={"key": key})
    repeated = seen.job("keyed", 12, 13, arguments={"key": 0})
    seen.executions[repeated.id].append(Execution("8-0", 8, 5))
    seen.harm.kills[8] = 6
    says = catches(limits.no_concurrency_limit_is_exceeded)
    seen.harm.kills[8] = 10.5
    assert says("3 jobs of key 0 ran at once")


def test_a_size_or_pause_applies_at_once(seen, catches):
    seen.spells = [Spell(10, 12, 1), Spell(13, 14, 0)]
    for began, ended, key in [(9, 10.5, 0), (9, 10.5, 0), (10.5, 12, 0), (11, 12, 1), (14, 15, 0)]:
        seen.job("steered", began, ended, {"key": key})
    says = catches(limits.a_size_or_pause_applies_at_once)
    crowded, early = (seen.job("steered", at, 15, {"key": 2}) for at in (11.9, 13.5))
    assert says(f"{crowded.id} made 2 at once, after the size was set to 1")
    assert says(f"{early.id} started 0.500 s into a pause")


def test_an_ordered_key_never_reorders(seen, catches):
    first, second, rival, redriven = (
        seen.job("in_order", began, began + 1, {"key": 0}) for began in (20, 21, 19, 30)
    )
    seen.call(0, first, 10, 11), seen.call(1, second, 12, 13), seen.call(2, rival, 10.5, 11.5)
    seen.call(3, redriven, 1, 2)
    seen.orders[redriven.id] = [Order("cancel", 3), Order("redrive", 29)]
    says = catches(limits.an_ordered_key_never_reorders)
    first.history.append(attempt(22, 23))
    assert says(f"{second.id} started before the last attempt of {first.id}")
    seen.batches[0] += seen.batches.pop(2)
    assert says(f"{rival.id} started before the last attempt of {first.id}")


def test_no_throttle_is_exceeded(seen, catches):
    for key in [0, 1] * THROTTLE.burst:
        seen.job("throttled", arguments={"key": key})
    refilled = 10 + THROTTLE.interval / 1e6
    last = seen.job("throttled", refilled, arguments={"key": 2})
    says = catches(limits.no_throttle_is_exceeded)
    last.history[0].started_at = at(refilled - 0.001)
    assert says(f"{last.id} started with 0.9")


@pytest.mark.parametrize("later", [(10.02, 10.03), (10, 10.01)], ids=["batch", "place in a batch"])
def test_a_trailing_debounce_runs_the_last_call(seen, catches, later):
    job = seen.job("trailing", result=["7-0", 2])
    seen.call(0, job, key=5)
    seen.call(2, job, *later, key=5, created=False)
    seen.call(1, job, 9.9, 10.1, key=5, created=False)
    seen.batches.append([Enqueue(3, "trailing", 5, 9), Enqueue(5, "trailing", 6, 9)])
    for job.result[1] in (1, 2, 3):  # A call that raced, the last, and one that is in doubt.
        says = catches(keys.a_trailing_debounce_runs_the_last_call)
    for job.result[1] in (0, 5):  # An earlier call, and one with another key.
        assert says(f"took call 2, but has the arguments of call {job.result[1]}")


def test_a_leading_debounce_runs_the_first_call_of_each_wait(seen, catches):
    job = seen.job("leading", arguments={"key": 5}, result=["7-0", 0])
    following = seen.job("leading", 10 + DEBOUNCE, arguments={"key": 5})
    seen.call(0, job, key=5)
    merged = seen.call(2, job, 10.1, 10.11, key=5, created=False)
    says = catches(keys.a_leading_debounce_runs_the_first_call_of_each_wait)
    job.result[1], merged.sent, following.enqueued_at = 2, 10.21, at(10.19)
    assert says("took call 0, and has the arguments of 2")
    assert says("took call 2 after its wait was over")
    assert says("key 5 made a leading job")


def test_an_idempotency_key_has_one_job(seen, catches):
    call = seen.call(0, seen.job(arguments={"once": 5}), key=5)
    cancelled = seen.job(arguments={"once": 5}, state=State.CANCELLED)
    says = catches(keys.an_idempotency_key_has_one_job)
    call.unique_key, cancelled.state = 6, State.SUCCEEDED
    assert says("call 0, with key 6, was given")
    assert says("key 5 of plain has 2 jobs")


# Processes, and the storm as a whole


def test_no_worker_ends_by_itself(seen, catches):
    says = catches(processes.no_worker_ends_by_itself)
    seen.harm.exits[8] = 1
    assert says("worker 8 ended by itself")


def test_no_healthy_worker_is_declared_dead(seen, catches):
    seen.job(history=[attempt(5, 9, "crashed"), attempt()])
    seen.harm.kills[WORKER] = 6
    says = catches(processes.no_healthy_worker_is_declared_dead)
    seen.harm.kills[WORKER] = 9.5
    seen.harm.freezes.append((WORKER, 1, 5))
    assert says(f"worker {WORKER} was declared dead")


@pytest.mark.parametrize("doctored", ["another worker", "another time", "no suspect"])
def test_no_healthy_worker_is_declared_dead_when_a_killer_ends_a_child(seen, catches, doctored):
    seen.job("child_killer", history=[attempt(5, 7, "crashed")])
    suspect = seen.job(history=[attempt(1, 2, "crashed"), attempt(5, 7, "crashed"), attempt()])
    suspect.history[0].worker = "host-8-abc"
    seen.harm.kills[8] = 1.5
    seen.harm.child_kills[WORKER, 9] = 6
    says = catches(processes.no_healthy_worker_is_declared_dead)
    if doctored == "no suspect":
        del suspect.history[0]
    else:
        seen.harm.child_kills = {(8, 9): 6} if doctored == "another worker" else {(WORKER, 9): 4}
    assert says(f"worker {WORKER} was declared dead at 7")


def test_a_job_that_holds_the_gil_runs_once(seen, catches):
    seen.executions[seen.job("hog").id].append(Execution("8-0", 8, 5, 10.5))
    seen.harm.kills[8] = 9
    says = catches(processes.a_job_that_holds_the_gil_runs_once)
    seen.harm.kills[8] = 10.6
    assert says("ran as 8-0, unharmed, and again")


def test_killers_and_only_killers_end_in_worker_lost(seen, catches):
    killer, innocent = seen.job("worker_killer", state=State.FAILED, error=LOST), seen.job()
    says = catches(processes.killers_and_only_killers_end_in_worker_lost)
    killer.error, innocent.state, innocent.error = TIMED_OUT, State.FAILED, LOST
    assert says(f"{killer.id} kills its process, but")
    assert says(f"{innocent.id} is innocent")


def test_a_kill_after_sigterm_counts_against_no_job(seen, catches):
    job = seen.job(history=[attempt(1, 2, "crashed"), attempt(5, 9, "released"), attempt()])
    seen.harm.kills[WORKER] = 6
    seen.harm.terminated.append(WORKER)
    says = catches(processes.a_kill_after_sigterm_counts_against_no_job)
    job.history[1].outcome = "crashed"
    assert says(f"counts the end of worker {WORKER} as a crash")


def test_no_child_process_outlives_its_worker(seen, catches):
    seen.harm.parents.append(WORKER)
    says = catches(processes.no_child_process_outlives_its_worker)
    seen.harm.outlived.append(WORKER)
    assert says(f"a child of worker {WORKER}")


def test_every_failure_starts_its_trigger_once(seen, catches):
    def start(trigger, job):
        arguments = {"event": {"job_id": job.id}}
        seen.triggered.append(
            SimpleNamespace(id="x", name=trigger, state=State.SUCCEEDED, arguments=arguments)
        )

    missed, run, fine = seen.job(state=State.FAILED), seen.job("run"), seen.job()
    step = seen.job(state=State.FAILED, run_id=run.id, step="middle")
    seen.stories[run.id] = ["failed", "redriven", "failed"]
    start("page", missed)
    for trigger in ["page", "on_fail(run)"] * 2:
        start(trigger, run)
    says = catches(triggers.every_failure_starts_its_trigger_once)
    del seen.triggered[0]
    seen.triggered[0].state = State.QUEUED
    start("on_fail(run)", run), start("page", step), start("page", fine)
    assert says(f"{missed.id} failed 1 times, and started page 0 times")
    assert says(f"{run.id} failed 2 times, and started on_fail(run) 3 times")
    assert says(f"{step.id} failed 0 times")
    assert says(f"{fine.id} failed 0 times")
    assert says("page x is queued")


def long_job(seen):
    """Add one whose first execution was killed just after the checkpoint of its second page."""
    job = seen.job("long", checkpoint=[PAGES, 3])
    first = [[0, 0], *range(2 * LINES)]
    third = [[2, 1], *range(2 * LINES, PAGES * LINES)]  # The second stored nothing.
    outputs = [Output(value, None, n, "") for n, its in ((1, first), (3, third)) for value in its]
    seen.outputs[job.id] = outputs
    return job, outputs


def test_no_output_is_dropped_repeated_or_reordered(seen, catches):
    swapped, doubled, gapped, cut, late = (long_job(seen) for _ in range(5))
    says = catches(long_jobs.no_output_is_dropped_repeated_or_reordered)
    swapped[1][2:4] = swapped[1][3:1:-1]
    doubled[1].insert(2, doubled[1][2])
    del gapped[1][2 * LINES], cut[1][-1]
    late[1].append(late[1][1])
    assert says(f"execution 1 of {swapped[0].id} has the output [0, 2, 1,")
    assert says(f"execution 1 of {doubled[0].id} has the output [0, 1, 1,")
    assert says(f"{gapped[0].id} went on at {2 * LINES}")
    assert says(f"{cut[0].id} succeeded, but its output ends")
    assert says(f"{late[0].id} has output of execution 1 out of turn")


def test_a_job_goes_on_from_its_last_checkpoint(seen, catches):
    job, outputs = long_job(seen)
    outputs[2 * LINES + 1].value[:] = [0, 0]
    seen.orders[job.id] = [Order("restart", 10)]
    says = catches(long_jobs.a_job_goes_on_from_its_last_checkpoint)
    seen.orders[job.id] = [Order("redrive", 10)]
    assert says("had stored page 1, but went on from [0, 0]")


def test_no_checkpoint_comes_from_a_lost_claim(seen, catches):
    overwritten, _ = long_job(seen)
    misled, outputs = long_job(seen)
    says = catches(long_jobs.no_checkpoint_comes_from_a_lost_claim)
    overwritten.checkpoint = [3, 1]
    outputs[2 * LINES + 1].value[1] = 2
    assert says(f"{overwritten.id} had the checkpoint [3, 1] after execution 3")
    assert says(f"{misled.id} had the checkpoint [2, 2] after execution 1")


def test_no_signal_is_lost_or_given_twice(seen, catches):
    seen.sends = Sends(sent=4, taken=[(n % KEYS, n) for n in range(3)], kept=[3])
    says = catches(signals.no_signal_is_lost_or_given_twice)
    seen.sends = Sends(4, taken=[(1, 1), (1, 1), (2, 2), (0, 3)], kept=[2, 9], unfinished=[2])
    assert says("send 0 was taken 0 times, and is kept 0 times")
    assert says("send 1 was taken 2 times")
    assert says("send 2 was taken 1 times, and is kept 1 times")
    assert says("send 3 went to a step that waited for the key 0")
    assert says("send 9 was taken 0 times, and is kept 1 times")
    assert says("1 runs still wait for the key 2")


def booking(seen, ending="cancelled"):
    """Add one that booked everything. Unless it succeeded, it then undid each in turn."""
    run = Booking(f"run-{len(seen.bookings)}", Card("", ending), [], ending=ending)
    for what in ("quote", *BASES):
        act(run, what, what, "seat", 1)
    for at, what in enumerate(reversed(BASES) if ending != "succeeded" else (), 10):
        act(run, f"undo of {what}", f"undo:{what}", what, at)
    seen.bookings.append(run)
    return run


def act(run, job_id, what, about, at, ending="succeeded"):
    """Add an execution that takes a second."""
    run.acts.append(Act(run.id, job_id, what, about, at))
    run.events += [Heard(job_id, "started", at), Heard(job_id, ending, at + 1)]


def test_no_step_runs_twice_for_a_replay(seen, catches):
    replayed, repeated, redriven, restarted, unclaimed = (booking(seen) for _ in range(5))
    act(replayed, "car", "car", "seat", 0, "retrying")
    for run in (redriven, restarted):
        run.events.append(Heard(run.id, "redriven", 20))
        act(run, "second seat", "seat", "second seat", 21)
    restarted.restarts = 1
    act(restarted, "second quote", "quote", "", 21)
    says = catches(bookings.no_step_runs_twice_for_a_replay)
    act(replayed, "second car", "car", "seat", 2, "cancelled")
    act(repeated, "car", "car", "seat", 2)
    act(redriven, "second quote", "quote", "", 21)
    unclaimed.acts.append(unclaimed.acts[0])
    assert says(f"car ran 2 times in {replayed.id}")
    assert says(f"car ran 2 times in {repeated.id}")
    assert says(f"quote ran 2 times in {redriven.id}")
    assert says(f"quote of {unclaimed.id} ran 2 times, and was started 1 times")


def test_no_run_is_held(seen, catches):
    run = booking(seen)
    says = catches(bookings.no_run_is_held)
    run.events.append(Heard("nested", "held", 5))
    assert says("nested was held")


def test_every_booking_ends_as_it_should(seen, catches):
    doubted, stuck = booking(seen, "succeeded"), booking(seen, "Abort")
    doubted.ending, doubted.in_doubt = "cancelled", True
    says = catches(bookings.every_booking_ends_as_it_should)
    doubted.in_doubt, stuck.ending, stuck.in_doubt = False, "waiting", True
    assert says(f"{doubted.id} ended as cancelled")
    assert says(f"{stuck.id} ended as waiting")


def test_every_step_of_a_stopped_run_is_undone_once(seen, catches):
    left, twice, repeated, unfinished = (booking(seen) for _ in range(4))
    sound = booking(seen, "succeeded")
    act(repeated, "undo of car", "undo:car", "car", 9, "retrying")
    says = catches(bookings.every_step_of_a_stopped_run_is_undone_once)
    left.acts.pop()
    act(twice, "second undo", "undo:car", "car", 30)
    act(repeated, "undo of car", "undo:car", "car", 30)
    unfinished.events.pop()
    act(sound, "undo of car", "undo:car", "car", 30)
    assert says(f"{left.id} ended as cancelled, with ['seat'] still booked")
    assert says(f"car of {twice.id} had 2 undos")
    assert says(f"car of {repeated.id} had 1 undos, with 2 successes")
    assert says(f"seat of {unfinished.id} had 1 undos, with 0 successes")
    assert says(f"{sound.id} ended as succeeded")


def test_steps_are_undone_after_their_dependents(seen, catches):
    early, skipped = booking(seen), booking(seen)
    says = catches(bookings.steps_are_undone_after_their_dependents)
    act(early, "undo of car", "undo:car", "car", 11.9, "retrying")
    skipped.acts = [one for one in skipped.acts if one.what != "undo:payment"]
    assert says(f"the undo of car in {early.id} began before that of driver had ended")
    assert says(f"the undo of room-1 in {skipped.id} began before that of payment")


def test_nothing_hangs(seen, catches):
    job = seen.job()
    says = catches(storm.nothing_hangs)
    job.state, seen.stalled = State.WAITING, True
    assert says("is still waiting")
    assert says("jobs stopped ending")


def test_the_server_logs_no_deadlock(seen, catches):
    seen.server_log.append("[41] ERROR:  canceling statement due to lock timeout")
    says = catches(storm.the_server_logs_no_deadlock)
    seen.server_log.append("[42] ERROR:  deadlock detected")
    assert says("[42]")


def test_the_storm_was_as_large_as_planned(seen, catches):
    seen.plan = Plan(jobs=3, faults=Counter(kills=2, failovers=1))
    seen.faults.update(kills=2, failovers=1)
    seen.quick["jobs"] = 2
    job = seen.job()
    says = catches(storm.the_storm_was_as_large_as_planned)
    job.name = "tick"
    seen.faults.update(kills=5, failovers=-1)
    assert says("has 2 jobs of 3")
    assert says("0 failovers of 1")


def test_everything_was_put_to_the_test(seen):
    """A storm in which every kind of job merely succeeded has tested nothing."""
    run, _ = seen.run()
    seen.orders[run.id] = [Order("cancel", 9), Order("redrive", 12)]
    for name in ("hog", "lingering", "late", "late_child", "throttled", "trailing", "leading"):
        job = seen.job(name, arguments={"key": 0})
        seen.call(job.arguments["n"], job)
    missing = list(storm.everything_was_put_to_the_test(seen))
    assert missing == [f"there were no {name}" for name in occurrences(seen)]
    assert "there were no timeouts that killed a child" in missing
