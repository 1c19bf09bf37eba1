"""Runs that fail, time out, are cancelled, lose their workers and are taken up again."""

import asyncio

import pytest

from tests.support.chores import marks
from tests.support.processes import KILLED
from tests.support.waiting import eventually
from treadle import (
    App,
    Concurrency,
    JobCancelled,
    JobTimeout,
    Retry,
    StepFailed,
    UsageError,
    each,
)
from treadle.testing import Harness


def states(handle):
    return {name: step.state for name, step in handle.status().steps.items()}


@pytest.fixture
def pipeline(app, jobs):
    @app.workflow
    def inner() -> list[int]:
        return each(jobs.note.using(name="parse"), [10, 11, 12])

    @app.workflow
    def outer() -> int:
        jobs.note.using(name="side").step(1)
        jobs.note.using(name="extra", optional=True).step(2)
        return jobs.note.using(name="last").step(jobs.total.step(inner.step()))

    jobs.broken.update({2, 11})
    return outer


def test_a_redrive_runs_only_what_failed_and_what_follows(app, jobs, pipeline):
    handle = pipeline.enqueue()
    with app.worker():
        with pytest.raises(StepFailed, match=r"inner/parse\[1\]") as raised:
            handle.result(30)
        assert (raised.value.path, raised.value.error.type) == ("inner/parse[1]", "KeyError")
        assert states(handle) == {
            "side": "succeeded", "extra": "failed", "inner": "failed", "total": "cancelled",
            "last": "cancelled",
        }  # fmt: skip
        last = handle.status().steps["last"]
        assert last.reason == "upstream failed"
        with pytest.raises(UsageError, match=f"redrive its run, {handle.id}"):
            app.jobs.get(last.id).redrive()

        jobs.broken.clear()
        jobs.ran.clear()
        handle.redrive()
        assert handle.result(30) == 33
    assert (jobs.ran, states(handle)["extra"]) == ([11, 33], "failed")


def test_a_restart_lays_the_run_out_anew(app, jobs, pipeline):
    handle = pipeline.enqueue()
    with app.worker() as worker:
        worker.wait_idle(30)
        jobs.broken.clear()
        jobs.ran.clear()
        handle.redrive(restart=True)
        assert handle.result(30) == 33
    assert sorted(jobs.ran) == [1, 2, 10, 11, 12, 33]
    eventually(lambda: app.store.trim() == 0 and app.queue().stats()["failed"] == 0)


@pytest.mark.parametrize(
    ("on", "attempts"),
    [(LookupError, 3), (OSError, 1), (lambda error: isinstance(error, KeyError), 3)],
)
def test_a_runs_retry_matches_the_innermost_error(app, jobs, on, attempts):
    jobs.broken.add(1)

    @app.workflow
    def inner() -> int:
        return jobs.note.using(retry=Retry(attempts=2, delay=0)).step(1)

    @app.workflow(retry=Retry(attempts=3, delay=0, on=on))
    def outer() -> int:
        return inner.step()

    handle = outer.enqueue()
    with app.worker(), pytest.raises(StepFailed):
        handle.result(30)
    assert (handle.status().attempts, len(jobs.ran)) == (attempts, attempts * 2)


@pytest.mark.parametrize("ending", ["JobTimeout", "JobExpired", "JobCancelled"])
def test_a_run_ends_however_its_step_does(app, jobs, ending):
    @app.job
    async def hang() -> int:
        await asyncio.Event().wait()

    options = {
        "JobTimeout": {"timeout": 0.01},
        "JobExpired": {"expires_in": 0.01, "queue": "unserved"},
        "JobCancelled": {},
    }

    @app.workflow
    def flow() -> int:
        return jobs.note.step(hang.using(**options[ending]).step())

    handle = flow.enqueue()
    with app.worker(queues=["default"]):
        if ending == "JobCancelled":
            app.jobs.get(eventually(lambda: handle.status().steps.get("hang")).id).cancel()
        with pytest.raises(StepFailed) as raised:
            handle.result(30)
    assert (raised.value.path, raised.value.error.type, jobs.ran) == ("hang", ending, [])


@pytest.mark.stores("sqlite")
def test_a_run_ends_when_its_step_keeps_crashing(chores, tmp_path):
    with chores.app.worker(), pytest.raises(StepFailed, match="WorkerLost"):
        chores.poisoned_run.enqueue(tmp_path).result(100)


@pytest.mark.parametrize("failure", [JobTimeout, JobCancelled])
def test_timing_out_or_cancelling_a_run_cancels_its_steps(app, jobs, failure):
    @app.workflow
    def inner() -> int:
        return jobs.note.step(jobs.hold.step())

    @app.workflow
    def outer() -> int:
        return inner.step()

    handle = outer.using(timeout=1.5 if failure is JobTimeout else None).enqueue()
    with app.worker():
        eventually(lambda: jobs.ran)
        if failure is JobCancelled:
            handle.cancel()
        with pytest.raises(failure):
            handle.result(30)
        steps = handle.status().steps["inner"].steps
        assert [step.state for step in steps.values()] == ["cancelled"] * 2
        jobs.go.set()
        handle.redrive()
        assert handle.result(30) == 0


