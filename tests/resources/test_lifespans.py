"""`@app.lifespan(jobs=...)`."""

import asyncio
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from tests.support.waiting import eventually
from treadle import App, JobFailed, Retry, UsageError, each
from treadle.testing import Harness
from treadle.worker.processes import pool


@pytest.fixture
def app(memory_app):
    return memory_app


@pytest.fixture
def trail():
    return []


@pytest.fixture(params=["sync", "async"])
def declare(request, app, trail):
    """Declares a lifespan that calls `opening` and writes to the trail."""

    def declare(name, jobs, opening=lambda: None):
        def plain():
            trail.append(f"open {name}")
            opening()
            thread = threading.get_ident()
            yield
            assert thread == threading.get_ident()
            trail.append(f"close {name}")

        async def on_loop():
            trail.append(f"open {name}")
            await asyncio.to_thread(opening)
            yield
            trail.append(f"close {name}")

        app.lifespan(jobs=jobs)(plain if request.param == "sync" else on_loop)

    return declare


def define(app, trail, **options):
    @app.job(name="ml.on_thread", executor="thread", **options)
    def on_thread() -> None:
        trail.append("work")

    @app.job(name="ml.on_loop", **options)
    async def on_loop() -> None:
        trail.append("work")

    return on_thread, on_loop


def all_running(handles):
    return all(handle.status().state == "running" for handle in handles)


def test_jobs_that_come_together_share_one_opening_while_others_go_on(app, trail, declare):
    ready = threading.Event()
    jobs = define(app, trail, timeout=60)
    declare("model", jobs, lambda: ready.wait(60))

    @app.job
    async def bystander() -> None: ...

    with app.worker() as worker:
        bystander.enqueue().result(60)
        assert trail == []
        handles = [job.enqueue() for job in jobs * 3]
        eventually(lambda: trail and all_running(handles))
        bystander.enqueue().result(60)
        waiting = list(worker._dispatcher.executions.values())
        assert [x.job._deadline for x in waiting if x.timeout] == [None] * 6
        assert trail == ["open model"]
        ready.set()
        for handle in handles:
            handle.result(60)
    assert trail == ["open model", *["work"] * 6, "close model"]


@pytest.mark.parametrize("which", [0, 1], ids=["thread", "loop"])
def test_a_failure_to_open_fails_the_attempt_and_the_next_tries_again(app, trail, declare, which):
    job = define(app, trail)[which]
    errors = [OSError("no weights"), TimeoutError("no mirror")]

    def opening():
        if errors:
            raise errors.pop(0)

    declare("model", job, opening)
    with app.worker():
        with pytest.raises(JobFailed, match="OSError: no weights") as failure:
            job.enqueue().result(60)
        assert "in opening" in failure.value.error.traceback
        job.using(retry=Retry(attempts=2, delay=0)).enqueue().result(60)
    assert trail == [*["open model"] * 3, "work", "close model"]


def test_an_opening_that_hangs_holds_up_neither_a_cancel_nor_the_workers_end(app, trail):
    ready = threading.Event()

    @app.lifespan(jobs="ml.*")
    def model():
        ready.wait(60)
        yield
        trail.append("close")

    jobs = define(app, trail)
    with app.worker(concurrency=2, grace=0):
        first, second = ([job.enqueue() for job in jobs] for _ in range(2))
        eventually(lambda: all_running(first))
        assert all(handle.cancel() for handle in first)
        eventually(lambda: all_running(second))
    assert [handle.status().state for handle in second] == ["queued"] * 2
    ready.set()
    assert eventually(lambda: trail) == ["close"]


def test_they_close_in_reverse_and_before_plain_lifespans(app, trail, declare):
    declare("first", ["on_loop"])
    declare("second", ["ml.*"])
    declare("unused", ["idle"])
    declare("plain", None)
    on_thread, on_loop = define(app, trail)
    app.job(name="idle")(lambda: None)
    with app.worker():
        on_thread.enqueue().result(60)
        on_loop.enqueue().result(60)
    assert trail == [
        "open plain", "open second", "work", "open first", "work",
        "close first", "close second", "close plain",
    ]  # fmt: skip


def test_a_failure_to_close_is_raised_once_the_others_have_closed(app, trail, declare):
    job, _ = define(app, trail)
    declare("sound", job)

    @app.lifespan(jobs=job)
    @contextmanager
    def broken():
        yield
        raise OSError("stuck")

    with pytest.raises(OSError, match="stuck"):
        job.run()
    assert trail == ["open sound", "work", "close sound"]


