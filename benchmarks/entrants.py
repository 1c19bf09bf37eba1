"""Who takes part, with which settings, and from which virtualenv."""

import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
TOOLS = ROOT / ".tools"


class Entrant(NamedTuple):
    label: str
    module: str
    tuning: dict
    share: float = 1
    """The part of the jobs that it drains; less for one that would take minutes."""

    def tuned(self, label=None, **changes):
        return self._replace(label=label or self.label, tuning=self.tuning | changes)

    def on(self, line, **changes):
        """For one line of a table. `LINES` has the settings of those that several tables share."""
        return self.tuned(f"{self.label}, {line}", **LINES.get(line, {}), **changes)


LINES = {
    "20 names": {"names": 20},
    "model": {"value": "model"},
    "1 ms away": {"far": True},
    "100 KB dict": {"value": "large dict"},
    "100 KB model": {"value": "large model"},
}


TREADLE = Entrant("Treadle", "treadle", {"concurrency": 1024, "log-level": "warning"})
TREADLE_DEFAULTS = Entrant("Treadle", "treadle", {})
HUEY = Entrant("Huey", "huey", {"threads": 1, "poll": 0.01}, 1 / 6)
PGQUEUER = Entrant("PgQueuer", "pgqueuer", {"batch": 1000, "pool": False})
# Dramatiq acknowledges each job alone, so when Redis syncs every write, threads share the syncs.
DRAMATIQ = Entrant("Dramatiq", "dramatiq", {"threads": 32, "prefetch": 1000, "poll": 0.01}, 1 / 3)
DRAMATIQ_FEW = DRAMATIQ.tuned("Dramatiq with 2 threads", threads=2)
BULLMQ = Entrant("BullMQ", "bullmq", {"concurrency": 64}, 1 / 6)
CELERY = Entrant("Celery", "celery", {"pool": "solo", "concurrency": 1, "prefetch": 64}, 1 / 15)
DBOS = Entrant("DBOS", "dbos", {"concurrency": 64, "poll": 0.01})
TENACITY = Entrant("tenacity", "tenacity", {})

PEERS = {"sqlite": [HUEY], "postgres": [PGQUEUER], "redis": [DRAMATIQ, BULLMQ, CELERY]}
FLOW_PEERS = {"sqlite": [], "postgres": [DBOS], "redis": [BULLMQ, CELERY]}

GUARANTEES = [
    (TREADLE, "yes", "yes, when the lease runs out"),
    (HUEY, "yes", "no: a job is deleted before it runs"),
    (PGQUEUER, "no", "yes, when its heartbeat times out"),
    (DRAMATIQ, "no (an option, left off)", "yes, when the worker's heartbeat times out"),
    (BULLMQ, "yes", "yes, when its lock runs out"),
    (CELERY, "yes", "only with `acks_late` (on here), after the visibility timeout of 1 h"),
    (DBOS, "yes", "yes, when that executor restarts"),
]
"""Whether each stores results here, and runs a job again whose worker was killed."""


def pins(module):
    return ROOT / "benchmarks" / "requirements" / f"{module}.txt"


@cache
def python_for(module):
    """Each peer has a virtualenv of its own, since their pins clash."""
    if module == "treadle":
        return sys.executable
    python, installed = TOOLS / module / "bin" / "python", TOOLS / module / "installed.txt"
    wanted = pins(module).read_text()
    if not installed.exists() or installed.read_text() != wanted:
        print(f"installing {module}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", TOOLS / module], check=True)
        subprocess.run([python, "-m", "pip", "-q", "install", "-r", pins(module)], check=True)
        installed.write_text(wanted)
    return python
