"""Decorated functions."""

import functools
import pickle
import pkgutil
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Generic, NoReturn, ParamSpec, Self, TypeVar, Unpack, cast

from pydantic import BaseModel

from treadle.admin.jobs import look_up
from treadle.app.local_run import LocalRun
from treadle.client.calls import Call, Submission
from treadle.client.handle import Handle
from treadle.client.status import Status
from treadle.jobs.aliases import aliased_by
from treadle.jobs.options import CallOptions, Settings
from treadle.jobs.spec import Spec, method_refusal
from treadle.runtime.registry import Registry
from treadle.runtime.running import call_plainly
from treadle.support.errors import UsageError
from treadle.workflows.graph import Graph
from treadle.workflows.layout import Layout, active_layout, refuse_during_layout

P = ParamSpec("P")
R = TypeVar("R")


class Job(Generic[P, R]):
    """A function that workers can run. `@app.job` makes one.

    Call it to run the plain function here, `enqueue` it for a worker, or make it a `step` of a
    workflow. `using` gives a copy with other options.
    """

    def __init__(self, registry: Registry, spec: Spec) -> None:
        functools.update_wrapper(self, spec.function, updated=())
        self._registry = registry
        self._spec = spec
        self._settings = spec.settings

    def __repr__(self) -> str:
        return f"<{self._spec.kind} {self.name}>"

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        # A job has no `self`, so as a method each argument would go to the parameter before it.
        if instance is not None and self._spec.is_in_class:
            raise method_refusal(self._spec.function)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it by its name in its module, as a function is, for a process pool."""
        function, variables = self._spec.function, self._spec.origin.variables
        paths = [f"{function.__module__}:{function.__qualname__}"]
        paths += [f"{variables.get('__name__')}:{name}" for name in variables]
        for path in paths:
            with suppress(AttributeError, ImportError, ValueError):
                found = pkgutil.resolve_name(path)
                if type(found) is type(self) and found._spec is self._latest_spec:
                    return _unpickled, (path, self._settings)
        raise pickle.PicklingError(
            f"another process could not import {self.name}; define it at the top level of a module"
        )

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    @property
    def _latest_spec(self) -> Spec:
        """The job's spec, or a newer one if its module was reloaded or its cell run again."""
        return self._registry.specs[self._spec.name]

    @property
    def name(self) -> str:
        """The name under which its jobs are stored, by default `module.function`."""
        return self._spec.name

    @property
    def input_model(self) -> type[BaseModel]:
        """A pydantic model of the parameters."""
        return self._spec.signature.model

    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of the parameters."""
        return self.input_model.model_json_schema()

    def using(self, **options: Unpack[CallOptions]) -> Self:
        """A copy whose calls and steps have these options.

        ```python
        remind.using(delay=timedelta(hours=1), priority="low").enqueue(user)
        ```

        `queue`, `priority`, `retry`, `timeout` and `expires_in` replace the job's own.

        Args:
            delay: How long until it is due. For a step, this counts from when it is ready.
            at: When it is due, as an aware `datetime`.
            idempotency_key: A repeat with this key returns the first job, and stores nothing.
            idempotency_ttl: How long the key outlives the job; 24 hours by default.
            connection: A PostgreSQL connection in whose transaction to enqueue.
            name: For a step, its name in the run.
            needs: Steps that must succeed, or this one is skipped.
            after: Steps that must end first.
            when: A bool, a placeholder or a comparison. The step is skipped unless it holds.
            unless: The opposite of `when`.
            optional: The step's failure does not fail the run.
            concurrency: For an `each`, how many of its items run at once.
            ends_run: When the step succeeds, the run ends with its result.
            undo: A job that undoes the step if its run then fails, times out or is cancelled. Its
                parameters are filled by name from the step's, and `result` with its result.

        Raises:
            UsageError: An option is unknown or out of range.
        """
        return self._with(self._settings.using(options))

    def _with(self, settings: Settings) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _settings=settings)
        return other

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the plain function, here and now."""
        refuse_during_layout(f"a plain call of {self.name}")
        return cast(R, call_plainly(self._spec.function, *args, **kwargs))

    def bind(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """A checked `Call` with these arguments, for `app.enqueue_many` and for schedules.

        Raises:
            InvalidArguments: An argument does not fit, or would not come back the same.
        """
        refuse_during_layout("enqueue, run and bind")
        return Call(
            self._registry, self._spec, self._settings, self._spec.signature.bind(args, kwargs)
        )

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Store a job with these arguments for a worker to run, and return its `Handle`.

        The job is committed when this returns. Many threads that enqueue at once share a commit.

        ```python
        handle = resize.enqueue("cat.png", width=200)
        thumbnail = handle.result(timeout=30)
        ```

        Raises:
            InvalidArguments: An argument does not fit, or would not come back the same.
            StoreUnavailable: The store did not answer. The job may have been stored all the same.
        """
        return Submission(self._registry, [self.bind(*args, **kwargs)]).send()[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """As `enqueue`, without blocking the event loop. Concurrent calls share one commit."""
        return (await Submission(self._registry, [self.bind(*args, **kwargs)]).asend())[0]

    def run(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it and its steps in this process, with their retries and limits, for the result.

        It needs no worker, and uses a private store in memory.

        Raises:
            InvalidArguments: An argument does not fit.
            JobFailed: The job failed, timed out or expired.
        """
        return LocalRun(self.bind(*args, **kwargs)).finish().result()

    async def arun(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """As `run`, with async jobs on the caller's event loop."""
        return (await LocalRun(self.bind(*args, **kwargs)).afinish()).result()

    def execute(self, /, *args: P.args, **kwargs: P.kwargs) -> Status:
        """As `run`, but return the final status, whether or not the job succeeded."""
        return LocalRun(self.bind(*args, **kwargs)).finish().status()

    async def aexecute(self, /, *args: P.args, **kwargs: P.kwargs) -> Status:
        """As `execute`, with async jobs on the caller's event loop."""
        return (await LocalRun(self.bind(*args, **kwargs)).afinish()).status()

    def step(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Add it as a step to the workflow being laid out, and return a placeholder for its result.

        The placeholder is typed as the result. Pass it, or a field or item of it, to other steps,
        or return it. Arguments may be placeholders too.

        Raises:
            UsageError: It is called outside a workflow, or an argument does not fit.
        """
        layout = active_layout(f"{self.name}.step()")
        spec = self._latest_spec
        given = spec.signature.bind(args, kwargs)
        return cast(R, layout.add(spec, self._settings.for_call(given), given))

    def get(self, id: str) -> Handle[R]:
        """A typed handle for one of its jobs that was enqueued earlier.

        Raises:
            JobNotFound: No job has this id.
            UsageError: The id is that of a job with another name.
        """
        store = self._registry.store
        found = look_up(store, id)
        if found.name != self.name and not aliased_by(found.name, [self._spec]):
            raise UsageError(
                f"job {found.id} is a {found.name}, not a {self.name}; use app.jobs.get"
            )
        return Handle(store, found.id, self._registry.specs, self._spec)


def _unpickled(path: str, settings: Settings) -> object:
    return pkgutil.resolve_name(path)._with(settings)


class AsyncJob(Job[P, R]):
    """A job made from an `async def`. Only a plain call differs: it is awaited."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[None, None, R]:  # type: ignore[override]
        return cast(Coroutine[None, None, R], super().__call__(*args, **kwargs))


class Workflow(Job[P, R]):
    """A function that lays out steps. `@app.workflow` makes one.

    Use it as a job: `enqueue` or `run` it, or make it a `step` of another workflow. It cannot be
    called plainly.
    """

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> NoReturn:
        raise UsageError(
            f"{self.name} is a workflow, whose function only lays out a graph; use .run(...) or "
            ".enqueue(...), or .step(...) inside another workflow"
        )

    def graph(self, /, *args: P.args, **kwargs: P.kwargs) -> Graph:
        """The `Graph` of steps that these arguments give, up to the first `resolve`.

        Nothing is run or stored.
        """
        signature = self._spec.signature
        _, arguments = signature.dump(signature.bind(args, kwargs))
        return Graph.of(Layout(self._spec, self._registry.specs).call(arguments))
