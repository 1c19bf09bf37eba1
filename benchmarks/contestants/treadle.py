"""Treadle, with the jobs of every section. Its worker is the `treadle worker` command."""

import asyncio
import os
import sys
import time
from typing import Any

from pydantic import BaseModel

from benchmarks.contestants import TUNING, URL, pong, ready_at_first, say
from benchmarks.contestants.values import LINKS, NAMES, Value, link, order, value
from treadle import App, Concurrency, Event, State, Throttle, current, each, resolve

TIMEOUT = 0.5
Order = dict[str, Any]

app = App(URL)


async def _echo(given: Value) -> Value:
    return given


def _plain_echo(given: Value) -> Value:
    return given


def _costly_echo(given: Value) -> Value:
    time.sleep(0.02)
    return given


def _costly_echoes(given: list[Value]) -> list[Value]:
    time.sleep(0.02)
    return given


async def _pinged(order: Order) -> None:
    pong(order["total"])


def copies(function, names=NAMES, **options):
    """The same job under each of its names."""
    return [app.job(name=f"{function.__name__[1:]}{n}", **options)(function) for n in range(names)]


OPTIONS = TUNING.get("options", {})
CALLBACK = {"on_success": lambda: None} if TUNING.get("calls_back") else {}
ECHOES = copies(_plain_echo if TUNING.get("plain") else _echo, **OPTIONS, **CALLBACK)
PINGED = copies(_pinged, min(NAMES, 20))  # Or a drain over 2,000 names would serve 4,000.
if size := TUNING.get("costly"):
    ECHOES = [app.batch(size=size)(_costly_echoes) if size > 1 else app.job(_costly_echo)]
if queues := TUNING.get("queues"):
    ECHOES = [ECHOES[0].using(queue=f"queue{n}") for n in range(queues)]


@app.job
async def echo(order: Order) -> Order:
    return order


@app.job
async def unreachable(order: dict[str, str]) -> None:
    raise ConnectionError("the CRM did not answer")


@app.job
async def timed(sent: float) -> None:
    pong(sent)


@app.job(priority=1)
async def tell_time() -> float:
    return time.time()


@app.job
async def add_up(orders: list[Order]) -> int:
    return sum(order["id"] for order in orders)


@app.workflow
def diamond() -> int:
    first = echo.step(order(1))
    return add_up.step([echo.step(first) for _ in range(3)])


@app.workflow
def map_and_join(items: int) -> int:
    return add_up.step(each(echo, [order(n + 1) for n in range(items)]))


@app.job
async def pass_on(carried: Order) -> Order:
    return link(carried)


@app.workflow
def relay() -> int:
    carried = order(0, total=0.0)
    for _ in range(LINKS):
        carried = pass_on.step(carried)
    return carried["id"]


@app.job
async def add_one(n: int) -> int:
    return n + 1


@app.workflow
def decides() -> int:
    n = 0
    for _ in range(10):
        n = resolve(add_one.step(n))
    return n


class Thought(BaseModel):
    turn: int
    text: str


@app.job
async def think(last: Thought) -> Thought:
    return Thought(turn=last.turn + 1, text=last.text)


@app.workflow
def ponder(turns: int) -> int:
    thought = Thought(turn=0, text="what to do next")
    while thought.turn < turns:
        thought = resolve(think.step(thought))
    return thought.turn


@app.workflow
def waits_a_day() -> Order:
    return echo.using(delay=86_400).step(order(1))


@app.job(concurrency=Concurrency(4, by="key"), throttle=Throttle(1000, per=1, burst=10, by="key"))
async def gated(key: int, order: Order) -> Order:
    return order


@app.job(throttle=Throttle(100, per=1))
async def throttled(n: int) -> int:
    return n


@app.job(concurrency=Concurrency(1, by="tenant"))
async def steered(tenant: int) -> None:
    say(time.monotonic())
    await asyncio.Event().wait()


@app.job(concurrency=Concurrency(1, by="key", ordered=True))
async def in_order(key: int) -> int:
    return key


