"""What an editor shows: public names have docstrings, and internals stay out of completion."""

import ast
import inspect
import textwrap
from importlib import import_module

import pytest

import treadle

MODULES = (
    "treadle",
    "treadle.contrib.bullmq",
    "treadle.contrib.otel",
    "treadle.contrib.prometheus",
    "treadle.cron",
    "treadle.dashboard",
    "treadle.testing",
)
REACHED = {
    "treadle.admin.feed": "Feed",
    "treadle.admin.jobs": "Jobs",
    "treadle.client.status": "Attempt Steps",
    "treadle.client.why": "Why",
    "treadle.cron.schedules": "Schedules",
    "treadle.runtime.blocks": "Limit Span",
    "treadle.runtime.job_log": "Log LogLine",
    "treadle.workflows.graph": "Edge Node",
}
"""Classes that users get from the public ones without importing them."""


def public():
    for module in map(import_module, MODULES):
        yield from (getattr(module, name) for name in module.__all__)
    for module, names in REACHED.items():
        yield from (getattr(import_module(module), name) for name in names.split())


def undocumented(thing):
    """Read from the source, as a dataclass makes up a docstring and a subclass inherits one."""
    [node] = ast.parse(textwrap.dedent(inspect.getsource(thing))).body
    if inspect.isfunction(thing):
        return [] if ast.get_docstring(node) else [thing.__name__]
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef)
    # Of a method's overloads, the implementation comes last.
    methods = {part.name: part for part in node.body if isinstance(part, definitions)}
    parts = [node, *(method for name, method in methods.items() if not name.startswith("_"))]
    return [part.name for part in parts if not ast.get_docstring(part)]


@pytest.mark.parametrize(
    "thing", [x for x in public() if not inspect.ismodule(x)], ids=lambda thing: thing.__name__
)
def test_public_names_have_docstrings(thing):
    assert undocumented(thing) == []


def test_completion_offers_only_the_interface(memory_app):
    @memory_app.job
    def job() -> None: ...

    def offered(thing):
        return " ".join(name for name in dir(thing) if not name.startswith("_"))

    assert offered(memory_app) == (
        "aenqueue_many aevents around batch close connect cron drain enqueue_many events job jobs "
        "lifespan limits on queue queues schedule schedules signal stamp store subscribe "
        "triggers worker workers workflow"
    )
    assert offered(job) == (
        "aenqueue aexecute arun bind enqueue execute get input_model input_schema name run step "
        "using"
    )
    assert offered(job.bind()) == ""
    assert offered(job.enqueue()) == (
        "acancel aredrive areschedule aresult astatus astream cancel created id redrive "
        "reschedule result status stream why"
    )
    assert offered(treadle.current()) == (
        "acheckpoint arestore attempt cancelled checkpoint emit execution id limit log metadata "
        "name progress queue restore run_id scheduled_for span stopping"
    )
