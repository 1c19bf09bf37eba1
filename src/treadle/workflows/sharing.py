"""The arguments that the items of an `each` share, which a process reads and loads once."""

import threading
from collections.abc import Mapping
from functools import partial

from pydantic_core import from_json

from treadle.jobs.spec import Spec
from treadle.model.exchanges import Claim
from treadle.model.states import Kind
from treadle.serialization.copying import Copier, Uncopyable, copier, lookup_copier
from treadle.serialization.signature import Arguments
from treadle.stores import Store
from treadle.support.errors import StoreUnavailable
from treadle.workflows.lookups import only_looks_up
from treadle.workflows.references import MAX_COPY, is_reference
from treadle.workflows.results import load_arguments


class Shared:
    def __init__(self, item: Claim, store: Store) -> None:
        """It reads the store."""
        plans = [each.plan for each in store.get([item.parent or ""]) if each.plan]
        if not plans:
            raise StoreUnavailable(f"the store does not show the each() of {item.id}; try again")
        self._document: str = from_json(plans[0])["shared"]
        self._store = store
        self._lock = threading.Lock()
        self._copiers: dict[Spec, Copier] = {}
        self.refers = is_reference(self._document)
        """Whether `arguments` may read the store too."""
        self.size = MAX_COPY if self.refers else len(self._document)

    def arguments(self, spec: Spec, specs: Mapping[str, Spec]) -> Arguments:
        """A copy that the item's job is free to change."""
        with self._lock:
            if not (copy := self._copiers.get(spec)):
                load = partial(load_arguments, self._document, spec, self._store, specs)
                loaded = load()
                try:
                    copy = self._copiers[spec] = _copier_for(spec, loaded)
                except Uncopyable:
                    self._copiers[spec] = load
                    return loaded
        arguments: Arguments = copy()
        return arguments


def _copier_for(spec: Spec, arguments: Arguments) -> Copier:
    # The arguments of other jobs also go elsewhere than to their functions.
    is_plain = spec.kind is Kind.JOB and not (spec.is_remote or spec.is_batch)
    copiers = {
        name: (lookup_copier if is_plain and only_looks_up(spec.function, name) else copier)(value)
        for name, value in arguments.items()
    }
    return lambda: {name: copy() for name, copy in copiers.items()}
