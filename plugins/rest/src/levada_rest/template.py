"""A step's request, and the changes that make one page's or one record's request of it."""

import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any, Self
from urllib.parse import quote, urlencode

import httpx
from attrs import evolve, frozen

from levada.contract import Json
from levada.errors import JobError, LevadaError
from levada.secrets import MASK, redact
from levada_rest import urls
from levada_rest.options import FIELD, RequestOptions, looks_like_json
from levada_toolkit import paths
from levada_toolkit.http import LOGGED_AS
from levada_toolkit.json import encode
from levada_toolkit.secrets import is_secret_name
from levada_toolkit.values import Pairs

# Stands for `$token` until a login fills it in. No record or cursor can spell it.
TOKEN_MARK = f"token{secrets.token_hex(16)}"
_TOKEN = re.compile(r"\$token\b")
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "levada"}
_SHORTEST_CREDENTIAL = 5
_FORMS = ("form", "multipart")


def holds_credential(text: str) -> bool:
    return TOKEN_MARK in text or redact(text) != text


def is_credential(name: str, value: str) -> bool:
    """Of a parameter. `page=1` is none, even if some password happens to be 1."""
    hidden = len(value) - len(redact(value).replace(MASK, ""))
    return holds_credential(value) and (
        TOKEN_MARK in value or is_secret_name(name) or hidden >= _SHORTEST_CREDENTIAL
    )


def steps_to(name: str) -> paths.Steps:
    """A path's steps. A name that is no path, such as `page[size]`, is one key."""
    try:
        return paths.steps_of(name) or (name,)
    except JobError:
        return (name,)


def text_of(value: Json) -> str:
    """A value as a query or a form spells it."""
    return value if isinstance(value, str) else encode(value)


@frozen
class Template:
    method: str | None
    url: str
    query: urls.Params = ()
    headers: urls.Params = ()
    kind: str | None = None  # The option that gave the body.
    body: Any = None
    unfilled: str | None = None  # Its URL before a record's values were put in.
    pinned: frozenset[str] = frozenset()  # Parameters that select records, and so never page.

    @classmethod
    def of(cls, options: RequestOptions, url: str, marks_token: bool = False) -> Self:
        def marked(value: Any) -> Any:
            return _mapped(value, lambda t: _TOKEN.sub(TOKEN_MARK, t) if marks_token else str(t))

        kind, body = next(iter(options.bodies.items()), (None, None))
        body = body.flat() if isinstance(body, Pairs) else body
        query, headers = (
            pairs.flat() if pairs else [] for pairs in (options.query, options.headers)
        )
        return cls(options.method, marked(url), marked(query), marked(headers), kind, marked(body))

    @property
    def is_form(self) -> bool:
        return self.kind in _FORMS

    @property
    def field_names(self) -> list[str]:
        """What stands in braces in the URL and the query."""
        texts = (self.url, *(value for _, value in self.query))
        return list(dict.fromkeys(name for text in texts for name in FIELD.findall(text)))

    def filled(self, fields: Mapping[str, Json]) -> Self:
        """With a record's values for each `{field}`. Raises ValueError if one is unfit."""

        def plain(match: re.Match[str]) -> str:
            if fields[match[1]] is None:
                raise ValueError(f'the field "{match[1]}", which the URL needs, has no value')
            return text_of(fields[match[1]])

        def encoded(match: re.Match[str]) -> str:
            text = plain(match)
            if text in ("", ".", "..") and "?" not in self.url[: match.start()]:
                raise ValueError(f'"{text}" in the field "{match[1]}" cannot be part of a path')
            return quote(text, safe="")

        query = [(name, FIELD.sub(plain, value)) for name, value in self.query]
        url = FIELD.sub(encoded, self.url)
        return evolve(self, url=url, query=query, unfilled=self.url.partition("?")[0])

    def mentions(self, name: str) -> bool:
        return f"{{{name}}}" in encode([self.url, self.query, self.headers, self.body])

    def substituted(self, values: Mapping[str, Json]) -> Self:
        """With these values for their `{name}` anywhere, each escaped for its place."""
        if not values:
            return self
        marks = re.compile("|".join(re.escape(f"{{{name}}}") for name in values))

        def put(escape: Callable[[str], str]) -> Callable[[str], str]:
            return lambda text: marks.sub(lambda m: escape(text_of(values[m[0][1:-1]])), text)

        def in_json(text: str) -> Json:
            return values[text[1:-1]] if marks.fullmatch(text) else put(str)(text)

        if self.kind == "body" and looks_like_json(self.body):
            body = put(lambda text: encode(text)[1:-1])(self.body)
        else:
            body = _mapped(self.body, in_json if self.kind == "json" else put(str))
        url = put(lambda text: quote(text, safe=""))(self.url)
        query, headers = _mapped([self.query, self.headers], put(str))
        return evolve(self, url=url, query=query, headers=headers, body=body)

    def with_headers(self, headers: Mapping[str, str]) -> Self:
        names = {name.lower() for name in headers}
        kept = [pair for pair in self.headers if pair[0].lower() not in names]
        return evolve(self, headers=[*kept, *headers.items()])

    def with_query(self, values: Mapping[str, Json]) -> Self:
        return evolve(self, query=_replaced(self.query, values))

    def with_body_values(self, values: Mapping[str, Json]) -> Self:
        """With these form fields, or with these values at their paths in a JSON body."""
        if self.is_form:
            return evolve(self, body=_replaced(self.body, values))
        body = self.json_body() if self.kind else {}
        for path, value in values.items():
            body = placed(body, steps_to(path), value)
        return evolve(self, kind="json", body=body)

    def json_body(self) -> Json:
        if self.kind != "body":
            return self.body
        try:
            return paths.decode(self.body)
        except ValueError:
            raise JobError(
                "values can only be put into a JSON body or a form, and `body` is not JSON."
            ) from None

    def at(self, link: str) -> Self:
        """For a link, which brings its own query."""
        own = urls.with_params(self.url, self.query)
        return evolve(self, url=link, query=_credentials(own, link))

    def request(self) -> httpx.Request:
        url = urls.with_params(self.url, self.query) if self.query else self.url
        media_type, content = self._content()
        defaults = _HEADERS | ({"Content-Type": media_type} if media_type else {})
        own = {name.lower() for name, _ in self.headers}
        headers = [*(p for p in defaults.items() if p[0].lower() not in own), *self.headers]
        if self.kind == "multipart":  # Its type must name the boundary, which httpx chooses.
            headers = [pair for pair in headers if pair[0].lower() != "content-type"]
        parts = self.body if self.kind == "multipart" else ()
        request = httpx.Request(
            self.method or ("POST" if self.kind else "GET"),
            urls.parsed(url),
            headers=[(name.encode(), value.strip().encode()) for name, value in headers],
            content=content,
            files=[(name, (None, value.encode())) for name, value in parts] or None,
            extensions={LOGGED_AS: self.unfilled},
        )
        request.read()
        return request

    def _content(self) -> tuple[str | None, bytes | None]:
        if self.kind == "json":
            return "application/json", encode(self.body).encode()
        if self.kind == "form":
            return "application/x-www-form-urlencoded", urlencode(self.body).encode()
        if self.kind == "body":
            text_type = "text/plain; charset=utf-8"
            return "application/json" if looks_like_json(
                self.body
            ) else text_type, self.body.encode()
        return None, None


