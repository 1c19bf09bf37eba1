"""An app's store, jobs and hooks, in the form that workers and handles use."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakSet

from treadle.events.callbacks import Listener
from treadle.events.event import CALLBACK_TYPES, callback_name
from treadle.jobs.lifespans import AnyManager, Lifespan
from treadle.jobs.limits import AnyLimit, Breaker, Concurrency
from treadle.jobs.options import dump_stored, load_stored
from treadle.jobs.spec import Spec, each_name
from treadle.jobs.timer import TIMER
from treadle.model.records import NewJob
from treadle.model.states import Kind
from treadle.model.time import Micros, micros
from treadle.runtime.companions import Companion, Station
from treadle.runtime.context import Context
from treadle.runtime.framework import Framework
from treadle.runtime.group_commit import GroupCommit
from treadle.runtime.running import call_plainly
from treadle.runtime.watcher import release
from treadle.stores import Store, open_store
from treadle.support.errors import UsageError
from treadle.support.modules import Source
from treadle.support.origins import Origin

Wrapper: TypeAlias = Callable[[Context], AnyManager]
Stamp: TypeAlias = Callable[[str, str], Mapping[str, str]]
"""From a job's name and queue to text that travels with it."""

REGISTRIES: "WeakSet[Registry]" = WeakSet()
"""Every app in this process. A child process looks here for the jobs that an import defined."""
importing_in_child = ContextVar("treadle_importing_in_child", default=False)


