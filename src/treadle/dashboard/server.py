"""The dashboard as a server of its own."""

import base64
import errno
import hmac
import ipaddress
import os
import re
import secrets
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode, urlsplit

import uvicorn
from starlette.exceptions import HTTPException
from starlette.requests import Request

from treadle.app.app import App
from treadle.dashboard.rendering import is_scripted
from treadle.dashboard.routes import create_dashboard
from treadle.support.errors import UsageError


def serve(
    app: App,
    *,
    host: str = "127.0.0.1",
    port: int = 8321,
    token: str | None = None,
    read_only: bool = False,
    root_path: str = "",
) -> None:
    """Serve the dashboard until interrupted. Port 0 takes any free port.

    Without a `token` it makes one, and prints a link that signs the browser in. Any address but
    loopback needs a `token` of your own, which visitors give as their password. `root_path` is the
    prefix that a proxy strips, for one that does not send `X-Forwarded-Prefix`.
    """
    prefix = f"/{root_path.strip().strip('/')}".removesuffix("/")
    if not re.fullmatch(r"(/[\w.~-]+)*", prefix, re.ASCII):
        raise UsageError(f"root_path={root_path!r} is not a path; give one such as /ops/jobs")
    given = (token or "").strip()
    with _listen(host.strip(), port, public=bool(given)) as listener, suppress(KeyboardInterrupt):
        address, port = listener.getsockname()[:2]
        sign_in = _SignIn(given or secrets.token_hex(24), f"treadle-{port}", any_host=bool(given))
        dashboard = create_dashboard(app, authorize=sign_in, read_only=read_only)
        config = uvicorn.Config(
            dashboard, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=2,
            root_path=prefix,
        )  # fmt: skip
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}/"
        # A token that outlives this process is kept out of its log.
        advice = " (sign in with any user name, and the token as the password)"
        hint = advice if given else f"?token={sign_in.token}"
        print(f"The dashboard of {app.store.location} is at {url}{hint}", file=sys.stderr)
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int, *, public: bool) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UsageError(f"port={port!r} is not a port; give 1 to 65535, or 0 for any free one")
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise UsageError(f"host={host!r} is not an address; give one such as 127.0.0.1") from None
    if not public and not _is_loopback(str(address[0])):
        raise UsageError(
            f"host={host!r} would open the dashboard to other machines; "
            "give it a token, or stay on 127.0.0.1"
        )
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        cause = "it is already in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise UsageError(
            f"cannot listen on {host} port {port} ({cause}); "
            "choose another port or host, or port 0 for any free one"
        ) from None
    # asyncio sets this only on sockets of its own making. Without it a reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _check_addressed_to_loopback(request: Request) -> None:
    """Any site can point its own name at 127.0.0.1, but its requests still carry that name."""
    with suppress(ValueError):
        if _is_loopback(urlsplit(f"//{request.headers.get('host', '')}").hostname or ""):
            return
    raise HTTPException(
        400, "This Host is not allowed. Open the dashboard at localhost, or start it with a token."
    )


@dataclass(frozen=True, repr=False)
class _SignIn:
    """Lets in whoever gives the token: in a link, as a password, or as a bearer."""

    token: str
    cookie: str
    any_host: bool
    session: str = field(default_factory=secrets.token_hex)
    """The cookie's value. It is not the token, as a browser sends it to every port of the host."""

    def __call__(self, request: Request) -> bool:
        if not self.any_host:
            _check_addressed_to_loopback(request)
        if _matches(request.query_params.get("token", "").encode(), self.token):
            cookie = f"{self.cookie}={self.session}; Path=/; HttpOnly; SameSite=Lax"
            headers = {"Location": _without_token(request), "Set-Cookie": cookie}
            raise HTTPException(303, "You are signed in.", headers)
        session = request.cookies.get(self.cookie, "").encode()
        if _matches(session, self.session) or _matches(_password(request), self.token):
            return True
        how = "Sign in" if self.any_host else "Open the link that was printed, or sign in"
        # A page that is updating itself says so, where the challenge would open a password box.
        challenge = {"WWW-Authenticate": 'Basic realm="Treadle", charset="UTF-8"'}
        raise HTTPException(
            401,
            f"{how} with any user name, and the dashboard's token as the password.",
            None if is_scripted(request) else challenge,
        )


def _matches(given: bytes, secret: str) -> bool:
    return hmac.compare_digest(given.strip(), os.fsencode(secret))


def _password(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.encode("latin-1") if scheme.lower() == "bearer" else b""


def _without_token(request: Request) -> str:
    """The same page, to keep the token out of the address bar. `//` would lead to another host."""
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return f"/{quote(request.scope['path'].lstrip('/'))}?{query}".removesuffix("?")
