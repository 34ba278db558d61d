"""A workflow's parameters, with `${env:NAME}` and the like left for the process of each task."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attrs import evolve

from levada.errors import JobError, Problem
from levada.secrets import MASK, redact
from levada_engine import Request, placeholders_for
from levada_toolkit.secrets import LEFT_OUT_OF_KEYS, is_secret_name
from levada_toolkit.text import Text
from levada_toolkit.values import json_value

_ENVIRONMENT = re.compile(r"\$\$\{|\$\{\s*(\w+:[^}]*)\}")
_MARKED = re.compile("\0(\\w+:[^\0]*)\0")


def _each_text(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {change(key): _each_text(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [_each_text(value, change) for value in data]
    return change(data) if isinstance(data, str) else data


def _mark(text: str) -> str:
    """Hides the environment's placeholders from `fill`, in text that a file holds."""
    if not isinstance(text, Text) or text.folder is None:
        return text
    folder = text.folder

    def marked(match: re.Match[str]) -> str:
        source, _, reference = (match[1] or "").partition(":")
        if source == "file":  # The task may lie in another folder.
            reference = str(folder / os.path.expanduser(reference.strip()))
        return f"\0{source}:{reference}\0" if source else match[0]

    return Text.of(_ENVIRONMENT.sub(marked, text), text)  # type: ignore[no-any-return]


def _unmarked(value: Any) -> Any:
    """A filled value as job text again, if it has placeholders left to fill."""

    def written(text: str) -> str:
        escaped = text.replace("${", "$${").replace("(%", "(%%")
        return Text.of(_MARKED.sub(r"${\1}", escaped), folder=Path())  # type: ignore[no-any-return]

    return _each_text(value, written) if re.search(r"\\x00\w+:", repr(value)) else value


def without_credentials(options: Any, name: str = "") -> Any:
    """By their names, as a value that is only masked, such as an `app_id`, may select records."""
    if isinstance(options, dict):
        return {key: without_credentials(value, str(key)) for key, value in options.items()}
    is_credential = LEFT_OUT_OF_KEYS.search(name) or not is_secret_name(name)
    return MASK if is_credential and redact(options) == MASK else options


class Parameters:
    """Not for use by several threads."""

    def __init__(self, defaults: dict[str, Any], timezone: str, request: Request) -> None:
        given = _each_text(request.inherited | request.params, _mark)
        self._zone = {"timezone": timezone}
        declared = placeholders_for(
            self._zone | {"params": _each_text(defaults, _mark)},
            evolve(request, inherited={}, params=given),
        )
        self.now, self.problems, self.used = declared.now, declared.problems, declared.used
        self._marked, self.taken = declared.params, declared.taken
        self.values = {name: _unmarked(value) for name, value in self._marked.items()}

    def _fill(self, data: Any, values: dict[str, Any]) -> Any:
        placeholders = placeholders_for(self._zone, Request(now=self.now.isoformat()))
        # Only what `data` names, so that no other variable need be set in this process.
        named = {name: value for name, value in values.items() if name in repr(data)}
        placeholders.declare({}, named)
        hidden = placeholders.problems
        placeholders.problems = []
        filled = placeholders.fill(data)
        self.used |= placeholders.used
        self.taken |= placeholders.taken
        unset = [problem for problem in hidden if problem.path[1] in placeholders.used]
        if problems := placeholders.problems + [Problem(problem.message) for problem in unset]:
            raise JobError(*problems)
        return filled

    def for_task(self, params: dict[str, Any], of_slice: dict[str, Any]) -> dict[str, Any]:
        filled = self._fill(_each_text(params, _mark), self._marked | of_slice)
        return {name: _unmarked(value) for name, value in json_value(filled).items()}

    def here(self, data: Any, of_slice: dict[str, Any] | None = None) -> Any:
        """Job data that this process needs itself, with all of its placeholders filled."""
        return self._fill(data, self.values | (of_slice or {}))
