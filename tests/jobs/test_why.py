"""Each reason that `why` gives, in a situation made for real."""

import threading

import pytest

from tests.support.chores import marks
from tests.support.processes import QUOTE
from tests.support.waiting import eventually
from treadle import Concurrency, Retry, Snooze, Throttle, current, each


@pytest.fixture
def hold(app):
    def hold(key: str = "") -> None:
        eventually(lambda: current().cancelled)

    return lambda **options: app.job(hold, **options)


def running(handle):
    eventually(lambda: handle.status().state == "running")
    return handle


def test_due_later_and_the_endings(app, hold):
    handle = hold(name="job").using(delay=7200).enqueue()
    assert "is due at 20" in handle.why()
    assert "(in 2 h)" in handle.why()
    handle.cancel()
    advice = f"Try: treadle jobs redrive {handle.id} {app.store.address}"
    assert handle.why() == f"job was cancelled (cancelled on request). {advice}"


def test_waiting_to_retry_snoozed_failed_expired_and_succeeded(app):
    @app.job
    def job(how: str) -> None:
        if how != "well":
            raise Snooze(600) if how == "snooze" else OSError("disk \x1b full")

    reasons = {
        r"waiting to retry at": job.using(retry=Retry(delay=600)).enqueue("badly"),
        r"snoozed itself": job.enqueue("snooze"),
        r"failed: OSError: disk \x1b full. Try: treadle jobs redrive": job.enqueue("badly"),
        r"expired": job.using(expires_in=0.001, queue="unserved").enqueue("well"),
        r"succeeded": job.enqueue("well"),
    }
    with app.worker(queues="default"):
        for reason, handle in reasons.items():
            eventually(lambda reason=reason, handle=handle: reason in handle.why())
    assert "after OSError" in next(iter(reasons.values())).why()


def test_nobody_will_take_it(app, hold, chores):
    handle = hold(queue="slow lane").enqueue()
    assert "no live worker serves the queue 'slow lane'" in handle.why()
    with app.worker(queues="other"):
        assert f"Try: treadle worker TARGET --queue {QUOTE}slow lane{QUOTE}" in handle.why()
    with chores.app.worker():
        assert "no live worker knows the job" in handle.why()
    app.queue("slow lane").pause()
    assert f"which is paused. Try: treadle queues resume {QUOTE}slow lane{QUOTE}" in handle.why()
    with app.worker() as worker:
        worker.pause()
        app.queue("slow lane").resume()
        eventually(lambda: "every worker that could run it is paused" in handle.why())


def test_limits(app, hold):
    keyed = hold(name="sync", concurrency=Concurrency(1, by="key"))
    throttled = hold(name="call", throttle=Throttle(1, per=3600))
    with app.worker(grace=0) as worker:
        holder = running(keyed.enqueue("acme"))
        assert f"has been running on worker {worker.id}" in holder.why()
        assert (
            f'concurrency:sync:"acme", whose limit of 1 is full: it is held by {holder.id}'
            in keyed.enqueue("acme").why()
        )
        running(throttled.enqueue())
        assert "is throttled by throttle:call; the next start is at" in throttled.enqueue().why()


def test_all_slots_busy_and_a_queue_at_its_concurrency(app, hold):
    job = hold()
    with app.worker(concurrency=2, grace=0):
        _, second, *_, last = [job.enqueue() for _ in range(6)]
        running(second)
        assert "with 3 ahead of it; all 2 worker slots are busy" in last.why()
        app.queue().set_concurrency(2)
        assert "is at its concurrency of 2" in last.why()


