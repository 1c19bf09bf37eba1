"""The Redis store and its server: clients, refusals, outages and limits."""

import os
import socket
import socketserver
import threading
import time
from contextlib import closing

import pytest
import redis
import redis.asyncio

from tests.stores.kit import Worker, counts, ids, job, outcome, states, step, told, trim_all
from tests.stores.servers import Proxy, hears, told_in_full
from tests.support.binaries import free_port
from tests.support.redis import RedisPair, RedisServer
from tests.support.waiting import eventually
from treadle.model.queries import Query
from treadle.model.time import DAY
from treadle.stores import listener, open_store
from treadle.stores.redis import server
from treadle.stores.redis import wakeups as redis_wakeups
from treadle.stores.support import sources
from treadle.support.errors import StoreUnavailable, UsageError

pytestmark = [pytest.mark.stores("redis"), pytest.mark.usefixtures("kind")]


@pytest.fixture
def start(stack):
    return lambda **options: stack.enter_context(RedisServer(**options))


@pytest.fixture
def reach(stack, namespace, clock):
    return lambda source: stack.enter_context(closing(open_store(source, namespace, clock=clock)))


@pytest.fixture
def impatient(monkeypatch):
    """The same retries and timeouts, over less time."""
    monkeypatch.setattr(server, "_RETRY_FOR", 0.7)
    monkeypatch.setattr(server, "REPLY_TIMEOUT", 0.5)
    monkeypatch.setattr(redis_wakeups, "REPLY_TIMEOUT", 0.3)
    monkeypatch.setattr(listener, "PING_EVERY", 0.1)


@pytest.fixture
def serve(stack):
    """Serves each connection to a loopback port with a function, and returns the URL."""

    def serve(handle):
        listener = socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda sock, *_: handle(sock))
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        stack.callback(listener.server_close)
        stack.callback(listener.shutdown)
        return f"redis://127.0.0.1:{listener.server_address[1]}"

    return serve


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("decode", [True, False])
def test_the_callers_client_is_used_and_left_open(url, reach, decode, protocol):
    with redis.Redis.from_url(url, decode_responses=decode, protocol=protocol) as client:
        store, connection = reach(client), client.client_id()
        Worker(store).finish(job("a", payload='"é"'))
        assert store.get(["a"])[0].payload == '"é"'
        store.close()
        assert store.native is client
        assert client.client_id() == connection


def test_an_async_client_is_refused_with_advice():
    with pytest.raises(UsageError, match=r"a URL or a redis\.Redis"):
        open_store(redis.asyncio.Redis())


def test_a_cluster_client_works(start, reach):
    node = start(cluster_enabled="yes", cluster_port=free_port(), cluster_announce_ip="127.0.0.1")
    with redis.Redis.from_url(node.url) as admin:
        admin.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: admin.cluster("INFO")["cluster_state"] == "ok")
    with redis.RedisCluster.from_url(node.url) as client:
        store, heard = reach(client), threading.Event()
        worker = Worker(store)
        worker.lay_out(step(), step(0))
        assert worker.work_off() == ["b.0", "b.1", "r"]
        stop = store.listen(heard.set)
        eventually(lambda: hears(store, heard))
        stop()


def test_it_needs_only_its_own_keys_and_none_expires(start, reach, namespace):
    running = start()
    admin = reach(running.url).native
    rules = f"on >secret +@all ~treadle:{{{namespace}}}:* resetchannels"
    admin.execute_command(f"ACL SETUSER jobs {rules}")
    worker = Worker(reach(running.url.replace("//", "//jobs:secret@")))
    worker.lay_out(step(), step(0))
    assert worker.work_off() == ["b.0", "b.1", "r"]
    assert {admin.ttl(key) for key in admin.scan_iter()} == {-1}


@pytest.mark.parametrize("login", ["", ":wr0ng@", "someone:wr0ng@"])
def test_a_wrong_password_is_named_but_not_shown(start, reach, login):
    url = f"redis://{login}127.0.0.1:{start(requirepass='right').port}"
    with pytest.raises(StoreUnavailable, match="refused the user name or password") as raised:
        reach(url).now()
    assert "wr0ng" not in told_in_full(raised)


@pytest.mark.parametrize(
    "rest", [":se/cret@host", ":se#cret@host", ":12?cret@host", "host/jobs", "host?colour=red"]
)
def test_a_malformed_url_is_refused_without_its_password(rest):
    with pytest.raises(UsageError, match="is not a Redis URL") as raised:
        open_store(f"redis://{rest}")
    assert "cret" not in told_in_full(raised)


def test_a_server_that_may_evict_any_key_is_refused(start, reach):
    store = reach(start(maxmemory_policy="allkeys-lru").url)
    with pytest.raises(UsageError, match=r"allkeys-lru.*noeviction"):
        store.enqueue([job("a")])
    store.native.config_set("maxmemory-policy", "volatile-lru")
    assert store.enqueue([job("a")])[0].created


