"""The process executor."""

import inspect
import os
from contextlib import suppress

import pytest

from tests.support.chores import marks
from tests.support.processes import is_alive, kill
from tests.support.waiting import eventually
from treadle import JobCancelled, JobFailed, JobTimeout, UsageError, WorkerLost

pytestmark = pytest.mark.stores("sqlite")


def all_dead(folder):
    return not any(is_alive(pid) for line in marks(folder / "pids") for pid in line)


@pytest.mark.parametrize(("how", "line"), [("asleep", "time.sleep"), ("in C", "gil.holding")])
def test_a_timeout_kills_the_child_and_all_it_started_and_says_where(chores, tmp_path, how, line):
    with chores.app.worker():
        handle = chores.hang.using(timeout=2).enqueue(tmp_path, how)
        with pytest.raises(JobTimeout) as raised:
            handle.result(60)
        assert len(marks(tmp_path / "pids")) == 1
        eventually(lambda: all_dead(tmp_path))
    source, first = inspect.getsourcelines(inspect.unwrap(chores.hang))
    number = max(number for number, text in enumerate(source, first) if line in text)
    assert raised.value.error.traceback.rstrip().endswith(f"line {number} in hang")


def test_an_answer_that_came_in_time_counts_though_it_is_read_late(chores, processes, tmp_path):
    quick = chores.finish_during_hold.enqueue(tmp_path)
    holder = chores.hold_gil_for.enqueue(tmp_path, 3)
    processes.worker(lease=60)
    assert (holder.result(60), quick.result(60)) == (None, None)


def test_an_odd_error_or_a_closed_stream_does_not_cost_a_child_its_answer(chores):
    with chores.app.worker():
        with pytest.raises(JobFailed, match="Odd: odd"):
            chores.misbehave_in_child.enqueue("raise").result(60)
        assert chores.misbehave_in_child.enqueue("close").result(60) == "close"


def test_a_cancel_from_another_process_kills_just_that_child(chores, processes, tmp_path):
    handle = chores.hang.enqueue(tmp_path, "asleep")
    other = chores.meet_in_children.enqueue(tmp_path, 2)
    processes.worker()
    eventually(lambda: marks(tmp_path / "pids") and marks(tmp_path / "met"), 60)
    assert handle.cancel()
    with pytest.raises(JobCancelled):
        handle.result(0)
    eventually(lambda: all_dead(tmp_path))
    chores.meet_in_children.enqueue(tmp_path, 2)
    assert other.result(60) == int(marks(tmp_path / "met")[0][0])


def test_no_child_outlives_a_killed_worker(chores, processes, tmp_path):
    chores.hang.enqueue(tmp_path, "in C")
    worker = processes.worker()
    eventually(lambda: marks(tmp_path / "pids"), 60)
    worker.kill()
    [[child, helper, detached]] = marks(tmp_path / "pids")
    with suppress(OSError):  # Windows has ended it too.
        kill(detached)
    eventually(lambda: not is_alive(child) and not is_alive(helper))


@pytest.mark.stores("memory", "sqlite", "postgres", "redis")
def test_a_reused_child_has_the_workers_store(chores):
    with chores.app.worker(max_children=1):
        handles = [chores.in_child.enqueue(n) for n in (2, 3)]
        (first, inner), (second, _) = (handle.result(60) for handle in handles)
        assert chores.square.get(inner).result(30) == 4
    assert first == second != os.getpid()
    assert not is_alive(first)
    status = handles[0].status()
    assert (status.logs, status.progress.completed) == (["attempt n=1", "attempt n=2"], 1)


def test_children_run_at_once_up_to_the_cap_and_leave_room_for_other_jobs(chores, tmp_path):
    handles = chores.app.enqueue_many(chores.meet_in_children.bind(tmp_path, 3) for _ in range(5))
    with chores.app.worker(max_children=2):
        eventually(lambda: len(marks(tmp_path / "met")) == 2, 60)
        assert chores.square.enqueue(5).result(30) == 25
        assert chores.app.queue().stats()["running"] == 2
        chores.mark(tmp_path / "met", "test")
        assert len({handle.result(60) for handle in handles}) == 2


def test_a_child_that_dies_counts_as_a_crash(chores):
    with chores.app.worker(), pytest.raises(WorkerLost):
        chores.crash_child.enqueue().result(100)


def test_a_worker_refuses_a_job_that_a_child_could_not_import(app):
    @app.job(timeout=1)
    def local() -> None: ...

    with pytest.raises(UsageError, match=r"inside a function.*top level"), app.worker():
        pass
    assert app.workers() == []


SCRIPT = """
from pydantic import BaseModel
from treadle import App
app = App()

class Box(BaseModel):
    n: int

@app.job(timeout=30)
def double(box: Box) -> Box:
    return Box(n=box.n * 2)

if {guard}:
    handle = double.enqueue(Box(n=2))
    with app.worker():
        assert handle.result(30) == double.run(Box(n=2)) == Box(n=4)
"""


@pytest.mark.parametrize("guard", ["__name__ == '__main__'", "True"])
def test_a_script_needs_its_main_guard(app, processes, tmp_path, guard):
    (tmp_path / "script.py").write_text(SCRIPT.format(guard=guard))
    process = processes.python(tmp_path / "script.py")
    assert process.wait(60) == (guard == "True"), process.log.read_text()
    assert ("while it is being imported" in process.log.read_text()) == (guard == "True")
    assert len(app.jobs.list().items) == 1
