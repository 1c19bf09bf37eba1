"""Real `treadle` processes on a test's store."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent


class Processes:
    """Kills what it started when the test ends."""

    def __init__(self, url, namespace, folder):
        self.environment = os.environ | {"TREADLE_URL": url, "TREADLE_NAMESPACE": namespace}
        self._folder = folder
        self._started = []

    def python(self, *arguments, **options):
        """What it prints to standard error is in its `log` file."""
        log = self._folder / f"process-{len(self._started)}.log"
        with log.open("w") as stderr:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                **{"cwd": ROOT, "env": self.environment, "stderr": stderr, "text": True} | options,
            )
        process.log = log
        self._started.append(process)
        return process

    def treadle(self, *arguments, **options):
        return self.python("-m", "treadle", *arguments, **options)

    def worker(self, *arguments, target="tests.support.chores", lease=2):
        return self.treadle("worker", target, "--lease", lease, *arguments)

    def close(self):
        for process in self._started:
            with process:
                process.kill()


def is_alive(pid):
    """A zombie is not."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")
