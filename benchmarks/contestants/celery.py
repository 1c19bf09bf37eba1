from celery import Celery, chord, signals
from redis import Redis

from benchmarks.contestants import TUNING, URL, pong, ready

app = Celery(broker=f"{URL}/0", backend=f"{URL}/1")
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=TUNING["prefetch"])
signals.worker_ready.connect(ready)
messages, kept = Redis.from_url(f"{URL}/0"), Redis.from_url(f"{URL}/1")


@app.task
def echo(n):
    return n


@app.task
def add_up(numbers):
    return sum(numbers)


enqueue, ping, prepare = echo.delay, app.task(pong).delay, messages.ping


def done(count):
    return kept.dbsize() >= count and not messages.exists("celery", "unacked")


def diamonds(count):
    return [
        (echo.s(1) | chord([echo.s() for _ in range(3)], add_up.s())).delay() for _ in range(count)
    ]


def results(handles):
    found = kept.mget([app.backend.get_key_for_task(handle.id) for handle in handles])
    return [meta and app.backend.decode(meta)["result"] for meta in found]


def work():
    flags = [f"--pool={TUNING['pool']}", f"--concurrency={TUNING['concurrency']}"]
    flags += ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=warning"]
    app.worker_main(["--quiet", "worker", *flags])
