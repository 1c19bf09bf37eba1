"""Workflows that wait for results with `resolve`, and are called again."""

import gc
import weakref
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NamedTuple

import pytest
from pydantic import BaseModel, SecretStr

from tests.support.errors import raised
from tests.support.waiting import eventually
from treadle import (
    Abort,
    JobCancelled,
    JobFailed,
    JobTimeout,
    Retry,
    Snooze,
    StepFailed,
    UsageError,
    build,
    each,
    resolve,
    timer,
)
from treadle.testing import Harness
from treadle.workflows import resolving
from treadle.workflows.placeholders import laying_out

in_memory = pytest.mark.stores("memory")


class Pair(BaseModel):
    left: int
    right: int


class Span(NamedTuple):
    start: int
    end: int


def states(handle):
    return {name: step.state for name, step in handle.status().steps.items()}


def test_a_loop_is_flat_and_runs_each_step_once(app, jobs):
    @app.workflow
    def countdown(n: int) -> list[int]:
        seen = []
        while n := resolve(jobs.note.step(n - 1)):
            seen.append(n)
        return seen

    with app.worker():
        handle = countdown.enqueue(4)
        assert handle.result(30) == [3, 2, 1]
    assert jobs.ran == [3, 2, 1, 0]
    assert list(states(handle)) == ["note", "note#2", "note#3", "note#4"]
    assert handle.status().attempts == 1


@in_memory
def test_it_gives_fresh_typed_values_in_the_shape_that_it_was_given(app, jobs):
    @app.job
    def pair(numbers: list[int]) -> Pair:
        return Pair(left=len(numbers), right=sum(numbers))

    @app.workflow
    def flow(numbers: list[int]) -> None:
        numbers.append(3)
        step, one = pair.step(numbers), jobs.note.step(1)
        numbers.append(4)
        skipped = jobs.note.using(when=False).step(0)
        failed = jobs.note.using(optional=True).step(13)
        resolve(step).left = 99
        assert resolve({"a": [step, step.right > 5], "b": (skipped, failed, object)}) == {
            "a": [Pair(left=3, right=6), True],
            "b": (None, None, object),
        }
        assert resolve(Span(one, 2)).start == 1
        assert resolve(build(Pair, left=one, right=2)) == Pair(left=1, right=2)
        assert resolve(each(jobs.note, [5, 6])) == [5, 6]
        assert resolve([]) == []

    jobs.broken.add(13)
    flow.run([1, 2])


def test_it_waits_only_for_its_own_steps(app, jobs):
    @app.workflow
    def flow() -> list[int]:
        slow = jobs.hold.step()
        quick = resolve([jobs.note.step(n) for n in range(4)])
        return [jobs.total.step([slow, *quick]), resolve(jobs.note.step(9))]

    with app.worker():
        handle = flow.enqueue()
        eventually(lambda: 9 in jobs.ran)
        jobs.go.set()
        assert handle.result(30) == [6, 9]


@in_memory
def test_waiting_is_invisible(app, jobs):
    @app.workflow
    def flow() -> int:
        try:
            n = resolve(jobs.note.step(1))
        except Exception:
            n = -1
        finally:
            jobs.note.step(2)
        try:
            n += resolve(jobs.note.step(3))
        except BaseException:
            return -2
        return n

    assert flow.run() == 4
    assert (jobs.ran[0], sorted(jobs.ran)) == (1, [1, 2, 3])


@in_memory
def test_not_even_an_endless_loop_with_a_bare_except_traps_the_wait(app, jobs):
    def attempt(n):
        while True:
            try:
                return resolve(jobs.note.step(n))
            except:  # noqa: E722
                n += 1

    @app.workflow
    def flow() -> int:
        return attempt(1)

    jobs.broken |= {1, 2}
    assert (flow.run(), jobs.ran) == (3, [1, 2, 3])


@in_memory
def test_a_turn_leaves_nothing_for_the_garbage_collector(app, jobs):
    layouts = []

    @app.workflow
    def flow() -> None:
        layouts.append(weakref.ref(laying_out.get()))
        resolve(jobs.note.step(resolve(jobs.note.step(1))))

    gc.disable()
    try:
        flow.run()
        assert [layout() for layout in layouts] == [None] * 3
    finally:
        gc.enable()


@in_memory
def test_a_long_loop_reads_no_short_result_back_from_the_store(app, jobs, monkeypatch):
    @app.workflow
    def flow() -> int:
        return sum(resolve(jobs.note.step(n)) for n in range(50))

    with Harness(app) as harness:
        read, endings = [], app.store.endings
        monkeypatch.setattr(
            app.store, "endings", lambda ids, *more: read.extend(ids) or endings(ids, *more)
        )
        handle = flow.enqueue()
        harness.run_until_idle()
        assert (len(read), handle.result()) == (0, sum(range(50)))


