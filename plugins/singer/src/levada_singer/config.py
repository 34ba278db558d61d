"""A tap's config, and how its values are kept out of messages and state."""

import re
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from levada.contract import Context, Json
from levada.errors import JobError
from levada.secrets import MASK, Secret, conceal, redact
from levada_toolkit import paths
from levada_toolkit.json import encode
from levada_toolkit.secrets import is_secret_name
from levada_toolkit.values import Body, Location, json_value

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_SHORTEST_HIDDEN = 6  # A shorter value, such as "json", is as likely an ordinary word of the log.


class Config(Body):
    """A block of settings, the path of a JSON file with them, or that file's text."""

    @classmethod
    def from_option(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        is_file = isinstance(value, str) or hasattr(value, "__fspath__")
        settings = json_value(_loaded(value) if is_file else value, "")
        if not isinstance(settings, dict):
            raise JobError("must be a block of names and values, or the path of a JSON file.")
        made = cls(settings)
        for secret in made.secrets().values():
            conceal(secret)
        return made

    def secrets(self) -> dict[str, str]:
        """By their place: all text below a secret's name, and the password of any URL."""
        found = {}
        for place, text in _texts(self.value):
            if any(map(is_secret_name, place)):
                found[".".join(place)] = text
            elif password := _URL_PASSWORD.search(text):
                found[".".join(place)] = password[1]
        return found

    def selection(self) -> tuple[dict[str, Json], list[Secret]]:
        """The settings without their credentials, and those."""
        settings = {f"config.{k}": _public(v) for k, v in self.value.items()}
        named = {name: value for name, value in settings.items() if not is_secret_name(name[7:])}
        return named, [Secret(secret) for _, secret in sorted(self.secrets().items())]

    def masked(self, log: str) -> str:
        """Any setting may be a credential, so the log shows the name of each in its place."""
        names = {
            spelling: ".".join(place)
            for place, text in _texts(self.value)
            for part in (text, *text.splitlines())
            for spelling in (part, encode(part)[1:-1], repr(part)[1:-1])
            if len(part.strip()) >= _SHORTEST_HIDDEN
        }
        pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
        return re.sub(pattern, lambda found: f"<config.{names[found[0]]}>", redact(log))

    def for_storing(self, state: str) -> str:
        """A state may repeat a credential, as in the link to a next page."""
        for mark, spelling in self._marks():
            state = state.replace(spelling, mark)
        return state

    def for_the_tap(self, state: str) -> str:
        for mark, spelling in self._marks():
            state = state.replace(mark, spelling)
        return state

    def _marks(self) -> list[tuple[str, str]]:
        marks = [(f"\1{place}\1", encode(text)[1:-1]) for place, text in self.secrets().items()]
        long = (mark for mark in marks if len(mark[1]) >= _SHORTEST_HIDDEN)
        return sorted(long, key=lambda mark: -len(mark[1]))


class Rewrites:
    """What a tap has changed in its config, such as a refresh token that rotates.

    A change holds for the job's credentials, for as long as the job has the value that it replaced.
    """

    def __init__(self, context: Context, tap: str, given: Config) -> None:
        whose = encode([Path(tap).name, sorted(given.secrets().items()) or given.value])
        self._context, self._given = context, given.value
        self._key, self._whose, changes = f"singer-{sha256(whose.encode()).hexdigest()}", whose, {}
        with suppress(JobError):  # There is no store, so it has nothing either.
            if sealed := context.recall(self._key):
                changes = paths.decode(self._seal().decrypt(sealed))
        valid = {name: new for name, (old, new) in changes.items() if self._given.get(name) == old}
        self.config = Config.from_option(self._given | valid)

    def keep(self, path: Path) -> None:
        try:
            now = Config.from_option(path).value
        except JobError:
            return
        if now != self.config.value:
            pairs = {name: (self._given.get(name), new) for name, new in now.items()}
            changes = {name: (old, new) for name, (old, new) in pairs.items() if old != new}
            self._context.remember(
                self._key, self._seal().encrypt(encode(changes).encode()).decode()
            )

    def _seal(self) -> "Fernet":
        """Only the job's own credentials open it, so that the store holds no secret."""
        from cryptography.fernet import Fernet

        return Fernet(urlsafe_b64encode(sha256(f"seal {self._whose}".encode()).digest()))


def _loaded(given: Any) -> Json:
    try:
        if str(given).lstrip().startswith("{"):
            return paths.decode(str(given))
        path = Location.from_option(given)
        return paths.decode(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise JobError(f"cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise JobError(f"is not valid JSON: {error}.") from None


def _texts(value: Json, *place: str) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, *place, str(key))
    elif isinstance(value, str) and value:
        yield place, value


def _public(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _public(item) for key, item in value.items() if not is_secret_name(key)}
    if isinstance(value, list):
        return list(map(_public, value))
    if isinstance(value, str) and (password := _URL_PASSWORD.search(value)):
        value = value[: password.start(1)] + value[password.end(1) :]
    is_long = isinstance(value, str) and len(value) >= _SHORTEST_HIDDEN
    # Any setting may be a credential, and the state keeps these. It masks those that it knows.
    if is_long and not _TIME.fullmatch(value) and redact(value) != MASK:
        return f"#{sha256(value.encode(errors='replace')).hexdigest()[:8]}"
    return value
