"""Work that takes Redis several scripts. A tiny batch makes a few jobs count as very many."""

from itertools import count
from random import Random

import pytest

from tests.stores import test_against_the_reference as reference
from tests.stores.kit import (
    counts,
    expansion,
    idempotent,
    ids,
    job,
    outcome,
    record,
    run,
    slots,
    states,
    step,
    throttle,
    trim_all,
)
from treadle.model.exchanges import Verdict
from treadle.model.ids import new_id
from treadle.model.records import Receipt
from treadle.model.states import FINISHED
from treadle.model.time import DAY, HOUR, SECOND
from treadle.stores.redis import RedisStore
from treadle.support.errors import StoreUnavailable

pytestmark = pytest.mark.stores("redis")


class Died(Exception):
    pass


@pytest.fixture
def store(url, namespace, clock):
    store = RedisStore(url, namespace, clock=clock, batch=2)
    yield store
    store.close()


@pytest.fixture
def dying(url, namespace, clock):
    """Runs an operation in a caller that dies after some scripts. True if it got to the end."""
    left = None

    def read_clock():  # A store reads its clock once a script.
        nonlocal left
        if left == 0:
            raise Died
        left = left and left - 1
        return clock.now

    caller = RedisStore(url, namespace, clock=read_clock, batch=2)
    caller.migrate()

    def dying(scripts, operation):
        nonlocal left
        left = None
        caller.now()  # Any check of the server is done with.
        left = scripts
        try:
            operation(caller)
        except Died:
            return False
        return True

    yield dying
    caller.close()


def leftovers(store, namespace, clock):
    """The keys that stay once everything has been pruned and trimmed."""
    clock.advance(2 * DAY)
    store.prune(0, list(FINISHED), 10**6)
    for worker in store.workers():
        store.retire(worker.id, crashed=False)
    trim_all(store)
    prefix = f"treadle:{{{namespace}}}:2:"
    names = {key.decode().removeprefix(prefix) for key in store.native.keys(f"{prefix}*")}
    return names - {"events"}


@pytest.mark.parametrize("seed", range(6))
def test_sweeping_in_small_steps_agrees_with_the_reference(url, namespace, clock, stack, seed):
    store = RedisStore(url, namespace, clock=clock, batch=1)
    stack.callback(store.close)
    reference.History(store, clock).play(Random(seed))


def test_a_long_enqueue_is_whole_or_absent_wherever_its_caller_dies(
    store, worker, dying, namespace, clock
):
    seen = set()
    for scripts in count():
        batch = [job(f"j{scripts}-{n}") for n in range(9)]
        finished = dying(scripts, lambda caller, batch=batch: caller.enqueue(batch))
        done = worker.work_off(4)
        assert done in ([], ids(batch))
        seen.add((finished, len(done)))
        if finished:
            break
    assert seen == {(False, 0), (False, 9), (True, 9)}
    assert leftovers(store, namespace, clock) == set()


def test_a_long_enqueue_gives_receipts_across_its_chunks(store):
    batch = [job(f"j{n}", unique=idempotent(f"key{n % 3}")) for n in range(8)]
    receipts = [Receipt(f"j{n % 3}", n < 3) for n in range(8)]
    assert store.enqueue(batch) == store.enqueue(batch) == receipts


@pytest.mark.parametrize("size", [2, 7], ids=["one script", "staged"])
def test_large_and_small_documents_keep_their_places(store, worker, namespace, clock, size):
    texts = [f'["{n}é\\"{"x" * 2000 * (n % 3 != 1)}"]' for n in range(size)]
    store.enqueue([job(f"j{n}", payload=text) for n, text in enumerate(texts)])
    claims = worker.claim(size)
    assert [claim.payload for claim in claims] == texts
    worker.exchange(0, [outcome(claim, result=f"[{claim.payload}]") for claim in claims])
    results = [f"[{text}]" for text in texts]
    assert [found.result for found in store.endings(ids(claims))] == results
    assert [found.payload for found in store.get(ids(claims))] == texts
    worker.claim()
    assert leftovers(store, namespace, clock) == set()


def test_a_published_enqueue_outlasts_the_trimming_of_abandoned_ones(store, worker, dying, clock):
    batch = [job(f"j{n}") for n in range(6)]
    assert not dying(4, lambda caller: caller.enqueue(batch))
    clock.advance(HOUR)
    trim_all(store)
    assert worker.work_off() == ids(batch)


def test_an_upload_that_lost_a_chunk_stores_nothing(url, namespace, store, clock):
    scripts = count()

    def read_clock():
        if next(scripts) == 20:
            clock.advance(HOUR)
            trim_all(store)
        return clock.now

    slow = RedisStore(url, namespace, clock=read_clock, batch=2)
    with pytest.raises(StoreUnavailable, match="none of it was stored"):
        slow.enqueue([job(f"j{n}") for n in range(60)])
    slow.close()
    store.fire_timers()
    assert store.counts() == []


