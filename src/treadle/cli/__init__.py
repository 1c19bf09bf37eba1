"""The `treadle` command."""

import gc
import os
import re
import sys
import threading
from collections.abc import Sequence
from importlib import metadata
from itertools import pairwise
from typing import Annotated

import typer

from treadle.cli import (
    copying,
    jobs,
    limits,
    queues,
    running,
    schedules,
    signals,
    triggers,
    watching,
    working,
)
from treadle.cli.invocation import Invocation, invocation
from treadle.cli.output import complain, say
from treadle.support import system
from treadle.support.errors import TreadleError, UsageError

cli = typer.Typer(
    help="Typed, durable background jobs and workflows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"treadle {metadata.version('treadle')}")
        raise typer.Exit


@cli.callback()
def _(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


JOB_COMMANDS = ("run", "enqueue", "graph")
_OPTIONS_WITH_A_VALUE = ("--url", "--namespace", "--args", "--format")
for _name in JOB_COMMANDS:
    cli.command(cls=running.JobCommand)(getattr(running, _name))
# So that a negative number is taken for a value.
cli.command(context_settings={"ignore_unknown_options": True})(signals.signal)
cli.command()(working.worker)
cli.add_typer(jobs.cli, name="jobs")
cli.add_typer(queues.cli, name="queues")
cli.add_typer(limits.cli, name="limits")
cli.add_typer(schedules.cli, name="schedules")
cli.command()(schedules.cron)
cli.add_typer(triggers.cli, name="triggers")
cli.add_typer(watching.cli)
# Typer would print a surplus argument, which may have a password in it.
cli.command(context_settings={"allow_extra_args": True})(copying.copy)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. With no arguments, it is this process's own."""
    if arguments is not None:
        return invoke(Invocation(arguments))
    return run_as_program(Invocation(sys.argv[1:]))


def run_as_program(command: Invocation) -> int:
    """As `invoke`, in a process that does nothing else and ends afterwards."""
    system.allow_any_output()
    # Beside a CPU-bound job, every wait for the GIL costs the claim loop a whole interval.
    sys.setswitchinterval(0.001)
    # A batch of jobs is thousands of objects that all die together; collecting among them is waste.
    gc.set_threshold(20_000)
    status = invoke(command)
    # A job that was handed back may have left a thread that Python would wait for without end.
    deadline = threading.Timer(5, os._exit, [status])
    deadline.daemon = True
    deadline.start()
    return status


def invoke(command: Invocation) -> int:
    """Run a command, and return its exit status."""
    token = invocation.set(command)
    try:
        _refuse_empty(command.arguments)
        cli(_in_order(list(command.arguments)), prog_name=command.name)
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else 1
    except TreadleError as error:
        complain(str(error))
        return 2 if isinstance(error, UsageError) and not isinstance(error, LookupError) else 1
    finally:
        invocation.reset(token)
    return 0


def _refuse_empty(arguments: Sequence[str]) -> None:
    """An empty word is nearly always a shell variable that was not set, and must not mean "all"."""
    for before, word in pairwise(["treadle", *arguments]):
        if not word or re.fullmatch(r"--[\w-]+=", word):
            flag = word.removesuffix("=") or (before if re.fullmatch(r"--[\w-]+", before) else "")
            what = f"the value of {flag}" if flag else "an argument"
            remedy = "give a value"
            if any(command in arguments for command in JOB_COMMANDS):
                remedy += ", or use --args to give a job empty text"
            raise UsageError(f"{what} is empty, as from a shell variable that is not set; {remedy}")


def names_a_job(arguments: Sequence[str]) -> bool:
    """Whether these first words of a command reach its job, whose own flags may then follow."""
    words = [
        word
        for before, word in pairwise(["", *arguments])
        if not word.startswith("-") and before not in _OPTIONS_WITH_A_VALUE
    ]
    return len(words) > 1 and words[0] in JOB_COMMANDS


def _in_order(arguments: list[str]) -> list[str]:
    """The store's options may also come before the command, where Typer does not look for them."""
    end = 0
    while end < len(arguments) and arguments[end].partition("=")[0] in ("--url", "--namespace"):
        end += 1 if "=" in arguments[end] else 2
    options, command = arguments[:end], arguments[end:]
    # After a target they could be taken for the job's parameters, and after `--` for values.
    place = 1 if command and command[0] in JOB_COMMANDS else [*command, "--"].index("--")
    return command[:place] + options + command[place:]
