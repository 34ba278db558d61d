"""The `plugins` and `schema` commands."""

import json
from typing import Annotated, Any

import typer

from levada.errors import JobError, suggest
from levada.hooks import hookimpl
from levada.registry import registry
from levada_toolkit.installed import kinds


def _describe(kind: str, name: str) -> dict[str, Any]:
    from levada_toolkit.schema import class_schema

    found = {"kind": kind, "name": name, "distribution": ", ".join(registry().owners(kind, name))}
    try:
        return found | {"options": class_schema(registry().load(kind, name))}
    except JobError as error:
        return found | {"error": str(error)}


def plugins(
    name: Annotated[str | None, typer.Argument(help="Show this component's options.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the installed components, or the options of one."""
    shown = (kind for kind in kinds() if kind != "command")
    installed = [(kind, each) for kind in shown for each in registry().names(kind)]
    chosen = [_describe(k, n) for k, n in installed if name in (None, n)]
    if name and not chosen:
        hint = suggest(name, {n for _, n in installed}, "Installed")
        raise JobError(f'no component named "{name}" is installed. {hint}')
    if as_json:
        print(json.dumps(chosen))
        return
    for item in chosen:
        summary = item.get("error") or " ".join(item["options"]["description"].split())
        print(f"{item['kind']:<10} {item['name']:<12} {item['distribution']:<24} {summary}")
        options = item["options"]["properties"] if name and "options" in item else {}
        for key, option in options.items():
            default = f" Default: {json.dumps(option['default'])}." if "default" in option else ""
            required = " Required." if key in item["options"]["required"] else ""
            print(f"    {key:<25} {option['description']}{default}{required}")


def schema() -> None:
    """Print the JSON Schema of job files, for editors."""
    from levada_toolkit.options import options_of
    from levada_toolkit.schema import any_of, class_schema, components

    formats = [class_schema(cls) for cls in components("format").values() if options_of(cls)]
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Levada job"}
    print(json.dumps(head | any_of(formats), indent=2))


@hookimpl
def levada_commands() -> dict[str, Any]:
    return {"plugins": plugins, "schema": schema}
