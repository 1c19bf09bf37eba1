"""The worker processes, and what is done to them."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeAlias

from chaos.harm import LEASE, Harm
from chaos.jobs import HOG_FOR, KILLERS, app
from chaos.journal import Entry, read_journal
from chaos.traces import TRACES, has_children, trace_of
from treadle import StoreUnavailable

_COMMAND = f"worker chaos.jobs --lease {LEASE} --concurrency 128 --max-children 2"

Worker: TypeAlias = subprocess.Popen[bytes]


class Workers:
    def __init__(self, url: str, folder: Path, count: int, chance: random.Random) -> None:
        self.harm = Harm()
        self.faults = {"kills": self.kill, "freezes": self.freeze}
        self.journal: list[Entry] = []
        self._folder = folder
        self._count = count
        self._chance = chance
        self._environment = os.environ | {
            "TREADLE_URL": url,
            "TREADLE_NAMESPACE": "chaos",
            TRACES: str(folder),
        }
        self._workers: dict[int, Worker] = {}
        self._used_pids: set[int] = set()
        self._thaws: dict[int, threading.Timer] = {}
        self._hogged_until: dict[int, float] = {}
        self._stopping: set[int] = set()
        (folder / "journal").touch()

    def __enter__(self) -> Self:
        self.tend()
        return self

    def __exit__(self, *_: object) -> None:
        for thaw in self._thaws.values():
            thaw.cancel()
        for worker in self._workers.values():
            self._kill(worker)
        self._follow_journal()

    def tend(self) -> None:
        """Replace the dead, as a service manager would. None can start during an outage."""
        dead = [pid for pid, worker in self._workers.items() if worker.poll() is not None]
        # The journal is read second, so that it has any job that killed one of these.
        self._follow_journal()
        for pid in dead:
            status = self._workers.pop(pid).returncode
            self._stopping.discard(pid)
            if self._has_worked(pid) and pid not in self.harm.kills:
                self.harm.exits[pid] = status
        while len(self._workers) < self._count:
            self._start()
        if self._stopping:
            with suppress(StoreUnavailable):
                self._kill_the_stopping()

    @property
    def working(self) -> list[Worker]:
        """One that runs a CPU-bound job is spared, or few of those would get past a lease."""
        return [
            worker
            for pid, worker in self._workers.items()
            if self._has_worked(pid)
            and not (pid in self.harm.kills or pid in self._stopping or self._is_frozen(pid))
            and self._hogged_until.get(pid, 0) < time.time()
        ]

    @property
    def thawed(self) -> bool:
        return not any(map(self._is_frozen, self._workers))

    def kill(self) -> None:
        self._strike_dead(self._pick())

    def freeze(self) -> None:
        """For longer than the lease, while other faults go on."""
        victim, seconds = self._pick(), LEASE + self._chance.uniform(1, 2)
        self.harm.freezes.append((victim.pid, time.time(), time.time() + seconds))
        victim.send_signal(signal.SIGSTOP)
        self._thaws[victim.pid] = threading.Timer(seconds, victim.send_signal, [signal.SIGCONT])
        self._thaws[victim.pid].start()

    def _start(self) -> None:
        with (self._folder / "workers.log").open("a") as log:
            worker = subprocess.Popen(
                [sys.executable, "-m", "treadle", *_COMMAND.split(), "--log-level", "warning"],
                cwd=Path(__file__).parent.parent,
                env=self._environment,
                stderr=log,
            )
        if worker.pid in self._used_pids:  # The evidence could not tell the two apart.
            worker.kill()
            worker.wait()
        else:
            self._used_pids.add(worker.pid)
            self._workers[worker.pid] = worker

    def _follow_journal(self) -> None:
        for entry in read_journal(self._folder)[len(self.journal) :]:
            self._follow(entry)

    def _follow(self, entry: Entry) -> None:
        self.journal.append(entry)
        if entry.name in KILLERS and entry.pid == entry.worker:
            self.harm.kills[entry.pid] = min(entry.at, self.harm.kills.get(entry.pid, entry.at))
        elif entry.name in KILLERS:
            self.harm.child_kills[entry.worker, entry.pid] = entry.at
        elif entry.name == "hog":
            self._hogged_until[entry.worker] = entry.at + HOG_FOR
        elif entry.name == "lingering" and entry.worker in self._workers:
            self._workers[entry.worker].terminate()
            self._stopping.add(entry.worker)

    def _kill_the_stopping(self) -> None:
        """A service manager waits for some seconds. This waits only until the store knows."""
        for pid in self._stopping & {info.pid for info in app.workers() if info.paused}:
            self._stopping.remove(pid)
            self.harm.terminated.append(pid)
            self._strike_dead(self._workers[pid])

    def _strike_dead(self, worker: Worker) -> None:
        self.harm.kills.setdefault(worker.pid, time.time())
        self._kill(worker)

    def _kill(self, worker: Worker) -> None:
        """Kill the worker alone, and watch whether its children follow."""
        trace = trace_of(self._folder, worker.pid)
        is_parent = self._has_worked(worker.pid) and has_children(trace)
        worker.kill()
        worker.wait()
        if is_parent:
            self.harm.parents.append(worker.pid)
            give_up = time.monotonic() + LEASE
            while (alive := has_children(trace)) and time.monotonic() < give_up:
                time.sleep(0.01)
            if alive:
                self.harm.outlived.append(worker.pid)

    def _pick(self) -> Worker:
        working = self.working
        return working[int(self._chance.random() * len(working))]

    def _has_worked(self, pid: int) -> bool:
        return trace_of(self._folder, pid).exists()

    def _is_frozen(self, pid: int) -> bool:
        return pid in self._thaws and self._thaws[pid].is_alive()
