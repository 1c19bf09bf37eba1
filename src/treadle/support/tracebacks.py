"""Tracebacks as text. Code fails at few places, so the text of each place is made only once."""

import traceback
from types import TracebackType
from typing import Any

_MOST_KEPT = 256


class _Stack(traceback.StackSummary):
    """Formatting a stack reads and parses its source, which costs more than most jobs do."""

    def __init__(self, frames: TracebackType | None) -> None:
        super().__init__(traceback.extract_tb(frames))
        self._lines = super().format()

    def format(self, **_: object) -> list[str]:
        return self._lines


_stacks: dict[tuple[object, ...], _Stack] = {}


def format_error(error: BaseException, frames: TracebackType | None) -> str:
    """What Python prints for the error, with these frames in place of its own."""
    whole = traceback.TracebackException(type(error), error, frames, limit=0, compact=True)
    pending: list[tuple[Any, Any, TracebackType | None]] = [(whole, error, frames)]
    for shown, raised, its_frames in pending:
        shown.stack = _stack_of(its_frames)
        linked = [(shown.__cause__, raised.__cause__), (shown.__context__, raised.__context__)]
        if shown.exceptions:
            linked += zip(shown.exceptions, raised.exceptions, strict=True)
        pending += [(part, other, other.__traceback__) for part, other in linked if part]
    return "".join(whole.format())


def _stack_of(frames: TracebackType | None) -> _Stack:
    places: list[object] = []
    frame = frames
    while frame:
        code = frame.tb_frame.f_code  # Code from different files may compare equal.
        places += code, code.co_filename, frame.tb_lasti, frame.tb_lineno
        frame = frame.tb_next
    if (stack := _stacks.get(key := tuple(places))) is None:
        if len(_stacks) >= _MOST_KEPT:
            _stacks.clear()
        stack = _stacks[key] = _Stack(frames)
    return stack