def test_a_waiting_run_keeps_its_concurrency_slot_and_its_key(app, jobs):
    @app.workflow(concurrency=1)
    def flow() -> int:
        return jobs.hold.step()

    first, second = flow.using(idempotency_key="k").enqueue(), flow.enqueue()
    with app.worker():
        eventually(lambda: jobs.ran)
        jobs.note.enqueue(1).result(30)
        assert (first.status().state, second.status().state) == ("waiting", "queued")
        assert flow.using(idempotency_key="k").enqueue() == first
        jobs.go.set()
        assert second.result(30) == 0


def test_a_limit_shared_with_its_own_run_fails_the_step(app):
    limit = Concurrency(1, name="db")

    @app.job(concurrency=limit)
    def write() -> None: ...

    @app.workflow
    def inner() -> None:
        write.step()

    @app.workflow(concurrency=limit)
    def outer() -> None:
        inner.step()

    with app.worker(), pytest.raises(StepFailed, match=r"inner/write.*different names"):
        outer.enqueue().result(30)


def test_a_run_keeps_its_graph_when_the_code_changes(app, jobs, url, namespace):
    @app.job(name="gone")
    def gone(n: int) -> int:
        return n + 1

    @app.workflow(name="flow")
    def flow() -> int:
        return gone.using(queue="later").step(jobs.note.step(1))

    handle = flow.enqueue()
    with app.worker(queues="default") as worker:
        worker.wait_idle(30)

    with App(url, namespace) as newer:
        newer.workflow(lambda: -1, name="flow")
        with newer.worker():
            assert "no live worker knows the job 'gone'" in handle.why()
        newer.job(lambda n: n + 100, name="gone")
        with newer.worker():
            assert handle.result(30) == 101


def test_steps_outlast_the_retention_while_their_run_does(app, jobs):
    @app.workflow
    def flow() -> int:
        return jobs.total.step([jobs.note.step(1), jobs.hold.step()])

    handle = flow.enqueue()
    with app.worker():
        eventually(lambda: states(handle).get("note") == "succeeded")
        assert app.jobs.cleanup(older_than=0) == 0
        jobs.go.set()
        assert handle.result(30) == 1
    assert app.jobs.cleanup(older_than=0) == 1
    eventually(lambda: app.store.trim() == 0 and not app.jobs.list().items)


def test_a_join_runs_once_after_branches_on_several_workers(chores, processes, tmp_path):
    for _ in range(3):
        processes.worker("--concurrency", 3, lease=60)
    eventually(lambda: len(chores.app.workers()) == 3, 60)
    assert chores.fan.enqueue(tmp_path, 200).result(60) == sum(range(200))
    assert marks(tmp_path / "joined") == [["200"]]


def test_a_worker_that_dies_in_layout_leaves_no_half_graph(chores, processes, tmp_path):
    handle = chores.fragile_layout.enqueue(tmp_path)
    assert processes.worker(lease=1).wait(60) == KILLED
    assert len(chores.app.jobs.list().items) == 1
    with chores.app.worker():
        assert handle.result(60) == sum(range(20))
    assert marks(tmp_path / "joined") == [["20"]]


def test_values_too_large_together_fail_the_run(memory_app, monkeypatch):
    monkeypatch.setattr("treadle.workflows.planning.MAX_WRITE", 2**20)

    @memory_app.job
    def quotes(text: str) -> None: ...

    @memory_app.job
    def texts() -> list[str]:
        return ['"' * 100_000] * 4

    @memory_app.workflow
    def flow() -> None:
        each(quotes, texts.step())

    with pytest.raises(StepFailed, match=r"together: .* over the limit of 1 MiB"):
        flow.run()


@pytest.mark.stores("memory")
@pytest.mark.parametrize("late_read", range(4))
def test_a_read_from_a_lagging_replica_gives_no_wrong_result(app, jobs, monkeypatch, late_read):
    @app.workflow
    def flow() -> int:
        return jobs.total.step(each(jobs.note, [1, 2]))

    with Harness(app) as harness:
        reads, endings = [], app.store.endings

        def lagging(ids, *more):
            found = endings(ids, *more)
            reads.extend(found[:1])
            if len(reads) != late_read + 1:
                return found
            return [step._replace(state="running", result=None, result_size=0) for step in found]

        monkeypatch.setattr(app.store, "endings", lagging)
        handle = flow.enqueue()
        harness.run_until_idle()
        monkeypatch.undo()
        assert (handle.result(), jobs.ran.count(1)) == (3, 1)
