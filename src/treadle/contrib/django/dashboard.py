"""The dashboard as a Django view, which works under WSGI and ASGI alike."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from asgiref.sync import async_to_sync
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.urls import NoReverseMatch, path, reverse
from django.views.decorators.csrf import csrf_exempt

from treadle.contrib.django.backend import get_app
from treadle.dashboard import create_dashboard

if TYPE_CHECKING:  # Without the extra, importing the dashboard says what to install.
    from starlette.types import ASGIApp, Message, Scope


def is_staff(request: Any) -> bool:
    """As for Django's admin."""
    return bool(request.user.is_active and request.user.is_staff)


def dashboard_urls(
    backend: str = "default",
    *,
    authorize: Callable[[Any], bool] = is_staff,
    read_only: bool = False,
) -> list[Any]:
    """The dashboard's URL patterns, to `include` under any prefix.

    ```python
    urlpatterns = [path("jobs/", include(dashboard_urls(read_only=True)))]
    ```

    Args:
        backend: The entry of `TASKS` whose store it shows.
        authorize: Gets Django's request for every page, action and file, and returns `True` to let
            it in. By default, active staff get in.
        read_only: Allow no changes.
    """

    @cache
    def site() -> ASGIApp:
        return create_dashboard(get_app(backend), authorize=lambda _: True, read_only=read_only)

    def view(request: Any, /, *_: object, treadle_page: str = "", **__: object) -> Any:
        """Django also passes whatever the prefix captures, as `<slug:site>/jobs/` does."""
        if authorize(request) is not True:
            return _refuse(request)
        return async_to_sync(_respond)(site(), _scope(request, treadle_page), request.body)

    exempt = csrf_exempt(view)  # The dashboard itself refuses a change from another origin.
    return [path("", exempt, name="dashboard"), path("<path:treadle_page>", exempt)]


def _refuse(request: Any) -> Any:
    # A login page would only send a user who is logged in back here.
    if not hasattr(request, "user") or request.user.is_authenticated:
        raise PermissionDenied("You are not allowed to use this dashboard.")
    from django.contrib.auth.views import redirect_to_login  # It needs the auth app.

    try:
        login = reverse("admin:login")
    except NoReverseMatch:
        login = None  # `LOGIN_URL`.
    return redirect_to_login(request.get_full_path(), login)


def _scope(request: Any, page: str) -> Scope:
    """The request as an ASGI app that is mounted at the view's prefix gets it."""
    headers = {name.lower(): value for name, value in request.headers.items()}
    headers["host"] = request.get_host()  # It has been checked, and follows the proxy settings.
    prefix = request.path.removesuffix(page).rstrip("/")
    return {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "root_path": prefix,
        "path": f"{prefix}/{page}",
        "query_string": request.GET.urlencode().encode(),
        "headers": [(name.encode(), x.encode("latin-1", "replace")) for name, x in headers.items()],
    }


async def _respond(site: ASGIApp, scope: Scope, body: bytes) -> Any:
    """No page is a stream, so the whole response is collected."""
    response = HttpResponse()
    incoming: asyncio.Queue[Message] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message: Message) -> None:
        response.status_code = message.get("status", response.status_code)
        for name, value in message.get("headers", ()):
            if name == b"set-cookie":
                response.cookies.load(value.decode("latin-1"))
            else:
                response[name.decode()] = value.decode("latin-1")
        response.write(message.get("body", b""))

    await site(scope, incoming.get, send)
    return response
