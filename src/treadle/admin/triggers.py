"""Looking at a store's triggers, and removing one."""

import builtins
from dataclasses import dataclass

from treadle.client.why import Why
from treadle.client.workers import live_workers
from treadle.model.time import SECOND, spoken
from treadle.runtime.registry import Registry
from treadle.support import system
from treadle.support.errors import UsageError
from treadle.support.text import checked_name, counted, suggestion
from treadle.triggers.roster import Roster
from treadle.triggers.upkeep import oldest_unread


class TriggerNotFound(UsageError, LookupError):
    """No trigger has this name."""


@dataclass(frozen=True, slots=True)
class Trigger:
    """A job that events start, from `app.triggers.list()`."""

    name: str
    """The name of its job. That of a callback is such as `on_fail(billing.charge)`."""
    types: list[str]
    of: list[str] | None
    steps: bool
    workers: int
    """How many live workers declare it."""
    behind: float
    """The age in seconds of the oldest event that it has yet to look at, matching or not."""
    absent: float
    """The seconds for which workers have run without it. At the app's retention it is dropped."""


class Triggers:
    """`app.triggers`: the triggers and callbacks that workers have declared in the store."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def list(self) -> builtins.list[Trigger]:
        """Every trigger, by name, with how far behind it is."""
        store = self._registry.store
        roster, triggers = Roster.load(store), []
        declared = [set(worker.triggers) for worker in live_workers(store)]
        for cursor, names in roster.cursors.items():
            oldest = oldest_unread(store, cursor)
            behind = 0 if oldest is None else max(0, store.now() - oldest) / SECOND
            for name in names:
                selector = roster.selector(name)
                trigger = Trigger(
                    name, [*selector.types], [*selector.of] if selector.of else None,
                    selector.steps, sum(name in known for known in declared), behind,
                    roster.absences.get(name, 0) / SECOND,
                )  # fmt: skip
                triggers.append(trigger)
        return sorted(triggers, key=lambda trigger: trigger.name)

    def get(self, name: str) -> Trigger:
        """One trigger. Raises `TriggerNotFound`."""
        triggers = {trigger.name: trigger for trigger in self.list()}
        if found := triggers.get(checked_name(name, "name")):
            return found
        raise TriggerNotFound(f"there is no trigger {name!r}. {suggestion(name, triggers)}")

    def remove(self, name: str) -> None:
        """Drop a trigger now, so that the events that it has yet to see are no longer kept.

        Raises:
            TriggerNotFound: No trigger has this name.
            UsageError: A live worker declares it.
        """
        store = self._registry.store
        while True:
            roster = Roster.load(store)
            if (trigger := self.get(name)).workers:
                raise UsageError(
                    f"the trigger {trigger.name!r} is declared by a live worker, so it cannot be "
                    "removed; first deploy code without it"
                )
            roster.drop(trigger.name)
            if roster.save(store):
                return

    def why(self, name: str) -> Why:
        """Whether it is being delivered to, and if not, why."""
        trigger = self.get(name)
        lag = f"is {spoken(trigger.behind)} behind" if trigger.behind else "has seen every event"
        subject = f"The trigger {trigger.name} {lag}"
        if trigger.behind and (full := self._registry.store.why_full()):
            return Why(f"{subject}, and {full}.", stuck=True)
        if trigger.workers:
            text = f"{subject}; it is declared by {counted(trigger.workers, 'live worker')}."
            return Why(text, f"treadle jobs list --name {system.quoted(trigger.name)}")
        if not live_workers(self._registry.store):
            text = f"{subject}, and there is no live worker to start it."
            return Why(text, "treadle worker TARGET", stuck=True)
        text = (
            f"{subject}, and no live worker declares it. Its events are kept until one does, or "
            "until workers have run for the retention without it."
        )
        return Why(text, f"treadle triggers remove {system.quoted(trigger.name)}", stuck=True)
