"""Finding the user's app, job or signal from a `TARGET`.

That is `module` or `path.py`, then perhaps `:factory()`, and then perhaps `:name`. In a framework's
project, a name alone is looked up in the project's app.
"""

import ast
import importlib
import importlib.util
import inspect
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from treadle import App, Job, Signal, TreadleError, UsageError
from treadle.cli.invocation import invocation
from treadle.signals.names import is_signal, signal_of
from treadle.support.modules import Source, import_name
from treadle.support.text import suggestion
from treadle.worker.processes.importing import Factory, import_file

TARGET_HELP = "A module or a .py path, or one with :factory()"

_USUAL_FACTORIES = ("create_app", "make_app")
_WITH_FACTORY = re.compile(r"(?P<place>.+?):\s*(?P<call>\w+\s*\(.*\))(\s*[:.](?P<name>[^()]*))?")
_DOTTED_FACTORY = re.compile(r"(?P<place>[\w.]+)\.(?P<call>\w+\(.*\))(?P<rest>(:[\w.]+)?)")


class _Target(NamedTuple):
    place: str
    call: str
    name: str


class _Loaded(NamedTuple):
    place: str
    """How messages name it."""
    variables: Mapping[str, Any]
    name: str
    """What is wanted from it."""

    def instances(self, kind: Any) -> dict[str, Any]:
        # Not `isinstance`, which would wake lazy objects such as Django's settings.
        return {name: x for name, x in self.variables.items() if issubclass(type(x), kind)}

    def factory(self, names: Iterable[str]) -> str | None:
        return next((x for x in names if inspect.isfunction(self.variables.get(x))), None)


def load_app(target: str | None) -> App:
    project = invocation.get().project
    if not target and project:
        return project.load()
    loaded = _load(target or "", in_project=False)
    apps: dict[str, App] = loaded.instances(App)
    name = loaded.name or (next(iter(apps)) if len(set(apps.values())) == 1 else "app")
    if name in apps:
        return apps[name]
    if factory := loaded.factory([name] if loaded.name else [name, *_USUAL_FACTORIES]):
        raise UsageError(
            f"{loaded.place} has no App named {name!r}; to have its function {factory} make "
            f"one, write '{loaded.place}:{factory}()'"
        )
    raise UsageError(f"{loaded.place} has no App named {name!r}. {suggestion(name, apps)}")


def find_job(target: str) -> Job[..., Any]:
    loaded = _load(target)
    place, name = loaded.place, loaded.name
    jobs: dict[str, Job[..., Any]] = loaded.instances(Job)
    if name in jobs:
        return jobs[name]
    # A job may also be named as it is stored, or be one that the module's app got elsewhere.
    stored: dict[str, Job[..., Any]] = {
        spec.name: Job(app._registry, spec)
        for app in loaded.instances(App).values()
        for spec in app._registry.jobs.values()
        if not is_signal(spec.name)
    }
    if found := stored.get(name) or stored.get(f"{place}.{name}"):
        return found
    alike = sorted(x for x, job in stored.items() if job._spec.function.__name__ == name)
    if len(alike) == 1:
        return stored[alike[0]]
    if alike:
        raise UsageError(f"{name!r} could be {' or '.join(alike)}; give the whole name")
    if not stored and (factory := loaded.factory(_USUAL_FACTORIES)):
        raise UsageError(
            f"{place} has no jobs; to have its function {factory} make them, write "
            f"'{place}:{factory}():{name or 'JOB'}'"
        )
    problem = f"{place} has no job {name!r}" if name else f"say which job, as {place}:JOB"
    raise UsageError(f"{problem}. {suggestion(name, jobs or stored)}")


def find_signal(target: str) -> Signal[Any]:
    """By its variable, or by its name in an app of the module."""
    loaded = _load(target)
    place, name = loaded.place, loaded.name
    signals: dict[str, Signal[Any]] = {
        signal_of(spec.name): Signal(app._registry, spec)
        for app in loaded.instances(App).values()
        for spec in app._registry.jobs.values()
        if is_signal(spec.name)
    }
    variables = loaded.instances(Signal)
    signals |= {signal.name: signal for signal in variables.values()} | variables
    if name not in signals:
        problem = f"{place} has no signal {name!r}" if name else f"say which, as {place}:SIGNAL"
        raise UsageError(f"{problem}. {suggestion(name, signals)}")
    return signals[name]