def remade(
    request: httpx.Request,
    url: httpx.URL | None = None,
    content: bytes | None = None,
    headers: urls.Params | None = None,
) -> httpx.Request:
    """A copy with some parts changed, and the headers that follow from them made anew."""
    url = url or request.url
    stale = {"content-length"} if url.netloc == request.url.netloc else {"content-length", "host"}
    pairs = (
        request.headers.raw if headers is None else [(n.encode(), v.encode()) for n, v in headers]
    )
    return httpx.Request(
        request.method,
        url,
        headers=[pair for pair in pairs if pair[0].lower().decode() not in stale],
        content=(request.content if content is None else content) or None,
        extensions=request.extensions,
    )


def redirected(request: httpx.Request, response: httpx.Response) -> httpx.Request:
    """The request for a redirect's target. Only a 303 drops the body, which may hold a filter."""
    link = str(urls.parsed(response.headers["location"], request.url))
    url = urls.parsed(urls.with_params(link, _credentials(str(request.url), link)))
    if response.status_code != 303:
        return remade(request, url)
    asked = httpx.Request(
        "GET", request.url, headers=request.headers, extensions=request.extensions
    )
    return remade(asked, url)


def _credentials(own: str, link: str) -> urls.Params:
    """The parameters of our own URL that a link needs as well. Links tend to leave them out."""
    given = dict(urls.params_of(link))
    return [
        (name, value)
        for name, value in urls.params_of(own)
        if TOKEN_MARK in value or (is_credential(name, value) and name not in given)
    ]


def placed(document: Json, steps: paths.Steps, value: Json) -> Json:
    """A copy of `document` with `value` at the end of `steps`."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(step, str) and isinstance(document, dict | None):
        members = document or {}
        return members | {step: placed(members.get(step), rest, value)}
    if isinstance(step, int) and step >= 0 and isinstance(document, list | None):
        items = list(document or ())
        if step <= len(items):
            old = items[step] if step < len(items) else None
            return [*items[:step], placed(old, rest, value), *items[step + 1 :]]
    raise LevadaError(f'the body has no place for "{step}".')


def _replaced(pairs: urls.Params, values: Mapping[str, Json]) -> urls.Params:
    added = [
        (name, text_of(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return [*(pair for pair in pairs if pair[0] not in values), *added]


def _mapped(value: Any, change: Callable[[str], Json]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, change) for item in value)
    return change(value) if isinstance(value, str) else value
