"""Listing limits, and steering them while jobs wait."""

import builtins
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TypeAlias

from treadle.admin.limit_usage import Limit, Survey, about, usage_of
from treadle.events.bus import announce
from treadle.jobs.declarations import About, declarations, settings_for
from treadle.jobs.keys import TypedKey, readings
from treadle.jobs.limits import Throttle
from treadle.model.gates import (
    ALL_KEYS,
    FOREVER,
    LIMIT_KINDS,
    code_target,
    key_target,
    split_target,
)
from treadle.model.records import LimitChange, LimitSettings
from treadle.model.time import Duration, instant, micros
from treadle.runtime.registry import Registry
from treadle.support.batching import batches
from treadle.support.errors import UsageError
from treadle.support.text import checked_count, checked_name, clipped, suggestion

Fields: TypeAlias = Mapping[str, int | str | None]
Kinds: TypeAlias = Mapping[str, About]

_NO_OVERRIDE: Fields = dict.fromkeys(("concurrency", "burst", "interval", "about"))
_NO_STOP: Fields = dict.fromkeys(("paused_until", "snoozed_until", "failures", "cooldown_until"))
_MOST_CHANGES = 200
"""In one commit, since no job behind a gate starts meanwhile."""


class Limits:
    """`app.limits`. Changes are kept by the store, and apply at once to jobs that already wait.

    A limit's name is its `name=`, or else its job's name. Its key is the value of `by`, or a tuple
    of those. With no key, a method applies to all the limit's keys.

    ```python
    app.limits.set("crm", key="acme", concurrency=1)
    app.limits.pause("crm", until=600)
    ```

    Each method raises `UsageError` for a name that neither the code nor the store knows.
    """

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def names(self) -> builtins.list[str]:
        """The name of every limit, in use or not."""
        return sorted(Survey(self._registry.store, self._own()).names())

    def list(self, name: str | None = None) -> builtins.list[Limit]:
        """Each key that has jobs due or running, an override, a pause or a count of failures."""
        name = None if name is None else checked_name(name, "limit")
        announce(self._registry.store.fire_timers())
        survey = Survey(self._registry.store, self._own())
        if name is not None and name not in survey.names():
            raise _unknown(name, survey.names())
        return builtins.list(survey.limits(name))

    def set(
        self,
        name: str,
        key: object = None,
        *,
        concurrency: int | None = None,
        throttle: Throttle | None = None,
    ) -> None:
        """Override the size in the code, until `reset`. Jobs that are running go on.

        With no key, it also replaces what single keys were given.

        Args:
            name: The limit.
            key: One of its keys.
            concurrency: How many may run at once.
            throttle: The rate and burst. Its `by` and `name` are ignored.

        Raises:
            UsageError: The size is below 1, or is not 1 for an ordered limit; or the code gives
                the limit no concurrency, or no throttle, to override.
        """
        name, kinds = self._known(name)
        fields: dict[str, int | str | None] = {}
        if concurrency is not None:
            fields["concurrency"] = checked_count(concurrency, "concurrency")
            slots = _of_kind(name, kinds, "concurrency")
            if concurrency != 1 and any(kind.ordered for kind in slots.values()):
                raise UsageError(
                    f"concurrency={concurrency} is not allowed, as the limit {name!r} is ordered; "
                    "its size is always 1"
                )
        if throttle is not None:
            if not isinstance(throttle, Throttle):
                raise UsageError(
                    f"throttle={throttle!r} does not say enough; give a count and a period, as in "
                    "Throttle(100, per=60)"
                )
            fields |= settings_for(throttle, About())
        if not fields:
            raise UsageError(f"nothing to set for {name!r}; give a concurrency or a throttle")
        given = {"concurrency": concurrency, "throttle": throttle}
        targets = [
            self._targets(name, key, _of_kind(name, kinds, kind))
            for kind, size in given.items()
            if size is not None
        ]
        replaced = self._single_keys(name, fields) if key is None else []
        self._change((targets[0], fields), (replaced, dict.fromkeys(fields)))

    def reset(self, name: str, key: object = None) -> None:
        """Go back to the size in the code. A pause stays.

        A single key goes back to what all keys were given, if they were.
        """
        name, kinds = self._known(name)
        others = self._single_keys(name, _NO_OVERRIDE) if key is None else []
        self._change((self._targets(name, key, kinds, undoing=True) + others, _NO_OVERRIDE))

    def pause(
        self, name: str, key: object = None, *, until: datetime | Duration | None = None
    ) -> None:
        """Start none of those jobs. Those that are running go on, and more can be enqueued.

        Args:
            name: The limit.
            key: One of its keys.
            until: A time, or a length of time from now. By default, until `resume`.
        """
        name, kinds = self._known(name)
        end, now = FOREVER, self._registry.store.now()
        if isinstance(until, datetime):
            if (end := instant(until, "until")) <= now:
                raise UsageError(f"until={until.isoformat()} has passed; give a later time")
        elif until is not None:
            end = now + max(1, micros(until, "until", positive=True))
        # A pause of all keys also holds those that were resumed singly during an earlier one.
        exempt = self._single_keys(name, ["paused_until"], 0) if key is None else []
        self._change(
            (self._targets(name, key, kinds), {"paused_until": end}),
            (exempt, {"paused_until": None}),
        )

    def resume(self, name: str, key: object = None) -> None:
        """Let those jobs start again. It ends a pause, a whole key's snooze, and a cooldown."""
        name, kinds = self._known(name)
        targets, fields = self._targets(name, key, kinds, undoing=True), _NO_STOP
        if key is None:
            targets += self._single_keys(name, _NO_STOP)
        elif any(
            settings.paused_until
            for settings in self._registry.store.limit_settings([key_target(name, ALL_KEYS)])
        ):
            fields = {**_NO_STOP, "paused_until": 0}  # Zero exempts it from the pause of all keys.
        self._change((targets, fields))

    def _change(self, *groups: tuple[Iterable[str], Fields]) -> None:
        changes = [LimitChange(target, fields) for targets, fields in groups for target in targets]
        for some in batches(changes, _MOST_CHANGES):
            announce(self._registry.store.set_limits(some))

    def _own(self) -> dict[str, LimitSettings]:
        return {
            target: LimitSettings(target)._replace(**fields)  # type: ignore[arg-type]
            for target, fields in declarations(self._registry.specs)
        }

    def _known(self, name: str) -> tuple[str, Kinds]:
        """The name without stray spaces, and what is known of each kind of limit that has it."""
        name, store = checked_name(name, "limit"), self._registry.store
        targets = {code_target(kind, name): kind for kind in LIMIT_KINDS}
        declared = self._own() | {x.target: x for x in store.limit_settings(builtins.list(targets))}
        kinds = {kind: about(declared[x]) for x, kind in targets.items() if x in declared}
        # No worker has declared it yet, as just after an upgrade. Its jobs may still tell of it.
        for (its_name, value), usage in () if kinds else usage_of(store).items():
            for kind, gate in usage.gates.items() if its_name == name else ():
                kinds[kind] = About(None if value else [], gate.ordered)
        if not kinds and name not in (names := self.names()):
            raise _unknown(name, names)
        return name, kinds or dict.fromkeys(LIMIT_KINDS, About())

    def _targets(
        self, name: str, key: object, kinds: Kinds, *, undoing: bool = False
    ) -> builtins.list[str]:
        """The targets of the settings for one key, or for all keys.

        A typed key such as `7` may be the number or the text. If one of those has jobs, it is the
        one meant, and otherwise both are. `undoing` also takes those with no jobs, since an earlier
        change may have gone to both.
        """
        if key is None:
            return [key_target(name, ALL_KEYS)]
        if len(values := _possible_keys(name, key, kinds)) > 1:
            usage = usage_of(self._registry.store)
            idle = [value for value in values if (name, value) not in usage]
            if used := [value for value in values if value not in idle]:
                values = used[:1] + idle * undoing
        return [key_target(name, value) for value in values]

    def _single_keys(
        self, name: str, fields: Iterable[str], value: int | None = None
    ) -> builtins.list[str]:
        """The targets of the limit's keys that have any of these fields, or have it at `value`."""
        found = []
        for settings in self._registry.store.limit_settings(None):
            its_name, rest = split_target(settings.target)
            if its_name == name and not rest.startswith((ALL_KEYS, "@")):
                present = {getattr(settings, field) for field in fields} - {None}
                if present and value in (None, *present):
                    found.append(settings.target)
        return found


