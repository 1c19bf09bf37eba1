"""A census of the Python files in a folder: by default, the standard library's own.

treadle run examples/census.py:census [--folder FOLDER]
"""

import ast
import os
import sysconfig
import warnings
from collections import Counter
from pathlib import Path

from pydantic import BaseModel

from treadle import Abort, App, build, each

app = App()

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
SKIPPED_FOLDERS = {"site-packages", "dist-packages"}

warnings.filterwarnings("ignore", "invalid .*(escape sequence|literal)")


class Module(BaseModel):
    path: str
    lines: int = 0
    functions: int = 0
    classes: int = 0
    imports: set[str] = set()
    problem: str | None = None


class Totals(BaseModel):
    files: int
    lines: int
    functions: int
    classes: int
    unparsed: dict[str, str]


class Report(BaseModel):
    folder: Path
    totals: Totals
    most_imported: list[tuple[str, int]]

    def __str__(self) -> str:
        totals = self.totals
        counts = {"files": totals.files, "lines": totals.lines}
        counts |= {"functions": totals.functions, "classes": totals.classes}
        return "\n".join(
            [
                f"Census of {self.folder}",
                *(f"{count:>10,} {what}" for what, count in counts.items()),
                "Most imported:",
                *(f"{count:>10,} {name}" for name, count in self.most_imported),
                f"Files that do not parse: {len(totals.unparsed)}",
                *(f"    {path}: {problem}" for path, problem in totals.unparsed.items()),
            ]
        )


@app.job
def list_files(folder: Path) -> list[bytes]:
    """As bytes, because a file's name need not be text."""
    if not folder.is_dir():
        raise Abort(f"{folder} is not a folder")
    paths = []
    for parent, folders, files in os.walk(folder):
        folders[:] = set(folders) - SKIPPED_FOLDERS
        paths += [Path(parent, name).relative_to(folder) for name in files if name.endswith(".py")]
    return sorted(map(os.fsencode, paths))


@app.job(executor="process")
def analyse(name: bytes, folder: Path) -> Module:
    """Parsing is CPU-bound, so it runs in child processes, on every core."""
    module = Module(path=name.decode(errors="backslashreplace"))
    try:
        source = (folder / os.fsdecode(name)).read_bytes()
        module.lines = len(source.splitlines())
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OSError) as error:
        module.problem = type(error).__name__
        return module
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                module.functions += 1
            case ast.ClassDef():
                module.classes += 1
            case ast.Import():
                module.imports.update(alias.name.partition(".")[0] for alias in node.names)
            case ast.ImportFrom(level=0, module=str(imported)):
                module.imports.add(imported.partition(".")[0])
    return module


@app.job
def add_up(modules: list[Module]) -> Totals:
    return Totals(
        files=len(modules),
        lines=sum(module.lines for module in modules),
        functions=sum(module.functions for module in modules),
        classes=sum(module.classes for module in modules),
        unparsed={module.path: module.problem for module in modules if module.problem},
    )


@app.job
def rank_imports(modules: list[Module], top: int = 10) -> list[tuple[str, int]]:
    counts = Counter(name for module in modules for name in sorted(module.imports))
    return counts.most_common(top)


@app.workflow
def census(folder: Path = STANDARD_LIBRARY) -> Report:
    modules = each(analyse, list_files.step(folder), folder)
    return build(
        Report, folder=folder, totals=add_up.step(modules), most_imported=rank_imports.step(modules)
    )
