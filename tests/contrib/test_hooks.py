import asyncio
import os
import threading
from collections import defaultdict
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest

from tests.contrib import hooked
from treadle import JobFailed, JobTimeout, Retry, UsageError, current, each

both_managers = pytest.mark.parametrize("manager", ["sync", "async"])
both_jobs = pytest.mark.parametrize("style", ["sync", "async"])


@pytest.fixture
def app(memory_app):
    return memory_app


def hook(manager, generator):
    """The generator function as a factory of sync or of async context managers."""
    plain = contextmanager(generator)

    @asynccontextmanager
    async def awaited(*args):
        with plain(*args):
            yield

    return plain if manager == "sync" else awaited


def job(app, style, function, **options):
    async def awaited():
        return function()

    return app.job(function if style == "sync" else awaited, name="job", **options)


@pytest.mark.parametrize("name", ["on_thread", "on_loop", "in_child"])
def test_hooks_nest_in_order_around_every_kind_of_job(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAIL", str(tmp_path / "trail"))
    with hooked.app.worker():
        getattr(hooked, name).enqueue(False).result(30)
        with pytest.raises(JobFailed, match="trouble"):
            getattr(hooked, name).enqueue(True).result(30)
    trails = defaultdict(list)
    for line in (tmp_path / "trail").read_text().splitlines():
        pid, text = line.split(" ", 1)
        trails["worker" if int(pid) == os.getpid() else "child"].append(text)

    start = ["open outer", "open inner", f"work within outer and inner, from {name} on default"]
    attempts = [
        *start, "close inner", "close outer",
        *start, "inner saw trouble", "close inner", "outer saw trouble", "close outer",
    ]  # fmt: skip
    for process in ("worker", "child"):
        its_work = attempts if (process == "child") == (name == "in_child") else []
        assert trails[process] == [
            "open pool", "open client", *its_work, "close client", "close pool",
        ]  # fmt: skip


@both_managers
@both_jobs
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_error_in_a_wrapper_fails_the_attempt_and_unwinds_the_rest(app, manager, style, when):
    ran, seen = [], []

    def watch(_):
        try:
            yield
        except OSError as error:
            seen.append(str(error))
            raise

    def falter(context):
        if context.attempt == 1 and when == "before":
            raise OSError(when)
        yield
        if context.attempt == 1:
            raise OSError(when)

    app.around(hook(manager, watch))
    app.around(hook(manager, falter))
    work = job(app, style, lambda: ran.append(current().attempt), retry=Retry(delay=0))
    status = work.execute()
    assert (status.state, status.history[0].error.message) == ("succeeded", when)
    assert (ran, seen) == ([2] if when == "before" else [1, 2], [when])


@both_managers
@both_jobs
def test_a_wrapper_cannot_swallow_a_failure(app, manager, style):
    def swallow(_):
        with suppress(Exception):
            yield

    app.around(hook(manager, swallow))
    assert job(app, style, lambda: 1 / 0).execute().error.type == "ZeroDivisionError"


@both_managers
def test_a_wrapper_sees_a_timeout_and_a_cancellation(app, manager):
    seen, started = [], threading.Event()

    def watch(_):
        try:
            yield
        except BaseException as error:
            seen.append(type(error))
            raise

    app.around(hook(manager, watch))

    @app.job
    async def hang() -> None:
        started.set()
        await asyncio.Event().wait()

    with app.worker() as worker:
        handle = hang.enqueue()
        assert started.wait(30)
        handle.cancel()
        worker.wait_idle(30)
        hang.using(timeout=0.01).enqueue()
        worker.wait_idle(30)
    assert seen == [asyncio.CancelledError, JobTimeout]


def test_async_hooks_and_async_jobs_share_the_callers_loop(app):
    loops = []

    async def note_loop(*_):
        loops.append(asyncio.get_running_loop())
        yield

    app.lifespan(note_loop)
    app.around(note_loop)

    async def main():
        work = job(app, "sync", lambda: None)
        async with app.worker():
            await (await work.aenqueue()).aresult(30)
        assert loops == [asyncio.get_running_loop()] * 2

    asyncio.run(main())


@both_managers
def test_a_lifespan_that_cannot_open_stops_the_worker_and_closes_the_others(app, manager):
    closed = []

    def sound():
        try:
            yield
        finally:
            closed.append("sound")

    def broken():
        raise OSError("no database")
        yield

    app.lifespan(hook(manager, sound))
    app.lifespan(hook(manager, broken))
    with pytest.raises(OSError, match="no database"), app.worker():
        pass
    assert (closed, app.workers()) == (["sound"], [])


@both_managers
def test_a_lifespan_that_cannot_close_is_reported_after_the_others_close(app, manager):
    closed = []

    def sound():
        try:
            yield
        finally:
            closed.append("sound")

    def broken():
        yield
        raise OSError("stuck")

    app.lifespan(hook(manager, sound))
    app.lifespan(hook(manager, broken))
    with pytest.raises(OSError, match="stuck"), app.worker():
        pass
    assert (closed, app.workers()) == (["sound"], [])


def test_resources_stay_open_until_the_last_job_ends_and_serve_a_nested_run(app):
    trail, started, leaving = [], threading.Event(), threading.Event()

    @app.lifespan
    def resource():
        trail.append("open")
        yield
        trail.append("close")

    inner = job(app, "sync", lambda: trail.append("inner"))

    @app.job
    def outer() -> None:
        started.set()
        leaving.wait(30)
        inner.run()

    with app.worker() as worker:
        outer.enqueue()
        assert started.wait(30)
        worker.shut_down()
        leaving.set()
    assert trail == ["open", "inner", "close"]


def test_stamps_are_merged_and_reach_retries_and_nested_steps(app):
    app.stamp(lambda name, queue: {"from": name, "user": "nobody"})
    app.stamp(lambda name, queue: {"user": "ada"})

    @app.job(retry=Retry(delay=0))
    def read(_: int) -> dict[str, str]:
        if current().attempt == 1:
            raise OSError
        return dict(current().metadata)

    @app.workflow
    def inner() -> list[dict[str, str]]:
        return each(read, [1, 2])

    @app.workflow(name="outer")
    def outer() -> list[dict[str, str]]:
        return inner.step()

    assert outer.run() == [{"from": "outer", "user": "ada"}] * 2


@pytest.mark.parametrize("stamp", [None, {"user": object()}, {"user": 5}, {1: "x"}])
def test_a_stamp_that_is_not_text_is_refused_and_nothing_is_stored(app, stamp):
    app.stamp(lambda name, queue: stamp)
    with pytest.raises(UsageError, match="stamp"):
        job(app, "sync", lambda: None).enqueue()
    assert not app.jobs.list().items


@both_jobs
def test_a_wrapper_that_is_no_context_manager_is_named(app, style):
    app.around(lambda context: None)
    error = job(app, style, lambda: None).execute().error
    assert error.type == "UsageError"
    assert "yield" in error.message
