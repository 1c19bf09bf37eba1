"""Only a job that kills its process is slowed or failed."""

import os
import signal
import threading

import pytest

from tests.support import suspects
from tests.support.chores import hold, marks
from tests.support.processes import kill
from tests.support.waiting import eventually
from treadle import JobCancelled, WorkerLost
from treadle.model.exchanges import Scope
from treadle.model.time import SECOND

TARGET = "tests.support.suspects"
one_store = pytest.mark.stores("sqlite")


def lose_workers(app, deaths):
    """Each takes every queued job and dies."""
    scope = Scope(frozenset(count.name for count in app.store.counts()))
    for _ in range(deaths):
        app.store.heartbeat("lost", "{}", 60 * SECOND)
        app.store.exchange("lost", scope, 100)
        app.store.retire("lost", crashed=True)


def started(folder, count):
    eventually(lambda: len(marks(folder / "started")) >= count, 60)
    return [int(pid) for [pid] in marks(folder / "started")]


def outcomes(handle):
    return [attempt.outcome for attempt in handle.status().history]


@one_store
def test_a_job_that_kills_its_child_holds_up_no_other(chores, tmp_path):
    long, killer = chores.hold.enqueue(tmp_path), suspects.kill_own_child.enqueue(tmp_path)
    with chores.app.worker():
        with pytest.raises(WorkerLost):
            killer.result(60)
        assert chores.square.enqueue(3).result(30) == 9
        (tmp_path / "go").touch()
    assert (outcomes(long), len(marks(tmp_path / "killed"))) == (["succeeded"], 5)


def test_innocents_run_at_once_in_one_child(kind, chores, tmp_path):
    deaths = {"sqlite": 2, "postgres": 5, "redis": 12}[kind]
    jobs = [chores.hold, suspects.wait_on_loop] * 16
    handles = chores.app.enqueue_many(job.bind(tmp_path) for job in jobs)
    lose_workers(chores.app, deaths)
    with chores.app.worker(concurrency=33):
        [child] = set(started(tmp_path, 32))
        assert child != os.getpid()
        assert chores.square.enqueue(3).result(30) == 9
        assert f"has died {deaths} times" in str(handles[0].why())
        eventually(lambda: handles[1].status().progress)
        for handle in handles[:2]:
            handle.cancel()
        cancelled = [handle.id for handle in handles[:2]]
        eventually(lambda: not any(job.claimed for job in chores.app.store.get(cancelled)))
        (tmp_path / "go").touch()
        assert {handle.result(30) for handle in handles[2:]} == {child}
    with pytest.raises(JobCancelled):
        handles[1].result(0)


@one_store
def test_a_killer_among_many_suspects_is_singled_out(chores, processes, tmp_path):
    innocents = chores.app.enqueue_many(chores.hold.bind(tmp_path) for _ in range(8))
    killer = suspects.kill_in_company.enqueue(tmp_path, 8)
    lose_workers(chores.app, 2)
    worker = processes.worker(target=TARGET, lease=60)
    with pytest.raises(WorkerLost):
        killer.result(100)
    (tmp_path / "go").touch()
    assert worker.pid not in [handle.result(60) for handle in innocents]
    assert worker.poll() is None
    assert len(marks(tmp_path / "killed")) <= 7


@one_store
def test_the_deaths_of_workers_do_not_count_against_a_process_job(chores, tmp_path):
    killer = suspects.kill_own_child.enqueue(tmp_path)
    lose_workers(chores.app, 6)
    with chores.app.worker():
        eventually(lambda: len(marks(tmp_path / "killed")) == 2, 60)
    assert killer.status().state == "queued"
    assert "has killed its process" in str(killer.why())


@one_store
def test_progress_brings_a_suspect_back_into_the_worker(chores, tmp_path):
    handle = suspects.snooze_once.enqueue(tmp_path)
    lose_workers(chores.app, 4)
    with chores.app.worker():
        assert [pid == os.getpid() for pid in handle.result(60)] == [False, True]


@one_store
def test_a_suspect_that_needs_the_workers_process_does_not_fail(chores, monkeypatch):
    monkeypatch.setattr(suspects, "set_up_by_the_worker", ["ready"])
    handle = suspects.read_setup.enqueue()
    lose_workers(chores.app, 2)
    with chores.app.worker():
        assert handle.result(60) == "ready"
    assert handle.status().attempts == 1