def test_an_old_server_is_refused(serve, reach):
    def redis_6(client):
        info = b"# Server\r\nredis_version:6.2.14\r\n"
        while request := client.recv(2**16):
            reply = b"$%d\r\n%s\r\n" % (len(info), info) if b"EVAL" in request else b"+OK\r\n"
            client.sendall(reply * (request.count(b"SETINFO") or 1))

    with pytest.raises(UsageError, match=r"Redis 6\.2\.14; use Redis 7"):
        reach(serve(redis_6)).now()


def test_a_newer_schema_is_refused(store, connect, namespace):
    store.native.hset(f"treadle:{{{namespace}}}:meta", "version", store.migrate() + 1)
    with pytest.raises(UsageError, match="upgrade Treadle"):
        connect().counts()


def test_an_absent_or_silent_server_is_unavailable(impatient, serve, reach):
    def silence(client):
        while client.recv(2**16):
            pass

    for url in (f"redis://127.0.0.1:{free_port()}", serve(silence)):
        with pytest.raises(StoreUnavailable, match=r":\*\*\*@127.0.0.1") as raised:
            reach(url.replace("//", "//:" + "hush" * 2 + "@")).enqueue([job("a")])
        assert "hushhush" not in told_in_full(raised)


def test_a_replica_is_unavailable(impatient, start, reach):
    store = reach(start().url)
    store.enqueue([job("a")])
    store.native.replicaof("127.0.0.1", start(repl_diskless_sync_delay=60).port)
    with pytest.raises(StoreUnavailable, match="read-only replica"):
        store.enqueue([job("b")])
    with pytest.raises(StoreUnavailable, match="read-only replica"):
        store.get(["a"])
    store.native.replicaof("NO", "ONE")
    assert store.enqueue([job("b")])[0].created


def test_a_read_leaves_a_demoted_primary_for_the_new_one(stack, reach):
    pair = stack.enter_context(RedisPair())
    reader = reach(pair.url)
    reader.enqueue([job("a")])
    pair.fail_over(hang_up=False)
    pair.primary.run("ACL SETUSER", "default", "-psync", "-sync")  # The replica falls behind.
    pair.primary.run("CLIENT KILL", "TYPE", "replica")
    reach(pair.url).cancel("a", "request")
    assert states(reader, "a") == "cancelled"


def test_a_primary_that_refuses_writes_can_still_be_read(start, reach):
    store = reach(start().url)
    store.enqueue([job("a")])
    store.native.config_set("min-replicas-to-write", 1)
    with pytest.raises(StoreUnavailable, match="NOREPLICAS"):
        store.enqueue([job("b")])
    assert states(store, "a") == "queued"


def test_a_server_busy_with_anothers_script_is_unavailable(impatient, start, reach):
    running = start(busy_reply_threshold=10)
    store = reach(running.url)
    store.migrate()
    with socket.create_connection(("127.0.0.1", running.port)) as other:
        other.sendall(b'EVAL "while true do end" 0\r\n')
        with pytest.raises(StoreUnavailable, match="BUSY"):
            eventually(lambda: not store.now())
        store.native.script_kill()
    assert store.enqueue([job("a")])[0].created


def test_a_full_server_refuses_jobs_and_claims_but_takes_outcomes_and_prunes(start, reach, clock):
    store = reach(start().url)
    worker = Worker(store)
    store.enqueue([job(f"j{n}", payload="0" * 100_000) for n in range(50)])
    running = worker.claim(40)
    store.close()  # The connection's buffer counts as used memory too.
    store.native.config_set("maxmemory", store.native.info()["used_memory"] - 1_000_000)
    for refused in ([job("one")], [job(f"many{n}") for n in range(3000)]):
        with pytest.raises(StoreUnavailable, match="out of memory"):
            store.enqueue(refused)
    assert worker.exchange(5, list(map(outcome, running))).claims == []
    assert counts(store) == {
        ("default", "work", "succeeded"): 40,
        ("default", "work", "queued"): 10,
    }
    clock.advance(DAY)
    assert store.prune(0, ["succeeded"], 100) == 40
    trim_all(store)
    assert len(worker.work_off(5)) == 10
    worker.start(job("one"))


def test_an_upload_that_fills_the_server_is_taken_back(start, reach):
    store = reach(start().url)
    store.migrate()
    store.native.config_set("maxmemory", store.native.info()["used_memory"] + 5_000_000)
    with pytest.raises(StoreUnavailable, match="out of memory"):
        store.enqueue([job(f"j{n}", payload="0" * 500) for n in range(20_000)])
    assert store.native.keys("*stage*") == store.counts() == []


def test_a_durable_server_keeps_all_through_a_crash(start, reach):
    running = start(durable=True)
    store, heard = reach(running.url), threading.Event()
    worker, stop = Worker(store), store.listen(heard.set)
    worker.lay_out(step(), step(0))
    claim, before = worker.take("b.0"), store.find(Query())
    running.kill()
    running.start()
    assert store.find(Query()) == before
    worker.report(claim)
    assert worker.work_off() == ["b.1", "r"]
    eventually(lambda: hears(store, heard))
    stop()


