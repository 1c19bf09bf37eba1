"""Another process commits between a run's claim and its reads, or between two of those."""

import pytest

from tests.support.errors import raised
from tests.support.waiting import eventually
from treadle import JobCancelled, StepFailed, resolve, timer
from treadle.workflows import inputs, results

DAY = 86_400


@pytest.fixture
def end_after_a_read(app, jobs, monkeypatch):
    """Wakes a run, as its timeout may. Its step that waits for `go` ends once it has been read."""
    endings = app.store.endings

    def read_and_end(ids, *more):
        found = endings(ids, *more)
        for step in (x for x in found if x.kind == "job" and x.state == "running"):
            jobs.go.set()
            eventually(lambda step=step: endings([step.id])[0].state != "running")
        return found

    def wake(run):
        monkeypatch.setattr(app.store, "endings", read_and_end)
        app.store.wake([run.id])

    return wake


@pytest.mark.parametrize("slow", ["step", "undo"])
def test_a_stopped_run_overlooks_nothing_that_has_just_ended(app, jobs, end_after_a_read, slow):
    @app.job
    def quick() -> None:
        jobs.ran.append("quick")

    step, undo = (jobs.hold, quick) if slow == "step" else (quick, jobs.hold)

    @app.workflow
    def flow() -> None:
        timer(DAY, after=[step.using(undo=undo).step()])

    with app.worker():
        handle = flow.enqueue()
        eventually(lambda: jobs.ran)
        handle.cancel()
        eventually(lambda: "hold" in jobs.ran)
        end_after_a_read(handle)
        raised(JobCancelled, handle.result, 30)
    assert jobs.ran == (["hold", "quick"] if slow == "step" else ["quick", "hold"])


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("few", [0, 32], ids=["read alone", "read with other claims"])
def test_a_failure_between_two_pages_is_what_resolve_raises(
    app, jobs, end_after_a_read, monkeypatch, few
):
    @app.job
    def fail() -> int:
        jobs.ran.append("fail")
        eventually(jobs.go.is_set)
        raise KeyError("the cause")

    @app.workflow
    def flow() -> str:
        try:
            return str(resolve(jobs.note.step(fail.step())))
        except StepFailed as failure:
            return str(failure)

    monkeypatch.setattr(results, "_PAGE", 1)
    monkeypatch.setattr(inputs, "_FEW", few)
    with app.worker():
        handle = flow.enqueue()
        eventually(lambda: jobs.ran)
        end_after_a_read(handle)
        assert "the cause" in handle.result(30)


def test_a_nested_run_is_not_called_with_steps_that_were_just_skipped(app, jobs, monkeypatch):
    @app.workflow
    def inner() -> int:
        return resolve(jobs.note.using(delay=DAY).step(jobs.note.step(1))) + 1

    @app.workflow
    def flow() -> int:
        inner.step()
        return jobs.hold.using(ends_run=True).step()

    endings = app.store.endings

    def end_and_read(ids, *more):
        if later.id in ids:
            jobs.go.set()
            eventually(lambda: endings([later.id])[0].state == "skipped")
        return endings(ids, *more)

    with app.worker():
        handle = flow.enqueue()
        eventually(lambda: len(jobs.ran) == 2)
        nested = handle.status().steps["inner"]
        later = nested.steps["note#2"]
        eventually(lambda: endings([later.id])[0].state == "scheduled")
        monkeypatch.setattr(app.store, "endings", end_and_read)
        app.store.wake([nested.id])
        assert handle.result(30) == 0


@pytest.mark.stores("sqlite")
def test_a_held_run_that_fails_just_before_its_restart_is_restarted(app, jobs, monkeypatch):
    argument = 1

    @app.workflow
    def flow() -> int:
        jobs.note.step(argument)
        resolve(jobs.hold.step())
        if jobs.broken:
            raise KeyError("broken")
        return 7

    cancel = app.store.cancel

    def fail_and_cancel(*request):
        nonlocal argument
        jobs.broken.add("the function")
        argument = 1
        app.store.wake([handle.id])
        eventually(lambda: handle.status().state == "failed")
        jobs.broken.clear()
        return cancel(*request)

    with app.worker():
        handle = flow.enqueue()
        eventually(lambda: len(jobs.ran) == 2)
        argument = 2
        jobs.go.set()
        eventually(lambda: "is held" in handle.why())
        monkeypatch.setattr(app.store, "cancel", fail_and_cancel)
        handle.redrive(restart=True)
        assert handle.result(30) == 7
