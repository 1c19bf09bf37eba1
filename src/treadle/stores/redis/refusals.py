"""What Treadle needs of a Redis server, and what it says when it does not get it."""

from collections.abc import Mapping, Sequence

from redis import exceptions

from treadle.support.errors import StoreFull, StoreUnavailable, TreadleError, UsageError

READING_COMMANDS = (
    "EXISTS", "GET", "HEXISTS", "HGET", "HGETALL", "HKEYS", "HLEN", "HMGET", "HSCAN", "HVALS",
    "SISMEMBER", "SMEMBERS", "TIME", "XLEN", "XRANGE", "ZCARD", "ZCOUNT", "ZLEXCOUNT", "ZRANGE",
    "ZRANGEBYLEX", "ZRANGEBYSCORE", "ZREVRANGEBYLEX", "ZREVRANGEBYSCORE", "ZSCORE",
)  # fmt: skip
WRITING_COMMANDS = (
    "BITFIELD", "DEL", "HDEL", "HINCRBY", "HSET", "HSETNX", "LPOP", "LPUSH", "RPUSH", "SADD",
    "SREM", "UNLINK", "XADD", "XTRIM", "ZADD", "ZREM", "ZREMRANGEBYLEX",
)  # fmt: skip
MIGRATING_COMMANDS = ("LRANGE", "LSET", "RENAME", "SCAN", "SET", "SRANDMEMBER", "ZPOPMIN")

_HEADROOM = 1.1
"""Workers go on a little past `maxmemory`, where producers are stopped. Otherwise a backlog that
filled the server could never start, and there would be no finished job to delete."""
_MAKE_ROOM = "raise its maxmemory, or delete finished jobs with `treadle jobs cleanup`"
_ACCEPT_LOSS = "To accept that loss, add ?volatile=true to the URL or give App volatile=True"


class OutOfMemory(StoreFull):
    """Redis has reached its `maxmemory`."""


class Denied(StoreUnavailable):
    """The user's ACL does not allow the operation."""


def check_settings(location: str, info: Mapping[str, str]) -> None:
    """`info` is what `INFO` gave, which is nothing if the user may not run it."""
    version, policy = info.get("redis_version", "7"), info.get("maxmemory_policy", "")
    if int(version.partition(".")[0]) < 7:
        raise UsageError(
            f"the server at {location} is Redis {version}; use Redis 7 or later, or Valkey"
        )
    if policy.startswith("allkeys"):
        raise UsageError(
            f"Redis at {location} has maxmemory-policy {policy}, so it may evict any key "
            "and lose jobs; set maxmemory-policy to noeviction, or use another server"
        )


def lack_of_room(location: str, info: Mapping[str, str], incoming: int) -> str | None:
    """Why no job should start on a server that is about to get `incoming` more bytes, if so."""
    used = int(info["used_memory"]) - int(info.get("mem_not_counted_for_evict", 0)) + incoming
    return _out_of_memory(location) if 0 < int(info["maxmemory"]) * _HEADROOM < used else None


def denied(location: str, prefix: str, commands: Sequence[str]) -> Denied:
    rules = " ".join(f"+{command.lower()}" for command in commands)
    return Denied(
        f"Redis at {location} does not let this user run {', '.join(commands)} on Treadle's keys; "
        f"give it the ACL rules ~{prefix}* {rules}"
    )


def explain(location: str, prefix: str, error: Exception) -> TreadleError:
    redis = f"Redis at {location}"
    if isinstance(error, exceptions.AuthenticationError):
        return StoreUnavailable(
            f"{redis} refused the user name or password; "
            "give the right ones, as in redis://user:password@host"
        )
    if isinstance(error, exceptions.OutOfMemoryError):
        return OutOfMemory(_out_of_memory(location))
    if isinstance(error, exceptions.ReadOnlyError):
        return StoreUnavailable(f"{redis} is a read-only replica; use its primary")
    if isinstance(error, exceptions.MovedError):
        return UsageError(f"{redis} is a node of a cluster; give App a redis.RedisCluster")
    if isinstance(error, exceptions.NoPermissionError):
        return Denied(
            f"{redis} denied access ({error}); give the user the ACL rules ~{prefix}* +@scripting"
        )
    # A cluster client follows TRYAGAIN and ASK a number of times, and then raises the second.
    if isinstance(error, exceptions.AskError | exceptions.TryAgainError) or (
        type(error) is exceptions.ClusterError
    ):
        return StoreUnavailable(
            f"{redis} is moving the cluster slot of {prefix}* ({error}); wait for the move to "
            "end, or finish one that was interrupted with `redis-cli --cluster fix`"
        )
    if str(error).startswith("VOLATILE "):
        return UsageError(
            f"{redis} has no append-only file, so a crash would lose the jobs that it accepts; "
            f"set `appendonly yes` on the server and in its config file. {_ACCEPT_LOSS}"
        )
    if str(error).startswith("NOINFO "):
        return UsageError(
            f"{redis} does not let this user run INFO, so Treadle cannot tell whether it would "
            "lose jobs in a crash; give the user the ACL rule +info, after any -@dangerous. "
            f"{_ACCEPT_LOSS}"
        )
    return StoreUnavailable(f"{redis} is unavailable: {error}")


def _out_of_memory(location: str) -> str:
    return f"Redis at {location} is out of memory; {_MAKE_ROOM}"
