import asyncio
import threading
from datetime import timedelta

import pytest
from pydantic import BaseModel, SecretStr

from tests.support.waiting import eventually
from treadle import Concurrency, Debounce, JobFailed, Retry, Throttle, UsageError, current
from treadle.testing import Harness


class Order(BaseModel):
    tenant: str
    tags: set[str] = set()


def test_tenants_take_turns_and_a_keys_jobs_keep_their_order(app):
    started = []

    @app.job(concurrency=Concurrency(1, by="order.tenant"))
    def sync(order_number: int, order: Order) -> None:
        started.append((order.tenant, order_number))

    app.enqueue_many(sync.bind(n, Order(tenant="big")) for n in range(200))
    app.enqueue_many(sync.bind(n, Order(tenant="small")) for n in range(2))
    sync.using(priority="high").enqueue(-1, Order(tenant="big"))
    with app.worker(concurrency=1) as worker:
        worker.wait_idle(60)
    assert [n for tenant, n in started if tenant == "big"] == list(range(-1, 200))
    assert started.index(("small", 1)) <= 4


def test_jobs_share_a_limit_by_name(app):
    release = threading.Event()

    def call(tenant: str) -> None:
        assert tenant != "busy" or release.wait(30)

    limit = Concurrency(1, by=lambda tenant: tenant.lower(), name="api")
    first, second = (app.job(call, name=name, concurrency=limit) for name in "ab")
    unshared = app.job(call, name="c", concurrency=Concurrency(1, by=lambda tenant: "busy"))
    holder, parked = first.enqueue("busy"), second.enqueue("BUSY")
    with app.worker():
        second.enqueue("other").result(30)
        unshared.enqueue("x").result(30)
        assert (holder.status().state, parked.status().state) == ("running", "queued")
        release.set()
        parked.result(30)


def test_a_slot_is_freed_by_a_timeout_a_cancel_and_a_retry_wait(app):
    @app.job(concurrency=1)
    async def work(how: str) -> None:
        if how == "fail":
            raise ValueError
        if how == "hang":
            await asyncio.Event().wait()

    work.using(timeout=0.05).enqueue("hang")
    work.using(retry=Retry(delay=3600)).enqueue("fail")
    hung, last = work.enqueue("hang"), work.enqueue("fine")
    with app.worker():
        eventually(lambda: hung.status().state == "running")
        hung.cancel()
        last.result(30)


def test_a_queues_concurrency_holds_across_workers(app):
    inside, most, pair = set(), [], threading.Barrier(2, timeout=30)

    @app.job
    def work() -> None:
        inside.add(current().id)
        pair.wait()
        most.append(len(inside))
        inside.remove(current().id)

    app.queue().set_concurrency(2)
    app.enqueue_many(work.bind() for _ in range(20))
    with app.worker(), app.worker():
        app.queue().wait_idle(60)
    assert (len(most), max(most)) == (20, 2)


def test_a_throttle_spaces_starts_on_every_store(app):
    @app.job(throttle=Throttle(50, per=1, burst=3, by="key"), concurrency=2)
    def call(key: str) -> None: ...

    handles = app.enqueue_many(call.bind("a") for _ in range(10))
    with app.worker() as worker:
        worker.wait_idle(30)
    starts = sorted(handle.status().started_at for handle in handles)
    assert all(starts[n] - starts[0] >= timedelta(seconds=(n - 2) / 50) for n in range(10))


def test_a_throttle_is_a_bucket_that_counts_retries(memory_app):
    @memory_app.job(throttle=Throttle(100, per=60, burst=10), retry=Retry(attempts=2, delay=0))
    def call() -> None:
        starts.append((harness.now - began).total_seconds())
        raise ValueError

    with Harness(memory_app) as harness:
        starts, began = [], harness.now
        memory_app.enqueue_many(call.bind() for _ in range(7))
        harness.advance(60)
    assert starts == [0] * 10 + [0.6, 1.2, 1.8, 2.4]


def test_trailing_debounce_keeps_the_last_arguments_up_to_max_wait(memory_app):
    runs = []

    @memory_app.job(debounce=Debounce(10, by="user", max_wait=25))
    def index(user: str, version: int) -> None:
        runs.append((user, version, (harness.now - began).total_seconds()))

    with Harness(memory_app) as harness:
        began = harness.now
        index.enqueue("other", 0)
        created = []
        for version in range(5):
            created.append(index.enqueue("ann", version).created)
            harness.advance(8)
        harness.advance(60)
    assert created == [True, False, False, False, True]
    assert runs == [("other", 0, 10), ("ann", 3, 25), ("ann", 4, 42)]


def test_leading_debounce_runs_at_once_and_keys_on_all_arguments(memory_app):
    @memory_app.job(debounce=Debounce(10, mode="Leading"))
    def alert(order: Order, level: float = 1) -> None: ...

    tags = list("abcdefgh")
    with Harness(memory_app) as harness:
        first = alert.enqueue(Order(tenant="a", tags=set(tags)))
        harness.advance(9)
        assert first.status().state == "succeeded"
        assert alert.enqueue(level=1.0, order=Order(tenant="a", tags={*reversed(tags)})) == first
        assert alert.enqueue(Order(tenant="b")).created
        harness.advance(1)
        assert alert.enqueue(Order(tenant="a", tags=set(tags))).created


def test_an_idempotency_key_outlives_its_job_and_cleanup(app):
    @app.job
    def charge(cents: int) -> int:
        return cents

    keyed = charge.using(idempotency_key="order \0 7 " + "x" * 5000)
    first = keyed.enqueue(100)
    with app.worker():
        first.result(30)
    assert app.jobs.cleanup(older_than=0) == 0
    again = keyed.enqueue(999)
    assert (again.id, again.created, again.result()) == (first.id, False, 100)

    brief = charge.using(idempotency_key="brief", idempotency_ttl=0)
    cancelled = brief.enqueue(1)
    cancelled.cancel()
    newer = brief.enqueue(2)
    with pytest.raises(UsageError, match="holds its idempotency key"):
        cancelled.redrive()
    with app.worker():
        newer.result(30)
    assert newer.created
    assert brief.enqueue(3).created


def test_a_secret_never_shows_in_a_key(memory_app):
    @memory_app.job(concurrency=Concurrency(1, by="token"))
    def call(token: SecretStr) -> None: ...

    ids = [call.enqueue(SecretStr(token)).id for token in ("hunter2", "hunter3", "hunter2")]
    keys = [record.gates[0].key for record in memory_app.store.get(ids)]
    assert keys[0] == keys[2] != keys[1]
    assert "hunter" not in "".join(keys)


def test_a_job_that_would_wait_for_itself_is_told_so(memory_app):
    @memory_app.job
    def nested() -> None:
        with current().limit("a", 1), current().limit("a", 1):
            pass

    @memory_app.job
    def idle() -> None:
        memory_app.queue().wait_idle()

    with memory_app.worker():
        for job in (nested, idle):
            with pytest.raises(JobFailed, match="wait for itself"):
                job.enqueue().result(30)
