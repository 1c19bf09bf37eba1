import threading
from types import SimpleNamespace

import pytest

from tests.support.waiting import eventually
from treadle import current


@pytest.fixture
def jobs(app):
    """Small steps. `ran` is what `note` was given; it fails for whatever is in `broken`."""
    ran, broken, go = [], set(), threading.Event()

    @app.job
    def note(n: int) -> int:
        ran.append(n)
        if n in broken:
            raise KeyError(n)
        return n

    @app.job
    def total(numbers: list[int]) -> int:
        return sum(numbers)

    @app.job
    def maybe(n: int | None) -> str:
        return repr(n)

    @app.job
    def hold() -> int:
        ran.append("hold")
        eventually(lambda: go.is_set() or current().cancelled)
        return 0

    return SimpleNamespace(
        ran=ran, broken=broken, go=go, note=note, total=total, maybe=maybe, hold=hold
    )