def folder_of(target: str | None) -> Path | None:
    """The folder with the target's code, found without running any of it."""
    if not target:
        project = invocation.get().project
        return project.folder if project else None
    place = _split(target).place
    if _is_path(place):
        return import_name(Path(place).expanduser())[1]
    with suppress(ImportError, ValueError):
        if found := importlib.util.find_spec(place.partition(".")[0]):
            package = next(iter(found.submodule_search_locations or ()), None)
            return Path(package) if package else Path(found.origin or "").parent
    return None


def _split(target: str) -> _Target:
    if found := _WITH_FACTORY.fullmatch(target := target.strip()):
        return _Target(found["place"].strip(), found["call"], (found["name"] or "").strip())
    if found := _DOTTED_FACTORY.fullmatch(target):
        meant = f"{found['place']}:{found['call']}{found['rest']}"
        raise UsageError(f"a factory follows its module after a colon; write {meant!r}")
    drive, rest = os.path.splitdrive(target)
    place, _, name = rest.rpartition(":") if ":" in rest else (rest, "", "")
    module, colon, factory = place.rpartition(":")
    if colon and factory.isidentifier():
        meant = f"{drive}{module}:{factory}():{name}"
        raise UsageError(f"{target} has two colons; if {factory} makes the app, write {meant!r}")
    return _Target(drive + place.strip(), "", name.strip())


def _load(target: str, *, in_project: bool = True) -> _Loaded:
    place, call, name = _split(target)
    project = invocation.get().project if in_project else None
    own = {"the project's app": project.load()} if project else {}
    if project and ":" not in target:
        return _Loaded("the project", own, target.strip())
    module = _import(place)
    if call:
        return _Loaded(f"{place}:{call}", {"app": _make_app(module, place, call)}, name)
    return _Loaded(place, own | vars(module), name)


def _make_app(module: ModuleType, place: str, call: str) -> App:
    name, args, kwargs = _read_call(call)
    functions = [x for x, value in vars(module).items() if inspect.isfunction(value)]
    if not callable(function := getattr(module, name, None)):
        raise UsageError(f"{place} has no function {name!r}. {suggestion(name, functions)}")
    if inspect.iscoroutinefunction(function):
        raise UsageError(f"{place}:{name} is async; make the factory a plain `def`")
    try:
        app = function(*args, **kwargs)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{place}:{call} failed{_where(error)}: {_summary(error)}") from None
    if not isinstance(app, App):
        raise UsageError(f"{place}:{call} gave {type(app).__name__}; have it return the App")
    source = Source(module.__name__, Path(module.__file__ or "").absolute())
    app._registry.factory = Factory(source, name, args, kwargs)
    return app


def _read_call(call: str) -> tuple[str, tuple[object, ...], dict[str, object]]:
    """The function's name and arguments. None of the text is run."""
    with suppress(SyntaxError, ValueError, TypeError):
        match ast.parse(call, mode="eval").body:
            case ast.Call(ast.Name(name), args, keywords) if all(x.arg for x in keywords):
                named = {str(x.arg): ast.literal_eval(x.value) for x in keywords}
                return name, tuple(map(ast.literal_eval, args)), named
    raise UsageError(
        f"{call} is not a call with plain values; write it as create_app() or create_app('staging')"
    )


def _is_path(place: str) -> bool:
    return os.path.normcase(place).endswith(".py") or "/" in place or os.sep in place


def _import(place: str) -> ModuleType:
    is_path = _is_path(place)
    file = Path(place).expanduser()
    name, folder = import_name(file) if is_path else (place, Path.cwd())
    for entry in (str(Path.cwd()), str(folder)):
        if entry not in sys.path:
            sys.path.insert(0, entry)
    if is_path and not file.is_file():
        siblings = [sibling.as_posix() for sibling in file.parent.glob("*.py")]
        raise UsageError(f"there is no file {place}. {suggestion(place, siblings)}")
    try:
        return import_file(file.absolute(), name) if is_path else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            parent = name.rpartition(".")[0]
            found = pkgutil.iter_modules(
                [parent.replace(".", os.sep) or "."], parent and f"{parent}."
            )
            nearby = suggestion(name, [module.name for module in found])
            raise UsageError(f"there is no module {name!r} here. {nearby}") from None
        raise UsageError(f"importing {place} failed{_where(error)}: {_summary(error)}") from None


def _where(error: BaseException) -> str:
    package = str(Path(__file__).parent.parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<", sys.base_prefix))
    ]
    return f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""


def _summary(error: BaseException) -> str:
    return str(error) if isinstance(error, TreadleError) else f"{type(error).__name__}: {error}"
