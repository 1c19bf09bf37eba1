"""A job's function is called as a plain call would call it."""

import asyncio
import copy
import functools
import pickle
import subprocess
import sys
import threading
from datetime import UTC, datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field

from tests.support import decorated
from tests.support.decorated import telling
from tests.support.waiting import eventually
from treadle import App, Debounce, ResultTimeout, UsageError, current, each
from treadle.testing import Harness


def named(a: int, b: int = 0, *, c: int = 0) -> list: ...
def variadic(a: int, /, b: int = 0, *rest: int, c: int = 0, **more: int) -> list: ...


CALLS = [
    (named, [1, 2], {}),
    (named, [1], {"c": 3, "b": 2}),
    (named, [], {"b": 2, "a": 1}),
    (variadic, [1], {}),
    (variadic, [1], {"b": 2, "a": 5}),
    (variadic, [1, 2, 3, 4], {"c": 5, "x": 6}),
]


@pytest.mark.parametrize(("function", "args", "kwargs"), CALLS)
def test_a_decorator_sees_the_call_as_it_was_made(memory_app, function, args, kwargs):
    job = memory_app.job(telling(function))
    plain = job(*args, **kwargs)

    @memory_app.job
    def one() -> int:
        return 1

    @memory_app.workflow
    def steps() -> list:
        if not args:
            return [job.step(**kwargs), job.step(**{**kwargs, "a": one.step()})]
        items = each(job, args[:1], *args[1:], **kwargs)
        return [job.step(*args, **kwargs), job.step(one.step(), *args[1:], **kwargs), items[0]]

    with Harness(memory_app, start=datetime(2030, 1, 1, 0, 30, tzinfo=UTC)) as harness:
        job.enqueue(*args, **kwargs)
        memory_app.enqueue_many([job.bind(*args, **kwargs)])
        steps.enqueue()
        memory_app.schedule("@hourly", job.bind(*args, **kwargs))
        memory_app.schedules.create("@hourly", job.bind(*args, **kwargs), name="stored")
        harness.advance(3600)
        assert [status.result for status in harness.enqueued(job)] == [plain] * (7 if args else 6)


def test_a_decorator_sees_the_call_in_a_child_process():
    assert decorated.in_child.run(1, b=2) == [[1], [["b", 2]]]


def test_a_decorator_of_a_workflow_or_a_coroutine_sees_the_call(memory_app):
    @functools.wraps(named)
    async def wrapper(*args, **kwargs):
        return list(args)

    @memory_app.workflow
    @telling
    def flow(a: int, b: int) -> list: ...

    assert memory_app.job(wrapper).run(1, b=2) == [1]
    assert flow.run(1, b=2) == [[1], [["b", 2]]]


def test_a_debounced_call_is_made_as_the_last_one_was(app):
    job = app.job(telling(named), debounce=Debounce(60))
    handle = job.enqueue(1, 2)
    assert job.enqueue(1, b=2) == handle
    app.drain()
    with app.worker():
        assert handle.result(20) == [[1], [["b", 2]]]


def test_a_call_whose_form_was_not_stored_is_made_by_keyword(app, url, namespace):
    handle = app.job(named).enqueue(1, 2)
    with App(url, namespace) as later:
        later.job(telling(named))
        with later.worker():
            assert handle.result(20) == [[], [["a", 1], ["b", 2]]]


@pytest.mark.parametrize("options", [{}, {"timeout": 20}])
def test_a_plain_decorator_may_run_its_coroutine_to_the_end(memory_app, options):
    def blocking(function):
        return functools.wraps(function)(lambda *args: asyncio.run(function(*args)))

    @memory_app.job(**options)
    @blocking
    async def double(n: int) -> int:
        return n * 2

    assert double(3) == double.run(3) == 6


def passing(function):
    return functools.wraps(function)(lambda *args: function(*args))


def test_a_coroutine_that_a_plain_decorator_returns_runs_on_the_workers_loop(memory_app):
    @memory_app.job
    @passing
    async def where() -> list:
        return [id(asyncio.get_running_loop()), current().attempt]

    async def main():
        assert await where.arun() == [id(asyncio.get_running_loop()), 1]

    asyncio.run(main())


def test_such_a_coroutine_can_time_out_be_cancelled_or_exit(memory_app):
    waiting = threading.Event()

    @memory_app.job
    @passing
    async def hang(leave: bool) -> None:
        if leave:
            sys.exit(3)
        waiting.set()
        await asyncio.Event().wait()

    with memory_app.worker() as worker:
        exited, cancelled = hang.enqueue(True), hang.enqueue(False)
        eventually(waiting.is_set)
        cancelled.cancel()
        late = hang.using(timeout=0.01).enqueue(False)
        worker.wait_idle(20)
    assert [handle.status().error.type for handle in (exited, late)] == ["SystemExit", "JobTimeout"]


