import asyncio
import multiprocessing
import threading
from datetime import date

import pytest
from pydantic import BaseModel, SecretStr

from tests.support.waiting import eventually
from treadle import (
    App,
    InvalidArguments,
    JobCancelled,
    JobFailed,
    JobNotFound,
    ResultTimeout,
    Retry,
    StepFailed,
    UsageError,
    current,
    each,
)
from treadle.testing import Harness


def values(handle, after=None):
    return [output.value for output in handle.stream(after, timeout=60)]


def saying(app):
    @app.job
    def say(words: list[str]) -> None:
        for word in words:
            current().emit(word)
            if word == "fail":
                raise ValueError("it said fail")

    return say


def test_values_arrive_while_the_job_runs(app):
    heard = threading.Semaphore(0)

    @app.job
    def converse() -> None:
        for n in range(3):
            current().emit(n)
            assert heard.acquire(timeout=60)

    async def listen(handle):
        seen = []
        async for output in handle.astream(timeout=60):
            seen.append((output.value, output.step, output.execution))
            heard.release()
        return seen

    with app.worker():
        assert asyncio.run(listen(converse.enqueue())) == [(n, None, 1) for n in range(3)]


def test_any_json_comes_back_and_models_become_json(app):
    class Login(BaseModel):
        on: date
        password: SecretStr

    plain = [None, "", "\0'\"\\ 🧵", 2**70, 0.1, {"$treadle.secret": [True, {}]}]

    @app.job
    def tell() -> None:
        for value in (*plain, Login(on=date(2030, 1, 1), password="hush")):
            current().emit(value)
        changing = [1]
        current().emit(changing)
        changing.append(2)

    with app.worker():
        login = {"on": "2030-01-01", "password": "**********"}
        assert values(tell.enqueue()) == [*plain, login, [1]]


def test_a_cursor_goes_on_from_its_value_and_no_other_is_taken(memory_app):
    say, words = saying(memory_app), [letter * 30_000 for letter in "abcdefgh"]
    with memory_app.worker():
        handle, other = say.enqueue(words), say.enqueue(["x"])
        cursors = [output.cursor for output in handle.stream(timeout=60)]
        [foreign] = [output.cursor for output in other.stream(timeout=60)]
    for done, cursor in enumerate([" ", *cursors]):
        assert values(handle, f" {cursor.upper()}\n") == words[done:]
    for wrong in (foreign, "3", 3, cursors[0] + "x"):
        with pytest.raises(UsageError, match="is not a cursor of the stream"):
            handle.stream(wrong)


def test_it_ends_as_the_job_does_and_goes_with_it(memory_app):
    say, seen = saying(memory_app), []
    with Harness(memory_app) as harness:
        failing, cancelled = say.enqueue(["a", "fail"]), say.enqueue([])
        with pytest.raises(ResultTimeout, match="under a Harness nothing runs"):
            next(failing.stream())
        cancelled.cancel()
        harness.run_until_idle()
        with pytest.raises(JobFailed, match="it said fail"):
            seen.extend(output.value for output in failing.stream())
        assert seen == ["a", "fail"]
        with pytest.raises(JobCancelled):
            values(cancelled)

        reading = failing.stream()
        next(reading)
        memory_app.store.delete([failing.id])
        for stream in (reading, failing.stream()):
            with pytest.raises(JobNotFound):
                list(stream)


def test_a_stream_that_is_still_being_read_follows_a_redrive(memory_app, monkeypatch):
    words = ["second", "first"]

    @memory_app.job
    def talk() -> None:
        current().emit(words.pop())
        if words:
            raise ValueError("the first time")

    with Harness(memory_app) as harness:
        output = memory_app.store.output

        def read_and_run(*query, **options):
            found = output(*query, **options)
            harness.run_until_idle()
            return found

        monkeypatch.setattr(memory_app.store, "output", read_and_run)
        handle = talk.enqueue()
        stream = handle.stream()
        assert next(stream).value == "first"  # It was stored between a read and the ending.
        handle.redrive()
        assert [output.value for output in stream] == ["second"]


def test_a_timeout_says_what_the_job_waits_for(memory_app):
    with pytest.raises(ResultTimeout, match="worker"):
        next(saying(memory_app).enqueue(["a"]).stream(timeout=0.01))


def test_a_run_streams_its_steps_and_a_step_streams_its_own(app):
    say = saying(app)

    @app.workflow
    def inner() -> None:
        each(say, [["b"], ["c"]])

    @app.workflow
    def outer() -> None:
        first = say.using(name="first").step(["a"])
        nested = inner.using(needs=first).step()
        say.using(name="last", needs=nested).step(["fail"])

    with app.worker():
        run, seen = outer.enqueue(), []
        with pytest.raises(StepFailed):
            seen.extend((output.step, output.value) for output in run.stream(timeout=60))
    seen[1:3] = sorted(seen[1:3])
    assert seen == [("first", "a"), ("inner/say[0]", "b"), ("inner/say[1]", "c"), ("last", "fail")]
    steps = run.status().steps
    assert values(app.jobs.get(steps["first"].id)) == ["a"]
    assert sorted(values(app.jobs.get(steps["inner"].id))) == ["b", "c"]
    assert [output.value for output in steps["last"].last_output] == ["fail"]


