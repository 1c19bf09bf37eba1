from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.proxy import Proxy
from treadle.stores import listener
from treadle.stores.postgres import wire
from treadle.stores.redis import server
from treadle.stores.redis import wakeups as redis_wakeups


@pytest.fixture
def stack(chores):
    """Unwound before the app closes."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def background():
    threads = ThreadPoolExecutor()
    yield threads.submit
    threads.shutdown(wait=False)


@pytest.fixture
def proxy(url, namespace, chores, stack):
    """It stands between `chores.app` and its server. `app` and `processes` go direct."""
    proxy = stack.enter_context(Proxy(url))
    chores.app.connect(proxy.url, namespace)
    return proxy


@pytest.fixture
def impatient(monkeypatch):
    """A connection counts as silent sooner. Name it before any fixture that connects."""
    for module, name in (
        (wire, "SILENCE_TIMEOUT"),
        (server, "REPLY_TIMEOUT"),
        (redis_wakeups, "REPLY_TIMEOUT"),
    ):
        monkeypatch.setattr(module, name, 0.5)
    monkeypatch.setattr(server, "_RETRY_FOR", 1.5)
    monkeypatch.setattr(listener, "PING_EVERY", 0.1)