def test_such_a_coroutine_keeps_its_slot_while_its_thread_runs(memory_app):
    cancelled, release, ended = threading.Event(), threading.Event(), []

    def work():
        release.wait(20)
        ended.append("thread")

    @memory_app.job(timeout=0.05, on_fail=lambda: ended.append("attempt"))
    @passing
    async def slow() -> None:
        try:
            await asyncio.to_thread(work)
        finally:
            cancelled.set()

    with memory_app.worker() as worker:
        slow.enqueue()
        eventually(cancelled.is_set)
        with pytest.raises(ResultTimeout):
            worker.wait_idle(0.3)
        release.set()
        worker.wait_idle(20)
    assert ended == ["thread", "attempt"]


def test_a_method_is_refused_with_advice(memory_app):
    refused = functools.partial(pytest.raises, UsageError, match="is a method.*staticmethod")

    class Mailer:
        def send(self, to: str): ...
        def make(cls, to: str): ...

        for method in (send, telling(send), make, classmethod(make)):
            with refused():
                memory_app.job(method)

        @memory_app.job
        def unusual(this, to: str = ""): ...

    with refused():
        Mailer().unusual.enqueue("desk")


def test_static_and_bound_methods_are_jobs(memory_app):
    class Mailer:
        greeting = "Dear"

        def greet(self, name: str) -> str:
            return f"{self.greeting} {name}"

        @staticmethod
        @memory_app.job
        def upper(name: str) -> str:
            return name.upper()

        @memory_app.job
        @staticmethod
        def lower(name: str) -> str:
            return name.lower()

        elsewhere = memory_app.job(telling(named))

    mailer = Mailer()
    jobs = [memory_app.job(mailer.greet), mailer.upper, mailer.lower]
    assert [job.run("Ada") for job in jobs] == ["Dear Ada", "ADA", "ada"]
    assert mailer.elsewhere.run(1) == [[1], []]


POOLED = """
import multiprocessing
from treadle import App
app = App("memory://")
@app.job
def cube(n: int) -> int: return n**3
def square(n: int) -> int: return n**2
squaring = app.job(square)
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print([pool.map(job, [2, 3]) for job in (cube, squaring)])
"""


def test_a_job_can_be_handed_to_a_process_pool(tmp_path):
    (tmp_path / "cubes.py").write_text(POOLED)
    printed = subprocess.check_output([sys.executable, "cubes.py"], cwd=tmp_path, timeout=60)
    assert printed.splitlines() == [b"[[8, 27], [4, 9]]"]


def test_a_pickled_job_keeps_its_options_and_a_local_one_is_refused(memory_app):
    job = pickle.loads(pickle.dumps(decorated.in_child.using(queue="slow")))
    assert job.enqueue(1).status().queue == "slow"
    local = memory_app.job(lambda: 5, name="five")
    assert copy.copy(local)() == copy.deepcopy(local)() == 5
    with pytest.raises(pickle.PicklingError, match="top level of a module"):
        pickle.dumps(local)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_unquoted_annotations_may_name_what_is_defined_later(memory_app):
    from dataclasses import dataclass

    from treadle import Concurrency

    seen = []

    def tenant(point: OnlyForCheckers):  # noqa: F821
        return point.x

    def done(event: OnlyForCheckers):  # noqa: F821
        seen.append(event.data["result"])

    @memory_app.job(concurrency=Concurrency(1, by=tenant), on_success=done)
    @functools.cache
    def flip(point: Point) -> Point:  # noqa: F821
        return Point(-point.x)

    @memory_app.job
    def unreadable(value: OnlyForCheckers): ...  # noqa: F821

    @dataclass(frozen=True)
    class Point:
        x: int

    assert [flip.run(Point(1))] == seen == [Point(-1)]
    with pytest.raises(UsageError, match="outside `if TYPE_CHECKING`"):
        unreadable.enqueue(1)


@pytest.mark.stores("sqlite")
def test_a_parameter_is_not_loaded_as_a_field_of_a_model(app):
    @app.job
    def defaulted(a: int, b: Annotated[list[int], Field(default_factory=list)] = (7,)) -> list[int]:
        return [a, *b]

    named = AfterValidator(lambda text, info: text + (info.field_name or ""))

    @app.job
    def validated(text: Annotated[str, named]) -> str:
        return text

    assert (defaulted.run(1), validated.run("x")) == ([1, 7], "x")
