"""Makes a job of a curl command, with every credential left to the environment."""

import re
import sys
from base64 import b64decode
from collections import defaultdict
from contextlib import suppress
from email import message_from_string
from typing import Any
from urllib.parse import unquote, unquote_plus, unquote_to_bytes

from attrs import frozen

from levada.contract import Json
from levada.errors import JobError
from levada.hooks import hookimpl
from levada.options import option
from levada_rest import urls
from levada_rest.curl import shell_words
from levada_rest.curl.options import options_in
from levada_rest.curl.shell_words import VARIABLE
from levada_toolkit import paths
from levada_toolkit.secrets import is_secret_name
from levada_toolkit.strings import is_utf8
from levada_toolkit.text import literal

# Set by the client itself, or only by a browser. With an If- header the reply may be an empty 304.
_DROPPED = re.compile(r"accept-encoding|content-length|connection|host|te|priority|(sec|if)-.*|:.*")
_SECRET_VALUE = re.compile(
    r"eyJ[\w-]+\.[\w-]+\.[\w-]*|\b([sr]k_(live|test)_|gh[pousr]_|xox[a-z]-)[\w-]+"
)
_NAMED_IN_TEXT = re.compile(r"""(?<![\w.-])([\w.-]++)("?\s*[:=]\s*\\?"|=|>)([^"&<\\\n]+)""")
_NO_PASSWORD = ("", "x", "X", "api_token", "x-oauth-basic")
_FORM = "application/x-www-form-urlencoded"


@frozen
class CurlImporter:
    """Turns a curl command into a job that writes the API's records to standard output."""

    endpoint: str | None = option(None, help="Give only an entry for `endpoints`, for this table.")

    def convert(self, source: str) -> Json:
        command = _Command(source)
        request = command.request()
        if command.variables:
            names = ", ".join(command.variables.values())
            print(f"Set in the environment before running: {names}.", file=sys.stderr)
        if self.endpoint:
            return [{"table": self.endpoint} | request]
        return {"steps": [{"read": "rest"} | request, {"write": "json", "path": "-"}]}

    def secrets(self, source: str) -> dict[str, str]:
        command = _Command(source)
        command.request()
        return {name: value for value, name in command.variables.items() if "\0" not in value}


