"""Writes the toolkit's reference: `python -m levada_devkit.toolkit_reference FILE`."""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules

import levada_toolkit

_HEAD = """\
# Toolkit reference

Generated from the docstrings by `python -m levada_devkit.toolkit_reference docs/toolkit.md`. These
are all the names of `levada_toolkit` that a plugin may import. [The column model](columns.md)
explains the words source form, settled and profile.
"""


@cache
def _source(module: str) -> ast.Module:
    spec = find_spec(module)
    assert spec and spec.origin, module
    return ast.parse(Path(spec.origin).read_text("utf-8"))


def _assigned(node: ast.stmt) -> str | None:
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return getattr(target, "id", None)


def public_names() -> dict[str, list[str]]:
    """The `__all__` of each top module that has one."""
    modules = (f"levada_toolkit.{each.name}" for each in iter_modules(levada_toolkit.__path__))
    return {
        module: ast.literal_eval(node.value)
        for module in modules
        for node in _source(module).body
        if isinstance(node, ast.Assign) and _assigned(node) == "__all__"
    }


def _definition(module: str, name: str) -> tuple[ast.stmt, str | None]:
    """Where it is really made, and its docstring. A constant's is the string below it."""
    body = _source(module).body
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.ImportFrom) and name in (a.asname or a.name for a in node.names):
            return _definition(str(node.module), name)
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node, ast.get_docstring(node)
        if _assigned(node) == name:
            is_text = isinstance(following, ast.Expr)
            return node, ast.literal_eval(following.value) if is_text else None  # type: ignore[union-attr]
    raise LookupError(f"{module} has no {name}.")


def _signature(node: ast.stmt) -> str:
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, node.bases))
        return f"class {node.name}({bases})" if bases else f"class {node.name}"
    if isinstance(node, ast.FunctionDef):
        if "property" in map(ast.unparse, node.decorator_list):
            return node.name
        arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args))
        returns = ast.unparse(node.returns) if node.returns else "None"
        return f"{node.name}({arguments})" + f" -> {returns}" * (returns != "None")
    return str(_assigned(node))


def _prose(text: str | None) -> str:
    return " ".join((text or "").split())


def _members(cls: ast.ClassDef) -> Iterator[str]:
    """Its fields, its constructor, and the methods that have a docstring."""
    fields = [f"`{_assigned(node)}`" for node in cls.body if isinstance(node, ast.AnnAssign)]
    if fields:
        yield f"  - Fields: {', '.join(fields)}."
    for node in cls.body:
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            yield f"  - `{_signature(node).replace('__init__', cls.name)}`"
        elif isinstance(node, ast.FunctionDef) and node.name[0] != "_" and ast.get_docstring(node):
            yield f"  - `{_signature(node)}`: {_prose(ast.get_docstring(node))}"


def reference() -> str:
    """Raises ValueError for a public name without a docstring."""
    lines = [_HEAD]
    for module, names in public_names().items():
        summary = (ast.get_docstring(_source(module)) or "").partition("\n\n")[0]
        lines += [f"## `{module}`\n", f"{_prose(summary)}\n"]
        for name in names:
            node, text = _definition(module, name)
            if not text:
                raise ValueError(f"{module}.{name} has no docstring.")
            lines.append(f"- `{_signature(node)}`: {_prose(text)}")
            lines += _members(node) if isinstance(node, ast.ClassDef) else ()
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference(), "utf-8", newline="\n")
