"""A throwaway Redis server on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.binaries import find_binary, free_port
from tests.support.waiting import eventually


class RedisServer:
    """Keyword arguments are config options, with `_` for `-`: `maxmemory_policy="noeviction"`.

    A `durable` server syncs every write to its append-only file; any other keeps nothing when it
    stops. `$TREADLE_TEST_REDIS_SERVER` names another program to run, such as `valkey-server`.
    """

    def __init__(self, durable=False, **options):
        self.port = free_port()
        password = f":{options['requirepass']}@" if "requirepass" in options else ""
        self.url = f"redis://{password}127.0.0.1:{self.port}"
        self.process = None
        self._options = {"bind": "127.0.0.1", "port": self.port, "save": ""}
        if durable:
            self._options |= {"appendonly": "yes", "appendfsync": "always"}
        self._options |= {name.replace("_", "-"): value for name, value in options.items()}

    def __enter__(self):
        self._program = os.environ.get("TREADLE_TEST_REDIS_SERVER") or find_binary(
            "redis-server", "redis-server"
        )
        self.folder = Path(tempfile.mkdtemp(prefix="treadle-redis-"))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        flags = [
            str(word) for name, value in self._options.items() for word in (f"--{name}", value)
        ]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [self._program, *flags],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        eventually(self._ready)

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    def kill(self):
        """End it as a crash would. `start` brings it back on the same port and files."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def _ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as probe:
                probe.sendall(b"PING\r\n")
                return probe.recv(100).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False