def test_a_run_names_the_step_that_holds_it_up(app, hold):
    job = hold(name="job")

    @app.workflow
    def inner() -> None:
        each(job.using(queue="gpu", name="train"), ["a", "b"])

    @app.workflow
    def outer() -> None:
        job.using(name="last", after=[job.step(), inner.step()]).step()
        job.using(name="never", when=False).step()

    handle = outer.enqueue()
    with app.worker(queues=["default", "gpu"], grace=0):
        eventually(
            lambda: handle.why().startswith("The run is waiting on 3 steps: hold, inner, last.")
        )
        eventually(lambda: len(app.jobs.list(state="running", name="job")) == 3)
    with app.worker(queues="default", grace=0):
        running(app.jobs.get(handle.status().steps["hold"].id))
        assert "Step inner/train[0] is queued, but no live worker serves" in handle.why()
        steps = handle.status().steps
        assert "waiting on these steps: hold, inner" in app.jobs.get(steps["last"].id).why()
        assert "was skipped" in app.jobs.get(steps["never"].id).why()


def test_cancelled_code_that_has_not_stopped(app):
    release = threading.Event()
    job = app.job(lambda: release.wait(30), name="stubborn")
    with app.worker():
        handle = running(job.enqueue())
        handle.cancel()
        assert "its slots" in handle.why()
        assert "redrive" not in handle.why()
        handle.redrive()
        assert "waiting for code that was cancelled to stop" in handle.why()
        release.set()


def test_a_job_that_waits_to_enter_a_block(app):
    @app.job
    def export() -> None:
        with current().limit("Müller GmbH", 1):
            current().progress(1)
            eventually(lambda: current().cancelled)

    with app.worker(grace=0):
        holder = export.enqueue()
        eventually(lambda: holder.status().progress)
        waiter = export.enqueue()
        reason = f"waits in current().limit('Müller GmbH'), which is held by {holder.id}"
        eventually(lambda: reason in waiter.why())
        holder.cancel()
        eventually(lambda: "has been running" in waiter.why() and waiter.status().progress)


@pytest.mark.stores("sqlite")
def test_a_failed_step_advises_a_redrive_only_where_one_would_run_it(app, hold):
    bad, slow = app.job(lambda: 1 / 0, name="bad"), hold(name="slow")

    @app.workflow
    def flow() -> None:
        bad.using(name="extra", optional=True).step()
        bad.using(name="needed").step()
        slow.using(name="slow").step()

    def why(step):
        return app.jobs.get(run.status().steps[step].id).why()

    with app.worker(grace=0):
        run = flow.enqueue()
        eventually(lambda: run.status().steps.counts()["failed"] == 2)
        assert f"Try: treadle why {run.id}" in why("needed")
        run.cancel()
    assert f"Try: treadle jobs redrive {run.id}" in why("needed")
    assert "It is optional" in why("extra")
    assert "Try: treadle jobs show" in why("extra")


def test_its_worker_has_died(chores, processes, tmp_path):
    handle, worker = chores.hold.enqueue(tmp_path), processes.worker(lease=1)
    eventually(lambda: marks(tmp_path / "started"), 60)
    worker.kill()
    eventually(lambda: "which has died" in handle.why())


def test_schedules(app, hold, chores):
    job = hold(name="job")
    app.schedule("* * * * * *", job.bind(), overlap="skip")
    app.schedules.create("@yearly", job.bind(), name="yearly")
    assert "no live worker to fire it" in app.schedules.why("job").text
    with app.worker(grace=0):
        assert "next fires at" in app.schedules.why("yearly").text
        eventually(lambda: "one of its jobs is unfinished" in app.schedules.why("job").text)
    with chores.app.worker():
        eventually(lambda: "no live worker's code declares it" in app.schedules.why("job").text)
    app.schedules.pause("job")
    assert app.schedules.why("job").command.startswith("treadle schedules resume job --url")


@pytest.mark.stores("sqlite")
def test_a_schedule_that_was_deleted_from_the_code_promises_no_tick(app, hold, chores):
    app.schedule("@yearly", hold(name="job").bind())
    with app.worker():
        with chores.app.worker():
            pass
        assert "next fires at" in app.schedules.why("job").text
    with chores.app.worker():
        why = chores.app.schedules.why("job")
    assert why.stuck
    assert "is fired by nobody" in why.text
