"""Treadle against itself. This process is the client, and every worker is a new process."""

import compileall
import signal
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

import treadle
from benchmarks.arena import TIMEOUT
from benchmarks.contestants import pause
from benchmarks.contestants import treadle as jobs
from benchmarks.contestants.treadle import app
from benchmarks.contestants.values import order
from benchmarks.entrants import TREADLE
from benchmarks.sections import percentile
from tests.support.waiting import eventually
from treadle import State
from treadle.model.exchanges import ClaimOutcome, Scope, Verdict
from treadle.model.time import DAY


@contextmanager
def connected(venue):
    with venue.arena() as arena, app:
        app.connect(arena.url, "treadle")
        app.store.migrate()
        yield arena


def count(state):
    return app.queue().stats()[state]


def fill(total, call=jobs.bound):
    for start in range(0, total, 10_000):
        app.enqueue_many(map(call, range(start, min(total, start + 10_000))))


def reach(arena, total, state=State.SUCCEEDED):
    """The instant at which the store shows that many jobs in the state."""
    began = time.monotonic()
    while count(state) < total:
        assert time.monotonic() - began < TIMEOUT, app.queue().stats()
        arena.check()
        time.sleep(pause(began))
    return time.monotonic()


def rate(arena, total):
    """How fast a new worker finishes the next `total` of the queued jobs."""
    before, worker = count(State.SUCCEEDED), arena.worker()
    reach(arena, before + total)
    finished = count(State.SUCCEEDED) - before  # The last batch may go past the total.
    seconds = time.monotonic() - worker.began
    worker.stop()
    return finished / seconds


def fresh_rate(venue, total, call=jobs.bound):
    with connected(venue) as arena:
        fill(total, call)
        return rate(arena, total)


def idle_cpu(venue, worker):
    seconds = max(0.1, 10 * venue.options.scale)
    time.sleep(seconds / 5)
    return worker.cpu_percent(seconds)


