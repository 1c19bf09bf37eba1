import contextlib
import json
import re
import subprocess

import pytest

from tests.support.chores import marks
from tests.support.processes import ON_WINDOWS
from tests.support.terminal import Terminal
from tests.support.waiting import eventually

pytestmark = pytest.mark.stores("sqlite")
SHOP = "tests.cli.shop"


def test_parameters_are_read_as_people_type_them(treadle):
    ran = treadle(
        "run", f"{SHOP}:describe", "--sku", "007", "--Unit-Count= -3", "--size", "Large", "--day",
        " 2027-01-02", "--gift", "--tags", "a", "--tags", "1", "--address", '{"city": "Oslo"}',
        "--args", '{"url": "x"}', "--json",
    )  # fmt: skip
    assert ran.json() == [
        "007",
        "-3",
        "LARGE",
        "2027-01-02",
        "True",
        "('a', '1')",
        "city='Oslo'",
        "x",
    ]
    assert "noise" in ran.err


@pytest.mark.stores("sqlite", "postgres", "redis")
def test_run_works_on_its_own_job_alone(treadle, app):
    other = treadle("enqueue", f"{SHOP}:price", "--n", 1).out.strip()
    ran = treadle("run", f"{SHOP}:basket", "--items", "[1, 2]")
    assert ran.out == "15\n"
    assert "price: succeeded 2/2" in ran.err
    assert app.jobs.get(other).status().state == "queued"
    treadle("worker", SHOP, "--burst", "--log-format", "TEXT")
    assert app.jobs.get(other).result(0) == 10


EDITED = """
from treadle import App, Debounce, each

app = App()

@app.job(debounce=Debounce(0.01))
def version(n: int = 0) -> str:
    return {!r}

@app.workflow
def versions() -> list[str]:
    return each(version, list(range(100)))
"""


@pytest.mark.stores("sqlite", "postgres", "redis")
def test_run_uses_its_own_code_while_an_older_worker_runs(app, processes, tmp_path):
    def printed(name):
        process = processes.treadle("run", f"{script}:{name}", "--json", stdout=subprocess.PIPE)
        return json.loads(process.communicate(timeout=60)[0])

    script = tmp_path / "edited.py"
    script.write_text(EDITED.format("old"))
    processes.worker(target=script, lease=20)
    eventually(app.workers, 60)
    script.write_text(EDITED.format("edited"))
    assert printed("versions") == ["edited"] * 100
    assert printed("version") == "edited"


def test_a_failed_run_exits_one_and_says_how_to_go_on(treadle):
    ran = treadle("run", f"{SHOP}:basket", "--items", 1, "--items", 0, status=1)
    assert ran.out == ""
    assert re.search(r"step price\[1\] failed: ZeroDivisionError(.|\n)*jobs redrive", ran.err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([f"{SHOP}:prise"], "Did you mean 'price'"),
        ([SHOP], "say which job"),
        (["tests.cli.shopp:price"], "Did you mean 'tests.cli.shop'"),
        (["tests/cli/shopp.py:price"], "Did you mean 'tests/cli/shop.py'"),
        ([f"{SHOP}:price"], "needs a value for n"),
        ([f"{SHOP}:price", "5"], "--n VALUE"),
        ([f"{SHOP}:price", "--n"], "needs a value after it"),
        ([f"{SHOP}:price", "--n", "five"], "argument n: .*'five'"),
        ([f"{SHOP}:basket", "--items", '[1, "x"]'], r"argument items\[1\]"),
        ([f"{SHOP}:describe", "--sku", "a", "--syze", "s"], "Did you mean 'size'"),
        (
            [f"{SHOP}:describe", "--sku", "a", "--address", '{"city": "x", "zip": 1}'],
            "no such field",
        ),
        ([f"{SHOP}:price", "--args", "{n: 1}"], "not JSON"),
    ],
)
def test_a_mistake_exits_two_and_stores_nothing(treadle, tmp_path, arguments, message):
    assert re.search(message, treadle("enqueue", *arguments, status=2).err)
    assert not (tmp_path / "treadle.db").exists()


def test_a_broken_target_or_store_is_named_without_a_traceback(treadle, tmp_path):
    (tmp_path / "broken_target.py").write_text("x = 1\nimport not_installed\n")
    error = treadle("worker", tmp_path / "broken_target.py", status=2).err
    assert "broken_target.py:2: ModuleNotFoundError" in error
    (tmp_path / "treadle.db").write_text("my notes, which are not a database")
    assert "not a Treadle database" in treadle("worker", SHOP, status=2).err
    assert "not a store URL" in treadle("worker", SHOP, "--url", "x", status=2, store=False).err
    assert "not a duration" in treadle("worker", SHOP, "--lease", "soon", status=2).err


def test_graph(treadle):
    def drawn(*options):
        return treadle("graph", f"{SHOP}:basket", "--items", 1, *options, store=False).out

    assert drawn().split("\n")[1:3] == ["└── each price", "    └── total"]
    assert "n0 --> n1" in drawn("--format", "Mermaid")
    assert "n0 -> n1" in drawn("--format", "dot")


def test_run_draws_a_progress_bar_on_a_terminal(processes, url):
    command = ("run", "tests/cli/shop.py:basket", "--url", url, "--items", "[1, 2]")
    with contextlib.closing(Terminal(processes, *command)) as terminal:
        assert (terminal.process.stdout.read(), terminal.process.wait(30)) == ("15\n", 0)
        bar = "[━-]{24}" if ON_WINDOWS else "━"  # Rich takes Wine's console for an old one.
        assert re.search(f"price.*{bar}.*2/2", terminal.screen())


def test_an_interrupted_run_leaves_its_job_for_any_worker(chores, processes, tmp_path):
    process = processes.treadle("run", "tests.support.chores:hold", "--folder", tmp_path)
    eventually(lambda: marks(tmp_path / "started"), 60)
    process.terminate()
    eventually(lambda: chores.app.workers()[0].paused)
    process.terminate()
    assert process.wait(30) == 130
    assert [job.state for job in chores.app.jobs.list()] == ["queued"]


def test_numbers_and_times_keep_their_meaning(treadle):
    amount = '{"amount": 12345678901234567.89}'
    ran = treadle("run", f"{SHOP}:book", "--args", amount, "--at", "20270102", "--within", "90m")
    assert ran.out == "12345678901234567.89 2027-01-02 00:00:00 1:30:00\n"


def test_what_a_job_writes_stays_out_of_the_result(processes, url):
    command = ["run", "--url", url, f"{SHOP}:describe", "--sku", "a", "--json"]
    process = processes.treadle(*command, stdout=subprocess.PIPE)
    assert json.load(process.stdout)[0] == "a"
    assert "more noise" in process.log.read_text()


def test_a_worker_serves_and_names_queues_joined_by_commas(treadle, app):
    from tests.cli.shop import price

    job = app.job(lambda n: n, name=price.name)
    jobs = {queue: job.using(queue=queue).enqueue(1) for queue in ("mail", "sms", "a,b", "a")}
    log = treadle("worker", SHOP, "--burst", "--queue", "mail, sms", "--queue", "a,b").err
    assert [queue for queue, job in jobs.items() if job.status().state == "queued"] == ["a"]
    assert re.search(r"started on .*queues: a,b, mail, sms; jobs: .*shop\.price", log)


def test_a_worker_with_no_jobs_refuses_to_run(treadle, tmp_path):
    (tmp_path / "bare_app.py").write_text("import treadle\napp = treadle.App()\n")
    assert "has no jobs" in treadle("worker", tmp_path / "bare_app.py", "--burst", status=2).err
