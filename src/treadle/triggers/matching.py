"""Finding the triggers that a stored event starts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from treadle.events.event import ROUTINE, split_callback_name, stored_as, type_of
from treadle.events.selector import Selector
from treadle.model.records import Clue, StoredEvent

_MOST_CLUES = 8
"""For one type of event. With more, searching a batch for each would cost more than reading it."""


class Matcher:
    """For some triggers. It remembers its answer for each name, as it sees every event."""

    def __init__(self, selectors: Mapping[str, Selector], all_triggers: frozenset[str]) -> None:
        self._selectors = selectors
        self._all_triggers = all_triggers
        self._covering = lru_cache(maxsize=10_000)(self._find_covering)
        self._whats = {what for x in selectors.values() for t in x.types for what in stored_as(t)}
        self.wants_routine_events = any(ROUTINE.intersection(x.types) for x in selectors.values())
        words: defaultdict[str, set[str]] = defaultdict(set)
        for what, word in {clue for selector in selectors.values() for clue in selector.clues()}:
            words[what].add(word)
        self.clues: list[Clue] = [
            (what, word)
            for what, some in words.items()
            for word in ([""] if "" in some or len(some) > _MOST_CLUES else some)
        ]

    def names_in(self, events: Iterable[StoredEvent]) -> set[str]:
        """The names in those events that are of a wanted type."""
        whats = self._whats
        return {event.name for event in events if event.what in whats}

    def covers(self, name: str, real_name: str) -> bool:
        return bool(self._covering(name, real_name))

    def triggers_for(self, event: StoredEvent, real_name: str) -> list[str]:
        """`real_name` is that of the job, if the event has its alias."""
        if event.what not in self._whats:
            return []
        kind = type_of(event)
        return [
            trigger
            for trigger, selector in self._covering(event.name, real_name)
            if kind in selector.types and (selector.steps or event.root is None)
        ]

    def _find_covering(self, name: str, real_name: str) -> list[tuple[str, Selector]]:
        # A glob that took in a trigger's own job would make it start itself without end.
        is_trigger = real_name in self._all_triggers or bool(split_callback_name(name))
        return [
            (trigger, selector)
            for trigger, selector in self._selectors.items()
            if selector.covers(real_name, exactly=True)
            or selector.covers(name, exactly=is_trigger or bool(split_callback_name(trigger)))
        ]
