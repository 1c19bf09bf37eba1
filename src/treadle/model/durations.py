"""Durations as people type them, on the command line and in `@every`."""

import re

from treadle.model.time import LONGEST
from treadle.support.errors import UsageError
from treadle.support.text import clipped

DURATION_FORM = "give seconds, or as in 30m, 12h or 7d"

_UNITS = {
    "ms millisecond": 0.001,
    "s sec second": 1,
    "m min minute": 60,
    "h hr hour": 3600,
    "d day": 86_400,
    "w week": 604_800,
}
_SECONDS = {
    spelling: size
    for names, size in _UNITS.items()
    for name in names.split()
    for spelling in ([name] if len(name) == 1 else [name, f"{name}s"])
}
NUMBER = r"\d+(?:\.\d+)?|\.\d+"


def duration(text: str, what: str) -> float:
    """Seconds, from text such as `90`, `1h30m` or `7 days`. A message begins with `what`."""
    cleaned, shown = text.strip().lower(), f"{what} {clipped(text, 100)!r}"
    well_formed = re.fullmatch(rf"{NUMBER}|(({NUMBER})\s*[a-z]+\s*)+", cleaned)
    parts = re.findall(rf"({NUMBER})\s*([a-z]*)", cleaned)
    if not well_formed or any(unit and unit not in _SECONDS for _, unit in parts):
        raise UsageError(f"{shown} is not a duration; {DURATION_FORM}")
    if re.search(r"[\d\s]M(?![A-Za-z])", text):
        raise UsageError(f"{shown} could be months or minutes; write 30d, or 30m in lower case")
    seconds = sum(float(number) * _SECONDS.get(unit, 1) for number, unit in parts)
    if seconds > LONGEST:
        raise UsageError(f"{shown} is too long; the limit is 100 years")
    return seconds
