"""The pytest plugin: a `harness` fixture around the project's app."""

from collections.abc import Iterator
from pkgutil import resolve_name

import pytest

from treadle import App, UsageError
from treadle.testing import Harness


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("treadle_app", "the App for the `harness` fixture, as module:name")


@pytest.fixture
def treadle_app(pytestconfig: pytest.Config) -> object:
    """The App that the `treadle_app` setting names. Override it to give another."""
    if not (target := pytestconfig.getini("treadle_app").strip()):
        raise UsageError(
            'the `harness` fixture needs your App: set treadle_app = "module:app" in pytest\'s '
            "settings, or define a `treadle_app` fixture that returns it"
        )
    return resolve_name(target if ":" in target else f"{target}:app")


@pytest.fixture
def harness(treadle_app: App) -> Iterator[Harness]:
    """A `treadle.testing.Harness`: the app on an empty store in memory, with a virtual clock."""
    with Harness(treadle_app) as harness:
        yield harness
