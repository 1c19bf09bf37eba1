"""What each item of a batch gets, and what is refused."""

from collections.abc import Sequence
from datetime import date
from functools import wraps

import numpy
import pytest
from pydantic import BaseModel

from treadle import (
    Abort,
    Concurrency,
    InvalidArguments,
    JobFailed,
    Retry,
    Snooze,
    Throttle,
    UsageError,
    current,
    each,
)
from treadle.testing import Harness


class Point(BaseModel):
    x: int


@pytest.fixture
def app(memory_app):
    return memory_app


@pytest.fixture
def harness(app):
    with Harness(app) as harness:
        yield harness


def test_an_exception_in_a_place_is_that_items_alone(app, harness):
    calls = []

    @app.batch(retry=Retry(attempts=2, delay=10, jitter=0))
    def judge(words: list[str]) -> list[str | Exception]:
        calls.append(words)
        errors = {"bad": ValueError("no"), "fatal": Abort("never")}
        errors |= {"later": Snooze(10)} if len(calls) == 1 else {}
        return [errors.get(word, word) for word in words]

    handles = [judge.enqueue(word) for word in ("good", "bad", "fatal", "later")]
    harness.advance(60)
    assert [(x.status().state, x.status().attempts) for x in handles] == [
        ("succeeded", 1), ("failed", 2), ("failed", 1), ("succeeded", 1),
    ]  # fmt: skip
    assert [sorted(call) for call in calls[1:]] == [["bad", "later"]]
    assert handles[1].status().error.message == "no"
    errors = [[x.error and x.error.type for x in handle.status().history] for handle in handles]
    assert errors == [[None], ["ValueError"] * 2, ["Abort"], [None, None]]


def test_a_throttle_counts_items(app, harness):
    sizes = []

    @app.batch(size=8, throttle=Throttle(3, per=60, burst=3))
    def send(items: list[int]) -> None:
        sizes.append(len(items))

    app.enqueue_many(map(send.bind, range(5)))
    harness.advance(0)
    assert sizes == [3]
    harness.advance(60)
    assert sizes == [3, 1, 1]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (KeyError("down"), "down"),
        ([1], "1 result for 2 items"),
        ([1, 2, 3], "3 results for 2 items"),
        (None, "returned NoneType"),
        ("ab", "returned str"),
        ({1: 1, 2: 2}, "returned dict"),
    ],
)
def test_a_raise_or_a_wrong_list_fails_the_attempt_of_all(app, harness, answer, message):
    @app.batch(retry=1)
    def broken(items: list[int]) -> list[int]:
        if isinstance(answer, Exception):
            raise answer
        return answer

    retried, final = broken.enqueue(1), broken.using(retry=0).enqueue(2)
    harness.advance(0)
    assert (retried.status().state, final.status().state) == ("scheduled", "failed")
    assert message in final.status().error.message


def test_items_and_results_are_validated_one_by_one(app, harness):
    @app.batch
    def mirror(points: Sequence[Point]) -> list[Point]:
        return [Point(x=-point.x) if point.x else "origin" for point in points]

    with pytest.raises(InvalidArguments):
        mirror.enqueue([Point(x=1)])
    good, unfit = mirror.enqueue(Point(x=1)), mirror.enqueue(Point(x=0))
    outdated = mirror.bind(Point(x=2))._new_job()._replace(payload='{"points": "old"}')
    app.store.enqueue([outdated])
    harness.run_until_idle()
    assert good.result() == Point(x=-1)
    assert unfit.status().error.type == "InvalidResult"
    assert mirror.get(outdated.id).status().error.type == "InvalidArguments"


def test_a_plain_call_takes_the_list_and_run_takes_an_item_without_waiting(app):
    def passes_args(function):
        return wraps(function)(lambda *args: function(*args))

    @app.batch(wait=3600)
    @passes_args
    def halve(numbers: list[float]) -> list[float]:
        return numpy.array(numbers) / 2

    @app.workflow
    def halves() -> list[float]:
        return each(halve, [2, 4])

    assert list(halve([1.0, 3.0])) == [0.5, 1.5]
    assert (halve.run(5.0), halves.run()) == (2.5, [1, 2])


