"""Finding jobs and acting on many. This process is the operator."""

import threading
import time

from benchmarks.contestants import treadle as jobs
from benchmarks.contestants.treadle import app
from benchmarks.sections.alone import connected, fill, reach
from treadle import State
from treadle.model.time import DAY

_FINISHED_PER_FAILED = 10


def _call(n):
    if n % (_FINISHED_PER_FAILED + 1):
        return jobs.bound(n)
    return jobs.unreachable.bind({"tenant": f"tenant-{n % 1000}", "customer": f"c-{n}"})


def _timed(work, expected):
    """The seconds that it takes, and the longest that a worker's write waited meanwhile, in ms."""
    waits, done = [], threading.Event()
    store = app.store.opener()()

    def write():
        while True:
            began = time.monotonic()
            store.heartbeat("bystander", "{}", DAY)
            waits.append(1000 * (time.monotonic() - began))
            if done.wait(0.01):
                return

    store.migrate()
    (writer := threading.Thread(target=write)).start()
    began = time.monotonic()
    try:
        found = work()
        seconds = time.monotonic() - began
    finally:
        done.set()
        writer.join()
        store.retire("bystander", crashed=False)
        store.close()
    assert found == expected, (found, expected)
    return seconds, max(waits)


def triage(venue):
    """Among 100,000 failed jobs, which lie between 1,000,000 that succeeded: finding the oldest by
    an argument, with and without `state="failed"`, and by text; grouping their errors; and
    redriving them by their error. Meanwhile another connection writes as a worker would, and its
    longest wait is given."""
    failed, oldest = venue.scaled(100_000), {"order.customer": "c-0"}
    searches = {
        "Search by argument": (lambda: len(app.jobs.list("failed", arguments=oldest)), 1),
        "Search by argument, any state": (lambda: len(app.jobs.list(arguments=oldest)), 1),
        "Search by text": (lambda: len(app.jobs.list("failed", text="C-0")), 1),
        "Group errors": (lambda: app.jobs.errors()[0].count, failed),
        "Redrive 100,000": (lambda: app.jobs.redrive(error="ConnectionError"), failed),
    }
    with connected(venue) as arena:
        fill(failed * (_FINISHED_PER_FAILED + 1), _call)
        for _ in venue.rounds:
            worker = arena.worker()
            reach(arena, failed * _FINISHED_PER_FAILED)
            reach(arena, failed, State.FAILED)
            worker.stop()
            for label, (work, expected) in searches.items():
                seconds, wait = _timed(work, expected)
                yield label, "s", seconds
                yield f"{label}: longest wait", "ms", wait
