"""Which step gets which send, on a virtual clock."""

import uuid
from datetime import timedelta

import pytest

from tests.support.processes import QUOTE
from treadle import StoreUnavailable, each, subscribe
from treadle.signals import sending
from treadle.signals.stored import RECEIPT, SIGNAL

HOUR, DAY = 3600, 86_400


def results(*handles):
    statuses = [handle.status() for handle in handles]
    return [status.result if status.state.finished else "waiting" for status in statuses]


def test_a_send_gives_the_waiting_step_its_typed_value(app, world, shop):
    @app.workflow(queue="orders")
    def order(n: int) -> str | None:
        decision = shop.decided.step(n)
        return shop.note.using(when=decision.approved).step("ship")

    handle = order.enqueue(7)
    world.advance(timedelta(days=400))
    step = handle.status().steps["decided"]
    assert (step.state, step.queue, step.arguments) == ("scheduled", "orders", {"key": "7"})
    heard = []
    stop = subscribe(heard.append, "job.succeeded")
    shop.decided.send("7", shop.Decision(approved=True))
    stop()
    assert [(event.job_id, event.run_id) for event in heard] == [(step.id, handle.id)]
    world.run_until_idle()
    assert handle.result() == "ship"
    assert handle.status().steps["decided"].result == shop.Decision(approved=True)


def test_the_oldest_are_paired_first_on_both_sides(world, shop, waiting):
    first, second = waiting(), waiting()
    elsewhere = waiting("other")
    shop.decided.send("k", shop.Decision(approved=False))
    for text in "abcd":
        shop.said.send("k", text)
    later = [waiting() for _ in range(3)]
    assert results(first, second, *later, elsewhere) == [*"abcd", "waiting", "waiting"]


@pytest.mark.parametrize("early", [True, False])
def test_steps_that_are_ready_together_take_sends_in_their_order(app, world, shop, early):
    @app.workflow
    def gather() -> list[str]:
        return [shop.said.step("k") for _ in range(40)]

    handle, texts = gather.enqueue(), list(map(str, range(40)))
    if not early:
        world.run_until_idle()
    for text in texts:
        shop.said.send("k", text)
    world.run_until_idle()
    assert handle.result() == texts


def test_a_key_can_come_from_a_step(app, world, shop):
    key = uuid.uuid4()

    @app.job
    def make_key() -> uuid.UUID:
        return key

    @app.workflow
    def flow() -> list[str | None]:
        missing = shop.note.using(when=False).step("no key")
        return [shop.said.using(name="answer").step(make_key.step()), shop.said.step(missing)]

    handle = flow.enqueue()
    world.run_until_idle()
    shop.said.send(str(key), "yes")
    world.run_until_idle()
    assert handle.result() == ["yes", None]
    assert handle.status().steps["answer"].state == "succeeded"


def test_a_timeout_counts_from_when_the_step_is_ready_and_skips_it(app, world, shop):
    @app.workflow
    def flow() -> str | None:
        asked = shop.note.using(delay=DAY).step("ask")
        answer = shop.said.using(after=[asked]).step("k", timeout=timedelta(hours=1))
        shop.note.using(needs=[answer]).step("thank")
        shop.note.using(when=answer == None).step("remind")  # noqa: E711
        return answer

    handle = flow.enqueue()
    world.advance(DAY + HOUR - 1)
    assert app.drain() == []
    app.store.drain(None, None, 10)  # Waking it early does not move its timeout.
    world.run_until_idle()
    assert results(handle) == ["waiting"]
    world.advance(1)
    assert (handle.result(), shop.noted) == (None, ["ask", "remind"])
    reason = "the signal said with the key 'k' did not come within 1"
    assert handle.status().steps["said"].reason.startswith(reason)


def test_a_timeout_holds_while_no_worker_runs(world, shop, waiting):
    in_time, too_late = waiting("a", HOUR), waiting("b", HOUR)
    world._clock.now += HOUR * 10**6
    shop.said.send("a", "in time")
    world._clock.now += 1
    shop.said.send("b", "kept")
    assert results(waiting("b"), in_time, too_late) == ["kept", "in time", None]


def test_a_timeout_of_zero_takes_only_what_is_there(shop, waiting):
    shop.said.send("k", "early")
    assert results(waiting("k", 0), waiting("k", 0)) == ["early", None]


def test_a_cancelled_step_takes_no_send(world, shop, waiting):
    *cancelled, live = [waiting() for _ in range(4)]
    for handle in cancelled:
        handle.cancel()
    shop.said.send("k", "a")
    shop.said.send("k", "b")
    world.run_until_idle()
    assert (live.result(), shop.noted) == ("a", ["a"])
    cancelled[0].redrive()
    world.run_until_idle()
    assert cancelled[0].result() == "b"


def test_a_redriven_step_waits_anew(world, shop, waiting):
    redriven = waiting("k", HOUR)
    redriven.cancel()
    other = waiting()
    world.advance(HOUR - 1)
    redriven.redrive()
    world.advance(HOUR - 1)
    shop.said.send("k", "a")
    shop.said.send("k", "b")
    world.run_until_idle()
    assert results(other, redriven) == ["a", "b"]


