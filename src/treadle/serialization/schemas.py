"""What pydantic's schema of an annotation says about where each input goes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, TypeAlias

from pydantic_core import SchemaValidator, core_schema, from_json

Reader: TypeAlias = Callable[[str], Any]
InputPath: TypeAlias = tuple[Any, ...]
"""The keys that lead to a field's input. An `AliasPath` has several."""

_PLAIN_NODES = frozenset({
    "any", "none", "bool", "int", "float", "str", "literal", "list", "tuple", "dict", "typed-dict",
    "typed-dict-field", "union", "nullable", "definitions", "definition-ref",
})  # fmt: skip
_READ_ALIKE = _PLAIN_NODES - {"union", "literal"}


def is_plain(schema: Mapping[str, Any]) -> bool:
    """Whether it has only built-in classes, and no validator or serializer of the user's."""
    return all(
        node["type"] in _PLAIN_NODES and not any(key.startswith("serialization") for key in node)
        for node, _ in _nodes(schema, dict)
    )


def json_reader(schema: Any, validator: Any) -> Reader:
    """What parses and validates a document.

    pydantic is slow to build what `Any` stands for, so that is parsed first, if the schema reads
    Python's values just as it reads JSON.
    """
    kinds = {node["type"] for node, _ in _nodes(schema, dict)}
    if "any" in kinds and kinds <= _READ_ALIKE and "'strict': True" not in repr(schema):
        return lambda text: validator.validate_python(from_json(text), by_alias=False, by_name=True)
    return partial(validator.validate_json, by_alias=False, by_name=True)


def object_reader(members: Mapping[str, Mapping[str, Any]]) -> Reader | None:
    """For an object with any of these members, each given as the schema of a tuple of one.

    `None` if one of them would be read differently as a field than by itself.
    """
    if any(map(_minds_being_a_field, members.values())):
        return None
    fields = {}
    definitions: dict[str, Any] = {}
    for name, schema in members.items():
        definitions |= {shared["ref"]: shared for shared in schema.get("definitions", ())}
        [item] = schema.get("schema", schema)["items_schema"]
        fields[name] = core_schema.typed_dict_field(item, required=False)
    whole = core_schema.typed_dict_schema(fields, extra_behavior="forbid")
    schema = core_schema.definitions_schema(whole, list(definitions.values()))
    return json_reader(schema, SchemaValidator(schema))


def _minds_being_a_field(schema: Mapping[str, Any]) -> bool:
    """A field's default is filled in, and its validators are told of it and of its neighbours."""
    return any(
        node["type"] in ("default", "with-info")
        for node, owner in _nodes(schema, dict)
        if owner is dict
    )


class Schema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = schema

    @cached_property
    def inputs(self) -> Mapping[type, dict[str, list[InputPath]]]:
        """For each class, where each field is looked for, in order.

        A typed dict does not know its class at run time, so all their fields are under `dict`.
        """
        found: defaultdict[type, dict[str, list[InputPath]]] = defaultdict(dict)
        for node, kind in _nodes(self._schema, dict):
            if node["type"] not in ("model-fields", "typed-dict", "dataclass-args"):
                continue
            fields = node["fields"]
            named = fields if isinstance(fields, dict) else {f["name"]: f for f in fields}
            aliases = {name: _alias_paths(field) for name, field in named.items()}
            taken = {path for paths in aliases.values() for path in paths}
            known = found[dict if node["type"] == "typed-dict" else kind]
            for name, paths in aliases.items():
                by_name = [] if paths and (name,) in taken else [(name,)]
                known[name] = list(dict.fromkeys([*paths, *known.get(name, ()), *by_name]))
        return found

    @cached_property
    def member_validators(self) -> list[SchemaValidator]:
        """A validator for the members of each set."""
        definitions = self._schema.get("definitions", [])
        return [
            SchemaValidator(
                {"type": "definitions", "schema": node["items_schema"], "definitions": definitions}
            )
            for node, _ in _nodes(self._schema, dict)
            if node["type"] in ("set", "frozenset") and "items_schema" in node
        ]


def _alias_paths(field: Mapping[str, Any]) -> list[InputPath]:
    """pydantic writes an alias as a key, a path of keys, or a list of paths."""
    alias = field.get("validation_alias")
    if not isinstance(alias, list):
        return [(alias,)] if alias else []
    return list(map(tuple, alias)) if isinstance(alias[0], list) else [tuple(alias)]


def _nodes(schema: Any, kind: type) -> Iterator[tuple[Mapping[str, Any], type]]:
    """Each node of one of pydantic's schemas, with the class that it is part of."""
    if isinstance(schema, dict):
        is_node = isinstance(schema.get("type"), str)
        if is_node:
            kind = schema.get("cls", kind)
            yield schema, kind
        ignored = ("default", "metadata", "serialization") if is_node else ()
        schema = [inner for key, inner in schema.items() if key not in ignored]
    for inner in schema if isinstance(schema, list | tuple) else ():
        yield from _nodes(inner, kind)
