"""Restarting a worker's process when the code changes.

This process imports none of that code, so no mistake in it can end the watching.
"""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from treadle.events.logs import logger
from treadle.support.errors import UsageError
from treadle.worker.supervised import Supervised

_POLL_MS = 200
_NOT_OWN_CODE = frozenset({"__pycache__", "node_modules", "site-packages"})


class Reloader:
    def __init__(self, command: Sequence[str], folders: Sequence[Path]) -> None:
        self._command = command
        self._folders = [folder.resolve() for folder in folders]
        self._process: Supervised | None = None
        self._changed: set[Path] = set()
        """The files that have changed since the worker started."""
        self._stop_requests = self._passed_on = 0

    def shut_down(self) -> None:
        """Safe in a signal handler."""
        self._stop_requests += 1

    def run(self) -> None:
        import watchfiles

        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        # With a filter it would yield nothing, not even on a timeout, while a store keeps writing.
        watching = watchfiles.watch(
            *self._folders, watch_filter=None, debounce=_POLL_MS, rust_timeout=_POLL_MS,
            yield_on_timeout=True, ignore_permission_denied=True,
        )  # fmt: skip
        try:
            next(watching)  # The watch comes first, or an edit during the import would be missed.
        except (OSError, RuntimeError) as error:
            raise UsageError(
                f"--reload cannot watch {self._watched} ({error}); "
                "name the folders of your code with --reload-dir"
            ) from None
        logger.info("watching the Python files in %s", self._watched)
        self._start()
        for changes in watching:
            self._notice(Path(path) for _, path in changes)
            if not self._tend():
                return

    @property
    def _watched(self) -> str:
        return ", ".join(map(str, self._folders))

    def _notice(self, paths: Iterable[Path]) -> None:
        if self._stop_requests or not (code := sorted(filter(self._is_code, paths))):
            return
        if not self._changed:
            logger.info("%s has changed, so the worker restarts", code[0])
        self._changed.update(code)

    def _is_code(self, path: Path) -> bool:
        return path.suffix == ".py" and any(
            not any(part.startswith(".") or part in _NOT_OWN_CODE for part in below.parts)
            for below in (path.relative_to(x) for x in self._folders if path.is_relative_to(x))
        )

    def _tend(self) -> bool:
        """Returns whether to go on watching."""
        if self._process and (status := self._process.poll()) is not None:
            self._process.close()
            self._process = None
            if not (self._changed or self._stop_requests):
                logger.error("the worker ended with status %s; a change starts it again", status)
        if self._process:
            # A change counts as a first signal, so Ctrl-C after it skips the grace period.
            if self._passed_on < self._stop_requests + bool(self._changed):
                self._passed_on += 1
                self._process.ask_to_stop()
        elif self._stop_requests:
            return False
        elif self._changed:
            self._start()
        return True

    def _start(self) -> None:
        # Python takes cached bytecode for current if the size and the second of the edit agree.
        while self._changed:
            with suppress(OSError):
                Path(cache_from_source(self._changed.pop())).unlink()
        self._passed_on = 0
        self._process = Supervised(self._command)