def test_a_caught_failure_is_handled_and_stays_failed(app, jobs):
    @app.workflow
    def flow() -> str:
        first = jobs.note.step(1)
        jobs.maybe.step(first)
        try:
            resolve([jobs.note.step(2), jobs.total.step([first])])
        except StepFailed as failure:
            caught = f"{failure.path} {failure.error.type}"
        return f"{caught} {resolve(jobs.note.step(3))}"

    jobs.broken |= {1, 3}
    with app.worker():
        handle = flow.enqueue()
        with pytest.raises(StepFailed) as failure:
            handle.result(30)
        assert failure.value.path == "note#3"
        jobs.broken.clear()
        handle.redrive()
        assert handle.result(30) == "note KeyError 3"
    assert sorted(jobs.ran) == [1, 2, 3, 3]


@in_memory
@pytest.mark.parametrize("use", [lambda jobs, x: x, lambda jobs, x: jobs.note.step(x)])
def test_a_caught_step_that_is_used_afterwards_fails_the_run(app, jobs, use):
    @app.workflow
    def flow() -> int | None:
        step = jobs.note.step(1)
        with pytest.raises(StepFailed):
            resolve(step)
        return use(jobs, step)

    jobs.broken.add(1)
    assert flow.execute().error.path == "note"


def test_a_caught_failure_that_a_later_resolve_raises_is_redriven(app, jobs):
    @app.workflow
    def flow() -> int:
        first = jobs.note.step(1)
        second = jobs.total.step([first, 2])
        try:
            resolve(first)
        except StepFailed:
            jobs.note.step(99)
        return resolve(second)

    jobs.broken.add(1)
    with app.worker():
        handle = flow.enqueue()
        assert raised(StepFailed, handle.result, 30).value.path == "note"
        jobs.broken.clear()
        handle.redrive()
        assert handle.result(30) == 3
    assert jobs.ran == [1, 99, 1]


def test_steps_laid_out_before_a_raise_run_and_are_replaced_by_a_redrive(app, jobs):
    @app.workflow
    def flow() -> int:
        try:
            return resolve(jobs.note.step(1)) + resolve(jobs.note.step(2))
        except StepFailed:
            jobs.note.step(99)
            raise

    jobs.broken.add(1)
    with app.worker():
        handle = flow.enqueue()
        with pytest.raises(StepFailed, match="step note failed: KeyError"):
            handle.result(30)
        jobs.broken.clear()
        handle.redrive()
        assert handle.result(30) == 3
    assert jobs.ran == [1, 99, 1, 2]
    assert states(handle) == {"note": "succeeded", "note#2": "succeeded"}
    assert handle.status().steps.counts()["succeeded"] == 2


def test_a_redrive_runs_a_step_whose_failure_passed_a_finally_that_resolves(app, jobs):
    @app.workflow
    def flow() -> int:
        try:
            return resolve(jobs.note.step(1))
        finally:
            resolve(jobs.note.step(99))

    jobs.broken.add(1)
    with app.worker():
        handle = flow.enqueue()
        raised(StepFailed, handle.result, 30)
        jobs.broken.clear()
        handle.redrive()
        assert handle.result(30) == 1
    assert jobs.ran == [1, 99, 1, 99]


@in_memory
def test_a_redrive_runs_the_steps_whose_failures_were_raised_as_a_group(app, jobs):
    @app.workflow
    def flow() -> None:
        failures = []
        for step in [jobs.note.step(n) for n in range(3)]:
            try:
                resolve(step)
            except StepFailed as failure:
                failures.append(failure)
        if failures:
            raise ExceptionGroup("some failed", failures)

    jobs.broken.update([0, 2])
    with Harness(app) as harness:
        handle = flow.enqueue()
        harness.run_until_idle()
        jobs.broken.clear()
        handle.redrive()
        harness.run_until_idle()
        assert handle.result() is None
    assert sorted(jobs.ran) == [0, 0, 1, 2, 2]


@in_memory
def test_a_redrive_leaves_a_failure_that_was_caught_in_the_last_call(app, jobs):
    @app.workflow
    def flow() -> int:
        jobs.note.step(2)
        try:
            return resolve(jobs.note.using(delay=10).step(1))
        except StepFailed:
            return 0

    jobs.broken.update([1, 2])
    with Harness(app) as harness:
        handle = flow.enqueue()
        harness.advance(60)
        jobs.broken.clear()
        handle.redrive()
        harness.advance(60)
        assert handle.result() == 0
    assert jobs.ran == [2, 1, 2]


