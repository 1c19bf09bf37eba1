"""The link to Redis: connecting, checking the server, running scripts and retrying."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic_core import from_json, to_json
from redis import Redis, RedisCluster, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from treadle.stores.contract import FORMAT, Clock, Standby
from treadle.stores.redis import refusals
from treadle.stores.redis.link import Link, OwnLink
from treadle.stores.redis.lua import Script, script
from treadle.stores.redis.standby import BlockedRead
from treadle.stores.support import not_created, too_new
from treadle.stores.urls import without_password
from treadle.support.errors import UsageError

T = TypeVar("T")

# The last try begins within `_RETRY_FOR`, and may wait both to connect and for its reply.
REPLY_TIMEOUT = 3.0
_CONNECT_TIMEOUT = 2.0
_RETRY_FOR = 3.5
_SETTINGS_TRUSTED_FOR = 5.0

_PASSING = (
    exceptions.ConnectionError,  # This includes LOADING.
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.ClusterError,  # The cluster is down, or has redirected a command too often.
    exceptions.SlotNotCoveredError,
    exceptions.TryAgainError,
)
_INFO = "local info = redis.pcall('INFO') return type(info) == 'string' and info or ''"


class Server:
    """A script's reply is JSON, or a list whose parts are JSON or lists of documents as bytes.

    That of a *change* is a list: first `[value, roots]`, where the roots are those whose backlogs
    it began, and then each batch of its events.
    """

    def __init__(
        self, source: Any, namespace: str, create: bool, clock: Clock | None, batch: int
    ) -> None:
        self.batch = batch
        owned = isinstance(source, str)
        self._link = OwnLink(client_for(source)) if owned else Link(source)
        self.client = self._link.client
        self.location = shown_url(source) if owned else _location_of(source)
        self.prefix = f"treadle:{{{namespace}}}:"
        self.expect(FORMAT)
        self._namespace = namespace
        self._create = create
        self._clock = clock
        self._checked = False
        self._settings_expire = 0.0
        self._denied: list[str] = []
        """The commands that the user's ACL forbids, of those that scripts use."""

    def run(
        self, name: str, /, *attachments: bytes, needs_room: bool = False, **args: object
    ) -> Any:
        """Run a script, and return its reply. Arguments that are `None` are left out.

        With `needs_room`, a full server refuses the script even though it is flagged `allow-oom`.
        """
        encoded = to_json({key: value for key, value in args.items() if value is not None})
        code = script(name, needs_room)
        reply = self._persist(lambda: self._attempt(code, encoded, *attachments))
        if not isinstance(reply, list):
            return from_json(reply)
        return [part if isinstance(part, list) else from_json(part) for part in reply]

    def pages(self, name: str, /, **args: Any) -> Iterator[Any]:
        """Each page of a script that takes a cursor as SCAN does. An item may come twice."""
        cursor = None
        while cursor != "0":
            cursor, page = self.run(name, cursor=cursor or "0", **args)
            if page:
                yield page

    def check(self) -> None:
        self._persist(self._check)

    def expect(self, format: int) -> None:
        """Say what the store must hold: `FORMAT`, or the ticket of a copy."""
        self._format = format
        # `library/keys.lua` says why a script declares these.
        names = ["meta", "absent"] if format == FORMAT else ["meta", "absent", str(format)]
        self._keys = (len(names), *(f"{self.prefix}{name}".encode() for name in names))

    def identity(self) -> str:
        """The server's process, the database and the namespace. Without INFO, the URL must do."""
        database = getattr(self.client, "connection_pool", None)
        number = database.connection_kwargs.get("db", 0) if database else 0
        return f"{self._persist(self._info).get('run_id', self.location)} {number} {self.prefix}"

    def require_scanning(self) -> None:
        self._persist(lambda: self._require(["SCAN"]))

    def review_settings(self) -> None:
        """Refuse a server whose settings have become unsafe. It looks every few seconds."""
        if self._checked and time.monotonic() > self._settings_expire:
            self._persist(self._check_settings)

    def lack_of_room(self, incoming: int) -> str | None:
        if "maxmemory" in (info := self._persist(self._info)):
            return refusals.lack_of_room(self.location, info, incoming)
        try:  # Without INFO, the only sign of a full server is that it refuses to write.
            self.run("room")
        except refusals.OutOfMemory as error:
            return str(error)
        except refusals.Denied:
            pass
        return None

    def standby(self) -> Standby | None:
        """`None` for the application's client, whose routing and retries a standby would bypass."""
        stream = f"{self.prefix}wakeups"
        return BlockedRead(self._link, stream) if isinstance(self._link, OwnLink) else None

    def close(self) -> None:
        self._link.close()

    def _attempt(self, code: Script, args: bytes, *attachments: bytes) -> Any:
        if not self._checked:
            self._check()
        if self._denied:
            self._require(refusals.READING_COMMANDS + refusals.WRITING_COMMANDS * code.writes)
        return self._evaluate(code, args, *attachments)

    def _evaluate(self, code: Script, args: bytes, *attachments: bytes) -> Any:
        now = self._clock() if self._clock else b""
        rest = (*self._keys, args, now, self.batch, *attachments)
        try:
            return self._send(code, "EVAL", "EVALSHA", rest)
        except exceptions.ResponseError as error:
            if code.writes or not _refuses_only_writes(error):
                raise
        return self._send(script(code.name, read_only=True), "EVAL_RO", "EVALSHA_RO", rest)

    def _send(self, code: Script, by_text: str, by_sha: str, rest: Sequence[object]) -> Any:
        try:
            return self._link.send(by_sha, code.sha, *rest)
        except exceptions.NoScriptError:
            # Either the script is new to the server, or this is not the server that was checked.
            self._checked = False
            return self._link.send(by_text, code.text, *rest)

    def _ask(self, name: str, **args: object) -> Any:
        """Run one of the scripts that check or prepare the server."""
        return from_json(self._evaluate(script(name), to_json(args)))

    def _require(self, commands: Sequence[str]) -> None:
        """Redis does not undo a script that is denied a command halfway, so that must not start."""
        if any(command in self._denied for command in commands):
            self._learn_permissions()  # They may have been granted since.
            if missing := [command for command in commands if command in self._denied]:
                raise refusals.denied(self.location, self.prefix, missing)

    def _learn_permissions(self) -> None:
        commands = refusals.READING_COMMANDS + refusals.WRITING_COMMANDS
        self._denied = list(self._ask("denied", commands=commands + refusals.MIGRATING_COMMANDS))

    def _check(self) -> None:
        self._check_settings()
        self._learn_permissions()
        self._require(refusals.READING_COMMANDS)
        version, migrating = self._ask("version")
        if version != self._format and max(version, self._format) > FORMAT:
            raise too_new(self.location, version)
        if not version and not self._create:
            raise not_created(self.location, self._namespace)
        if not version:
            self._require(refusals.WRITING_COMMANDS)
            self._ask("create")
        elif version < FORMAT or migrating:
            self._require(refusals.WRITING_COMMANDS + refusals.MIGRATING_COMMANDS)
            self._migrate()
        self._checked = True

    def _migrate(self) -> None:
        """Scan until a whole pass finds nothing to move, as a restart makes a pass miss keys."""
        cursor, moved_in_pass = "0", 0
        while True:
            cursor, moved = self._ask("migrate", cursor=cursor)
            moved_in_pass += moved
            if cursor == "0":
                if not moved_in_pass:
                    break
                moved_in_pass = 0
        self._ask("migrate", finish=True)

    def _check_settings(self) -> None:
        refusals.check_settings(self.location, self._info())
        self._settings_expire = time.monotonic() + _SETTINGS_TRUSTED_FOR

    def _info(self) -> dict[str, str]:
        # Hosted services disable CONFIG. A cluster client sends a script to the namespace's node.
        try:
            text = self._link.send("EVAL", _INFO, *self._keys)
        except exceptions.NoPermissionError:
            text = self._link.send("EVAL_RO", _INFO, *self._keys)
        return dict(line.partition(":")[::2] for line in text.decode(errors="replace").splitlines())

    def _persist(self, attempt: Callable[[], T]) -> T:
        """Every script is safe to repeat, so it does not matter how far a failed try got."""
        give_up, pause = time.monotonic() + _RETRY_FOR, 0.005
        while True:
            try:
                return attempt()
            except (exceptions.RedisError, exceptions.RedisClusterException) as error:
                if not _may_pass(error) or time.monotonic() + pause > give_up:
                    raise refusals.explain(self.location, self.prefix, error) from error
                self._checked = False
                if isinstance(error, exceptions.ReadOnlyError):
                    # After a failover, the same address leads to the new primary. Other threads
                    # are left to find that out for themselves.
                    self._link.reconnect()
            time.sleep(pause)
            pause = min(2 * pause, 0.25)


