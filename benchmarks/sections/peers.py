"""Treadle and its peers, in turns, each time in new processes on an empty store."""

import statistics
from collections import defaultdict

from benchmarks.entrants import (
    BULLMQ,
    DBOS,
    DRAMATIQ_FEW,
    FLOW_PEERS,
    PEERS,
    PGQUEUER,
    TREADLE,
    TREADLE_DEF,
    TREADLE_DEFAULTS,
)
from benchmarks.sections import percentile


def drain_rate(venue, entrant, jobs):
    jobs = max(1, round(jobs * entrant.share))
    with venue.arena() as arena:
        client = arena.client(entrant)
        client.ask("in_bulk", jobs)
        worker = arena.worker(entrant)
        _, settled = client.ask("settle", jobs)
        return jobs / (settled - worker.began)


def flow_seconds(venue, entrant, shape, size):
    with venue.arena() as arena:
        client = arena.client(entrant)
        arena.worker(entrant)
        client.ask(shape, 2)
        return client.seconds(shape, size)


def drain(venue):
    """One worker drains 10,000 empty jobs (Celery 2,000). The time runs from its first
    fetch until the store shows them all settled. "Every default" is `treadle worker` with no
    flags: concurrency 32, and two log lines a job, written to a file."""
    peers = PEERS[venue.kind] + [DRAMATIQ_FEW] * (venue.kind == "redis")
    for entrant in venue.turns([TREADLE, *peers, TREADLE_DEF, TREADLE_DEFAULTS]):
        yield entrant.label, "jobs/s", drain_rate(venue, entrant, venue.scaled(10_000))


def enqueue(venue):
    """One process enqueues 1,000 jobs one at a time, 10,000 in one call, or 10,000 from 100
    concurrent callers of `aenqueue`. No worker runs."""
    few, many, each = venue.scaled(1000), venue.scaled(10_000), venue.scaled(100)
    for entrant in venue.turns([TREADLE, *PEERS[venue.kind]]):
        ways = [("one at a time", few, ["singly", few])]
        if entrant in (TREADLE, PGQUEUER, BULLMQ):
            ways.append(("in bulk", many, ["in_bulk", many]))
        if entrant is TREADLE:
            ways.append(("100 callers", 100 * each, ["concurrently", 100, each]))
        for way, jobs, request in ways:
            with venue.arena() as arena:
                client = arena.client(entrant)
                client.ask("singly", 10)
                yield f"{entrant.label}, {way}", "jobs/s", jobs / client.seconds(*request)


def latency(venue):
    """From the call of enqueue to the job's first line, in an idle worker in another process: 100
    jobs a round, 10 to 30 ms apart, with p99 taken over all rounds. Huey and Dramatiq poll, so they
    trade this against idle CPU. They are compared at a poll of 10 ms, and also listed at 1 ms.
    Here BullMQ has one slot, and Dramatiq two threads."""
    count, pooled = venue.scaled(100, 2), defaultdict(list)
    # Each of their spare slots and threads looks for work, which slows the one that has some.
    lean = {"bullmq": {"concurrency": 1}, "dramatiq": {"threads": 2}}
    peers = [x.tuned(**lean.get(x.module, {})) for x in PEERS[venue.kind]]
    eager = [x.tuned(f"{x.label} at 1 ms", poll=0.001) for x in peers if "poll" in x.tuning]
    for entrant in venue.turns([TREADLE, *peers, *eager]):
        with venue.arena() as arena:
            client, worker = arena.client(entrant), arena.worker(entrant)
            client.ask("pings", 1)
            worker.hear()
            client.ask("pings", count)
            times = [1000 * worker.hear() for _ in range(count)]
            pooled[entrant.label] += times
            yield f"{entrant.label}, p50", "ms", statistics.median(times)
            yield f"{entrant.label}, idle CPU", "%", worker.cpu_percent(count / 100)
    for label, times in pooled.items():
        yield f"{label}, p99", "ms", percentile(times, 99)


def flows(venue):
    """From the first submission to an idle worker until every result is read and checked: 200
    diamonds (one step, then three, then one), or one map and join of 2,000 items. BullMQ's flows
    are trees, so one of its three middle jobs waits for the first. DBOS runs a workflow's steps
    inside the process that took it."""
    diamonds, items = venue.scaled(200), venue.scaled(2000)
    for entrant in venue.turns([TREADLE, *FLOW_PEERS[venue.kind]]):
        seconds = flow_seconds(venue, entrant, "diamonds", diamonds)
        yield f"{entrant.label}, diamonds", "runs/s", diamonds / seconds
        if entrant in (TREADLE, BULLMQ):
            seconds = flow_seconds(venue, entrant, "fan", items)
            yield f"{entrant.label}, map and join", "items/s", items / seconds


ALTERNATIVES = {
    "treadle": [{"concurrency": n} for n in (128, 256, 1024)],
    "huey": [{"threads": 2}, {"threads": 4}],
    "pgqueuer": [{"batch": 250}, {"batch": 2500}, {"pool": True}],
    "dramatiq": [{"threads": 2}, {"threads": 8}, {"threads": 128}, {"prefetch": 64}],
    "bullmq": [{"concurrency": 16}, {"concurrency": 256}],
    "celery": [{"prefetch": 4}, {"pool": "prefork", "concurrency": 2}],
    "dbos": [{"concurrency": 16}, {"concurrency": 256}, {"poll": 0.05}],
}


def tuning(venue):
    """Each contestant with the settings that it has in `entrants.py`, and with others."""
    usual = [TREADLE, *PEERS[venue.kind], *[DBOS] * (venue.kind == "postgres")]
    entrants = [
        entrant.tuned(" ".join([entrant.label, *(f"{k}={v}" for k, v in other.items())]), **other)
        for entrant in usual
        for other in [{}, *ALTERNATIVES[entrant.module]]
    ]
    for entrant in venue.turns(entrants):
        if entrant.module == "dbos":
            runs = venue.scaled(200)
            yield entrant.label, "runs/s", runs / flow_seconds(venue, entrant, "diamonds", runs)
        else:
            yield entrant.label, "jobs/s", drain_rate(venue, entrant, venue.scaled(10_000))
