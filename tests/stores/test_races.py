"""Real processes that use one store at the same moment."""

import multiprocessing
import traceback

import pytest

from tests.stores.kit import (
    Log,
    Worker,
    counts,
    idempotent,
    ids,
    job,
    leading,
    outcome,
    slots,
    states,
    step,
    throttle,
    told,
    trailing,
)
from tests.support.waiting import eventually
from treadle.model.documents import DocumentChange
from treadle.model.states import FINISHED
from treadle.model.time import DAY

fork = multiprocessing.get_context("fork")


def race(processes, task):
    """What `task(number)` returns in each of several forks, which all start it together."""
    barrier, results = fork.Barrier(processes), fork.Queue()

    def child(number):
        try:
            barrier.wait(60)
            results.put((number, task(number), None))
        except BaseException:
            results.put((number, None, traceback.format_exc()))

    children = [fork.Process(target=child, args=[number]) for number in range(processes)]
    for process in children:
        process.start()
    try:
        answers = {}
        for _ in children:
            number, answers[number], error = results.get(timeout=90)
            assert not error, error
        return [answers[number] for number in range(processes)]
    finally:
        for process in children:
            process.kill()
            process.join()


def work_until_all_is_done(store, number, free, on_claims=None):
    worker, done = Worker(store, f"w{number}"), []

    def all_done():
        claims = []
        while claims := worker.exchange(free, [outcome(claim) for claim in claims]).claims:
            done.extend(ids(claims))
            if on_claims:
                on_claims(claims)
        return all(count.state in FINISHED for count in store.counts())

    eventually(all_done, timeout=60)
    return done


def test_eight_processes_create_the_schema_at_once(connect):
    race(8, lambda number: connect().enqueue([job(f"j{number}")]))
    assert counts(connect()) == {("default", "work", "queued"): 8}


def test_no_job_is_claimed_twice(store, connect):
    names = [f"j{n}" for n in range(600)]
    store.enqueue([job(name) for name in names])
    done = race(8, lambda number: work_until_all_is_done(connect(), number, 3))
    assert sorted(name for share in done for name in share) == sorted(names)


@pytest.mark.parametrize("limit", ["gate", "shared gate", "queue"])
def test_racing_workers_reach_a_limit_and_never_pass_it(store, connect, limit):
    for n in range(150):
        own = [slots(f"own{n % 20}")] if limit == "shared gate" else []
        store.enqueue([job(f"j{n}", gates=[] if limit == "queue" else [*own, slots("k", 3)])])
    store.limit_queue("default", 3 if limit == "queue" else None)
    running, most = fork.Value("i", 0), fork.Value("i", 0)

    def run(claims):
        with running.get_lock():
            running.value += len(claims)
            most.value = max(most.value, running.value)
        eventually(lambda: most.value >= 3)
        assert counts(store).get(("default", "work", "running"), 0) <= 3
        with running.get_lock():
            running.value -= len(claims)

    done = race(5, lambda number: work_until_all_is_done(connect(), number, 1, run))
    assert (sum(map(len, done)), most.value) == (150, 3)


def test_racing_workers_share_one_burst(store, connect):
    store.enqueue([job(f"j{n}", gates=[throttle("t", 7, DAY)]) for n in range(50)])
    done = race(5, lambda number: Worker(connect(), f"w{number}").work_off())
    assert sum(map(len, done)) + len(Worker(store).work_off()) == 7


def test_a_job_that_arrives_just_as_the_holder_ends_is_not_stranded(store, connect):
    store.enqueue([job("end", delay=DAY)])

    def produce_or_work(number):
        store = connect()
        if number:
            return work_until_all_is_done(store, number, 2)
        for n in range(150):
            store.enqueue([job(f"j{n}", gates=[slots(f"k{n // 3}")])])
        store.cancel("end", "request")
        return []

    assert sum(map(len, race(3, produce_or_work))) == 150


def test_a_join_runs_once_when_its_branches_end_on_different_workers(store, worker, connect, log):
    branches = [step(gates=[slots(f"k{n % 5}", 2)]) for n in range(120)]
    worker.lay_out(*branches, step(*range(120)))
    done = race(5, lambda number: work_until_all_is_done(connect(), number, 2))
    assert sum(map(len, done)) == 122
    assert told(log.read(), "b.120") == ["enqueued", "started", "succeeded"]
    assert (states(store, "r"), store.count_steps("b")) == ("succeeded", {"succeeded": 121})


def test_a_run_cancelled_while_workers_finish_its_steps_comes_to_rest(store, worker, connect):
    worker.lay_out(*[step(gates=[slots(f"k{n % 5}", 2)]) for n in range(300)], step(delay=DAY))

    def cancel_or_work(number):
        store = connect()
        if number:
            return work_until_all_is_done(store, number, 2)
        eventually(lambda: store.count_steps("b").get("succeeded", 0) > 20)
        return store.cancel("r", "request").answer

    assert race(4, cancel_or_work)[0] == "done"
    assert (store.get(["r"])[0].pending, store.gates(None, 5)) == (0, [])
    assert sum(counts(store).values()) == 302


@pytest.mark.parametrize("unique", [idempotent, leading, trailing])
def test_many_producers_with_one_key_make_one_job(store, connect, unique):
    store.migrate()

    def produce(number):
        store = connect()
        return [
            store.enqueue([job(f"j{number}-{n}", unique=unique(f"k{n}"))])[0] for n in range(20)
        ]

    for receipts in zip(*race(6, produce), strict=True):
        assert len(set(ids(receipts))) == sum(receipt.created for receipt in receipts) == 1
    assert counts(store) == {("default", "work", "queued"): 20}


def test_one_of_many_schedulers_fires_each_tick(store, connect):
    store.change_documents(
        [DocumentChange("schedule", f"s{n}", None, "v1", "{}") for n in range(20)]
    )

    def fire(number):
        store = connect()
        for n in range(20):
            jobs = [job(f"j{number}-{n}")]
            store.change_documents(
                [DocumentChange("schedule", f"s{n}", "v1", f"by{number}", "{}", None, jobs)]
            )

    race(4, fire)
    assert counts(store) == {("default", "work", "queued"): 20}


def test_a_reader_of_events_misses_none_while_others_write(store, connect):
    log = Log(store)

    def read_or_write(number):
        if number:
            store = connect()
            return [store.enqueue([job(f"j{number}-{n}")])[0].id for n in range(60)]
        seen = []
        eventually(lambda: seen.extend(event.job_id for event in log.read()) or len(seen) >= 240)
        return seen

    seen, *written = race(5, read_or_write)
    assert sorted(seen) == sorted(name for names in written for name in names)


def test_parent_and_children_all_work_after_a_fork(store, worker):
    claim = worker.start(job("before"))

    def child(number):
        store.enqueue([job(f"j{number}")])
        found = states(store, "before", f"j{number}")
        store.close()
        return found

    assert race(3, child) == ["running queued"] * 3
    worker.report(claim)
    assert sorted(worker.work_off()) == ["j0", "j1", "j2"]
