"""Writes the option reference of a project's plugins: `python -m levada_devkit.reference FILE`."""

import json
import sys
import tomllib
from collections.abc import Iterator
from inspect import getdoc
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import attrs

from levada.registry import GROUP, registry
from levada_toolkit import installed
from levada_toolkit.file_reader import FileReader
from levada_toolkit.file_writer import FileWriter
from levada_toolkit.options import members, options_of
from levada_toolkit.schema import default_of

_HEAD = """\
# Option reference

Generated from the components' classes by `python -m levada_devkit.reference docs/reference.md`.
`levada plugins NAME` prints the same options, also for plugins that are not listed here. Where a
list is expected, a single value will do.
"""
_WORDS = {str: "text", int: "integer", float: "number", bool: "boolean", Any: "any"}
# By the name of a class, which also stands for its subclasses.
_VALUES = {
    "Secret": "secret",
    "Location": "path",
    "Url": "URL",
    "Sql": "SQL",
    "Pairs": "names and values",
    "Body": "JSON",
    "str": "text",
}


def components_in(project: Path) -> dict[tuple[str, str], str]:
    """The distribution of each (kind, name) that the packages in a folder declare."""
    found = {}
    for pattern in ("pyproject.toml", "[!.]*/pyproject.toml", "[!.]*/*/pyproject.toml"):
        for file in project.glob(pattern):
            package = tomllib.loads(file.read_text("utf-8")).get("project", {})
            for entry in package.get("entry-points", {}).get(GROUP, ()):
                kind, name, *_ = entry.split(".")
                found[kind, name] = package["name"]
    return dict(sorted(found.items()))


class _Page:
    def __init__(self) -> None:
        self.blocks: list[type] = []  # Nested option classes, in the order of their first mention.

    def kind(self, kind: str, owners: dict[str, str]) -> Iterator[str]:
        classes = {name: registry().load(kind, name) for name in owners}
        bases = next(iter(classes.values())).__mro__
        role = next((base for base in bases if "kind" in vars(base)), object)
        yield f"## {kind.title()}s\n"
        if shared := options_of(role):
            yield f"Every {kind} takes these options.\n\n{self.table(shared)}"
        files = {
            base
            for base in (FileReader, FileWriter)
            for cls in classes.values()
            if issubclass(cls, base)
        }
        for shared_base in files:
            yield f"### File {kind}s\n\nEvery {kind} of files takes these options.\n"
            yield self.table(_own(shared_base, role))
        for name, cls in classes.items():
            base = next((base for base in files if issubclass(cls, base)), role)
            summary = " ".join((getdoc(cls) or "").partition("\n\n")[0].split())
            also = f" It also takes the [file options](#file-{kind}s)." * (base is not role)
            yield f"### {kind} `{name}`\n\n{summary} From `{owners[name]}`.{also}\n"
            if own := _own(cls, base):
                yield self.table(own)

    def table(self, fields: "dict[str, attrs.Attribute[Any]]") -> str:
        rows = ["| Option | Type | Default | Meaning |", "|---|---|---|---|"]
        for name, field in fields.items():
            cells = (f"`{name}`", self._type(field.type), _default(field), field.metadata["help"])
            rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        return "\n".join(rows) + "\n"

    def _type(self, kind: Any) -> str:
        if members(kind):
            return " or ".join(self._type(each) for each in members(kind) if each is not NoneType)
        if get_origin(kind) is Literal:
            return ", ".join(f"`{choice}`" for choice in get_args(kind))
        if get_origin(kind) in (list, dict):
            shape = "list" if get_origin(kind) is list else "map"
            return f"{shape} of {self._type(get_args(kind)[-1])}"
        if attrs.has(kind) and "kind" in vars(kind):
            return f"[{vars(kind)['kind']}](#{vars(kind)['kind']}s)"
        if attrs.has(kind):
            self.blocks += [kind] * (kind not in self.blocks)
            return f"[{kind.__name__}](#{kind.__name__.lower()})"
        named = (_VALUES[base.__name__] for base in kind.__mro__ if base.__name__ in _VALUES)
        return _WORDS.get(kind) or next(named, "any")


def _own(cls: type, base: type) -> "dict[str, attrs.Attribute[Any]]":
    shared = options_of(base)
    return {name: f for name, f in options_of(cls).items() if not _is_from(f, shared.get(name))}


def _is_from(field: Any, shared: Any) -> bool:
    return bool(shared) and all(
        getattr(field, part) == getattr(shared, part) for part in ("type", "metadata", "default")
    )


def _default(field: "attrs.Attribute[Any]") -> str:
    default: Any = field.default
    if default is attrs.NOTHING:
        return "required"
    value = default.factory() or None if hasattr(default, "factory") else default_of(field)
    return "" if value is None else f"`{json.dumps(value, ensure_ascii=False)}`"


def reference(project: Path) -> str:
    page, parts, components = _Page(), [_HEAD], components_in(project)
    for kind in installed.kinds():
        owners = {name: owner for (each, name), owner in components.items() if each == kind}
        if owners and kind != "command":
            parts += page.kind(kind, owners)
    parts += ["## Blocks\n"] * bool(page.blocks)
    for block in page.blocks:  # Grows as blocks mention others.
        short = getattr(block, "shorthand", None)
        hint = f"A single value stands for `{short}`.\n\n" if short else ""
        parts.append(f"### {block.__name__}\n\n{hint}{page.table(options_of(block))}")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference(Path()), "utf-8", newline="\n")
