"""Treadle's drain with other options, and over many names and queues."""

from benchmarks.entrants import TREADLE, TREADLE_DEFAULTS
from benchmarks.sections.peers import drain_rate


def options(venue):
    """The drain of small dicts. "Every default" is `treadle worker` with no flags: concurrency 32,
    and two log lines a job, written to a file. Its app also has a job that needs a child."""
    entrants = [
        TREADLE.on("tuned"),
        TREADLE_DEFAULTS.on("every default", hangs=True),
        TREADLE.on("def jobs", plain=True),
        TREADLE.on("timeout and retries", options={"timeout": 60, "retry": 3}),
        TREADLE.on("in children", plain=True, options={"executor": "process"})._replace(share=0.2),
    ]
    for entrant in venue.turns(entrants):
        yield entrant.label, "jobs/s", drain_rate(venue, entrant)


def spread(venue):
    """The drain of jobs that have one name and queue, and of jobs spread evenly over 2,000 names
    or 2,000 queues; tuned, and at the default concurrency."""
    many = venue.scaled(2000)
    lines = {"one name": {}, "2,000 names": {"names": many}, "2,000 queues": {"queues": many}}
    workers = [TREADLE, TREADLE.tuned("Treadle at 32", concurrency=32)]
    for entrant in venue.turns([x.on(line, **how) for x in workers for line, how in lines.items()]):
        yield entrant.label, "jobs/s", drain_rate(venue, entrant, 20_000)


def batches(venue):
    """The drain of a function that takes 20 ms a call, at concurrency 4: 400 jobs singly, and
    20,000 in batches of 64."""
    singly = TREADLE.on("singly", concurrency=4, costly=1)._replace(share=0.02)
    for entrant in venue.turns([singly, TREADLE.on("in batches", concurrency=4, costly=64)]):
        yield entrant.label, "jobs/s", drain_rate(venue, entrant, 20_000)
