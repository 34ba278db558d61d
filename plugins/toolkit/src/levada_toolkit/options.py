"""Builds components from job data."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

import attrs
import cattrs
import cattrs.cols
from attrs import NOTHING
from cattrs.gen import make_dict_structure_fn_from_attrs
from cattrs.gen import override as rename

from levada.errors import JobError, Problem, suggest
from levada.registry import registry
from levada.secrets import Secret
from levada_toolkit.text import Text

__all__ = ["build", "given_options", "members", "options_of", "override"]


T = TypeVar("T")
_SCALARS: dict[type, tuple[str, str]] = {
    int: ("a whole number", r"[-+]?\d+(_\d+)*"),
    float: ("a number", r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"),
    bool: ("true or false", r"(?i)true|false"),
}


def members(kind: Any) -> tuple[Any, ...]:
    """The alternatives of a union type; none for any other type."""
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else ()


def given_options(component: Any, without: type = object) -> dict[str, Any]:
    """The options that differ from their defaults, less those that a base class declares."""

    def default(field: Any) -> Any:
        made = field.default
        return made.factory() if isinstance(made, attrs.Factory) else made  # type: ignore[arg-type]

    fields = options_of(cast(type, type(component))).items()
    values = ((name, field, getattr(component, field.name)) for name, field in fields)
    return {
        name: value
        for name, field, value in values
        if name not in options_of(without) and value != default(field)
    }


def build(cls: type[T], data: Any) -> T:
    """Make `cls` from job data, or raise a JobError that lists every mistake."""
    try:
        return _converter().structure(data, cls)
    except cattrs.BaseValidationError as group:
        raise JobError(*_problems(group)) from None


def override(component: T, changes: Mapping[str, Any]) -> T:
    """A copy of `component` with some options built anew from job data."""
    known = options_of(cast(type, type(component)))
    problems, built = _unknown(changes, known), {}
    for key in changes.keys() & known.keys():
        try:
            built[known[key].name] = build(known[key].type, changes[key])  # type: ignore[arg-type]
        except JobError as error:
            problems += error.under(key)
    if problems:
        raise JobError(*problems)
    return attrs.evolve(component, **built)  # type: ignore[misc]


def _unknown(data: Mapping[str, Any], known: Mapping[str, Any]) -> list[Problem]:
    unknown = (key for key in data if key not in known)
    return [Problem(f"unknown option. {suggest(str(k), known)}", (k,)) for k in unknown]


def _problems(error: BaseException) -> Iterator[Problem]:
    if isinstance(error, cattrs.ClassValidationError | cattrs.IterableValidationError):
        noted, bare = error.group_exceptions()
        for inner, note in noted:
            key = note.name.rstrip("_") if hasattr(note, "name") else note.index
            yield from JobError(*_problems(inner)).under(key)
        for inner in bare:
            yield from _problems(inner)
    elif isinstance(error, JobError):
        yield from error.problems
    else:
        yield Problem("is required." if isinstance(error, KeyError) else str(error))


def _expect(value: Any, shape: Any, expected: str) -> None:
    if not isinstance(value, shape):
        found = {dict: "a block of options", list: "a list", NoneType: "nothing"}.get(type(value))
        raise JobError(f"expected {expected}, found {found or 'a single value'}.")


def _text(value: Any) -> str:
    if not hasattr(value, "__fspath__"):
        _expect(value, str | int | float, "a single value")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _scalar(value: Any, kind: type) -> Any:
    text, (expected, pattern) = _text(value), _SCALARS[kind]
    if not re.fullmatch(pattern, text):
        raise JobError(f'expected {expected}, found "{text}".')
    return text.lower() == "true" if kind is bool else kind(text)


def _choice(value: Any, kind: Any) -> Any:
    choices = {str(choice).lower(): choice for choice in get_args(kind)}
    if (text := _text(value)).lower() not in choices:
        raise JobError(f'"{text}" is not one of {", ".join(map(str, get_args(kind)))}.')
    return choices[text.lower()]


def _union(value: Any, kind: Any) -> Any:
    unset = isinstance(value, Text) and value.plain and value in ("", "~", "null")
    if NoneType in members(kind) and (value is None or unset):
        return None
    shape = type(value) if isinstance(value, list | dict) else None
    *first, last = sorted(
        (member for member in members(kind) if member is not NoneType),
        key=lambda m: (dict if attrs.has(m) else get_origin(m)) is shape,
    )
    for member in first if shape is None else ():
        try:
            return build(member, value)
        except JobError:
            continue
    return build(last, value)


def _class(value: Any, cls: Any) -> Any:
    if isinstance(value, cls):
        return value
    if hasattr(cls, "shorthand") and not isinstance(value, dict):
        value = {cls.shorthand: value}
    _expect(value, dict, "a block of options")
    if "kind" in vars(cls):  # A role such as Auth: `type` names the component that fills it.
        try:
            chosen = registry().load(cls.kind, _text(value.get("type", "")))
        except JobError as error:
            raise JobError(*error.under("type")) from None
        return build(chosen, {key: item for key, item in value.items() if key != "type"})
    problems = _unknown(value, options_of(cls))
    try:
        made = _structure(cls, frozenset(value.keys() & options_of(cls)))(value, cls)
    except cattrs.BaseValidationError as group:
        problems += _problems(group)
    if problems:
        raise JobError(*problems)
    return made


@cache
def _structure(cls: type, given: frozenset[str]) -> Any:
    """cattrs compiles code for each option, so it is shown only those given or required."""
    keys = {f.name: k for k, f in options_of(cls).items() if k in given or f.default is NOTHING}
    fields = [field for field in attrs.fields(cls) if field.name in keys]
    names: Any = {name: rename(rename=key) for name, key in keys.items()}
    return make_dict_structure_fn_from_attrs(fields, cls, _converter(), **names)


def _secret(value: Any, _: type) -> Secret:
    if isinstance(value, Secret):
        return value
    sources = {getattr(part, "source", None) for part in getattr(value, "parts", ())}
    return Secret(_text(value), literal=isinstance(value, Text) and sources != {"env"})


def _collection(kind: Any) -> Any:
    def mapping(value: Any, _: Any) -> Any:
        _expect(value, dict, "a block of names and values")
        return _converter().gen_structure_mapping(kind)(value, kind)

    def sequence(value: Any, _: Any) -> Any:
        items = value if isinstance(value, list | tuple) else [value]
        return cattrs.cols.list_structure_factory(kind, _converter())(items, kind)

    return mapping if get_origin(kind) is dict else sequence


@cache
def _converter() -> cattrs.Converter:
    converter, origin = cattrs.Converter(), cast(Any, get_origin)
    hooks: tuple[tuple[Any, Any], ...] = (
        (lambda kind: kind is Secret, _secret),
        (lambda kind: origin(kind) is Literal, _choice),
        (members, _union),
        (attrs.has, _class),
        (lambda kind: hasattr(kind, "from_option"), lambda value, kind: kind.from_option(value)),
    )
    for applies, hook in hooks:
        converter.register_structure_hook_func(applies, hook)
    converter.register_structure_hook_factory(
        lambda kind: origin(kind) in (list, dict), _collection
    )
    # cattrs looks at hooks by class first, and so also sends the subclasses of str to this one.
    converter.register_structure_hook(str, lambda v, kind: getattr(kind, "from_option", _text)(v))
    for primitive in _SCALARS:
        converter.register_structure_hook(primitive, _scalar)
    return converter


@cache
def options_of(cls: type) -> "dict[str, attrs.Attribute[Any]]":
    """A class's options by the names that users type, its own before those it inherits."""
    fields = attrs.fields(attrs.resolve_types(cls)) if attrs.has(cls) else ()
    return {f.name.rstrip("_"): f for f in sorted(fields, key=lambda f: f.inherited) if f.init}
