"""Workers that are killed, frozen and stopped, as real processes."""

import json
import os
import signal
from contextlib import suppress
from datetime import timedelta

import psutil
import pytest

from tests.support.chores import marks
from tests.support.processes import LEASE, is_alive, kill
from tests.support.waiting import eventually
from treadle import StoreUnavailable, WorkerLost


def started(folder, count=1):
    eventually(lambda: len(marks(folder / "started")) >= count, 60)


def outcomes(handle):
    return [attempt.outcome for attempt in handle.status().history]


def test_a_killed_workers_job_runs_again_and_spends_no_attempt(chores, processes, tmp_path):
    handle, waiter = chores.hold_slot.enqueue(tmp_path), chores.hold_slot.enqueue(tmp_path)
    first = processes.worker()
    started(tmp_path)
    first.kill()
    first.wait()
    (tmp_path / "go").touch()
    second = processes.worker()
    assert handle.result(60) == waiter.result(60) == second.pid
    status = handle.status()
    assert (status.attempts, outcomes(handle)) == (1, ["crashed", "succeeded"])
    assert status.history[0].error.type == "WorkerLost"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_claiming_and_lets_jobs_finish(chores, processes, tmp_path, number):
    handle = chores.hold.enqueue(tmp_path)
    worker = processes.worker()
    started(tmp_path)
    worker.send_signal(number)
    eventually(lambda: all(found.paused for found in chores.app.workers()))
    late = chores.square.enqueue(2)
    (tmp_path / "go").touch()
    assert worker.wait(30) == 0
    assert (handle.result(0), late.status().state) == (worker.pid, "queued")
    assert chores.app.workers() == []
    lines = [json.loads(line) for line in worker.log.read_text().splitlines()]
    assert [line["event"] for line in lines if "event" in line] == ["job.started", "job.succeeded"]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("grace", [0.1, 600])
def test_the_rest_is_handed_back_after_the_grace_or_a_second_signal(
    chores, processes, tmp_path, grace
):
    handles = [chores.hold.enqueue(tmp_path), chores.ignore_everything.enqueue(tmp_path)]
    worker = processes.worker("--grace", grace)
    started(tmp_path, 2)
    worker.terminate()
    if grace == 600:
        eventually(lambda: all(found.paused for found in chores.app.workers()))
        worker.terminate()
    assert worker.wait(30) == 0
    for handle in handles:
        status = handle.status()
        assert (status.state, status.attempts, outcomes(handle)) == ("queued", 0, ["released"])


def test_a_job_that_kills_every_worker_fails_and_its_neighbours_do_not(chores, processes, tmp_path):
    *neighbours, killer = chores.app.enqueue_many(
        [*(chores.bystander.bind(tmp_path) for _ in range(4)), chores.poison.bind(tmp_path)]
    )
    # With so long a lease, only the supervisor can have released the jobs in time.
    supervisor = processes.worker("--processes", 1, lease=600)
    with pytest.raises(WorkerLost):
        killer.result(100)
    assert [handle.result(60) for handle in neighbours] == ["survived"] * 4
    # It kills two workers, perhaps a child that it shares, and then five of its own.
    assert len(marks(tmp_path / "poisoned")) in (7, 8)
    supervisor.terminate()
    assert supervisor.wait(30) == 0


@pytest.mark.stores("sqlite")
def test_supervised_workers_are_replaced_and_die_with_their_supervisor(chores, processes):
    supervisor = processes.worker("--processes", 2)

    def pids():
        return {worker.pid for worker in chores.app.workers()}

    eventually(lambda: len(pids()) == 2, 60)
    kill(victim := min(pids()))
    eventually(lambda: len(pids() - {victim}) == 2, 60)
    survivors = pids()
    supervisor.kill()
    eventually(lambda: not any(map(is_alive, survivors)))


@pytest.mark.stores("sqlite")
@pytest.mark.posix
def test_a_child_dies_with_its_worker_though_another_job_has_forked(chores, processes, tmp_path):
    chores.hold_in_child.enqueue(tmp_path)
    worker = processes.worker()
    started(tmp_path)
    chores.fork.enqueue(tmp_path)
    started(tmp_path, 2)
    worker.kill()
    try:
        eventually(lambda: not is_alive(marks(tmp_path / "started")[0][0]))
    finally:
        (tmp_path / "go").touch()


@pytest.mark.stores("sqlite")
@pytest.mark.posix
def test_a_supervisor_ends_what_a_dead_workers_jobs_started(chores, processes, tmp_path):
    chores.fork.enqueue(tmp_path)
    processes.worker("--processes", 1)
    started(tmp_path)
    kill(marks(tmp_path / "started")[0][0])
    try:
        eventually(lambda: not is_alive(marks(tmp_path / "forked")[0][0]))
    finally:
        (tmp_path / "go").touch()


@pytest.fixture
def suspend():
    suspended = []

    def suspend(pid):
        suspended.append(psutil.Process(pid))
        suspended[-1].suspend()

    yield suspend
    for process in suspended:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.stores("sqlite")
