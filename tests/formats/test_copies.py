"""The frozen stores move between any two stores, and finish there."""

from contextlib import closing

import pytest

from tests.conftest import STORES
from tests.copying.reading import everything
from tests.formats.data_set import NAMESPACE
from tests.formats.frozen import FROZEN, finish, thaw
from tests.support.processes import KILLED
from treadle import UsageError
from treadle.cli import main
from treadle.stores import open_store


@pytest.fixture(params=STORES)
def to_url(request, tmp_path):
    if request.param not in request.config.getoption("stores").split(","):
        pytest.skip(f"--stores leaves out {request.param}")
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/target.db"
    return request.getfixturevalue(f"{request.param}_server").url


def contents(url, namespace):
    with closing(open_store(url, namespace)) as store:
        return everything(store)


def copy_and_finish(kind, url, to_url, namespace, ids):
    assert main(["copy", url, to_url, "--namespace", NAMESPACE, "--to-namespace", namespace]) == 0
    assert contents(to_url, namespace) == contents(url, NAMESPACE)
    finish(to_url, namespace, ids, has_events=kind != "postgres")


@pytest.mark.parametrize("folder", FROZEN, ids=lambda folder: folder.name)
def test_a_frozen_store_is_copied_and_finishes(kind, url, to_url, namespace, folder):
    copy_and_finish(kind, url, to_url, namespace, thaw(folder, kind, url))


@pytest.mark.stores("sqlite")
def test_a_copy_that_was_killed_is_run_again(kind, url, to_url, namespace, processes):
    ids = thaw(FROZEN[-1], kind, url)
    for moment in ("events", "output", "finish"):
        places = (url, NAMESPACE, to_url, namespace)
        assert (
            processes.python("-m", "tests.copying.interrupted", *places, moment).wait(60) == KILLED
        )
        with pytest.raises(UsageError, match=r"only half copied.*run the copy again"):
            contents(to_url, namespace)
    copy_and_finish(kind, url, to_url, namespace, ids)