def test_a_signal_can_end_its_run(app, world, shop, waiting):
    @app.workflow
    def either() -> str:
        shop.said.using(ends_run=True).step("stop")
        return shop.said.step("k")

    handle = either.enqueue()
    world.run_until_idle()
    shop.said.send("stop", "stopped")
    shop.said.send("k", "spare")
    assert results(waiting(), handle) == ["spare", "stopped"]


def test_a_repeated_idempotency_key_sends_nothing(world, shop, waiting):
    first = waiting()
    for once, text in [(1, "a"), ("1", "repeat"), (2, "b"), (2, "repeat")]:
        shop.said.send("k", text, idempotency_key=once)
    second, third = waiting(), waiting()
    world.advance(6 * DAY)
    shop.said.send("k", "repeat", idempotency_key=1)
    shop.said.send("k", "repeat", idempotency_key=2)
    world.run_until_idle()
    assert results(first, second, third) == ["a", "b", "waiting"]


@pytest.mark.parametrize("worker_runs", [True, False])
def test_an_early_send_is_kept_for_the_retention(world, shop, waiting, worker_runs):
    shop.said.send("k", "too old")
    world.advance(DAY)
    shop.said.send("k", "kept")
    if worker_runs:
        world.advance(6 * DAY + 1)
    else:
        world._clock.now += (6 * DAY + 1) * 10**6
    assert results(waiting()) == ["kept"]


def test_nothing_is_left_after_the_retention(app, world, shop, waiting):
    waiting()
    waiting("timed out", 1)
    waiting("cancelled").cancel()
    for key in ("k", "unwanted"):
        shop.said.send(key, "a")
        shop.said.send(key, "b", idempotency_key=key)
    world.advance(8 * DAY)
    assert app.store.documents(SIGNAL, None) == app.store.documents(RECEIPT, None) == []


def test_with_no_retention_a_send_is_kept_for_ever(app, world, shop, waiting):
    app._registry.retention = None
    shop.said.send("k", "old")
    world.advance(1000 * DAY)
    assert results(waiting()) == ["old"]
    assert app.store.documents(RECEIPT, None) == []


def test_a_worker_pairs_a_send_whose_sender_could_not(world, shop, waiting, monkeypatch):
    def cut_off(*_):
        raise StoreUnavailable("gone")

    handle = waiting()
    with monkeypatch.context() as patch:
        patch.setattr(sending, "firsts", lambda *_: (None, None))  # It looked just too early.
        patch.setattr(sending, "pair", cut_off)
        shop.said.send("k", "a")
    world.run_until_idle()
    assert handle.result() == "a"


def test_a_redrive_keeps_what_a_step_took(world, shop, waiting):
    shop.broken.add("a")
    shop.said.send("k", "a")
    handle = waiting()
    shop.broken.clear()
    handle.redrive()
    assert results(waiting(), handle) == ["waiting", "a"]


def test_a_restart_returns_sends_to_the_front_in_order(app, world, shop, waiting):
    @app.workflow
    def flow() -> list[str | None]:
        first = shop.said.step("k")
        nested = each(shop.listen.using(after=[first]), ["k"])
        return [first, nested[0], shop.listen.using(after=[nested]).step("k")]

    for text in "abcd":
        shop.said.send("k", text)
    shop.broken.add("c")
    handle = flow.enqueue()
    world.run_until_idle()
    shop.broken.clear()
    handle.redrive(restart=True)
    world.run_until_idle()
    assert results(handle, waiting(), waiting()) == [["a", "b", "c"], "d", "waiting"]


def test_a_workflows_retry_takes_the_same_send_again(world, shop, waiting):
    shop.broken.add("a")
    shop.said.send("k", "a")
    shop.said.send("k", "b")
    handle = shop.listen.using(retry=2).enqueue("k")
    world.advance(DAY)
    assert (handle.status().state, shop.noted) == ("failed", ["a"] * 3)
    assert results(waiting()) == ["b"]


def test_a_restart_that_is_cancelled_half_way_gives_no_send_twice(
    app, world, shop, waiting, monkeypatch
):
    from treadle.signals import returning

    shop.broken.add("a")
    shop.said.send("k", "a")
    handle = waiting()
    shop.broken.clear()
    handle.redrive(restart=True)
    with monkeypatch.context() as patch:  # The cancel comes just after the send has gone back.
        patch.setattr(returning, "pair", lambda *_: handle.cancel())
        world.run_until_idle()
    other = waiting()
    handle.redrive()
    world.run_until_idle()
    assert results(other, handle) == ["a", "waiting"]


def test_why_names_the_signal_and_the_key(world, waiting):
    why = waiting("order 7", DAY).why()
    assert "Step said is waiting for the signal said with the key 'order 7'" in why
    assert "has a timeout at " in why
    assert f"Try: treadle signal TARGET:said {QUOTE}order 7{QUOTE} VALUE" in why
    why = waiting("\x1b[2J").why()
    assert "has no timeout" in why
    assert "\x1b" not in why
    assert "TARGET:said KEY VALUE" in why
