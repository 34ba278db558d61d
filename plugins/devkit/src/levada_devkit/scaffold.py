"""The `new-plugin` command."""

import re
from importlib.metadata import distributions, version
from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal

import typer

from levada.errors import JobError
from levada.hooks import hookimpl
from levada.registry import GROUP, registry
from levada_toolkit import installed

Kind = Literal["reader", "writer", "auth", "paginator", "storage", "transform", "database"]
_TEMPLATES = Path(__file__).with_name("templates")


def new_plugin(
    name: Annotated[str, typer.Argument(help="What jobs will call the component.")],
    kind: Annotated[Kind, typer.Option(help="The component's role.")] = "reader",
) -> None:
    """Write a plugin and its tests into the folder levada-NAME."""
    name = name.removeprefix("levada-")
    if not re.fullmatch(r"[a-z]([-_]?[a-z0-9])+", name):
        raise JobError(
            f'"{name}" cannot name a plugin. Use two or more small letters and digits, '
            "with a letter first, as in acme or acme-crm."
        )
    if kind == "database" and "_" in name:
        raise JobError(f'"{name}" cannot be a URL\'s scheme. Write a hyphen for the underscore.')
    folder = Path(f"levada-{name.replace('_', '-')}")
    _require_free(name, kind, folder)
    for path, text in _files(name, kind, folder.name).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, "utf-8")
    print(
        f"Wrote {folder}. In the environment that Levada is installed in:\n\n"
        f"  pip install -e ./{folder} pytest\n  pytest {folder}\n  levada plugins {name}"
    )


def _require_free(name: str, kind: Kind, folder: Path) -> None:
    if folder.exists():
        raise JobError(f"{folder} already exists. Remove it, or choose another name.")
    if owners := registry().owners(kind, name):
        raise JobError(f'{owners[0]} already has a {kind} named "{name}". Choose another name.')
    if any(distributions(name=folder.name)):
        raise JobError(f"{folder.name} is installed, and would be replaced. Choose another name.")


def _files(name: str, kind: Kind, distribution: str) -> dict[str, str]:
    package = distribution.replace("-", "_")
    entries = [f"{kind}.{name}"]
    # An extension that another plugin claims would make `levada copy` ask which one is meant.
    claims = kind in ("reader", "writer") and name not in installed.claims(kind, "extension")
    entries += [f"{kind}.{name}.extension.{name}"] * claims
    bases = ("kernel", "sql" if kind == "database" else "toolkit")
    needs = [f"levada-{each}>={version(f'levada-{each}')}" for each in bases]
    needs += [
        "attrs",
        *{"auth": ["httpx"], "transform": ["pyarrow"], "database": ["pyarrow"]}.get(kind, []),
    ]
    values = {
        "name": name,
        "kind": kind,
        "distribution": distribution,
        "package": package,
        "Class": re.sub("[-_]", "", name.title()) + kind.title(),
        "group": GROUP,
        "entries": "\n".join(f'"{entry}" = "{package}.{kind}"' for entry in entries),
        "dependencies": ", ".join(f'"{need}"' for need in needs),
    }

    def filled(template: str) -> str:
        return Template((_TEMPLATES / f"{template}.txt").read_text("utf-8")).substitute(values)

    values["usage"] = filled(f"{kind}/usage.md").strip()
    return {
        "pyproject.toml": filled("pyproject.toml"),
        "README.md": filled("README.md"),
        f"src/{package}/__init__.py": f'"""The {name} {kind} for Levada."""\n',
        f"src/{package}/py.typed": "",
        f"src/{package}/{kind}.py": filled(f"{kind}/component.py"),
        f"tests/test_{package}.py": filled(f"{kind}/tests.py"),
    }


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"new-plugin": new_plugin}
