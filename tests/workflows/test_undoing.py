"""Undoing the steps of a run that fails, times out or is cancelled."""

from types import SimpleNamespace

import pytest

from tests.stores import kit
from tests.support.errors import raised
from tests.support.waiting import eventually
from treadle import (
    Abort,
    Breaker,
    Concurrency,
    JobCancelled,
    JobFailed,
    JobTimeout,
    Retry,
    StepFailed,
    UndoFailed,
    UsageError,
    WorkerLost,
    current,
    each,
    resolve,
    timer,
)
from treadle.testing import Harness
from treadle.workflows import planning

DAY = 86_400
in_memory = pytest.mark.stores("memory")


@pytest.fixture
def shop(app, jobs):
    """`log` has `n` for each `do`, and `-n` for each undo. Both fail for what is `broken`."""
    ids = []

    def act(n):
        jobs.ran.append(n)
        if n in jobs.broken:
            raise KeyError(n)

    @app.job
    def back(result: str, n: int) -> None:
        assert result == f"did {n}"
        act(-n)

    @app.job
    def do(n: int, first: object = None) -> str:
        ids.append(current().id)
        act(n)
        return f"did {n}"

    return SimpleNamespace(
        log=jobs.ran, broken=jobs.broken, ids=ids, back=back, plain=do, do=do.using(undo=back)
    )


def test_steps_are_undone_after_their_dependents_and_before_the_run_ends(app, shop):
    @app.workflow
    def flow() -> str:
        first = shop.do.step(1)
        second = shop.do.step(3, shop.plain.step(2, first))
        return shop.do.step(4, second)

    shop.broken.add(4)
    events = app.events()
    with app.worker():
        handle = flow.enqueue()
        assert raised(StepFailed, handle.result, 30).value.path == "do#4"
        assert shop.log == [1, 2, 3, 4, -3, -1]
        ends = (event for event in events if event.type.endswith(("succeeded", "failed")))
        assert [next(ends).type for _ in range(7)][-2:] == ["job.succeeded", "workflow.failed"]
        assert list(handle.status().steps)[4:] == ["undo:do#3", "undo:do"]

        shop.broken.clear()
        handle.redrive()
        assert handle.result(30) == "did 4"
    assert shop.log[6:] == [1, 2, 3, 4]
    assert len(set(shop.ids)) == 8
    assert list(handle.status().steps) == ["do", "do#2", "do#3", "do#4"]


def test_a_step_depends_on_those_resolved_before_it(app, shop):
    @app.workflow
    def flow() -> None:
        resolve(shop.plain.step(1))
        for n in (2, 3, 4):
            resolve(shop.do.step(n))
        resolve(shop.plain.step(5))
        if shop.broken:
            raise Abort("declined")

    shop.broken.add("something")
    with app.worker():
        handle = flow.enqueue()
        raised(JobFailed, handle.result, 30).match("declined")
        shop.broken.clear()
        handle.redrive()
        handle.result(30)
    assert shop.log == [1, 2, 3, 4, 5, -4, -3, -2, 2, 3, 4, 5]


def test_a_cancel_lets_a_running_step_finish_and_then_undoes_it(app, jobs, shop):
    @app.job
    def release() -> None:
        shop.log.append("release")

    @app.workflow
    def flow() -> None:
        shop.do.step(2, jobs.hold.using(undo=release).step())

    with app.worker():
        handle = flow.enqueue()
        eventually(lambda: shop.log)
        assert (handle.cancel("out of stock"), handle.cancel()) == (True, False)
        assert "was cancelled (out of stock)" in handle.why()
        assert handle.status().steps["hold"].state == "running"
        jobs.go.set()
        raised(JobCancelled, handle.result, 30).match("out of stock")
    assert (shop.log, handle.status().reason) == (["hold", "release"], "out of stock")


@in_memory
def test_neither_a_timeout_nor_a_cancel_stops_an_undo(app, shop):
    @app.workflow(timeout=60)
    def flow() -> None:
        undo = shop.back.using(retry=Retry(attempts=2, delay=600, jitter=False))
        timer(DAY, after=[shop.plain.using(undo=undo).step(1)])

    shop.broken.add(-1)
    with Harness(app) as harness:
        handle = flow.enqueue()
        harness.advance(61)
        assert "is undoing its steps" in handle.why()
        handle.cancel()
        assert not app.jobs.get(handle.status().steps["undo:do"].id).cancel()
        shop.broken.clear()
        harness.advance(600)
        raised(JobTimeout, handle.result)
    assert shop.log == [1, -1, -1]


