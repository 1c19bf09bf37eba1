"""Real `treadle` processes on a test's store."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent.parent
ON_WINDOWS = sys.platform == "win32"
DEEPEST = 90 if ON_WINDOWS else 100
"""The levels to which a value may nest."""
KILLED = 9 if ON_WINDOWS else -9
"""The exit status after `kill`."""
LEASE = 5 if ON_WINDOWS else 2
"""A short one. The keeper must load the store within it, which takes seconds under Wine."""
QUOTE = '"' if ON_WINDOWS else "'"
"""What the shell takes around a word with a space in it."""

# Only a process of the same console can press Ctrl-C there.
CTRL_C = """
import ctypes, sys
kernel = ctypes.WinDLL("kernel32")
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


class Process(subprocess.Popen):
    """On Windows it has a console of its own, and a signal is Ctrl-C in that console."""

    def __init__(self, command, **options):
        flags = subprocess.CREATE_NO_WINDOW if ON_WINDOWS else 0
        super().__init__(command, creationflags=flags, **options)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def send_signal(self, number):
        if not ON_WINDOWS:
            super().send_signal(number)
        elif self.poll() is None:
            assert number in (signal.SIGINT, signal.SIGTERM)
            subprocess.run([sys.executable, "-c", CTRL_C, str(self.pid)], check=True)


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
            usual = {"cwd": ROOT, "env": self.environment, "stderr": stderr, "text": True}
            process = Process([sys.executable, *map(str, arguments)], **usual | options)
        process.log = log
        self._started.append(process)
        return process

    def treadle(self, *arguments, **options):
        return self.python("-m", "treadle", *arguments, **options)

    def worker(self, *arguments, target="tests.support.chores", lease=LEASE):
        return self.treadle("worker", target, "--lease", lease, *arguments)

    def close(self):
        for process in self._started:
            with process:
                process.kill()


def kill(pid=None):
    """End a process, by default this one, with no chance to clean up."""
    os.kill(int(pid or os.getpid()), 9)


def is_alive(pid):
    """A zombie is not."""
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
