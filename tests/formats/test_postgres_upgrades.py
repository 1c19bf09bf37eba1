"""Migrating a PostgreSQL store of format 1 where it is published, followed or restored."""

import gzip

import psycopg
import pytest

from tests.formats import data_set
from tests.formats.data_set import FOLDER, NAMESPACE, double
from tests.formats.data_set import app as frozen_app
from tests.support.postgres import PostgresServer

pytestmark = [pytest.mark.stores("postgres"), pytest.mark.usefixtures("kind")]

LEAVE_A_CURSOR = """
from tests.formats.released import app, double
feed = app.events()
ids = [double.enqueue(n).id for n in range(3)]
print(next(feed).cursor, *ids[1:])
"""


@pytest.fixture
def url(postgres_server, namespace):
    """A publication is of a whole database, so each test has its own."""
    postgres_server.run(f"CREATE DATABASE {namespace}")
    return f"{postgres_server.url.rpartition('/')[0]}/{namespace}"


def test_a_published_store_is_migrated_in_place_and_keeps_its_cursors(url, namespace, released):
    cursor, *unread = released("-c", LEAVE_A_CURSOR).communicate()[0].split()
    files = f"""
        SELECT oid, relfilenode FROM pg_class
        WHERE relnamespace = '{namespace}'::regnamespace AND relkind = 'r'
            AND relname <> 'finishes'  -- which is added to `activity`, and dropped
    """
    with psycopg.connect(url, autocommit=True) as admin, frozen_app:
        admin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        before = set(admin.execute(files))
        frozen_app.connect(url, namespace)
        assert [event.job_id for event in frozen_app.events(after=cursor).poll()] == unread
        assert set(admin.execute(files)) >= before  # A rewrite would be slow on a large store.
        with frozen_app.worker():
            assert [double.get(job_id).result(30) for job_id in unread] == [2, 4]


def test_events_that_were_restored_before_the_migration_do_not_come_again():
    dump = gzip.decompress((FOLDER / "v1" / "postgres.gz").read_bytes())
    with PostgresServer() as young, frozen_app:
        data_set.restore("postgres", young.url, dump)
        [(last,)] = young.run(f"SELECT xid FROM {NAMESPACE}.events ORDER BY xid DESC LIMIT 1")
        frozen_app.connect(young.url, NAMESPACE)
        feed = frozen_app.events()
        assert int(young.run("SELECT pg_current_xact_id()")[0][0]) < int(last)
        ids = []
        while int(young.run("SELECT pg_current_xact_id()")[0][0]) <= int(last):
            ids += [double.enqueue(n).id for n in range(10)]
        assert [event.job_id for event in feed.poll()] == ids
