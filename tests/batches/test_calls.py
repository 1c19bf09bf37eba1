"""How a worker gathers items into calls."""

import asyncio
import json
import os
import threading

import pytest

from tests.batches import bundles
from tests.support.waiting import eventually
from treadle import Concurrency, JobCancelled, JobFailed, JobTimeout, WorkerLost, current, each


def enqueue_all(app, job, items):
    return app.enqueue_many(map(job.bind, items))


@pytest.mark.parametrize("concurrency", [1, 4, 32])
def test_a_backlog_goes_in_full_calls_and_each_item_gets_its_result(app, concurrency):
    sizes = []

    @app.batch(size=8, wait=0)
    def double(numbers: list[int]) -> list[int]:
        sizes.append(len(numbers))
        return [2 * n for n in numbers]

    handles = enqueue_all(app, double, range(43))
    with app.worker(concurrency):
        assert [handle.result(60) for handle in handles] == list(range(0, 86, 2))
    assert sorted(sizes) == [3, 8, 8, 8, 8, 8]


def test_a_call_waits_for_more_items_until_it_is_full(app):
    @app.batch(size=3, wait=3600)
    async def company(items: list[str]) -> list[list[str]]:
        return [items] * len(items)

    with app.worker(1):
        handles = []
        for item in "abc":
            handles.append(company.enqueue(item))
            eventually(lambda: handles[-1].status().state != "queued")
        assert [handle.result(60) for handle in handles] == [["a", "b", "c"]] * 3


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("ending", ["its wait", "a pause", "a shutdown"])
def test_a_call_that_is_not_full_starts_at(app, ending):
    @app.batch(size=64, wait=0.05 if ending == "its wait" else 3600)
    def count(items: list[int]) -> list[int]:
        return [len(items)] * len(items)

    handles = enqueue_all(app, count, range(2))
    with app.worker() as worker:
        eventually(lambda: handles[-1].status().state != "queued")
        {"a pause": worker.pause, "a shutdown": worker.close}.get(ending, lambda: None)()
        assert [handle.result(60) for handle in handles] == [2, 2]


def test_a_call_takes_one_slot(app):
    started, go = [], threading.Event()

    @app.batch(size=5, wait=3600)
    def hold(items: list[int]) -> None:
        started.append(len(items))
        go.wait(60)

    @app.job
    def other() -> None: ...

    handles = [*enqueue_all(app, hold, range(20)), other.enqueue()]
    with app.worker(2):
        eventually(lambda: started == [5, 5])
        assert app.queue().stats()["running"] == 10
        go.set()
        assert [handle.result(60) for handle in handles] == [None] * 21
    assert started == [5] * 4


def test_a_limit_counts_items(app):
    inside, most = [], []

    @app.batch(size=4, wait=0.01, concurrency=Concurrency(6))
    async def limited(items: list[int]) -> None:
        inside.extend(items)
        most.append(len(inside))
        await asyncio.sleep(0)
        for item in items:
            inside.remove(item)

    enqueue_all(app, limited, range(40))
    with app.worker() as worker:
        worker.wait_idle(60)
    assert app.queue().stats()["succeeded"] == 40
    assert 4 <= max(most) <= 6


def test_steps_and_the_items_of_an_each_share_calls(app):
    sizes = []

    @app.batch(size=5, wait=3600)
    def shout(texts: list[str]) -> list[str]:
        sizes.append(len(texts))
        return [text.upper() for text in texts]

    @app.job
    def split(text: str) -> list[str]:
        return text.split()

    @app.workflow
    def loudly(text: str) -> tuple[str, list[str]]:
        words = split.step(text)
        return shout.step(words[0]), each(shout, words)

    with app.worker():
        assert loudly.enqueue("a b c d").result(60) == ("A", ["A", "B", "C", "D"])
    assert sizes == [5]


def test_cancelling_an_item_discards_only_its_result(app):
    seen, go = [], threading.Event()

    @app.batch(size=3, wait=3600)
    def hold(items: list[str]) -> list[tuple[str, bool]]:
        seen.append(items)
        go.wait(60)
        return [(item, current().cancelled) for item in items]

    with app.worker() as worker:
        early = hold.enqueue("early")
        eventually(lambda: early.status().state == "running")
        early.cancel()
        eventually(lambda: not worker._dispatcher.executions)
        a, b, c = enqueue_all(app, hold, "abc")
        eventually(lambda: seen)
        a.cancel()
        eventually(lambda: any(x.stopped for x in [*worker._dispatcher.executions.values()]))
        go.set()
        assert (b.result(60), c.result(60)) == (("b", False), ("c", False))
    with pytest.raises(JobCancelled):
        a.result(60)
    assert seen == [["a", "b", "c"]]