def test_a_long_expansion_is_whole_or_absent_wherever_its_caller_dies(store, worker, dying):
    seen = set()
    for scripts in count():
        claim = worker.start(run(f"r{scripts}"))
        graph = expansion(f"b{scripts}", [step(), *[step(0)] * 7, step(*range(8))])
        report = [outcome(claim, Verdict.EXPANDED, expansion=graph)]
        finished = dying(scripts, lambda c, report=report: c.exchange("w", worker.scope, 0, report))
        done = worker.work_off(3)
        assert done in ([], [*ids(new.job for new in graph.steps), claim.id])
        seen.add((finished, len(done)))
        if finished:
            break
    assert seen == {(False, 0), (False, 10), (True, 10)}


@pytest.mark.parametrize("ending", ["cancel", "timeout", "ends_run"])
def test_nothing_starts_below_a_closed_run_while_it_is_swept(store, worker, dying, clock, ending):
    late = [step(priority=1, delay=SECOND), step(priority=1, delay=SECOND, gates=[slots("k")])]
    worker.lay_out(step(ends_run=True), *[step(0)] * 40, step(), timeout=2 * SECOND)
    first, inner = worker.claim()
    worker.expand(inner, "c", *[step(priority=-1, name="unknown")] * 40, *late)
    clock.advance(SECOND)
    store.fire_timers()
    if ending == "timeout":
        clock.advance(SECOND)
    close = {
        "cancel": lambda caller: caller.cancel("r", "request"),
        "timeout": lambda caller: caller.fire_timers(),
        "ends_run": lambda caller: caller.exchange("w", worker.scope, 0, [outcome(first)]),
    }
    assert not dying(1, close[ending])
    assert states(store, "c.40", "c.41") == "queued queued"

    answer = store.exchange("w", worker.scope, 10)
    assert set(ids(answer.claims)) <= {"r"}
    assert answer.wake_in == 0
    worker.exchange()
    assert store.count_steps("c") == {"skipped" if ending == "ends_run" else "cancelled": 42}


def test_an_outcome_that_overtakes_the_sweep_of_a_cancel_is_discarded(store, worker, dying):
    worker.lay_out(*[step(name="unknown")] * 40, step(), step())
    finished, running = worker.claim()
    assert not dying(1, lambda caller: caller.cancel("r", "request"))
    answer = store.exchange("w", worker.scope, 0, [outcome(finished)], active=[running[:2]])
    assert answer.revoked == [running[:2]]
    assert (states(store, finished.id), record(store, finished.id).result) == ("cancelled", None)


def test_one_long_sweep_does_not_hold_up_other_runs(store, worker, dying):
    worker.lay_out(*[step(name="unknown")] * 100)
    worker.expand(worker.start(run("other")), "c", step(), step(0))
    claim = worker.take("c.0")
    assert not dying(1, lambda caller: caller.cancel("r", "request"))
    assert ids(store.exchange("w", worker.scope, 1, [outcome(claim)]).claims) == ["c.1"]
    assert "queued" in store.count_steps("b")


@pytest.mark.parametrize("seed", range(6))
def test_runs_end_and_leave_nothing_behind_though_callers_keep_dying(
    store, worker, dying, namespace, clock, seed
):
    random, roots = Random(seed), [f"r{n}" for n in range(4)]
    gates = [(), (), [slots("a", 2)], [slots("b", 50), throttle("t", 3, 1000)]]

    def any_step(position, depth):
        nested = depth < 2 and random.random() < 0.2
        return step(
            *random.sample(range(position), min(position, random.randint(0, 2))),
            kind="workflow" if nested else "job",
            payload=str(depth + 1),
            gates=() if nested else random.choice(gates),
            optional=random.random() < 0.2,
            ends_run=random.random() < 0.03,
        )

    def any_outcome(claim):
        timeout = random.choice([None, None, 5000])
        if claim.phase == "resume":
            return outcome(claim, "resumed", timeout=timeout)
        if claim.kind == "workflow" and claim.phase == "run":
            steps = [any_step(at, int(claim.payload)) for at in range(random.randint(0, 12))]
            return outcome(claim, "expanded", expansion=expansion(new_id(), steps), timeout=timeout)
        return outcome(claim, random.choice(["succeeded"] * 8 + ["failed", "retry"]))

    store.enqueue([run(root, payload="0") for root in roots])
    for _ in range(150):
        clock.advance(300)
        for claim in store.exchange("w", worker.scope, 3, active=[]).claims:
            assert claim.root is None or states(store, claim.root) != "cancelled"
            report = [any_outcome(claim)]
            dying(random.choice([1, 7, 9]), lambda c, r=report: c.exchange("w", worker.scope, 0, r))
        root, restart, chance = random.choice(roots), random.random() < 0.3, random.random()
        if chance < 0.1:
            dying(1, lambda caller, root=root: caller.cancel(root, new_id()))
        elif chance < 0.6:
            store.redrive(root, new_id(), restart=restart)
        elif chance < 0.8:
            dying(1, lambda caller, root=root: caller.delete([root]))
            store.enqueue([run(root, payload="0")])

    worker.exchange(active=[])
    while worker.work_off(5) or worker.exchange(1).wake_in is not None:
        worker.exchange(active=[])
        clock.advance(SECOND)
    assert {state for _, _, state in counts(store)} <= FINISHED
    assert leftovers(store, namespace, clock) == set()