@one_store
def test_every_phase_of_a_run_can_be_a_suspect(chores):
    app, handle = chores.app, suspects.doubled_total.enqueue(3)
    store, exchange = app.store, app.store.exchange

    def after_two_deaths(*arguments):
        reply = exchange(*arguments)
        return reply._replace(claims=[
            claim if claim.name.endswith(".double") else claim._replace(suspicion=2)
            for claim in reply.claims
        ])  # fmt: skip

    store.exchange = after_two_deaths
    with app.worker():
        assert handle.result(60) == 6
    assert outcomes(handle) == ["succeeded"]


@one_store
def test_suspects_that_no_child_can_import_run_at_once_in_the_worker(chores, tmp_path):
    handles = chores.app.enqueue_many(suspects.local_hold.bind(tmp_path) for _ in range(8))
    lose_workers(chores.app, 5)
    with chores.app.worker():
        assert set(started(tmp_path, 8)) == {os.getpid()}
        (tmp_path / "go").touch()
        assert {handle.result(30) for handle in handles} == {os.getpid()}


@one_store
@pytest.mark.parametrize(
    ("killing", "hold", "deaths"),
    [
        pytest.param(suspects.kill_worker_from_child, hold, 19, id="from a child"),
        pytest.param(suspects.local_killer, suspects.local_hold, 10, id="no child can import it"),
    ],
)
def test_a_killer_that_takes_its_worker_with_it_fails_in_the_end(
    chores, processes, tmp_path, killing, hold, deaths
):
    killer = killing.enqueue(tmp_path)
    innocent = hold.enqueue(tmp_path)
    lose_workers(chores.app, deaths)
    processes.worker("--processes", 1, target=TARGET, lease=600)
    with pytest.raises(WorkerLost):
        killer.result(60)
    (tmp_path / "go").touch()
    assert innocent.result(60)
    assert len(marks(tmp_path / "killed")) == 1


def declare_dead(app):
    """As a rescue would, when the lease had run out."""
    [worker] = app.store.workers()
    app.store.retire(worker.id, crashed=True)


def stopping(app):
    eventually(lambda: (found := app.workers()) and all(worker.paused for worker in found))


def test_a_kill_after_sigterm_counts_against_no_job(chores, processes, tmp_path):
    handle = chores.hold.enqueue(tmp_path)
    worker = processes.worker(lease=600)
    started(tmp_path, 1)
    worker.terminate()
    stopping(chores.app)
    worker.kill()
    worker.wait()
    declare_dead(chores.app)
    assert outcomes(handle) == ["released"]


@one_store
def test_a_worker_is_known_to_be_stopping_though_its_claim_loop_is_held_up(chores, tmp_path):
    store, handle = chores.app.store, chores.hold.enqueue(tmp_path)
    exchange, held_up, go = store.exchange, threading.Event(), threading.Event()

    def slow_exchange(*arguments):
        held_up.set()
        go.wait()
        return exchange(*arguments)

    with chores.app.worker() as worker:
        started(tmp_path, 1)
        store.exchange = slow_exchange
        try:
            eventually(held_up.is_set)
            worker.shut_down()
            stopping(chores.app)
            store.retire(worker.id, crashed=True)
            assert outcomes(handle) == ["released"]
        finally:
            go.set()
            (tmp_path / "go").touch()


@one_store
def test_a_supervisor_speaks_for_a_worker_that_cannot_handle_sigterm(
    chores, namespace, processes, tmp_path
):
    handle = suspects.hold_the_gil.enqueue(tmp_path)
    supervisor = processes.worker("--processes", 1, target=TARGET, lease=600)
    [pid] = started(tmp_path, 1)
    try:
        supervisor.terminate()
        leases = f'"{namespace}.worker_leases"'
        eventually(lambda: chores.app.store.native.execute(f"SELECT stopping FROM {leases}").get)
        supervisor.kill()
    finally:
        kill(pid)
    declare_dead(chores.app)
    assert outcomes(handle) == ["released"]


@one_store
@pytest.mark.posix
def test_a_sigterm_to_every_process_counts_against_no_job(chores, processes, tmp_path):
    handle = suspects.hold_in_child.enqueue(tmp_path)
    worker = processes.worker(target=TARGET, lease=600)
    [child] = started(tmp_path, 1)
    os.kill(child, signal.SIGTERM)
    worker.terminate()
    assert worker.wait(30) == 0
    assert outcomes(handle) == ["released"]