@pytest.mark.parametrize("method", ["checkpoint", "emit"])
def test_a_call_has_no_checkpoint_or_output(app, method):
    @app.batch
    def keeps(items: list[int]) -> None:
        getattr(current(), method)(1)

    with pytest.raises(JobFailed, match=f"is a batch.*{method}"):
        keeps.run(1)


def test_a_call_sees_only_what_its_items_share(app, harness):
    seen, tenants = [], iter("aab")
    app.stamp(lambda *_: {"tenant": next(tenants), "site": "eu"})

    @app.batch
    def look(items: list[int]) -> None:
        seen.append((current().id, current().metadata))
        current().progress(1, 2)

    first = look.enqueue(1)
    harness.run_until_idle()
    handles = [look.enqueue(2), look.enqueue(3)]
    harness.run_until_idle()
    assert [metadata for _, metadata in seen] == [{"tenant": "a", "site": "eu"}, {"site": "eu"}]
    assert len({*(id for id, _ in seen), first.id, *(x.id for x in handles)}) == 5
    assert [handle.status().progress.completed for handle in handles] == [1, 1]


def test_a_call_has_the_highest_attempt_of_its_items(app, harness):
    seen = []

    @app.batch(retry=Retry(attempts=2, delay=10, jitter=0))
    def look(items: list[int]) -> None:
        seen.append((sorted(items), current().attempt))
        if items == [1]:
            raise ConnectionError

    look.enqueue(1)
    look.using(delay=10).enqueue(2)
    harness.advance(10)
    assert seen == [([1], 1), ([1, 2], 2)]


def test_a_call_has_a_tick_only_if_all_its_items_have_that_one(app, harness):
    @app.batch
    def days(items: list[int]) -> list[int]:
        return [current().scheduled_for.day] * len(items)

    app.schedule("@daily", days.bind(0), name="daily", paused=True)
    [alone] = app.schedules.backfill("daily", date(2020, 1, 7), date(2020, 1, 8))
    harness.run_until_idle()
    mixed = app.schedules.backfill("daily", date(2020, 1, 1), date(2020, 1, 3))
    harness.run_until_idle()
    assert alone.result() == 7
    assert all("several ticks" in handle.status().error.message for handle in mixed)


def items(numbers: list[int]) -> None: ...
def two(numbers: list[int], more: int) -> None: ...
def keyword(*, numbers: list[int]) -> None: ...
def scalar(number: int) -> None: ...
def total(numbers: list[int]) -> int: ...


@pytest.mark.parametrize(
    ("function", "options", "advice"),
    [
        (items, {"size": 64, "concurrency": 4}, "concurrency=256"),
        (items, {"concurrency": Concurrency(1, ordered=True)}, "limits count items"),
        (items, {"size": 0}, "size=0"),
        (items, {"size": 10_001}, "10,000"),
        (items, {"wait": -1}, "wait"),
        (items, {"sise": 4}, "size"),
        (two, {}, "one parameter"),
        (keyword, {}, "by position"),
        (scalar, {}, "in place of int"),
        (total, {}, "in place of int"),
    ],
)
def test_a_wrong_definition_is_refused_with_advice(app, function, options, advice):
    with pytest.raises(UsageError, match=advice):
        app.batch(**options)(function).enqueue(1)


@pytest.mark.parametrize("function", [scalar, total])
def test_a_wrong_annotation_is_refused_every_time(app, function):
    job = app.batch(function)
    for argument in (1, 1, [1]):
        with pytest.raises(UsageError, match="in place of int"):
            job.enqueue(argument)


@pytest.mark.parametrize(
    ("options", "advice"), [({"timeout": 5}, "whole call"), ({"concurrency": 2}, "count items")]
)
def test_an_item_cannot_have_what_is_the_calls(app, options, advice):
    with pytest.raises(UsageError, match=advice):
        app.batch(items).using(**options)
