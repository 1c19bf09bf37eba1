"""Callers that wait for results."""

import asyncio
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from benchmarks.contestants import treadle as jobs
from benchmarks.contestants.treadle import app
from benchmarks.entrants import TREADLE
from benchmarks.sections import percentile
from benchmarks.sections.alone import connected, count, fill, rate
from treadle import JobCancelled, State

_DRAINS = {"During a drain": TREADLE, "During a drain at 32": TREADLE.tuned(concurrency=32)}


def waiting(venue):
    """The CPU of a process in which 5,000 coroutines or 500 threads wait for results. Then, while
    the 5,000 wait, the time until a job's `result()` returns: from its `finished_at`, which is when
    the commit of its result began, and from its last line. The worker is in this process, in
    another, or in another that drains a backlog meanwhile, tuned or at the default concurrency.
    Last, the rate of a drain beside the 5,000, as a share of its rate with nobody waiting."""
    many, samples = venue.scaled(5000), venue.scaled(100, 2)
    backlog = venue.scaled(100_000)
    with connected(venue) as arena:
        with on_threads(many // 10):
            yield "Idle CPU, 500 threads", "%", own_cpu(venue)
        with on_a_loop(many):
            yield "Idle CPU, 5,000 coroutines", "%", own_cpu(venue)
            for _ in venue.rounds:
                with app.worker():
                    yield from delays("Same process", range(samples))
                worker = arena.worker()
                yield from delays("Another process", range(samples))
                worker.stop()
                for label, entrant in _DRAINS.items():
                    fill(backlog // 2)
                    worker = arena.worker(entrant)
                    yield from delays(label, iter(lambda: count(State.QUEUED), 0))
                    worker.stop()
    for _ in venue.rounds:
        rates = []
        for waiters in (many, 0):
            with connected(venue) as arena, on_a_loop(waiters):
                fill(backlog // 2)
                rates.append(rate(arena, backlog // 2))
        yield "Drain beside 5,000 waiters", "%", 100 * rates[0] / rates[1]


def own_cpu(venue):
    seconds = max(0.1, 5 * venue.options.scale)
    time.sleep(seconds / 2)
    before = time.process_time()
    time.sleep(seconds)
    return 100 * (time.process_time() - before) / seconds


def delays(label, turns):
    gaps = random.Random(0)

    def delay():
        time.sleep(gaps.uniform(0.005, 0.015))
        last_line, now = (handle := jobs.tell_time.enqueue()).result(), time.time()
        return 1000 * (now - handle.status().finished_at.timestamp()), 1000 * (now - last_line)

    from_end, from_last_line = zip(delay(), delay(), *(delay() for _ in turns), strict=True)
    yield f"{label}, p50", "ms", statistics.median(from_end)
    yield f"{label}, p95", "ms", percentile(from_end, 95)
    yield f"{label}, from the last line, p50", "ms", statistics.median(from_last_line)


@contextmanager
def not_due(total):
    """Jobs that end only when they are cancelled, at the end of the block."""
    later = jobs.add_one.using(delay=3600)
    handles = app.enqueue_many(map(later.bind, range(total)))
    try:
        yield handles
    finally:
        if handles:
            app.store.cancel_many([handle.id for handle in handles], handles[0].id, "requested")


@contextmanager
def on_threads(total):
    with ThreadPoolExecutor(max(1, total)) as threads, not_due(total) as handles:
        for handle in handles:
            threads.submit(handle.result)
        yield


@contextmanager
def on_a_loop(total):
    async def wait_for(handle):
        with suppress(JobCancelled):
            await handle.aresult()

    async def wait_for_all():
        await asyncio.gather(*map(wait_for, handles))

    with not_due(total) as handles:
        thread = threading.Thread(target=lambda: asyncio.run(wait_for_all()))
        thread.start()
        yield
    thread.join()
