"""Caps on the claims of some names, and replies without routine events."""

import pytest

from tests.stores.kit import ids, job, outcome, run, slots, states, step, told
from treadle.model.exchanges import Cap, Scope

NAMES = frozenset({"a", "b", "c"})


def claim(store, free, root=None, **caps):
    """Each keyword's letters are the names that share a cap."""
    caps = tuple(Cap(frozenset(names), most) for names, most in caps.items())
    return " ".join(ids(store.exchange("w", Scope(NAMES, root=root, caps=caps), free).claims))


def fill(store, *job_ids, **fields):
    store.enqueue([job(job_id, name=job_id[0], **fields) for job_id in job_ids])


@pytest.mark.parametrize("gates", [(), [slots("k", 99)]], ids=["ungated", "gated"])
def test_other_names_fill_what_a_cap_leaves(store, worker, gates):
    fill(store, "a1", "a2", "a3", "b1", "a4", "b2", "b3", gates=gates)
    assert claim(store, 4, a=2) == "a1 a2 b1 b2"
    assert states(store, "a3", "a4") == "queued queued"
    assert claim(store, 4) == "a3 a4 b3"


def test_names_share_a_cap(store, worker):
    fill(store, "a1", "b1", "a2", "b2", "c1", "c2", "c3")
    assert claim(store, 10, ab=3, c=1) == "a1 b1 a2 c1"


def test_a_cap_spans_queues_and_priorities(store, worker):
    fill(store, "a1", queue="x", priority=1)
    fill(store, "a2", "a3", "b1", queue="y")
    fill(store, "a4", queue="z")
    assert claim(store, 10, a=2) == "a1 a2 b1"


def test_a_capped_name_does_not_jump_the_queue(store, worker):
    fill(store, "b1", "b2", "a1")
    assert claim(store, 2, a=5) == "b1 b2"


def test_a_cap_holds_among_the_steps_of_one_run(store, worker):
    worker.lay_out(step(name="a"), step(name="a"), step(name="b"))
    assert claim(store, 10, root="r", a=1) == "b.0 b.2"


def test_jobs_beyond_a_cap_are_not_more_to_do_now(store, worker):
    fill(store, "a1", "a2")
    reply = store.exchange("w", Scope(NAMES, caps=(Cap(NAMES, 1),)), 10)
    assert reply.wake_in != 0


def test_events_that_a_worker_does_not_want_are_recorded_all_the_same(store, worker, log):
    worker.scope = worker.scope._replace(routine_events=False)
    store.enqueue([job("good"), job("bad"), run("r")])
    started = worker.exchange(3)
    good, bad, laid_out = started.claims
    ended = worker.exchange(0, [outcome(good), outcome(bad, "failed"), outcome(laid_out)])

    returned, recorded = [*started.events, *ended.events], log.read()
    assert told(returned, "r") == ["started", "succeeded"]
    assert "failed" in told(returned, "bad")
    assert told(recorded, "good") == ["enqueued", "started", "succeeded"]
