"""Throwaway Redis servers on loopback: one, a pair that fails over, and a cluster."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import redis
from redis.crc import key_slot

from tests.support.binaries import find_binary, free_port
from tests.support.processes import is_alive
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


class RedisServer:
    """Keyword arguments are config options, with `_` for `-`: `maxmemory_policy="noeviction"`.

    It has an append-only file, since Treadle enqueues on no other, but only a `durable` server
    waits for the disk. With `appendonly="no"` it keeps nothing when it stops.
    `$TREADLE_TEST_REDIS_SERVER` names another program to run, such as `valkey-server`.
    """

    def __init__(self, durable=False, **options):
        self.port = free_port()
        password = f":{options['requirepass']}@" if "requirepass" in options else ""
        self.url = f"redis://{password}127.0.0.1:{self.port}"
        self.process = None
        self._options = {"bind": "127.0.0.1", "port": self.port, "save": ""}
        self._options |= {"appendonly": "yes", "appendfsync": "always" if durable else "no"}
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
        if not self.process or self.process.poll() is not None:
            return
        # A child that is rewriting the append-only file would go on writing in the folder.
        self.process.send_signal(signal.SIGSTOP)
        listed = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True)
        children = list(map(int, listed.stdout.split()))
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        eventually(lambda: not any(map(is_alive, children)))

    def run(self, *command):
        """Run a command on a connection of its own, and return the reply."""
        # A replica is silent for many seconds while it replaces a million jobs.
        options = {"decode_responses": True, "protocol": 2, "socket_timeout": 120}
        with redis.Redis.from_url(self.url, **options) as client:
            return client.execute_command(*command)

    def _ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as probe:
                probe.sendall(b"PING\r\n")
                return probe.recv(100).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False


class RedisPair:
    """A primary and a replica behind the one address `url`, which swap parts at each failover.

    The failover is a planned one, so no acknowledged write is lost.
    """

    def __init__(self, *, durable=False):
        self._options = {"durable": durable, "repl_diskless_sync_delay": 0}

    def __enter__(self):
        with ExitStack() as parts:
            self.primary = parts.enter_context(RedisServer(**self._options))
            self.replica = parts.enter_context(RedisServer(**self._options))
            self.replica.run("REPLICAOF", "127.0.0.1", self.primary.port)
            self._await_replica()
            self._proxy = parts.enter_context(Proxy(self.primary.url))
            self._parts = parts.pop_all()
        self.url = self._proxy.url
        return self

    def __exit__(self, *_):
        self._parts.close()

    def fail_over(self, *, hang_up=True):
        """Swap them, and return once it can be done again.

        Without `hang_up`, open connections stay on the old primary, as when only DNS changes.
        """
        self._await_replica()
        self.primary.run("FAILOVER")
        eventually(lambda: _replication(self.replica)["role"] == "master", timeout=120)
        self.primary, self.replica = self.replica, self.primary
        self._proxy.point_at(self.primary.url)
        if hang_up:
            self._proxy.hang_up()
        self._await_replica()

    def _await_replica(self):
        """A server that was killed and started again has forgotten which part it has."""
        if _replication(self.replica)["role"] == "master":
            self.replica.run("REPLICAOF", "127.0.0.1", self.primary.port)
        eventually(self._replica_is_online, timeout=120)

    def _replica_is_online(self):
        primary, replica = _replication(self.primary), _replication(self.replica)
        return (
            primary.get("slave0", {}).get("state") == "online"
            and replica["master_link_status"] == "up"
            and replica["master_failover_state"] == "no-failover"
        )


class RedisCluster:
    """Three primaries that share the slots. `client()` makes what `App` takes."""

    _RANGES = ((0, 5460), (5461, 10922), (10923, 16383))

    def __init__(self, *, durable=False):
        self._options = {"durable": durable, "cluster_enabled": "yes"}

    def __enter__(self):
        with ExitStack() as parts:
            self.nodes, buses = [], []
            for epoch, slots in enumerate(self._RANGES, 1):
                buses.append(free_port())
                node = parts.enter_context(RedisServer(cluster_port=buses[-1], **self._options))
                node.run("CLUSTER ADDSLOTSRANGE", *slots)
                node.run("CLUSTER SET-CONFIG-EPOCH", epoch)
                for other, bus in zip(self.nodes, buses, strict=False):
                    node.run("CLUSTER MEET", "127.0.0.1", other.port, bus)
                self.nodes.append(node)
            eventually(lambda: self._views("cluster_state") == {"ok"})
            self._parts = parts.pop_all()
        self.url = self.nodes[0].url
        return self

    def __exit__(self, *_):
        self._parts.close()

    def client(self):
        return redis.RedisCluster.from_url(self.url)

    def move_slot(self, namespace, between=lambda: None):
        """Move a namespace to the next node as `redis-cli --cluster reshard` does, but one key at
        a time. `between` is called before each key, and after the last."""
        slot = key_slot(namespace.encode())
        source = self._owner(slot, self.nodes[0])
        target = self.nodes[(self.nodes.index(source) + 1) % len(self.nodes)]
        source_id, target_id = source.run("CLUSTER MYID"), target.run("CLUSTER MYID")
        target.run("CLUSTER SETSLOT", slot, "IMPORTING", source_id)
        source.run("CLUSTER SETSLOT", slot, "MIGRATING", target_id)
        # Keys may hold any bytes, so this client does not decode.
        with redis.Redis.from_url(source.url) as admin:
            between()
            while keys := admin.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
                admin.migrate("127.0.0.1", target.port, keys, 0, 60_000)
                between()
        for node in (target, source):
            node.run("CLUSTER SETSLOT", slot, "NODE", target_id)
        eventually(lambda: all(self._owner(slot, node) is target for node in self.nodes))
        eventually(lambda: len(self._views("cluster_current_epoch")) == 1)

    def _owner(self, slot, asked):
        ranges = asked.run("CLUSTER", "SLOTS")
        [port] = [owner[1] for first, last, owner, *_ in ranges if first <= slot <= last]
        return next(node for node in self.nodes if node.port == port)

    def _views(self, field):
        return {node.run("CLUSTER INFO")[field] for node in self.nodes}


def _replication(server):
    return server.run("INFO", "replication")