def test_items_and_nested_runs_are_undone_and_redriven(app, shop):
    @app.job
    def forget(n: int) -> None:
        shop.log.append(f"forget {n}")

    @app.workflow
    def inner(n: int, first: object = None) -> str:
        return shop.do.step(n + 1, shop.plain.step(n))

    @app.workflow
    def flow() -> str:
        items = each(shop.do, [1, 2], first="shared")
        nested = each(inner, [10], inner.step(20, items))
        return shop.plain.step(99, inner.using(undo=forget, name="whole").step(30, nested))

    shop.broken.add(99)
    with app.worker():
        handle = flow.enqueue()
        raised(StepFailed, handle.result, 30)
        assert shop.log[2:-2] == [20, 21, 10, 11, 30, 31, 99, "forget 30", -11, -21]
        assert sorted(shop.log[-2:]) == [-2, -1]
        assert {"undo:do[1]", "undo:inner/do#2", "undo:inner#2[0]/do#2"} < {*handle.status().steps}
        shop.log.clear()
        shop.broken.clear()
        handle.redrive()
        assert handle.result(30) == "did 99"
    assert (sorted(shop.log[:2]), shop.log[2:]) == ([1, 2], [20, 21, 10, 11, 30, 31, 99])


@pytest.mark.parametrize("in_each", [False, True])
def test_a_redrive_keeps_what_was_not_undone_inside_a_nested_run(app, shop, in_each):
    @app.workflow
    def inner(n: int) -> str:
        return shop.do.step(2, shop.plain.step(n))

    @app.workflow
    def flow() -> str:
        return shop.plain.step(3, each(inner, [1]) if in_each else inner.step(1))

    shop.broken.add(3)
    with app.worker():
        handle = flow.enqueue()
        for _ in range(2):
            raised(StepFailed, handle.result, 30)
            shop.broken -= {3} if len(shop.log) > 4 else set()
            handle.redrive()
        assert handle.result(30) == "did 3"
    assert shop.log == [1, 2, 3, -2, 2, 3, -2, 2, 3]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("cancelled", [False, True])
def test_after_a_failed_undo_a_redrive_only_finishes_the_undos(app, shop, nested, cancelled):
    @app.workflow
    def inner() -> None:
        last = shop.do.step(2, shop.do.step(1))
        shop.plain.using(delay=DAY * cancelled).step(3, last)

    @app.workflow(retry=3)
    def outer() -> None:
        with pytest.raises(StepFailed):
            resolve(inner.step())

    shop.broken |= {3, -2}
    with app.worker():
        handle = (outer if nested else inner).enqueue()
        if cancelled:
            eventually(lambda: "is due" in handle.why())
            handle.cancel()
        first = "JobCancelled" if cancelled else "KeyError: 3"
        raised(UndoFailed, handle.result, 30).match(f"undo:do#2.*KeyError: -2.*{first}")
        raised(UsageError, handle.redrive, restart=True).match("undos has failed")
        app.jobs.redrive(state="failed", restart=True)
        raised(UndoFailed, handle.result, 30)
        shop.broken.clear()
        handle.redrive()
        raised(JobCancelled if cancelled else StepFailed, handle.result, 30)
    assert [n for n in shop.log if n != 3] == [1, 2, -2, -1, -2, -2]


@in_memory
def test_a_retry_undoes_before_it_restarts(app, shop):
    @app.workflow(retry=Retry(attempts=2, delay=0))
    def flow() -> str:
        return shop.plain.step(2, shop.do.step(1))

    shop.broken.add(2)
    assert flow.execute().state == "failed"
    assert shop.log == [1, 2, -1, 1, 2, -1]


@in_memory
def test_a_result_that_does_not_fit_is_undone_too(app, shop):
    @app.workflow
    def flow() -> str:
        return shop.plain.using(when=False).step(2, shop.do.step(1))

    assert (flow.execute().error.type, shop.log) == ("InvalidResult", [1, -1])


@in_memory
def test_many_undos_after_many_need_few_edges(app, shop):
    @app.workflow
    def flow() -> str:
        return shop.plain.step(0, each(shop.do, range(101, 201), each(shop.do, range(1, 101))))

    shop.broken.add(0)
    with Harness(app) as harness:
        handle = flow.enqueue()
        harness.run_until_idle()
        undos = [step.id for step in handle.status().steps.direct(3)]
        assert sum(len(undo.upstreams) for undo in app.store.get(undos)) < 400
    assert sorted(shop.log[201:301]) == list(range(-200, -100))
    assert sorted(shop.log[301:]) == list(range(-100, 0))


