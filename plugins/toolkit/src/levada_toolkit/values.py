"""Option types that know what a placeholder, a relative path or a secret means for them."""

import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, timedelta, tzinfo
from decimal import Decimal
from typing import Any, Self
from urllib.parse import parse_qsl, quote, unquote

from levada.errors import JobError, Problem
from levada.secrets import Secret, conceal
from levada_toolkit.options import build
from levada_toolkit.patterns import lazy
from levada_toolkit.secrets import hide, mask_in_address
from levada_toolkit.text import Text, Value

__all__ = [
    "Body",
    "Location",
    "Pairs",
    "Sql",
    "Url",
    "duration_of",
    "guard",
    "json_value",
    "scheme_of",
    "zone_named",
]


_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_JSON_NUMBER = lazy(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_SETTING = lazy(r"(\w+)=(\{(?:\}\}|[^}])*\}|[^;]*)")  # Of a connection string, as ODBC has it.
_SQL_QUOTED = lazy(
    r"""'[^']*'?|"[^"]*"?|`[^`]*`?|--[^\n]*|/\*.*?(\*/|\Z)|(\$\w*\$).*?(\2|\Z)""", re.DOTALL
)


def scheme_of(path: str) -> str:
    """The scheme of a URL, in lower case; empty for a local path."""
    match = re.match(r"([A-Za-z][\w+.-]+)://", path)
    return match[1].lower() if match else ""


def duration_of(text: str) -> timedelta | None:
    """A span such as `30m` or `7d`, in seconds, minutes, hours, days or weeks; else None."""
    match = re.fullmatch(r"(\d{1,8}) ?([smhdw])", text)
    return timedelta(**{_UNITS[match[2]]: int(match[1])}) if match else None


def _parts(value: object) -> tuple[str | Value, ...]:
    return value.parts if isinstance(value, Text) and value.parts else (build(str, value),)


def guard(name: str, value: object) -> None:
    """Conceal what came from the environment, and the whole value if its name says so."""
    for filled in value.values if isinstance(value, Text) else ():
        if filled.source == "env":
            conceal(filled.text)
    hide(name, value)


def json_value(value: Any, name: str | None = None) -> Any:
    """Job data as JSON values: only JSON's own spellings are typed. `name` turns on `guard`."""
    if isinstance(value, dict):
        return {
            str(key): json_value(item, None if name is None else str(key))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [json_value(item, name) for item in value]
    if name is not None:
        guard(name, value)
    if not isinstance(value, Text):
        return value
    if len(value.parts) == 1 and value.values:
        return value.values[0].value
    text = str(value)
    if value.plain and not value.values:
        if text in ("true", "false", "null", ""):
            return {"true": True, "false": False}.get(text)
        if match := _JSON_NUMBER.fullmatch(text):
            return Decimal(text) if match[2] or match[3] or len(text) > 4000 else int(text)
    return text


class Url(Text):
    """Placeholders after the host are percent-encoded; passwords and keys in it are concealed."""

    @classmethod
    def from_option(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        url = ""
        parts = _parts(value)
        for index, part in enumerate(parts):
            if isinstance(part, str):
                url += part
                continue
            rest = "".join(p for p in parts[index:] if isinstance(p, str))
            in_authority = re.fullmatch(r"[^/?]*://[^/?]*", url)
            is_login = in_authority and "@" in re.split(r"[/?]", rest)[0]
            is_file = url.startswith(("sqlite:", "duckdb:")) and "?" not in url
            text = part.text
            if url and not is_file and (is_login or not in_authority):
                if text in (".", "..") and "?" not in url:
                    raise JobError(f'"{text}" cannot stand for a part of a URL\'s path.')
                text = quote(text, safe="/" if part.source == "date" else "")
            if part.source == "env" and "?" in url:
                conceal(part.text)
            elif part.source == "env" and scheme_of(url + text) in ("", "http", "https"):
                mask_in_address(url, text)
            url += text
        if password := re.match(r"[^/]*://[^/:@]*:([^/]*)@", url):
            conceal(password[1])
            conceal(unquote(password[1]))
        for name, text in parse_qsl(url.partition("?")[2]):
            guard(name, text)
            for setting in _SETTING.finditer(text) if ";" in text else ():
                hide(setting[1], setting[2])
        return cls.of(url, value if isinstance(value, Text) else None)  # type: ignore[no-any-return]


class Location(Text):
    """A file's absolute path, its URL, or `-`."""

    @classmethod
    def from_option(cls, value: object) -> Self:
        text, like = build(str, value), value if isinstance(value, Text) else None
        if not text:
            raise JobError("is empty.")
        if scheme_of(text):
            as_url = Url.from_option(value)  # Conceals a password, whatever the scheme.
            text = as_url if scheme_of(text) in ("http", "https") else text
        elif text != "-":
            folder = (like and like.folder) or ""
            end = "/" if text.endswith("/") else ""
            text = os.path.abspath(os.path.join(folder, os.path.expanduser(text))) + end
        return cls.of(text, like)  # type: ignore[no-any-return]


class Pairs(dict[str, list[str]]):
    """Headers, query or form values, as written. A name may have several."""

    @classmethod
    def from_option(cls, value: object) -> Self:
        pairs = build(dict[str, list[Any]], value)
        for name, items in pairs.items():
            for item in items:
                guard(name, item)
        revealed = {
            name: [item.reveal() if isinstance(item, Secret) else item for item in items]
            for name, items in pairs.items()
        }
        return cls(build(dict[str, list[str]], revealed))

    @staticmethod
    def json_schema() -> dict[str, Any]:
        return {"type": "object"}

    def flat(self) -> list[tuple[str, str]]:
        return [(name, item) for name, items in self.items() for item in items]


class Body:
    """Any JSON, in `value`; a number with a fraction is a Decimal."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @classmethod
    def from_option(cls, value: object) -> "Body":
        return value if isinstance(value, Body) else cls(json_value(value, ""))

    def __repr__(self) -> str:
        return repr(self.value)


class Sql(Text):
    """SQL whose placeholders are bound as values. As a string it is for showing, not running."""

    @classmethod
    def from_option(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        parts = _parts(value)
        whole = build(str, value)
        return cls.of(whole, parts=(whole,) if len(parts) == 1 else tuple(_bindable(parts)))  # type: ignore[no-any-return]

    def normalized(self) -> list[Any]:
        """Its words and its values, alike for any layout, comments and case of keywords."""
        text, values = self.bound(lambda _: "?")
        words = (match[0] for match in re.finditer(rf"(?s){_SQL_QUOTED.pattern}|\w+|[^\s;]", text))
        kept = (w if w[0] in "'\"`$" else w.lower() for w in words if w[:2] not in ("--", "/*"))
        return [" ".join(kept), *values]

    def bound(
        self, marker: Callable[[int], str], escape: Callable[[str], str] = str
    ) -> tuple[str, list[Any]]:
        """The statement, with `marker(n)` for the nth value and its text put through `escape`."""
        text, values = "", list[Any]()
        for part in self.parts:
            if isinstance(part, str):
                text += escape(part)
            else:
                text += marker(len(values))
                values.append(part.value)
        return text, values


def _bindable(parts: tuple[str | Value, ...]) -> Iterator[str | Value]:
    before = ""
    for part in parts:
        if isinstance(part, Value):
            last = [m[0] for m in _SQL_QUOTED.finditer(before + "\0") if m[0].endswith("\0")]
            if last and last[0].startswith(("--", "/*")):
                part = ""
            elif last and part.source == "date":  # Spelt by the job's own pattern, not by a user.
                part = part.text.replace("'", "''")
            elif last:
                raise JobError(
                    "a parameter is bound as a value, so it cannot stand inside quotes. "
                    "Write  name = ${x}  or  name LIKE ${x} || '%'."
                )
        yield from _expand_in_list(part, before) if isinstance(part, Value) else [part]
        before += part if isinstance(part, str) else "?"


def _expand_in_list(part: Value, before: str) -> list[str | Value]:
    """A list after IN is its items, each bound by itself."""
    test = re.search(r"(?i)\bin\s*(\(\s*)?$", before)
    if not (test and isinstance(part.value, list)):
        return [part]
    if not part.value:
        raise JobError("the list after IN is empty, which SQL does not allow.")
    items: list[str | Value] = []
    for each in part.value:
        items += [", ", part._replace(value=each)]
    return items[1:] if test[1] else ["(", *items[1:], ")"]


def zone_named(name: str, *option: str | int) -> tzinfo:
    """Raises a JobError about that `option` if there is no such time zone."""
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        message = f'"{name}" is not a time zone, such as UTC or Europe/Lisbon.'
        raise JobError(Problem(message, option)) from None
