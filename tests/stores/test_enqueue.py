"""Storing jobs, and the order in which they are claimed."""

import json

import pytest

from tests.stores.kit import START, Worker, ids, job, outcome, record, slots, states
from treadle.model.exchanges import Claim, ProgressUpdate, Scope
from treadle.model.records import Receipt, StoredEvent
from treadle.stores.contract import CLAIM_BYTES

AWKWARD = [
    json.dumps('nul \0 quote " slash \\ / line \n'),
    '"🧵 ü \u2028 %s {x} $1 ?"',
    '"\\ud800"',
    '{"b":  1,"a":1.0, "a":123456789012345678901234567890}',
    "null",
    "0",
    "[]",
]


def test_a_new_job_is_stored_as_given(store):
    new = job("a", "other", "mail", -3, '{"x":1}', options='{"o":2}', gates=[slots("k", 2)])
    assert store.enqueue([new]) == [Receipt("a", True)]
    found = record(store, "a")
    assert found[:8] == ("a", "other", "job", "mail", -3, "queued", "run", None)
    assert (found.attempts, found.crashes, found.suspicion, found.worker) == (0, 0, 0, None)
    assert (found.enqueued_at, found.run_at) == (START, START)
    assert (found.payload, found.options) == ('{"x":1}', '{"o":2}')
    assert [(gate.key, gate.size, gate.interval) for gate in found.gates] == [("k", 2, 0)]
    assert (found.size, found.pending, list(found.upstreams), list(found.history)) == (0, 0, [], [])
    unset = "started_at finished_at parent root step expansion_id plan result error progress logs"
    assert {getattr(found, field) for field in unset.split()} == {None}
    assert found.claimed is found.optional is found.ends_run is False


def test_enqueueing_nothing_is_allowed(store):
    assert store.enqueue([]) == []


def test_a_claim_carries_what_the_job_needs(store, worker):
    claim = worker.start(job("a", priority=4, payload="[1]", options="[2]"))
    assert claim == Claim(
        "a", claim.token, "work", "job", "run", "default", 4, 1, 0, 0, START, "[1]", "[2]",
        failures_by_policy=None, logs=None, parent=None, root=None, plan=None, closing=False,
        timed_out=False,
    )  # fmt: skip
    found = record(store, "a")
    assert (found.state, found.worker, found.claimed) == ("running", "w", True)
    assert (found.attempts, found.started_at) == (1, START)


def test_success_stores_the_result(store, worker, clock):
    claim = worker.start(job("a"))
    clock.advance(5)
    assert worker.report(claim, result="42") == [
        StoredEvent("succeeded", "job", "a", "work", 1, None)
    ]
    found = record(store, "a")
    assert (found.state, found.result, found.claimed) == ("succeeded", "42", False)
    assert (found.started_at, found.finished_at, list(found.history)) == (START, START + 5, [])
    assert worker.claim() == []


def test_failure_stores_the_error(store, worker):
    events = worker.finish(job("a"), "failed", error='"boom"')
    assert events == [StoredEvent("failed", "job", "a", "work", 1, None, None, '"boom"')]
    found = record(store, "a")
    assert (found.state, found.error, found.result) == ("failed", '"boom"', None)


@pytest.mark.parametrize("free", [1, 2, 100])
def test_higher_priority_goes_first_then_arrival_across_names(store, worker, free):
    store.enqueue([job("z"), job("low", priority=-10), job("y", "other"), job("x")])
    store.enqueue([job("high", "other", "q", 10), job("a"), job("next", priority=9)])
    assert worker.work_off(free) == ["high", "next", "z", "y", "x", "a", "low"]


def test_a_large_batch_keeps_its_order(store, worker):
    names = [f"j{n}" for n in range(2500, 0, -1)]
    assert ids(store.enqueue([job(name) for name in names])) == names
    assert worker.work_off(300) == names


def test_a_worker_gets_no_more_than_it_has_room_for(store, worker):
    store.enqueue([job(name) for name in "abc"])
    assert worker.claim(0) == []
    assert ids(worker.claim(2)) == ["a", "b"]
    assert states(store, *"abc") == "running running queued"


def test_a_worker_takes_only_its_names_and_queues(store):
    store.enqueue([job("a", "unknown"), job("b", queue="q"), job("c"), job("d", "other")])
    assert Worker(store, "none", names=[]).claim() == []
    assert ids(Worker(store, "one", names=["work"], queues=["default"]).claim()) == ["c"]
    assert ids(Worker(store, "two").claim()) == ["d", "b"]


def test_an_unregistered_worker_gets_nothing(store):
    store.enqueue([job("a")])
    assert not store.exchange("stranger", Scope(frozenset({"work"})), 5).claims


@pytest.mark.parametrize("document", AWKWARD)
def test_documents_come_back_character_for_character(store, worker, log, document):
    claim = worker.start(job("a", payload=document, options=document))
    assert (claim.payload, claim.options) == (document, document)
    update = ProgressUpdate("a", claim.token, document, document, [("span", document)])
    worker.exchange(
        0, [outcome(claim, "retry", error=document, failures_by_policy=document)], [update]
    )
    claim = worker.take("a")
    assert (claim.failures_by_policy, claim.logs) == (document, document)
    worker.report(claim, result=document)
    found = record(store, "a")
    assert {found.payload, found.result, found.progress, found.history[0].error} == {document}
    assert store.endings(["a"])[0].result == document
    assert [event.data for event in log.read() if event.data] == [document, document]


@pytest.mark.parametrize("text", ['a:b|c,"d" \\u0000 {e} [f] *\'', "🧵é", "007", "null"])
def test_names_queues_and_keys_are_only_text(store, text):
    worker = Worker(store, text, names=[text], queues=[text])
    store.limit_queue(text, 5)
    store.enqueue([job(name, text, text, gates=[slots(text)]) for name in "ab"])
    [claim] = worker.claim()
    assert (claim.name, claim.queue) == (text, text)
    assert [gate.key for gate in store.gates([text], 5)] == [text]
    assert {count[:2] for count in store.counts()} == {(text, text)}
    worker.report(claim)
    worker.take("b")


def test_a_document_of_16_mib_goes_through(store, worker):
    document = '"' + "é" * (8 * 2**20 - 1) + '"'
    claim = worker.start(job("a", payload=document))
    worker.report(claim, result=document)
    intact = claim.payload == store.endings(["a"])[0].result == document
    assert intact


def test_an_exchange_stops_claiming_at_its_size_limit_and_says_there_is_more(store, worker):
    payload = '"' + "x" * (CLAIM_BYTES // 4) + '"'
    store.enqueue([job(name, payload=payload) for name in "abcde"])
    answer = store.exchange(worker.id, worker.scope, 10)
    assert (ids(answer.claims), answer.wake_in) == (list("abcd"), 0)
    assert ids(worker.claim()) == ["e"]
