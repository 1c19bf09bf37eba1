"""Store URLs as other libraries and hosting services write them, and as they are safe to show."""

import re
from collections.abc import Callable
from pathlib import Path

from treadle.support.errors import UsageError

_SCHEMES = {
    "postgres": "postgresql", "postgis": "postgresql", "valkey": "redis", "valkeys": "rediss",
    "redis+socket": "unix", "redis+unix": "unix", "valkey+socket": "unix",
}  # fmt: skip
_WITH_DRIVERS = ("postgresql", "postgres", "postgis", "sqlite")
"""SQLAlchemy names a driver after these, as in `postgresql+asyncpg`."""
_OF_OTHER_CLIENTS = frozenset(
    {
        "pgbouncer", "connection_limit", "pool_timeout", "statement_cache_size",
        "prepared_statement_cache_size", "supa",
    }
)  # fmt: skip
"""PostgreSQL parameters that only tune another client, and that libpq would refuse."""
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), False)


def respelled(url: str) -> tuple[str, str]:
    """The scheme, and the URL as Treadle's driver for it reads it. Other text has no scheme."""
    if re.match(r"\s*\w+\s*=", url):  # libpq's other form: `host=db dbname=shop`.
        return "postgresql", url.strip()
    scheme, separator, rest = url.strip().partition("://")
    if not separator:
        return "", url
    scheme = scheme.lower()
    if (database := scheme.partition("+")[0]) in _WITH_DRIVERS:
        scheme = database
    scheme = _SCHEMES.get(scheme, scheme)
    if scheme == "postgresql":
        rest = _with_parameters(rest, _for_libpq)
    elif scheme in ("redis", "rediss", "unix"):
        rest = _with_parameters(rest, _for_redis)
    return scheme, f"{scheme}://{rest}"


def without_volatile(url: str) -> tuple[str, bool]:
    """A Redis URL less Treadle's own parameter, which redis-py would refuse; and its value."""
    answers = set()

    def take(name: str, value: str) -> str | None:
        if name.strip().lower() != "volatile":
            return f"{name}={value}"
        answers.add(_BOOLEANS.get(value.strip().lower()))
        return None

    url = _with_parameters(url, take)
    if None in answers or len(answers) > 1:
        raise UsageError("the Redis URL's volatile= is unclear; give it once, as true or false")
    return url, True in answers


def without_password(text: str) -> str:
    """Hide the password in text that no driver can parse.

    Where such a password ends is unknown, so some of what follows it may be hidden too.
    """
    text = re.sub(r"(?is)((?:password|pwd|secret)\s*=).*", r"\1***", text)
    return re.sub(r"(?s)^((?:[^:/@]*:/+)?+[^:/]*:).*@", r"\1***@", text)


def url_of(location: str) -> str | None:
    """From a store's `location`, a URL that can be typed. A password is left out, not starred."""
    if location == "memory://":
        return None
    if Path(location).is_absolute():
        return f"sqlite:///{Path(location).as_posix()}"
    url = location.replace("://:***@", "://").replace(":***@", "@")
    return _with_parameters(url, lambda name, value: None if value == "***" else f"{name}={value}")


def _with_parameters(rest: str, change: Callable[[str, str], str | None]) -> str:
    """Rewrite each parameter of a URL by `change`, which drops one by returning `None`.

    The rest is left as typed, since libpq's URLs are not quite those of `urllib`.
    """
    address, _, query = rest.rpartition("?")
    if "?" not in rest or "@" in query.partition("=")[0]:  # Then the `?` is in the password.
        return rest
    changed = (change(*part.split("=", 1)) if "=" in part else part for part in query.split("&"))
    query = "&".join(filter(None, changed))
    return f"{address}?{query}" if query else address


def _for_libpq(name: str, value: str) -> str | None:
    # Any other schema is left to be refused: ignoring it could merge two apps' jobs.
    if name in _OF_OTHER_CLIENTS or (name, value) == ("schema", "public"):
        return None
    if name == "ssl":  # asyncpg's name for it.
        return "sslmode=" + {"true": "require", "false": "disable"}.get(value.lower(), value)
    return f"{name}={value}"


def _for_redis(name: str, value: str) -> str:
    """Celery spells these two its own way."""
    if name == "ssl_cert_reqs":
        value = value.lower().removeprefix("ssl.").removeprefix("cert_")
    return f"{'db' if name == 'virtual_host' else name}={value}"