@in_memory
@pytest.mark.parametrize(("error", "runs"), [(ValueError, 2), (Abort, 1)])
def test_an_error_after_a_resolve_meets_the_runs_retry(app, jobs, error, runs):
    @app.workflow(retry=Retry(attempts=2, delay=0))
    def flow() -> None:
        raise error(f"got {resolve(jobs.note.step(1))}")

    status = flow.execute()
    assert (status.error.message, len(jobs.ran)) == ("got 1", runs)
    assert "raise error" in status.error.traceback


@in_memory
def test_it_is_not_called_again_after_an_early_end_a_cancel_or_a_timeout(app, jobs):
    calls = []

    @app.workflow(timeout=60)
    def flow(ends: bool) -> int:
        calls.append(ends)
        jobs.note.using(ends_run=True, when=ends).step(7)
        resolve(timer(3600))
        return 0

    with Harness(app) as harness:
        ended, cancelled, late = flow.enqueue(True), flow.enqueue(False), flow.enqueue(False)
        harness.run_until_idle()
        cancelled.cancel()
        harness.advance(7200)
        assert ended.result() == 7
        raised(JobCancelled, cancelled.result)
        raised(JobTimeout, late.result)
    assert len(calls) == 3


@in_memory
def test_a_snooze_after_a_resolve_calls_it_again_later(app, jobs):
    tries = count()

    @app.workflow
    def flow() -> int:
        n = resolve(jobs.note.step(1))
        if not next(tries):
            raise Snooze(60)
        return n

    with Harness(app) as harness:
        handle = flow.enqueue()
        harness.advance(59)
        assert "snoozed" in handle.why()
        harness.advance(1)
        assert (handle.result(), jobs.ran) == (1, [1])


CHANGES = {
    "argument": "the step note was given 1 as n, and is now given 5",
    "job": r"the step note was \S+note, and is now \S+maybe",
    "left out": "the step note#2 is left out",
    "raises": r"raises before the step note#2 \(ZeroDivisionError",
    "raises later": "raises before a resolve that it had reached",
    "resolve": "a resolve has been added before",
}


@pytest.fixture
def changing(app, jobs):
    code = {"change": None}

    @app.workflow
    def flow() -> int:
        change = code["change"] if jobs.ran else None
        job = jobs.maybe if change == "job" else jobs.note
        first = job.using(name="note", retry=3 if change else 1).step(
            5 if change == "argument" else 1
        )
        if change == "resolve":
            resolve(first)
        if change == "raises":
            raise ZeroDivisionError
        if change != "left out":
            jobs.note.using(undo=jobs.maybe).step(2)
        if change == "raises later":
            raise ZeroDivisionError
        if change == "new step":
            jobs.maybe.step(None)
        return jobs.note.using(name="last").step(resolve(first) + 2)

    return flow, code


@in_memory
@pytest.mark.parametrize("change", CHANGES)
def test_a_run_whose_function_has_changed_is_held_until_it_agrees(app, jobs, changing, change):
    flow, code = changing
    code["change"] = change
    with Harness(app) as harness:
        events = []
        app.subscribe(events.append, "error")
        handle = flow.enqueue()
        harness.advance(600)
        assert (handle.status().state, sorted(jobs.ran)) == ("waiting", [1, 2])
        assert raised(TimeoutError, handle.result, 0).match(rf"is held.*{CHANGES[change]}")
        [event] = events
        assert event.type == "workflow.held"
        assert event.data["line"].startswith(f"{__file__}:")
        assert event.data["line"] in handle.why()
        code["change"] = "new step"
        harness.advance(30)
        assert handle.result() == 3
        assert not any(name.startswith("undo") for name in states(handle))


def test_a_held_run_can_be_restarted_or_cancelled(app, jobs, changing):
    flow, code = changing

    @app.workflow
    def outer() -> int:
        return flow.step()

    code["change"] = "argument"
    with app.worker():
        for workflow in (flow, outer):
            jobs.ran.clear()
            handle = workflow.enqueue()
            eventually(lambda: "is held" in handle.why())  # noqa: B023
            handle.redrive(restart=True)
            assert handle.result(30) == 7
        jobs.ran.clear()
        handle = flow.enqueue()
        eventually(lambda: "is held" in handle.why())
        assert handle.cancel()
        raised(JobCancelled, handle.result, 30)
    assert states(handle)["undo:note#2"] == "succeeded"


@in_memory
def test_run_refuses_to_wait_for_a_held_run_and_shows_no_secret(app):
    numbers = count()

    @app.job
    def log_in(password: SecretStr) -> None: ...

    @app.workflow
    def flow() -> None:
        resolve(log_in.step(SecretStr(f"hunter{next(numbers)}")))

    with pytest.raises(UsageError, match=r"is held.*as password") as refusal:
        flow.run()
    assert "hunter" not in str(refusal.value)
    refusal.match("a different one that looks the same")


