"""Treadle calls, Node runs."""

import subprocess
import sys

import pytest
from pydantic import BaseModel, Field

from tests.support.redis import RedisServer
from tests.support.waiting import eventually
from treadle import (
    App,
    Concurrency,
    InvalidArguments,
    JobCancelled,
    JobFailed,
    JobTimeout,
    Retry,
    StepFailed,
    each,
)
from treadle.admin.copying import copy_store
from treadle.contrib.bullmq import BullMQ, RemoteError

pytestmark = pytest.mark.stores("sqlite")
on_every_store = pytest.mark.stores("sqlite", "postgres", "redis")

RESIZE = "work('media', async (job) => ({thumbKey: 'small/' + job.data.imageKey}), more)"
HELD_UP = """
    const opened = gate();
    kept.started = [];
    work('media', async (job) => {
      kept.started.push(job.data.imageKey);
      await opened;
      return {thumbKey: job.data.imageKey};
    })"""


class Thumb(BaseModel):
    key: str = Field(alias="thumbKey")


def declare(queue, **options):
    @queue.remote("resize", **options)
    def resize(image_key: str, max_width: int = 200) -> Thumb:
        raise NotImplementedError

    return resize


@pytest.fixture
def resize(media):
    return declare(media)


def assert_nothing_is_left(node):
    eventually(lambda: not node.mailbox_keys())
    assert not node.redis.keys(f"{node.prefix}:media:treadle-*")


@on_every_store
def test_a_call_waits_in_bullmq_until_node_answers(app, node, resize):
    handle = resize.enqueue("a.png")
    with app.worker(concurrency=1) as worker:
        eventually(lambda: "no Node worker has started it" in handle.why())
        [job] = node.waiting()
        assert (job["name"], job["data"]) == ("resize", {"imageKey": "a.png", "maxWidth": 200})
        eventually(lambda: job["id"] in handle.why())
        assert app.job(name="other")(lambda: 1).enqueue().result(30) == 1  # The slot is free.
        worker.wait_idle(30)
    assert "no live worker" in handle.why().lower()

    node(RESIZE, more={})
    eventually(lambda: not node.waiting())
    with app.worker():
        assert handle.result(30) == Thumb(thumbKey="small/a.png")
        assert_nothing_is_left(node)
    assert [attempt.outcome for attempt in handle.status().history] == ["succeeded"]


def test_a_call_gets_its_reply_after_its_store_is_copied(app, node, resize, tmp_path):
    job_id = resize.enqueue("a.png").id
    with app.worker():
        eventually(node.waiting)
    with App(f"sqlite:///{tmp_path}/moved.db") as moved:
        copy_store(app.store, moved.store)
        resize = declare(BullMQ(moved, node.url, prefix=node.prefix).queue("media"))
        with moved.worker():
            node(HELD_UP)
            node("kept.open()")
            assert resize.get(job_id).result(30).key == "a.png"
            assert_nothing_is_left(node)
    assert node("return kept.started") == ["a.png"]


@on_every_store
def test_it_is_a_step_and_an_item(app, node, resize):
    @app.workflow
    def album(keys: list[str]) -> tuple[list[Thumb], Thumb]:
        thumbs = each(resize, keys, max_width=50)
        return thumbs, resize.step(thumbs[0].key)

    with app.worker():
        handle = album.enqueue(["a", "b"])
        eventually(lambda: "in the BullMQ queue 'media'" in handle.why())
        assert {job["data"]["maxWidth"] for job in node.waiting()} == {50}
        node(RESIZE, more={"removeOnComplete": {"count": 0}})  # Its own results are gone at once.
        thumbs, cover = handle.result(30)
        assert [x.key for x in (*thumbs, cover)] == ["small/a", "small/b", "small/small/a"]
        assert_nothing_is_left(node)


def test_run_calls_node_and_leaves_nothing(app, node, resize):
    node(RESIZE, more={})
    assert resize.run("a").key == "small/a"
    assert not node.mailbox_keys()


@on_every_store
def test_it_keeps_its_limit_while_it_waits(app, node, media):
    resize = declare(media, concurrency=Concurrency(1, by="max_width"))
    with app.worker():
        first, second, other = (resize.enqueue(*x) for x in [("a", 1), ("b", 1), ("c", 2)])
        eventually(lambda: len(node.waiting()) == 2)
    with app.worker():
        assert f"held by {first.id}" in second.why()
        assert {job["data"]["imageKey"] for job in node.waiting()} == {"a", "c"}
        node(RESIZE, more={})
        assert [x.result(30).key[-1] for x in (first, second, other)] == ["a", "b", "c"]


