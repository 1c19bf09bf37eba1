"""A lifespan as it was declared. `worker/resources.py` opens it."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

AnyManager: TypeAlias = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]


@dataclass(frozen=True, eq=False)
class Lifespan:
    name: str
    make: Callable[[], AnyManager]
    jobs: tuple[str, ...] | None
    """Names and globs of the jobs that it opens for. With `None`, it opens as a worker starts."""

    def serves(self, job: str) -> bool:
        return any(is_named(job, pattern) for pattern in self.jobs or ())


def is_named(job: str, pattern: str) -> bool:
    """A name may leave out the module, which depends on how the file was loaded."""
    return pattern in (job, job.rpartition(".")[2]) or fnmatchcase(job, pattern)
