"""What a copy refuses, what it notices, and what random histories do not reach."""

from contextlib import suppress
from dataclasses import fields

import psycopg
import pytest

from tests.copying.reading import everything
from tests.stores.kit import (
    Clock,
    Worker,
    expansion,
    ids,
    job,
    ordered,
    outcome,
    record,
    states,
    steer,
    step,
    trailing,
)
from tests.support.redis import RedisServer
from treadle import StoreUnavailable, TreadleError, UsageError
from treadle.admin import copying
from treadle.admin.copying import copy_store
from treadle.model.documents import DocumentChange
from treadle.model.exchanges import ProgressUpdate
from treadle.model.states import Phase
from treadle.model.time import DAY, HOUR, SECOND
from treadle.stores import open_store, transfer
from treadle.stores.redis import RedisStore
from treadle.triggers.roster import Roster

HALF_DONE = "only half copied.*run the copy again"


def document(name, body="1", **fields):
    return DocumentChange("other", name, "*", f"r{name}{len(body)}", body, **fields)


def die(worker):
    worker.store.heartbeat(worker.id, "{}", 0)


def once_copied(action):
    """A `progress` that does something when the last job has been stored."""

    def progress(stage, done, total):
        if (stage, done) == ("copying", total):
            action()

    return progress


USES = {
    "job": lambda store: store.enqueue([job("new")]),
    "document": lambda store: store.change_documents([document("new")]),
    "queue": lambda store: store.pause_queue("q", True),
    "limit": lambda store: steer(store, "sync:*", concurrency=2),
    "worker": lambda store: store.heartbeat("new", "{}", 0),
}


def test_a_target_that_is_not_empty_is_refused_and_left_alone(kind, source, new_place, opened):
    source.enqueue([job("a")])
    for use in USES.values():
        target = opened(new_place(kind))
        use(target)
        before = everything(target)
        with pytest.raises(UsageError, match="is not empty"):
            copy_store(source, target)
        assert everything(target) == before


def test_a_target_whose_contents_were_all_deleted_is_empty(source, place, opened):
    source.enqueue([job("a")])
    target = opened(place)
    Worker(target).finish(job("old"))
    target.retire("w", crashed=False)
    target.delete(["old"])
    target.change_documents([document("d"), DocumentChange("other", "d", "*", "gone", None)])
    copy_store(source, target)
    assert everything(target) == everything(source)


def test_a_source_with_a_live_worker_is_refused(source, place, opened, clock):
    Worker(source, "busy", lease=30 * SECOND).start(job("a"))
    with pytest.raises(UsageError, match=r"live workers: busy; stop them.*in 30 s"):
        copy_store(source, opened(place))
    with pytest.raises(StoreUnavailable, match="there is no Treadle store"):
        open_store(place.url, place.namespace, create=False).counts()


def test_the_claims_of_dead_workers_are_rescued_in_the_target(source, place, opened, clock):
    for name in ("crashed", "stopping"):
        Worker(source, name, lease=SECOND).start(job(name))
    source.mark_stopping("stopping")
    clock.advance(SECOND)
    behind = Clock()
    behind.advance(-HOUR)
    target = opened(place, behind)
    [warning] = copy_store(source, target).warnings
    assert "clock is 1 h behind the source's" in warning
    target.rescue()
    assert [record(target, name).suspicion for name in ("crashed", "stopping")] == [1, 0]
    assert states(target, "crashed", "stopping") == "queued queued"
    assert states(source, "crashed", "stopping") == "running running"


def test_the_same_store_is_refused_under_another_spelling(kind, place, opened, tmp_path):
    source = opened(place)
    other = {
        "sqlite": place.url.replace(str(tmp_path), f"{tmp_path}/../{tmp_path.name}"),
        "postgres": f"{place.url}?application_name=other",
        "redis": f"{place.url}?client_name=other",
    }
    for _ in ("empty", "in use"):
        with pytest.raises(UsageError, match="is the very store"):
            copy_store(source, opened(place._replace(url=other[kind])))
        source.enqueue([job("a")])


