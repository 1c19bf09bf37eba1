"""Names that users choose, and text that must stay text."""

import difflib
import re
from collections.abc import Iterable

from treadle.model.errors import UsageError

MAX_NAME = 200

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# Control characters, surrogates, and the marks that reorder a line or start a new one.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]


def storable(text: str) -> str:
    """The text with NUL and lone surrogates, which some stores refuse, written as escapes."""
    return _UNSTORABLE.sub(_escape, text)


def printable(text: str, *, lines: bool = False) -> str:
    """The text with all that a terminal would obey written as escapes."""
    if lines:
        return "\n".join(printable(line) for line in text.expandtabs().split("\n"))
    return _UNPRINTABLE.sub(_escape, text)


def clipped(text: str, limit: int) -> str:
    """The text with its middle cut out if it is over `limit` characters."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} … {text[-(limit // 2) :]}"


def checked_name(value: str, what: str) -> str:
    """A name for a job, queue, step, limit or schedule, without surrounding spaces."""
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"{what}={value!r} is not a name; give some text")
    if len(value) > MAX_NAME or _UNSTORABLE.search(value):
        raise UsageError(
            f"{what}={clipped(value, 60)!r} cannot be stored; "
            f"use at most {MAX_NAME} characters, with no NUL or lone surrogate"
        )
    return value.strip()


def checked_count(value: int, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value < 2**31:
        raise UsageError(f"{what}={value!r} is not allowed; give a whole number of 1 or more")
    return value


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else lists them."""
    names = sorted(known)
    if near := difflib.get_close_matches(wrong.lower(), names):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    if not names:
        return "There are none."
    return f"Known: {', '.join(names[:20])}{', …' if len(names) > 20 else '.'}"
