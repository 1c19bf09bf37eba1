"""How the command was started: as `treadle`, or inside a framework's own command line."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from treadle import App


class Project(NamedTuple):
    """A framework's project. Its app stands in for `TARGET`, and its store for `--url`."""

    load: Callable[[], App]
    """Imports the jobs too. It is called only by a command that needs the app."""
    folder: Path


class Invocation(NamedTuple):
    arguments: Sequence[str]
    name: str = "treadle"
    """What help and usage call the program."""
    program: Sequence[str] = ("-m", "treadle")
    project: Project | None = None

    def repeated(self, *more: str) -> list[str]:
        """Python's arguments by which another process does the same, with more options."""
        return [*self.program, *self.arguments, *more]


invocation: ContextVar[Invocation] = ContextVar("treadle_invocation")
