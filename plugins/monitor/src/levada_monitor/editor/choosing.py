"""Previews a source, and turns the ticks beside its columns into its `exclude`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from itertools import compress
from pathlib import Path
from typing import Any

from levada.errors import JobError, LevadaError
from levada_monitor import launching
from levada_monitor.editor.draft import Draft
from levada_monitor.editor.messages import reworded
from levada_toolkit.text import literal


def look(draft: Draft, folder: Path, index: int, count_all: bool) -> None:
    draft.preview = None
    job = draft.placed(folder)
    source = job["steps"][index]
    whole = deepcopy(source)
    for block in _blocks(whole):  # So that a column that was left out can be taken back.
        block.pop("exclude", None)
        if all(isinstance(field, str) for field in _listed(block, "fields")):
            block.pop("fields", None)

    may_repeat = not any("poll" in block for block in _blocks(source))  # Each read is an export.

    def preview(step: dict[str, Any]) -> dict[str, Any]:
        alone, home = job | {"steps": [step]}, draft.home(folder)
        home = home if home.is_dir() else folder  # Saving makes it.
        return dict(launching.preview((alone, may_repeat, count_all), home, draft.secrets))

    found = None
    with suppress(LevadaError):  # A column may have been left out because it cannot be read.
        found = preview(whole) if whole != source else None
    found = found or preview(source)
    # By place and not by name, as an endpoint may be renamed in the form that has the ticks.
    places = {block.get("table"): n for n, block in enumerate(_blocks(source)) if n}
    for table in found["tables"]:
        table["block"] = places.get(table["name"]) if places or found["tables"][1:] else 0
    draft.preview = found | {"step": index, "component": source["read"], "counted": count_all}
    draft.preview["notes"] = list(map(reworded, found["notes"]))
    if "endpoints" in source:
        for paging in found["paging"]:
            paging["fits"] = False


def keep_paging(draft: Draft) -> None:
    if draft.preview and draft.preview["paging"]:
        found = draft.preview["paging"].pop()
        draft.data["steps"][draft.preview["step"]]["paginate"] = found["block"]


def ticks(draft: Draft) -> dict[int, list[bool]]:
    """Which columns are chosen, in each previewed table that has options of its own."""
    found = {}
    for number, table, _, options in _tables(draft):
        chosen = {_name(field) for field in _listed(options, "fields")}
        found[number] = [
            (not chosen or name in chosen)
            and not any(_covers(out, name) for out in _listed(options, "exclude"))
            for name in table["header"]
        ]
    return found


def choose(draft: Draft, shown: Mapping[int, list[bool]], form: Mapping[str, str]) -> None:
    """Names what is left out, so that a field that the source gains later is loaded."""
    for number, table, block, options in _tables(draft):
        header = table["header"]
        ticked = [f"field.{number}.{index}" in form for index in range(len(header))]
        if f"fields.{number}" not in form or ticked == shown.get(number):
            continue
        if not (names := list(compress(header, ticked))):
            raise JobError(f"choose at least one field of {table['name']}.")
        left = [o for o in _listed(options, "exclude") if not any(_covers(o, n) for n in names)]
        if old := {_name(field): field for field in _listed(options, "fields")}:
            kept = {n: field for n, field in old.items() if n in names or n not in header}
            block["fields"] = list((kept | {name: old.get(name, name) for name in names}).values())
            if sorted(map(str, block["fields"])) == sorted(header) and options is block:
                del block["fields"]
        else:
            left += [n for n in header if n not in names and not any(_covers(o, n) for o in left)]
        if left or (options is not block and "exclude" in options):
            block["exclude"] = left
        else:
            block.pop("exclude", None)


def _covers(excluded: object, column: str) -> bool:
    """`user` covers `user__name`, and so does `User.name`."""
    out, name = (f"{text}__".casefold().replace(".", "__") for text in (excluded, column))
    return name.startswith(out)


def _tables(draft: Draft) -> Iterator[tuple[int, dict[str, Any], dict[str, Any], dict[str, Any]]]:
    """Each with its block in the job, and that with the options that it shares."""
    if not draft.preview:
        return
    blocks = _blocks(draft.data["steps"][draft.preview["step"]])
    for number, table in enumerate(draft.preview["tables"]):
        if (place := table["block"]) is not None and place < len(blocks):
            # A source's name for a column must not become a placeholder in the job.
            escaped = table | {"header": list(map(literal, table["header"]))}
            yield number, escaped, blocks[place], blocks[0] | blocks[place] if place else blocks[0]


def _blocks(source: dict[str, Any]) -> list[dict[str, Any]]:
    endpoints = source.get("endpoints")
    listed = endpoints if isinstance(endpoints, list) else []
    return [source, *(entry for entry in listed if isinstance(entry, dict))]


def _listed(block: Mapping[str, Any], option: str) -> list[Any]:
    value = block.get(option, [])
    return value if isinstance(value, list) else [value]


def _name(field: Any) -> str:
    return str(field.get("name") if isinstance(field, dict) else field)
