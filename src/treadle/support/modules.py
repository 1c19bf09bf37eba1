"""Names that stay the same whether a file is run as a script or imported."""

import sys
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
    parts = [] if file.stem == "__init__" else [file.stem]
    folder = file.parent
    while (folder / "__init__.py").exists():
        parts.insert(0, folder.name)
        folder = folder.parent
    return ".".join(parts), folder


def class_name(kind: type) -> str:
    return f"{module_name(kind.__module__)}.{kind.__qualname__}"
