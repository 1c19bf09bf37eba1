"""Large results move in bounded pieces. The limits are lowered, so that kilobytes are large."""

import uuid
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, SecretStr

import treadle
from treadle import StepFailed, UsageError, build, each
from treadle.dashboard.pages.rows import brief
from treadle.model.queries import Query

KIB = 2**10
SIZE, PIECE, COPY, MOST = 20 * KIB, 64 * KIB, 100 * KIB, 1024 * KIB
BERLIN = datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Berlin"))


class Page(BaseModel):
    number: int
    body: bytes
    at: datetime
    key: SecretStr
    note: str = ""


class Book(BaseModel):
    pages: list[Page]
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


def text_of(n):
    return str(n % 10) * SIZE


def page_of(n):
    return Page(number=n, body=bytes([n]) * SIZE, at=BERLIN, key=SecretStr("hush"))


@pytest.fixture
def traffic(app, monkeypatch):
    """The bytes of values in each read of results, and in each outcome that is written."""
    for name in ("results", "gathering", "preparing"):
        monkeypatch.setattr(f"treadle.workflows.{name}.MAX_WRITE", MOST)
    monkeypatch.setattr("treadle.workflows.results.PIECE", PIECE)
    monkeypatch.setattr("treadle.workflows.references.MAX_COPY", COPY)
    store, seen = app.store, SimpleNamespace(read=[], written=[])
    endings, exchange = store.endings, store.exchange

    def reading(*args):
        found = endings(*args)
        seen.read.append(sum(len(step.result or "") for step in found))
        return found

    def writing(worker, scope, free, outcomes=(), *args, **kwargs):
        for outcome in outcomes:
            _, plan, steps, *_ = outcome.expansion or ("", "", ())
            written = [outcome.result, outcome.payload, plan, *(s.job.payload for s in steps)]
            seen.written.append(sum(len(document or "") for document in written))
        return exchange(worker, scope, free, outcomes, *args, **kwargs)

    monkeypatch.setattr(store, "endings", reading)
    monkeypatch.setattr(store, "exchange", writing)
    return seen


@pytest.fixture
def text(app):
    @app.job
    def text(n: int) -> str:
        if n < 0:
            raise KeyError(n)
        return text_of(n)

    return text


def finished(app, handle):
    with app.worker():
        return handle.result(60)


def test_many_results_reach_steps_and_callers_in_pieces(app, traffic, text):
    texts = [text_of(n) for n in range(40)]

    @app.job(concurrency=treadle.Concurrency(1, by="name"))
    def same(given: list[str], name: str) -> bool:
        return given == texts

    @app.job
    async def same_on_the_loop(given: dict[int, str]) -> bool:
        return given == dict(enumerate(texts))

    @app.job
    def item(n: int, shared: list[str]) -> bool:
        return shared[n] == texts[n]

    @app.job
    def digit(given: str) -> int:
        return int(given[-1])

    @app.job
    def in_order(digits: list[int]) -> bool:
        return digits == [n % 10 for n in range(40)]

    @app.workflow
    def inner() -> list[str]:
        return each(text, range(40))

    @app.workflow
    def flow() -> tuple[list[bool], list[bool], list[str]]:
        items, steps = each(text, range(40)), [text.step(n) for n in range(40)]
        checks = [
            same.step(items, "each"),
            same.step(steps, "steps"),
            same.step(inner.step(), "nested run"),
            same.step(items[:], "slice"),
            same_on_the_loop.step(dict(enumerate(steps))),
            in_order.step(each(digit, items)),
            in_order.step(each(digit, steps)),
        ]
        return checks, each(item, range(2), items), items

    heard = []
    unsubscribe = treadle.subscribe(heard.append, "workflow.succeeded")
    handle = flow.enqueue()
    try:
        assert finished(app, handle) == ([True] * 7, [True] * 2, texts)
    finally:
        unsubscribe()
    assert [event.data["result"] for event in heard] == [texts, handle.result()]
    assert handle.status().steps["same"].arguments == {"given": texts, "name": "each"}
    assert handle.status().steps["item"].arguments == {"shared": texts}
    assert app.jobs.get(handle.id).result() == [[True] * 7, [True] * 2, texts]
    assert max(traffic.read) <= PIECE
    assert max(traffic.written) < 2 * SIZE


