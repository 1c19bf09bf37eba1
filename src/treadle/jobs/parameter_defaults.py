"""The defaults of jobs' parameters, which workers put in the store for searches to match.

A payload has only the arguments that were given. A default is stored as its digest, since it may be
a key from the environment.
"""

from collections.abc import Mapping
from enum import Enum

from pydantic_core import from_json

from treadle.jobs.keys import digest, spelled
from treadle.jobs.spec import Spec, without_each
from treadle.model.documents import ANY_REVISION, DocumentChange
from treadle.model.ids import new_id
from treadle.stores import Store
from treadle.support.documents import as_json

_KIND = "defaults"


def digest_of(value: object) -> str | None:
    """`None` unless the value is text, a number, a bool, `None`, or an enum's member for one."""
    plain = value.value if isinstance(value, Enum) else value
    return digest(spelled(plain)) if isinstance(plain, str | int | float | None) else None


def declare_defaults(store: Store, specs: Mapping[str, Spec]) -> None:
    stored, changes = declared_defaults(store), []
    for name, spec in specs.items():
        digests = {x.name: digest_of(x.default) for x in spec.signature.parameters.values()}
        digests = {parameter: found for parameter, found in digests.items() if found}
        if name == without_each(name) and digests != stored.get(name, {}):
            body = as_json(digests) if digests else None
            changes.append(DocumentChange(_KIND, name, ANY_REVISION, new_id(), body))
    if changes:
        store.change_documents(changes)


def declared_defaults(store: Store) -> dict[str, dict[str, str]]:
    """For each job's name, the digest of each parameter's default."""
    return {document.name: from_json(document.body) for document in store.documents(_KIND, None)}
