"""The part of the data set that format 2 added: each of its features, in the middle of its work.

These jobs have an app of their own, so that the jobs of format 1 stay as they were. What is to stay
unfinished waits for a signal, for a century, or in the paused queue `later`: the fixtures are
opened years after they were made.
"""

from datetime import UTC, datetime, timedelta

from tests.support.waiting import eventually
from treadle import (
    Abort,
    App,
    Breaker,
    Concurrency,
    Event,
    Retry,
    StepFailed,
    Throttle,
    current,
    each,
    resolve,
    timer,
)
from treadle.client.workers import self_report
from treadle.jobs.remote import Pending, RemoteSpec, Returned
from treadle.model.exchanges import ClaimOutcome, Scope, Verdict
from treadle.model.states import Kind
from treadle.model.time import moment

LATER = datetime(2140, 1, 1, tzinfo=UTC)
FAR_OFF = datetime(2100, 1, 1, tzinfo=UTC)
CENTURY = 100 * 365 * 86_400
BACKFILLED = datetime(2026, 1, 1, tzinfo=UTC)

app = App("memory://", retention=None)
decided = app.signal("decided", str)
world = {"mended": False, "heard": []}
"""What is outside the store. `finish` mends it."""


@app.job(name="add")
def add(a: int, b: int = 1) -> int:
    return a + b


@app.job(name="refund", queue="later")
def refund(result: int) -> None:
    world["heard"].append(f"refund {result}")


@app.job(name="ship")
def ship(paid: int) -> int:
    if not world["mended"]:
        raise Abort("no van")
    return paid


@app.workflow(name="order")
def order(price: int) -> int:
    return ship.step(add.using(undo=refund).step(price))


@app.workflow(name="agent")
def agent(n: int) -> int:
    n = resolve(add.step(n))
    try:
        resolve(ship.step(n))
    except StepFailed:
        n *= 10
    resolve(timer(until=LATER))
    return add.step(n)


@app.workflow(name="approval")
def approval(key: int) -> str:
    return decided.step(key)


@app.workflow(name="chain")
def chain(n: int) -> int:
    """Its later steps have provisional references."""
    return add.step(add.using(queue="later").step(add.step(n)))


@app.job(name="crawl", retry=Retry(delay=CENTURY, jitter=0))
def crawl(pages: int) -> int:
    for page in range(current().restore(int, 0), pages):
        if page == 2 and not world["mended"]:
            raise ConnectionError(page)
        current().emit(page)
        current().checkpoint(page + 1)
    return current().execution


@app.workflow(name="crawl all")
def crawl_all(sizes: list[int]) -> list[int]:
    return each(crawl, sizes)


@app.job(
    name="post",
    queue="gated",
    concurrency=Concurrency(1, by="account", ordered=True),
    retry=Retry(delay=CENTURY, jitter=0),
)
def post(account: str, entry: int) -> None:
    if not world["mended"]:
        raise ConnectionError(entry)
    world["heard"].append(f"post {entry}")


@app.job(name="call", queue="gated", breaker=Breaker(failures=1, cooldown=CENTURY))
def call(n: int) -> int:
    if not world["mended"]:
        raise ConnectionError(n)
    return n


@app.job(name="sync", queue="gated", concurrency=Concurrency(1, by="tenant"))
def sync(tenant: str) -> str:
    return tenant


@app.job(name="mail", queue="gated", throttle=Throttle(1, per=CENTURY))
def mail(n: int) -> int:
    return n


@app.batch(name="embed", size=4, wait=0.05, queue="later")
def embed(texts: list[str]) -> list[int]:
    return [len(text) for text in texts]


@app.job(name="pay", on_success=lambda event: world["heard"].append(f"paid {event.data['result']}"))
def pay(n: int) -> int:
    return n


@app.on("job.succeeded", of="pay", name="audit")
def audit(event: Event) -> None:
    world["heard"].append(f"audit {event.job_id}")


class Elsewhere(RemoteSpec):
    """Stands in for BullMQ. The store keeps the same of any remote job's call."""

    def new_call_id(self, claim, store):
        return f"call of {claim.id}"

    def look(self, look):
        was_sent, look.call.sent = look.call.sent, True
        return Returned(f"{look.call.id}, {was_sent=}") if world["mended"] else Pending(CENTURY)


def _render(page: int) -> str: ...


render = app._as_job(
    app._register(_render, Kind.JOB, {"name": "render", "queue": "remote"}, Elsewhere)
)


