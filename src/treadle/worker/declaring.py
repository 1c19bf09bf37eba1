"""Telling the store what a worker's code says of its jobs' limits and defaults."""

from treadle.jobs.declarations import declarations
from treadle.jobs.parameter_defaults import declare_defaults
from treadle.model.records import LimitChange
from treadle.runtime.registry import Registry
from treadle.stores import Store


class Declarer:
    """It says each thing only once, so that it never overrules a newer worker."""

    def __init__(self, registry: Registry, store: Store) -> None:
        self._specs = registry.specs
        self._store = store
        self._limits: list[LimitChange] = []
        self._names: set[str] = set()

    def declare(self) -> None:
        specs = dict(self._specs)
        limits = declarations(specs)
        if changes := [change for change in limits if change not in self._limits]:
            self._store.set_limits(changes)
            self._limits = limits
        if new := {name: specs[name] for name in specs.keys() - self._names}:
            declare_defaults(self._store, new)
            self._names |= new.keys()
