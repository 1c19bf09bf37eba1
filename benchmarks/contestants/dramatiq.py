import threading

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.contestants import TUNING, URL, pong, ready_at_first
from benchmarks.contestants.values import NAMES, plain_value, revive

broker = RedisBroker(url=URL)
dramatiq.set_broker(broker)


def echo(given):
    revive(given)


def pinged(order):
    pong(order["total"])


ECHOES = [dramatiq.actor(echo, actor_name=f"echo{n}") for n in range(NAMES)]
PINGED = [dramatiq.actor(pinged, actor_name=f"pinged{n}") for n in range(NAMES)]
prepare = broker.client.ping


def enqueue(n):
    ECHOES[n % NAMES].send(plain_value(n))


def ping(n, order):
    PINGED[n % NAMES].send(order)


def done(count):
    """A message stays in this hash until it is acknowledged."""
    return not broker.client.exists("dramatiq:default.msgs")


def work():
    broker.emit_after("process_boot")
    worker = dramatiq.Worker(
        broker, worker_threads=TUNING["threads"], worker_timeout=int(1000 * TUNING["poll"])
    )
    worker.queue_prefetch = TUNING["prefetch"]
    prepare()
    ready_at_first(broker, "do_fetch")
    worker.start()
    threading.Event().wait()
