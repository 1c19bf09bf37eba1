"""Treadle: typed, durable background jobs and workflows."""

from treadle import cron
from treadle.admin.finding import ErrorGroup
from treadle.admin.jobs import Page
from treadle.admin.limit_usage import Limit
from treadle.admin.queues import Queue
from treadle.admin.triggers import Trigger, TriggerNotFound
from treadle.app.app import App
from treadle.app.batch import AsyncBatch, Batch
from treadle.app.job import AsyncJob, Job, Workflow
from treadle.app.signal import Signal
from treadle.app.steps import build, each, resolve, timer
from treadle.client.calls import Call
from treadle.client.handle import Handle
from treadle.client.output import Output
from treadle.client.status import Status
from treadle.client.workers import WorkerInfo
from treadle.cron.schedule import Schedule
from treadle.cron.schedules import ScheduleNotFound
from treadle.ensuring.many import aensure_all, aensure_all_streamed, ensure_all, ensure_all_streamed
from treadle.ensuring.single import Outcome, Rejected, aensure, ensure
from treadle.events.bus import subscribe
from treadle.events.event import Event
from treadle.jobs.limits import Breaker, Concurrency, Debounce, Throttle
from treadle.model.retry import Retry, Snooze
from treadle.model.states import State
from treadle.runtime.context import Context, current
from treadle.runtime.running import Progress
from treadle.support.errors import (
    Abort,
    CursorExpired,
    ErrorInfo,
    InvalidArguments,
    InvalidResult,
    JobCancelled,
    JobExpired,
    JobFailed,
    JobNotFound,
    JobTimeout,
    ResultTimeout,
    StepFailed,
    StoreUnavailable,
    TreadleError,
    UndoFailed,
    UsageError,
    WorkerLost,
)
from treadle.worker.worker import Worker
from treadle.workflows.graph import Graph

__all__ = [
    "Abort",
    "App",
    "AsyncBatch",
    "AsyncJob",
    "Batch",
    "Breaker",
    "Call",
    "Concurrency",
    "Context",
    "CursorExpired",
    "Debounce",
    "ErrorGroup",
    "ErrorInfo",
    "Event",
    "Graph",
    "Handle",
    "InvalidArguments",
    "InvalidResult",
    "Job",
    "JobCancelled",
    "JobExpired",
    "JobFailed",
    "JobNotFound",
    "JobTimeout",
    "Limit",
    "Outcome",
    "Output",
    "Page",
    "Progress",
    "Queue",
    "Rejected",
    "ResultTimeout",
    "Retry",
    "Schedule",
    "ScheduleNotFound",
    "Signal",
    "Snooze",
    "State",
    "Status",
    "StepFailed",
    "StoreUnavailable",
    "Throttle",
    "TreadleError",
    "Trigger",
    "TriggerNotFound",
    "UndoFailed",
    "UsageError",
    "Worker",
    "WorkerInfo",
    "WorkerLost",
    "Workflow",
    "aensure",
    "aensure_all",
    "aensure_all_streamed",
    "build",
    "cron",
    "current",
    "each",
    "ensure",
    "ensure_all",
    "ensure_all_streamed",
    "resolve",
    "subscribe",
    "timer",
]
