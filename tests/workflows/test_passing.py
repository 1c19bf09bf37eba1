"""How results reach later steps: with few claims and reads, and never shared between jobs."""

import dataclasses
import threading
from collections import Counter
from functools import cached_property
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr

from tests.support.waiting import eventually
from treadle import Retry, StepFailed, each, resolve
from treadle.model.exchanges import ClaimOutcome, Verdict
from treadle.model.records import StoredEvent
from treadle.serialization.copying import Uncopyable, copier
from treadle.workflows.inputs import _just_stored

on_sqlite = pytest.mark.stores("sqlite")


@pytest.fixture
def work(app, monkeypatch):
    """The phases of the claims that workers get, and the steps whose endings they read."""
    seen, store = SimpleNamespace(claims=Counter(), read=[]), app.store
    exchange, endings = store.exchange, store.endings

    def exchanging(*args):
        reply = exchange(*args)
        seen.claims.update(claim.phase for claim in reply.claims)
        return reply

    def reading(ids, *args):
        seen.read += [job_id for job_id in ids if "." in job_id]
        return endings(ids, *args)

    monkeypatch.setattr(store, "exchange", exchanging)
    monkeypatch.setattr(store, "endings", reading)
    return seen


def result_of(app, handle):
    with app.worker():
        return handle.result(60)


def test_a_step_of_a_chain_takes_one_claim_and_no_read(app, work):
    @app.job
    async def count(state: dict[str, int]) -> dict[str, int]:
        return {"n": state["n"] + 1}

    @app.workflow
    def chain() -> int:
        state = {"n": 0}
        for _ in range(10):
            state = count.step(state)
        return state["n"]

    assert result_of(app, run := chain.enqueue()) == 10
    assert work.claims == {"run": 11, "gather": 1}
    assert len(work.read) <= 1  # A starved worker puts off gathering, and then reads the last.
    assert app.store.get([run.status().steps["count#4"].id])[0].payload == '{"state":{"n":3}}'


def test_a_result_that_the_store_discarded_is_not_passed_on():
    def succeeded(job_id, token):
        return ClaimOutcome(job_id, token, Verdict.SUCCEEDED, str(token))

    events = [StoredEvent("succeeded", "job", "e.0", "name", 1, "run")]
    stored = _just_stored([succeeded("e.0", 1), succeeded("e.1", 1)], events)
    assert {job_id: step.result for job_id, step in stored.items()} == {"e.0": "1"}
    assert _just_stored([succeeded("e.0", 2), succeeded("e.0", 1)], events) == {}


def test_a_step_shows_its_arguments_from_its_start_and_is_found_by_them(app, jobs):
    @app.job
    def wait(n: int) -> int:
        eventually(jobs.go.is_set)
        return n

    @app.workflow
    def flow() -> int:
        return jobs.note.using(name="last").step(wait.step(jobs.note.step(41)))

    def found():
        return sorted(job.step for job in app.jobs.list(arguments={"n": 41}, steps=True))

    run = flow.enqueue()
    with app.worker():
        eventually(lambda: "wait" in (x := run.status().steps) and x["wait"].state == "running")
        steps = run.status().steps
        assert (steps["wait"].arguments, steps["last"].arguments) == ({"n": 41}, {})
        assert found() == ["note", "wait"]
        jobs.go.set()
        assert run.result(60) == 41
    assert found() == ["last", "note", "wait"]


def test_a_cancelled_step_is_found_by_the_arguments_that_it_shows(app, jobs):
    @app.job(retry=Retry(attempts=2, delay=3600))
    def flaky(n: int) -> int:
        raise ConnectionError

    @app.workflow
    def flow() -> None:
        n = jobs.note.step(41)
        flaky.using(name="started").step(n)
        flaky.using(name="unstarted", queue="unserved").step(n)

    run = flow.enqueue()
    with app.worker(queues=["default"]):
        eventually(lambda: app.jobs.count(state="scheduled", error=ConnectionError))
    run.cancel()
    steps = run.status().steps
    assert (steps["started"].arguments, steps["unstarted"].arguments) == ({"n": 41}, {})
    for wanted in ({"arguments": {"n": 41}}, {"text": "41"}):
        assert [job.step for job in app.jobs.list(state="cancelled", **wanted)] == ["started"]


@on_sqlite
def test_a_result_that_does_not_fit_fails_the_next_step_for_good(app, jobs):
    @app.job(retry=5)
    async def positive(n: Annotated[int, Field(gt=0)]) -> int:
        return n

    @app.workflow
    def flow() -> int:
        return positive.step(jobs.note.step(-1))

    with pytest.raises(StepFailed, match="argument n: Input should be greater than 0"):
        result_of(app, run := flow.enqueue())
    assert run.status().steps["positive"].attempts == 1


@on_sqlite
def test_a_step_that_takes_one_result_twice_gets_two_copies(app):
    @app.job
    def pair(a: list[int], b: list[int], c: Any) -> list[int]:
        a.append(1)
        return [len(a), len(b), len(c)]

    @app.workflow
    def flow() -> list[int]:
        first = pair.step([], [], [])
        return pair.step(first, first, first)

    assert result_of(app, flow.enqueue()) == [4, 3, 3]


class Table(BaseModel):
    rows: list[dict[str, int]]


class Guarded(BaseModel):
    rows: list[dict[str, int]]
    _seen: list[int] = PrivateAttr(default_factory=list)


@dataclasses.dataclass
class Sheet:
    rows: list[dict[str, int]]


@dataclasses.dataclass(slots=True)
class Slotted:
    rows: list[dict[str, int]]


class Named(NamedTuple):
    rows: list[dict[str, int]]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)
    rows: list[dict[str, int]]


