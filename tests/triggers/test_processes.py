"""Triggers and callbacks with real workers that race, die and differ."""

import os

import pytest

from tests.support.chores import marks
from tests.support.processes import KILLED
from tests.support.waiting import eventually
from tests.triggers import paging


@pytest.fixture
def start(processes, url, namespace, tmp_path):
    paging.app.connect(url, namespace)
    processes.environment["FOLDER"] = str(tmp_path)

    def start(*arguments, newer=""):
        processes.environment["NEWER"] = newer
        return processes.worker(*arguments, target="tests.triggers.paging")

    yield start
    paging.app.close()


def results(name):
    return sorted(job.result for job in paging.app.jobs.list("succeeded", name, limit=10_000))


def test_racing_workers_that_differ_and_die_start_each_trigger_once(start):
    app = paging.app
    workers = [start(), start(newer="yes"), start(newer="yes")]
    eventually(lambda: len(app.workers()) == 3 and "audit" in str(app.triggers.list()), 60)
    ids = []
    for victim in workers[1], workers[2], None:
        ids += [paging.fail.enqueue(n).id for n in range(100)]
        if victim:
            victim.kill()
    eventually(lambda: len(results("page")) >= 300, 60)
    assert start("--burst", newer="yes").wait(60) == 0
    assert results("page") == results("audit") == sorted(ids)
    assert len(app.jobs.list(name=["page", "audit"], limit=10_000)) == 600


@pytest.mark.stores("sqlite")
def test_a_crash_repeats_a_callback_and_does_not_lose_it(start, tmp_path):
    handle = paging.unlucky.enqueue()
    assert start().wait(60) == KILLED
    assert start("--burst").wait(60) == 0
    assert marks(tmp_path / "called") == [[handle.id, "7"]] * 2
    assert handle.status().attempts == 1


@pytest.mark.stores("sqlite")
def test_a_lost_worker_reaches_on_fail_and_a_trigger_in_a_child(start, tmp_path):
    paging.die.enqueue()
    worker = start("--burst")
    assert worker.wait(100) == 0
    assert marks(tmp_path / "lost") == [["WorkerLost"]]
    [[error, pid]] = marks(tmp_path / "child")
    assert error == "WorkerLost"
    assert int(pid) not in (worker.pid, os.getpid())


@pytest.mark.stores("sqlite")
def test_treadle_run_calls_back_and_leaves_other_jobs_alone(start, processes, tmp_path):
    other = paging.succeed.enqueue(1)
    assert processes.treadle("run", "tests.triggers.paging:succeed", "--n", 2).wait(60) == 0
    assert marks(tmp_path / "called") == [["2"]]
    assert other.status().state == "queued"