@in_memory
def test_an_undo_gets_the_steps_defaults_and_keeps_its_own(app):
    seen = []

    @app.job
    def charge(order: int, currency: str = "EUR") -> None: ...

    @app.job
    def refund(currency: str, order: float, reason: str = "failed") -> None:
        seen.append((currency, order, reason))

    @app.workflow
    def flow() -> None:
        resolve(charge.using(undo=refund).step(7))
        raise Abort

    flow.execute()
    assert seen == [("EUR", 7.0, "failed")]


@in_memory
def test_an_undo_that_does_not_fit_is_refused_before_anything_runs(app, jobs, shop):
    @app.job
    def mistyped(result: int) -> None: ...

    @app.job
    def stricter(first: int) -> None: ...

    undos = {
        "nothing fills its parameter 'numbers'.*n, first, result": jobs.total,
        "its result is int, but the step's is str": mistyped,
        "its argument first": stricter,
        "leave out delay=": shop.back.using(delay=5),
    }

    @app.workflow
    def flow(which: str) -> str:
        return shop.plain.using(undo=undos[which]).step(1, "text")

    for message in undos:
        raised(JobFailed, flow.run, message).match(message)
    raised(UsageError, shop.plain.using, undo=print).match("is not a job")
    raised(UsageError, shop.do.enqueue, 1).match("undo")
    assert shop.log == []


@in_memory
def test_nothing_goes_on_after_an_optional_run_has_failed_to_undo(app, shop):
    @app.workflow
    def inner() -> str:
        return shop.plain.step(2, shop.do.step(1))

    @app.workflow
    def flow() -> None:
        optional = inner.using(optional=True).step()
        shop.plain.step(3, optional)
        shop.plain.using(after=[optional]).step(4)

    shop.broken |= {2, -1}
    with Harness(app) as harness:
        handle = flow.enqueue()
        harness.run_until_idle()
        raised(UndoFailed, handle.result)
        shop.broken.remove(-1)
        handle.redrive()
        harness.run_until_idle()
        assert raised(StepFailed, handle.result).value.path == "inner/do#2"
    assert shop.log == [1, 2, -1, -1]


def test_an_undo_may_use_the_slot_of_its_own_run(app, shop):
    limits = {"concurrency": Concurrency(1, name="account"), "breaker": Breaker(name="bank")}

    @app.job(name="limited back", **limits)
    def back(n: int) -> None:
        shop.log.append(-n)

    @app.job(name="limited do", breaker=limits["breaker"])
    def do(n: int) -> None: ...

    @app.workflow(**limits)
    def flow() -> None:
        resolve(each(do.using(undo=back), [1, 2]))
        raise Abort("no")

    with app.worker():
        raised(JobFailed, flow.enqueue().result, 30).match("Abort: no$")
    assert sorted(shop.log) == [-2, -1]


@in_memory
def test_a_turn_that_is_too_large_to_store_is_undone(app, shop, monkeypatch):
    @app.workflow
    def flow() -> str:
        resolve(shop.do.step(1))
        return shop.plain.step(2, "x" * 2**20)

    monkeypatch.setattr(planning, "MAX_WRITE", 2**20)
    raised(JobFailed, flow.run).match("over the limit")
    assert shop.log == [1, -1]


def test_a_run_whose_function_keeps_killing_its_process_is_undone(app, shop):
    @app.workflow
    def flow() -> None:
        resolve([shop.do.step(1), timer(DAY)])

    with app.worker():
        handle = flow.enqueue()
        eventually(lambda: shop.log)
    crashing = kit.Worker(app.store, names={flow.name})
    app.store.wake([handle.id])
    for _ in range(4):
        crashing.report(crashing.take(handle.id), "crashed")
    with app.worker():
        raised(WorkerLost, handle.result, 30)
    assert shop.log == [1, -1]


@in_memory
@pytest.mark.parametrize("optional", [False, True])
def test_once_an_items_undo_is_finished_the_run_has_the_items_own_error(app, shop, optional):
    @app.workflow
    def item(n: int) -> str:
        return shop.plain.using(delay=60 * (n == 5)).step(n + 1, shop.do.step(n))

    @app.workflow(fail_fast=not optional)
    def flow() -> None:
        resolve(each(item.using(optional=optional), [1, 5]))

    shop.broken |= {2, -1}
    with Harness(app) as harness:
        handle = flow.enqueue()
        harness.advance(60)
        raised(UndoFailed, handle.result)
        shop.broken.remove(-1)
        handle.redrive()
        harness.run_until_idle()
        assert raised(StepFailed, handle.result).value.path == "item[0]/do#2"
