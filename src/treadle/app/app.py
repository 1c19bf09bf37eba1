"""The app: one store, and the jobs, workflows and schedules that use it."""

import os
from collections.abc import Callable, Coroutine, Iterable
from datetime import timedelta
from typing import Any, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from treadle.admin.feed import Feed, Subscription
from treadle.admin.jobs import Jobs, drain
from treadle.admin.limits import Limits
from treadle.admin.queues import Queue, queue_names
from treadle.admin.triggers import Triggers
from treadle.app.batch import AsyncBatch, Batch, BatchDecorator
from treadle.app.hooks import SomeJobs, add_lifespan, as_list, as_manager
from treadle.app.job import AsyncJob, Job, Workflow
from treadle.app.signal import Signal, declare
from treadle.client.calls import Call, Submission
from treadle.client.handle import Handle
from treadle.client.workers import WorkerInfo, live_workers
from treadle.cron.expression import parse
from treadle.cron.schedule import Definition, ScheduleOptions
from treadle.cron.schedules import Schedules
from treadle.events.callbacks import Callback
from treadle.jobs.batches import BatchOptions, BatchSpec
from treadle.jobs.defaults import checked_defaults, with_defaults
from treadle.jobs.options import JobOptions, WorkflowOptions
from treadle.jobs.spec import Spec
from treadle.model.states import Kind
from treadle.model.time import Duration, micros
from treadle.runtime.registry import Registry, Stamp
from treadle.runtime.watcher import release
from treadle.stores import DefaultFile, Store
from treadle.support.errors import UsageError
from treadle.support.origins import Origin, file_making
from treadle.triggers.defining import CallbackSpec, TriggerSpec, checked_selector
from treadle.worker.worker import Worker
from treadle.workflows.layout import refuse_during_layout

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class _JobDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncJob[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Job[P, R]: ...


class CronOptions(JobOptions, ScheduleOptions, total=False):
    """The options of `App.cron`: those of a job and those of a schedule."""


class App:
    """One store, and the jobs, workflows and schedules that use it.

    Making an app opens no file or connection. Its first use creates or migrates the store.

    ```python
    app = App("postgresql://localhost/shop")


    @app.job(retry=3)
    def send_receipt(order: int) -> None: ...


    send_receipt.enqueue(42)
    ```

    Args:
        url: `sqlite:///file.db`, `postgresql://...`, `redis://...` or `memory://`; or your own
            psycopg pool or Redis client. By default `$TREADLE_URL`, or else the file `treadle.db`
            beside the nearest `pyproject.toml` above the calling module, or beside that module.
        namespace: Keeps apps apart in one store. By default `$TREADLE_NAMESPACE`, or `"treadle"`.
        retention: How long finished jobs are kept; `None` is for ever. Failed jobs always stay.
        volatile: Enqueue even on a Redis that does not persist its writes, and so loses jobs in a
            crash. `?volatile=true` on the URL does the same. Other stores ignore it.
        defaults: Options of `App.job`, such as `{"retry": 3}`, for each job that does not give its
            own. A workflow takes only `queue`, `priority`, `expires_in` and the callbacks.

    Raises:
        UsageError: The URL or the namespace is malformed, or the store's extra is not installed.
    """

    def __init__(
        self,
        url: object = None,
        namespace: str | None = None,
        *,
        retention: Duration | None = timedelta(days=7),
        volatile: bool = False,
        defaults: JobOptions | None = None,
    ) -> None:
        if url is None:
            url = os.environ.get("TREADLE_URL") or DefaultFile.of_module(file_making(self))
        self._registry = Registry(
            url,
            namespace or os.environ.get("TREADLE_NAMESPACE") or "treadle",
            None if retention is None else micros(retention, "retention"),
            volatile,
        )
        self._defaults = checked_defaults(defaults)
        self._declared: dict[str, Definition] = {}
        self.jobs = Jobs(self._registry)
        """Finds stored jobs, and cancels, redrives or cleans up many at once."""
        self.limits = Limits(self._registry)
        """Lists, resizes and pauses limits, and single keys of them."""
        self.schedules = Schedules(self._registry, self._declared)
        """Creates, lists and steers schedules at run time."""
        self.triggers = Triggers(self._registry)
        """Lists the jobs that events start, with how far behind each is."""
        self._subscriptions: set[Subscription] = set()

    def __repr__(self) -> str:
        return f"<App on {self.store.location}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def store(self) -> Store:
        """The store that the app uses. `store.native` is the connection, pool or client in it."""
        return self._registry.store

    def connect(
        self, url: object = None, namespace: str | None = None, *, create: bool = True
    ) -> None:
        """Use another URL or namespace from now on. One that is left out stays as it is.

        With `create=False`, using a store that does not exist raises `StoreUnavailable`.
        """
        self._registry.connect(url, namespace, create=create)

    def close(self) -> None:
        """End the app's subscriptions and close its own connections. Later use reopens them."""
        while self._subscriptions:
            self._subscriptions.pop().close()
        release(self.store)
        self.store.close()

    # Defining

    @overload
    def job(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[JobOptions]
    ) -> AsyncJob[P, R]: ...
    @overload
    def job(self, function: Callable[P, R], /, **options: Unpack[JobOptions]) -> Job[P, R]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> _JobDecorator: ...
    def job(self, function: Any = None, /, **options: Unpack[JobOptions]) -> Any:
        """Turn a function into a `Job`, which can be enqueued as well as called.

        Arguments and the result are checked against the annotations, and stored as JSON.
        Durations are seconds or a `timedelta`.

        ```python
        @app.job(retry=3, concurrency=Concurrency(2, by="tenant"))
        def sync(tenant: str) -> int: ...


        handle = sync.enqueue("acme")
        ```

        Args:
            name: How stored jobs find their code. By default `module.function`.
            queue: By default `"default"`.
            priority: Higher runs first. An int, 0 by default, or `"high"`, `"normal"` or `"low"`.
            retry: A number of retries, a `Retry` or a list of them. By default there are none.
            timeout: The longest that one attempt may take. By default there is no limit.
            expires_in: A job that has not started this long after it was due becomes `expired`.
            executor: `"async"`, `"thread"` or `"process"`. By default an `async def` runs on the
                event loop, a `def` on a thread, and a `def` with a timeout in a child process.
            concurrency: A `Concurrency` or an int: how many may run at once, across all workers.
            throttle: A `Throttle`: how many may start in a period.
            breaker: A `Breaker`, which holds a key's jobs after several failures in a row.
            debounce: A `Debounce`, which makes one job of a burst of calls.
            on_success: Called by a worker after a success, with the `Event` if it takes one. It
                is a job of its own, so a crash can repeat it but cannot lose it.
            on_retry: Called likewise after a failed attempt that will be retried.
            on_fail: Called likewise when the job has failed for good, or has expired.

        Raises:
            UsageError: An option is unknown or out of range, another job has this name, or the
                function is a method.
        """
        if function is None:
            return lambda function: self.job(function, **options)
        return self._as_job(self._register(function, Kind.JOB, options))

    def _as_job(self, spec: Spec) -> Any:
        plain, awaited = (Batch, AsyncBatch) if spec.is_batch else (Job, AsyncJob)
        return (awaited if spec.is_async or spec.wraps_async else plain)(self._registry, spec)

    @overload
    def batch(
        self, function: Callable[[list[T]], object], /, **options: Unpack[BatchOptions]
    ) -> Batch[T, Any]: ...
    @overload
    def batch(self, /, **options: Unpack[BatchOptions]) -> BatchDecorator: ...
    def batch(self, function: Any = None, /, **options: Unpack[BatchOptions]) -> Any:
        """Turn a function of a list into a `Batch`: each item is a job, and workers call the
        function with many at once.

        It returns a result for each item, in order, or `None` if annotated so. An exception in an
        item's place fails that item, and one that it raises fails the attempt of all.

        ```python
        @app.batch(size=64, wait=0.5)
        def embed(texts: list[str]) -> list[Vector]: ...


        vector = embed.enqueue("one text").result()
        ```

        It takes the options of `App.job`. A call takes one of a worker's slots, and `timeout` is
        for the call. Limits count items.

        Args:
            size: The most items in a call; 32 by default.
            wait: The longest that a worker holds a first item for more to come; 0.1 s by default.

        Raises:
            UsageError: The function does not take one list, or `concurrency` is below `size`.
        """
        if function is None:
            return lambda function: self.batch(function, **options)
        return self._as_job(self._register(function, Kind.JOB, options, BatchSpec))

    @overload
    def workflow(
        self, function: Callable[P, R], /, **options: Unpack[WorkflowOptions]
    ) -> Workflow[P, R]: ...
    @overload
    def workflow(
        self, /, **options: Unpack[WorkflowOptions]
    ) -> Callable[[Callable[P, R]], Workflow[P, R]]: ...
    def workflow(self, function: Any = None, /, **options: Unpack[WorkflowOptions]) -> Any:
        """Turn a function that lays out steps into a `Workflow`.

        The function calls `job.step(...)` and `each(...)`, which return placeholders for results.
        Workers then run each step as soon as the steps that it uses have ended.

        ```python
        @app.workflow
        def report(text: str) -> int:
            numbers = each(parse, split.step(text))
            return total.step(numbers)
        ```

        It takes the options of `App.job`. `timeout` is for the whole run, and `retry` starts the
        whole run again, finished steps included. With `fail_fast=True`, the first failure that is
        not handled cancels the run's other steps.

        Raises:
            UsageError: The function is `async`, an option is wrong, or the name is taken.
        """
        if function is None:
            return lambda function: self.workflow(function, **options)
        return Workflow(self._registry, self._register(function, Kind.WORKFLOW, options))

    @overload
    def signal(self, name: str, type: type[R]) -> Signal[R]: ...
    @overload
    def signal(self, name: str, type: None) -> Signal[None]: ...
    @overload
    def signal(self, name: str, type: object) -> Signal[Any]: ...
    def signal(self, name: str, type: object) -> Signal[Any]:
        """Declare a `Signal`, whose sends carry a value of this type.

        ```python
        decided = app.signal("decided", Decision)

        decision = decided.step(order_id, timeout=timedelta(days=3))  # in a workflow
        decided.send(order_id, Decision(approved=True))  # from anywhere
        ```

        Raises:
            UsageError: The type cannot be stored, or a signal of another type has this name.
        """
        return declare(self._registry, name, type)

    def on(
        self,
        *filters: str,
        of: SomeJobs | None = None,
        steps: bool = False,
        **options: Unpack[JobOptions],
    ) -> _JobDecorator:
        """Turn a function into a job that is enqueued once for each matching event.

        It takes the `Event`, or no argument. Events count from when a worker first declared it,
        and wait for it while no worker runs.

        ```python
        @app.on("error", of="billing.*", retry=Retry(attempts=None))
        def page(event: Event) -> None: ...
        ```

        It also takes the options of `App.job`.

        Args:
            filters: Types, globs or channels, as for `App.events`.
            of: Only events of this job, name or glob, or of any of a list. The events of a
                trigger's own job count only where it is named in full.
            steps: Whether the events of a run's steps count too.

        Raises:
            UsageError: A filter matches no event, an option is wrong, or the function needs other
                arguments.
        """
        names = None if of is None else [x.name if isinstance(x, Job) else x for x in as_list(of)]
        selector = checked_selector(filters, names, steps)

        def make(function: Any, options: JobOptions) -> Spec:
            return TriggerSpec(function, selector, options)

        return lambda function: self._as_job(self._register(function, Kind.JOB, options, make))

    def _register(
        self,
        function: Any,
        kind: Kind,
        options: JobOptions,
        make: Callable[[Any, JobOptions], Spec] | None = None,
    ) -> Spec:
        """`make` gives the spec of a special sort of job, from its function and options."""
        if isinstance(function, Job):
            raise UsageError(
                f"{function.name} is already a {function._spec.kind}; decorate it once"
            )
        options = with_defaults(options, self._defaults, kind)
        spec = make(function, options) if make else Spec(function, kind, options)
        callbacks = [CallbackSpec(spec, option, self._registry.specs) for option in spec.listeners]
        self._registry.register(spec, callbacks)
        return spec

    def cron(self, expression: str, /, **options: Unpack[CronOptions]) -> _JobDecorator:
        """Turn a function with no required arguments into a job, and run it on a schedule.

        ```python
        @app.cron("0 9 * * 1-5", timezone="Europe/Paris")
        def send_digest() -> None: ...
        ```

        It takes the options of both `App.schedule` and `App.job`.

        Raises:
            UsageError: The expression is malformed or can never fire, or an option is wrong.
        """
        given: Any = dict(options)
        timing: Any = {
            option: given.pop(option)
            for option in options.keys() & ScheduleOptions.__annotations__.keys() - {"name"}
        }
        parse(expression, timing.get("timezone", "UTC"))

        def declare(function: Any) -> Any:
            job = (
                function if isinstance(function, Job) and not given else self.job(function, **given)
            )
            self.schedule(expression, job.bind(), **timing)
            return job

        return declare

    def schedule(self, cron: str, call: Call[Any], **options: Unpack[ScheduleOptions]) -> None:
        """Declare a schedule for a call. It fires while a worker that has this code runs.

        ```python
        app.schedule("@daily", send_digest.bind("acme"), name="acme-digest")
        ```

        Args:
            cron: Five fields, six with the second first, a macro such as `@hourly`, or an interval
                such as `@every 90s`.
            call: What each tick enqueues, from `job.bind(...)`.
            name: By default the job's.
            timezone: An IANA zone, by default `"UTC"`.
            paused: Whether it starts out paused.
            overlap: `"allow"`, the default, or `"skip"` for no tick while any of its jobs is
                unfinished.
            catch_up: Which missed ticks to make up: `"latest"`, the default, `"all"` or `"none"`.

        Raises:
            UsageError: The expression or an option is wrong, or another schedule has this name.
        """
        self.schedules._declare(Definition.of(cron, call, options))

    def around(self, wrapper: F) -> F:
        """Wrap every attempt in a context manager, sync or async.

        `wrapper` is given `current()`, and either returns the manager or yields once.

        ```python
        @app.around
        def timed(job: Context) -> Iterator[None]:
            with timer(job.name):
                yield
        ```
        """
        self._registry.add_hook(self._registry.wrappers, as_manager(wrapper), Origin.of(wrapper))
        return wrapper

    @overload
    def lifespan(self, resources: F, *, jobs: SomeJobs | None = None) -> F: ...
    @overload
    def lifespan(self, *, jobs: SomeJobs | None = None) -> Callable[[F], F]: ...
    def lifespan(self, resources: Any = None, *, jobs: SomeJobs | None = None) -> Any:
        """Keep a resource open while a worker, or one of its child processes, runs.

        `resources` takes no argument, and either returns a context manager, sync or async, or
        yields once. With `jobs`, which are jobs, names or globs, it opens only in a process that
        runs one of them, before the first.

        ```python
        @app.lifespan(jobs=[embed])
        def model() -> Iterator[None]:
            with load_model() as resources["model"]:
                yield
        ```
        """
        if resources is None:
            return lambda resources: self.lifespan(resources, jobs=jobs)
        add_lifespan(self._registry, resources, jobs)
        return resources

    def stamp(self, stamp: Stamp) -> Stamp:
        """Attach text, such as a trace id, to every job that is enqueued.

        `stamp(name, queue)` returns a dict of str to str. The job and its steps read it as
        `current().metadata`.
        """
        self._registry.add_hook(self._registry.stamps, stamp, Origin.of(stamp))
        return stamp

    # Enqueueing and working

    def enqueue_many(self, calls: Iterable[Call[R]]) -> list[Handle[R]]:
        """Store all the calls or none, in one commit, and return their handles in order.

        ```python
        handles = app.enqueue_many(sync.bind(tenant) for tenant in tenants)
        ```

        Raises:
            UsageError: An item is not a call of this app's jobs, or together they pass 200 MiB.
            StoreUnavailable: The store did not answer. The jobs may have been stored all the same.
        """
        refuse_during_layout("enqueue_many")
        return Submission(self._registry, calls).send()

    async def aenqueue_many(self, calls: Iterable[Call[R]]) -> list[Handle[R]]:
        """As `enqueue_many`, without blocking the event loop."""
        return await Submission(self._registry, calls).asend()

    def worker(
        self,
        concurrency: int = 32,
        queues: Iterable[str] | str | None = None,
        lease: Duration = 20,
        grace: Duration = 30,
        *,
        max_children: int | None = None,
        max_memory: int | str | None = None,
    ) -> Worker:
        """Make a `Worker` that runs this app's jobs in this process.

        ```python
        with app.worker():
            print(sync.enqueue("acme").result())
        ```

        Args:
            concurrency: How many jobs it runs at once.
            queues: The queues that it serves; by default all.
            lease: How long after its last sign of life other workers take over its jobs.
            grace: How long running jobs get to finish when it closes.
            max_children: The most child processes; by default 8, or the number of cores if more.
            max_memory: Bytes, or a size such as `"512MB"`. A child process that has grown past it
                is replaced between jobs. This process cannot be, so it only logs a warning.
        """
        return Worker(
            self._registry, self._declared, concurrency=concurrency, queues=queues, lease=lease,
            grace=grace, max_children=max_children, max_memory=max_memory,
        )  # fmt: skip

    # Watching and steering

    def queue(self, name: str = "default") -> Queue:
        """The queue of this name, to look at, pause or limit. It need not have jobs yet."""
        return Queue(self._registry, name)

    def queues(self) -> list[Queue]:
        """Every queue that has jobs or settings, or that one of the app's jobs names."""
        return [self.queue(name) for name in queue_names(self._registry)]

    def workers(self) -> list[WorkerInfo]:
        """The live workers on this store, in any process."""
        return live_workers(self.store)

    def drain(self, name: str | None = None, queue: str | None = None) -> list[Handle[Any]]:
        """Make delayed jobs due now, and return their handles.

        `name` and `queue` narrow it. Jobs that wait to retry go on waiting.
        """
        return drain(self._registry, name, queue)

    def events(self, *filters: str, after: str | None = None) -> Feed:
        """An endless iterator of what happens in every process on the store.

        ```python
        for event in app.events("error"):
            print(event.name, event.data["error"])
        ```

        Args:
            filters: Types (`"job.failed"`), globs (`"job.*"`) or channels (`"info"`, `"warn"`,
                `"error"`). With none, every event.
            after: A feed's or an event's `cursor` to go on from. By default it starts now.

        Raises:
            CursorExpired: Events after that cursor are gone; they are kept for an hour.
            UsageError: A filter matches no event, or the cursor is malformed.
        """
        return Feed(self.store, filters, after)

    def aevents(self, *filters: str, after: str | None = None) -> Feed:
        """As `events`, for `async for`."""
        return self.events(*filters, after=after)

    def subscribe(
        self, callback: Callback, *filters: str, after: str | None = None
    ) -> Callable[[], None]:
        """Call `callback` with each of `events(...)`, and return a function that unsubscribes.

        A plain callback runs on a thread of its own, and an async one on the caller's loop.
        """
        subscription = Subscription(self.store, callback, filters, after)

        def unsubscribe() -> None:
            self._subscriptions.discard(subscription)
            subscription.close()

        self._subscriptions.add(subscription)
        return unsubscribe