@in_memory
def test_a_held_run_shows_where_long_values_differ(app):
    days = iter(["Monday", "Tuesday"])

    @app.job
    def ask(prompt: str) -> None: ...

    @app.workflow
    def flow() -> None:
        resolve(ask.step(f"{'Be brief. ' * 50}It is {next(days, 'Tuesday')}.{' Thanks.' * 50}"))

    raised(UsageError, flow.run).match("It is Monday.*as prompt.*It is Tuesday")


@in_memory
def test_the_same_values_written_another_way_do_not_hold_a_run(app):
    calls = count()

    @app.job
    def size(numbers: set[int], extra: int = 1) -> int:
        return len(numbers) + extra

    @app.workflow
    def flow() -> int:
        if next(calls):
            return resolve(size.step({8, 0}, extra=1))
        return resolve(size.step({0, 8}))

    assert list({0, 8}) != list({8, 0})
    assert flow.run() == 3


@in_memory
def test_a_result_that_no_longer_fits_holds_the_run(app):
    @app.job
    def make() -> int:
        return 1

    @app.workflow
    def flow() -> None:
        resolve([make.step(), timer(60)])

    with Harness(app) as harness:
        handle = flow.enqueue()
        harness.run_until_idle()
        vars(make._spec.signature)["result"] = flow._spec.signature.result
        harness.advance(60)
        assert "the stored result of step make no longer fits" in handle.why()


@in_memory
def test_misuse_is_refused(app, jobs, monkeypatch):
    raised(UsageError, resolve, 1).match(r"resolve\(\) only works inside an @app.workflow")
    raised(UsageError, timer, 1).match(r"timer\(\) only works inside")
    monkeypatch.setattr(resolving, "MAX_RESOLVES", 3)

    @app.workflow(retry=3)
    def flow(misuse: str) -> None:
        while misuse == "loop":
            with pytest.raises(StepFailed):
                resolve(jobs.note.step(1))
        if misuse == "model":
            resolve(Pair.model_construct(left=jobs.note.step(2)))
        if misuse == "generator":
            resolve(jobs.note.step(n) for n in range(2))
        if misuse == "view":
            resolve({"a": jobs.note.step(2)}.values())
        timer(**{"neither": {}, "naive": {"until": datetime(2030, 1, 1)}}[misuse])

    jobs.broken.add(1)
    raised(JobFailed, flow.run, "loop").match("3 times.*nested workflow")
    raised(JobFailed, flow.run, "model").match(r"build\(Pair")
    raised(JobFailed, flow.run, "generator").match(r"this generator; give it as list\(")
    raised(JobFailed, flow.run, "view").match(r"this dict_values; give it as list\(")
    raised(JobFailed, flow.run, "neither").match("either a duration or until")
    raised(JobFailed, flow.run, "naive").match("until")
    assert jobs.ran == [1, 1, 1]
    with pytest.raises(UsageError, match="fail_fast"):
        app.job(fail_fast=True)(lambda: None)


@in_memory
def test_a_graph_ends_at_the_first_resolve(app, jobs):
    @app.workflow
    def flow() -> int:
        return jobs.note.step(resolve(jobs.note.using(undo=jobs.maybe).step(1)))

    graph = flow.graph()
    assert [node.lines for node in graph.nodes] == [
        ["note", "undo: maybe"], ["resolve", "the rest is unknown"],
    ]  # fmt: skip
    assert (graph.complete, "n0 --> n1" in graph.to_mermaid()) == (False, True)


@in_memory
def test_timers_wait_for_constants_and_for_results(app, jobs):
    start = datetime(2030, 1, 1, tzinfo=UTC)

    @app.job(queue="elsewhere")
    def due() -> datetime:
        return start + timedelta(hours=3)

    @app.workflow
    def flow() -> None:
        first = timer(timedelta(hours=1))
        timer(jobs.note.step(3600), after=[first], name="second")
        timer(until=due.step(), name="third")
        resolve(timer(until=start + timedelta(hours=4), name="fourth"))

    with Harness(app, start=start) as harness:
        handle = flow.enqueue()
        harness.run_until_idle()
        assert "is a timer, which ends at 2030-01-01 01:00:00" in handle.why()
        harness.advance(timedelta(days=1))
        steps = handle.status().steps
        hours = [steps[name].finished_at.hour for name in ("timer", "second", "third", "fourth")]
        assert (handle.result(), hours) == (None, [1, 2, 3, 4])


def test_items_of_an_each_resolve_with_their_shared_arguments(app, jobs):
    @app.workflow
    def inner(n: int, more: int) -> int:
        return resolve(jobs.note.step(n)) + more

    @app.workflow
    def flow() -> list[int]:
        return each(inner, [1, 2], more=10)

    with app.worker():
        assert flow.enqueue().result(30) == [11, 12]