CHANGES = USES | {
    "debounce": lambda store: store.enqueue([job("b", payload="2", delay=DAY, unique=trailing())]),
    "reschedule": lambda store: store.reschedule("a", store.now() + 2 * DAY),
}


def test_a_change_to_the_source_meanwhile_is_noticed(source, place, opened):
    source.enqueue([job("a", delay=DAY, unique=trailing())])
    for change in CHANGES.values():

        def progress(stage, done, total, change=change):
            if (stage, done) == ("checking", 0):
                change(source)

        with pytest.raises(TreadleError, match=r"changed during the copy.*run the copy again"):
            copy_store(source, opened(place), progress)
        with pytest.raises(UsageError, match=HALF_DONE):
            opened(place).counts()
    copy_store(source, opened(place))
    assert everything(opened(place)) == everything(source)


def test_a_job_that_arrives_behind_the_second_reading_is_noticed(source, place, opened):
    source.enqueue([job("z")])

    def progress(stage, done, total):
        if (stage, done) == ("checking", 1):
            source.enqueue([job("a")])

    with pytest.raises(TreadleError, match="changed during the copy"):
        copy_store(source, opened(place), progress)


def test_a_target_serves_nobody_until_it_is_whole(source, place, opened):
    source.enqueue([job("a")])
    connected = opened(place)
    connected.migrate()

    def use():
        for store in (connected, opened(place)):
            for operation in (*USES.values(), Worker, lambda store: store.get(["a"])):
                with pytest.raises(UsageError, match=HALF_DONE):
                    operation(store)

    copy_store(source, opened(place), once_copied(use))
    assert ids(Worker(connected).claim()) == ["a"]


@pytest.mark.parametrize("finishes", [True, False])
def test_two_copies_do_not_mix(kind, source, place, new_place, opened, finishes):
    rival = opened(new_place(kind))
    for store, name in ((source, "first"), (rival, "second")):
        store.enqueue([job(name, name)])
        store.change_documents([document(name)])

    def take_over():
        with suppress(ZeroDivisionError):
            copy_store(rival, opened(place), once_copied(lambda: 1 / finishes))

    with pytest.raises(TreadleError, match="another copy has taken over"):
        copy_store(source, opened(place), once_copied(take_over))
    if not finishes:
        copy_store(rival, opened(place))
    assert everything(opened(place)) == everything(rival)


def test_counts_that_differ_keep_the_target_shut(source, place, opened, monkeypatch):
    source.enqueue([job("a"), job("b")])
    add_jobs = copying._Target._add_jobs
    monkeypatch.setattr(copying._Target, "_add_jobs", lambda self, jobs: add_jobs(self, jobs[1:]))
    with pytest.raises(TreadleError, match=r"has 1 queued jobs of work in .*, not 2"):
        copy_store(source, opened(place))
    with pytest.raises(UsageError, match=HALF_DONE):
        opened(place).counts()


