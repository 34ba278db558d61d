"""The options that describe a request, shared by the reader, the writer and the login."""

import hashlib
import os
import re
from typing import Any, Literal, Self

from attrs import frozen

from levada.contract import Auth, Selection
from levada.errors import JobError, LevadaError, Problem
from levada.options import option
from levada.secrets import Secret, redact
from levada_rest import urls
from levada_rest.rules import ReplyRule
from levada_toolkit import paths
from levada_toolkit.http import Certificate, same_origin
from levada_toolkit.json import encode
from levada_toolkit.options import build
from levada_toolkit.patterns import lazy
from levada_toolkit.secrets import LEFT_OUT_OF_KEYS, is_secret_name
from levada_toolkit.text import Text
from levada_toolkit.values import Body, Location, Pairs, Url, guard, scheme_of

BODY_OPTIONS = ("json", "form", "multipart", "body")
FIELD = lazy(r"""\{([^{}"':,]+)\}""")
_HEADER_NAME = lazy(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NAMED_VALUE = lazy(r'"([^"]+)"\s*:\s*"([^"]+)"|([\w.-]+)=([^&\s]+)')


class InlineBody(Text):
    """Text that is sent as it is. If it is JSON, the values of placeholders are escaped."""

    @classmethod
    def from_option(cls, value: object) -> Self:
        guard("", value)
        text = build(str, value)
        parts = value.parts if isinstance(value, Text) else ()
        if len(parts) > 1 and looks_like_json(text):
            text = "".join(p if isinstance(p, str) else encode(p.text)[1:-1] for p in parts)
        for match in _NAMED_VALUE.finditer(text):
            guard(match[1] or match[3], match[2] or match[4])
        return cls.of(text, value)  # type: ignore[no-any-return]


def looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def refuse(name: str, message: str) -> JobError:
    return JobError(Problem(message, tuple(name.split("."))))


def check_paths(component: object, *names: str) -> None:
    """Refuse these options if they are not paths into JSON."""
    for name in names:
        try:
            paths.steps_of(getattr(component, name) or "")
        except JobError as error:
            raise JobError(*error.under(name)) from None


@frozen(slots=False)
class RequestOptions:
    url: Url | None = option(None, help="The address; a relative one goes after `base_url`.")
    method: Literal["GET", "POST", "PUT", "PATCH"] | None = option(
        None, help="The HTTP method: POST if there is a body, else GET."
    )
    headers: Pairs | None = option(None, help="Request headers.")
    query: Pairs | None = option(None, help="Query parameters; a list repeats the name.")
    json: Body | None = option(None, help="A body, sent as JSON.")
    # A writer's `form` is the form of its values.
    form_: Pairs | None = option(None, help="A body, sent as a URL-encoded form.")
    multipart: Pairs | None = option(None, help="A body, sent as a multipart form.")
    body: InlineBody | None = option(None, help="A body, sent as it is written.")

    @property
    def bodies(self) -> dict[str, Any]:
        """The body by the name of its option: JSON data, Pairs or text."""
        given = zip(BODY_OPTIONS, (self.json, self.form_, self.multipart, self.body), strict=True)
        return {
            name: body.value if isinstance(body, Body) else body
            for name, body in given
            if body is not None
        }

    def __attrs_post_init__(self) -> None:
        if len(given := list(self.bodies)) > 1:
            raise refuse(given[1], f"a request has one body, and `{given[0]}` is set too.")
        for name, value in self.headers.flat() if self.headers else ():
            if not _HEADER_NAME.fullmatch(name) or re.search(r"[\r\n\0]", value.strip()):
                raise refuse("headers", f'"{name}" is not a valid header: one name, one line.')


@frozen(slots=False)
class ClientOptions(RequestOptions):
    base_url: Url | None = option(None, help="What relative URLs start with.")
    auth: Auth | None = option(None, help="How to authenticate.")
    verify: bool | Location = option(True, help="Verify TLS: true, false or a CA file.")
    client_cert: Location | None = option(None, help="A PEM file with a client certificate.")
    client_key: Location | None = option(None, help="Its key's PEM file, if that is another.")
    client_key_password: Secret | None = option(None, help="If the key is encrypted.")
    replies: list[ReplyRule] = option([], help="What replies mean; the first match wins.")
    retries: int | None = option(
        None, help="Further attempts: 5, and as many as a rate limit takes.", minimum=0
    )
    timeout_seconds: float = option(60, help="The limit for one whole reply.", minimum=0.001)
    max_wait_seconds: float = option(300, help="The longest wait for a rate limit.", minimum=0)
    max_requests_per_second: float | None = option(None, help="A rate limit.", minimum=0.0001)
    concurrency: int | None = option(
        None, help="Requests at once: 8 when reading, 1 when writing.", minimum=1
    )

    @property
    def address(self) -> str:
        return urls.joined(self.base_url, self.url)

    @property
    def certificate(self) -> Certificate | None:
        password = self.client_key_password.reveal() if self.client_key_password else ""
        return (
            Certificate(self.client_cert, self.client_key, password) if self.client_cert else None
        )

    def _check_certificate(self) -> None:
        for name, path in (("client_cert", self.client_cert), ("client_key", self.client_key)):
            if path and not os.path.isfile(path):
                found = "a PEM text" if "-----BEGIN" in path else f"nothing at {path}"
                raise refuse(name, f"expected the path of a file, found {found}.")
        if self.client_key and not self.client_cert:
            raise refuse("client_cert", "is required beside `client_key`.")

    def check_address(self) -> None:
        if not self.address:
            raise refuse("url", "is required.")
        if not scheme_of(self.address):
            hint = "Give a whole URL with https://, or set `base_url`."
            raise refuse("url", f'"{self.address}" is relative. {hint}')
        if FIELD.search(re.split(r"[/?]", self.address + "//")[2]):
            raise refuse("url", "a {field} may stand in the path or the query, not in the host.")
        try:
            at_home = same_origin(
                urls.parsed(self.base_url or self.address), urls.parsed(self.address)
            )
        except LevadaError as error:
            raise refuse("url", str(error)) from None
        values = (
            value for pairs in (self.headers, self.query) if pairs for _, value in pairs.flat()
        )
        has_secrets = any(redact(value) != value for value in values)
        if not at_home and (self.auth or self.client_cert or has_secrets):
            raise refuse(
                "url",
                "lies on another origin than `base_url`, for which the credentials are. If they "
                "are meant for it too, set `base_url` here.",
            )
        if isinstance(self.verify, str) and not os.path.isfile(self.verify):
            raise refuse("verify", f"expected true, false or a CA file; {self.verify} is not one.")
        self._check_certificate()

    def asked(self) -> Selection:
        """The request, with its credentials apart."""
        place = re.sub(r"(?<=://)([^/?:@]*):[^/?]*@", r"\1@", self.address).partition("?")[0]
        origin, path = re.fullmatch(r"(?s)([^/]*://[^/]*|)(.*)", place).groups()  # type: ignore[union-attr]
        query = [*urls.params_of(self.address), *(self.query.flat() if self.query else ())]
        headers = [(name.lower(), value) for name, value in (self.headers or Pairs()).flat()]
        parts: dict[str, Any] = {"query": query, "headers": headers}
        hidden = {value for name, value in query if LEFT_OUT_OF_KEYS.search(name)}
        hidden |= {value for name, value in headers if is_secret_name(name)}
        keys = [Secret(value) for value in sorted(hidden) if "$token" not in value]
        filters = {
            part: sorted({p for p in pairs if p[1] not in hidden}) for part, pairs in parts.items()
        }
        filters["body"] = without_keys(self.bodies)
        server = [origin, *filter(None, [self.auth, self.client_cert]), *keys]
        return Selection(path, {name: part for name, part in filters.items() if part}, server)

    def identity(self) -> str:
        """The URL, the query and a digest of the body. A changed key is no other source."""
        url = re.sub(r"(?<=://)[^/?]*@", "", self.address, count=1)
        params = dict.fromkeys([*urls.params_of(url), *(self.query.flat() if self.query else ())])
        kept = [
            (name, value if redact(value) == value else _digest(value))
            for name, value in sorted(params)
            if not LEFT_OUT_OF_KEYS.search(name)
        ]
        url = urls.with_params(url.partition("?")[0], kept)
        return f"{url}#{_digest(encode(without_keys(self.bodies)))}" if self.bodies else url


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def without_keys(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {k: without_keys(item) for k, item in value.items() if not LEFT_OUT_OF_KEYS.search(k)}