def _refuses_only_writes(error: Exception) -> bool:
    """A user may have only the right to read, and a primary may lack its disk or its replicas."""
    return isinstance(error, exceptions.NoPermissionError) or str(error).startswith(
        ("MISCONF ", "NOREPLICAS ")
    )


def _may_pass(error: Exception) -> bool:
    """Whether to retry. The next try checks the server, and so explains a wrong format or ACL."""
    if isinstance(error, exceptions.AuthenticationError):
        return False
    # Redis words an ACL's refusal of a command inside a script in several ways.
    denied = re.search("ACL failure in script|user executing the script", str(error))
    return bool(
        isinstance(error, _PASSING) or denied or str(error).startswith(("BUSY ", "FORMAT "))
    )


def client_for(url: str) -> Redis:
    try:
        parts = urlsplit(url)
        by_socket = parts.scheme == "unix"
        # Otherwise a part of the password would pass for the host, or a typo for database 0.
        path = r"/[^@]+" if by_socket else r"/?\d*/?"
        if "@" in parts.query + parts.fragment or not re.fullmatch(path, parts.path):
            raise ValueError
        client = Redis.from_url(
            url,
            socket_timeout=REPLY_TIMEOUT,
            socket_connect_timeout=_CONNECT_TIMEOUT,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
            **({} if by_socket else {"socket_keepalive": True}),
        )
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # This tries the URL's options.
    except (ValueError, TypeError, exceptions.RedisError):
        # Its message may quote a part of the password.
        raise UsageError(
            f"{without_password(url)!r} is not a Redis URL; use redis://user:password@host:port/0, "
            "with any of / ? # in the password percent-encoded, and only redis-py's options"
        ) from None
    return client


def shown_url(url: str) -> str:
    """The URL without its passwords, taken apart as redis-py does it."""
    parts = urlsplit(url)
    address = parts.netloc.rpartition("@")[2]
    netloc = f"{parts.username}:***@{address}" if parts.password else parts.netloc
    options = {name: "***" if "password" in name else x for name, x in parse_qsl(parts.query)}
    return f"{parts.scheme}://{netloc}{parts.path}?{urlencode(options, safe='*/')}".rstrip("?")


def _location_of(client: Any) -> str:
    if type(client).__module__.startswith("redis.asyncio"):
        raise UsageError(
            "a redis.asyncio client cannot be shared with Treadle's threads; "
            "give App a URL or a redis.Redis, which serve async code too"
        )
    if isinstance(client, RedisCluster):
        return f"redis://{next(iter(client.nodes_manager.startup_nodes))}"
    settings = client.get_connection_kwargs()
    if "path" in settings:
        return f"unix://{settings['path']}"
    host, port = settings.get("host", "localhost"), settings.get("port", 6379)
    return f"redis://{host}:{port}/{settings.get('db', 0)}"
