"""A test that takes `url`, `store` or `app` runs on each store, in a namespace of its own.

`--stores sqlite,redis` narrows that for a run, and `@pytest.mark.stores("sqlite")` for a test.
"""

import os
import signal
import time

import pytest
from hypothesis import HealthCheck, settings

import treadle
from tests.support.processes import ON_WINDOWS, Processes
from treadle.model.ids import new_id

pytest.register_assert_rewrite(
    "tests.formats.features",
    "tests.formats.frozen",
    "tests.stores.kit",
    "tests.stores.reference",
    "tests.workflows.random_graphs.trial",
)

STORES = ("sqlite", "postgres", "redis")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--stores", default=",".join(STORES), help="the stores to test on")


def pytest_configure(config):
    config.addinivalue_line("markers", "stores(*kinds): run on these stores only")
    config.addinivalue_line("markers", "posix: needs POSIX signals or a fork, which Windows lacks")
    for variable in ("TREADLE_URL", "TREADLE_NAMESPACE"):
        os.environ.pop(variable, None)
    # A shell starts a background job with these ignored, and every child would inherit that.
    for name, usual in {"SIGINT": signal.default_int_handler, "SIGQUIT": signal.SIG_DFL}.items():
        if (number := getattr(signal, name, None)) and signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, usual)


def pytest_runtest_setup(item):
    if ON_WINDOWS and item.get_closest_marker("posix"):
        pytest.skip("it needs POSIX signals or a fork")


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("stores")
        metafunc.parametrize("kind", marker.args if marker else STORES)


def pytest_collection_modifyitems(config, items):
    wanted = {"memory", *config.getoption("stores").split(",")}

    def is_wanted(item):
        if hasattr(item, "callspec") and "kind" in item.callspec.params:
            return item.callspec.params["kind"] in wanted
        marker = item.get_closest_marker("stores")
        return not marker or not wanted.isdisjoint(marker.args)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def postgres_server():
    from tests.support.postgres import PostgresServer

    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    from tests.support.redis import RedisServer

    with RedisServer() as server:
        yield server


@pytest.fixture
def url(kind, request, tmp_path):
    if kind == "memory":
        return "memory://"
    if kind == "sqlite":
        return f"sqlite:///{tmp_path}/treadle.db"
    return request.getfixturevalue(f"{kind}_server").url


@pytest.fixture
def namespace():
    return f"t{new_id()}"


@pytest.fixture
def app(url, namespace):
    app = treadle.App(url, namespace=namespace)
    yield app
    app.close()


@pytest.fixture
def memory_app():
    """For what no store has a part in."""
    with treadle.App("memory://") as app:
        yield app


@pytest.fixture
def processes(url, namespace, tmp_path):
    processes = Processes(url, namespace, tmp_path)
    yield processes
    processes.close()


@pytest.fixture
def chores(url, namespace):
    """The jobs that `processes.worker()` runs, on this test's store."""
    from tests.support import chores

    chores.app.connect(url, namespace)
    yield chores
    chores.app.close()


@pytest.fixture
def in_new_york():
    """Sets the local time zone of this process and of those that it starts. Windows cannot."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        yield
    time.tzset()
