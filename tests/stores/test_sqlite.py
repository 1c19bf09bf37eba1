"""What is particular to SQLite: its file, and how much work its statements do."""

import itertools
import sys
from contextlib import closing

import apsw
import pytest

from tests.stores.kit import Worker, counts, ids, job, outcome, slots, states, step, trim_all
from treadle.model.exchanges import Cap, Scope
from treadle.model.queries import Query
from treadle.model.time import DAY, SECOND
from treadle.stores import open_store
from treadle.stores.sqlite import cleanup, database
from treadle.support.errors import StoreUnavailable, UsageError

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "treadle.db"


def rows_in(store, namespace, table):
    return store.native.execute(f'SELECT count(*) FROM "{namespace}.{table}"').get


def test_opening_does_no_io_and_a_guest_creates_no_file(store, connect, path):
    assert store.location == str(path)
    with pytest.raises(StoreUnavailable):
        connect(create=False).counts()
    assert list(path.parent.iterdir()) == []


def test_commits_are_durable(store):
    assert (store.native.pragma("journal_mode"), store.native.pragma("synchronous")) == ("wal", 2)


@pytest.mark.parametrize("content", ["text", "tables", "another application"])
def test_a_file_that_is_not_treadles_is_refused_untouched(store, path, content):
    if content == "text":
        path.write_text("a shopping list\n" * 100)
    else:
        with closing(apsw.Connection(str(path))) as theirs:
            theirs.execute(
                "CREATE TABLE t (x)" if content == "tables" else "PRAGMA application_id=7"
            )
    before = path.read_bytes()
    with pytest.raises(UsageError, match="not a Treadle database"):
        store.enqueue([job("a")])
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_newer_schema_is_refused(store, connect, namespace):
    store.native.execute(f'UPDATE "{namespace}.meta" SET version = 99')
    with pytest.raises(UsageError, match=r"version 99.*upgrade Treadle"):
        connect().counts()


@pytest.mark.parametrize("create", [True, False])
def test_a_path_that_cannot_be_looked_at_is_an_outage(tmp_path, create):
    with pytest.raises(StoreUnavailable, match="cannot be used"):
        open_store(f"sqlite:///{tmp_path}/{'x' * 300}", create=create).counts()


def test_a_missing_folder_is_an_outage_until_it_is_made(tmp_path):
    store = open_store(f"sqlite:///{tmp_path}/absent/jobs.db")
    with pytest.raises(StoreUnavailable, match=r"absent/jobs\.db"):
        store.enqueue([job("a")])
    (tmp_path / "absent").mkdir()
    with closing(store):
        assert store.enqueue([job("a")]) == [("a", True)]


@pytest.mark.parametrize(
    ("pragma", "broken", "mended"), [("query_only", 1, 0), ("max_page_count", 1, 10**6)]
)
def test_a_read_only_or_full_database_takes_none_of_a_batch(store, pragma, broken, mended):
    batch = [job("a"), job("b", payload='"' + "x" * 10**6 + '"')]
    connection = store.native
    connection.pragma(pragma, broken)
    with pytest.raises(StoreUnavailable, match=r"treadle\.db"):
        store.enqueue(batch)
    assert store.get(["a"]) == store.counts() == []
    connection.pragma(pragma, mended)
    assert store.enqueue(batch) == [("a", True), ("b", True)]


def test_a_writer_that_never_lets_go_is_an_outage_but_not_for_readers(store, connect, monkeypatch):
    store.enqueue([job("a")])
    connect().native.execute("BEGIN IMMEDIATE")
    monkeypatch.setattr(database, "LOCK_TIMEOUT", 0.05)
    with pytest.raises(StoreUnavailable, match="locked"):
        store.enqueue([job("b")])
    assert states(store, "a", "b") == "queued"


def test_an_operation_that_interrupts_another_is_refused_and_leaves_it_whole(connect, clock):
    def interrupting_clock():
        with pytest.raises(UsageError, match="signal handler"):
            store.enqueue([job("inner")])
        return clock()

    store = connect(clock=interrupting_clock)
    store.enqueue([job("outer")])
    assert ids(store.get(["inner", "outer"])) == ["outer"]


def test_each_store_in_memory_is_its_own_and_survives_closing():
    store = open_store("memory://")
    Worker(store).lay_out(step(gates=[slots("k")]))
    store.close()
    assert Worker(store).work_off() == ["b.0", "r"]
    assert (store.location, open_store("memory://").counts()) == ("memory://", [])


def test_a_batch_may_be_larger_than_any_value_that_sqlite_takes(store, worker):
    document = '"' + "x" * 2**20 + '"'
    store.enqueue([job(f"j{n}") for n in range(12)])
    reports = [outcome(claim, result=document) for claim in worker.claim()]
    store.native.limit(apsw.SQLITE_LIMIT_LENGTH, 10 * 2**20)
    worker.exchange(0, reports)
    store.enqueue([job(f"k{n}", payload=document) for n in range(12)])
    assert set(counts(store).values()) == {12}


