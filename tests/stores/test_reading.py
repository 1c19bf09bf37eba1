"""Looking at jobs."""

import pytest

from tests.stores.kit import START, counts, ids, job, slots, step
from treadle.model.queries import Query, Scan
from treadle.model.records import LEFT_OUT, Ending
from treadle.model.time import DAY, MINUTE
from treadle.stores.contract import MOST_AHEAD, SCAN_BYTES
from treadle.support.errors import UsageError


def pages(store, **fields):
    found, cursor = [], None
    while True:
        records, cursor = store.find(Query(cursor=cursor, **fields))
        found.append(ids(records))
        if cursor is None:
            return found


def test_jobs_come_in_the_order_asked_without_the_missing(store):
    store.enqueue([job(name) for name in "abc"])
    for read in (store.get, store.endings):
        assert ids(read(["c", "nobody", "a", "c"])) == ["c", "a", "c"]
        assert read([]) == []


@pytest.mark.parametrize("size", [10, 3000])
def test_documents_over_a_size_in_bytes_are_left_out(store, worker, size):
    fits, too_large = "é" * (size // 2), "é" * (size // 2) + "x"
    worker.finish(job("a", payload=fits), result=too_large)
    worker.finish(job("c", payload=too_large, options=too_large), result=fits)
    a, c = store.get(["a", "c"])
    assert (a.result, c.payload) == (too_large, too_large)

    abridged = [a._replace(result=LEFT_OUT), c._replace(payload=LEFT_OUT)]
    assert store.get(["a", "c"], size) == abridged
    assert list(store.find(Query(oldest_first=True), size).records) == abridged


def test_a_plan_is_left_out_too_but_a_missing_document_stays_missing(store, worker):
    worker.lay_out(step())
    [run] = store.find(Query(top_level=True), 0).records
    assert (run.plan, run.result) == (LEFT_OUT, None)


def test_an_ending_tells_how_a_job_ended(store, worker):
    worker.lay_out(step(optional=True), step(ends_run=True))
    worker.report(worker.take("b.0"), "failed", error="1")
    worker.report(worker.take("b.1"), result="2")
    assert store.endings(["b.0", "b.1", "r"]) == [
        Ending("b.0", "work", "job", "failed", None, "s0", True, False, START, None, "1"),
        Ending("b.1", "work", "job", "succeeded", None, "s1", False, True, START, "2", None, 1),
        Ending("r", "work", "workflow", "queued", None, None, False, False, None, None, None),
    ]


@pytest.mark.parametrize("size", [10, 5000, 100_000])
def test_a_result_over_a_size_is_left_out_but_measured(store, worker, size):
    result = "é" * (size // 2)
    worker.finish(job("a"), result=result)
    worker.finish(job("b"), result="1")
    for largest, given in [(None, result), (size, result), (size - 1, None)]:
        found = [(x.result, x.result_size) for x in store.endings(["a", "b"], largest)]
        assert found == [(given, size), ("1", 1)]


def test_find_pages_in_order_of_arrival_whatever_the_state(store, worker):
    worker.finish(job("e"))
    worker.start(job("d", "other"))
    store.enqueue([job("c", delay=DAY), job("b", gates=[slots("k")]), job("a", priority=5)])
    assert pages(store, limit=2) == [["a", "b"], ["c", "d"], ["e"]]
    assert pages(store, limit=3, oldest_first=True) == [["e", "d", "c"], ["b", "a"]]
    assert pages(store, limit=5) == [list("abcde")]
    assert store.find(Query(limit=1)).records[0] == store.get(["a"])[0]


def test_find_filters(store, worker):
    worker.finish(job("failed", "other"), "failed")
    worker.start(job("running"))
    worker.lay_out(step(), step(0, name="other"))
    store.enqueue([job("mail", queue="q")])
    assert pages(store, states=["failed", "waiting"]) == [["b.1", "r", "failed"]]
    assert pages(store, states=["running"]) == [["running"]]
    assert pages(store, names=("other",)) == [["b.1", "failed"]]
    assert pages(store, queues=("q",)) == [["mail"]]
    assert pages(store, names=("other", "work"), queues=("q", "unknown")) == [["mail"]]
    assert pages(store, top_level=True) == [["mail", "r", "running", "failed"]]
    assert pages(store, states=["queued"], names=("work",), queues=("default",)) == [["b.0"]]
    assert pages(store, names=("unknown",)) == pages(store, states=["expired"]) == [[]]


def test_a_cursor_outlives_changes_to_the_jobs(store, worker):
    store.enqueue([job(name) for name in "abcd"])
    cursor = store.find(Query(limit=2)).cursor
    worker.work_off()
    store.delete(["c"])
    store.enqueue([job("e")])
    assert ids(store.find(Query(cursor=cursor)).records) == ["b", "a"]


@pytest.mark.parametrize("cursor", ["", "nonsense", "1; DROP", "9" * 40])
def test_a_malformed_page_cursor_is_refused(store, cursor):
    with pytest.raises(UsageError, match="cursor"):
        store.find(Query(cursor=cursor))


def scanned(store, query=None, **fields):
    return ids(store.scan(Scan(query or Query(), **fields)).candidates)


def test_a_scan_gives_the_jobs_that_have_every_clue_in_its_fields(store, worker):
    worker.finish(job("a", payload='"RED Ü 5%"', options='"x"'), "failed", error='"Blue"')
    store.enqueue([job("b", payload='"red ü 55"', options='"blue"'), job("c")])
    store.cancel("c", "request")
    both = ["payload", "error"]
    assert scanned(store, fields=both, clues=[["red"]]) == ["b", "a"]
    assert scanned(store, fields=both, clues=[["red"], ["green", "blue"]]) == ["a"]
    assert scanned(store, fields=both, clues=[["Ü"], ["5%"]]) == ["a"]
    assert scanned(store, fields=["options"], clues=[["blue"]]) == ["b"]
    assert scanned(store, fields=["reason"], clues=[["on request"]]) == ["c"]
    [found] = store.scan(Scan(Query(["failed"]), fields=both)).candidates
    assert found[1:] == (
        "a", "work", "job", "failed", "run", None, START, None, '"RED Ü 5%"', None, None, '"Blue"',
    )  # fmt: skip


def test_a_scan_filters_by_time_and_gate(store, clock):
    for name, gates in {"a": [slots("k")], "b": [slots("j"), slots("k2")], "c": []}.items():
        store.enqueue([job(name, gates=gates)])
        clock.advance(1)
    assert scanned(store, since=START + 1) == ["c", "b"]
    assert scanned(store, until=START + 1) == ["a"]
    [found] = store.scan(Scan(Query(), fields=["gates"], clues=[["k2"]])).candidates
    assert (found.id, found.gate_keys) == ("b", ["j", "k2"])


def test_a_scan_looks_at_a_bounded_number_of_jobs_and_bytes(store):
    store.enqueue([job(name, payload=f'"{"x" * (SCAN_BYTES // 2)}"') for name in "abcde"])
    at = {found.id: found.position for found in store.scan(Scan(Query())).candidates}
    assert store.scan(Scan(Query(limit=3), fields=["error"], clues=[["x"]])) == ([], at["c"])
    assert store.scan(Scan(Query(), fields=["payload"], clues=[["y"]])) == ([], at["d"])
    assert store.scan(Scan(Query(limit=6))).reached is None
    assert scanned(store, Query(cursor=str(at["e"])), stop=at["c"]) == ["d", "c"]
    assert scanned(store, Query(oldest_first=True), stop=at["b"]) == ["a", "b"]


def test_children_are_tallied_and_listed_by_position(store, worker):
    worker.lay_out(*[step()] * 12)
    claims = worker.claim(11)
    for position in (10, 2, 9):
        worker.report(claims[position], "failed")
    worker.expand(claims[0], "b1", step())
    assert store.count_steps("b") == {"failed": 3, "running": 7, "queued": 1, "waiting": 1}
    assert store.find_steps("b", ["failed", "queued"], 10) == ["b.2", "b.9", "b.10", "b.11"]
    assert store.find_steps("b", ["queued", "failed"], 2) == ["b.2", "b.9"]
    assert (store.count_steps("none"), store.find_steps("none", ["queued"], 5)) == ({}, [])


def test_ahead_counts_the_plain_queued_jobs_that_go_first(store):
    store.enqueue([
        job("first"), job("second", "other"), job("low", priority=-1), job("away", queue="q"),
        job("gated", gates=[slots("k")]), job("later", delay=DAY), job("me"), job("behind"),
        job("urgent", priority=1),
    ])  # fmt: skip
    assert [store.ahead(name) for name in ("me", "urgent", "nobody")] == [3, 0, 0]


def test_ahead_stops_counting(store):
    store.enqueue([job(f"j{n}") for n in range(MOST_AHEAD + 2)])
    assert store.ahead(f"j{MOST_AHEAD + 1}") == MOST_AHEAD


def test_counts_follow_the_jobs(store, worker):
    assert store.counts() == []
    worker.finish(job("a"))
    worker.finish(job("b"), "retry", delay=DAY)
    worker.start(job("c", "other"))
    store.enqueue([job("d", queue="q"), job("e", queue="q", gates=[slots("k")])])
    assert counts(store) == {
        ("default", "work", "succeeded"): 1,
        ("default", "work", "retrying"): 1,
        ("default", "other", "running"): 1,
        ("q", "work", "queued"): 2,
    }


def test_activity_counts_endings_by_the_minute(store, worker, clock):
    worker.finish(job("a"))
    clock.advance(MINUTE - 1)
    worker.finish(job("b"))
    clock.advance(1)
    worker.finish(job("c"), "failed")
    store.delete(["a", "c"])
    assert store.activity() == [(START, "succeeded", 2), (START + MINUTE, "failed", 1)]


def test_activity_is_also_summed_by_name(store, worker, clock):
    worker.finish(job("early"))
    clock.advance(MINUTE)
    worker.finish(job("a", queue="one"))
    worker.finish(job("b", name="other"), "failed")
    clock.advance(MINUTE)
    store.enqueue([job("c", queue="one"), job("d", queue="two")])
    worker.work_off(2)
    since = START + MINUTE
    assert store.activity_by_name(since) == [("other", "failed", 1), ("work", "succeeded", 3)]
    assert store.activity(since + MINUTE) == [(since + MINUTE, "succeeded", 2)]


def test_the_last_to_finish_need_not_be_the_last_to_arrive(store, worker, clock):
    first = worker.start(job("first"))
    for name in "ab":
        worker.finish(job(name), "failed")
        clock.advance(MINUTE)
    worker.report(first, "failed")
    worker.finish(job("well"))
    assert store.last_finished("failed", 2) == ["first", "b"]
    assert store.last_finished("expired", 2) == []


def test_the_longest_wait_counts_from_when_a_job_fell_due(store, worker, clock):
    assert store.longest_waiting("default") is None
    worker.finish(job("redriven"), "failed")
    store.enqueue([job("elsewhere", queue="other"), job("delayed", delay=2 * MINUTE)])
    clock.advance(MINUTE)
    store.enqueue([job("longest", name="other"), job("equal", priority=5)])
    clock.advance(2 * MINUTE)
    store.enqueue([job("backdated", at=START)])
    store.redrive("redriven", "request", restart=False)
    store.fire_timers()
    assert store.longest_waiting("default") == "longest"


def test_ids_are_found_by_their_start(store):
    store.enqueue([job(name) for name in ("ab2", "ab", "aa", "ab1", "b", "cab")])
    assert store.ids_starting("ab", 10) == ["ab", "ab1", "ab2"]
    assert len(store.ids_starting("ab", 2)) == 2
    assert store.ids_starting("abc", 10) == []
