"""The backend: Django's calls to enqueue a task and to read its result."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.module_loading import import_string, module_has_submodule

from treadle import App, Job, JobNotFound, UsageError
from treadle.admin.jobs import look_up
from treadle.client.calls import Call, Submission
from treadle.contrib.django.framework import (
    BaseTaskBackend,
    InvalidTask,
    Task,
    exceptions,
    signals,
    task_backends,
)
from treadle.contrib.django.jobs import TaskJob, TreadleTask, job_options
from treadle.contrib.django.project import Project
from treadle.contrib.django.results import Calling, as_json, new_result
from treadle.support.text import suggestion

_projects: dict[str, Project] = {}
_jobs: dict[str, TaskJob] = {}
"""By the task's module path."""
_defining = threading.RLock()


class TreadleBackend(BaseTaskBackend):
    """The `django.tasks` backend. Name it as `BACKEND` in the `TASKS` setting."""

    task_class = TreadleTask
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        with _defining:
            if alias not in _projects:
                _projects[alias] = Project(alias, self.options)
        self._project = _projects[alias]
        self._project.configure(self.options)

    @property
    def app(self) -> App:
        self._project.follow_settings()
        return self._project.app

    def validate_task(self, task: Any) -> None:
        """Django calls this whenever a task is made, which is how a worker comes to know it."""
        super().validate_task(task)
        self.define(task)

    def define(self, task: Any) -> TaskJob:
        name = task.module_path
        with _defining:
            if name not in _jobs:
                try:
                    _jobs[name] = TaskJob(self._project, task, type(self))
                except UsageError as error:
                    raise InvalidTask(f"{name}: {error}") from None
        known = _jobs[name].task
        same = known.func is task.func and job_options(known) == job_options(task)
        if not same or known.backend != self.alias:
            raise InvalidTask(
                f"{name} is already a task of the backend {known.backend!r}; a worker knows one "
                "definition for each name, so give this one a function of its own"
            )
        return _jobs[name]

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        args, kwargs = as_json(args), as_json(kwargs)
        registry = self.app._registry
        [handle] = Submission(registry, [self._call(task, args, kwargs)]).send()
        result = new_result(task, handle.id, args, dict(kwargs))

        def announce() -> None:
            object.__setattr__(result, "id", handle.id)  # It may have joined an earlier call.
            signals.task_enqueued.send(type(self), task_result=result)

        if (connection := self._project.connection_in_transaction()) is None:
            announce()
        elif registry.follow_in_test:
            registry.follow_in_test(connection, announce)
        else:
            connection.on_commit(announce)
        return result

    def _call(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call[Any]:
        calling = Calling()
        if at := task.run_after:
            calling["run_after"] = at.isoformat()
            if timezone.is_naive(at):  # Django allows that only without USE_TZ.
                at = timezone.make_aware(at, timezone.get_default_timezone())
        job = self.define(task).job.using(
            queue=task.queue_name, priority=int(task.priority), at=at,
            idempotency_key=getattr(task, "idempotency_key", None),
        )  # fmt: skip
        job._settings = replace(job._settings, stored={**job._settings.stored, "django": calling})
        return job.bind(*args, **kwargs)

    def get_result(self, result_id: str) -> Any:
        with suppress(JobNotFound):
            found = look_up(self.app.store, result_id)
            if found.name not in _jobs:
                with suppress(ImportError):
                    self._adopt(import_string(found.name))
            if found.name in _jobs and (result := _jobs[found.name].result(found.id)):
                return result
        raise exceptions.TaskResultDoesNotExist(result_id)

    def discover(self) -> None:
        """Import the modules in which tasks are, as a worker takes only those that it knows."""
        configs = apps.get_app_configs()
        found = [f"{c.name}.tasks" for c in configs if module_has_submodule(c.module, "tasks")]
        imports = self.options.get("IMPORTS", ())
        for module in (*found, *([imports] if isinstance(imports, str) else imports)):
            for value in list(vars(import_module(module)).values()):
                self._adopt(value)

    def _adopt(self, value: Any) -> None:
        """A task of another kind of backend may come here by `using(backend=...)`."""
        # Not `isinstance`, which would wake lazy objects.
        if issubclass(type(value), Task) and value.module_path not in _jobs:
            # Any queue of ours will do: each call names its own.
            value.using(backend=self.alias, queue_name=min(self.queues, default=None))


def treadle_backend(alias: str) -> TreadleBackend:
    if alias not in (known := task_backends.settings):
        raise ImproperlyConfigured(f"TASKS has no entry {alias!r}. {suggestion(alias, known)}")
    if not isinstance(backend := task_backends[alias], TreadleBackend):
        raise ImproperlyConfigured(
            f"TASKS[{alias!r}] is a {type(backend).__name__}; "
            "set its BACKEND to 'treadle.contrib.django.TreadleBackend'"
        )
    return backend


def get_app(alias: str = "default") -> App:
    """The app behind a backend: for workflows, schedules, hooks, the dashboard and a Harness."""
    return treadle_backend(alias).app


def job_of(task: Any) -> Job[..., Any]:
    """The job that runs a task, for a schedule or as a step of a workflow."""
    return treadle_backend(task.backend).define(task).job
