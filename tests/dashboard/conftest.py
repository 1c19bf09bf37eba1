import os
from contextlib import ExitStack

import httpx
import pytest

from tests.dashboard.hosting import CHROMIUM, chromium, hosted
from treadle.dashboard import create_dashboard


@pytest.fixture
def host():
    """Serves an ASGI app, and gives a client that posts as the app's own pages do."""
    with ExitStack() as stack:

        def host(asgi, **options):
            url = stack.enter_context(hosted(asgi, **options))
            client = httpx.Client(base_url=url, headers={"Origin": url}, verify=False, timeout=30)
            return stack.enter_context(client)

        yield host


@pytest.fixture
def client(app, host):
    return host(create_dashboard(app, authorize=lambda _: True))


# Playwright keeps an event loop running in this thread, so it must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("chromium is not on PATH; install the package chromium")
    with chromium() as browser:
        yield browser
