"""Builds components from job data.

A component is built once, so its data is walked as it comes. cattrs would first compile code for
each class, and serves only the types that a plugin adds.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

import attrs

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
        return cast(T, (_builder(cls) or _foreign)(data, cls))
    except JobError:
        raise
    except Exception as error:  # From a plugin's own conversion or check.
        raise JobError(*_problems(error)) from None


def override(component: T, changes: Mapping[str, Any]) -> T:
    """A copy of `component` with some options built anew from job data."""
    known = options_of(cast(type, type(component)))
    problems = _unknown(changes, known)
    given = ((key, _type_of(field), changes[key]) for key, field in known.items() if key in changes)
    built = _each(given, problems)
    if problems:
        raise JobError(*problems)
    return attrs.evolve(component, **_arguments(built, known))  # type: ignore[misc]


def _arguments(built: dict[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    return {known[key].alias: value for key, value in built.items()}


def _each(parts: Iterable[tuple[Any, Any, Any]], problems: list[Problem]) -> dict[Any, Any]:
    """Builds each key's value as its type, or adds to the problems."""
    built = {}
    for key, kind, value in parts:
        try:
            built[key] = build(kind, value)
        except JobError as error:
            problems += error.under(key)
    return built


def _unknown(data: Mapping[str, Any], known: Mapping[str, Any]) -> list[Problem]:
    unknown = (key for key in data if key not in known)
    return [Problem(f"unknown option. {suggest(str(k), known)}", (k,)) for k in unknown]


def _problems(error: BaseException) -> Iterator[Problem]:
    if hasattr(error, "group_exceptions"):  # cattrs' own.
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
    known = options_of(cls)
    problems, built = _unknown(value, known), dict[str, Any]()
    unknown = len(problems)
    for field in attrs.fields(cls):
        if (key := field.name.rstrip("_")) in known and key in value:
            built |= _each([(key, _type_of(field), value[key])], problems)
        elif key in known and field.default is attrs.NOTHING:
            problems.append(Problem("is required.", (key,)))
    if len(problems) == unknown:
        try:
            made = cls(**_arguments(built, known))
        except Exception as error:
            problems += _problems(error)
    if problems:
        raise JobError(*problems)
    return made


def _secret(value: Any, _: type) -> Secret:
    if isinstance(value, Secret):
        return value
    sources = {getattr(part, "source", None) for part in getattr(value, "parts", ())}
    return Secret(_text(value), literal=isinstance(value, Text) and sources != {"env"})


def _collection(value: Any, kind: Any) -> Any:
    problems: list[Problem] = []
    if get_origin(kind) is dict:
        _expect(value, dict, "a block of names and values")
        key_kind, item_kind = get_args(kind) or (Any, Any)
        items = _each(((key, item_kind, item) for key, item in value.items()), problems)
        keys = _each(((key, key_kind, key) for key in items), problems)
        built: Any = {keys.get(key): item for key, item in items.items()}
    else:
        (item_kind,) = get_args(kind) or (Any,)
        given = enumerate(value if isinstance(value, list | tuple) else [value])
        built = [*_each(((at, item_kind, item) for at, item in given), problems).values()]
    if problems:
        raise JobError(*problems)
    return built


def _builder(kind: Any) -> Callable[[Any, Any], Any] | None:
    if kind is Any or kind is None:
        return lambda value, _: value
    if hasattr(kind, "from_option"):
        return lambda value, _: kind.from_option(value)
    if origin := get_origin(kind):
        by_origin = {Literal: _choice, Union: _union, UnionType: _union}
        if origin in (list, dict) or origin in by_origin:
            return by_origin.get(origin, _collection)
    elif kind in _SCALARS or kind is Secret:
        return _secret if kind is Secret else _scalar
    elif isinstance(kind, type) and issubclass(kind, str):
        return lambda value, _: _text(value)
    return _class if attrs.has(kind) else None


def _type_of(field: "attrs.Attribute[Any]") -> Any:
    """A field with a converter takes as it is a value whose type nobody can build."""
    if field.converter and not _builder(field.type):
        try:
            _converter().get_structure_hook(field.type)
        except Exception:
            return Any
    return field.type


def _foreign(value: Any, kind: Any) -> Any:
    return _converter().structure(value, kind)


@cache
def _converter() -> Any:
    import cattrs

    converter = cattrs.Converter()
    converter.register_structure_hook_func(
        lambda kind: _builder(kind) is not None, lambda value, kind: build(kind, value)
    )
    # cattrs looks at hooks by class first.
    converter.register_structure_hook(str, lambda value, kind: build(kind, value))
    for primitive in _SCALARS:
        converter.register_structure_hook(primitive, _scalar)
    return converter


@cache
def options_of(cls: type) -> "dict[str, attrs.Attribute[Any]]":
    """A class's options by the names that users type, its own before those it inherits."""
    fields = attrs.fields(attrs.resolve_types(cls)) if attrs.has(cls) else ()
    return {f.name.rstrip("_"): f for f in sorted(fields, key=lambda f: f.inherited) if f.init}
