"""Fills in `${name}`, `${env:NAME}` and `(%now-7d|date%)`, keeping each as a value."""

import os
import re
from calendar import monthrange
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from levada.errors import JobError, Problem, suggest
from levada.registry import registry
from levada_toolkit.secrets import hide, mask, only_these
from levada_toolkit.text import Text, Value
from levada_toolkit.values import json_value

_PLACEHOLDER = re.compile(
    r"(?P<literal>\$\$\{|\(%%)|\$\{(?P<name>[^}]*)(?P<closed>\}?)"
    r"|\(%(?P<date>[A-Za-z]{3,}[-+\w ]{0,80})\|(?P<format>.{0,200}?)%\)"
)
_FORMATS = {"date": "%Y-%m-%d", "datetime": "%Y-%m-%d %H:%M:%S"}
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DATE = re.compile(r"(now|dateMin|dateMax)((?:[-+]\d{1,9}[smhdwMy])*)")
_TELLING_LINE = 16  # Characters: a line of a key is a secret by itself.
Source = Literal["param", "env", "date"]


def moment_of(text: str, zone: tzinfo, what: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
    except (ValueError, OverflowError):
        raise JobError(f'{what} is "{text}"; write it as 2026-03-01 or 2026-03-01T08:00.') from None


def _shifted(moment: datetime, amount: int, unit: str) -> datetime:
    if unit in "My":
        year, month = divmod(
            moment.year * 12 + moment.month - 1 + amount * (12 if unit == "y" else 1), 12
        )
        return moment.replace(year, month + 1, min(moment.day, monthrange(year, month + 1)[1]))
    delta = timedelta(**{_UNITS[unit]: amount})
    # Days follow the calendar across a clock change; hours are time that really passed.
    return (
        moment + delta
        if unit in "dw"
        else (moment.astimezone(UTC) + delta).astimezone(moment.tzinfo)
    )


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    import msgspec

    return msgspec.json.Encoder(decimal_format="number").encode(value).decode().strip('"')


class Placeholders:
    """The parameters and clock of one job. Mistakes gather in `problems`."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.params: dict[str, Any] = {}
        self.used: set[str] = set()
        self.taken: set[tuple[str, str]] = set()  # What it took of them: see Report.placeholders.
        self.problems: list[Problem] = []
        self.sources: dict[str, Source] = {}
        self.variables: dict[str, str] = {}  # Those of the environment, and other secrets, as read.

    def declare(self, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """A given value takes the type of its default."""
        for name, raw in {**defaults, **given}.items():
            name, path = str(name), ("params", name)
            filled = self.fill(raw, path) if name not in given or _is_written(raw) else raw
            value = json_value(filled)
            if isinstance(value, str) and name in given and name in defaults:
                value = self._like(json_value(defaults[name]), value, path)
            sources = (
                {part.source for part in getattr(filled, "values", ())}
                if isinstance(filled, Text)
                else set()
            )
            self.sources[name] = next((s for s in ("env", "date") if s in sources), "param")
            self.params[name] = value
            hide(name, str(value), parameter=True)
            mask_within(value, name)

    def _like(self, default: Any, text: str, path: tuple[str, str]) -> Any:
        if default is None or isinstance(default, str):
            return text
        from levada_engine.jobs.document import parse

        nested = isinstance(default, list | dict)
        text = text.lower() if isinstance(default, bool) else text  # Airflow writes False.
        value = json_value(parse(text) if nested else Text.of(text, plain=True))
        numbers = {int, float, Decimal}
        if type(value) is not type(default) and not {type(value), type(default)} <= numbers:
            message = (
                f'must be of the same type as its default, {_as_text(default)}; found "{text}".'
            )
            self.problems.append(Problem(message, path))
        return value

    def fill(self, data: Any, path: tuple[str | int, ...] = ()) -> Any:
        if isinstance(data, dict):
            return {key: self.fill(value, (*path, key)) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return [self.fill(value, (*path, index)) for index, value in enumerate(data)]
        if not isinstance(data, str) or ("${" not in data and "(%" not in data):
            return data
        parts: list[str | Value] = []
        end = 0
        for match in _PLACEHOLDER.finditer(data):
            try:
                parts += [
                    data[end : match.start()],
                    self._value(match, getattr(data, "folder", None)),
                ]
            except JobError as error:
                self.problems += error.under(*path)
                return data
            end = match.end()
        parts = [part for part in (*parts, data[end:]) if part != ""]
        whole = parts[0].value if len(parts) == 1 and isinstance(parts[0], Value) else ""
        if isinstance(whole, list | dict | None):
            return whole
        text = "".join(part if isinstance(part, str) else part.text for part in parts)
        return Text.of(
            text, data if isinstance(data, Text) else None, parts=tuple(parts), plain=False
        )

    def _value(self, match: re.Match[str], folder: Path | None) -> str | Value:
        if match["literal"]:
            return "${" if match["literal"] == "$${" else "(%"
        if match["date"]:
            return self._date(match["date"].replace(" ", ""), match["format"])
        if not match["closed"]:
            raise JobError("a ${ is not closed. Write $${ for these two characters themselves.")
        name = match["name"].strip()
        if name.startswith("env:"):
            if (text := os.environ.get(name[4:])) is None:
                raise JobError(f"the environment variable {name[4:]} is not set.")
            if name[4:] not in ("PWD", "OLDPWD"):  # These are folders.
                hide(name[4:], text)
            self.variables[name[4:]] = text
            return Value(text, "env", text)
        if ":" in name and name not in self.params:
            text = self.variables[name] = _secret(name, folder or Path())
            return Value(text, "env", text)
        value = self._param(name)
        self.taken.add((name, ""))
        return Value(value, self.sources[name], _as_text(value))

    def _param(self, name: str) -> Any:
        if name not in self.params:
            hint = suggest(name, self.params) if self.params else ""
            raise JobError(
                f'the parameter "{name}" has no value; give -p {name}=VALUE. {hint}'.strip()
            )
        self.used.add(name)
        return self.params[name]

    def _date(self, expression: str, pattern: str) -> Value:
        match = _DATE.fullmatch(expression)
        if not match:
            raise JobError(
                f'"{expression}" is not a date placeholder. Write now, dateMin or dateMax, '
                "with offsets such as -7d (s, m, h, d, w, M or y)."
            )
        if pattern not in (*_FORMATS, "timestamp") and "%" not in pattern:
            raise JobError(f'"{pattern}" is not date, datetime, timestamp or a strftime pattern.')
        moment = self.now
        if match[1] != "now":
            moment = moment_of(str(self._param(match[1])), moment.tzinfo or UTC, match[1])
            self.taken.add((f"(%{expression}|{pattern}%)", str(moment.tzinfo)))
        try:
            for amount, unit in re.findall(r"([-+]\d+)(\D)", match[2]):
                moment = _shifted(moment, int(amount), unit)
            if pattern in ("timestamp", "%s"):
                return Value(int(moment.timestamp()), "date", str(int(moment.timestamp())))
            text = moment.strftime(_FORMATS.get(pattern, pattern))
        except (ValueError, OverflowError) as error:
            raise JobError(f'"{expression}" is not a date: {error}.') from None
        return Value(text, "date", text)


def _secret(name: str, folder: Path) -> str:
    source, _, reference = name.partition(":")
    cls = registry().load("secret", source)
    try:
        text = cls().get(reference.strip(), folder)
    except JobError:
        raise
    except Exception as error:
        raise JobError(f"${{{name}}} could not be read: {error}") from None
    if not isinstance(text, str):
        raise JobError(f"${{{name}}} has no text: its source gave {type(text).__name__}.")
    for part in {text, *(line for line in text.splitlines() if len(line) >= _TELLING_LINE)}:
        mask(part)
    return text


def mask_within(data: Any, name: str = "") -> None:
    """What a block or list holds under a secret's name, whether or not a step uses it."""
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else ((name, v) for v in data):
            if isinstance(value, str) and "${" not in value:
                with only_these(set()):
                    hide(str(key), value)
            mask_within(value, str(key))


def _is_written(value: Any) -> bool:
    """Placeholders work in what a file says, but not in a value from outside."""
    if isinstance(value, list | dict):
        return any(map(_is_written, value))
    return isinstance(value, Text) and value.folder is not None
