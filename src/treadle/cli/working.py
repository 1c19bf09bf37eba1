"""`treadle worker`."""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Annotated

import typer
from typer import Argument, Option

from treadle import App, ResultTimeout, UsageError, Worker
from treadle.cli.options import Namespace, Url, listed
from treadle.cli.output import configure_logging
from treadle.cli.targets import load_app
from treadle.model.durations import duration
from treadle.support.text import checked_count
from treadle.worker.signals import on_stop_signals
from treadle.worker.supervisor import Supervisor


def worker(
    target: Annotated[str, Argument(metavar="TARGET[:app]", help="A module or a .py path.")],
    concurrency: Annotated[int, Option(help="Jobs at once, in each process.")] = 32,
    processes: Annotated[int | None, Option(help="Supervise this many workers.")] = None,
    queue: Annotated[
        list[str] | None, Option(help="Serve only these queues, as in mail,sms.")
    ] = None,
    lease: Annotated[str, Option(help="How long after it dies its jobs are rescued.")] = "20",
    grace: Annotated[str, Option(help="How long jobs may finish after a signal.")] = "30",
    max_children: Annotated[int | None, Option(help="Cap on its child processes.")] = None,
    burst: Annotated[bool, Option("--burst", help="Exit when idle.")] = False,
    log_level: Annotated[str, Option(help="debug, info, warning or error.")] = "info",
    log_format: Annotated[str, Option(help="auto, text or json.")] = "auto",
    url: Url = None,
    namespace: Namespace = None,
    supervised: Annotated[bool, Option("--supervised", hidden=True)] = False,
) -> None:
    """Run jobs until stopped. A first signal lets them finish; a second hands them back."""
    app = load_app(target, url, namespace)
    configure_logging(log_level, log_format)
    queues = queues_to_serve(app, queue)
    # Made even to be supervised, since making it checks the options.
    own = app.worker(
        concurrency, queues, duration(lease, "--lease"), duration(grace, "--grace"),
        max_children=max_children,
    )  # fmt: skip
    with app:
        if processes is None or supervised:
            if supervised:
                threading.Thread(target=_follow_supervisor, daemon=True).start()
            serve(own, burst=burst)
            return
        command = [sys.executable, "-m", "treadle", *sys.argv[1:], "--supervised"]
        supervisor = Supervisor(command, checked_count(processes, "--processes"), app.store, burst)
        with on_stop_signals(supervisor.shut_down):
            raise typer.Exit(supervisor.run())


def queues_to_serve(app: App, words: list[str] | None) -> list[str] | None:
    """The queues that `--queue` names. An app with no jobs is refused, as it could serve none."""
    if not app._registry.jobs:
        raise UsageError(
            "the app has no jobs, so this worker would run nothing; import the modules that define "
            "them in the module that the worker loads"
        )
    return listed(words, lambda: [queue.name for queue in app.queues()])


def serve(worker: Worker, *, burst: bool = False) -> None:
    """Run a worker from the main thread until a signal or, with `burst`, until it is idle."""
    with on_stop_signals(worker.shut_down) as stopping, worker:
        # A signal that the kernel gives to another thread does not end a wait on this one.
        while not (stopping.wait(0 if burst else 0.5) or worker.stopping):
            if burst:
                with suppress(ResultTimeout):
                    worker.wait_idle(0.25)
                    break


def _follow_supervisor() -> None:
    """Stop this worker when the supervisor dies, which closes the worker's standard input."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
