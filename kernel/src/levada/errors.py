"""The failures that a user sees, told apart by what the caller does next."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple


class LevadaError(Exception):
    """The run failed. The message says where, what was found and what to do."""

    exit_code = 1
    step: str | None = None  # Set by the engine.


class InDoubt(LevadaError):
    """The target may or may not have changed, so nothing is cleaned up or repeated blindly."""

    receipt: Any = None  # A Receipt, if part of the outcome is known.


class Interrupted(LevadaError):
    """The run was told to stop."""

    exit_code = 130


class Problem(NamedTuple):
    """One mistake in a job, and the keys that lead to it."""

    message: str
    path: tuple[str | int, ...] = ()

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path))}: {self.message}" if self.path else self.message


class JobError(LevadaError):
    """The job or the call is invalid, and nothing ran."""

    exit_code = 2

    def __init__(self, *problems: str | Problem) -> None:
        super().__init__(*problems)
        self.problems = [Problem(p) if isinstance(p, str) else p for p in problems]

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    def under(self, *path: str | int) -> list[Problem]:
        return [Problem(p.message, (*path, *p.path)) for p in self.problems]


def suggest(name: str, known: Iterable[str], label: str = "Known") -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    names = sorted(known)
    close = get_close_matches(name, names, n=1)
    return f'Did you mean "{close[0]}"?' if close else f"{label}: {', '.join(names) or 'none'}."
