"""The errors that Treadle raises, and the form in which a job's error is stored."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ErrorInfo:
    """An exception as text, readable in a process that does not have its class."""

    type: str
    message: str
    traceback: str = ""
    bases: tuple[str, ...] = ()
    """The full names of its class and of each base class."""
    path: str | None = None
    """For a run, the innermost step that failed, such as `inner/parse[1]`."""

    def __str__(self) -> str:
        summary = f"{self.type}: {self.message}" if self.message else self.type
        return f"step {self.path} failed: {summary}" if self.path else summary


class TreadleError(Exception):
    """The base of all Treadle's errors."""


class UsageError(TreadleError):
    """Treadle was asked for something that it cannot do. The message says what to do instead."""


class FormatTooNew(UsageError):
    """A later release of Treadle has migrated the store, so this one must not touch it."""


class HalfCopied(FormatTooNew):
    """`treadle copy` has begun to fill the store, and has not finished."""

    ticket = 0
    """The number that the copy has stored in place of the store's format."""


class InvalidArguments(UsageError, ValueError):
    """Arguments do not fit the job's annotations, or would not come back as they went in."""


class InvalidResult(TreadleError, ValueError):
    """A result does not fit the job's annotation, or would not come back as it went in."""


class JobNotFound(TreadleError, LookupError):
    """No job has this id: it never existed here, or it has been cleaned up."""


class StoreUnavailable(TreadleError):
    """The store cannot be reached or cannot take a write."""


class StoreFull(StoreUnavailable):
    """The store's disk or memory has no room for a write, or its disk is failing."""


class CursorExpired(TreadleError):
    """The events after this cursor are no longer kept."""


class ResultTimeout(TreadleError, TimeoutError):
    """A wait ran out. The work itself goes on."""


class JobFailed(TreadleError):
    """A job ended without a result. `error` says why."""

    def __init__(self, message: str, error: ErrorInfo | None = None, job_id: str | None = None):
        super().__init__(message)
        self.error = error or ErrorInfo(type(self).__name__, message)
        self.job_id = job_id


class JobTimeout(JobFailed, TimeoutError):
    """The last attempt ran past its `timeout`."""


class JobExpired(JobFailed):
    """The job did not start within `expires_in`."""


class JobCancelled(JobFailed):
    """The job was cancelled."""


class WorkerLost(JobFailed):
    """The process that ran the job died, time after time."""


class StepFailed(JobFailed):
    """A required step of a run failed. `error` is the error of the innermost such step."""

    @property
    def path(self) -> str:
        """The innermost step that failed, such as `inner/parse[1]`."""
        return self.error.path or ""


class UndoFailed(JobFailed):
    """A run failed or was cancelled, and then an undo failed too. The message names both errors.

    `redrive()` tries the failed undos again.
    """


class Abort(TreadleError):
    """Raise in a job to fail it at once, whatever its `retry`."""
