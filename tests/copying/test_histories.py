"""A random history goes on through a copy, and the original and its copies must go on alike.

`TREADLE_TEST_HISTORIES=200` runs more of them, and `TREADLE_TEST_SEED=1000` runs others.
"""

import os

import pytest

from tests.conftest import STORES
from tests.copying.reading import everything
from tests.stores.lockstep import Lockstep
from tests.stores.test_side_by_side import SCOPES, SEED, History
from treadle.admin.copying import copy_store

HISTORIES = int(os.environ.get("TREADLE_TEST_HISTORIES", "1"))


@pytest.mark.parametrize("number", range(SEED, SEED + HISTORIES))
def test_a_copy_goes_on_as_its_original_does(kind, number, source, kinds, new_place, opened, clock):
    alone = Lockstep({"original": source}, with_limited=False)
    seed = number * len(STORES) + STORES.index(kind)
    history = History(seed, alone, clock, tight=seed % 2 == 1)
    history.play(60)
    for worker in SCOPES:  # They keep their claims, and come back to life on the other side.
        source.heartbeat(worker, "{}", 0)
    before = everything(source)

    copies = {kind: opened(new_place(kind)) for kind in kinds}
    for copy in copies.values():
        copy_store(source, copy)
        assert everything(copy) == before
    assert everything(source) == before

    # A copy's lanes are all open, so it may call a job `limited` again.
    history.store = Lockstep({"original": source, **copies}, with_limited=False)
    history.play(40)
