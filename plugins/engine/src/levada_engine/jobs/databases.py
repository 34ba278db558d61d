"""Tells a database's URL or file by the entry points of the kind `database`."""

import os
from contextlib import suppress
from pathlib import PurePath

from levada.errors import JobError
from levada.registry import registry
from levada_toolkit.values import scheme_of

KIND = "database"
_HEADER_BYTES = 512


def _engines(scheme: str) -> list[str]:
    scheme = scheme.partition("+")[0]
    named = scheme in registry().names(KIND)
    return [scheme] if named else registry().claims(KIND, "scheme").get(scheme, [])


def is_url(location: str) -> bool:
    return bool(_engines(scheme_of(location)))


def is_file_url(location: str) -> bool:
    return any(registry().load(KIND, name).is_file for name in _engines(scheme_of(location)))


def url_of(location: str) -> str | None:
    """The URL of a database's local file. Its header tells the engine, or else its extension."""
    claims = registry().claims(KIND, "extension")
    names = claims.get(PurePath(location).suffix[1:].lower())
    if scheme_of(location) or not names:
        return None
    if "?" in location:
        raise JobError(f"the path of a database cannot hold a question mark, as {location} does.")
    header = b""
    with suppress(OSError), open(os.path.expanduser(location), "rb") as file:
        header = file.read(_HEADER_BYTES)
    for name in dict.fromkeys(sum(claims.values(), names)) if header else ():
        if registry().load(KIND, name).recognises(header):
            return f"{name}:///{location}"
    if len(names) > 1:
        urls = " or ".join(f"{name}:///{location}" for name in names)
        raise JobError(f"{location} could be of several engines. Write {urls}.")
    return f"{names[0]}:///{location}"