class _Command:
    def __init__(self, source: str) -> None:
        self.variables: dict[str, str] = {}  # By the value that each stands for.
        self._given: dict[str, list[str]] = defaultdict(list)
        for name, value in options_in(shell_words.split(source)):
            self._given[name].append(value)
        self._headers = self._headers_given()

    def request(self) -> dict[str, Any]:
        given = self._given
        if len(given["url"]) != 1:
            raise JobError(f"expected one URL in the command, found {len(given['url'])}.")
        url, data = given["url"][0].partition("#")[0], "&".join(given["data"])
        url = url if "://" in url or url.startswith("\0") else f"http://{url}"
        if login := re.match(r"(\w+://)([^/?]*)@", url):
            url = login[1] + url[login.end() :]
            if not _is_text(login[2]):
                raise JobError("the user or password in the URL holds bytes that are not UTF-8.")
            given["user"].insert(0, unquote(login[2]))
        url, _, query = re.sub(r"\\([][{}])", r"\1", url).partition("?")
        pieces = "&".join([query, data if given["get"] else "", *given["url-query"]]).split("&")
        # What `query` cannot spell stays in the URL, with the other values of its name.
        unspelt = {_name_of(piece) for piece in pieces if not _is_text(piece)}
        kept = [p for p in pieces if p and ("=" not in p or _name_of(p) in unspelt)]
        params = urls.params_of("?" + "&".join(piece for piece in pieces if piece not in kept))
        body = {} if given["get"] else self._body(data)
        found = {
            "url": self._text("", f"{url}?{'&'.join(kept)}" if kept else url),
            "method": self._method(bool(body)),
            "auth": self._auth(),
            "headers": self._pairs(self._headers, are_headers=True),
            "query": self._pairs(params),
            "verify": False if given["insecure"] else self._last("cacert"),
            "client_cert": self._file("cert"),
            "client_key": self._file("key"),
            "timeout_seconds": self._last("max-time"),
        }
        return {name: value for name, value in found.items() if value not in (None, {})} | body

    def _last(self, name: str) -> str | None:
        return self._text(name, self._given[name][-1]) if self._given[name] else None

    def _file(self, name: str) -> str | None:
        path = self._given[name][-1] if self._given[name] else ""
        if ":" in path[2:]:
            raise JobError("leave the password out of --cert, and set `client_key_password`.")
        return self._text("", path) or None

    def _method(self, has_body: bool) -> str | None:
        usual = "POST" if has_body else "GET"
        method = (self._last("request") or usual).upper()
        if method not in ("GET", "POST", "PUT", "PATCH"):
            raise JobError(f"a {method} request does not read records, so it makes no job.")
        return None if method == usual == "GET" else method

    def _headers_given(self) -> list[tuple[str, str]]:
        lines = list(self._given["header"])
        for name in ("user-agent", "referer", "cookie"):
            values = self._given[name]
            if name == "cookie" and not all("=" in value or "\0" in value for value in values):
                raise JobError("--cookie names a file. Put the cookies in the command instead.")
            lines += [f"{name.title()}: {'; '.join(values)}"] if values else []
        lines += [f"Authorization: Bearer {token}" for token in self._given["oauth2-bearer"]]
        pairs = (
            (name.strip(), value.strip()) for name, _, value in (x.partition(":") for x in lines)
        )
        return [
            (name, value.partition("?")[0] if name.lower() == "referer" else value)
            for name, value in dict.fromkeys(pairs)
            if name and value and not _DROPPED.fullmatch(name.lower())
        ]

    def _header(self, name: str) -> str:
        return next((value for key, value in self._headers if key.lower() == name), "")

    def _drop_header(self, name: str) -> None:
        self._headers = [pair for pair in self._headers if pair[0].lower() != name]

    def _auth(self) -> dict[str, str] | None:
        scheme, _, credential = self._header("authorization").partition(" ")
        if scheme.lower() == "bearer":
            self._drop_header("authorization")
            return {"type": "bearer", "token": self._hidden("token", credential.strip())}
        if scheme.lower() == "basic":
            with suppress(ValueError):
                self._given["user"].append(b64decode(credential.strip(), validate=True).decode())
                self._drop_header("authorization")
        if not self._given["user"] or self._header("authorization"):
            return None
        user, colon, password = self._given["user"][-1].partition(":")
        only_key = bool(colon) and password in _NO_PASSWORD
        is_key = only_key or re.fullmatch(r"[\w-]{20,}", user)
        auth = {"type": "basic", "username": self._text("key" if is_key else "user", user)}
        if only_key:
            return auth | ({"password": password} if password else {})
        return auth | {"password": self._hidden("password", password)}

    def _body(self, data: str) -> dict[str, Any]:
        media_type = self._header("content-type")
        parts = [
            (name, value)
            for name, _, value in (p.partition("=") for p in self._given["form-string"])
        ]
        for name, _, value in (part.partition("=") for part in self._given["form"]):
            quoted = re.fullmatch(r'"(.*)"', value := value.partition(";type=")[0], re.DOTALL)
            parts.append((name, re.sub(r'\\(["\\])', r"\1", quoted[1]) if quoted else value))
        if parts := parts or _parts_of(media_type, data):
            self._drop_header("content-type")
            return {"multipart": self._pairs(parts)}
        if not self._given["data"]:
            return {}
        with suppress(ValueError, RecursionError):
            document = paths.decode(data.replace("\0", "\\u0000"))
            if isinstance(document, dict | list):
                if media_type == "application/json":
                    self._drop_header("content-type")
                return {"json": self._json("", document)}
        is_form = all(re.match(r"[^\s={<]+=", piece) for piece in data.split("&"))
        if is_form and _is_text(data) and (media_type or _FORM).startswith(_FORM):
            self._drop_header("content-type")
            return {"form": self._pairs(urls.params_of(f"?{data.replace('#', '%23')}"))}
        if not media_type and not data.lstrip().startswith(("{", "[")):
            self._headers.append(("Content-Type", _FORM))
        return {"body": self._text("", data)}

    def _json(self, name: str, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self._json(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._json(name, item) for item in value]
        if isinstance(value, str) or (type(value) is int and is_secret_name(name)):
            return self._text(name, str(value))
        return value

    def _pairs(self, pairs: urls.Params, are_headers: bool = False) -> dict[str, Any]:
        values = defaultdict(list)
        for name, value in pairs:
            name = VARIABLE.sub(r"$\1", name)  # OData's `$top`, which docs put in double quotes.
            hide = are_headers and is_secret_name(f"X-{name}")  # Any may be the API's own.
            values[name].append(self._hidden(name, value) if hide else self._text(name, value))
        return {name: items if items[1:] else items[0] for name, items in values.items()}

    def _text(self, name: str, value: str) -> str:
        """A value as a job spells it, without the credentials that it is or holds."""
        if value and is_secret_name(name):
            return self._hidden(name, value)

        def inner(match: re.Match[str]) -> str:
            secret = is_secret_name(match[1]) and not VARIABLE.search(match[3])
            return match[1] + match[2] + self._variable(match[1], match[3]) if secret else match[0]

        value = _SECRET_VALUE.sub(lambda match: self._variable("token", match[0]), value)
        return self._as_job_text(_NAMED_IN_TEXT.sub(inner, value))

    def _hidden(self, name: str, value: str) -> str:
        is_variable = re.fullmatch(r"(\w+[ =])?\0\w+\0", value)
        return self._as_job_text(value if is_variable else self._variable(name, value))

    def _variable(self, name: str, value: str) -> str:
        if value not in self.variables:
            stem = re.sub(
                r"^(X_)?(API_?)?", "API_", re.sub(r"[^A-Z0-9]+", "_", name.upper()), count=1
            )
            taken = stem in self.variables.values()
            self.variables[value] = f"{stem}_{len(self.variables) + 1}" if taken else stem
        return f"\0{self.variables[value]}\0"

    def _as_job_text(self, value: str) -> str:
        for name in set(VARIABLE.findall(value)) - set(self.variables.values()):
            self.variables[f"\0{name}\0"] = name
        return VARIABLE.sub(r"${env:\1}", literal(value))


def _is_text(encoded: str) -> bool:
    """Rather than in another encoding, as `%E9` is."""
    return is_utf8(unquote_to_bytes(encoded))


def _name_of(piece: str) -> str:
    return unquote_plus(piece.partition("=")[0])


def _parts_of(media_type: str, data: str) -> list[tuple[str, str]]:
    """A browser writes a multipart form out in full."""
    if not media_type.startswith("multipart/form-data"):
        return []
    message = message_from_string(f"Content-Type: {media_type}\r\n\r\n{data}")
    return [
        (str(part.get_param("name", header="content-disposition")), str(part.get_payload()))
        for part in message.walk()
        if not part.is_multipart() and part is not message
    ]


@hookimpl
def levada_importers() -> dict[str, type[CurlImporter]]:
    return {"curl": CurlImporter}
