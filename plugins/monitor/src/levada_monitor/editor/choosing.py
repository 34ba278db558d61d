"""Previews a source, and turns the ticks beside its columns into its `fields`."""

from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any

from levada.errors import JobError
from levada_monitor import launching
from levada_monitor.editor.draft import Draft
from levada_monitor.jobs.prompts import variables_in


def look(draft: Draft, folder: Path, index: int) -> None:
    draft.preview = None
    job = draft.placed(folder)
    source = job["steps"][index]
    if not source.get("read"):
        raise JobError("choose a source first.")
    if unknown := [name for name in variables_in(source) if not draft.has_value(name)]:
        raise JobError(f"the source needs a value for {', '.join(unknown)}. Type it in above.")
    for block in _blocks(source):
        # Without a plain list of names, so that a column that was left out can be taken back.
        if all(isinstance(field, str) for field in _fields(block)):
            block.pop("fields", None)
    found = launching.preview(job | {"steps": [source]}, draft.home(folder), draft.secrets)
    draft.preview = found | {"step": index, "component": source["read"]}


def ticks(draft: Draft) -> dict[int, list[bool]]:
    """Which columns are chosen, in each previewed table that has `fields` of its own."""
    found = {}
    for number, table, block in _tables(draft):
        chosen = {_name(field) for field in _fields(block)}
        found[number] = [not chosen or name in chosen for name in table["header"]]
    return found


def choose(draft: Draft, shown: Mapping[int, list[bool]], form: Mapping[str, str]) -> None:
    for number, table, block in _tables(draft):
        ticked = [f"field.{number}.{index}" in form for index in range(len(table["header"]))]
        names = list(compress(table["header"], ticked))
        if f"fields.{number}" not in form or ticked == shown.get(number):
            continue
        if not names:
            raise JobError(f"choose at least one field of {table['name']}.")
        old = {_name(field): field for field in _fields(block)}
        kept = {n: field for n, field in old.items() if n in names or n not in table["header"]}
        block["fields"] = list((kept | {name: old.get(name, name) for name in names}).values())
        if sorted(map(str, block["fields"])) == sorted(table["header"]):
            del block["fields"]


def _tables(draft: Draft) -> list[tuple[int, dict[str, Any], dict[str, Any]]]:
    if not draft.preview:
        return []
    source, tables = draft.data["steps"][draft.preview["step"]], draft.preview["tables"]
    tables = [table | {"header": list(map(_escaped, table["header"]))} for table in tables]
    endpoints = {block.get("table"): block for block in _blocks(source)[1:]}
    if endpoints:
        named = enumerate(tables)
        return [
            (n, table, endpoints[table["name"]]) for n, table in named if table["name"] in endpoints
        ]
    return [(0, tables[0], source)] if len(tables) == 1 else []


def _escaped(column: str) -> str:
    """A source's name for a column must not become a placeholder in the job."""
    return column.replace("${", "$${").replace("(%", "(%%")


def _blocks(source: dict[str, Any]) -> list[dict[str, Any]]:
    endpoints = source.get("endpoints")
    listed = endpoints if isinstance(endpoints, list) else []
    return [source, *(entry for entry in listed if isinstance(entry, dict))]


def _fields(block: Mapping[str, Any]) -> list[Any]:
    fields = block.get("fields", [])
    return fields if isinstance(fields, list) else [fields]


def _name(field: Any) -> str:
    return str(field.get("name") if isinstance(field, dict) else field)
