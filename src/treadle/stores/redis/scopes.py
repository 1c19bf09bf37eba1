"""A worker's scope as scripts take it. Redis keeps a long list of names, so that is sent once."""

from typing import Any

from treadle.model.exchanges import Scope
from treadle.model.ids import new_id

_MANY_NAMES = 100


class Scopes:
    def __init__(self) -> None:
        self._sent: dict[str, tuple[frozenset[str], str]] = {}
        """By worker, the names that Redis was last asked to keep, and their id."""

    def encode(self, worker: str, scope: Scope) -> dict[str, Any]:
        fields = {field: value for field, value in scope._asdict().items() if value is not None}
        if len(scope.names) >= _MANY_NAMES:
            names, names_id = self._sent.get(worker, (None, ""))
            if names is scope.names or names == scope.names:
                del fields["names"]
            else:
                names_id = new_id()
            self._sent[worker], fields["names_id"] = (scope.names, names_id), names_id
        return fields

    def forget(self, worker: str) -> None:
        """The worker's names are sent again, if it makes another exchange."""
        self._sent.pop(worker, None)