@on_every_store
def test_each_retry_and_redrive_is_a_new_bullmq_job(app, node, media):
    resize = declare(media, retry=Retry(attempts=2, delay=0, on=RemoteError))
    node("""
        kept.ids = [];
        work('media', async (job) => {
          if (kept.ids.push(job.id) <= 2) throw new Error('not an image');
          return {thumbKey: 'ok'};
        })""")
    with app.worker():
        handle = resize.enqueue("a")
        with pytest.raises(JobFailed, match="RemoteError: not an image") as failure:
            handle.result(30)
        assert "Error: not an image\n    at " in failure.value.error.traceback
        handle.redrive()
        assert handle.result(30).key == "ok"
        assert_nothing_is_left(node)
    assert len(set(node("return kept.ids"))) == 3


@pytest.mark.parametrize(
    ("message", "attempts"), [("not an image", 1), ("job stalled more than allowable limit", 2)]
)
def test_an_unrecoverable_error_is_final_unless_node_workers_died(
    app, node, media, message, attempts
):
    resize = declare(media, retry=Retry(attempts=2, delay=0))
    node("work('media', async () => { throw new UnrecoverableError(text) })", text=message)
    with app.worker():
        handle = resize.enqueue("a")
        with pytest.raises(JobFailed, match=f"RemoteError: {message}"):
            handle.result(30)
    assert handle.status().attempts == attempts


def test_a_thrown_string_is_explained(app, node, resize):
    node("work('media', async () => { throw 'not an image' })")
    with app.worker(), pytest.raises(JobFailed, match="RemoteError: Node gave no reason"):
        resize.enqueue("a").result(30)


def test_a_reply_that_does_not_fit_fails_the_job_for_good(app, node, media):
    resize = declare(media, retry=3)
    node("work('media', async () => ({thumbKey: 7}))")
    with app.worker():
        handle = resize.enqueue("a")
        with pytest.raises(JobFailed, match=r"InvalidResult.*Node's result\.thumbKey: .* not 7"):
            handle.result(30)
    assert handle.status().attempts == 1


def test_a_number_that_node_would_round_is_refused(app, node, resize):
    with pytest.raises(InvalidArguments, match=r"max_width: Node would round .* as a string"):
        resize.enqueue("a", 2**53 + 1)

    @app.workflow
    def wide() -> Thumb:
        return resize.step("a", 2**60)

    with pytest.raises(JobFailed, match="Node would round"):
        wide.run()
    assert not node.waiting()


@on_every_store
def test_a_timeout_takes_the_job_out_of_bullmq(app, node, media):
    resize = declare(media, timeout=0.2)
    with app.worker():
        with pytest.raises(JobTimeout, match=r"no reply came within the timeout of 0\.2 s"):
            resize.enqueue("a").result(30)
        assert_nothing_is_left(node)


@on_every_store
def test_a_cancel_removes_the_job_unless_it_has_started(app, node, resize):
    node(HELD_UP)
    with app.worker():
        started = resize.enqueue("a")
        eventually(lambda: "started by a Node worker" in started.why())
        waiting = resize.enqueue("b")
        eventually(node.waiting)
        assert started.cancel() and waiting.cancel()
        assert waiting.status().state == "cancelled"
        eventually(lambda: not node.waiting())
        assert node("return queue('media').getActiveCount()") == 1
        node("kept.open()")
        assert_nothing_is_left(node)
    assert node("return kept.started") == ["a"]
    assert started.status().state == "cancelled"


def test_the_next_worker_clears_up_after_a_cancel_a_deletion_and_a_redrive(app, node, resize):
    handles = [resize.enqueue(key) for key in "abc"]
    with app.worker():
        eventually(lambda: len(node.waiting()) == 3)
    for handle in handles:
        handle.cancel()
    app.store.delete([handles[1].id])
    handles[2].redrive()
    old = {job["id"] for job in node.waiting()}
    with app.worker():
        eventually(lambda: (ids := {x["id"] for x in node.waiting()}) and not ids & old)
        assert [job["data"]["imageKey"] for job in node.waiting()] == ["c"]


@on_every_store
def test_a_cancelled_run_undoes_a_step_that_node_had_started(app, node, resize):
    undone = []

    @app.job
    def delete(result: Thumb) -> None:
        undone.append(result.key)

    @app.workflow
    def album() -> None:
        each(resize.using(undo=delete), ["a", "b"])

    node(HELD_UP)
    with app.worker():
        handle = album.enqueue()
        eventually(lambda: node("return kept.started.length") and node.waiting())
        handle.cancel()
        eventually(lambda: not node.waiting())
        assert not handle.status().state.finished
        node("kept.open()")
        with pytest.raises(JobCancelled):
            handle.result(30)
        assert_nothing_is_left(node)
    assert len(undone) == 1 and undone == node("return kept.started")


