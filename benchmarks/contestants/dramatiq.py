import threading

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.contestants import TUNING, URL, pong, ready_at_first

broker = RedisBroker(url=URL)
dramatiq.set_broker(broker)


@dramatiq.actor
def echo(n): ...


enqueue, ping, prepare = echo.send, dramatiq.actor(pong).send, broker.client.ping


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