def test_results_that_nothing_reads_are_not_loaded(app, traffic, text):
    @app.job
    def done() -> str:
        return "done"

    @app.workflow
    def flow() -> str:
        items = each(text.using(optional=True), [*range(60), -1])
        one = text.step(1)
        return done.using(after=[items], needs=[one, each(text, range(3))]).step()

    handle = flow.enqueue()
    assert finished(app, handle) == "done"
    statuses = dict(handle.status().steps.items())
    assert sum(traffic.read) < SIZE
    assert statuses["text"].result == [*map(text_of, range(60)), None]

    traffic.read.clear()
    assert "MiB of results" in app.jobs.get(handle.id).status().steps["text"].result
    assert sum(traffic.read) < SIZE


@pytest.mark.stores("sqlite")
def test_a_long_reference_counts_as_what_it_refers_to(app, traffic, text, monkeypatch):
    monkeypatch.setattr("treadle.workflows.results._LONG", 128)

    @app.workflow
    def half(n: int) -> list[str]:
        return [text.step(n) for _ in range(30)]

    @app.workflow
    def flow() -> object:
        return each(half, range(2))

    handle = flow.enqueue()
    with pytest.raises(treadle.JobFailed, match="over the limit"):
        finished(app, handle)
    assert sum(traffic.read) < SIZE + 2 * 30 * SIZE  # Each nested run has read its own steps.


@pytest.mark.stores("sqlite")
def test_a_row_of_the_dashboard_loads_no_referred_arguments(app, traffic, text):
    @app.job(name="take")
    def take(texts: list[str]) -> None: ...

    @app.workflow
    def flow() -> None:
        take.step(each(text, range(10)))

    finished(app, flow.enqueue())
    [record] = app.store.find(Query(names=("take",))).records
    traffic.read.clear()
    assert (brief(record, app.store).arguments, traffic.read) == ({}, [])


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("use", ["argument", "two arguments", "index", "items", "result", "nested"])
def test_too_much_is_refused_before_it_is_loaded(app, traffic, text, use):
    @app.job
    def take(first: object, second: object = None) -> None: ...

    @app.workflow
    def half() -> list[str]:
        return each(text, range(30))

    @app.workflow
    def flow() -> object:
        if use == "nested":
            return each(half_of, range(2))
        if use == "two arguments":
            return take.step(each(text, range(30)), each(text, range(30)))
        items = each(text, range(60))
        if use == "result":
            return items
        if use == "items":
            return each(take, items)
        return take.step(items[0] if use == "index" else items)

    @app.workflow
    def half_of(n: int) -> list[str]:
        return half.step()

    with pytest.raises(treadle.JobFailed, match=r"1\.2 MiB as JSON, over the limit of 1 MiB"):
        finished(app, flow.enqueue())
    # Each of the four nested runs has read its own items, to check them against its return type.
    assert sum(traffic.read) < SIZE + (4 * 30 * SIZE if use == "nested" else 0)


@pytest.mark.stores("sqlite")
def test_a_step_may_take_a_part_of_more_results_than_it_could_take_whole(app, traffic, text):
    @app.workflow
    def flow() -> list[str]:
        return [text.step(n)[:1] for n in range(60)]

    assert finished(app, flow.enqueue()) == [str(n % 10) for n in range(60)]


@pytest.mark.stores("sqlite")
def test_a_large_value_arrives_as_a_small_one_does(app, traffic):
    @app.job
    def page(n: int) -> Page:
        return page_of(n)

    @app.workflow
    def flow() -> Book:
        return build(Book, pages=each(page, range(10)))

    handle = flow.enqueue()
    book = finished(app, handle)
    assert max(traffic.written) < 2 * SIZE
    assert book.pages == [page_of(n) for n in range(10)]
    assert (book.pages[0].at.tzinfo, book.model_fields_set) == (BERLIN.tzinfo, {"pages"})
    assert "note" not in book.pages[0].model_fields_set
    assert handle.result() == handle.status().result == book
    shown = app.jobs.get(handle.id).status().result
    assert (shown["id"], shown["pages"][3]["number"]) == (str(book.id), 3)
    assert "hush" not in repr(shown)


@pytest.mark.stores("sqlite")
def test_a_large_value_is_checked_against_its_annotation(app, traffic, text):
    @app.job
    def take(texts: list[str]) -> None: ...

    @app.workflow
    def flow() -> None:
        take.step(each(text.using(optional=True), [*range(10), -1]))

    with pytest.raises(StepFailed, match=r"argument texts\[10\]"):
        finished(app, flow.enqueue())


def test_a_layout_stops_at_its_limit(memory_app):
    laid_out = 0

    @memory_app.job
    def nothing() -> None: ...

    @memory_app.workflow
    def endless() -> None:
        nonlocal laid_out
        while True:
            nothing.step()
            laid_out += 1

    with pytest.raises(UsageError, match="over 250,000 steps in one layout"):
        endless.graph()
    assert laid_out == 250_000
