"""JSON as people type it."""

import json
import re
from collections import Counter
from decimal import Decimal
from typing import Any

_PYTHON = {"True": "true", "False": "false", "None": "null", "(": "[", ")": "]"}
# A string's closing quote is optional, so that an unclosed one is scanned only once.
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"?|'((?:[^'\\]|\\.)*)(')?|True|False|None|[()]""")
_IN_DOUBLE_QUOTES = {"\\'": "'", '"': '\\"'}


def load(text: str) -> Any:
    """Read JSON, or the same as Python prints it: `['a', None]`. Raises `ValueError`.

    A number with a point or an exponent is a `Decimal`, so that it keeps all its digits until it
    is known what it is for.
    """
    as_json = _TOKEN.sub(_as_json, text.removeprefix("\ufeff"))
    try:
        return json.loads(as_json, parse_float=Decimal, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        if "escape" in error.msg:  # Most often it is a Windows path.
            raise ValueError(f"{error}; write each backslash twice") from None
        raise
    except (RecursionError, ArithmeticError):
        raise ValueError("it is nested too deeply, or has a number that is too large") from None


def _as_json(token: re.Match[str]) -> str:
    if not token[2]:
        return _PYTHON.get(token[0], token[0])
    body = re.sub(r'\\.|"', lambda part: _IN_DOUBLE_QUOTES.get(part[0], part[0]), token[1])
    return f'"{body}"'


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is there twice")
    return members