@app.job(concurrency=Concurrency(1, by="tenant"))
async def in_turn(tenant: str, sent: float | None = None) -> None:
    if sent:
        pong(sent)
    else:
        await asyncio.sleep(0.01)


@app.job
async def tick() -> None:
    say(time.time() - current().scheduled_for.timestamp())


@app.job
async def endless() -> None:
    say(time.monotonic())
    await asyncio.Event().wait()


@app.job
async def fail() -> None:
    raise ValueError(time.monotonic())


async def page(event: Event) -> None:
    pong(float(event.data["error"].message))


if TUNING.get("pages"):
    app.on("error")(page)


@app.job
async def speaks(values: int, pause: float = 0) -> None:
    job = current()
    for _ in range(values):
        job.emit(time.monotonic())
        if pause:
            await asyncio.sleep(pause)


@app.job
def saves(times: int) -> None:
    for n in range(times):
        current().checkpoint(n)


answer = app.signal("answer", float)


@app.workflow
def asks(key: int) -> None:
    timed.step(answer.step(key))


def hang(order: Order) -> None:
    say([os.getpid(), time.monotonic()])
    time.sleep(60)


# A worker that knows such a job starts a child to check it.
if TUNING.get("hangs"):
    PINGED = [app.job(timeout=TIMEOUT)(hang)]

fan, chain, loop = map_and_join.enqueue, relay.enqueue, ponder.enqueue


if executor := TUNING.get("sharing"):

    @app.job
    async def numbers(count: int) -> list[int]:
        return [1] * count

    @app.job(executor=executor)
    async def from_tuple(n: int, table: tuple[int, ...]) -> int:
        return table[n]

    @app.job(executor=executor)
    async def from_list(n: int, table: list[int]) -> int:
        return table[n]

    @app.job(executor=executor)
    async def from_copy(n: int, table: list[int]) -> int:
        return table.pop()

    @app.job(executor=executor)
    async def take(n: int) -> int:
        return n

    @app.job
    async def total(parts: list[int]) -> int:
        return sum(parts)

    @app.workflow
    def shares(way: str, steps: int) -> int:
        table = numbers.step(20 * steps)
        if way == "indexed result":
            return total.step([take.step(table[n]) for n in range(steps)])
        look_up = {"shared tuple": from_tuple, "shared list": from_list}.get(way, from_copy)
        return total.step(each(look_up, range(steps), table=table))

    share = shares.enqueue


def prepare():
    app.store.migrate()


def bound(n):
    return ECHOES[n % len(ECHOES)].bind(value(n))


def enqueue(n):
    ECHOES[n % NAMES].enqueue(value(n))


def aenqueue(n):
    return ECHOES[n % NAMES].aenqueue(value(n))


def enqueue_many(count):
    global last
    last = app.enqueue_many(map(bound, range(count)))[-1]


def ping(n, order):
    PINGED[n % len(PINGED)].enqueue(order)


def done(count):
    last.result()  # Asking for the counts all along would take a core from the worker.
    return sum(x.jobs for x in app.store.counts() if x.state == State.SUCCEEDED) >= count


def diamonds(count):
    return app.enqueue_many(diamond.bind() for _ in range(count))


def decisions(count):
    return app.enqueue_many(decides.bind() for _ in range(count))


def results(handles):
    return [handle.result() for handle in handles]


def work():
    from treadle import cli

    @app.lifespan
    def announce():
        ready_at_first(app.store, "exchange")
        yield

    if url := TUNING.get("serves"):
        from treadle.contrib.bullmq import BullMQ

        bull = BullMQ(app, url)
        bull.queue("bench", window=TUNING["window"]).serve("echo0", data="order")(echo)
        ready_at_first(bull._connection, "run")  # The bridge begins before the claim loop does.
    for n in range(TUNING.get("schedules", 0)):
        app.schedule(TUNING["cron"], tick.bind(), name=f"schedule-{n}")
    flags = [f"--{x}={TUNING[x]}" for x in ("concurrency", "log-level", "lease") if x in TUNING]
    sys.argv[1:] = "worker", __name__, *flags  # Only its own process gets the command's tuning.
    raise SystemExit(cli.main())
