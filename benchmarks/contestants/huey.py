from huey import SqliteHuey

from benchmarks.contestants import TUNING, URL, pong, ready

huey = SqliteHuey(filename=URL.removeprefix("sqlite:///"), fsync=True)
huey.on_startup()(ready)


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
    huey.create_consumer(
        workers=TUNING["threads"], periodic=False, initial_delay=TUNING["poll"], backoff=1
    ).run()
