"""Listing jobs whose values are large."""

import subprocess
import sys

from benchmarks.contestants import treadle as jobs
from benchmarks.entrants import ROOT
from benchmarks.sections.alone import connected, reach

TEXT = "Bobbin of thread, shade 7. " * 185_000
WAYS = {
    "app.jobs.list()": "read_every_job",
    "Search": "search",
    "treadle jobs list": "run_commands",
    "Dashboard": "load_pages",
}


def listing(venue):
    """The peak memory of a new process that lists 100 jobs with 5 MB of arguments each, half of
    which have a result of 5 MB too. It reads every job's arguments; or searches by text and by
    argument; or prints the jobs as a table and as JSON; or loads the dashboard's lists."""
    count = venue.scaled(100, 2)
    with connected(venue) as arena:
        for n in range(count):
            jobs.echo.using(delay=86_400 * (n % 2)).enqueue({"id": n, "text": TEXT})
        worker = arena.worker()
        reach(arena, count - count // 2)
        worker.stop()
        for label, way in WAYS.items():
            command = [sys.executable, "-m", "benchmarks.contestants.lister", way, arena.url]
            yield label, "MB", float(subprocess.check_output([*command, str(count)], cwd=ROOT))
