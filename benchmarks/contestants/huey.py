from huey import SqliteHuey

from benchmarks.contestants import TUNING, URL, pong, ready_at_first
from benchmarks.contestants.values import LINKS, NAMES, link, order, value

huey = SqliteHuey(filename=URL.removeprefix("sqlite:///"), fsync=True, timeout=60)
ECHOES = [huey.task(name=f"echo{n}")(lambda given: given) for n in range(NAMES)]
PINGED = [huey.task(name=f"pinged{n}")(lambda order: pong(order["total"])) for n in range(NAMES)]


@huey.task()
def pass_on(carried):
    return (link(carried),)  # A pipeline would spread a dict as keywords.


def enqueue(n):
    ECHOES[n % NAMES](value(n))


def ping(n, order):
    PINGED[n % NAMES](order)


def chain():
    pipeline = pass_on.s(order(0, total=0.0))
    for _ in range(LINKS - 1):
        pipeline = pipeline.then(pass_on)
    return huey.enqueue(pipeline)._results[-1]


def results(handles):
    return [(found := handle.get()) and found[0]["id"] for handle in handles]


def prepare():
    huey.pending_count()


def done(count):
    return huey.result_count() >= count


def work():
    ready_at_first(huey, "dequeue")
    huey.create_consumer(
        workers=TUNING["threads"], periodic=False, initial_delay=TUNING["poll"], backoff=1
    ).run()
