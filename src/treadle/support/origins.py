"""Telling a definition that is made again, as by a reload, from another one of the same name."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os.path import realpath
from pathlib import Path
from types import CodeType
from typing import Any, Self

from treadle.support.modules import Source, module_name


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """A definition, and the run of top-level code that made it.

    Each import or reload of a module, and each run of a notebook's cell, has code or variables of
    its own. Within one run, two definitions of one name are a clash.
    """

    name: str
    code: CodeType | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)
    script: bool = False
    """Whether the function was written in the running script."""

    @classmethod
    def here(cls, name: str) -> Self:
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        return cls(name, frame.f_code, frame.f_globals) if frame else cls(name)

    @classmethod
    def of(cls, function: object) -> Self:
        """For a function that is being decorated now."""
        origin = cls.here(getattr(function, "__qualname__", None) or f"<{type(function).__name__}>")
        return replace(origin, script=getattr(function, "__module__", None) == "__main__")

    @property
    def source(self) -> Source | None:
        """The module whose import makes the definition again, if there is one.

        Other top-level code may be a test runner or a server, which merely called the user's.
        """
        module, file = self.variables.get("__name__", ""), self.variables.get("__file__")
        is_users = module != "__main__" or (self.script and "<locals>" not in self.name)
        if not (is_users and file and Path(file).is_file()):
            return None
        return Source(module_name(module), Path(file).absolute())

    def repeats(self, earlier: "Origin") -> bool:
        """Whether this is the earlier definition made again."""
        # Different cells may make different functions that are all `<lambda>` or `<locals>.inner`.
        identified = self._file is not None or "<" not in self.name
        return identified and self.name == earlier.name and self._is_later_run(earlier)

    def reloads(self, earlier: "Origin") -> bool:
        """Whether the file that made the earlier definition is being run again."""
        return self._file is not None and self._is_later_run(earlier)

    def _is_later_run(self, earlier: "Origin") -> bool:
        if self.code is earlier.code and self.variables is earlier.variables:
            return False
        return bool(self.code and earlier.code) and self._file == earlier._file

    @property
    def _file(self) -> str | None:
        file = self.variables.get("__file__")
        return file and realpath(file)


def file_making(thing: object) -> str | None:
    """For its `__init__`: the file of the module that is making it, past any subclass's."""
    frame = sys._getframe(1)
    while (
        frame.f_back and frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is thing
    ):
        frame = frame.f_back
    return frame.f_globals.get("__file__")
