"""Jobs from end to end on the caller's pool, client or transaction, and through a pooler."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import asyncpg
import psycopg
import pytest
import redis
import sqlalchemy
from psycopg_pool import ConnectionPool
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from tests.support.chores import marks, most_at_once
from tests.support.postgres import PgBouncer
from treadle import App, JobNotFound, UsageError


def work_on(client, namespace):
    with App(client, namespace=namespace) as app:

        @app.job
        def double(n: int) -> int:
            return 2 * n

        with app.worker():
            assert double.enqueue(2).result(30) == 4
            assert asyncio.run(double.aenqueue(3)).result(30) == 6
        assert app.store.native is client


@pytest.mark.stores("postgres")
def test_the_callers_pool_of_one_is_enough_and_stays_open(url, namespace):
    with ConnectionPool(url, min_size=1, max_size=1, open=True) as pool:
        work_on(pool, namespace)
        with pool.connection() as connection:
            assert connection.execute(f"SELECT count(*) FROM {namespace}.jobs").fetchone() == (2,)


@pytest.mark.stores("redis")
def test_the_callers_client_keeps_its_connections(url, namespace):
    with redis.Redis.from_url(url, decode_responses=True) as client, client.client() as pinned:
        before = pinned.client_id()
        work_on(client, namespace)
        assert pinned.client_id() == before
        assert client.keys(f"treadle:{{{namespace}}}:*")


async def with_psycopg(url, stack):
    connection = stack.enter_context(psycopg.connect(url))
    return connection, connection


async def with_async_psycopg(url, stack):
    connection = await stack.enter_async_context(await psycopg.AsyncConnection.connect(url))
    return connection, connection


async def with_asyncpg(url, stack):
    connection = await asyncpg.connect(url)
    stack.push_async_callback(connection.close)
    await (transaction := connection.transaction()).start()
    return connection, transaction


async def with_sqlalchemy(url, stack):
    engine = sqlalchemy.create_engine(url.replace("://", "+psycopg://"))
    stack.callback(engine.dispose)
    session = stack.enter_context(orm.Session(engine))
    return session, session


async def with_async_sqlalchemy(url, stack):
    engine = create_async_engine(url.replace("://", "+asyncpg://"))
    stack.push_async_callback(engine.dispose)
    session = await stack.enter_async_context(AsyncSession(engine))
    return session, session


@pytest.mark.stores("postgres")
@pytest.mark.parametrize(
    "begin",
    [with_psycopg, with_async_psycopg, with_asyncpg, with_sqlalchemy, with_async_sqlalchemy],
)
def test_a_job_runs_once_its_transaction_commits_and_never_otherwise(chores, url, begin):
    async def transact(n, end):
        async with AsyncExitStack() as stack:
            connection, transaction = await begin(url, stack)
            job, end = chores.square.using(connection=connection), getattr(transaction, end)
            is_async = begin not in (with_psycopg, with_sqlalchemy)
            handle = await job.aenqueue(n) if is_async else job.enqueue(n)
            bystander = await chores.square.aenqueue(0)
            assert (await anext(feed)).job_id == bystander.id
            with pytest.raises(JobNotFound):
                handle.status()
            await end() if is_async else end()
        return handle

    async def main():
        async with aclosing(feed), asyncio.timeout(30):
            dropped, kept = await transact(2, "rollback"), await transact(3, "commit")
            assert await kept.aresult() == 9
            assert (await anext(feed)).job_id == kept.id
        with pytest.raises(JobNotFound):
            dropped.status()

    feed = chores.app.aevents("job.succeeded")
    with chores.app.worker():
        asyncio.run(main())


@pytest.mark.stores("postgres")
def test_an_async_enqueue_that_waits_for_a_key_holds_up_no_other(chores, url):
    keyed = chores.square.using(idempotency_key="order-1")

    async def main():
        async with await psycopg.AsyncConnection.connect(url) as connection:
            first = await keyed.using(connection=connection).aenqueue(1)
            repeat = asyncio.create_task(keyed.aenqueue(1))
            others = [chores.square.using(idempotency_key=f"k{n}").aenqueue(n) for n in range(3)]
            assert all(handle.created for handle in await asyncio.gather(*others))
            assert (await chores.square.aenqueue(2)).created
            assert not repeat.done()
        assert await repeat == first

    asyncio.run(main())


@pytest.mark.stores("sqlite", "redis")
def test_other_stores_refuse_a_connection(chores):
    with pytest.raises(UsageError, match="needs a PostgreSQL store"):
        chores.square.using(connection=object()).enqueue(1)
    assert not chores.app.jobs.list().items


@pytest.mark.stores("postgres")
def test_workers_work_through_pgbouncer(postgres_server, chores, processes, stack, tmp_path):
    app, pooler = chores.app, stack.enter_context(PgBouncer(postgres_server))
    app.connect(pooler.url)
    feed = app.events("workflow.succeeded")
    processes.worker("--url", pooler.url, lease=20)
    crowd = app.enqueue_many(chores.crowd.bind(tmp_path, "key") for _ in range(20))
    with psycopg.connect(pooler.url) as connection:
        run = chores.fan.using(connection=connection).enqueue(tmp_path, 20)
    assert run.result(60) == sum(range(20))
    assert [handle.result(60) for handle in crowd] == [None] * 20
    assert (most_at_once(tmp_path / "key"), len(marks(tmp_path / "ran"))) == (3, 20)
    assert [event.job_id for event in feed.poll()] == [run.id]
