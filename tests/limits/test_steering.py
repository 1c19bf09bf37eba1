"""`app.limits`, whole-key snoozes, ordered keys and breakers, as users meet them."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
from pydantic import BaseModel, SecretStr

from tests.support.processes import QUOTE
from tests.support.waiting import eventually
from treadle import App, Breaker, Concurrency, Retry, Snooze, Throttle, UsageError, current, each
from treadle.jobs.keys import TypedKey
from treadle.testing import Harness


class Order(BaseModel):
    tenant: str


@pytest.fixture
def harness(memory_app):
    with Harness(memory_app, start=datetime(2030, 1, 1, tzinfo=UTC)) as harness:
        yield harness


def seconds(harness):
    return (harness.now - datetime(2030, 1, 1, tzinfo=UTC)).total_seconds()


def shown(app, *fields, name=None):
    return [tuple(getattr(limit, field) for field in fields) for limit in app.limits.list(name)]


@contextmanager
def holding(app, release):
    with app.worker():
        try:
            yield
        finally:
            release.set()


# Sizes and pauses


def test_a_size_applies_to_the_backlog_until_it_is_reset(app):
    release = threading.Event()

    @app.job(name="sync", concurrency=Concurrency(3, by="order.tenant"))
    def sync(order: Order) -> None:
        assert release.wait(60)

    def comes_to(*expected):
        fields = ("key", "running", "waiting", "concurrency", "overridden")
        eventually(lambda: shown(app, *fields) == list(expected))

    handles = app.enqueue_many(sync.bind(Order(tenant=name)) for name in "ab" * 5)
    app.limits.set("sync", concurrency=1)
    with holding(app, release):
        comes_to(("a", 1, 4, 1, True), ("b", 1, 4, 1, True))
        assert 'concurrency:sync:"b", whose limit of 1 is full' in handles[-1].why()
        app.limits.set("sync", key="b", concurrency=4)
        comes_to(("a", 1, 4, 1, True), ("b", 4, 1, 4, True))
        app.limits.set("sync", concurrency=2)
        comes_to(("a", 2, 3, 2, True), ("b", 4, 1, 2, True))
        app.limits.set("sync", key="b", concurrency=1)
        app.limits.reset("sync")
        comes_to(("a", 3, 2, 3, False), ("b", 4, 1, 3, False))


def test_the_newest_workers_size_applies_to_the_backlog(app, url, namespace):
    release = threading.Event()

    def sync() -> None:
        assert release.wait(60)

    old = app.job(sync, name="sync", concurrency=1)
    app.enqueue_many(old.bind() for _ in range(5))
    with App(url, namespace) as newer, holding(app, release):
        newer.job(sync, name="sync", concurrency=3)
        eventually(lambda: shown(app, "running", "concurrency") == [(1, 1)])
        with newer.worker(queues="elsewhere"):
            eventually(lambda: shown(app, "running", "concurrency") == [(3, 3)])
            # The older worker learns of a new job, and does not take its own size back.
            app.job(lambda: None, name="late", concurrency=1).enqueue().result(30)
            assert shown(app, "concurrency", name="sync") == [(3,)]


def test_a_throttle_is_overridden_and_shown_as_written(memory_app, harness):
    starts = []

    @memory_app.job(throttle=Throttle(2, per=120, name="crm"))
    def call() -> None:
        starts.append((seconds(harness), shown(memory_app, "running")))

    memory_app.enqueue_many(call.bind() for _ in range(9))
    harness.advance(60)
    assert shown(memory_app, "name", "key", "throttle") == [("crm", None, Throttle(2, 120))]
    memory_app.limits.set("crm", throttle=Throttle(10, per=timedelta(seconds=100)))
    assert shown(memory_app, "waiting", "throttle") == [(7, Throttle(10, 100))]
    harness.advance(20)
    memory_app.limits.reset("crm")
    harness.advance(60)
    assert starts == [(at, [(1,)]) for at in (0, 60, 70, 80, 140)]


def test_a_pause_holds_every_kind_of_limit_and_tells_of_it_once(memory_app, harness):
    limits = {"concurrency": Concurrency(9, by="key"), "throttle": Throttle(9, 1, 9, by="key")}
    sync = memory_app.job(lambda key: None, name="sync", **limits)
    heard = []
    memory_app.subscribe(heard.append, "limit.paused", "limit.resumed")
    held, free = sync.enqueue("Müller GmbH"), sync.enqueue("other")
    end = harness.now + timedelta(minutes=1)
    memory_app.limits.pause("sync", key="Müller GmbH", until=end)
    harness.advance(59)
    assert (held.status().state, free.status().state) == ("queued", "succeeded")
    assert shown(memory_app, "key", "waiting", "paused_until") == [("Müller GmbH", 1, end)]
    assert '"Müller GmbH", which is paused; it resumes at 2030-01-01 00:01:00' in held.why()
    assert f"Try: treadle limits resume sync --key={QUOTE}Müller GmbH{QUOTE}" in held.why()
    harness.advance(1)
    assert (held.status().state, memory_app.limits.list()) == ("succeeded", [])
    data = {"key": "Müller GmbH", "reason": "paused"}
    assert [(event.type, event.name, event.data) for event in heard] == [
        ("limit.paused", "sync", data | {"until": end}),
        ("limit.resumed", "sync", data),
    ]


def test_one_key_can_be_resumed_while_the_others_stay_paused(app):
    sync = app.job(lambda key: key, name="sync", concurrency=Concurrency(1, by="key"))
    app.limits.pause("sync")
    assert shown(app, "key", "reason") == [(None, "paused")]
    first, second = sync.enqueue(1), sync.enqueue(2)
    with app.worker() as worker:
        worker.wait_idle(30)
        assert "which is paused. Try: treadle limits resume sync" in first.why()
        assert app.limits.list()[0].paused_until.year == 9999
        app.limits.resume("sync", key=2)
        assert (second.result(30), first.status().state) == (2, "queued")
        app.limits.pause("sync")
        third = sync.enqueue(2)
        worker.wait_idle(30)
        assert third.status().state == "queued"
        app.limits.pause("sync", key=1)
        app.limits.resume("sync")
        assert (first.result(30), third.result(30)) == (1, 2)
    assert app.limits.list() == []


KEYS = [
    7, "7", "Müller GmbH", " padded ", "a,b", "a:b%3A", "*", "@throttle", "", "null", 1.5,
    ("acme", 7), "é" * 200, "\x1b[31m\0", UUID(int=1), SecretStr("hunter2"),
]  # fmt: skip


def test_a_listed_key_leads_back_to_that_key_alone(app):
    sync = app.job(lambda n: None, name="a:b", concurrency=Concurrency(1, by=lambda n: KEYS[n]))
    app.enqueue_many(sync.bind(n) for n in range(len(KEYS)))
    limits = app.limits.list("a:b")
    assert {7, "7", "Müller GmbH", ("acme", 7)} < {limit.key for limit in limits}
    assert "hunter2" not in repr(limits)
    for limit in limits:
        app.limits.pause("a:b", TypedKey(limit.key_text))
        assert [x.key for x in app.limits.list() if x.reason] == [limit.key]
        app.limits.resume("a:b", limit.key)
    for key in KEYS:
        app.limits.pause("a:b", key)
    assert shown(app, "waiting", "reason") == [(1, "paused")] * len(KEYS)


def test_a_key_is_read_by_its_annotation_even_before_it_has_jobs(memory_app):
    @memory_app.job(name="sync", concurrency=Concurrency(1, by=("order.tenant", "shard")))
    def sync(order: Order, shard: int) -> None: ...

    memory_app.limits.pause("sync", TypedKey("7, 7"))
    assert shown(memory_app, "key", "concurrency") == [(("7", 7), 1)]
    with pytest.raises(UsageError, match=r"'acme' cannot be a key .* a tuple of str, int"):
        memory_app.limits.pause("sync", "acme")


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda x: x.list("snyc"), "no limit named 'snyc'. Did you mean 'sync'.*log, sync"),
        (lambda x: x.resume("plain"), "no limit named 'plain'.*Known: log, sync.*start a worker"),
        (lambda x: x.set("sync", concurrency=0), "concurrency=0 is not allowed"),
        (lambda x: x.set("sync"), "nothing to set"),
        (lambda x: x.set("sync", throttle=5), "throttle=5 does not say enough"),
        (lambda x: x.set("sync", throttle=Throttle(1, 1)), "no throttle .* only a concurrency"),
        (lambda x: x.set("log", concurrency=2), "'log' is ordered"),
        (lambda x: x.pause("log", key="acme"), "has no `by`"),
        (lambda x: x.pause("sync", key=object()), "is not a key"),
        (lambda x: x.pause("sync", until=datetime(2020, 1, 1, tzinfo=UTC)), "has passed"),
        (lambda x: x.pause("sync", until=datetime(2099, 1, 1)), "is naive"),
        (lambda x: Concurrency(2, ordered=True), "limit=2 cannot be ordered"),
        (lambda x: Breaker(failures=0), "failures=0"),
        (lambda x: Breaker(cooldown=0), "cooldown=0"),
        (lambda x: Breaker(on="ValueError"), "is not an error class"),
        (lambda x: Snooze(1, whole_key="no"), "give True or False"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(memory_app, attempt, message):
    memory_app.job(lambda key: None, name="sync", concurrency=Concurrency(2, by="key"))
    memory_app.job(lambda: None, name="log", concurrency=Concurrency(1, ordered=True))
    memory_app.job(lambda: None, name="plain")
    with pytest.raises(UsageError, match=message):
        attempt(memory_app.limits)
    assert memory_app.store.limit_settings(None) == []


def test_jobs_that_share_a_limit_must_agree_on_it(memory_app):
    def define(name, **limit):
        memory_app.job(lambda: None, name=name, **limit)

    define("a", concurrency=Concurrency(1, name="x", ordered=True), breaker=Breaker(name="x"))
    with pytest.raises(UsageError, match="1 at once, in order on a but 1 at once on b"):
        define("b", concurrency=Concurrency(1, name="x"))
    with pytest.raises(UsageError, match=r"5 failures .* on a but 2 failures"):
        define("c", breaker=Breaker(2, name="x"))


# Snoozing a whole key


def test_a_whole_key_snooze_holds_the_jobs_that_share_the_key(memory_app, harness):
    starts = []

    def call(tenant: str, n: int) -> None:
        starts.append((tenant, n, seconds(harness)))
        if (n, current().execution) == (0, 1):
            raise Snooze(30, whole_key=True)

    limit = Concurrency(1, by="tenant", name="crm")
    read, write = (memory_app.job(call, name=name, concurrency=limit) for name in "rw")
    first, held = read.enqueue("acme", 0), write.enqueue("acme", 1)
    write.enqueue("bolt", 2)
    harness.advance(29)
    assert "which a job has snoozed as a whole; it resumes at 2030-01-01 00:00:30" in held.why()
    assert shown(memory_app, "key", "reason") == [("acme", "snoozed")]
    harness.advance(1)
    assert sorted(starts) == [("acme", 0, 0), ("acme", 0, 30), ("acme", 1, 30), ("bolt", 2, 0)]
    assert first.status().attempts == 1


def test_a_whole_key_snooze_with_no_limit_warns_and_snoozes(memory_app, caplog):
    @memory_app.job
    def call() -> int:
        if current().execution == 1:
            raise Snooze(0, whole_key=True)
        return current().execution

    assert call.run() == 2
    assert "has no key, so no other job waits" in caplog.text


# Ordered keys


def test_an_ordered_key_waits_for_a_retry_and_says_so(memory_app, harness):
    starts = []
    limit = Concurrency(1, by="account", ordered=True)

    @memory_app.job(concurrency=limit, retry=Retry(attempts=2, delay=10, jitter=0))
    def post(account: int, n: int) -> None:
        starts.append((n, seconds(harness)))
        if n == 0:
            raise ValueError

    first, second = post.enqueue(1, 0), post.enqueue(1, 1)
    post.using(priority="high").enqueue(1, 2)
    post.using(delay=1).enqueue(2, 3)
    harness.advance(5)
    assert f"which is ordered; first in line is {first.id}" in second.why()
    assert shown(memory_app, "key", "running", "waiting", "ordered") == [(1, 0, 2, True)]
    harness.advance(5)
    assert starts == [(0, 0), (3, 1), (0, 10), (1, 10), (2, 10)]


def test_the_items_of_an_each_keep_their_order_under_run(memory_app):
    starts = []

    @memory_app.job(concurrency=Concurrency(1, ordered=True), retry=Retry(delay=0.001))
    def post(n: int) -> None:
        starts.append(n)
        if n % 5 == 0 and current().attempt == 1:
            raise ValueError

    @memory_app.workflow
    def post_all() -> None:
        each(post, range(12))

    post_all.run()
    assert starts == sorted([*range(12), 0, 5, 10])


# Breakers


def test_a_breaker_spares_the_attempts_of_a_key_until_a_trial_succeeds(memory_app, harness):
    starts, heard = [], []
    breaker = Breaker(2, cooldown=60, by="tenant", on=ConnectionError)

    @memory_app.job(name="sync", breaker=breaker, concurrency=Concurrency(1, by="tenant"))
    def sync(tenant: str, error: str | None) -> None:
        starts.append(seconds(harness))
        if error:
            raise {"down": ConnectionResetError, "bug": ValueError}[error]

    memory_app.subscribe(heard.append, "limit.paused", "limit.resumed")
    errors = ["down", None, "down", "bug", "down", "bug", "down", None, None]
    *_, last = memory_app.enqueue_many(sync.bind("acme", error) for error in errors)
    harness.advance(1)
    assert "tripped after 2 failures in a row; one job is let through at 2030" in last.why()
    assert shown(memory_app, "waiting", "reason", "failures") == [(4, "breaker", 2)]
    sync.enqueue("bolt", None)
    harness.advance(200)
    assert starts == [0] * 5 + [1, 60, 60, 120, 120]
    assert [event.type for event in heard] == ["limit.paused", "limit.paused", "limit.resumed"]
    assert memory_app.limits.list() == []


def test_a_breaker_lets_one_trial_through_and_can_be_closed_by_hand(app):
    release = threading.Event()

    @app.job(name="sync", breaker=Breaker(1, cooldown=0.01, on=lambda error: error.args[0] == 503))
    def sync(status: int) -> None:
        if status != 200:
            raise ConnectionError(status)
        assert release.wait(60)

    with holding(app, release):
        failing = sync.enqueue(503)
        eventually(lambda: failing.status().state == "failed")
        trial, *_, last = app.enqueue_many(sync.bind(200) for _ in range(4))
        eventually(lambda: trial.status().state == "running")
        assert f"lets one job through as a trial: it is held by {trial.id}" in last.why()
        fields = ("running", "waiting", "reason", "paused_until", "concurrency")
        assert shown(app, *fields) == [(1, 3, "breaker", None, None)]
        app.limits.resume("sync")
        eventually(lambda: shown(app, *fields) == [(4, 0, None, None, None)])


def test_a_workflows_breaker_counts_its_runs(memory_app, harness):
    @memory_app.job
    def check(up: bool) -> None:
        if not up:
            raise ConnectionError

    @memory_app.workflow(breaker=Breaker(1, cooldown=60, on=ConnectionError))
    def sync(up: bool) -> None:
        check.step(up)

    sync.enqueue(False)
    harness.run_until_idle()
    later = sync.enqueue(True)
    harness.advance(59)
    assert later.status().state == "queued"
    harness.advance(1)
    assert (later.status().state, memory_app.limits.list()) == ("succeeded", [])
