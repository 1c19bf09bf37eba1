from celery import Celery, chord, signals
from redis import Redis

from benchmarks.contestants import TUNING, URL, pong, ready
from benchmarks.contestants.values import order

app = Celery(broker=f"{URL}/0", backend=f"{URL}/1")
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=TUNING["prefetch"])
signals.worker_ready.connect(ready)
messages, kept = Redis.from_url(f"{URL}/0"), Redis.from_url(f"{URL}/1")


@app.task
def echo(order):
    return order


@app.task
def add_up(orders):
    return sum(order["id"] for order in orders)


@app.task
def pinged(order):
    pong(order["total"])


prepare = messages.ping


def enqueue(n):
    echo.delay(order(n))


def ping(n, order):
    pinged.delay(order)


def done(count):
    return kept.dbsize() >= count and not messages.exists("celery", "unacked")


def diamonds(count):
    def diamond():
        return echo.s(order(1)) | chord([echo.s() for _ in range(3)], add_up.s())

    return [diamond().delay() for _ in range(count)]


def results(handles):
    found = kept.mget([app.backend.get_key_for_task(handle.id) for handle in handles])
    return [meta and app.backend.decode(meta)["result"] for meta in found]


def work():
    flags = [f"--pool={TUNING['pool']}", f"--concurrency={TUNING['concurrency']}"]
    flags += ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=warning"]
    app.worker_main(["--quiet", "worker", *flags])
