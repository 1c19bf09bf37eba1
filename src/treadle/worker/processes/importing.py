"""Importing a user's file under the name that its jobs carry, and calling its factory."""

import importlib
import importlib.util
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from treadle.runtime.registry import Registry
from treadle.support.modules import Source


@dataclass(frozen=True)
class Factory:
    """A call such as `create_app("staging")`, which a child process repeats to get the app."""

    source: Source
    function: str
    args: tuple[object, ...]
    kwargs: dict[str, object]

    def __call__(self) -> Registry:
        module = import_file(self.source.file, self.source.module)
        registry: Registry = getattr(module, self.function)(*self.args, **self.kwargs)._registry
        return registry


def import_file(file: Path, name: str) -> ModuleType:
    """By its name where that leads to this file, so that it is not imported twice."""
    if (loaded := sys.modules.get(name)) and getattr(loaded, "__file__", None) == str(file):
        return loaded
    origin = None
    with suppress(ImportError, ValueError):
        found = importlib.util.find_spec(name)
        origin = found and found.origin
    if origin and Path(origin).resolve() == file.resolve():
        return importlib.import_module(name)
    if name in sys.modules:
        raise ImportError(f"{file} has the name of the module {name!r}, which is in use; rename it")
    loader = SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