def fill():
    """Returns the ids of the jobs, by what they show."""
    world.update(mended=False, heard=[])
    app.queue("later").pause()
    app.schedules.create("@every 90s", add.using(queue="later").bind(7), name="often", paused=True)
    decided.send(1, "taken")
    handles = {
        "undoing": order.enqueue(4),
        "at a timer": agent.enqueue(1),
        "signalled": approval.enqueue(1),
        "awaiting a signal": approval.enqueue(2),
        "provisional": chain.enqueue(1),
        "checkpointed": crawl.enqueue(4),
        "emitting steps": crawl_all.enqueue([1, 3]),
        "first in line": post.enqueue("acme", 1),
        "second in line": post.using(priority=9).enqueue("acme", 2),
        "tripped a breaker": call.enqueue(1),
        "took the token": mail.enqueue(1),
        "throttled": mail.enqueue(2),
        "batched": embed.enqueue("four"),
        "also batched": embed.enqueue("seven.."),
        "delivered": pay.enqueue(1),
        "remote": render.enqueue(1),
    }
    with app.worker():
        eventually(lambda: _has_come_to_rest(handles))
        app.limits.set("sync", concurrency=3)
        app.limits.pause("sync", key="acme")
        handles |= {"at a breaker": call.enqueue(2), "paused key": sync.enqueue("acme")}
        eventually(lambda: len(world["heard"]) == 2)
        eventually(lambda: _is_waiting("default") and _is_waiting("remote"))
    decided.send(3, "early", idempotency_key="once")
    ticks = app.schedules.backfill("often", BACKFILLED, BACKFILLED + timedelta(seconds=180))
    handles |= {"backfilled": ticks[-1], "undelivered": pay.enqueue(2)}
    _succeed_and_die("pay", "2")
    return {label: handle.id for label, handle in handles.items()}


def _has_come_to_rest(handles):
    def state(label, step=None):
        status = handles[label].status()
        return (status.steps.get(step) or status).state if step else status.state

    return [
        state("undoing", "undo:add"), state("signalled"), state("tripped a breaker"),
        state("first in line"), state("checkpointed"), state("emitting steps", "crawl[1]"),
    ] == ["queued", "succeeded", "failed", *["scheduled"] * 3]  # fmt: skip


def _is_waiting(queue):
    return not any(app.queue(queue).stats()[state] for state in ("queued", "running"))


def _succeed_and_die(name, result):
    """As a worker that ends before it has delivered the event."""
    store, scope = app.store, Scope(frozenset([name]))
    store.heartbeat("brief", self_report([name], 1, store.now()), 1_000_000)
    [claim] = eventually(lambda: store.exchange("brief", scope, 1).claims)
    store.exchange("brief", scope, 0, [ClaimOutcome(*claim[:2], Verdict.SUCCEEDED, result)])
    store.retire("brief", crashed=False)


def finish(ids, *, has_events):
    """A dump of PostgreSQL that has been restored does not have its events."""
    world.update(mended=True, heard=[])
    jobs = {label: app.jobs.get(job_id) for label, job_id in ids.items()}
    limits = {(limit.name, limit.key): limit for limit in app.limits.list()}
    assert (limits["sync", "acme"].concurrency, limits["sync", "acme"].reason) == (3, "paused")
    assert limits["call", None].reason == "breaker"
    assert app.schedules.get("often").cron == "@every 90s"
    assert jobs["backfilled"].status().scheduled_for == BACKFILLED + timedelta(seconds=90)
    assert jobs["signalled"].result(0) == "taken"

    with app.worker():
        # This job is behind all that could start, and its event is behind the undelivered ones.
        last = pay.using(priority=-1).enqueue(3)
        heard = [f"audit {last.id}", "paid 3"]
        heard += [f"audit {ids['undelivered']}", "paid 2"] if has_events else []
        eventually(lambda: set(heard) <= set(world["heard"]))
        waiting = ("second in line", "at a breaker", "paused key", "throttled")
        assert [jobs[label].status().state for label in waiting] == ["queued"] * 4

        decided.send(2, "late")
        decided.send(3, "a repeat", idempotency_key="once")
        decided.send(3, "next")
        for name in ("sync", "call"):
            app.limits.resume(name)
        app.limits.set("mail", throttle=Throttle(1000, per=1))
        app.queue("later").resume()
        steps = [
            jobs["at a timer"].status().steps["timer"],
            jobs["emitting steps"].status().steps["crawl[1]"],
        ]
        delayed = [ids["checkpointed"], ids["first in line"], *(step.id for step in steps)]
        assert moment(min(job.run_at for job in app.store.get(delayed))) > FAR_OFF
        app.store.wake([*delayed, ids["remote"]])

        results = {
            "at a timer": 21, "awaiting a signal": "late", "provisional": 4, "checkpointed": 2,
            "emitting steps": [1, 2], "second in line": None, "at a breaker": 2, "throttled": 2,
            "paused key": "acme", "batched": 4, "also batched": 7, "backfilled": 8,
            "remote": f"call of {ids['remote']}, was_sent=True",
        }  # fmt: skip
        assert {label: jobs[label].result(30) for label in results} == results
        assert [approval.enqueue(3).result(30) for _ in range(2)] == ["early", "next"]
        eventually(lambda: jobs["undoing"].status().state == "failed")
        jobs["undoing"].redrive()
        assert jobs["undoing"].result(30) == 5
    assert sorted(world["heard"]) == sorted([*heard, "refund 5", "post 1", "post 2"])
    assert world["heard"].index("post 1") < world["heard"].index("post 2")
    assert [output.value for output in jobs["checkpointed"].stream()] == [0, 1, 2, 3]
    emitted = [(output.step, output.value) for output in jobs["emitting steps"].stream()]
    assert sorted(emitted) == [("crawl[0]", 0), *(("crawl[1]", page) for page in range(3))]