def test_one_prune_takes_a_bounded_number_of_steps(store, worker):
    for name in "xyz":
        worker.expand(worker.start(job(name)), f"{name}b", *[step()] * 5000)
        store.cancel(name, "request")
    assert [store.prune(0, ["cancelled"], 100) for _ in range(3)] == [2, 1, 0]


def test_nested_steps_count_towards_the_bound_of_a_prune(store, worker, clock, monkeypatch):
    monkeypatch.setattr(cleanup, "_MOST_PRUNED_STEPS", 42)  # Exactly two of these runs.
    for n in range(5):
        worker.finish(job(f"plain{n}"))
        clock.advance(SECOND)
        worker.expand(worker.start(job(f"r{n}")), f"outer{n}", step())
        worker.expand(worker.take(f"outer{n}.0"), f"inner{n}", *[step()] * 20)
        worker.work_off(20)
        clock.advance(SECOND)
    assert [store.prune(0, ["succeeded"], 100) for _ in range(4)] == [4, 4, 2, 0]
    assert store.counts() == []


def test_nothing_is_left_of_jobs_that_are_gone(store, worker, clock, namespace):
    holder = worker.start(job("holder", gates=[slots("all")]))
    store.enqueue([job(f"j{n}", gates=[slots(f"k{n}"), slots("all")]) for n in range(5)])
    worker.claim()
    for n in range(5):
        store.cancel(f"j{n}", "request")
    worker.report(holder)
    clock.advance(2 * DAY)
    assert store.prune(0, ["cancelled", "succeeded"], 10) == 6
    trim_all(store)
    tables = [
        "jobs",
        "inputs",
        "lanes",
        "subqueues",
        "taken_slots",
        "counts",
        "event_batches",
        "activity",
    ]
    assert [table for table in tables if rows_in(store, namespace, table)] == []


def instructions(store, action):
    """How many thousand instructions SQLite runs. Unlike time, it is the same on every run."""
    thousands = []
    store.native.set_progress_handler(lambda: bool(thousands.append(1)), 1000)
    action()
    store.native.set_progress_handler(None)
    return len(thousands)


def crowd(kind, size):
    names = (f"crowd{n}" for n in range(size))
    fields = {
        "queued": lambda name: {"priority": -1},
        "unknown": lambda name: {"name": "unknown", "gates": [slots(name)]},
        "scheduled": lambda name: {"delay": DAY},
        "finished": lambda name: {},
        "expired": lambda name: {"name": "other", "expires_in": SECOND},
        "parked": lambda name: {"gates": [slots("shut")]},
        "parked in many lanes": lambda name: {"gates": [slots(name), slots("shut")]},
    }[kind]
    return [job(name, **fields(name)) for name in names]


@pytest.mark.parametrize("root", [None, "r"])
@pytest.mark.parametrize(
    "crowded_by",
    ["queued", "unknown", "scheduled", "finished", "expired", "parked", "parked in many lanes"],
)
def test_an_exchange_does_no_more_work_in_a_crowded_store(clock, crowded_by, root):
    def cost(size):
        store = open_store("memory://", clock=clock)
        worker = Worker(store)
        worker.start(job("holder", gates=[slots("shut")]))
        worker.lay_out(*[step(delay=1), step(delay=1, gates=[slots("k")])] * 9)
        store.enqueue(crowd(crowded_by, size))
        if crowded_by not in ("queued", "expired"):
            worker.work_off(1000)
        clock.advance(SECOND)
        scope = worker.scope._replace(root=root)

        def two_exchanges():
            claims = store.exchange("w", scope, 4).claims
            reports = [outcome(claim) for claim in claims]
            assert len(claims) == len(store.exchange("w", scope, 4, reports, active=[]).claims) == 4

        return instructions(store, two_exchanges)

    small, large = (2500, 7500) if crowded_by == "expired" else (50, 3000)
    assert cost(large) <= cost(small) + 2


@pytest.mark.parametrize("queues", [["default"], ["a", "b"]], ids=["one queue", "two"])
@pytest.mark.parametrize("crowded_by", ["unknown name", "capped name", "paused queue", "own jobs"])
def test_a_claim_does_not_step_over_a_backlog(crowded_by, queues):
    def cost(size):
        store, names = open_store("memory://"), frozenset({"work", "other", "capped"})
        store.heartbeat("w", "{}", DAY)
        store.pause_queue("paused", True)
        name, queue = {
            "unknown name": ("unknown", queues[0]),
            "capped name": ("capped", queues[0]),
            "paused queue": ("work", "paused"),
            "own jobs": ("other", queues[0]),
        }[crowded_by]
        store.enqueue([job(f"crowd{n}", name, queue) for n in range(size)])
        store.enqueue([job(f"{queue}{n}", queue=queue) for queue in queues for n in range(8)])
        scope = Scope(names, caps=(Cap(frozenset({"capped"}), 1),))
        thousands = instructions(store, lambda: store.exchange("w", scope, 8))
        assert sum(count.jobs for count in store.counts() if count.state == "running") == 8
        return thousands

    assert cost(3000) <= cost(50) + 1


