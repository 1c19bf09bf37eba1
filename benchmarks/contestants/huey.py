from huey import SqliteHuey

from benchmarks.contestants import TUNING, URL, pong, ready_at_first

huey = SqliteHuey(filename=URL.removeprefix("sqlite:///"), fsync=True)


@huey.task()
def enqueue(n):
    return n


@huey.task()
def ping(sent):
    pong(sent)


def prepare():
    huey.pending_count()


def done(count):
    return huey.result_count() >= count


def work():
    ready_at_first(huey, "dequeue")
    huey.create_consumer(
        workers=TUNING["threads"], periodic=False, initial_delay=TUNING["poll"], backoff=1
    ).run()