@pytest.mark.posix
def test_a_supervisor_replaces_a_suspended_worker(chores, processes, tmp_path, suspend):
    handle = chores.hold.enqueue(tmp_path)
    processes.worker("--processes", 1)
    started(tmp_path)
    suspend(frozen := int(marks(tmp_path / "started")[0][0]))
    (tmp_path / "go").touch()
    assert handle.result(30) != frozen
    assert not is_alive(frozen)


@pytest.mark.stores("sqlite")
def test_a_supervisor_stops_a_suspended_worker(chores, processes, tmp_path, suspend):
    handle = chores.hold.enqueue(tmp_path)
    supervisor = processes.worker("--processes", 1, "--grace", 0, lease=600)
    started(tmp_path)
    suspend(int(marks(tmp_path / "started")[0][0]))
    supervisor.terminate()
    assert supervisor.wait(30) == 0
    assert outcomes(handle) == ["released"]


def test_a_job_that_blocks_the_loop_for_several_leases_runs_once(chores, processes, tmp_path):
    handle = chores.block_loop.enqueue(tmp_path)
    workers = [processes.worker(), processes.worker()]
    started(tmp_path)
    eventually(lambda: len(chores.app.workers()) == 2, 60)
    until = max(worker.seen_at for worker in chores.app.workers()) + timedelta(seconds=2.25 * LEASE)
    eventually(lambda: all(worker.seen_at > until for worker in chores.app.workers()))
    (tmp_path / "go").touch()
    handle.result(30)
    assert outcomes(handle) == ["succeeded"]
    logs = "".join(worker.log.read_text() for worker in workers)
    assert f"{chores.block_loop.name} ({handle.id}) has blocked the event loop" in logs


def freeze(process, app):
    """Not while it holds SQLite's write lock, which would freeze every other process too."""
    while True:
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        try:
            return app.store.fire_timers()
        except StoreUnavailable:
            process.send_signal(signal.SIGCONT)


@pytest.mark.posix
def test_a_worker_that_wakes_after_its_lease_stops_its_job(chores, processes, tmp_path):
    handle, waiter = chores.hold_slot.enqueue(tmp_path), chores.hold_slot.enqueue(tmp_path)
    frozen = processes.worker()
    started(tmp_path)
    freeze(frozen, chores.app)
    second = processes.worker()
    started(tmp_path, 2)
    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: marks(tmp_path / "stopped") == [[str(frozen.pid), "True"]])
    eventually(lambda: sorted(worker.busy for worker in chores.app.workers()) == [0, 1])
    assert sorted(h.status().state for h in (handle, waiter)) == ["queued", "running"]
    (tmp_path / "go").touch()
    assert handle.result(30) == second.pid


def test_a_job_delayed_for_many_leases_runs_once(app):
    runs = []

    @app.job
    def later() -> None:
        runs.append(1)

    handle = later.using(delay=1.5).enqueue()
    with app.worker(lease=0.3), app.worker(lease=0.3):
        handle.result(30)
    assert runs == [1]


def test_eight_workers_claim_nothing_twice(chores, processes, tmp_path):
    workers = [processes.worker(lease=60) for _ in range(8)]
    eventually(lambda: len(chores.app.workers()) == 8, 100)
    for first in range(0, 600, 20):
        chores.app.enqueue_many(chores.once.bind(tmp_path, n) for n in range(first, first + 20))
    chores.app.queue().wait_idle(60)
    ran = marks(tmp_path / "ran")
    assert sorted(int(n) for n, _ in ran) == list(range(600))
    assert len({pid for _, pid in ran}) > 1
    assert all('"level": "error"' not in worker.log.read_text() for worker in workers)


def test_a_worker_leaves_jobs_that_it_does_not_know(chores, app):
    @app.job(priority="high")
    def newer() -> str:
        return "done"

    unknown = app.enqueue_many(newer.bind() for _ in range(300))
    with chores.app.worker(concurrency=1):
        assert chores.square.enqueue(3).result(30) == 9
    assert app.queue().stats()["queued"] == 300
    with app.worker():
        assert unknown[-1].result(30) == "done"


FORKING = """
import asyncio, os, sys
from tests.support.chores import app, square

before = asyncio.run(square.aenqueue(2))
if not (child := os.fork()):
    with app.worker():
        assert asyncio.run(square.aenqueue(3)).result(30) == 9
    app.close()
    sys.exit()
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
with app.worker():
    assert (before.result(30), square.enqueue(4).result(30)) == (4, 16)
    if not (child := os.fork()):
        sys.exit()  # It leaves the `with`, but the worker is not its own.
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert (len(app.workers()), square.enqueue(5).result(30)) == (1, 25)
"""


@pytest.mark.posix
def test_both_sides_of_a_fork_go_on(processes):
    process = processes.python("-c", FORKING)
    assert process.wait(60) == 0, process.log.read_text()
