"""JSON Schema, derived from the option declarations."""

from contextlib import suppress
from inspect import getdoc
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import attrs

from levada.errors import JobError
from levada.registry import registry
from levada.secrets import Secret
from levada_toolkit.options import members, options_of

__all__ = ["any_of", "class_schema", "components", "default_of", "type_schema"]


_PLACEHOLDER = {"type": "string", "pattern": r"\$\{|\(%"}
_TYPES = {int: "integer", float: "number", bool: "boolean"}


def components(kind: str) -> dict[str, Any]:
    """The classes of one kind that load."""
    found = {}
    for name in registry().names(kind):
        with suppress(JobError):
            found[name] = registry().load(kind, name)
    return found


def default_of(field: "attrs.Attribute[Any]") -> Any:
    """An option's default if it is text, a number or a boolean; else None."""
    default: Any = field.default
    return (
        default if isinstance(default, str | int | float) and default is not attrs.NOTHING else None
    )


def class_schema(cls: type, **extra: Any) -> dict[str, Any]:
    """The schema of a class's options, with `extra` properties beside them."""
    properties = {
        name: type_schema(field.type)
        | {"description": field.metadata.get("help", "")}
        | ({} if default_of(field) is None else {"default": field.default})
        for name, field in options_of(cls).items()
    }
    return {
        "type": "object",
        "description": (getdoc(cls) or "").partition("\n\n")[0],
        "properties": extra | properties,
        "required": [name for name, f in options_of(cls).items() if f.default is attrs.NOTHING],
        "additionalProperties": False,
    }


def type_schema(kind: Any) -> dict[str, Any]:
    """The schema of an option's type. A placeholder may stand for any single value."""
    arguments = get_args(kind)
    if hasattr(kind, "json_schema"):
        return dict(kind.json_schema())
    if members(kind):
        return {"anyOf": [type_schema(member) for member in arguments]}
    if get_origin(kind) is Literal:
        return {"anyOf": [{"enum": list(arguments)}, _PLACEHOLDER]}
    if get_origin(kind) is list:
        item = type_schema(arguments[0])
        return {"anyOf": [{"type": "array", "items": item}, item]}
    if get_origin(kind) is dict:
        return {"type": "object", "additionalProperties": type_schema(arguments[1])}
    if attrs.has(kind) and "kind" in vars(kind):
        found = components(vars(kind)["kind"]).items()
        return any_of([class_schema(cls, type={"const": n}) for n, cls in found])
    if attrs.has(kind):
        block = class_schema(kind)
        return {"anyOf": [block, type_schema(str)]} if hasattr(kind, "shorthand") else block
    if kind in _TYPES:
        return {"anyOf": [{"type": _TYPES[kind]}, _PLACEHOLDER]}
    if kind is Secret or (isinstance(kind, type) and issubclass(kind, str)):
        return {"type": ["string", "number", "boolean"], "writeOnly": kind is Secret}
    return {"type": "null"} if kind is NoneType else {}


def any_of(schemas: list[dict[str, Any]]) -> dict[str, Any]:
    """The schema that allows each of these, of which there may be none."""
    return {"anyOf": schemas or [{"not": {}}]}