def test_steps_of_nested_runs_are_told_apart_by_their_paths(memory_app):
    say = saying(memory_app)

    @memory_app.workflow
    def agent(word: str) -> None:
        say.step([word])

    @memory_app.workflow
    def team() -> None:
        each(agent, ["a", "b"])

    with Harness(memory_app) as harness:
        run = team.enqueue()
        harness.run_until_idle()
        assert {x.step: x.value for x in run.stream()} == {"agent[0]/say": "a", "agent[1]/say": "b"}
        assert [x.step for x in run.status().steps["agent[1]"].last_output] == ["say"]


@pytest.mark.parametrize("as_step", [False, True])
def test_the_stream_of_a_cancelled_job_has_its_last_values(app, monkeypatch, as_step):
    monkeypatch.setattr("treadle.client.output._LINGER", 60 * 10**6)

    @app.job
    def talk() -> None:
        current().emit("first")
        eventually(lambda: current().cancelled)
        current().emit("last")

    @app.workflow
    def flow() -> None:
        talk.step()

    with app.worker():
        handle = (flow if as_step else talk).enqueue()
        stream = handle.stream(timeout=60)
        assert next(stream).value == "first"
        handle.cancel()
        assert next(stream).value == "last"
        with pytest.raises(JobCancelled):
            next(stream)


@pytest.mark.parametrize("method", ["emit", "checkpoint"])
def test_a_workflows_own_function_is_sent_to_its_steps(memory_app, method):
    @memory_app.workflow
    def chatty() -> None:
        getattr(current(), method)("again and again")

    with pytest.raises(JobFailed, match=f"would repeat {method}.*in one of its steps"):
        chatty.run()


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (object(), "it is not JSON"),
        ({"score": float("nan")}, "value.score: NaN"),
        (float("inf"), "finite numbers"),
        ("\ud800", "lone surrogate"),
        (nested(200), "nested past the limit"),
    ],
    ids=range(5),
)
def test_what_is_not_json_is_refused(value, message):
    with pytest.raises(InvalidArguments, match=f"nothing was emitted.*{message}"):
        current().emit(value)


def test_the_limit_counts_all_executions_and_a_refusal_loses_nothing(app):
    block = "x" * (6 * 2**20)

    @app.job
    def verbose() -> None:
        job = current()
        try:
            job.emit(block)
        finally:
            job.emit(job.execution)
        raise ConnectionError

    with app.worker():
        handle, seen = verbose.using(retry=Retry(attempts=3, delay=0)).enqueue(), []
        with pytest.raises(JobFailed, match="over the limit of 16 MiB"):
            seen.extend(output.value == block or output.value for output in handle.stream())
    assert seen == [True, 1, True, 2, 3]


def test_the_threads_of_a_job_keep_their_own_order_and_cannot_emit_after_it(memory_app):
    contexts = []

    @memory_app.job
    def chorus() -> None:
        contexts.append(job := current())
        threads = [
            threading.Thread(target=lambda v=voice: [job.emit([v, n]) for n in range(500)])
            for voice in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    with memory_app.worker():
        heard = values(chorus.enqueue())
    assert sorted(heard, key=lambda value: value[0]) == [
        [voice, n] for voice in range(4) for n in range(500)
    ]
    with pytest.raises(UsageError, match="has ended"):
        contexts[0].emit("late")


def emit_in_vain():
    with pytest.raises(UsageError, match="forked"):
        current().emit("it would be lost")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.posix
def test_a_process_that_a_job_forked_is_told_that_it_cannot_emit(memory_app):
    @memory_app.job
    def fork() -> int | None:
        process = multiprocessing.get_context("fork").Process(target=emit_in_vain)
        process.start()
        process.join()
        return process.exitcode

    assert fork.run() == 0


@pytest.mark.stores("sqlite")
def test_a_job_waits_while_the_store_refuses_its_output_and_others_go_on(
    app, url, namespace, monkeypatch
):
    monkeypatch.setattr("treadle.worker.output._LONGEST_PAUSE", 0.2)
    say = saying(app)
    app.store.native.execute(f"""
        CREATE TRIGGER refuse BEFORE INSERT ON "{namespace}.output" WHEN NEW.body LIKE '%big%'
        BEGIN SELECT RAISE(ABORT, 'too big'); END
    """)  # fmt: skip
    with app.worker(lease=2):
        held, unwanted = say.enqueue(["a", "big", "b"]), say.enqueue(["big"])
        eventually(lambda: all("too big" in handle.why() for handle in (held, unwanted)))
        assert values(say.enqueue(["c"])) == ["c"]
        assert not held.status().state.finished
        unwanted.cancel()
        eventually(lambda: not app.store.get([unwanted.id])[0].claimed)
        with App(url, namespace=namespace) as owner:
            owner.store.native.execute("DROP TRIGGER refuse")
        assert values(held) == ["a", "big", "b"]