def growth(venue):
    """The rate over 10,000 jobs when they are all there is, when 1,000,000 are queued, and when
    1,000,000 have finished. One worker drains the million. The bytes are the file, the database
    with its dead rows, or Redis's memory, with every job's events still kept."""
    few, many = venue.scaled(10_000), venue.scaled(1_000_000)
    for _ in venue.rounds:
        yield "10,000 queued", "jobs/s", fresh_rate(venue, few)
    with connected(venue) as arena:
        empty = arena.size()
        for _ in venue.rounds:
            fill(many - count(State.QUEUED))
            yield "1,000,000 queued", "jobs/s", rate(arena, few)

        fill(many - count(State.QUEUED))
        before, worker = count(State.SUCCEEDED), arena.worker()
        reach(arena, before + many // 10)
        yield "Peak memory after 100,000", "MB", worker.peak_megabytes()
        yield "All 1,000,000", "jobs/s", many / (reach(arena, before + many) - worker.began)
        yield "Peak memory after 1,000,000", "MB", worker.peak_megabytes()
        worker.stop()
        yield "Stored for a job", "bytes", (arena.size() - empty) / (before + many)

        for _ in venue.rounds:
            fill(few)
            yield "1,000,000 finished", "jobs/s", rate(arena, few)


def contention(venue):
    """On PostgreSQL: the rate over 10,000 jobs while a transaction that has been open for 100,000
    keeps their dead rows from being cleared, and over 40,000 with one worker and with four."""
    if venue.kind != "postgres":
        return
    few, many = venue.scaled(10_000), venue.scaled(100_000)
    with connected(venue) as arena, psycopg.connect(arena.url) as forgotten:
        forgotten.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        forgotten.execute("SELECT pg_current_xact_id()")
        fill(many)
        rate(arena, many)
        for _ in venue.rounds:
            fill(few)
            yield "Long-open transaction", "jobs/s", rate(arena, few)
    for _ in venue.rounds:
        yield "No open transaction", "jobs/s", fresh_rate(venue, few)
        for label, workers in ("1 worker", 1), ("4 workers", 4):
            with connected(venue) as arena:
                app.queue().pause()
                fill(4 * few)
                for _ in range(workers):
                    arena.worker()
                began = time.monotonic()
                app.queue().resume()
                yield label, "jobs/s", 4 * few / (reach(arena, 4 * few) - began)


def idle(venue):
    """A worker with nothing to do, over 10 s, and `import treadle` in a new interpreter."""
    with connected(venue) as arena:
        worker = arena.worker()
        yield "Idle CPU", "%", idle_cpu(venue, worker)
        yield "Peak memory", "MB", worker.peak_megabytes()
    script = "from time import monotonic as now; t = now(); import treadle; print(now() - t)"
    compileall.compile_dir(Path(treadle.__file__).parent, quiet=1)  # As installing it does.
    for _ in venue.rounds:
        yield "Import", "s", float(subprocess.check_output([sys.executable, "-c", script]))


def claim_times(claims):
    """With the big tenant's one slot taken, time each exchange that claims another's job."""
    store, scope, outcomes = app.store, Scope(frozenset([jobs.in_turn.name])), []
    store.heartbeat("bench", "{}", DAY)
    eventually(lambda: store.exchange("bench", scope, 256).claims)
    for _ in range(claims):
        handle = jobs.in_turn.enqueue("small")
        began = time.monotonic()
        [claim] = store.exchange("bench", scope, 256, outcomes).claims
        yield 1000 * (time.monotonic() - began)
        assert claim.id == handle.id
        outcomes = [ClaimOutcome(claim.id, claim.token, Verdict.SUCCEEDED, "null")]
    store.exchange("bench", scope, 0, outcomes)
    store.retire("bench", crashed=False)


def limits(venue):
    """10,000 jobs over 100 keys, each with a concurrency of 4 and a throttle of 1,000 a second;
    300 jobs through a throttle of 100 a second with no burst; and one tenant's job behind the
    backlog of another, which may run one job at a time."""
    total, starts, samples = venue.scaled(10_000), venue.scaled(300, 2), venue.scaled(100, 2)
    for _ in venue.rounds:
        yield "Ungated", "jobs/s", fresh_rate(venue, total)
        gated = fresh_rate(venue, total, lambda n: jobs.gated.bind(n % 100, order(n)))
        yield "Both gates", "jobs/s", gated
        # The first start finds a token waiting, so it is not counted.
        throttled = fresh_rate(venue, starts, jobs.throttled.bind) * (starts - 1) / starts
        yield "Throttled to 100", "jobs/s", throttled
    for parked in 1000, 100_000:
        with connected(venue) as arena:
            fill(venue.scaled(parked), lambda _: jobs.in_turn.bind("big"))
            for _ in venue.rounds:
                yield f"Claim, {parked:,} parked", "ms", statistics.median(claim_times(samples))
            worker, times = arena.worker(), []
            for _ in range(samples + 1):
                jobs.in_turn.enqueue("small", time.monotonic())
                times.append(1000 * worker.hear())
                time.sleep(0.013)
            yield f"Start behind {parked:,}, p50", "ms", statistics.median(times[1:])
            yield f"Start behind {parked:,}, p99", "ms", percentile(times[1:], 99)


def workflows(venue):
    """One run that maps over its items and adds up the results; and a worker over 10 s while
    10,000 runs wait for a step that is due tomorrow."""
    for _ in venue.rounds:
        for items in 10_000, 100_000:
            with venue.arena() as arena:
                client, worker = arena.client(), arena.worker()
                client.ask("fan", 2)
                yield f"Each of {items:,}", "s", client.seconds("fan", venue.scaled(items))
                yield f"Peak memory, each of {items:,}", "MB", worker.peak_megabytes()
    with connected(venue) as arena:
        runs, worker = venue.scaled(10_000), arena.worker()
        fill(runs, lambda _: jobs.waits_a_day.bind())
        reach(arena, runs, State.SCHEDULED)
        yield "Idle CPU, 10,000 waiting runs", "%", idle_cpu(venue, worker)


def schedules(venue):
    """How long after its instant a tick's job starts, for five schedules that fire every second
    for 20 s; and a worker over 10 s with 10,000 schedules that are not due."""
    with connected(venue) as arena:
        worker = arena.worker(TREADLE.tuned(schedules=5, cron="* * * * * *"))
        # The first tick may fall due while the worker starts.
        times = [1000 * worker.hear() for _ in range(5 + 5 * venue.scaled(20))][5:]
        yield "Tick lateness, p50", "ms", statistics.median(times)
        yield "Tick lateness, p99", "ms", percentile(times, 99)
    with connected(venue) as arena:
        worker = arena.worker(TREADLE.tuned(schedules=venue.scaled(10_000), cron="0 0 29 2 *"))
        jobs.timed.enqueue(time.monotonic())
        worker.hear()  # It has declared them all.
        yield "Idle CPU, 10,000 schedules", "%", idle_cpu(venue, worker)


def has_died(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return "(zombie)" in Path(f"/proc/{pid}/status").read_text()
    return True


def recovery(venue):
    """From `kill -9` of a worker with a lease of 3 s until another starts its job again; and from
    the end of a `def` job's timeout until its process is dead."""
    lease = venue.scaled(3)
    for _ in venue.rounds:
        with connected(venue) as arena:
            victim = arena.worker(TREADLE.tuned(lease=lease))
            jobs.endless.enqueue()
            victim.hear()
            heir, killed = arena.worker(), time.monotonic()
            victim.stop(signal.SIGKILL)
            seconds = heir.hear() - killed
            yield "Kill to rerun", "s", seconds
            yield "Kill to rerun, less the lease", "s", seconds - lease
        with venue.arena() as arena:
            hanging = TREADLE.tuned(hangs=True)
            client, worker = arena.client(hanging), arena.worker(hanging)
            client.ask("pings", 1)
            pid, began = worker.hear()
            eventually(lambda pid=pid: has_died(pid))
            yield "Timeout to death", "ms", 1000 * (time.monotonic() - began - jobs.TIMEOUT)
