"""Values that were typed in, read by their annotations.

pydantic does the validating. First each part of a value is respelled so that pydantic reads it as
it was meant: left alone, it takes `20270131` for seconds since 1970, and knows no `30m` or `RED`.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from treadle import UsageError
from treadle.cli import times
from treadle.cli.expected import Expected
from treadle.model.durations import DURATION_FORM, duration
from treadle.serialization.codec import Codec
from treadle.serialization.parsing import Parsing
from treadle.serialization.values import MAX_DEPTH, Unfit, check_storable
from treadle.support import literals, system
from treadle.support.text import clipped

_MAX_DIGITS = 4000
"""Python prints no int of more than 4,300 digits."""
_UNREAD = {
    "time_delta": f"is not a clear duration; {DURATION_FORM}",
    "date": f"is not a clear date; {times.DATE_FORM}",
    "time": f"is not a time of day; {times.CLOCK_FORM}",
}
"""Messages by the prefix of a pydantic error's type. pydantic's own do not say what to write."""


class Reader:
    """Reads one parameter's value. Its methods raise `Unfit`."""

    def __init__(self, codec: Codec) -> None:
        self._expected = Expected(codec.annotation)
        self._has_secrets = codec.has_secrets
        self._adapter = TypeAdapter(tuple[codec.annotation])  # type: ignore[name-defined]
        self._parsing = Parsing(self._adapter.core_schema)

    def from_json(self, value: object) -> Any:
        """From what `literals.load` gave."""
        meant = self._respelled(self._expected, value, 0)
        check_storable(meant)
        try:
            [valid] = self._adapter.validate_json(to_json([meant]), strict=False, by_name=True)
        except ValidationError as error:
            raise self._explained(error) from None
        except Exception as error:  # A validator may raise anything.
            raise Unfit(f"it cannot be read ({self._shown(error)})") from None
        self._parsing.check(meant, valid, typed=True)
        return valid

    def from_words(self, words: Sequence[str]) -> Any:
        """From the word after each use of a flag. The first reading that fits is taken."""
        refusals = []
        for reading in self._readings(words):
            try:
                return self.from_json(reading)
            except Unfit as unfit:
                refusals.append(unfit)
        raise max(refusals, key=lambda unfit: len(unfit.location))

    def _readings(self, words: Sequence[str]) -> Iterator[object]:
        expected, first = self._expected, words[0]
        if len(words) == 1 and expected.takes_structure and _is_bracketed(first):
            yield (structure := self._structure(first))
            if expected.takes_list and expected.item(0).takes_structure:
                yield [structure]
            return
        if len(words) == 1:
            yield from [] if expected.takes_anything else [first]
            yield _scalar(first)
            if not expected.takes_list:
                return
            if "," in first:
                raise Unfit(
                    f"{self._shown(first)} could be one item or several; repeat the flag for "
                    """each, or give JSON, as in '["a", "b"]'"""
                )
        elif not expected.takes_list and not expected.takes_anything:
            raise Unfit(f"it takes one value, and is given {len(words)} times; keep one")
        if not expected.item(0).takes_anything:
            yield [self._structure(word) if _is_bracketed(word) else word for word in words]
        yield [self._structure(word) if _is_bracketed(word) else _scalar(word) for word in words]

    def _structure(self, word: str) -> object:
        try:
            return literals.load(word)
        except ValueError as error:
            raise Unfit(
                f"{self._shown(word)} is not JSON ({error}); put the text in it in quotes, as in "
                """'["a", "b"]', or give it in --args if it is itself text"""
            ) from None

    def _respelled(self, expected: Expected, value: object, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Unfit(f"it is nested past the limit of {MAX_DEPTH} levels; flatten it")

        def part(step: object, inside: Expected, item: object) -> Any:
            try:
                return self._respelled(inside, item, depth + 1)
            except Unfit as unfit:
                raise unfit.within(step) from None

        if isinstance(value, list):
            return [part(index, expected.item(index), item) for index, item in enumerate(value)]
        if isinstance(value, dict):
            members = {
                part(key, expected.key(), key): part(key, expected.member(key), item)
                for key, item in value.items()
            }
            if len(members) < len(value):
                raise Unfit("two of its keys mean the same; keep one")
            return members
        if isinstance(value, str):
            return self._text(expected, value)
        if isinstance(value, int | float | Decimal):
            return self._number(expected, value)
        return value

    def _text(self, expected: Expected, text: str) -> object:
        """Text that cannot be read here stays as it is, since a custom validator may know it."""
        if re.search("[\udc80-\udcff]", text):  # Python's stand-ins for bytes it cannot decode.
            raise Unfit("it is not text in this locale's encoding; use UTF-8, with LANG=C.UTF-8")
        if expected.takes_anything or expected.takes(str):
            return text
        if expected.takes(PurePath) and system.has_lost_backslash(text):
            raise Unfit(
                f"the path {self._shown(text)} has a control character, as JSON makes of \\t or "
                "\\n; write each backslash twice, or use /"
            )
        for spell in (str, _folded):
            found = [value for name, value in expected.choices if spell(name) == spell(text)]
            if found and (spell is str or all(value == found[0] for value in found)):
                return found[0]
        if _is_number(text) and expected.takes(int, float, Decimal):
            return text.strip()
        with suppress(UsageError):
            if expected.takes(date):
                moment = times.date_and_time(text, "")
                whole_day = moment.timetz() == time() and not moment.tzinfo
                as_date = whole_day and not expected.takes(datetime)
                return (moment.date() if as_date else moment).isoformat()
        with suppress(UsageError):
            if expected.takes(time):
                return times.time_of_day(text, "").isoformat()
        with suppress(UsageError):
            if expected.takes(timedelta):
                return duration(text, "")
        if _is_number(text) and expected.takes(date, time):
            form = times.DATE_FORM if expected.takes(date) else times.CLOCK_FORM
            raise Unfit(f"{self._shown(text)} could be a timestamp or a time as written; {form}")
        return text.strip() if expected.takes(bool, UUID) else text

    def _number(self, expected: Expected, number: float | Decimal) -> object:
        if isinstance(number, bool):
            if expected.takes(date, time, timedelta) and not expected.takes(bool):
                raise Unfit(f"{number} is not a time or a duration; give one as text")
            return number
        if expected.takes(date, time) and not expected.takes(int, float, Decimal):
            return self._text(Expected(*filter(expected.takes, (date, time))), str(number))
        if not isinstance(number, Decimal):
            return number
        if abs(number.adjusted()) > _MAX_DIGITS:
            raise Unfit(f"its exponent is past the limit of {_MAX_DIGITS:,}; check the number")
        rounded = float(number)
        if expected.takes(Decimal) and not expected.takes(float, str):
            return str(number)
        if expected.takes(int) and not expected.takes(float, Decimal):
            if number != int(number):
                raise Unfit(f"{self._shown(str(number))} is not a whole number; round it")
            return int(number)
        if math.isinf(rounded):
            raise Unfit(f"{self._shown(str(number))} is too large for a float; check the number")
        if expected.takes(Decimal) and Decimal(repr(rounded)) != number:
            raise Unfit("it has more digits than a float holds; put it in quotes")
        return rounded

    def _explained(self, error: ValidationError) -> Unfit:
        first = error.errors(include_url=False)[0]
        kind, shown, location = first["type"], self._shown(first["input"]), first["loc"][1:]
        for start, problem in _UNREAD.items():
            if kind.startswith(start) and kind.endswith("_parsing"):
                return Unfit(f"{shown} {problem}", location)
        return Unfit(first["msg"] + ("" if kind == "missing" else f", not {shown}"), location)

    def _shown(self, value: object) -> str:
        return "this value" if self._has_secrets else clipped(repr(value), 80)


def _is_bracketed(word: str) -> bool:
    return word.strip()[:1] in ("[", "{") or word.strip()[:2] in ("('", '("')


def _scalar(word: str) -> object:
    with suppress(ValueError):
        return literals.load(word)
    return word


def _is_number(text: str) -> bool:
    with suppress(ValueError):
        float(text)
        return True
    return False


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()