def test_an_operation_waits_out_a_restart_and_its_loading(start, reach):
    running = start(
        appendonly="no", key_load_delay=1000, loading_process_events_interval_bytes=1024
    )
    store = reach(f"{running.url}?volatile=true")
    store.enqueue([job(f"j{n}", queue=f"q{n}") for n in range(250)])
    store.native.save()
    running.kill()
    restart = threading.Thread(target=running.start)
    restart.start()
    assert store.enqueue([job("a")])[0].created
    restart.join()
    assert sum(counts(store).values()) == 251


@pytest.mark.parametrize("silent", [False, True], ids=["hung up", "silent"])
def test_an_exchange_whose_reply_is_lost_still_gives_its_claims_and_events(
    impatient, redis_server, serve, reach, silent
):
    proxy = Proxy(redis_server.port)
    store = reach(serve(proxy))
    worker = Worker(store)
    store.enqueue([job("a"), job("b", payload='"marked"'), job("c")])
    first = worker.take("a")
    proxy.doomed, proxy.silent = b"marked", silent
    answer = store.exchange("w", worker.scope, 1, [outcome(first)], active=[])
    assert proxy.doomed is None
    assert [claim[:2] for claim in answer.claims] == [("b", 1)]
    assert (told(answer.events, "a"), told(answer.events, "b")) == (["succeeded"], ["started"])
    assert states(store, "a", "b", "c") == "succeeded running queued"


def test_exchanges_within_one_tick_of_the_clock_are_not_repeats(store, worker, monkeypatch):
    tick = time.monotonic_ns()
    monkeypatch.setattr(time, "monotonic_ns", lambda: tick)
    store.enqueue([job(name) for name in "abc"])
    assert [ids(worker.claim(1)) for _ in range(4)] == [["a"], ["b"], ["c"], []]


def test_an_interrupted_call_leaves_no_reply_for_the_next(store, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    store.enqueue([job("a"), job("b")])
    store.get(["a"])
    store.get(["a"])  # The script is loaded, and the server has been checked since.
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(redis.Connection, "read_response", interrupt)
        store.get(["a"])
    assert ids(store.get(["b"])) == ["b"]


@pytest.mark.parametrize("field", ["name", "queue"])
def test_a_claim_visits_only_the_names_or_queues_that_it_takes_from(start, reach, field):
    store = reach(start().url)
    jobs = [job(f"j{n}", **{field: f"x{n % 500:03}"}) for n in range(1000)]
    worker = Worker(store, names={new.name for new in jobs})
    store.enqueue(jobs)
    worker.claim(4)
    store.native.config_resetstat()
    assert len(worker.claim(4)) == 4
    assert sum(command["calls"] for command in store.native.info("commandstats").values()) < 100


def test_a_long_list_of_names_is_kept_until_it_changes_or_its_worker_goes(store, connect):
    many = {f"name{n}" for n in range(300)}
    worker = Worker(store, names={*many, "a"})
    store.enqueue([job(f"{name}{n}", name=name) for name in "ab" for n in range(4)])
    assert [ids(worker.claim(1)) for _ in range(2)] == [["a0"], ["a1"]]
    worker.scope = worker.scope._replace(names=frozenset({*many, "b"}))
    assert [ids(worker.claim(1)) for _ in range(2)] == [["b0"], ["b1"]]

    connect().retire(worker.id, crashed=False)
    assert store.native.keys(f"{store._server.prefix}*names*") == []
    store.heartbeat(worker.id, "{}", DAY)
    assert ids(worker.claim(10)) == ["b0", "b1", "b2", "b3"]


def test_wakeups_resume_after_their_connection_goes_silent(impatient, redis_server, serve, reach):
    proxy, heard = Proxy(redis_server.port), threading.Event()
    store = reach(serve(proxy))
    stop = store.listen(heard.set)
    eventually(lambda: hears(store, heard))
    proxy.silent, proxy.doomed = True, b"pong"
    eventually(lambda: proxy.doomed is None)
    eventually(lambda: hears(store, heard))
    stop()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(store, worker):
    connection = store.native.client_id()
    if not (child := os.fork()):
        try:
            store.close()
            store.enqueue([job("a" if store.native.client_id() != connection else "shared")])
            store.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert ids(worker.claim()) == ["a"]
    assert store.native.client_id() == connection


def test_a_field_added_to_the_rows_is_kept_for_a_job_outside_any_run(store):
    rows = dict(sources("treadle.stores.redis", "library"))["rows"]
    widened = rows.replace("\n}\n", "\n  'added',\n}\n", 1).removesuffix("return rows\n")
    assert store.native.eval(widened + """
        local job = {
          state = '', phase = '', kind = '', queue = '', name = '', priority = 0, token = 0,
          attempts = 0, seq = 1, enqueued_at = 0, run_at = 0, added = 7,
        }
        return rows.unpack('id', rows.pack(job)).added
    """, 0) == 7  # fmt: skip
