"""`manage.py treadle`: every command of `treadle`, on the project's app."""

import sys
from argparse import REMAINDER, ArgumentParser
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from treadle import App, UsageError
from treadle.cli import invoke, names_a_job, run_as_program
from treadle.cli.invocation import Invocation, Project
from treadle.contrib.django.backend import treadle_backend

_DJANGOS_OPTIONS = ("--settings", "--pythonpath")
_OWN_OPTIONS = """
Under manage.py, leave TARGET out and name a job or a signal alone. Also:
  --backend ALIAS  The entry of TASKS to use.  [default: default]
  --skip-checks    Do not run Django's system checks."""


class Command(BaseCommand):
    help = "Run a command of Treadle on this project's tasks and store."
    requires_system_checks = ()  # They import the project, which `worker --reload` must not do.

    def run_from_argv(self, argv: Sequence[str]) -> None:
        """Django's own parser would take a job's flags, and `--help`, for its own."""
        self._apps: list[App] = []
        interpreter = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
        program = [*interpreter, argv[1]]
        status = run_as_program(
            self._invocation(argv[2:], program, f"{Path(argv[0]).name} treadle")
        )
        if argv[2:] in ([], ["--help"]):
            self.stdout.write(_OWN_OPTIONS)
        for app in self._apps:
            app.close()
        connections.close_all()
        sys.exit(status)

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.run_from_argv([prog_name, subcommand, "--help"])

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def handle(self, *words: str, **_: Any) -> None:
        """For `call_command("treadle", "jobs", "list")`."""
        self._apps = []
        program = ["-m", "django", "treadle", f"--pythonpath={sys.path[0]}"]
        with redirect_stdout(self.stdout._out), redirect_stderr(self.stderr._out):
            status = invoke(self._invocation(words, program, "treadle"))
        if status:
            raise CommandError(f"treadle ended with status {status}", returncode=status)

    def _invocation(self, words: Sequence[str], program: Sequence[str], name: str) -> Invocation:
        own, arguments = _split_options(words)

        @cache
        def load() -> App:
            try:
                backend = treadle_backend(own.get("--backend", "default"))
                if "--skip-checks" not in own:
                    self.check()  # It imports the URLs, and so the tasks that views use.
            except (ImproperlyConfigured, CommandError) as error:
                raise UsageError(str(error)) from None
            backend.discover()
            self._apps.append(backend.app)
            return backend.app

        again = [f"{option}={value}" if value else option for option, value in own.items()]
        return Invocation(arguments, name, [*program, *again], Project(load, Path(sys.path[0])))


def _split_options(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """This command's own options, and the rest. Django has acted on its two already."""
    own: dict[str, str] = {}
    rest: list[str] = []
    remaining = iter(words)
    for word in remaining:
        option, equals, value = word.partition("=")
        if word == "--":
            rest += [word, *remaining]
        # After a job's name, `--backend` may be the job's parameter.
        elif option in _DJANGOS_OPTIONS or (option == "--backend" and not names_a_job(rest)):
            own[option] = value if equals else next(remaining, "")
        elif word == "--skip-checks":
            own[word] = ""
        else:
            rest.append(word)
    return own, rest
