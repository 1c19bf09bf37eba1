"""Checkpoints, output and `stopping`, wherever a job runs and however it is interrupted."""

import os
from itertools import islice

import pytest

from tests.running import lengthy
from tests.stores.kit import Worker
from tests.support.processes import KILLED
from tests.support.waiting import eventually
from treadle import JobCancelled, WorkerLost
from treadle.model.states import MAX_CRASHES, SUSPECT_FROM
from treadle.runtime.checkpoints import checkpoints_of
from treadle.runtime.running import RunningJob
from treadle.testing import Harness

TARGET = "tests.running.lengthy"
PLACES = [lengthy.on_thread, lengthy.on_loop, lengthy.in_child]
THREE_STARTS = [
    ("after []", 1), ("after [1]", 2), ("after [1, 2]", 3), *((n, 3) for n in range(2000))
]  # fmt: skip


@pytest.fixture
def app(url, namespace):
    lengthy.app.connect(url, namespace)
    yield lengthy.app
    lengthy.app.close()


def told(handle):
    return [(output.value, output.execution) for output in handle.stream(timeout=60)]


def test_they_outlive_a_snooze_and_a_retry_on_every_executor(app):
    handles = [job.enqueue() for job in PLACES]
    with app.worker():
        for handle in handles:
            assert told(handle) == THREE_STARTS
            assert handle.result() == [1, 2, 3]


@pytest.mark.stores("memory")
def test_they_work_under_a_harness_and_in_run(app):
    with Harness(app) as harness:
        handles = [job.enqueue() for job in PLACES]
        harness.advance(1)
        assert [told(handle) for handle in handles] == [THREE_STARTS] * 3
    assert [job.run() for job in PLACES] == [[1, 2, 3]] * 3


@pytest.mark.parametrize("timeout", [None, 300], ids=["on a thread", "in a child"])
@pytest.mark.stores("sqlite")
def test_a_job_hears_that_its_worker_is_stopping_and_another_takes_it_up(app, processes, timeout):
    handle = lengthy.until_stopping.using(timeout=timeout).enqueue()
    leaving = processes.worker("--grace", 100, target=TARGET, lease=60)
    assert next(handle.stream(timeout=60)).value is False
    leaving.terminate()
    assert leaving.wait(60) == 0
    with app.worker():
        assert handle.result(60) == "cancelled: False, attempt 1, execution 2"


@pytest.mark.stores("sqlite")
def test_a_coroutine_can_checkpoint_while_it_is_handed_back(app, monkeypatch):
    monkeypatch.setattr("treadle.worker.claim_loop.UNWIND_TIMEOUT", 60)
    handle = lengthy.saves_when_handed_back.enqueue()
    with app.worker(grace=0):
        next(handle.stream(timeout=60))
    with app.worker():
        assert handle.result(60) == "unwinding"


@pytest.mark.stores("sqlite")
def test_nothing_is_lost_with_a_child_that_dies(app):
    with app.worker():
        handle = lengthy.dies_twice.enqueue()
        assert told(handle) == [(n, execution) for execution in (1, 2, 3) for n in range(300)]
        assert handle.result() == 1


@pytest.mark.stores("sqlite")
def test_nothing_is_lost_with_a_child_that_is_killed(app, tmp_path):
    with app.worker() as worker:
        handle = lengthy.emits_until_killed.enqueue(tmp_path)
        list(islice(handle.stream(timeout=60), 100))
        handle.cancel()
        eventually(lambda: not app.store.get([handle.id])[0].claimed)
        worker.wait_idle(60)
    stored = []
    with pytest.raises(JobCancelled):
        stored.extend(handle.stream())
    assert len(stored) - (tmp_path / "emitted").stat().st_size in (0, 1)


def test_what_was_emitted_before_a_checkpoint_survives_the_workers_death(app, processes):
    handle = lengthy.kills_its_worker.enqueue()
    assert processes.worker(target=TARGET, lease=60).wait(60) == KILLED
    [dead] = app.store.workers()
    app.store.retire(dead.id, crashed=True)
    with app.worker():
        assert told(handle) == [(n, 1 + n // 300) for n in range(600)]


def test_an_attempt_that_has_lost_its_claim_stores_nothing(app, tmp_path):
    handle = lengthy.outlives_its_claim.enqueue(tmp_path)
    with app.worker() as first:
        eventually((tmp_path / "started").exists)
        first.pause()
        app.store.retire(first.id, crashed=True)
        with app.worker():
            assert told(handle) == [("second", 2)]
    assert handle.result() == "in time"
    assert "has lost its claim" in (tmp_path / "refused").read_text()


@pytest.mark.stores("sqlite")
def test_they_work_for_a_suspect_in_a_shared_child(app):
    handle = lengthy.suspect.enqueue()
    for _ in range(2):
        Worker(app.store, names=[lengthy.suspect.name]).take(handle.id)
        app.store.retire("w", crashed=True)
    with app.worker(grace=100):
        assert next(handle.stream(timeout=60)).value != os.getpid()
    with app.worker():
        assert handle.result(60) == [3, 4]


@pytest.mark.stores("sqlite")
def test_only_a_job_whose_checkpoint_stands_still_is_lost(app):
    with app.worker():
        moving = lengthy.dies_after_each_page.enqueue(MAX_CRASHES)
        stuck = lengthy.dies_in_the_same_place.enqueue()
        assert moving.result(100) == MAX_CRASHES + 1
        with pytest.raises(WorkerLost):
            stuck.result(100)


@pytest.mark.stores("sqlite")
def test_a_suspect_that_makes_progress_stays_one_but_is_no_nearer_to_being_lost(app):
    handle = lengthy.until_stopping.enqueue()
    for _ in range(5):
        Worker(app.store, names=[lengthy.until_stopping.name]).take(handle.id)
        app.store.retire("w", crashed=True)
    claim = Worker(app.store, names=[lengthy.until_stopping.name]).take(handle.id)
    assert claim.suspicion == 5
    checkpoints_of(RunningJob(claim, app.store)).write("1").block("checkpoint")
    assert app.store.get([handle.id])[0].suspicion == SUSPECT_FROM
