"""Reads curl's own options."""

from collections import deque
from collections.abc import Iterator
from urllib.parse import quote

from levada.errors import JobError
from levada_rest.curl.shell_words import VARIABLE

_SHORT = {
    "A": "user-agent", "b": "cookie", "c": "cookie-jar", "d": "data", "D": "dump-header",
    "e": "referer", "f": "fail", "F": "form", "g": "globoff", "G": "get", "H": "header",
    "i": "include", "k": "insecure", "L": "location", "m": "max-time", "N": "no-buffer",
    "o": "output", "O": "remote-name", "s": "silent", "S": "show-error", "u": "user",
    "v": "verbose", "w": "write-out", "X": "request", "#": "progress-bar", "4": "ipv4", "6": "ipv6",
}  # fmt: skip
_DATA = ("data", "data-ascii", "data-binary", "data-raw", "data-urlencode", "json")
_WITH_VALUE = {
    *_DATA, "url", "url-query", "request", "header", "user", "oauth2-bearer", "cookie",
    "user-agent", "referer", "form", "form-string", "cacert", "cert", "key", "max-time",
    # These only concern curl's own output or manners.
    "output", "write-out", "dump-header", "cookie-jar", "connect-timeout", "max-redirs", "retry",
    "retry-delay", "retry-max-time",
}  # fmt: skip
_FLAGS = {
    "get", "insecure", "basic", "compressed", "location", "silent", "show-error", "verbose",
    "include", "fail", "fail-with-body", "globoff", "no-buffer", "remote-name", "progress-bar",
    "no-progress-meter", "http1.0", "http1.1", "http2", "ipv4", "ipv6", "tlsv1.2", "tlsv1.3",
}  # fmt: skip


def options_in(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each option's long name and its value. Every kind of data comes encoded, as `data`."""
    if not words or words[0].rpartition("/")[2].lower() not in ("curl", "curl.exe"):
        raise JobError("expected a command that starts with curl, as one quoted argument.")
    for name, value in _named(deque(words[1:])):
        is_file = value.startswith("@") and name not in ("data-raw", "user")
        if is_file or (name == "form" and value.partition("=")[2].startswith(("@", "<"))):
            raise JobError(f"--{name} reads a file. Put the file's content in the command instead.")
        if name in ("data-urlencode", "url-query"):
            key, equals, text = value.partition("=")
            value = f"{key}{equals * bool(key)}{_encoded(text)}" if equals else _encoded(key)
        if name == "json":
            yield "header", "Content-Type: application/json"
        yield "data" if name in _DATA else name, value


def _named(words: deque[str]) -> Iterator[tuple[str, str]]:
    while words:
        word = words.popleft()
        if not word.startswith("-"):
            yield "url", word
            continue
        if word.startswith("--"):
            name, _, attached = word[2:].partition("=")
        else:
            name, attached = _SHORT.get(word[1:2], ""), word[2:]
        if name in _WITH_VALUE:
            if not (attached or words):
                raise JobError(f"curl's option --{name} lacks its value.")
            yield name, attached or words.popleft()
        elif name in _FLAGS:
            words.extendleft([f"-{attached}"] if attached else [])
            yield name, ""
        else:
            flag = f"--{name}" if name else word[:2]
            raise JobError(f"curl's option {flag} has no counterpart in a job. Leave it out.")


def _encoded(text: str) -> str:
    pieces = VARIABLE.split(text)
    return "".join(f"\0{p}\0" if odd % 2 else quote(p, safe="") for odd, p in enumerate(pieces))
