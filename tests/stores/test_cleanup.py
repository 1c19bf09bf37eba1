"""Deleting, pruning and trimming."""

from tests.stores.kit import counts, idempotent, ids, job, leading, states, step, trim_all
from treadle.model.queries import Query
from treadle.model.states import Kind
from treadle.model.time import DAY, HOUR, SECOND
from treadle.stores.contract import ACTIVITY_KEPT


def test_only_finished_top_level_jobs_are_deleted(store, worker):
    worker.finish(job("done"))
    worker.lay_out(step(), step(delay=DAY))
    worker.report(worker.take("b.0"))
    assert store.delete(["done", "done", "r", "b.0", "nobody"]) == 1
    assert ids(store.find(Query()).records) == ["b.1", "b.0", "r"]
    assert store.delete([]) == 0


def test_a_job_whose_code_may_be_running_is_not_deleted(store, worker):
    plain = worker.start(job("a"))
    worker.lay_out(step())
    inner = worker.take("b.0")
    for name in "ar":
        store.cancel(name, "request")
    assert store.delete(["a", "r"]) == store.prune(0, ["cancelled"], 10) == 0
    worker.report(plain)
    worker.report(inner)
    assert store.prune(0, ["cancelled"], 10) == 2


def test_a_run_goes_with_all_its_descendants(store, worker):
    worker.lay_out(step(kind=Kind.EACH))
    worker.expand(worker.take("b.0"), "c", step(), step())
    worker.work_off()
    assert store.delete(["r"]) == 1
    worker.exchange()
    assert store.get(["r", "b.0", "c.0", "c.1"]) == []
    assert counts(store) == store.count_steps("c") == {}


def test_prune_goes_by_state_and_by_the_time_since_the_end(store, worker, clock):
    slow = worker.start(job("slow"))
    for name in "abc":
        worker.finish(job(name))
    worker.finish(job("failed"), "failed")
    clock.advance(1)
    worker.report(slow)
    clock.advance(HOUR - 1)
    assert [store.prune(HOUR, ["succeeded", "cancelled"], 2) for _ in range(3)] == [2, 1, 0]
    assert ids(store.find(Query()).records) == ["failed", "slow"]


def test_prune_spares_a_redriven_job_and_the_steps_of_a_long_run(store, worker, clock):
    worker.lay_out(step(), step(delay=9 * DAY))
    worker.work_off()
    worker.finish(job("a"), "failed")
    store.redrive("a", "request", restart=False)
    clock.advance(8 * DAY)
    assert store.prune(DAY, ["succeeded", "failed"], 10) == 0
    assert states(store, "a", "b.0") == "queued succeeded"


def test_jobs_that_hold_keys_are_spared_and_do_not_block_the_others(store, worker, clock):
    worker.finish(job("a", unique=idempotent("one", DAY)))
    worker.finish(job("b", unique=leading("two", DAY)))
    clock.advance(SECOND)
    worker.finish(job("c"))
    assert store.delete(["a", "b"]) == 0
    assert store.prune(0, ["succeeded"], 1) == 1
    assert states(store, "a", "b", "c") == "succeeded succeeded"
    clock.advance(DAY)
    assert store.prune(0, ["succeeded"], 10) == 2


def test_deleting_a_former_holder_leaves_the_key_with_the_new_one(store):
    store.enqueue([job("a", unique=idempotent())])
    store.cancel("a", "request")
    store.enqueue([job("b", unique=idempotent())])
    assert store.delete(["a"]) == 1
    assert store.enqueue([job("c", unique=idempotent())]) == [("b", False)]


def test_trim_drops_old_activity_and_no_job(store, worker, clock):
    worker.finish(job("a"))
    clock.advance(ACTIVITY_KEPT - HOUR)
    worker.finish(job("b"), "failed")
    clock.advance(2 * HOUR)
    trim_all(store)
    assert [minute.state for minute in store.activity()] == ["failed"]
    assert states(store, "a", "b") == "succeeded failed"
