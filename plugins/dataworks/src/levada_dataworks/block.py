"""One object of a script, read key by key, so that the keys which nothing read can be refused."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, TypeVar

from levada.errors import JobError, Problem, suggest
from levada_dataworks.variables import Variables
from levada_toolkit.options import build

T = TypeVar("T")
Place = tuple[str | int, ...]
Fill = Callable[[str], str]


def is_unset(value: Any) -> bool:
    return value in (None, "", [], {}, [""])


class Block:
    """An absent key, null, `""` and an empty list all mean unset."""

    def __init__(self, data: Any, variables: Variables, place: Place = ()) -> None:
        if not is_unset(data) and not isinstance(data, dict):
            raise JobError(Problem("expected an object in { }.", place))
        self.data: dict[str, Any] = data or {}
        self.variables, self.place = variables, place
        self._known: set[str] = set()

    def error(self, key: str, message: str) -> JobError:
        return JobError(Problem(message, (*self.place, key)))

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Blames this key for what goes wrong."""
        try:
            yield
        except JobError as error:
            raise JobError(*error.under(*self.place, key)) from None

    def raw(self, key: str) -> Any:
        self._known.add(key)
        return None if is_unset(value := self.data.get(key)) else value

    def has(self, key: str) -> bool:
        return self.raw(key) is not None

    def texts(self, key: str, fill: Fill | None = None) -> list[str]:
        """One text or several, without the blank ones."""
        given = self.raw(key)
        items = given if isinstance(given, list) else [given]
        with self.at(key):
            filled = [self._text(item, fill) for item in items if item is not None]
        return [text for text in filled if text.strip()]

    def literal(self, key: str, fill: Fill | None = None) -> str | None:
        """For a key whose empty text is a value."""
        self._known.add(key)
        with self.at(key):
            return None if self.data.get(key) is None else self._text(self.data[key], fill)

    def _text(self, value: Any, fill: Fill | None) -> str:
        text = format(value, "f") if isinstance(value, Decimal) else build(str, value)
        return (fill or self.variables.text)(text)

    def text(self, key: str, fill: Fill | None = None) -> str | None:
        return (self.literal(key, fill) or None) if self.has(key) else None

    def required(self, key: str) -> str:
        if (text := self.text(key)) is None:
            raise self.error(key, "is required.")
        return text

    def typed(self, key: str, kind: type[T]) -> T | None:
        text = (self.text(key) or "").strip()
        with self.at(key):
            return build(kind, text) if text else None

    def number(self, key: str, minimum: int) -> int | None:
        if (number := self.typed(key, int)) is not None and number < minimum:
            raise self.error(key, f"must be at least {minimum}, not {number}.")
        return number

    def flag(self, key: str, default: bool = False) -> bool:
        return default if (flag := self.typed(key, bool)) is None else flag

    def choice(self, key: str, choices: Mapping[str, T], default: str | None = None) -> T:
        """What the value stands for, whatever its case. Without a default the key is required."""
        text = self.text(key) or default or self.required(key)
        for name, meaning in choices.items():
            if name.lower() == text.strip().lower():
                return meaning
        raise self.error(key, f'"{text}" is not supported. Levada takes: {", ".join(choices)}.')

    def word(self, key: str, *words: str, default: str | None = None) -> str:
        return self.choice(key, {word: word for word in words}, default)

    def block(self, key: str) -> "Block":
        return Block(self.raw(key), self.variables, (*self.place, key))

    def blocks(self, key: str, shorthand: str | None = None) -> list["Block"]:
        """One object or several. With a `shorthand`, a bare value stands for that key's."""
        given = self.raw(key)
        items = given if isinstance(given, list) else [] if given is None else [given]
        return [
            Block(
                {shorthand: item} if shorthand and not isinstance(item, dict) else item,
                self.variables,
                (*self.place, key, index) if isinstance(given, list) else (*self.place, key),
            )
            for index, item in enumerate(items)
        ]

    def refuse(self, key: str, what: str) -> None:
        if self.raw(key) not in (None, False, "false"):
            raise self.error(key, f"{what} is not supported.")

    def finish(self, *ignored: str) -> None:
        """Refuses each key that is switched on and was neither read nor is `ignored`."""
        problems = [
            Problem(
                "is not supported, and ignoring it could change the result. "
                + suggest(key, self._known, "Levada takes"),
                (*self.place, key),
            )
            for key, value in self.data.items()
            if key not in (*self._known, *ignored)
            and not (is_unset(value) or value is False or value == "false" or key.startswith("_"))
        ]
        if problems:
            raise JobError(*problems)
