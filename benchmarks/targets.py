"""What Treadle is held to."""

from typing import NamedTuple


class Target(NamedTuple):
    """A bound on a figure's median or, with `against`, on its ratio to the best of those."""

    work: str
    section: str
    figure: str
    against: tuple[str, ...] = ()
    least: float | None = None
    most: float | None = None


def beside(work, section, line, peers, **bound):
    """Treadle's line against the same line of the best of these peers."""
    against = tuple(f"{peer}, {line}" for peer in peers)
    return Target(work, section, f"Treadle, {line}", against, **bound)


def widely(work, section, way, peers, wider, **bound):
    """The bound holds for one name and for 20. The `wider` lines are only reported."""
    return [
        beside(f"{work}: {line}", section, f"{line}{way}", peers, **{} if line in wider else bound)
        for line in ["dict", "20 names", *wider]
    ]


BEST = ("Huey", "PgQueuer", "Dramatiq")
WIDER = ("model", "1 ms away")

# fmt: off
TARGETS = [
    *widely("Drain", "drain", "", ["Huey"], WIDER, least=15),
    *widely("Drain", "drain", "", ["PgQueuer"], WIDER, least=2),
    *widely("Drain", "drain", "", ["Dramatiq", "Dramatiq with 2 threads"], WIDER, least=6),
    beside("Drain: dict", "drain", "dict", ["BullMQ"]),
    beside("Drain: dict", "drain", "dict", ["Celery"]),
    beside("Drain: 100 KB model", "drain", "100 KB model", ["Huey"], least=2),
    beside("Drain: 100 KB model", "drain", "100 KB model", BEST[1:]),
    beside("Drain: 100 KB dict", "drain", "100 KB dict", ["Huey"], least=0.6),
    beside("Drain: 100 KB dict", "drain", "100 KB dict", BEST[1:]),
    *widely("Enqueue one at a time", "enqueue", ", one at a time", BEST,
            (*WIDER, "100 KB dict", "100 KB model"), least=1.1),
    *widely("Enqueue beside a worker", "enqueue", ", beside a worker", ["Huey"], (), least=0.7),
    *widely("Enqueue beside a worker", "enqueue", ", beside a worker", BEST[1:], ()),
    *widely("Enqueue from 32 threads", "enqueue", ", 32 threads", ["Huey"], (), least=2.5),
    *widely("Enqueue from 32 threads", "enqueue", ", 32 threads", ["Dramatiq"], ()),
    *widely("Bulk enqueue", "enqueue", ", in bulk", ["PgQueuer"], WIDER, least=1),
    *widely("Bulk enqueue", "enqueue", ", in bulk", ["BullMQ"], WIDER, least=2.4),
    Target("100 `aenqueue` callers", "enqueue", "Treadle, dict, 100 callers",
           ("Treadle, dict, one at a time",), least=4),
    *widely("Enqueue to start, p50", "latency", ", p50", ["Huey", "PgQueuer", "BullMQ"],
            ["1 ms away"], most=1 / 1.2),
    Target("Enqueue to start, p99", "latency", "Treadle, dict, p99", most=20),
    beside("Diamonds", "flows", "diamonds", ["BullMQ"], least=3),
    beside("Diamonds", "flows", "diamonds", ["Celery", "DBOS"]),
    beside("Diamonds: 1 ms away", "flows", "1 ms away, diamonds", ["BullMQ", "DBOS"]),
    beside("A chain's step", "flows", "chain", ["Huey"], least=1.3),
    beside("Map and join", "flows", "map and join", ["BullMQ"], least=3),

    Target("Drain `def` jobs", "options", "Treadle, def jobs", ("Treadle, tuned",), least=0.8),
    Target("Drain with every default", "options", "Treadle, every default",
           ("Treadle, tuned",), least=0.5),
    Target("Batches of 64", "batches", "Treadle, in batches", ("Treadle, singly",), least=30),
    *(
        Target(f"{worker}: drain over {line}", "spread", f"{worker}, {line}",
               (f"{worker}, one name",), least=0.5)
        for worker in ("Treadle", "Treadle at 32")
        for line in ("2,000 names", "2,000 queues")
    ),

    Target("Drain, 1,000,000 queued", "growth", "1,000,000 queued", ("10,000 queued",), least=0.7),
    Target("Drain, 1,000,000 finished", "growth", "1,000,000 finished",
           ("10,000 queued",), least=0.7),
    Target("Memory over 1,000,000 jobs", "growth", "Peak memory after 1,000,000", most=100),
    Target("Memory stays level", "growth", "Peak memory after 1,000,000",
           ("Peak memory after 100,000",), most=1.1),
    Target("Drain, long-open transaction", "contention", "Long-open transaction",
           ("No open transaction",)),
    Target("Drain, 4 workers", "contention", "4 workers", ("1 worker",)),
    Target("Idle CPU", "idle", "Idle CPU", most=1),
    Target("`import treadle`", "idle", "Import", most=0.3),

    Target("Drain through both gates", "limits", "Both gates", ("Ungated",), least=1 / 3),
    Target("A throttle of 100 a second", "limits", "Throttled to 100", least=90),
    Target("A claim, 100,000 parked", "limits", "Claim, 100,000 parked",
           ("Claim, 1,000 parked",), most=1.25),
    Target("Start behind 100,000, p99", "limits", "Start behind 100,000, p99", most=100),
    Target("A new size, 100,000 waiting", "steering", "Set to start", most=200),
    Target("A resume, 100,000 waiting", "steering", "Resume to start", most=200),
    Target("`each` of 100,000", "workflows", "Each of 100,000", ("Each of 10,000",), most=12),
    Target("Memory, `each` of 100,000", "workflows", "Peak memory, each of 100,000", most=500),
    Target("Idle CPU, 10,000 waiting runs", "workflows", "Idle CPU, 10,000 waiting runs", most=1),
    *(
        Target(f"4 times the steps and data: {line}", "sharing", f"Treadle, {line}", most=6)
        for way in ("shared tuple", "shared list", "indexed result")
        for line in (f"async, {way}", f"thread, {way}", f"process, {way}")
    ),
    Target("1,000 turns of `resolve`", "resolving", "1,000 turns", most=30),
    Target("Ten resolved steps", "resolving", "Treadle, ten steps", ("DBOS, ten steps",), least=2),
    Target("Tick lateness, p99", "schedules", "Tick lateness, p99", most=50),
    Target("Idle CPU, 10,000 schedules", "schedules", "Idle CPU, 10,000 schedules", most=1),
    Target("Kill to rerun, less the lease", "recovery", "Kill to rerun, less the lease", most=2),
    Target("Timeout to the child's death", "recovery", "Timeout to death", most=1000),

    Target("Idle CPU, 100,000 runs waiting for signals", "signals", "Idle CPU, 100,000 waiting",
           most=1),
    Target("Send to start, p50", "signals", "Send to start, p50",
           ("Enqueue to start, p50",), most=3),
    Target("Drain beside a trigger", "triggers", "Unmatched trigger", ("No trigger",), least=0.9),
    Target("Failure to trigger, p99", "triggers", "Failure to trigger, p99", most=50),
    Target("Idle CPU, with a trigger", "triggers", "Idle CPU, with a trigger", most=1),

    Target("Idle CPU, 5,000 waiters", "waiting", "Idle CPU, 5,000 coroutines", most=2),
    *(
        Target(f"End to `result()`: {line.lower()}", "waiting", f"{line}, p50", most=10)
        for line in ("Same process", "Another process", "During a drain", "During a drain at 32")
    ),
    Target("Drain beside 5,000 waiters", "waiting", "Drain beside 5,000 waiters", least=85),

    Target("Search 100,000 failed jobs", "triage", "Search by argument", most=2),
    Target("Redrive 100,000", "triage", "Redrive 100,000", most=10),
    *(Target(f"Memory, 5 MB arguments: {way}", "listing", way, most=200)
      for way in ("app.jobs.list()", "Search", "treadle jobs list", "Dashboard")),

    Target("Serve a BullMQ queue", "bridge", "Treadle", ("BullMQ",), least=1),

    *(
        beside(f"`{work}`, {setting}", "ensuring", f"{work}, {setting}", ["tenacity"],
               least=None if setting == "logged" else least)
        for work, least in (("ensure", 0.8), ("ensure_all", 2))
        for setting in ("tuned", "defaults", "logged")
    ),
]
# fmt: on
