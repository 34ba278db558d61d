"""Tells a renewed credential from another account's, by where each comes from."""

import json
import os
from base64 import urlsafe_b64decode
from contextlib import suppress
from typing import NamedTuple

from levada_toolkit.patterns import lazy

_JWT = lazy(r"\beyJ[\w-]+\.([\w-]+)\.")


class Login(NamedTuple):
    """A step's credentials, as far as they may be stored."""

    digest: str = ""  # Too short to try passwords against. Empty if there are none.
    subject: str = ""  # A digest of whom they say that they stand for, if they do.
    variables: tuple[str, ...] = ()  # Of the environment, that hold them.
    connection: str = ""  # A digest of its name and profile.
    binding: str = ""  # A digest of the session or task, which may have written them out.
    file: str = ""  # The job's.

    @property
    def origin(self) -> list[object]:
        """What stays when they are renewed."""
        place = self.variables or [self.binding, self.file]
        return [self.subject, self.connection, place] if self.digest else []

    def is_anothers(self, old: "Login") -> bool:
        """Whether both are in use side by side, so that this one has not replaced the `old`."""
        if not (self.digest and old.digest) or self.digest == old.digest:
            return False
        if self.subject and old.subject and self.subject != old.subject:
            return True
        if self.connection != old.connection or (
            self.file != old.file and os.path.isfile(old.file)
        ):
            return True
        if self.variables and old.variables:
            return self.variables != old.variables
        return self.binding != old.binding


def subjects_of(secrets: list[str]) -> list[object]:
    """A JSON Web Token names its account."""
    found: list[object] = []
    for payload in _JWT.findall(" ".join(secrets)):
        with suppress(ValueError, KeyError, TypeError):
            found.append(json.loads(urlsafe_b64decode(payload + "=="))["sub"])
    return found
