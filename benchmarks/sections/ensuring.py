"""What runs in the caller's own process: `ensure`, `ensure_all` and `job.run()`."""

import subprocess
import time

from benchmarks.contestants import treadle as jobs
from benchmarks.contestants.values import order
from benchmarks.entrants import ROOT, TENACITY, TREADLE, python_for


def ensuring(venue):
    """10,000 calls that each fail twice and then succeed, with no wait between attempts. For
    `ensure_all`, 10,000 calls on ten threads, of which every tenth fails once; tenacity runs on a
    `ThreadPoolExecutor` of ten. Tuned, neither side logs and tenacity does not sleep. Logged, each
    logs a warning for every retry. With their defaults, Treadle logs and tenacity calls `sleep(0)`.
    Then 100 calls of `job.run()`. None of these uses the store, so they are listed under SQLite."""
    if venue.kind != "sqlite":
        return
    entrants = [
        library.on(f"{work}, {setting}", work=work, setting=setting)
        for work in ("ensure", "ensure_all")
        for setting in ("tuned", "logged", "defaults")
        for library in (TREADLE, TENACITY)
    ]
    for entrant in venue.turns([*entrants, TREADLE.on("run()")]):
        rate = retry_rate if entrant in entrants else run_rate
        yield entrant.label, "calls/s", rate(venue, entrant)


def retry_rate(venue, entrant):
    module, tuning = entrant.module, entrant.tuning
    command = [python_for(module), "-m", "benchmarks.contestants.retrying", module, tuning["work"]]
    command += [str(venue.scaled(10_000)), tuning["setting"]]
    return float(subprocess.check_output(command, cwd=ROOT))


def run_rate(venue, _):
    count = venue.scaled(100)
    jobs.echo.run(order(0))
    began = time.monotonic()
    for n in range(count):
        assert jobs.echo.run(order(n)) == order(n)
    return count / (time.monotonic() - began)
