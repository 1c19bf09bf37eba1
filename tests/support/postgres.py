"""Throwaway servers on loopback: PostgreSQL, a pair of them that fails over, and PgBouncer."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg

from tests.support.binaries import find_binary, free_port
from tests.support.waiting import eventually

USER = "treadle"
PASSWORD = "open-sesame"


class _Server:
    """A child process with a folder of its own. Neither server will run as root."""

    def __init__(self):
        self.port = free_port()
        self.url = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.process = None
        self._account = {}
        if os.geteuid() == 0:
            import pwd  # Tests that Windows runs import this module.

            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="treadle-postgres-"))
        try:
            if self._account:
                os.chown(self.folder, self._account["user"], self._account["group"])
            self._set_up()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._end(signal.SIGQUIT)
        shutil.rmtree(self.folder)

    def start(self):
        """Returns once it answers. After `stop` or `kill` it has the same port and data."""
        self.process = self._spawn(*self._command())
        eventually(self._answers, timeout=60)

    def stop(self):
        self._end(self._stop_signal)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def _spawn(self, *command):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, **self._account
            )

    def _answers(self):
        assert self.process.poll() is None, self.log
        with suppress(psycopg.OperationalError), psycopg.connect(self.url) as connection:
            return connection.execute("SELECT 1").fetchone()
        return False

    def _end(self, how):
        if self.process:
            self.process.send_signal(how)
            self.process.wait()
            self.process = None


class PostgresServer(_Server):
    """Unless `durable`, it never syncs: that survives `kill`, but not a crash of the machine.

    With a `primary`, it starts as a standby of that server.
    """

    _stop_signal = signal.SIGINT

    def __init__(self, *, durable=False, primary=None, **settings):
        super().__init__()
        self._primary = primary
        self._settings = {"fsync": "on" if durable else "off", **settings}

    def run(self, *statements):
        """Each commits by itself. Returns the rows of the last, if it has any."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def set(self, name, value):
        """Change a setting, for open connections too."""
        self.run(f"ALTER SYSTEM SET {name} = '{value}'", "SELECT pg_reload_conf()")
        eventually(lambda: self.run(f"SHOW {name}") == [(value,)])

    def copy(self, primary):
        """Replace the data of this stopped server, so that it starts as a standby of `primary`."""
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        options = "--pgdata=data --write-recovery-conf --checkpoint=fast --no-sync --no-manifest"
        made = self._spawn(_program("pg_basebackup"), "-d", primary.url, *options.split())
        assert made.wait() == 0, self.log

    def promote(self):
        assert self.run("SELECT pg_promote()") == [(True,)], self.log

    def kill(self):
        """Crash it: no process gets to write anything more, and the next start replays the log."""
        server = self.process.pid
        os.kill(server, signal.SIGSTOP)  # So that it starts no child while they are listed.
        children = [pid for pid, (parent, _) in _processes().items() if parent == server]
        for pid in children:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._end(signal.SIGKILL)
        # A new server refuses to start while any of them still holds the shared memory.
        eventually(
            lambda: all(
                state[0] == "Z" for pid, (_, state) in _processes().items() if pid in children
            )
        )

    def _set_up(self):
        if self._primary:
            self.copy(self._primary)
            return
        (self.folder / "password").write_text(PASSWORD)
        options = "--pgdata=data --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-sync"
        made = self._spawn(_program("initdb"), "-U", USER, "--no-locale", *options.split())
        assert made.wait() == 0, self.log

    def _command(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 200,
            **self._settings,
        }
        options = (f"--{name}={value}" for name, value in settings.items())
        return [_program("postgres"), "-D", "data", *options]


class PostgresPair:
    """A primary and a synchronous standby, which swap parts at each failover.

    `url` names both, the first standby first. No acknowledged commit is lost in a failover.
    """

    def __init__(self, *, durable=False, **settings):
        # The log that is kept lets a standby catch up with what was written while it was copied.
        self._settings = {"durable": durable, "wal_keep_size": "512MB", **settings}

    def __enter__(self):
        with ExitStack() as servers:
            self.primary = servers.enter_context(PostgresServer(**self._settings))
            standby = PostgresServer(primary=self.primary, **self._settings)
            self.standby = servers.enter_context(standby)
            self.synchronize()
            self._servers = servers.pop_all()
        hosts = f"127.0.0.1:{self.standby.port},127.0.0.1:{self.primary.port}"
        self.url = f"postgresql://{USER}:{PASSWORD}@{hosts}/postgres"
        return self

    def __exit__(self, *_):
        self._servers.close()

    def fail_over(self):
        """Kill the primary, promote the standby, and return once it can be done again."""
        self.primary.kill()
        self.promote()
        self.rejoin()

    def promote(self):
        """The new primary commits alone until `rejoin`. The old one is left as it is."""
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary

    def rejoin(self):
        """Bring the old primary back on its port, as the standby."""
        self.standby.stop()
        self.standby.copy(self.primary)
        self.standby.start()
        self.synchronize()

    def synchronize(self):
        """Wait until the standby has every commit, and is sure to get the next."""
        # This is set after the copy, so a standby that is promoted waits for no standby itself.
        self.primary.set("synchronous_standby_names", "*")
        synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
        eventually(lambda: self.primary.run(synchronous), timeout=120)
        # This commit returns once the standby has it, and so all that was committed before it.
        self.primary.run("SELECT pg_logical_emit_message(true, 'tests', '')")


class PgBouncer(_Server):
    """Shares a few of the server's connections out, one transaction at a time."""

    _stop_signal = signal.SIGTERM

    def __init__(self, server, *more_users):
        super().__init__()
        self._users = (USER, *more_users)
        self._server = server

    def _set_up(self):
        (self.folder / "users").write_text("".join(f'"{x}" "{PASSWORD}"\n' for x in self._users))
        (self.folder / "pgbouncer.ini").write_text(f"""\
[databases]
* = host=127.0.0.1 port={self._server.port}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {self.port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
""")

    def _command(self):
        return [find_binary("pgbouncer", "pgbouncer"), "pgbouncer.ini"]


def _program(name):
    """One of the server's own programs, of the same version as the others."""
    return Path(find_binary("initdb", "postgresql")).resolve().with_name(name)


def _processes():
    """The parent and the state of every process, by id."""
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    rows = map(str.split, listing.splitlines())
    return {int(pid): (int(parent), state) for pid, parent, state in rows}
