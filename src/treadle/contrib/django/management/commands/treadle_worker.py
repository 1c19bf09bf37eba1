"""`manage.py treadle_worker`."""

from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from treadle import TreadleError, UsageError
from treadle.cli.output import configure_logging
from treadle.cli.working import queues_to_serve, serve
from treadle.contrib.django.backend import treadle_backend
from treadle.model.durations import duration


class Command(BaseCommand):
    help = "Run tasks until stopped. A first signal lets them finish; a second hands them back."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--backend", default="default", help="The entry of TASKS to serve.")
        add("--concurrency", type=int, default=32, help="Tasks at once.")
        add("--queue", action="append", help="Serve only these queues, as in mail,sms.")
        add("--lease", default="20", help="How long after it dies its tasks are rescued.")
        add("--grace", default="30", help="How long tasks may finish after a signal.")
        add("--max-children", type=int, help="Cap on its child processes.")
        add("--burst", action="store_true", help="Exit when idle.")
        add("--log-level", default="info", help="debug, info, warning or error.")
        add("--log-format", default="auto", help="auto, text or json.")

    def handle(self, *_: str, **options: Any) -> None:
        try:
            backend = treadle_backend(options["backend"])
            backend.discover()
            connections.close_all()  # This thread makes no more queries.
            configure_logging(options["log_level"], options["log_format"])
            lease, grace = (duration(str(options[o]), f"--{o}") for o in ("lease", "grace"))
            with backend.app as app:
                queues = queues_to_serve(app, options["queue"])
                worker = app.worker(
                    options["concurrency"], queues, lease, grace,
                    max_children=options["max_children"],
                )  # fmt: skip
                serve(worker, burst=options["burst"])
        except (TreadleError, ImproperlyConfigured) as error:
            misused = isinstance(error, UsageError | ImproperlyConfigured)
            raise CommandError(str(error), returncode=2 if misused else 1) from error
