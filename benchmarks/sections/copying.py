"""Copying a large store."""

import re
import subprocess
import sys
import time

from benchmarks.contestants.treadle import app
from benchmarks.sections.alone import connected, fill
from benchmarks.sections.listing import TEXT
from tests.stores import kit
from treadle.support.documents import as_json

COPY = """
import sys
from treadle.cli import main

assert not main(["copy", *sys.argv[1:]])
print(open("/proc/self/status").read())
"""


def copying(venue):
    """`treadle copy` in a new process, into another namespace of the same store, with its check.
    Half of the jobs have succeeded, and the rest are queued. Each step of the run waits for the
    one before it. Half of the large jobs have a result of 5 MB too."""
    for label, total, make in [
        ("100,000 jobs", venue.scaled(100_000), _jobs),
        ("1,000,000 jobs", venue.scaled(1_000_000), _jobs),
        ("A run of 250,000 steps", venue.scaled(250_000), _run),
        ("100 jobs with 5 MB of arguments", venue.scaled(100, 2), _large_jobs),
    ]:
        with connected(venue) as arena:
            make(total)
            app.store.retire("w", crashed=False)
            command = [sys.executable, "-c", COPY, arena.url, arena.url, "--to-namespace=copy"]
            began = time.monotonic()
            status = subprocess.check_output(command, text=True)
            yield f"{label}, rate", "jobs/s", total / (time.monotonic() - began)
            peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
            yield f"{label}, peak memory", "MB", peak


def _succeed(total, result):
    worker = kit.Worker(app.store, names=[count.name for count in app.store.counts()])
    while claims := total and worker.exchange(min(total, 1000)).claims:
        worker.exchange(0, [kit.outcome(claim, result=result) for claim in claims])
        total -= len(claims)


def _jobs(total):
    fill(total)
    _succeed(total // 2, "1")


def _run(total):
    kit.Worker(app.store).lay_out(kit.step(), *map(kit.step, range(total - 1)))


def _large_jobs(total):
    for n in range(total):
        app.store.enqueue([kit.job(f"j{n}", payload=as_json({"text": TEXT}))])
    _succeed(total // 2, as_json(TEXT))
