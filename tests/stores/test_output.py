"""A job's output, and the count of its executions."""

from tests.stores.kit import Worker, job, outcome, run, step
from tests.stores.test_races import race
from treadle.model.exchanges import ProgressUpdate
from treadle.model.states import Phase
from treadle.stores.contract import PAGE_BYTES


def emitted(claim, body, size):
    return ProgressUpdate(claim.id, claim.token, None, None, (), body, size)


def bodies(store, root, after=0, limit=100, **options):
    return [row.body for row in store.output(root, after, limit, **options)]


def test_output_is_read_in_pages_from_either_end(store, worker):
    claim = worker.start(job("a"))
    worker.exchange(0, (), [emitted(claim, f'"é{n}"', n) for n in (1, 2, 3)])
    assert store.output("a", 0, 2) == [(1, "a", None, '"é1"'), (2, "a", None, '"é2"')]
    assert bodies(store, "a", after=2) == ['"é3"']
    assert bodies(store, "a", limit=2, last=True) == ['"é3"', '"é2"']
    assert bodies(store, "a", after=3) == bodies(store, "a", after=99) == bodies(store, "b") == []


def test_a_page_ends_at_a_size(store, worker):
    claim = worker.start(job("a"))
    worker.exchange(0, (), [emitted(claim, "1" * (PAGE_BYTES // 2 + 1), n) for n in range(1, 6)])
    assert [row.position for row in store.output("a", 0, 9)] == [1, 2]
    assert [row.position for row in store.output("a", 0, 9, last=True)] == [5, 4]


def test_a_repeat_appends_nothing(store, worker):
    claim = worker.start(job("a"))
    first, second = emitted(claim, "1", 1), emitted(claim, "2", 2)
    for updates in ([first], [first, second], [first, second]):
        worker.exchange(0, (), updates)
    assert bodies(store, "a") == ["1", "2"]


def test_the_next_claim_goes_on_from_the_size_and_a_lost_one_appends_nothing(store, worker):
    lost = worker.start(job("a"))
    worker.exchange(0, [outcome(lost, "crashed")], [emitted(lost, "1", 7)])
    worker.exchange(0, (), [emitted(lost, "2", 8)])
    claim = worker.take("a")
    worker.exchange(0, (), [emitted(lost, "3", 9), emitted(claim, "4", 8)])
    assert (claim.output_size, bodies(store, "a")) == (7, ["1", "4"])


def test_a_runs_steps_share_a_list_that_lasts_as_long_as_the_run(store, worker):
    worker.lay_out(step(), step())
    one, two = worker.claim()
    updates = [emitted(one, "1", 1), emitted(two, "2", 1), emitted(one, "3", 2)]
    worker.exchange(0, [outcome(one), outcome(two)], updates)
    assert store.output("r", 1, 1) == [(2, "b.1", "s1", "2")]
    assert bodies(store, "r", step_id="b.0") == ["1", "3"]
    assert bodies(store, "r", after=1, step_id="b.0", last=True) == ["3"]

    worker.report(worker.take("r"), "retry")
    worker.expand(worker.take("r"), "c")
    worker.work_off()
    assert bodies(store, "r") == ["1", "2", "3"]
    assert store.delete(["r"]) == 1
    assert bodies(store, "r") == bodies(store, "r", step_id="b.0") == []


def test_pruning_a_job_drops_its_output(store, worker):
    claim = worker.start(job("a"))
    worker.exchange(0, [outcome(claim)], [emitted(claim, "1", 1)])
    assert (store.prune(0, ["succeeded"], 9), bodies(store, "a")) == (1, [])


def test_a_reader_misses_nothing_that_racing_steps_append(store, worker, connect):
    worker.lay_out(step(), step(), step())

    def take_part(number):
        own, rows = connect(), []
        if number == 0:
            while len(rows) < 90:
                rows += own.output("r", rows[-1].position if rows else 0, 100)
            return [tuple(row) for row in rows]
        writer = Worker(own, f"w{number}")
        while not (claims := writer.claim(1)):
            pass
        for n in range(1, 31):
            writer.exchange(0, (), [emitted(claims[0], str(n), n)])
        return []

    [rows] = filter(None, race(4, take_part))
    assert [position for position, *_ in rows] == list(range(1, 91))
    for name in ("s0", "s1", "s2"):
        assert [int(body) for *_, of, body in rows if of == name] == list(range(1, 31))


def test_executions_count_every_start_and_nothing_else(store, worker):
    worker.expand(worker.start(run("r")), "b", step(phase=Phase.PREPARE))
    worker.report(worker.take("b.0"), "unstarted")
    worker.report(worker.take("b.0"), "prepared", payload="{}")
    seen = []
    for verdict in ("unstarted", "crashed", "released", "snoozed", "unstarted", "retry", "failed"):
        claim = worker.take("b.0")
        seen.append(claim.execution)
        worker.report(claim, verdict)
    worker.report(worker.take("r"), "failed")
    store.redrive("r", "again", restart=False)
    worker.report(worker.take("r"), "resumed")
    assert [*seen, worker.take("b.0").execution] == [1, 1, 2, 3, 4, 4, 5, 6]