@pytest.mark.parametrize("removal", ["drain()", "obliterate()", "clean(0, 0, 'wait')"])
def test_a_job_that_is_removed_in_node_fails(app, node, resize, removal):
    @app.workflow
    def one() -> Thumb:
        return resize.step("a")

    with app.worker():
        handle = one.enqueue()
        eventually(node.waiting)
        eventually(lambda: node(f"await queue('media').{removal}") or not node.waiting())
        with pytest.raises(StepFailed, match="was removed before it had ended"):
            handle.result(30)
        assert_nothing_is_left(node)


def test_nodes_progress_and_logs_reach_the_status(app, node, resize):
    node("""
        const opened = gate();
        work('media', async (job) => {
          await job.log('reading');
          await job.updateProgress(40);
          await opened;
          await job.log('writing');
          return {thumbKey: 'a'};
        })""")
    with app.worker():
        handle = resize.enqueue("a")
        progress = eventually(lambda: handle.status().progress)
        assert (progress.completed, progress.total) == (40, 100)
        node("kept.open()")
        handle.result(30)
    assert handle.status().logs == ["reading", "writing"]


def test_a_call_to_a_paused_queue_runs_on_resume_and_low_priority_last(app, node, resize):
    node("await queue('media').pause()")
    with app.worker():
        low = resize.using(priority="low").enqueue("low")
        eventually(node.waiting)
        normal = resize.enqueue("normal")
        eventually(lambda: len(node.waiting()) == 2)
        node(f"{HELD_UP}; kept.open(); await queue('media').resume()")
        assert (low.result(30).key, normal.result(30).key) == ("low", "normal")
    assert node("return kept.started") == ["normal", "low"]


def test_bullmq_5_is_refused(app, node, media):
    node("""
        const old = new (require('bullmq5').Queue)('media', options());
        await old.pause();
        await old.close()""")
    with pytest.raises(JobFailed, match=r"last opened by BullMQ 5\..*npm install bullmq@6"):
        declare(media, retry=3).run("a")
    assert not node.mailbox_keys()


def test_the_mailboxes_of_a_run_that_was_killed_are_swept(app, node, resize):
    script = (
        "import sys, treadle, treadle.contrib.bullmq as bridge\n"
        "queue = bridge.BullMQ(treadle.App('memory://'), *sys.argv[1:]).queue('media')\n"
        "queue.remote('resize')(lambda: None).run()"
    )
    leases = f"{node.prefix}:treadle-private"
    with subprocess.Popen([sys.executable, "-c", script, node.url, node.prefix]) as process:
        try:
            eventually(lambda: node.waiting() and node.redis.exists(leases), 100)
        finally:
            process.kill()
    node.redis.zunionstore(leases, {leases: 0})  # Its lease runs out.
    with app.worker():
        assert_nothing_is_left(node)


def test_another_app_leaves_this_ones_mailboxes_alone(app, node, resize):
    with App("memory://") as other:
        theirs = declare(BullMQ(other, node.url, node.prefix).queue("media"))
        with app.worker():
            handle = resize.enqueue("a")
            eventually(node.waiting)
        with other.worker():
            node(RESIZE, more={})
            theirs.enqueue("b").result(30)
    with app.worker():
        assert handle.result(30).key == "small/a"
    assert node.redis.get(f"{node.prefix}:media:id") == "2"


def test_an_outage_spends_no_attempt_and_a_lost_call_is_sent_again(app, node):
    with RedisServer(appendonly="no") as server:
        node.connect(server.url)
        resize = declare(BullMQ(app, server.url, node.prefix).queue("media"))
        with app.worker():
            lost = resize.enqueue("a")
            eventually(lambda: "no Node worker" in lost.why())
            server.kill()  # The restart loses the scripts too.
            late = resize.enqueue("b")
            eventually(lambda: f"cannot reach BullMQ at {server.url}" in late.why())
            server.start()
            app.store.wake([lost.id])  # As its own recheck would, in a few seconds.
            node(RESIZE, more={})
            assert [x.result(60).key for x in (lost, late)] == ["small/a", "small/b"]
        assert lost.status().attempts == late.status().attempts == 1
        node("await reset(url, 'none')", url=server.url)