@dataclass(eq=False, repr=False)
class Registry:
    source: object
    namespace: str
    retention: Micros | None
    volatile: bool = False
    specs: dict[str, Spec] = field(default_factory=lambda: {TIMER.name: TIMER})
    """By job name, and by the name of the job's `each` node."""
    triggers: dict[str, Spec] = field(default_factory=dict)
    """The jobs that events start, callbacks included."""
    end_listeners: dict[str, Listener] = field(default_factory=dict)
    """By job name, what the worker that stores the job's success or final failure then calls.
    Unlike a callback it is no job, so a crash can lose the call but never repeats it."""
    wrappers: list[Wrapper] = field(default_factory=list)
    lifespans: list[Lifespan] = field(default_factory=list)
    companions: list[Callable[[Station], Companion]] = field(default_factory=list)
    stamps: list[Stamp] = field(default_factory=list)
    around_write: Callable[[Sequence[NewJob]], AbstractContextManager[object]] = nullcontext
    """Surrounds each write of enqueued jobs to the store, for tracing."""
    child_setup: Callable[[], None] | None = None
    """What a child process calls before it imports a job. It is pickled."""
    factory: Callable[[], "Registry"] | None = None
    """If a function made the app, what a child process calls to make it again. It is pickled."""
    framework: Framework | None = None
    follow_in_test: Callable[[Any, Callable[[], None]], None] | None = None
    """Under a `Harness`, what makes a call wait for the commit of a caller's connection."""
    declare_in_test: Callable[[], None] | None = None
    """Under a `Harness`, what declares a trigger as soon as it is defined."""
    answers_in_test: dict[str, Callable[..., Any]] | None = None
    """Under a `Harness`, what stands in for the other system, by the name of a remote job."""
    group_commit: GroupCommit = field(default_factory=GroupCommit)
    hosts: list[Any] = field(default_factory=list)
    """The `Resources` of each worker that runs its jobs in this process at present."""
    aliases: frozenset[str] = frozenset()
    """The names in `specs` that stand for a job of another name."""
    revision: int = 0
    """Rises whenever `specs` changes, so that a running worker notices."""
    _hook_origins: list[tuple[list[Any], object, Origin]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._store = open_store(self.source, self.namespace, volatile=self.volatile)
        REGISTRIES.add(self)

    def connect(self, source: object, namespace: str | None, *, create: bool = True) -> None:
        source, namespace = self.source if source is None else source, namespace or self.namespace
        new = open_store(source, namespace, create=create, volatile=self.volatile)
        old, self._store = self._store, new
        self.source, self.namespace = source, namespace
        release(old)
        old.close()

    @property
    def store(self) -> Store:
        if importing_in_child.get():  # A script with no guard would do all its work again.
            raise UsageError("it uses the App while it is being imported")
        return self._store

    @store.setter
    def store(self, store: Store) -> None:
        self._store = store

    @property
    def location(self) -> str:
        """Unlike `store`, it may be read while a child imports a job."""
        return self._store.location

    @property
    def jobs(self) -> dict[str, Spec]:
        """The jobs that users have defined, which leaves out those of callbacks and timers."""
        specs = list(self.specs.values())
        return {spec.name: spec for spec in specs if not (spec.is_callback or spec is TIMER)}

    def stamped(self, job: NewJob) -> NewJob:
        """The job with what the stamps write on it. For one key, the last stamp wins."""
        if not self.stamps:
            return job
        metadata: dict[str, str] = {}
        for stamp in self.stamps:
            given = call_plainly(stamp, job.name, job.queue)
            if not isinstance(given, Mapping) or not all(
                isinstance(text, str) for pair in given.items() for text in pair
            ):
                raise UsageError(f"the stamp {stamp!r} gave {given!r}; return a dict of str to str")
            metadata.update(given)
        return job._replace(options=dump_stored({**load_stored(job.options), "metadata": metadata}))

    def register(self, spec: Spec, callbacks: Sequence[Spec] = ()) -> None:
        """Add a job, or replace the one that an earlier run of the same code defined."""
        old = self.specs.get(spec.name) or self.specs.get(each_name(spec.name))
        if spec.name in self.aliases:
            old, self.aliases = None, self.aliases - {spec.name}
        if old and not spec.origin.repeats(old.origin):
            raise UsageError(_clash(old, spec))
        for other in self.specs.values() if spec.is_gated else ():
            if other is not old and not spec.origin.reloads(other.origin):
                _check_shared(spec.concurrency, other.concurrency, spec, other)
                _check_shared(spec.throttle, other.throttle, spec, other)
                _check_shared(spec.breaker, other.breaker, spec, other)
        self._give_lifespans(spec)
        # Triggers come first, since a running worker declares them when it sees the job's name.
        replaced = {spec.name, *(callback_name(option, spec.name) for option in CALLBACK_TYPES)}
        kept = {name: other for name, other in self.triggers.items() if name not in replaced}
        self.triggers = kept | {x.name: x for x in (spec, *callbacks) if x.selector}
        self.specs.update({callback.name: callback for callback in callbacks})
        names = [name for name, other in self.specs.items() if other is old] if old else []
        self.specs.update(dict.fromkeys([*names, spec.name, each_name(spec.name)], spec))
        self.revision += 1
        if self.declare_in_test:
            self.declare_in_test()

    def add_alias(self, name: str, spec: Spec) -> None:
        self.specs[name] = self.specs[each_name(name)] = spec
        self.aliases |= {name}
        self.revision += 1

    def add_lifespan(self, lifespan: Lifespan, origin: Origin) -> None:
        self.add_hook(self.lifespans, lifespan, origin)
        for spec in self.jobs.values():
            self._give_lifespans(spec)

    def _give_lifespans(self, spec: Spec) -> None:
        if spec.kind is Kind.JOB:
            spec.lifespans = tuple(x for x in self.lifespans if x.serves(spec.name))

    def hook_sources(self, spec: Spec) -> list[Source]:
        """What a child process must import so that this job has the same hooks there."""
        at_start = [lifespan for lifespan in self.lifespans if lifespan.jobs is None]
        hooks = [*self.wrappers, *self.stamps, *at_start, *spec.lifespans]
        sources = (origin.source for _, hook, origin in self._hook_origins if hook in hooks)
        return [source for source in sources if source]

    def add_hook(self, hooks: list[Any], hook: object, origin: Origin) -> None:
        """Add to one of the lists of hooks. One that is defined again keeps its place there."""
        for position, (its_list, old, earlier) in enumerate(self._hook_origins):
            if its_list is hooks and origin.repeats(earlier):
                hooks[hooks.index(old)] = hook
                self._hook_origins[position] = hooks, hook, origin
                return
        hooks.append(hook)
        self._hook_origins.append((hooks, hook, origin))


def _clash(old: Spec, new: Spec) -> str:
    first, second = (f"{spec.module}.{spec.function.__qualname__}" for spec in (old, new))
    if first != second:
        return f"two jobs are named {new.name!r}: {first} and {second}; give one another name=..."
    return (
        f"two jobs are named {new.name!r}, as {first} is defined or decorated twice; "
        "define it once, or give each its own name=..."
    )


def _check_shared(new: AnyLimit | None, old: AnyLimit | None, spec: Spec, other: Spec) -> None:
    if new and old and new.name and new.name == old.name and _size(new) != _size(old):
        raise UsageError(
            f"the limit named {new.name!r} is {_size(old)} on {other.name} but {_size(new)} on "
            f"{spec.name}; make them equal, or give them different names"
        )


def _size(limit: AnyLimit) -> str:
    if isinstance(limit, Concurrency):
        return f"{limit.limit} at once{', in order' * limit.ordered}"
    if isinstance(limit, Breaker):
        return f"{limit.failures} failures and a cooldown of {micros(limit.cooldown) / 1e6} s"
    return f"one every {limit.interval / 1e6} s with burst {limit.burst}"
