"""Each recipe's files are saved and its commands run, and then what its prose says is checked."""

import gzip
import json
import os
import re
import runpy
import shutil
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.binaries import find_binary
from tests.support.manual import Recipe
from tests.support.processes import ROOT
from tests.support.waiting import eventually
from treadle import App, JobNotFound, current
from treadle.testing import Harness


@contextmanager
def served(answer):
    """A server on loopback. `answer` takes the request, and gives a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self)
            self.send_response(status)

            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_every_recipe_has_a_test():
    for page in ROOT.glob("docs/recipes/*.md"):
        assert f"test_{page.stem.replace('-', '_')}" in globals()


def test_application(tmp_path):
    Recipe("application", tmp_path).follow()
    with App(f"sqlite:///{tmp_path}/shop.db") as app:
        [mail] = app.jobs.list(name="shop.mail.send")
        assert (mail.queue, mail.state) == ("mail", "succeeded")


def test_approval(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    Recipe("approval", tmp_path).follow()
    with App(f"sqlite:///{tmp_path}/orders.db") as app:
        [run] = app.jobs.list(steps=False)
        assert (run.state, run.error.message) == ("failed", "declined")
        assert run.steps["undo:charge"].finished_at <= run.steps["undo:reserve"].started_at


def test_rate_limits(tmp_path, monkeypatch):
    answers = iter([(200, b"{}"), (429, b""), (503, b""), (404, b""), (200, b'{"name": "Ada"}')])
    with served(lambda request: next(answers)) as address:
        monkeypatch.setenv("CRM_URL", f"http://{address}")
        monkeypatch.setenv("no_proxy", "*")
        Recipe("rate-limits", tmp_path).follow()
        crm = runpy.run_path(str(tmp_path / "crm.py"), run_name="crm")
        with Harness(crm["app"]) as harness:
            handles = []
            for tenant in ("busy", "busy", "down", "unknown"):
                handles.append(crm["fetch_contact"].enqueue(tenant, 7))
                harness.run_until_idle()
            states = [handle.status().state for handle in handles]
            assert states == ["scheduled", "queued", "scheduled", "failed"]
            harness.advance(30)
            assert handles[1].status().state == "queued"
            assert handles[2].result() == {"name": "Ada"}


def test_agent(tmp_path):
    Recipe("agent", tmp_path).follow()


def test_pipeline(tmp_path):
    recipe = Recipe("pipeline", tmp_path)
    printed = recipe.follow()
    # At two in the morning the first worker has a tick of its own, so count from the backfill.
    assert printed.split("Enqueued")[-1].count("loading the model") == 1
    assert json.loads((tmp_path / "scores-2024-03-01.json").read_text()) == [22] * 10 + [23] * 90


def test_logging(tmp_path):
    events = []

    def sentry(request):
        envelope = gzip.decompress(request.rfile.read(int(request.headers["Content-Length"])))
        events.extend(x for x in map(json.loads, envelope.splitlines()) if "exception" in x)
        return 200, b"{}"

    with served(sentry) as address:
        recipe = Recipe("logging", tmp_path, SENTRY_DSN=f"http://key@{address}/1")
        # At exit Sentry waits only two seconds for its reports, which a busy machine may overrun.
        patience = "import atexit; atexit.register(sentry_sdk.flush, 120)"
        recipe.save("billing.py", recipe.blocks("python")[0] + patience)
        printed = recipe.follow()
    [event] = events
    assert event["exception"]["values"][-1]["value"] == "the bank is down"
    assert event["tags"]["tenant"] == "acme"
    assert event["extra"]["job_id"] in printed.splitlines()


JOBS_THAT_OUTLAST_A_SIGTERM = """
import time
from treadle import App, current

app = App()

@app.job(name="polite")
def polite() -> None:
    current().emit("started")
    while not current().stopping:
        time.sleep(0.01)
"""


def test_containers(tmp_path):
    recipe = Recipe("containers", tmp_path, TREADLE_URL=f"sqlite:///{tmp_path}/shop.db")
    recipe.save("shop/jobs.py", JOBS_THAT_OUTLAST_A_SIGTERM)
    [dockerfile], [compose] = recipe.blocks("dockerfile"), recipe.blocks("yaml")
    probe, command = map(json.loads, re.findall(r"CMD (\[.*\])", dockerfile))
    grace = int(command[command.index("--grace") + 1])
    assert int(re.search(r"stop_grace_period: (\d+)s", compose)[1]) > grace
    container = {"cwd": tmp_path, "env": recipe.environment}

    with App(recipe.environment["TREADLE_URL"]) as app:
        handle = app.job(lambda: None, name="polite").enqueue()
        with subprocess.Popen(command, **container) as main:
            try:
                assert next(handle.stream(timeout=120)).value == "started"
                eventually(lambda: len(app.workers()) == 2, timeout=120)
                assert subprocess.run([*probe, "--within", "120"], **container).returncode == 0
            finally:
                main.terminate()
        assert main.returncode == 0
        assert handle.status().state == "succeeded"
        assert subprocess.run(probe, **container).returncode == 1


TOOLS = {
    "SQLite": ("sqlite3", "sqlite"),
    "PostgreSQL": ("pg_dump", "postgresql"),
    "Redis": ("redis-cli", "redis-server"),
}


@pytest.fixture
def own_store(kind, request, tmp_path, namespace):
    """The recipe's section, its environment, and the server that must stop for the restore."""
    if kind == "sqlite":
        yield "SQLite", {"TREADLE_URL": f"sqlite:///{tmp_path}/treadle.db"}, None
    elif kind == "postgres":
        server = request.getfixturevalue("postgres_server")
        server.run(f"CREATE DATABASE {namespace}")
        yield "PostgreSQL", {"TREADLE_URL": f"{server.url.rpartition('/')[0]}/{namespace}"}, None
    else:
        from tests.support.redis import RedisServer

        with RedisServer(repl_diskless_sync_delay=0) as server:
            yield "Redis", {"TREADLE_URL": server.url, "REDIS_DIR": str(server.folder)}, server


def test_backup(own_store, tmp_path):
    section, environment, server_to_stop = own_store
    recipe = Recipe("backup", tmp_path, **environment)
    recipe.environment["PATH"] += os.pathsep + str(Path(find_binary(*TOOLS[section])).parent)
    back_up, restore = recipe.blocks("console", section)
    ran, halfway, backed_up = Counter(), threading.Event(), threading.Event()

    @contextmanager
    def started():
        with App(environment["TREADLE_URL"]) as app:

            @app.job
            def add_one(n: int) -> int:
                ran[n, current().id] += 1
                if n == 1:
                    halfway.set()
                    assert backed_up.wait(120)
                return n + 1

            @app.workflow
            def count() -> int:
                return add_one.step(add_one.step(add_one.step(0)))

            with app.worker(lease=2):
                yield count

    with started() as count:
        run = count.enqueue()
        assert halfway.wait(120)
        try:
            recipe.follow(back_up)
        finally:
            backed_up.set()
        assert run.result(120) == 3
        later = count.using(delay=3600).enqueue()

    if server_to_stop:
        server_to_stop.stop()
    recipe.follow(restore)
    if server_to_stop:
        server_to_stop.start()

    before = ran.copy()
    with started() as count:
        assert count.get(run.id).result(120) == 3
        with pytest.raises(JobNotFound):
            count.get(later.id).status()
    assert {n for n, _ in ran - before} == {1, 2}
    assert ran.keys() == before.keys()  # The steps that ran again had the same ids.
