"""Documents, which change only by compare-and-set."""

import pytest

from tests.stores.kit import START, Worker, ids, job, record, states, step
from treadle.model.documents import ANY_REVISION, DocumentChange, DocumentRecord
from treadle.model.records import StoredEvent
from treadle.model.states import Phase
from treadle.model.time import DAY, SECOND

FIRED = StoredEvent("schedule.fired", None, None, "s", 0, None, None, '{"n":1}')


def create(name, due_at=None, kind="k", **fields):
    return DocumentChange(kind, name, None, "v1", "{}", due_at, **fields)


def overwrite(name, revision, **fields):
    return DocumentChange("k", name, ANY_REVISION, revision, "{}", **fields)


def names(documents):
    return " ".join(document.name for document in documents)


def test_documents_are_listed_by_kind_and_name(store):
    changes = [create("b", START), create("a"), create("c"), create("a", kind="other")]
    assert store.change_documents(changes) == [True] * 4
    assert names(store.documents("k", None)) == "a b c"
    assert store.documents("k", ["b", "nobody", "a", "b"]) == [
        DocumentRecord("k", "a", "v1", "{}", None),
        DocumentRecord("k", "b", "v1", "{}", START),
    ]
    assert store.documents("k", []) == store.change_documents([]) == []


def test_of_two_changes_from_one_revision_only_the_first_is_made(store, log):
    store.change_documents([create("s")])
    winner = DocumentChange("k", "s", "v1", "v2", "2", START, [job("a")], [FIRED])
    loser = DocumentChange("k", "s", "v1", "v3", "3", START, [job("b")], [FIRED])
    assert store.change_documents([winner]) == [True]
    assert store.change_documents([loser, create("t")]) == [False, True]
    assert store.documents("k", ["s"]) == [DocumentRecord("k", "s", "v2", "2", START)]
    assert (ids(store.get(["a", "b"])), states(store, "a")) == (["a"], "queued")
    assert [event for event in log.read() if event.what != "enqueued"] == [FIRED]


def test_a_change_is_refused_if_the_document_is_unexpectedly_there_or_gone(store):
    store.change_documents([create("s")])
    changes = [DocumentChange("k", "s", None, "v2", "2"), DocumentChange("k", "t", "v1", "v2", "2")]
    assert store.change_documents(changes) == [False, False]
    assert store.documents("k", None) == [DocumentRecord("k", "s", "v1", "{}", None)]
    assert store.change_documents([overwrite("s", "v2"), overwrite("t", "v2")]) == [True, True]


def test_changes_together_are_all_made_or_all_refused(store):
    store.change_documents([overwrite("taken", "v0")])
    first = create("s", jobs=[job("a")])
    assert store.change_documents([first, create("taken")], together=True) == [False, False]
    assert store.documents("k", ["s"]) == store.get(["a"]) == []
    for _ in range(2):
        assert store.change_documents([first, create("t")], together=True) == [True, True]
    assert names(store.documents("k", None)) == "s t taken"


def test_a_removed_document_is_neither_due_nor_listed(store):
    store.change_documents([create("s", START, list_name="x")])
    assert store.change_documents([DocumentChange("k", "s", "v1", "v2", None)]) == [True]
    assert store.documents("k", None) == store.due_documents(["k"], SECOND, 10) == []
    assert store.listed_documents("k", ["x"], 10) == []


def test_due_documents_come_soonest_first_within_each_kind(store):
    offsets = {"far": SECOND + 1, "edge": SECOND, "late": -SECOND, "now": 0, "paused": 0}
    store.change_documents([create(name, START + offset) for name, offset in offsets.items()])
    store.change_documents([overwrite("paused", "v2"), create("other", 0, "j")])
    assert names(store.due_documents(["k"], SECOND, 10)) == "late now edge"
    assert names(store.due_documents(["k", "j"], SECOND, 1)) == "late other"


def test_a_document_joins_a_list_at_the_back_and_keeps_its_place(store):
    store.change_documents([create(name, list_name="x") for name in "cab"])
    store.change_documents([create("d", list_name="y"), create("e", kind="j", list_name="x")])
    store.change_documents([overwrite("c", "v2", list_name="x")])
    assert names(store.listed_documents("k", ["y", "x", "z"], 2)) == "d c a"
    store.change_documents([overwrite("c", "v3"), overwrite("d", "v3", list_name="x")])
    store.change_documents([create("f", list_name="x", position=-(2**50))])
    assert names(store.listed_documents("k", ["y", "x"], 9)) == "f a b d"
    assert store.documents("k", ["f"])[0].position == -(2**50)


def test_a_change_with_a_token_needs_that_claim(store):
    worker = Worker(store)
    claim = worker.start(job("a"))

    def written(revision, token):
        return store.change_documents([overwrite("s", revision, owner="a", token=token)])[0]

    assert written("v1", claim.token)
    assert not written("v2", claim.token + 1)
    worker.report(claim, "released")
    assert not written("v3", claim.token)
    assert written("v4", worker.take("a").token)
    store.cancel("a", "request")
    assert not written("v5", claim.token + 1)


