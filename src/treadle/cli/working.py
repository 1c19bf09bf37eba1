"""`treadle worker`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from treadle import App, ResultTimeout, UsageError, Worker
from treadle.cli.invocation import invocation
from treadle.cli.options import Namespace, Url, listed, use_store
from treadle.cli.output import configure_logging
from treadle.cli.targets import TARGET_HELP, folder_of, load_app
from treadle.model.durations import duration
from treadle.support.text import checked_count
from treadle.worker.memory import size_in_bytes
from treadle.worker.reloader import Reloader
from treadle.worker.signals import on_stop_signals
from treadle.worker.supervised import follow
from treadle.worker.supervisor import OUTGROWN, Supervisor


def worker(
    target: Annotated[str | None, Argument(metavar="TARGET[:app]", help=f"{TARGET_HELP}.")] = None,
    concurrency: Annotated[int, Option(help="Jobs at once, in each process.")] = 32,
    processes: Annotated[int | None, Option(help="Supervise this many workers.")] = None,
    queue: Annotated[
        list[str] | None, Option(help="Serve only these queues, as in mail,sms.")
    ] = None,
    lease: Annotated[str, Option(help="How long after it dies its jobs are rescued.")] = "20",
    grace: Annotated[str, Option(help="How long jobs may finish after a signal.")] = "30",
    max_children: Annotated[int | None, Option(help="Cap on its child processes.")] = None,
    max_memory: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="Replace a child process that has grown past this, as in 512MB. With "
            "--processes, a worker too.",
        ),
    ] = None,
    reload: Annotated[bool, Option("--reload", help="Restart when a Python file changes.")] = False,
    reload_dir: Annotated[
        list[Path] | None,
        Option(
            exists=True,
            file_okay=False,
            help="What --reload watches. Default: this folder and the target's.",
        ),
    ] = None,
    burst: Annotated[bool, Option("--burst", help="Exit when idle.")] = False,
    log_level: Annotated[str, Option(help="debug, info, warning or error.")] = "info",
    log_format: Annotated[str, Option(help="auto, text or json.")] = "auto",
    url: Url = None,
    namespace: Namespace = None,
    supervised: Annotated[int | None, Option(hidden=True)] = None,
    reloaded: Annotated[int | None, Option(hidden=True)] = None,
) -> None:
    """Run jobs until stopped. A first signal lets them finish; a second hands them back."""
    command = invocation.get()
    if not (target or command.project):
        raise UsageError("say whose jobs to run, as in: treadle worker myapp.tasks")
    lease_time, grace_time = duration(lease, "--lease"), duration(grace, "--grace")
    if max_memory is not None:
        size_in_bytes(max_memory, "--max-memory")  # So that a refusal names the flag.
    if handle := supervised or reloaded:
        follow(handle)
    elif reload or reload_dir:
        if burst:
            raise UsageError("--burst exits when idle and --reload waits for changes; keep one")
        configure_logging(log_level, log_format)
        reloader = Reloader(command.repeated("--reloaded"), reload_dir or _code_folders(target))
        with on_stop_signals(reloader.shut_down):
            reloader.run()
        return
    app = load_app(target)
    use_store(app._registry, url, namespace)
    configure_logging(log_level, log_format)
    # A supervisor does not run this worker, but making it checks the options before any starts.
    own = Worker(
        app._registry, app._declared, concurrency=concurrency, queues=queues_to_serve(app, queue),
        lease=lease_time, grace=grace_time, max_children=max_children, max_memory=max_memory,
        supervised=bool(supervised),
    )  # fmt: skip
    with app:
        if processes is None or supervised:
            serve(own, burst=burst)
            raise typer.Exit(OUTGROWN if own._outgrown else 0)
        count = checked_count(processes, "--processes")
        supervisor = Supervisor(command.repeated("--supervised"), count, app.store, burst)
        with on_stop_signals(supervisor.shut_down):
            raise typer.Exit(supervisor.run())


def _code_folders(target: str | None) -> list[Path]:
    here, own = Path.cwd(), folder_of(target)
    is_elsewhere = own and own.is_dir() and not own.resolve().is_relative_to(here)
    return [here, own] if own and is_elsewhere else [here]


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
    worker._burst = burst
    with on_stop_signals(worker.shut_down) as stopping, worker:
        while not (stopping.wait(0 if burst else 0.5) or worker.stopping):
            if burst:
                with suppress(ResultTimeout):
                    worker.wait_idle(0.25)
                    break