@on_sqlite
@pytest.mark.parametrize("executor", ["async", "thread"])
@pytest.mark.parametrize("holder", [Table, Guarded, Sheet, Slotted, Named, Frozen])
def test_an_item_that_changes_a_shared_argument_changes_no_other(app, holder, executor):
    @app.job(executor=executor)
    async def spoil(n: int, table: holder, tags: set[str]) -> bool:
        intact = table == holder(rows=[{"a": 1}]) and tags == {"x"}
        table.rows[0]["a"] = n
        table.rows.append({})
        tags.clear()
        return intact

    @app.workflow
    def flow() -> list[bool]:
        return each(spoil, range(2, 7), table=holder(rows=[{"a": 1}]), tags={"x"})

    assert result_of(app, flow.enqueue()) == [True] * 5


def test_only_what_cannot_be_changed_is_shared():
    class Point(BaseModel):
        model_config = ConfigDict(frozen=True)
        x: int

    class Lazy(Point):
        @cached_property
        def notes(self):
            return []

    fixed = ("text", frozenset({1}), (Point(x=1),))
    assert copier(fixed)() is fixed
    copy = copier([Lazy(x=1), Table(rows=[])])
    lazy, table = copy()
    lazy.notes.append(1)
    table.model_fields_set.clear()
    assert (copy()[0].notes, copy()[1].model_fields_set) == ([], {"rows"})


def test_a_frozen_object_that_can_keep_more_is_copied():
    class remembered:
        def __get__(self, instance, _):
            return vars(instance).setdefault("notes", [])

    @dataclasses.dataclass(frozen=True)
    class Point:
        x: int

    @dataclasses.dataclass(frozen=True)
    class Lazy(Point):
        notes = remembered()

    class Open(Point):
        pass

    point = Point(1)
    copy = copier([point, point, Lazy(1), Open(1)])
    first, second, lazy, opened = copy()
    lazy.notes.append(1)
    opened.note = 1
    assert first is second is point
    assert (copy()[2].notes, vars(copy()[3])) == ([], {"x": 1})


@dataclasses.dataclass
class Leaf:
    text: str


@dataclasses.dataclass
class Indexed:
    leaves: list[Leaf]

    def __post_init__(self):
        self.first = self.leaves[0]

    def is_whole(self):
        return self.first is self.leaves[0]


@dataclasses.dataclass
class Parent:
    leaves: list[Leaf]

    def __post_init__(self):
        self.leaves[0].parent = self

    def is_whole(self):
        return self.leaves[0].parent is self


@on_sqlite
@pytest.mark.parametrize("holder", [Indexed, Parent])
def test_the_parts_of_a_shared_value_still_lead_to_each_other(app, holder):
    @app.job
    def make() -> list[holder]:
        return [holder([Leaf("x" * 2000)])]

    @app.job
    def check(n: int, tree: holder) -> bool:
        return tree.is_whole()

    @app.job
    def look_up(n: int, trees: list[holder]) -> bool:
        return trees[0].is_whole()

    @app.workflow
    def flow() -> list[list[bool]]:
        trees, ns = make.step(), [1, 2, 3]
        parts = [check.step(n, trees[0]) for n in ns]
        return [parts, each(check, ns, tree=trees[0]), each(look_up, ns, trees=trees)]

    assert flow.run() == [[True] * 3] * 3


def test_a_long_chain_of_objects_is_left_to_be_loaded_again():
    chain = None
    for _ in range(2000):
        chain = Leaf(chain)
    with pytest.raises(Uncopyable):
        copier(chain)


@pytest.fixture
def counted():
    """A type whose values add to `loads` each time that they are validated."""
    loads, lock = [], threading.Lock()

    def count(rows):
        with lock:
            loads.append(len(rows))
        return rows

    return SimpleNamespace(rows=Annotated[list[list[int]], AfterValidator(count)], loads=loads)


@pytest.mark.parametrize("way", ["shared", "indexed", "in conditions", "resolved"])
def test_a_large_value_is_not_loaded_again_for_each_step(app, jobs, counted, way, monkeypatch):
    monkeypatch.setattr("treadle.workflows.cache._KEPT_FOR", 1000)

    @app.job
    def table() -> counted.rows:
        return [[n] for n in range(1000)]

    @app.job
    async def look_up(n: int, rows: counted.rows) -> int:
        return rows[n][0]

    @app.workflow
    def flow() -> list[int | None]:
        rows, some = table.step(), range(60)
        if way == "shared":
            return each(look_up, some, rows=rows)
        if way == "indexed":
            return [jobs.note.step(rows[n][0]) for n in some]
        if way == "resolved":
            return resolve([rows[n][0] for n in some])
        return [jobs.note.using(when=rows[n][0] >= 0).step(n) for n in some]

    assert result_of(app, flow.enqueue()) == list(range(60))
    assert len(counted.loads) < 10


@on_sqlite
def test_a_validator_that_changes_a_part_of_a_result_changes_it_for_no_other_step(app):
    def emptied(given):
        return {"n": given.pop("n", -1)}

    @app.job
    def table() -> list[dict[str, int]]:
        return [{"n": n} for n in range(1000)]

    @app.job
    def take(row: Annotated[Any, AfterValidator(emptied)]) -> int:
        return row["n"]

    @app.workflow
    def flow() -> list[int]:
        rows = table.step()
        return [take.step(rows[7]) for _ in range(5)]

    assert result_of(app, flow.enqueue()) == [7] * 5


def test_steps_in_children_get_shared_arguments_and_parts_of_results(chores):
    with chores.app.worker(concurrency=2):
        assert chores.spoil_in_children.enqueue(6).result(100) == [[6] * 6, [1] * 6]
