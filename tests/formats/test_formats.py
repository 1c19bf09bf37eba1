"""What a released format stored opens, whole, and can be finished."""

import signal

import psycopg
import pytest

from tests.formats.data_set import NAMESPACE
from tests.formats.frozen import FROZEN, finish, thaw
from tests.support.waiting import eventually
from treadle.stores.contract import FORMAT

MIGRATED = [folder for folder in FROZEN if folder.name != f"v{FORMAT}"]
SLOW_INSTALL = """
CREATE FUNCTION public.stall() RETURNS event_trigger LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_sleep(60); END';
CREATE EVENT TRIGGER stall ON ddl_command_end WHEN TAG IN ('CREATE FUNCTION')
EXECUTE FUNCTION public.stall();
"""


def kill_the_migration(kind, url, processes):
    """Halfway; on Redis, where each step commits, again and again."""

    def migrate(steps):
        return processes.python("-m", "tests.formats.interrupted", url, NAMESPACE, steps)

    if kind != "postgres":
        for steps in (1, 3) if kind == "redis" else (5,):
            assert migrate(steps).wait(60) == -signal.SIGKILL
        return
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(SLOW_INSTALL)
        migration = migrate(0)
        stalled = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        eventually(lambda: admin.execute(f"SELECT pid {stalled}").fetchone())
        migration.kill()
        admin.execute(f"SELECT pg_terminate_backend(pid) {stalled}")
        admin.execute("DROP FUNCTION public.stall CASCADE")


@pytest.mark.parametrize(
    ("folder", "interrupted"),
    [
        *(pytest.param(folder, False, id=folder.name) for folder in FROZEN),
        *(pytest.param(folder, True, id=f"{folder.name} after a kill") for folder in MIGRATED),
    ],
)
def test_a_frozen_store_opens_and_finishes(kind, url, folder, interrupted, processes):
    ids = thaw(folder, kind, url)
    if interrupted:
        kill_the_migration(kind, url, processes)
    finish(url, NAMESPACE, ids, has_events=kind != "postgres")
