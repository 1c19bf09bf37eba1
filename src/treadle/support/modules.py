"""Names that stay the same whether a file is run as a script or imported."""

import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Source(NamedTuple):
    """A module for a child process to import."""

    module: str
    file: Path


def module_name(name: str) -> str:
    if name not in ("__main__", "__mp_main__"):
        return name
    main = sys.modules[name]
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    file = getattr(main, "__file__", "")
    return import_name(Path(file))[0] if Path(file).is_file() else name


def import_name(file: Path) -> tuple[str, Path]:
    """The name by which a file is imported, and the folder that must be on the path for that."""
    file = file.absolute()
    folder = file.parent
    stem = Path(_listed_name(folder, file.name)).stem
    parts = [] if stem == "__init__" else [stem]
    while (folder / "__init__.py").exists():
        parts.insert(0, _listed_name(folder.parent, folder.name))
        folder = folder.parent
    return ".".join(parts), folder


@cache
def _listed_name(folder: Path, name: str) -> str:
    """Some systems find `tasks.py` as `Tasks.py` too, but its jobs must have one name."""
    with suppress(OSError):
        listed = [each.name for each in folder.iterdir()]
        if name not in listed and (folder / name).exists():
            return next((each for each in listed if each.lower() == name.lower()), name)
    return name


def class_name(kind: type) -> str:
    return f"{module_name(kind.__module__)}.{kind.__qualname__}"
