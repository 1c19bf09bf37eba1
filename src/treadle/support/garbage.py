"""Keeping the garbage collector out of the parsing of a large document.

Parsing makes thousands of objects and no garbage. The collector would look through them again and
again, and in the end through the whole heap, which takes as long as the parsing itself.
"""

import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from treadle.support.system import at_fork

P = ParamSpec("P")
T = TypeVar("T")

LARGE = 20_000
"""Characters. A shorter document seldom sets off a collection."""

_pauses: list[None] = []


def uncollected(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call it with the collector paused. Only the call that paused it starts it again."""
    if not gc.isenabled():
        return function(*args, **kwargs)
    _pauses.append(None)
    try:
        gc.disable()
        return function(*args, **kwargs)
    finally:
        gc.enable()
        del _pauses[-1:]


def _resume_after_fork() -> None:
    """The thread that paused it does not exist in the child."""
    if _pauses:
        _pauses.clear()
        gc.enable()


at_fork(after_in_child=_resume_after_fork)