@pytest.mark.parametrize("spread", ["name", "queue"])
def test_a_job_takes_little_more_work_among_many_names_or_queues(spread):
    def cost(kinds):
        store = open_store("memory://")
        jobs = [job(f"j{n}", **{spread: f"k{n % kinds}"}) for n in range(4000)]
        store.enqueue(jobs)
        worker = Worker(store)
        worker.scope = Scope(frozenset(new.name for new in jobs))
        claims = worker.exchange(256).claims
        return instructions(store, lambda: worker.exchange(256, list(map(outcome, claims))))

    assert cost(2000) <= 2 * cost(1)


def test_an_exchange_that_failed_leaves_no_scope_behind(store, worker):
    store.enqueue([job("a"), job("b", name="other")])
    only_work, only_other = Scope(frozenset({"work"})), Scope(frozenset({"other"}))
    assert ids(store.exchange("w", only_work, 5).claims) == ["a"]
    store.enqueue([job("c")])
    connection = store.native
    connection.set_commit_hook(lambda: True)
    with pytest.raises(apsw.ConstraintError):
        store.exchange("w", only_other, 5)
    connection.set_commit_hook(None)
    assert ids(store.exchange("w", only_other, 5).claims) == ["b"]


def test_an_exchange_is_crowded_if_a_job_came_while_it_waited(connect, clock, worker):
    producer, meanwhile = connect(), []

    def slow_clock():
        now = clock()
        while meanwhile:
            clock.advance(1)
            producer.enqueue([meanwhile.pop()])
            clock.advance(1)
        return now

    store = connect(clock=slow_clock)
    producer.enqueue([job("early")])
    clock.advance(1)
    reply = store.exchange("w", worker.scope, 5)
    assert (ids(reply.claims), reply.crowded) == (["early"], False)
    meanwhile.append(job("late"))
    reply = store.exchange("w", worker.scope, 5)
    assert (ids(reply.claims), reply.crowded) == (["late"], True)


def test_reading_does_no_more_work_after_many_jobs_have_finished():
    def cost(size):
        store = open_store("memory://")
        worker = Worker(store)
        store.enqueue(crowd("finished", size))
        worker.work_off(1000)
        worker.lay_out(*[step()] * size)
        worker.work_off(1000)
        queries = [Query(limit=5), Query(limit=5, top_level=True), Query(["failed"], ("work",))]
        assert ids(store.find(queries[1]).records)[0] == "r"
        return instructions(store, lambda: (list(map(store.find, queries)), store.counts()))

    assert cost(3000) <= cost(50) + 2


def test_a_ctrl_c_during_a_write_leaves_nothing_locked(path):
    """Python raises it as a function starts or a built-in returns, so each such point is tried."""

    def interrupt_at(point):
        points = itertools.count()

        def profile(frame, event, _):
            if frame.f_code.co_filename != database.__file__ or event not in ("call", "c_return"):
                return
            is_unguardable = event == "call" and frame.f_code.co_name == "__exit__"
            if not is_unguardable and next(points) == point:
                raise KeyboardInterrupt

        return profile

    url = f"sqlite:///{path}"
    with closing(open_store(url)) as store, closing(open_store(url)) as other:
        store.enqueue([job("first")])
        for point in itertools.count():
            sys.setprofile(interrupt_at(point))
            try:
                store.enqueue([job(f"interrupted {point}")])
                break
            except KeyboardInterrupt:
                assert not store.is_held_by_this_thread()
                other.enqueue([job(f"other {point}")])
            finally:
                sys.setprofile(None)
    assert point > 5


@pytest.mark.parametrize("crowded_by", ["lanes on its gate", "other gated names"])
def test_freeing_a_slot_looks_only_at_the_first_lanes_that_wait(crowded_by):
    def cost(size):
        store = open_store("memory://")
        worker = Worker(store)
        holder = worker.start(job("holder", gates=[slots("shut")]))
        if crowded_by == "lanes on its gate":
            store.enqueue(crowd("parked in many lanes", size))
        else:
            store.enqueue([job(f"j{n}", f"name{n}", gates=[slots("k")]) for n in range(size)])
        store.enqueue([job("next", priority=1, gates=[slots("shut")])])
        worker.work_off(1000)
        thousands = instructions(store, lambda: worker.exchange(0, [outcome(holder)]))
        assert [claim.id for claim in worker.exchange(1).claims] == ["next"]
        return thousands

    assert cost(2000) <= cost(50) + 1
