import asyncio
import contextvars
import itertools
import logging
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest

import treadle
from tests.support.processes import ON_WINDOWS, Process
from tests.support.waiting import eventually
from treadle import (
    Abort,
    Rejected,
    Retry,
    Snooze,
    UsageError,
    aensure,
    aensure_all,
    aensure_all_streamed,
    ensure_all,
    ensure_all_streamed,
)

AT_ONCE = Retry(attempts=3, delay=0)


@pytest.fixture(params=["sync", "async"])
def ensure(request):
    if request.param == "sync":
        return treadle.ensure
    return lambda function, **options: asyncio.run(aensure(function, **options))


def script(*steps):
    """A function that raises or returns each of these in turn."""
    remaining = iter(steps)

    def function():
        if isinstance(step := next(remaining), BaseException):
            raise step
        return step

    return function


def test_it_retries_until_the_result_is_accepted(ensure, caplog):
    events, retries = [], []
    unsubscribe = treadle.subscribe(events.append, "info", "warn")
    outcome = ensure(
        script(OSError("down"), Snooze(0), 0, 5), accept=lambda n: n > 0, on_retry=retries.append
    )
    assert len(events) == 3
    unsubscribe()
    assert (outcome.ok, outcome.unwrap(), outcome.attempts) == (True, 5, 3)
    assert [event.data["error"].type for event in retries] == ["OSError", "Rejected"]
    assert events[:2] == retries
    assert (events[2].job_id, events[2].data) == (None, {"result": 5})
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2


def test_giving_up(ensure, caplog):
    error = KeyError("last")
    with caplog.at_level(logging.DEBUG, "treadle"):
        outcome = ensure(script(OSError(), OSError(), error), retry=AT_ONCE, on_retry=logging.DEBUG)
    assert (outcome.ok, outcome.error, outcome.attempts) == (False, error, 3)
    assert {r.levelname for r in caplog.records if "retrying" in r.getMessage()} == {"DEBUG"}
    with pytest.raises(Rejected):
        ensure(lambda: 0, retry=Retry(delay=0, on=OSError), accept=bool, raises=True)
    assert ensure(script(Abort("no"))).attempts == 1
    assert ensure(script(KeyError()), retry=Retry(on=OSError)).attempts == 1


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_stop_iteration_is_an_error_like_any_other(ensure, timeout):
    options = {"retry": Retry(attempts=3, delay=0, on=StopIteration), "timeout": timeout}
    from_accept = ensure(lambda: iter([]), accept=next, **options)
    for outcome in ensure(script(), **options), from_accept:
        assert (type(outcome.error), outcome.attempts) == (StopIteration, 3)

    own = RuntimeError("the function's own")
    own.__cause__ = StopIteration()
    assert ensure(script(own), **options).error is own


def test_it_waits_for_its_start(ensure):
    at = datetime.now(UTC) + timedelta(milliseconds=30)
    assert ensure(lambda: datetime.now(UTC), at=at).value >= at - timedelta(milliseconds=1)


def test_a_coroutine_that_times_out_is_cancelled(ensure):
    cancelled = []

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    outcome = ensure(lambda: hang(), retry=AT_ONCE, timeout=0.2)
    assert (isinstance(outcome.error, TimeoutError), len(cancelled)) == (True, 3)


def test_a_plain_function_that_times_out_is_not_called_again_until_it_returns(ensure):
    log, timed_out = [], threading.Event()

    def slow():
        log.append("in")
        if len(log) == 1:
            timed_out.wait(30)
            threading.Event().wait(0.05)  # A second call would come in now.
        log.append("out")

    outcome = ensure(slow, retry=Retry(attempts=9, delay=0), timeout=0.2, on_retry=timed_out.set)
    assert (outcome.ok, log) == (True, ["in", "out", "in", "out"])


def test_mistakes_are_not_retried(ensure):
    with pytest.raises(UsageError, match="lambda"):
        ensure("result")
    with pytest.raises(UsageError, match="Did you mean 'retry'"):
        ensure(print, retries=3)


@pytest.mark.parametrize("call", ["ensure(fail)", "ensure_all([fail, fail])"])
def test_ctrl_c_gets_through_an_endless_retry(call):
    code = f"from treadle import *\ndef fail(): print(flush=True); 1 / 0\n{call}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with Process([sys.executable, "-c", code], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == (0xC000013A if ON_WINDOWS else -signal.SIGINT)


def test_ctrl_c_gets_through_while_an_error_is_being_described():
    class Interrupted(Exception):
        def __str__(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        treadle.ensure(script(Interrupted(), "went on"))


def test_cancellation_gets_through_even_a_function_that_swallows_it():
    async def main():
        inside = asyncio.Event()

        async def swallow():
            try:
                inside.set()
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                raise OSError from None

        task = asyncio.create_task(aensure_all([swallow, swallow]))
        await inside.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())


@pytest.mark.parametrize("run", [ensure_all, lambda *a, **k: asyncio.run(aensure_all(*a, **k))])
def test_all_run_at_once_and_come_back_in_order(run):
    together = threading.Barrier(3, timeout=30)
    calls = [lambda n=n: (together.wait(), 6 // n)[1] for n in (1, 0, 2, 3, 6, -1)]
    assert [outcome.value for outcome in run(calls, concurrency=3, retry=0)] == [
        6,
        None,
        3,
        2,
        1,
        -6,
    ]


def test_streams_are_lazy_and_may_be_unordered():
    taken = itertools.count()
    stream = ensure_all_streamed(((lambda n=n: n) for n in taken), concurrency=4)
    assert [outcome.value for outcome in itertools.islice(stream, 3)] == [0, 1, 2]
    assert next(taken) <= 7

    async def main():
        first_may_end = asyncio.Event()

        async def calls():
            yield first_may_end.wait
            yield lambda: "second"

        values = []
        async for outcome in aensure_all_streamed(calls(), ordered=False):
            values.append(outcome.value)
            first_may_end.set()
        return values

    assert asyncio.run(main()) == ["second", True]


def test_all_share_a_few_threads_but_no_context_and_leave_no_thread_behind():
    note, threads = contextvars.ContextVar("note"), set()
    note.set("the caller's")

    def call():
        threads.add(threading.current_thread())
        found = note.get()
        note.set("a call's")
        return found

    assert {outcome.value for outcome in ensure_all([call] * 200, 3)} == {"the caller's"}
    assert len(threads) <= 3
    eventually(lambda: not any(thread.is_alive() for thread in threads))


def test_calls_that_have_not_begun_are_dropped_when_the_input_fails():
    go, began = threading.Event(), []

    def calls():
        yield lambda: began.append(threading.current_thread()) or go.wait(30)
        yield lambda: began.append("the second")
        eventually(lambda: began)
        raise KeyError

    with pytest.raises(KeyError):
        ensure_all(calls(), concurrency=1)
    go.set()
    began[0].join(30)
    assert len(began) == 1
