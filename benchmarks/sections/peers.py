"""Treadle and its peers, in turns, each time in new processes on an empty store."""

import statistics
from collections import defaultdict

from benchmarks.entrants import (
    BULLMQ,
    DBOS,
    DRAMATIQ,
    DRAMATIQ_FEW,
    FLOW_PEERS,
    HUEY,
    PEERS,
    PGQUEUER,
    TREADLE,
)
from benchmarks.sections import percentile

JOBS = 30_000
WIDER = ["20 names", "model", "1 ms away"]
LARGE = ["100 KB dict", "100 KB model"]


def drain_rate(venue, entrant, jobs=JOBS):
    jobs = venue.scaled(jobs * entrant.share)
    with venue.arena() as arena:
        client = arena.client(entrant.tuned(far=False))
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


def on_lines(entrants, lines):
    return [entrant.on(line) for line in lines for entrant in entrants]


def drain(venue):
    """One worker drains 30,000 jobs that each take and return a value, or 500 if that has 100 KB.
    Slower peers drain from a third to a fifteenth as many small ones. The time runs from the
    worker's first fetch until the store shows them all settled."""
    best, *others = PEERS[venue.kind] + [DRAMATIQ_FEW] * (venue.kind == "redis")
    small = on_lines([TREADLE, best, *others], ["dict"]) + on_lines([TREADLE, best], WIDER)
    large = [x._replace(share=500 / JOBS) for x in on_lines([TREADLE, best], LARGE)]
    for entrant in venue.turns(small + large):
        yield entrant.label, "jobs/s", drain_rate(venue, entrant)


def enqueue(venue):
    """One process enqueues 2,000 jobs one at a time (500 if they are large or far), 3,200 from 32
    threads, 10,000 in one call, or 10,000 from 100 concurrent callers of `aenqueue`. No worker
    runs, unless it says so."""
    peers, few, each = PEERS[venue.kind], venue.scaled(2000), venue.scaled(100)
    blocking = [x for x in [TREADLE, *peers] if x in (TREADLE, HUEY, DRAMATIQ)]
    in_bulk = [x for x in [TREADLE, *peers] if x in (TREADLE, PGQUEUER, BULLMQ)]
    pair, fewer, many = [TREADLE, peers[0]], venue.scaled(500), venue.scaled(10_000)
    ways = [
        ("one at a time", on_lines([TREADLE, *peers], ["dict"]), few, ["singly", few]),
        ("one at a time", on_lines(pair, WIDER[:2]), few, ["singly", few]),
        ("one at a time", on_lines(pair, WIDER[2:] + LARGE), fewer, ["singly", fewer]),
        ("beside a worker", on_lines(pair, ["dict", "20 names"]), few, ["singly", few]),
        ("32 threads", on_lines(blocking, ["dict", "20 names"]), 32 * each,
         ["from_threads", 32, each]),
        ("in bulk", on_lines(in_bulk, ["dict", *WIDER]), many, ["in_bulk", many]),
        ("100 callers", [TREADLE.on("dict")], 100 * each, ["concurrently", 100, each]),
    ]  # fmt: skip
    work = {
        f"{entrant.label}, {way}": (entrant.on(way), jobs, request)
        for way, entrants, jobs, request in ways
        for entrant in entrants
    }
    for entrant in venue.turns([entrant for entrant, *_ in work.values()]):
        _, jobs, request = work[entrant.label]
        with venue.arena() as arena:
            client = arena.client(entrant)
            if entrant.label.endswith("beside a worker"):
                arena.worker(entrant)
            client.ask("singly", 20)
            yield entrant.label, "jobs/s", jobs / client.seconds(*request)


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
    best = peers[venue.kind == "redis"]
    entrants = on_lines([TREADLE, *peers, *eager], ["dict"])
    for entrant in venue.turns(entrants + on_lines([TREADLE, best], ["20 names", "1 ms away"])):
        with venue.arena() as arena:
            client, worker = arena.client(entrant), arena.worker(entrant)
            client.ask("pings", 1)
            worker.hear()
            client.ask("pings", count)
            times = [1000 * worker.hear() for _ in range(count)]
            pooled[entrant.label] += times
            yield f"{entrant.label}, p50", "ms", statistics.median(times)
            if entrant in entrants:
                yield f"{entrant.label}, idle CPU", "%", worker.cpu_percent(count / 100)
    for label, times in pooled.items():
        yield f"{label}, p99", "ms", percentile(times, 99)


def flows(venue):
    """From the first submission to an idle worker until every result is read and checked: 200
    diamonds (one step, then three, then one), or one map and join of 2,000 items. Steps pass small
    dicts. BullMQ's flows are trees, so one of its three middle jobs waits for the first. DBOS runs
    a workflow's steps inside the process that took it. A chain has 30 steps, and is timed from the
    start of the first to that of the last; 20 run one after another."""
    diamonds, items, chains = venue.scaled(200), venue.scaled(2000), venue.scaled(20)
    everybody = [TREADLE, *FLOW_PEERS[venue.kind]]
    entrants = [
        *(x.on("diamonds") for x in everybody),
        *(x.on("1 ms away").on("diamonds") for x in everybody[:2]),
        *(x.on("map and join") for x in everybody if x in (TREADLE, BULLMQ)),
        *(x.on("chain") for x in [TREADLE, *PEERS[venue.kind]] if x in (TREADLE, HUEY)),
        TREADLE.on("1 ms away").on("chain"),
    ]
    for entrant in venue.turns(entrants):
        label = entrant.label
        if label.endswith("diamonds"):
            yield label, "runs/s", diamonds / flow_seconds(venue, entrant, "diamonds", diamonds)
        elif label.endswith("map and join"):
            yield label, "items/s", items / flow_seconds(venue, entrant, "fan", items)
        else:
            with venue.arena() as arena:
                client, worker = arena.client(entrant), arena.worker(entrant)
                client.ask("chains", chains)
                yield label, "steps/s", 1 / statistics.median(worker.hear() for _ in range(chains))


ALTERNATIVES = {
    "treadle": [{"concurrency": n} for n in (256, 512, 2048)],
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
            yield entrant.label, "jobs/s", drain_rate(venue, entrant)
