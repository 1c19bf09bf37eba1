import pytest


@pytest.fixture
def modelled(monkeypatch, tmp_path):
    from tests.resources import modelled, models  # noqa: F401

    (tmp_path / "trail").touch()
    monkeypatch.setenv("TRAIL", str(tmp_path / "trail"))
    modelled.app.connect("memory://")
    yield modelled
    modelled.app.close()
