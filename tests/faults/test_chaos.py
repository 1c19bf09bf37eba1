"""The short form of `make chaos`."""

from chaos.checks import CHECKS
from chaos.storm import storm


def test_every_promise_holds_through_kills_a_freeze_and_a_crash(kind, tmp_path):
    seen = storm(kind, 2000, seed=1, folder=tmp_path)
    assert [breach for check in CHECKS for breach in check(seen)] == []
    assert sum(job.name != "tick" for job in seen.jobs.values()) >= 2000
    assert any(past.outcome == "crashed" for job in seen.jobs.values() for past in job.history)
