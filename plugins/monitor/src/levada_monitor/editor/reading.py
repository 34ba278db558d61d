"""Makes job data of what was typed in the controls.

A control that comes back as it was shown leaves its value alone, whatever that is.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from attrs import Factory, define

from levada.errors import JobError
from levada_monitor.editor import logins
from levada_monitor.editor.boxes import from_box, pairs_in
from levada_monitor.editor.controls import UNSET, Control
from levada_monitor.jobs.folder import options_for
from levada_monitor.masking import Keep, accepted
from levada_toolkit.text import Text

# What a dropdown's earlier choices had, by the dropdown's name and then by option.
Shelves = dict[str, dict[object, Any]]
_OF_ANY_STEP = ("name", "from", "connection")
_TYPED_IN_YAML = re.compile(r"true|false|-?(0|[1-9]\d*)(\.\d+)?")


def _scalar(text: str) -> Any:
    return Text.of(text, plain=bool(_TYPED_IN_YAML.fullmatch(text)))


def _parsed(control: Control, text: str) -> Any:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if control.widget == "yaml":
        return from_box(text)
    if control.widget == "lines":
        return list(map(_scalar, lines))
    if control.widget != "pairs":
        return _scalar(text)
    pairs: dict[str, list[Any]] = {}
    for key, value in pairs_in(text):
        pairs.setdefault(key, []).append(_scalar(value))
    return {key: values if values[1:] else values[0] for key, values in pairs.items()}


@define
class FormReader:
    """Reads a submitted form. A control that cannot be read keeps its value and has an error."""

    form: Mapping[str, str]
    keep: Keep
    keep_as: Callable[[str, str], None]  # Takes a variable's name and its value.
    shelves: Shelves
    errors: dict[str, str] = Factory(dict)

    def block(self, controls: list[Control], old: Any) -> dict[str, Any]:
        block = dict(old) if isinstance(old, dict) else {}
        for control in controls:
            if (value := self.value(control)) is UNSET:
                block.pop(control.key, None)
            else:
                block[control.key] = value
        return block

    def value(self, control: Control) -> Any:
        text = self.form.get(control.name, control.text)
        read = {
            "group": self._group,
            "component": self._component,
            "switch": self._switch,
            "endpoints": self._endpoints,
            "address": self._address,
            "secret": self._secret,
        }
        return read.get(control.widget, self._typed)(control, text)

    def _typed(self, control: Control, text: str) -> Any:
        if text == re.sub("\r\n?", "\n", control.text).replace("\0", "\ufffd"):  # As browsers do.
            return control.old
        if not (text if control.widget == "text" else text.strip()):
            return UNSET
        try:
            typed = _parsed(control, text)
        except JobError as error:
            self.errors[control.name] = str(error).removeprefix("the value, ")
            return control.old
        return accepted(typed, control.old, control.key, self.keep) if control.guarded else typed

    def _group(self, control: Control, _: str) -> Any:
        block = self.block(control.children, control.old)
        return block if block or control.old == {} else UNSET

    def _secret(self, control: Control, text: str) -> Any:
        if self.form.get("action") == f"remove {control.name}":
            return UNSET
        if re.fullmatch(r"\$\{[^}]+\}", text):
            return text
        if text and control.variable:
            self.keep_as(control.variable, text)
        return self.keep(control.key, text) if text and not control.variable else control.old

    def _address(self, control: Control, _: str) -> Any:
        values = [self.value(part) for part in control.children]
        if all(value is part.old for value, part in zip(values, control.children, strict=True)):
            return control.old
        given = {c.key: v for c, v in zip(control.children, values, strict=True) if v is not UNSET}
        return logins.joined(given.pop(control.key, "").strip(), given) or UNSET

    def _switch(self, control: Control, chosen: str) -> Any:
        shelf = self.shelves.setdefault(control.name, {})
        if control.children:
            shelf[""] = self.block(control.children, control.old)
        if chosen == "true" and shelf.get(""):
            return shelf[""]
        is_same = chosen == control.text and not (control.old and isinstance(control.old, dict))
        return control.old if is_same else _scalar(chosen) or UNSET

    def _component(self, control: Control, chosen: str) -> Any:
        """An option's value follows its declaration, which several components may share."""
        block = self.block(control.children, control.old)
        if chosen == control.text:
            return block or control.old
        before, after = (options_for(control.kind, name) for name in (control.text, chosen))
        shelf = self.shelves.setdefault(control.name, {})
        shelf |= {_declaration(k, field): block.get(k, UNSET) for k, field in before.items()}
        if not chosen and control.selector == "type":
            return UNSET
        new = {key: block[key] for key in _OF_ANY_STEP if key in block and key not in before}
        for key, field in after.items():
            is_alike = key in before and before[key].type == field.type
            new[key] = shelf.get(
                _declaration(key, field), block.get(key, UNSET) if is_alike else UNSET
            )
        return {control.selector: chosen} | {k: v for k, v in new.items() if v is not UNSET}

    def _endpoints(self, control: Control, _: str) -> Any:
        action = self.form.get("action")
        kept = [entry for entry in control.children if action != f"remove {entry.name}"]
        if len(kept) < len(control.children):  # Their names go to other endpoints.
            for name in [name for name in self.shelves if name.startswith(f"{control.name}.")]:
                del self.shelves[name]
        entries = [self.block(entry.children, entry.old) for entry in kept]
        return entries if entries or control.old == [] else UNSET


def _declaration(key: str, field: Any) -> object:
    return key, field.metadata.get("help")
