"""A real project, driven through its manage.py. Its own tests are in django_project/shop."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

HERE = Path(__file__).parent
MANAGE = [sys.executable, str(HERE / "django_project" / "manage.py")]
IMPORTS = "import json; from shop.tasks import *"


class Project:
    def __init__(self, folder, **settings):
        self.environment = {
            **os.environ,
            **{f"SHOP_{name.upper()}": json.dumps(value) for name, value in settings.items()},
            "SHOP_FOLDER": str(folder),
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(HERE.parent.parent), os.environ.get("PYTHONPATH")])
            ),
        }

    def manage(self, *arguments, status=0):
        done = subprocess.run(
            [*MANAGE, *arguments], env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done

    def evaluate(self, expression):
        code = f"{IMPORTS}; print(json.dumps({expression}))"
        return json.loads(self.manage("shell", "-v0", "-c", code).stdout)


@pytest.fixture
def project(kind, url, namespace, tmp_path):
    """With SQLite and PostgreSQL it is told nothing of a store, and finds its own."""
    if kind != "postgres":
        options = {"URL": url, "NAMESPACE": namespace} if kind == "redis" else {}
        return Project(tmp_path, options=options)
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {namespace}")
    parts = urlsplit(url)
    database = {
        "ENGINE": "django.db.backends.postgresql", "NAME": namespace, "USER": parts.username,
        "PASSWORD": parts.password, "HOST": parts.hostname, "PORT": parts.port,
        "OPTIONS": {"sslmode": "disable", "server_side_binding": False},
    }  # fmt: skip
    return Project(tmp_path, database=database)


def test_the_projects_own_tests_pass(project, kind):
    chosen = "shop" if kind == "sqlite" else "shop.tests.OnTheProjectsStore"
    report = project.manage("test", chosen, "--noinput").stderr
    assert "Ran 0 tests" not in report
    assert ("skipped" in report) == (kind != "postgres")
    assert project.evaluate("len(app.jobs.list().items)") == 0, "tests' jobs reached the real store"


@pytest.mark.stores("sqlite", "postgres")
def test_the_worker_command_runs_tasks_with_timeouts_in_children(project, kind, tmp_path):
    project.manage("migrate", "--run-syncdb")
    written, hung = project.evaluate("[write_in_child.enqueue('hi').id, hang.enqueue().id]")
    log = project.manage("treadle_worker", "--burst", "--log-format", "json").stderr
    pid, state, notes, echoed = project.evaluate(
        f"[write_in_child.get_result({written!r}).return_value, hang.get_result({hung!r}).status, "
        "sorted(order.note for order in Order.objects.all()), "
        "[job.result[0] for job in app.jobs.list(name='shop.tasks.echo')]]"
    )
    assert "started on" in log
    assert f"-{pid}-" not in log, "a worker's id holds its own pid"
    assert (state, notes) == ("FAILED", ["hang ended with JobTimeout", "hi"])
    assert echoed == ["from a child"]
    assert (tmp_path / "treadle.db").exists() == (kind == "sqlite")


def test_the_worker_command_stops_cleanly_on_a_signal(tmp_path):
    with subprocess.Popen(
        [*MANAGE, "treadle_worker"],
        env=Project(tmp_path).environment,
        stderr=subprocess.PIPE,
        text=True,
    ) as worker:
        started = any("started on" in line for line in worker.stderr)
        worker.send_signal(signal.SIGTERM)
        assert started
        assert "stopped" in worker.stderr.read()
    assert worker.returncode == 0


@pytest.mark.stores("sqlite", "postgres")
def test_every_command_knows_the_projects_tasks_and_store(project, tmp_path):
    def treadle(*arguments, **options):
        return project.manage("treadle", *arguments, **options)

    project.manage("migrate", "--run-syncdb")
    job = treadle("enqueue", "write_in_child", "--note", "hi", "--settings=settings").stdout.strip()
    treadle("worker", "--burst", "--processes", "1", "--backend", "default")
    assert json.loads(treadle("jobs", "show", job, "--json").stdout)["state"] == "succeeded"
    assert treadle("run", "shop.tasks:write", "--note", "there").stdout == "there\n"


def test_the_command_has_help_refuses_clearly_and_goes_by_the_settings(tmp_path):
    project = Project(tmp_path, options={"NAMESPACE": "shop"})
    project.environment["TREADLE_NAMESPACE"] = "other"
    usage = project.manage("help", "treadle").stdout
    assert "manage.py treadle" in usage and "schedules" in usage and "--backend" in usage
    refusal = project.manage("treadle", "--backend", "nope", "jobs", "list", status=2).stderr
    assert "no entry 'nope'. Known: default" in refusal and "Traceback" not in refusal
    project.manage("treadle", "enqueue", "shop.tasks.write", "--note", "hi")
    call = "__import__('django').core.management.call_command"
    counting = f"{call}('treadle', 'jobs', 'count', stdout=(out := __import__('io').StringIO()))"
    assert project.evaluate(f"[{counting}, out.getvalue(), app.jobs.count()]") == [None, "1\n", 1]


def test_options_before_a_task_are_the_commands_and_after_two_dashes_the_tasks(tmp_path):
    own = ["--json", "--args", "{}", "--backend", "default"]
    flags = ["--backend", "b", "--", "--settings", "s", "--pythonpath=p", "--skip-checks", "c"]
    done = Project(tmp_path).manage("treadle", "run", *own, "configure", *flags)
    assert json.loads(done.stdout) == ["b", "s", "p", "c"]


def test_the_dashboard_is_for_staff_under_wsgi_and_asgi(tmp_path):
    done = Project(tmp_path).manage("test", "staff_site.tests", "--settings=staff_site.settings")
    assert "Ran 0 tests" not in done.stderr


def test_a_misspelt_option_is_named(tmp_path):
    project = Project(tmp_path, options={"url": "memory://"})
    assert "has no option 'url'" in project.manage("shell", "-c", IMPORTS, status=1).stderr


def test_a_bad_flag_is_refused_without_a_traceback(tmp_path):
    refusal = Project(tmp_path).manage("treadle_worker", "--grace", "soon", status=2).stderr
    assert refusal.startswith("CommandError: --grace 'soon' is not a duration")
