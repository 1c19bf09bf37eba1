from contextlib import ExitStack, closing
from typing import NamedTuple

import pytest

from tests.conftest import STORES
from tests.stores.kit import Clock
from treadle.model.ids import new_id
from treadle.stores import open_store


class Place(NamedTuple):
    kind: str
    url: str
    namespace: str


@pytest.fixture
def kinds(request):
    return [kind for kind in STORES if kind in request.config.getoption("stores").split(",")]


@pytest.fixture
def new_place(request, tmp_path):
    """Gives a place where no store is yet."""

    def new_place(kind):
        name = f"t{new_id()}"
        if kind == "sqlite":
            return Place(kind, f"sqlite:///{tmp_path}/{name}.db", name)
        return Place(kind, request.getfixturevalue(f"{kind}_server").url, name)

    return new_place


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def opened(clock):
    """Opens the store at a place, as another process would."""
    with ExitStack() as stack:
        yield lambda place, clock=clock: stack.enter_context(
            closing(open_store(place.url, place.namespace, clock=clock))
        )


@pytest.fixture
def source(kind, new_place, opened):
    return opened(new_place(kind))


@pytest.fixture
def place(kind, new_place):
    """For the target."""
    return new_place(kind)