@pytest.mark.stores("sqlite")
def test_a_call_stops_when_all_its_items_are_cancelled(app):
    began, stopped = threading.Event(), threading.Event()

    @app.batch(size=2, wait=3600)
    async def endless(items: list[int]) -> None:
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    with app.worker():
        handles = enqueue_all(app, endless, range(2))
        assert began.wait(60)
        for handle in handles:
            handle.cancel()
        assert stopped.wait(60)


@pytest.fixture
def in_children(url, namespace):
    bundles.app.connect(url, namespace)
    with bundles.app as app:
        yield app


@pytest.mark.stores("sqlite")
def test_a_call_takes_one_child_and_its_items_get_their_outcomes_and_its_log(in_children):
    handles = enqueue_all(in_children, bundles.lengths, ["a", "", "ccc", "dd"])
    with in_children.worker(max_children=1):
        with pytest.raises(JobFailed, match="ValueError: empty"):
            handles[1].result(60)
        results = [handles[n].result(60) for n in (0, 2, 3)]
    assert [result[:2] for result in results] == [(1, 4), (3, 4), (2, 4)]
    assert results[0][2] != os.getpid()
    assert [handle.status().logs for handle in handles] == [["measuring items=4"]] * 4


@pytest.mark.stores("sqlite")
def test_the_timeout_is_for_the_call_and_kills_its_child(in_children):
    with in_children.worker():
        for handle in enqueue_all(in_children, bundles.hangs, range(3)):
            with pytest.raises(JobTimeout):
                handle.result(60)


@pytest.mark.stores("sqlite")
def test_an_item_that_kills_its_child_fails_no_other(in_children):
    innocent, killer = enqueue_all(in_children, bundles.fragile, ["live", "die"])
    with in_children.worker():
        assert innocent.result(100) == "live"
        with pytest.raises(WorkerLost):
            killer.result(100)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("values", [[1, "bb", 3, "dddd"], [1, 2, 3, 4]])
def test_steps_stored_before_their_job_became_a_batch_get_their_own_arguments(
    app, in_children, values
):
    @app.job
    def echo(value: str | int) -> str | int:
        return value

    @app.job(name=bundles.lengths.name, queue="after the deploy")
    def length(texts: str | int) -> None: ...

    @app.workflow
    def measure(values: list[str | int]) -> None:
        for value in values:
            length.step(echo.step(value))

    run = measure.enqueue(values)
    with app.worker(1, queues="default") as worker:
        worker.wait_idle(60)
    with in_children.worker() as worker:
        worker.wait_idle(60)

    ids = [step.id for step in run.status().steps.values() if step.name == length.name]
    texts = [value for value in values if isinstance(value, str)]
    for value, step in zip(values, app.store.get(ids), strict=True):
        if value in texts:
            assert (step.state, json.loads(step.payload)) == ("succeeded", {"texts": value})
            assert json.loads(step.result)[:2] == [len(value), len(texts)]
        else:
            assert step.state == "failed"
            assert str(value) in json.loads(step.error)["message"]


@pytest.mark.stores("sqlite")
def test_a_burst_does_not_wait_for_items_that_cannot_come(in_children, processes):
    later = bundles.patient.using(delay=2 * 86_400).enqueue(0)
    handles = enqueue_all(in_children, bundles.patient, range(2))
    assert processes.worker("--burst", target=bundles.__name__, lease=60).wait(100) == 0
    assert [handle.result(0) for handle in handles] == [2, 2]
    assert later.status().state == "scheduled"


@pytest.mark.stores("sqlite")
def test_a_burst_waits_for_items_that_a_throttle_is_about_to_let_through(in_children, processes):
    handles = enqueue_all(in_children, bundles.throttled, range(4))
    assert processes.worker("--burst", target=bundles.__name__, lease=60).wait(100) == 0
    assert [handle.result(0) for handle in handles] == [4] * 4
