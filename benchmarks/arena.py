"""An empty store, and the processes that work on it. Their CPU and memory are read from Linux."""

import json
import os
import queue
import re
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psycopg
from redis import Redis

from benchmarks.entrants import ROOT, TREADLE, python_for
from benchmarks.network import far_away
from tests.support.postgres import PostgresServer
from tests.support.redis import RedisServer
from treadle.model.ids import new_id

TIMEOUT = 900
"""Seconds to wait for any one thing."""


class Process:
    """A contestant's worker or client, which says one JSON value a line."""

    def __init__(self, arena, entrant, role):
        self.name = f"the {role} of {entrant.label}"
        self._arena = arena
        self._log = arena.folder / f"{new_id()}.log"
        self._said = queue.SimpleQueue()
        url = arena.far_url if entrant.tuning.get("far") else arena.url
        settings = {"BENCH_URL": url, "BENCH_TUNING": json.dumps(entrant.tuning)}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TREADLE_")}
        command = [python_for(entrant.module), "-m", "benchmarks.contestants", entrant.module, role]
        with self._log.open("w") as log:
            self._popen = subprocess.Popen(
                command, cwd=ROOT, env=inherited | settings, text=True, process_group=0,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log,
            )  # fmt: skip
        arena.processes.append(self)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with self._popen.stdout as lines:
            for line in lines:
                self._said.put(line)

    def hear(self):
        for _ in range(TIMEOUT):
            with suppress(queue.Empty):
                return json.loads(self._said.get(timeout=1))
            self._arena.check()
        raise TimeoutError(f"{self.name} said nothing for {TIMEOUT} s")

    def ask(self, *request):
        """Have a client do something, and return when it began and when it ended."""
        print(json.dumps(request), file=self._popen.stdin, flush=True)
        return self.hear()

    def seconds(self, *request):
        began, ended = self.ask(*request)
        return ended - began

    def check(self):
        if self._popen.poll() is not None:
            raise RuntimeError(f"{self.name} has ended:\n{self._log.read_text()[-3000:]}")

    def stop(self, how=signal.SIGTERM):
        self._arena.processes.remove(self)
        with suppress(ProcessLookupError):
            os.killpg(self._popen.pid, how)
        self._popen.wait()
        self._popen.stdin.close()

    def peak_megabytes(self):
        status = Path(f"/proc/{self._popen.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6

    def cpu_percent(self, seconds):
        """Of one core, over the next `seconds`."""
        clock = ~self._popen.pid << 3 | 2  # What clock_getcpuclockid(3) gives; Python lacks it.
        before = time.clock_gettime(clock)
        time.sleep(seconds)
        return 100 * (time.clock_gettime(clock) - before) / seconds


class Arena:
    def __init__(self, url, folder, size):
        self.url, self.folder, self.size = url, folder, size
        self.processes = []
        self._stack = ExitStack()

    @cached_property
    def far_url(self):
        return self._stack.enter_context(far_away(self.url))

    def client(self, entrant=TREADLE):
        client = Process(self, entrant, "client")
        client.hear()
        return client

    def worker(self, entrant=TREADLE):
        """Its `began` is when it had started up, and was about to look for its first job."""
        worker = Process(self, entrant, "worker")
        worker.began = worker.hear()
        return worker

    def check(self):
        for process in self.processes:
            process.check()

    def close(self):
        for process in self.processes[::-1]:
            process.stop(signal.SIGKILL)
        self._stack.close()


class Venue(ExitStack):
    """One kind of store, and the options of this run. A section is a function of one."""

    def __init__(self, kind, options):
        super().__init__()
        self.kind, self.options, self.rounds = kind, options, range(options.rounds)
        self._postgres = None

    def scaled(self, size, least=1):
        return max(least, round(size * self.options.scale))

    def turns(self, entrants):
        """Every entrant once a round. Each round starts with the next."""
        wanted = [
            entrant
            for entrant in entrants
            if entrant.module in self.options.contestants
            and re.search(self.options.only, entrant.label)
            and not (self.kind == "sqlite" and entrant.tuning.get("far"))
        ]
        for first in self.rounds:
            for n in range(len(wanted)):
                yield wanted[(first + n) % len(wanted)]

    @contextmanager
    def arena(self):
        with tempfile.TemporaryDirectory(prefix="treadle-bench-") as name:
            folder = Path(name)
            with getattr(self, f"_empty_{self.kind}")(folder) as (url, size):
                arena = Arena(url, folder, size)
                try:
                    yield arena
                finally:
                    arena.close()

    # Each of these gives a URL, and a function that tells the bytes stored there.

    @contextmanager
    def _empty_sqlite(self, folder):
        yield f"sqlite:///{folder}/jobs.db", lambda: (folder / "jobs.db").stat().st_size

    @contextmanager
    def _empty_postgres(self, _):
        self._postgres = self._postgres or self.enter_context(PostgresServer(durable=True))
        name = f"bench_{new_id()}"
        with psycopg.connect(self._postgres.url, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
            admin.execute("CHECKPOINT")  # So that nobody pays for the last contestant's writes.
            yield (
                self._postgres.url.removesuffix("postgres") + name,
                lambda: admin.execute("SELECT pg_database_size(%s)", [name]).fetchone()[0],
            )
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def _empty_redis(self, _):
        server = RedisServer(durable=True, appendfsync=self.options.appendfsync)
        with server, Redis.from_url(server.url) as admin:
            yield server.url, lambda: admin.info("memory")["used_memory"]
