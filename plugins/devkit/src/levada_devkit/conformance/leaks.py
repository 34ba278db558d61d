"""Looks for secrets in all that a run prints, logs, reports or keeps."""

import io
import json
import logging
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from urllib.parse import quote


class LeakDetector:
    """A home folder for runs, with their standard output, standard error and log."""

    def __init__(self, home: Path) -> None:
        self.home, self._output, self._errors = home, io.BytesIO(), io.BytesIO()

    @contextmanager
    def listening(self) -> Iterator[None]:
        output, errors = (
            io.TextIOWrapper(each, "utf-8", write_through=True)
            for each in (self._output, self._errors)
        )
        handler = logging.StreamHandler(errors)
        handler.setLevel(logging.WARNING)  # What Python shows when nobody has set up logging.
        logging.root.addHandler(handler)
        try:
            with redirect_stdout(output), redirect_stderr(errors):
                yield
        finally:
            logging.root.removeHandler(handler)

    def place_of(self, secrets: Iterable[str], shown: dict[str, object]) -> str | None:
        """Where one of the secrets stands, if anywhere."""
        places = {name: json.dumps(data, default=str).encode() for name, data in shown.items()}
        places["standard output"] = self._output.getvalue()
        places["standard error or the log"] = self._errors.getvalue()
        for path in self.home.rglob("*"):
            name = path.relative_to(self.home)
            # `context.folder(lasting=True)` may keep a token in a file that only the user can read.
            if path.is_file() and (name.parts[0] != "plugins" or path.stat().st_mode & 0o077):
                places[f"the file {name} in LEVADA_HOME"] = path.read_bytes()
        spellings = [spelling for secret in secrets for spelling in _spellings(secret)]
        return next((p for p, text in places.items() if any(s in text for s in spellings)), None)


def _spellings(secret: str) -> list[bytes]:
    """As it is, as in a URL, and in Base64 at each alignment, without the shared edges."""
    encoded = [b64encode(b" " * shift + secret.encode())[4:-4] for shift in range(3)]
    return [secret.encode(), quote(secret, safe="").encode(), *encoded]