def test_a_change_sets_the_deaths_of_its_owner(store):
    claim = Worker(store).start(job("a"))

    def after(revision, token, deaths):
        store.change_documents([overwrite("s", revision, owner="a", token=token, deaths=deaths)])
        return record(store, "a").crashes, record(store, "a").suspicion

    assert after("v1", claim.token, (3, 4)) == (3, 4)
    assert after("v2", claim.token, None) == (3, 4)
    assert after("v3", claim.token + 1, (0, 0)) == (3, 4)
    assert after("v4", claim.token, (0, 2)) == (0, 2)


@pytest.mark.parametrize(("restart", "left"), [(False, ["other", "own"]), (True, ["other"])])
def test_a_restart_deletes_the_jobs_own_documents(store, restart, left):
    store.enqueue([job("a"), job("b")])
    store.change_documents([overwrite("own", "v1", owner="a"), overwrite("other", "v1", owner="b")])
    store.cancel("a", "cancel")
    store.redrive("a", "redrive", restart=restart)
    assert [found.name for found in store.documents("k", None)] == left


@pytest.mark.parametrize("how", ["delete", "prune", "restart"])
def test_documents_go_with_their_owners(store, clock, how):
    worker = Worker(store)
    worker.lay_out(step())
    changes = [create("run", owner="r"), create("step", 0, owner="b.0", list_name="x")]
    assert store.change_documents([*changes, create("none", owner="b")]) == [True, True, False]
    store.change_documents([create("free")])
    store.cancel("r", "1")
    if how == "delete":
        store.delete(["r"])
    elif how == "prune":
        clock.advance(DAY)
        store.prune(SECOND, ["cancelled"], 10)
    else:
        store.redrive("r", "2", restart=True)
        worker.expand(worker.take("r"), "c", step())
    assert "step" not in names(store.documents("k", None))
    assert how == "restart" or names(store.documents("k", None)) == "free"
    assert store.listed_documents("k", ["x"], 1) == store.due_documents(["k"], 0, 1) == []


def give(store, owner, revision="v1"):
    return store.change_documents([overwrite("s", revision, owner=owner, result="7")])[0]


@pytest.mark.parametrize("verdict", ["snoozed", "skipped"])
@pytest.mark.parametrize("claimed", [True, False])
def test_a_result_finishes_a_step_whether_or_not_it_is_claimed(store, claimed, verdict):
    worker = Worker(store)
    worker.lay_out(step(phase=Phase.PREPARE), step(0))
    claim = worker.take("b.0")
    if not claimed:
        worker.report(claim, "snoozed", delay=DAY)
    assert give(store, "b.0")
    worker.report(claim, verdict, delay=DAY)
    assert (states(store, "b.0", "b.1"), record(store, "b.0").result) == ("succeeded queued", "7")
    assert not give(store, "b.0", "v2")


def test_a_result_is_refused_by_a_step_that_is_not_ready_for_one(store):
    Worker(store).lay_out(step(), step(0, phase=Phase.PREPARE), step(phase=Phase.PREPARE))
    store.cancel("b.2", "1")
    assert not any(give(store, owner) for owner in ["b.0", "b.1", "b.2", "nobody"])
    assert store.documents("k", None) == []


def test_a_result_can_end_the_run(store):
    Worker(store).lay_out(step(phase=Phase.PREPARE, ends_run=True), step(delay=DAY))
    assert give(store, "b.0")
    assert states(store, "r", "b.0", "b.1") == "queued succeeded skipped"


def test_changes_together_are_a_repeat_even_if_one_has_since_been_undone(store):
    changes = [create("kept"), create("taken")]
    store.change_documents(changes, together=True)
    store.change_documents([DocumentChange("k", "taken", "v1", "v2", None)])
    assert store.change_documents(changes, together=True) == [True, True]
    assert names(store.documents("k", None)) == "kept"


def test_a_resumed_step_that_snoozed_while_preparing_begins_afresh(store):
    worker = Worker(store)
    worker.lay_out(step(phase=Phase.PREPARE), step(), step(phase=Phase.PREPARE, delay=DAY))
    preparing, running = worker.claim()
    store.change_documents([create("dropped", owner="b.0"), create("kept", owner="b.1")])
    worker.report(preparing, "snoozed", delay=DAY)
    worker.report(running, "snoozed", delay=DAY)
    store.cancel("r", "1")
    store.redrive("r", "2", restart=False)
    worker.report(worker.take("r"), "resumed")
    assert states(store, "b.0", "b.1", "b.2") == "queued queued scheduled"
    assert names(store.documents("k", None)) == "kept"