def test_steps_open_it_under_run_and_under_a_harness(app, trail, declare):
    @app.job
    def double(number: int) -> int:
        assert trail[-1] == "open model"
        return number * 2

    @app.workflow
    def doubles(numbers: list[int]) -> list[int]:
        return each(double, numbers)

    declare("model", [double])
    assert (doubles.run([]), trail) == ([], [])
    assert doubles.run([1, 2]) == [2, 4]
    with Harness(app) as harness:
        handle = doubles.enqueue([3])
        harness.run_until_idle()
        assert handle.result() == [6]
    assert trail == ["open model", "close model"] * 2


def test_a_run_inside_a_worker_uses_the_workers_copy(app, trail, declare):
    job, _ = define(app, trail)
    declare("model", job)
    with app.worker():
        job.run()
        job.enqueue().result(60)
        job.run()
    assert trail == ["open model", *["work"] * 3, "close model"]


def test_wrong_jobs_are_refused_and_a_misspelled_name_is_reported(app, trail, caplog):
    def model():
        yield

    job, _ = define(app, trail)
    flow = app.workflow(name="flow")(lambda: None)
    foreign = App("memory://").job(name="foreign")(lambda: None)
    for jobs, complaint in [
        ([], "would never open"),
        ([model], "not a job of this app"),
        ([foreign], "not a job of this app"),
        ([flow], "name the jobs that its steps run"),
        ([" "], "not a name"),
    ]:
        with pytest.raises(UsageError, match=complaint):
            app.lifespan(jobs=jobs)(model)
    with pytest.raises(UsageError, match=r"jobs=\[...\]"):
        app.lifespan([job])
    app.lifespan(jobs=["ml.on_lop", "on_thread"])(model)
    job.run()
    [warning] = caplog.messages
    assert "is for 'ml.on_lop'" in warning and "Did you mean 'ml.on_loop'" in warning


def test_one_child_opens_it_gets_its_jobs_and_is_kept(modelled, tmp_path, monkeypatch):
    embed, other = modelled.embed, modelled.other
    with modelled.app.worker() as worker:
        pids = [job.enqueue().result(60) for job in (embed, other, embed, other, other, embed)]
        warm, cold = pids[:2]
        assert warm != cold
        assert pids == [warm, cold, warm, cold, cold, warm]
        monkeypatch.setattr(pool, "_IDLE_LIFE", -1)
        worker._dispatcher.executors.pool.retire_idle()
        assert embed.enqueue().result(60) == warm
        assert len(worker._dispatcher.executors.pool._all) == 1
    assert (tmp_path / "trail").read_text() == f"open {warm}\nclose {warm}\n"


def test_a_child_may_fail_to_open_it_or_take_longer_than_the_timeout(modelled, tmp_path):
    trail, broken, slow = (tmp_path / name for name in ("trail", "broken", "slow"))
    with modelled.app.worker(max_children=1):
        broken.touch()
        with pytest.raises(JobFailed, match="OSError: no weights"):
            modelled.embed.enqueue().result(60)
        broken.rename(slow)
        handle = modelled.embed.using(timeout=2).enqueue()
        eventually(lambda: trail.read_text().count("open") == 2)
        past_timeout = time.monotonic() + 2.1
        eventually(lambda: time.monotonic() > past_timeout)
        slow.unlink()
        # With no room for another child, other jobs use this one.
        assert handle.result(60) == modelled.other.enqueue().result(60)


def test_a_lifespan_that_no_child_could_have_is_refused_as_the_worker_starts(modelled, monkeypatch):
    registry, spec = modelled.app._registry, modelled.other._spec
    monkeypatch.setattr(registry, "lifespans", list(registry.lifespans))
    monkeypatch.setattr(spec, "lifespans", ())

    @modelled.app.lifespan(jobs=modelled.other)
    def local():
        yield

    with pytest.raises(UsageError, match=r"no import defines its lifespan .*\.local"):
        modelled.app.worker().start()


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("command", [["main.py"], ["-m", "treadle", "run", "main.py:look"]])
def test_a_child_has_the_hooks_of_a_module_that_its_job_does_not_import(
    processes, tmp_path, command
):
    (tmp_path / "work.py").write_text("""
from treadle import App
app, entered = App(), []

@app.job(executor="process")
def look() -> str:
    return " and ".join(entered)
""")
    (tmp_path / "main.py").write_text("""
from work import app, entered, look

@app.lifespan
def resources():
    entered.append("lifespan")
    yield

@app.around
def wrapper(job):
    entered.append("wrapper")
    yield

if __name__ == "__main__":
    print(look.run())
""")
    process = processes.python(*command, cwd=tmp_path, stdout=subprocess.PIPE)
    assert "lifespan and wrapper" in process.communicate(timeout=100)[0]
