"""Scalars as a job spelt them, kept until an option's type says what they mean."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

__all__ = ["Comment", "Text", "Value", "literal"]


class Value(NamedTuple):
    """What a placeholder stood for."""

    value: Any
    source: Literal["param", "env", "date"]
    text: str


class Text(str):
    """A string that remembers how it was written.

    `plain` is true when it had no quotes, `folder` holds the file that it came from, and
    `parts` is its literal pieces and the values of its placeholders, in order.
    """

    plain: bool = False
    folder: Path | None = None
    parts: tuple[str | Value, ...] = ()

    @classmethod
    def of(cls, text: str, like: object = None, **changes: Any) -> Any:
        made = cls(text)
        made.__dict__.update(getattr(like, "__dict__", {}), **changes)
        return made

    @property
    def values(self) -> list[Value]:
        return [part for part in self.parts if isinstance(part, Value)]


class Comment(str):
    """In an importer's job: a key, but not a block's first, that is printed as a comment line."""


def literal(text: str) -> str:
    """Text as a job must spell it, so that no part of it is a placeholder."""
    return text.replace("${", "$${").replace("(%", "(%%")
