from urllib.parse import urlsplit

import pytest

from tests.stores.kit import job
from treadle import App


def test_it_shows_progress_and_leaves_the_namespace_as_it_was(
    treadle, app, url, namespace, tmp_path
):
    app.store.enqueue([job(f"j{n}") for n in range(1200)])
    to_url = f"sqlite:///{tmp_path}/new.db"
    ran = treadle("copy", url, to_url, "--namespace", namespace, store=False)
    assert ran.out.startswith("Copied 1,200 jobs from ")
    for line in ("Copying: 0 of 1,200 jobs", "Checking: 1,200 of 1,200 jobs"):
        assert line in ran.err.splitlines()
    with App(to_url, namespace) as moved:
        assert moved.jobs.count() == app.jobs.count() == 1200
    assert (
        "not empty"
        in treadle("copy", url, to_url, "--namespace", namespace, status=2, store=False).err
    )


def test_a_namespace_is_copied_within_its_store(treadle, app, url, namespace, monkeypatch):
    app.store.enqueue([job("a")])
    monkeypatch.setenv("TREADLE_NAMESPACE", namespace)
    assert "the very store" in treadle("copy", url, url, status=2, store=False).err
    ran = treadle(
        "copy", url, url, "--to-namespace", f" {namespace.upper()}2", "--json", store=False
    )
    assert ran.json().items() >= {"jobs": 1, "documents": 0, "warnings": []}.items()
    with App(url, f"{namespace}2") as moved:
        assert moved.jobs.count() == 1


@pytest.mark.stores("sqlite")
def test_messages_say_which_namespace_they_mean(treadle, app, url, namespace):
    app.store.enqueue([job("a")])
    arguments = ("copy", url, url, "--namespace", namespace, "--to-namespace", "Other")
    old, new = (f"{app.store.location} (namespace {name!r})" for name in (namespace, "other"))
    assert f"from {old} to {new}." in treadle(*arguments, store=False).out
    assert f"{new} is not empty" in treadle(*arguments, status=2, store=False).err


def test_a_source_that_does_not_exist_makes_no_store(treadle, url, namespace, tmp_path):
    ran = treadle(
        "copy", url, f"sqlite:///{tmp_path}/new.db", "--namespace", namespace, status=1, store=False
    )
    assert "there is no Treadle store" in ran.err
    assert not list(tmp_path.glob("*.db"))


@pytest.mark.stores("sqlite")
def test_a_target_in_memory_is_refused(treadle, app, url, namespace):
    app.store.migrate()
    ran = treadle("copy", url, "memory://", "--namespace", namespace, status=2, store=False)
    assert "ends with this command" in ran.err


@pytest.mark.stores("postgres")
def test_no_password_is_printed(treadle, app, url, namespace):
    app.store.migrate()
    password = urlsplit(url).password
    place = ("--namespace", namespace, "--to-namespace", f"{namespace}2")
    for arguments, status in [
        ((url, url, *place), 0),
        ((url, url, *place, "--json"), 0),
        ((url, url, *place[:2]), 2),
        ((url, url, url), 2),
        ((url, f"unknown://user:{password}@host/db", *place), 2),
    ]:
        ran = treadle("copy", *arguments, status=status, store=False)
        assert f":{password}@" not in ran.out + ran.err
