"""A script's variables.

Given values are put in here. Times and `${env:NAME}` are left to the engine: until the mapping is
spelt, each stands in the text as one surrogate character, which no script or argument can hold.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from levada.errors import JobError, Problem, suggest
from levada_dataworks import schedule
from levada_toolkit.text import Text, Value
from levada_toolkit.values import Url, guard

PLACEHOLDER = "[\ud800-\udbff]"
_FIRST, _ROOM = 0xD800, 1024
_VARIABLE = re.compile(r"\$\{(?P<name>[^{}\s]+)\}|\$\[(?P<time>[^\[\]]+)\]|\$(?P<bare>\w+)", re.A)
_NEXT_PROPERTY = re.compile(r"\s+-D(?=[\w.]+=)")
_SCHEDULE = re.compile(r"\$\S+(\s+[\w.]+=\S+)+")


def _assignments(name: str, value: str) -> Iterator[tuple[str, str]]:
    """One `-p` may hold several: `-Da=1 -Db=2`, or a node's `a=$bizdate b=$[yyyymmdd]`."""
    if name.startswith("-D"):
        pairs = _NEXT_PROPERTY.split(f"{name[2:]}={value.strip()}")
    else:
        pairs = f"{name}={value}".split() if _SCHEDULE.fullmatch(value) else [f"{name}={value}"]
    for pair in pairs:
        key, _, text = pair.partition("=")
        # DataX hands its properties to a shell, which takes the quotes off.
        quoted = name.startswith("-D") and re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", text)
        yield key, text[1:-1] if quoted else text


class Variables:
    def __init__(self, given: Mapping[str, Any], inherited: Mapping[str, Any]) -> None:
        self._placeholders: list[str] = []
        self._values = {name: _text(value) for name, value in inherited.items()}
        self._unused: set[str] = set()
        self._used: set[str] = set()
        for name, value in given.items():
            self._values |= _assignments(name.strip(), _text(value))
            # Schedulers hand one list of properties to every job, so those may go unused.
            if not name.strip().startswith("-D") and not _SCHEDULE.fullmatch(_text(value)):
                self._unused.add(name)

    def unassigned(self, data: Any, place: tuple[str | int, ...] = ()) -> Iterator[Problem]:
        """Each `${name}` in a script that has no value. The others count as used."""
        if isinstance(data, dict | list):
            for key, item in data.items() if isinstance(data, dict) else enumerate(data):
                yield from self.unassigned(item, (*place, key))
        for match in _VARIABLE.finditer(data) if isinstance(data, str) else ():
            try:
                self._value(match)
            except JobError as error:
                yield from error.under(*place) if match["name"] else ()

    def require_all_used(self) -> None:
        for name in sorted(self._unused - self._used):
            hint = suggest(name, self._used, "It uses")
            raise JobError(f'the script does not use the variable "{name}". {hint}')

    def placeholder(self, spelling: str) -> str:
        """The character that stands for text which the engine is to fill in."""
        if spelling not in self._placeholders:
            if len(self._placeholders) == _ROOM:
                raise JobError(f"the script has more than {_ROOM:,} different placeholders.")
            self._placeholders.append(spelling)
        return chr(_FIRST + self._placeholders.index(spelling))

    def is_placeholder(self, text: str) -> bool:
        return re.fullmatch(PLACEHOLDER, text) is not None

    def given(self, variable: str) -> str | None:
        """The value of `${name}` or `$name`, if it has one."""
        name = variable.strip("${}")
        self._used.add(name)
        return self._values.get(name)

    def parts(self, text: str) -> list[str | Value]:
        """The script's own text, and the values of its variables, in order."""
        parts: list[str | Value] = []
        end = 0
        for match in _VARIABLE.finditer(text):
            if (value := self._value(match)) is not None:
                parts += [text[end : match.start()], Value(value, "param", value)]
                end = match.end()
        return [part for part in (*parts, text[end:]) if part != ""]

    def text(self, text: str) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.parts(text))

    def url(self, text: str) -> str:
        """Values after the host are percent-encoded, as in a mapping."""
        parts: list[str | Value] = []
        for part in self.parts(text):
            if isinstance(part, str):
                parts.append(part)
                continue
            for piece in filter(None, re.split(f"({PLACEHOLDER})", part.text)):
                parts.append(piece if self.is_placeholder(piece) else Value(piece, "param", piece))
        return str(Url.from_option(Text.of("", parts=tuple(parts))))

    def filled(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {str(key): self.filled(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.filled(item) for item in data]
        return self.text(data) if isinstance(data, str) else data

    def as_job_data(self, data: Any) -> Any:
        """As a job file would have it: only our own placeholders are any to the engine."""
        if isinstance(data, dict):
            return {key: self.as_job_data(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.as_job_data(item) for item in data]
        if not isinstance(data, str):
            return data
        return self.shown(data.replace("${", "$${").replace("(%", "(%%"))

    def shown(self, text: str) -> str:
        return re.sub(PLACEHOLDER, lambda mark: self._placeholders[ord(mark[0]) - _FIRST], text)

    def _value(self, match: re.Match[str]) -> str | None:
        name = match["name"] or match["bare"] or ""
        if name.startswith("env:"):
            return self.placeholder(match[0])
        for known in (name, name.removeprefix("bdp.system.")):
            if known in self._values:
                self._used.add(known)
                guard(known, self._values[known])
                return _VARIABLE.sub(
                    lambda inner: self._time(inner) or inner[0], self._values[known]
                )
        if (time := self._time(match)) or not match["name"]:
            return time
        hint = suggest(name, self._values, "Given") if self._values else ""
        raise JobError(f'the variable "{name}" has no value; give -p {name}=VALUE. {hint}'.strip())

    def _time(self, match: re.Match[str]) -> str | None:
        name = (match["name"] or match["bare"] or "").removeprefix("bdp.system.")
        if match["time"]:
            spelling = schedule.scheduled_time(match["time"])
        elif name in schedule.NAMED:
            self._used.add(name)
            spelling = schedule.NAMED[name]
        else:
            spelling = schedule.business_day(match["name"] or "")
        return spelling and self.placeholder(spelling)


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