@pytest.mark.stores("postgres", "redis")
def test_a_page_that_is_sent_again_is_stored_once(source, place, opened):
    source.enqueue([job("a"), job("b")])
    Worker(source, lease=0).work_off()
    target = opened(place)
    repeating = target.transfer()
    add, repeating._page_numbers = repeating.add, (n // 2 for n in range(2, 100))
    repeating.add = lambda records: [add(records), add(records)]
    target.transfer = lambda: repeating
    copy_store(source, target)
    assert everything(target) == everything(source)


def test_each_trigger_has_just_its_own_events_left(source, kinds, new_place, opened, clock):
    def events_after(store, cursor):
        return [entry[1:] for entry in store.events(cursor, 10_000)[0]]

    source.enqueue([job("delivered")])
    roster, start = Roster(), source.events(None, 0)[1]
    roster.move(["far behind"], start)
    source.enqueue([job(f"a{n}") for n in range(5)])
    roster.move(["in a batch"], source.events(start, 1)[0][1].cursor)
    clock.advance(SECOND)
    roster.move(["behind", "also behind"], source.events(None, 0)[1])
    steer(source, "sync:*", paused_until=clock.now + DAY)
    source.enqueue([job(f"b{n}") for n in range(1100)])
    roster.move(["caught up"], source.events(None, 0)[1])
    roster.move(["lost"], "99999999-0")
    roster.save(source)
    left = {
        name: events_after(source, cursor) if name != "lost" else []
        for cursor, group in roster.cursors.items()
        for name in group
    }
    assert sorted(map(len, left.values())) == [0, 0, 1101, 1101, 1104, 1106]

    for target in map(opened, map(new_place, kinds)):
        copied = copy_store(source, target)
        assert (copied.events, copied.warnings[0].endswith("from now: lost.")) == (1106, True)
        cursors = Roster.load(target).cursors.items()
        assert {name: events_after(target, at) for at, group in cursors for name in group} == left


@pytest.mark.stores("sqlite")
def test_what_spans_pages_stays_together(source, kinds, new_place, opened, clock, monkeypatch):
    """Every record has a page to itself, so steps and lines arrive in no useful order."""
    worker, pages = Worker(source), transfer.Transfer.pages
    worker.lay_out(step(), step(0), step(0, 1), step(phase=Phase.PREPARE, delay=DAY))
    claim = worker.take("b.0")
    update = ProgressUpdate(*claim[:2], None, None, (), "[1]", 3)
    worker.exchange(0, [outcome(claim, "failed")], [update])
    source.cancel("r", "request")
    source.enqueue([job(name, "other", gates=[ordered("line")]) for name in "zyx"])
    worker.report(worker.take("z"), "retry", delay=SECOND)
    source.change_documents([document(name, list_name="list") for name in "ba"])
    die(worker)

    for order in (1, -1):

        def singly(self, kind, order=order):
            return [[one] for page in pages(self, kind) for one in page][::order]

        monkeypatch.setattr(transfer.Transfer, "pages", singly)
        for kind in kinds:
            later = Clock()
            target = opened(new_place(kind), later)
            copy_store(source, target)
            assert everything(target) == everything(source)

            target.change_documents([document("c", list_name="list")])
            assert [x.name for x in target.listed_documents("other", ["list"], 9)] == [*"bac"]
            target.enqueue([job("w", "other", gates=[ordered("line")])])
            assert Worker(target).claim() == []
            later.advance(SECOND)
            assert Worker(target).work_off() == [*"zyxw"]
            target.redrive("r", "again", restart=False)
            Worker(target).report(Worker(target).take("r"), "resumed")
            assert Worker(target).work_off(9) == ["b.0", "b.1", "b.2"]


@pytest.mark.stores("sqlite")
def test_the_rows_of_steps_that_a_restart_deleted_are_kept(source, kinds, new_place, opened):
    worker = Worker(source)
    worker.lay_out(step())
    claim = worker.take("b.0")
    worker.exchange(0, [outcome(claim)], [ProgressUpdate(*claim[:2], None, None, (), "[1]", 3)])
    worker.report(worker.take("r"), "retry")
    worker.report(worker.take("r"), "expanded", expansion=expansion("c", []))
    die(worker)
    for target in map(opened, map(new_place, kinds)):
        copy_store(source, target)
        assert target.output("r", 0, 9) == [(1, "b.0", "s0", "[1]")]


def test_awkward_text_and_numbers_arrive_unchanged(source, kinds, new_place, opened):
    text = '"\\u0000 \0 \1 \x1f é 🧵 \\\\"'
    worker = Worker(source, names=["naïve: *"])
    given = {"payload": text, "options": text, "priority": -(2**31) + 1, "expires_in": 10**15}
    worker.finish(job("a", "naïve: *", "q:é", **given), result='"\\u0000é"')
    source.enqueue([job("b", at=2**53 - 1, payload=text * 500), job("c", at=0)])
    source.change_documents([document("é", text, list_name="l", position=-(2**50) + 1, due_at=0)])
    die(worker)
    for target in map(opened, map(new_place, kinds)):
        copy_store(source, target)
        assert everything(target) == everything(source)


def test_large_values_are_read_a_few_at_a_time(source):
    large, count = f'"{"x" * 2**20}"', 16
    source.enqueue([job(f"j{n}", payload=large) for n in range(count)])
    source.change_documents([document(f"d{n}", large) for n in range(count)])
    for kind, field in ((transfer.WholeJob, "payload"), (transfer.WholeDocument, "body")):
        pages = [[getattr(x, field) for x in page] for page in source.transfer().pages(kind)]
        assert len(pages) > 1
        assert sum(page.count(large) for page in pages) == count


@pytest.mark.stores("redis")
def test_a_sweep_that_a_dead_process_left_is_finished_first(kind, new_place, place, opened, clock):
    origin = new_place(kind)
    dying = RedisStore(origin.url, origin.namespace, clock=clock, batch=2)
    worker = Worker(dying)
    worker.lay_out(*[step()] * 20)
    dying._sweep = lambda roots: []
    dying.cancel("r", "request")
    die(worker)
    assert "queued" in dying.count_steps("b")
    dying.close()
    copy_store(opened(origin), opened(place))
    assert opened(place).count_steps("b") == {"cancelled": 20}


@pytest.mark.stores("postgres")
def test_triggers_that_no_one_order_of_events_would_suit_are_refused(
    kind, new_place, place, opened
):
    origin, roster = new_place(kind), Roster()
    source = opened(origin)
    roster.move(["behind"], source.events(None, 0)[1])
    with psycopg.connect(origin.url) as caller:
        source.enqueue_within(caller, [job("first, but committed last")])
        source.enqueue([job("second")])
        roster.move(["ahead"], source.events(None, 0)[1])
    roster.save(source)
    with pytest.raises(TreadleError, match=r"the triggers ahead have read .* in another order"):
        copy_store(source, opened(place))
    roster.move(["ahead"], source.events(None, 0)[1])
    roster.save(source)
    assert copy_store(source, opened(place)).events == 2


@pytest.mark.stores("postgres")
def test_a_callers_transaction_cannot_write_to_a_half_done_target(source, place, opened):
    source.enqueue([job("a")])
    producer = opened(place)
    producer.migrate()

    def enqueue():
        with psycopg.connect(place.url) as caller, pytest.raises(psycopg.Error, match=HALF_DONE):
            producer.enqueue_within(caller, [job("b")])

    assert copy_store(source, opened(place), once_copied(enqueue)).jobs == 1


@pytest.mark.stores("sqlite")
def test_a_whole_job_has_every_column(source):
    """A column that is added to a store, and not to `WholeJob`, would be lost in a copy."""
    source.enqueue([job("a")])
    [[given]] = source.transfer()._pages("jobs")
    derived = {"cursor", "job", "lane", "wake_at"}
    assert given.keys() - derived <= {field.name for field in fields(transfer.WholeJob)}


@pytest.mark.stores("redis")
def test_a_target_that_loses_writes_in_a_crash_stays_shut(source, place, opened):
    source.enqueue([job("a")])
    source.change_documents([document("lost")])
    with RedisServer(appendonly="no") as server:
        place = place._replace(url=f"{server.url}?volatile=true")

        def crash(stage, done, total):
            if (stage, done) == ("copying", total):
                server.run("SAVE")  # It has every job, so the counts will agree.
            elif (stage, done) == ("checking", 0):
                server.kill()
                server.start()

        with pytest.raises(TreadleError, match=r"restarted or replaced.*run the copy again"):
            copy_store(source, opened(place), crash)
        with pytest.raises(UsageError, match=HALF_DONE):
            opened(place).counts()
        copy_store(source, opened(place))
        assert everything(opened(place)) == everything(source)


@pytest.mark.stores("redis")
def test_a_target_that_is_emptied_meanwhile_is_named_as_a_cause(source, place, opened):
    source.enqueue([job("a")])
    with RedisServer() as server, pytest.raises(TreadleError, match="or it has been emptied"):
        target = opened(place._replace(url=server.url))
        copy_store(source, target, once_copied(lambda: server.run("FLUSHALL")))