def _unknown(name: str, known: Iterable[str]) -> UsageError:
    return UsageError(
        f"there is no limit named {name!r}. {suggestion(name, known)} "
        "If it is new, first start a worker that has its code"
    )


def _of_kind(name: str, kinds: Kinds, wanted: str) -> Kinds:
    if found := {kind: known for kind, known in kinds.items() if kind.endswith(wanted)}:
        return found
    has = " and a ".join(sorted({kind.removeprefix("shared-") for kind in kinds}))
    raise UsageError(
        f"the limit {name!r} has no {wanted} to override, only a {has}; "
        f"set or pause that, or give its jobs a {wanted} in the code"
    )


def _possible_keys(name: str, key: object, kinds: Kinds) -> list[str]:
    """The readings of a key that suit the limit's `by`. So `"7"` finds a key that is an int."""
    if all(kind.parts == [] for kind in kinds.values()):
        raise UsageError(f"the limit {name!r} has no `by`, and so no keys; leave the key out")
    exact = readings(key)
    as_text = TypedKey(key if isinstance(key, str) else exact[0])
    for values in (exact, readings(as_text)):
        if suited := [x for x in values if any(kind.allows(x) for kind in kinds.values())]:
            return suited
    parts = next(kind.parts for kind in kinds.values() if kind.parts)
    raise UsageError(
        f"{clipped(repr(key), 80)} cannot be a key of the limit {name!r}; "
        f"give {'a tuple of ' * (len(parts) > 1)}{', '.join(parts)}"
    )
