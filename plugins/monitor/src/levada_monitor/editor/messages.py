"""Puts each of the engine's messages beside the control that it is about, in the form's words."""

import re
from collections.abc import Iterable
from typing import Any

from levada_monitor.editor.controls import Control, flattened
from levada_monitor.jobs.folder import named_steps

_PROBLEM = re.compile(r'(?:step "(.*?)": )?(?:([\w.-]+): )?(.*)', re.DOTALL)
_NEXT_PROBLEM = re.compile(r'\n(?=step "|[\w.-]+: )')
_REWORDED = (
    (r"^is required\.$", "Fill this in."),
    (r"^unknown option\..*", "This is no option here. Remove it in a text editor."),
    (r" \((for `copy`, )?`--[^`]*`\)|,? or in `copy` with `--[^`]*`", ""),
    (r"; give -p \S+", ". Give it one under Parameters."),
    (r"Set `password: \$\{env:NAME\}`, or run in a terminal.*", "Type its password."),
    (r'as in \{(\w+): "(.*)"\}', r"as with `\1: \2`"),
    (r"`read: (\w+)`", r"the source `\1`"),
    (r"`write: (\w+)`", r"the target `\1`"),
    (r"\b([Ss]et|[Ww]rite|[Ss]ay|[Uu]se) `(\w+): ([^`{]+)`", r"set `\2` to `\3`"),
    (r"`(\w+): ([^`{][^`]*)`", r"`\1` set to `\2`"),
    (r"(?<=\. )set\b", "Set"),
    (r"not valid YAML: .*", "not valid YAML. Write `name: value` on each line, or JSON."),
    (r"expected a block of (options|names and values), found .*", "write `name: value` lines."),
    (r"name the field that grows: \{.*\}\.", "name the `field` that grows."),
    (r" Percent-encode any / in a password\.", ""),
)


def reworded(message: str) -> str:
    for pattern, words in _REWORDED:
        message = re.sub(pattern, words, message)
    return message


def placed(
    text: str, data: dict[str, Any], controls: list[Control], elsewhere: str, about: str = ""
) -> dict[str, str]:
    """By control, or else under `elsewhere`. `about` is the one step that was tried."""
    known = {control.name: control for control in flattened(controls)}
    steps = {name: f"steps.{number}" for number, name in enumerate(named_steps(data))}
    found: dict[str, list[str]] = {}
    for problem in filter(None, _NEXT_PROBLEM.split(text)):
        step, path, message = _PROBLEM.fullmatch(problem).groups("")  # type: ignore[union-attr]
        owner = about or steps.get(step, "job")
        name, rest = _nearest(f"{owner}.{path}", known)
        if name in (owner, "") or known[name].widget == "endpoints":
            children = known[owner].children if owner in known else []
            message = f"{path}: {message}" if path else message
            name = _mentioned(message, children) or (owner if step and not about else elsewhere)
        elif rest:
            message = f"{rest}: {message}"
        found.setdefault(name, []).append(reworded(message))
    return {name: "\n".join(messages) for name, messages in found.items()}


def _nearest(path: str, known: Iterable[str]) -> tuple[str, str]:
    """The deepest control on a path, and what is left of that but for places in a list."""
    name = max((name for name in known if f"{path}.".startswith(f"{name}.")), key=len, default="")
    return name, re.sub(r"\.\d+", "", path[len(name) :]).strip(".").partition(".")[0]


def _mentioned(message: str, controls: list[Control]) -> str | None:
    """The first option that a message names, or else the file that it is about."""
    by_key = {control.key: control for control in controls if control.widget != "endpoints"}
    named = [by_key[key] for key in re.findall(r"`(\w+)[`:]", message) if key in by_key]
    if "table" in by_key and f'no table "{by_key["table"].text}"' in message:
        named.append(by_key["table"])
    for place in (c for c in controls if c.key == "path" or c.widget == "address"):
        file = place.text.partition("?")[0].rpartition("/")[2]
        named += [place] if file and file in message else []
    return named[0].name if named else None
