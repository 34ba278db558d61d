"""Secrets that are kept in files: `${file:PATH}`, and the variables of a dotenv file."""

import io
import os
from pathlib import Path

from attrs import frozen

from levada.errors import JobError
from levada.hooks import hookimpl
from levada_engine.jobs.document import read_text
from levada_toolkit.secrets import hide, mask

_SHORTEST_SECRET = 8


@frozen
class FileSecret:
    """`${file:PATH}`: a file's text, without its last newline."""

    def get(self, reference: str, folder: Path) -> str:
        path = folder / os.path.expanduser(reference)
        if path.exists() and not path.is_file():  # A pipe would be empty when it is read again.
            raise JobError(f"{path} is not a plain file.")
        return read_text(path).removesuffix("\n")


def load_env_file(path: str) -> None:
    """A variable that is set already keeps its value."""
    from dotenv.parser import parse_stream

    found = {}
    for binding in parse_stream(io.StringIO(read_text(Path(path)))):
        if binding.error or "\0" in binding.original.string:
            # The line itself may hold a secret.
            raise JobError(f"{path}, line {binding.original.line}: expected NAME=value.")
        if binding.key and binding.value is not None:
            found[binding.key] = binding.value
    for name, value in found.items():
        os.environ.setdefault(name, value)
        hide(name, value)
        if len(value) >= _SHORTEST_SECRET and not name.startswith("LEVADA_"):
            mask(value)


@hookimpl
def levada_secrets() -> dict[str, type]:
    return {"file": FileSecret}
