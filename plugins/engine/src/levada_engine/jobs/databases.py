"""Tells a database's URL or file by the entry points of the kind `database`."""

import os
import sys
from pathlib import PurePath

from levada.errors import JobError
from levada.registry import registry
from levada_toolkit import installed
from levada_toolkit.values import scheme_of

KIND = "database"
_READ_HEADER = "import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read(512))"


def _engines(scheme: str) -> list[str]:
    scheme = scheme.partition("+")[0]
    named = scheme in registry().names(KIND)
    return [scheme] if named else installed.claims(KIND, "scheme").get(scheme, [])


def is_url(location: str) -> bool:
    return bool(_engines(scheme_of(location)))


def is_file_url(location: str) -> bool:
    return any(registry().load(KIND, name).is_file for name in _engines(scheme_of(location)))


def _by_extension(location: str) -> list[str]:
    return installed.claims(KIND, "extension").get(PurePath(location).suffix[1:].lower(), [])


def is_path(location: str) -> bool:
    return not scheme_of(location) and bool(_by_extension(location))


def url_of(location: str) -> str:
    """For a database's path. The file's header tells the engine, or else its extension."""
    names, claims = _by_extension(location), installed.claims(KIND, "extension")
    if "?" in location:
        raise JobError(f"the path of a database cannot hold a question mark, as {location} does.")
    header = _header(os.path.expanduser(location))
    for name in dict.fromkeys(sum(claims.values(), names)) if header else ():
        if registry().load(KIND, name).recognises(header):
            return f"{name}:///{location}"
    if len(names) > 1:
        urls = " or ".join(f"{name}:///{location}" for name in names)
        raise JobError(f"{location} could be of several engines. Write {urls}.")
    return f"{names[0]}:///{location}"


def _header(path: str) -> bytes:
    """Read by another process: on POSIX, closing a file releases this one's locks on it."""
    import subprocess

    if not os.path.isfile(path):
        return b""
    command = [sys.executable, "-I", "-S", "-c", _READ_HEADER, path]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
