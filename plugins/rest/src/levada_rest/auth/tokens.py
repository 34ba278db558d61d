"""What all sign-ins share: one grant for all threads, renewed once when it expires."""

import codecs
import math
import re
import threading
import time
from collections.abc import Generator
from contextlib import nullcontext
from typing import NamedTuple
from urllib.parse import parse_qsl, quote

import httpx
from attrs import frozen

from levada.contract import Auth, Context
from levada.errors import LevadaError
from levada_rest import replies, urls
from levada_rest.auth.static import Flow
from levada_rest.template import TOKEN_MARK, redirected, remade
from levada_toolkit import paths
from levada_toolkit.http import same_origin
from levada_toolkit.json import encode

# Keys of `httpx.Request.extensions`.
BASE_URL = "levada.base_url"
IS_LOGIN = "levada.is_login"
_MAX_LOGIN_REDIRECTS = 5
_BARE_TOKEN = re.compile(rb"[\w.~+/=-]{8,}")  # A reply of plain text.
_FORM = re.compile(rb"[\w.-]+=[^=\s]")  # Its start. Base64 has `=` only at its end.


class Grant(NamedTuple):
    token: str | None
    cookies: httpx.Cookies | None = None
    expires: float = math.inf


Obtaining = Generator[httpx.Request, httpx.Response, Grant]


class _Session:
    def __init__(self, auth: "TokenAuth") -> None:
        self.auth = auth  # Kept alive, as its id is this session's key.
        self.lock = threading.Lock()
        self.grant: Grant | None = None
        self.refusal: LevadaError | None = None


@frozen
class TokenAuth(Auth):
    def obtain(self, context: Context, request: httpx.Request, stale: Grant | None) -> Obtaining:
        """Log in for the sake of `request`. `stale` is the grant that no longer works."""
        raise NotImplementedError

    def has_expired(self, response: httpx.Response) -> bool:
        return response.status_code == 401

    def refused(self, context: Context, response: httpx.Response, is_final: bool) -> None:
        """Told of each reply by which a grant has expired. A final one was to a new grant."""

    def flow(self, context: Context, request: httpx.Request) -> Flow:
        session = context.shared(("rest.login", id(self)), lambda: nullcontext(_Session(self)))
        with session.lock:
            grant = yield from self._current(context, request, session, None)
        while not (yield from self._served(context, request, grant)):
            with session.lock:
                is_ours_to_renew = session.grant is grant
                grant = yield from self._current(context, request, session, grant)
                if is_ours_to_renew:
                    # No other request can use the new grant up first, so a refusal is final.
                    yield from self._served(context, request, grant, is_final=True)
                    return

    def _served(
        self, context: Context, request: httpx.Request, grant: Grant, is_final: bool = False
    ) -> Generator[httpx.Request, httpx.Response, bool]:
        response = yield _authorized(request, grant)
        if grant.cookies is not None:
            keep_cookies(context, grant.cookies, response)
        if has_expired := self.has_expired(response):
            self.refused(context, response, is_final)
        return not has_expired

    def _current(
        self, context: Context, request: httpx.Request, session: _Session, stale: Grant | None
    ) -> Obtaining:
        if session.refusal:  # Every thread trying a wrong password could lock the account.
            raise session.refusal
        grant = session.grant
        if grant is None or grant is stale or grant.expires < time.time():
            try:
                grant = session.grant = yield from self.obtain(context, request, grant)
            except LevadaError as error:
                session.refusal = error if type(error) is LevadaError else None
                raise
        return grant


def login_url(url: str, request: httpx.Request) -> str:
    """A relative one goes after the step's `base_url`, or else after its host."""
    origin = f"{request.url.scheme}://{request.url.netloc.decode()}"
    return urls.joined(request.extensions.get(BASE_URL) or origin, url)


def logging_in(request: httpx.Request) -> Generator[httpx.Request, httpx.Response, httpx.Response]:
    """The reply to a login, after redirects that keep its method and its origin."""
    request.extensions[IS_LOGIN] = True
    response = yield request
    for _ in range(_MAX_LOGIN_REDIRECTS):
        if not (response.has_redirect_location and replies.had_no_effect(response)):
            break
        if not same_origin(request.url, (moved := redirected(request, response)).url):
            break
        response = yield (request := moved)
    return response


def as_json(response: httpx.Response, path: str = "") -> bytes:
    """A login's reply, which may be a form, as GitHub's is, or nothing but the token."""
    content = response.content.removeprefix(codecs.BOM_UTF8).strip()
    if path == "$" and _BARE_TOKEN.fullmatch(content):
        return encode(content.decode()).encode()
    if _FORM.match(content):
        return encode(dict(parse_qsl(content.decode(errors="replace")))).encode()
    return content


def secret_at(context: Context, response: httpx.Response, path: str) -> str | None:
    try:
        value = paths.find(as_json(response, path), path)
    except (ValueError, RecursionError):
        return None
    if type(value) not in (str, int) or value == "":
        return None
    context.conceal(str(value))
    return str(value)


def keep_cookies(context: Context, cookies: httpx.Cookies, response: httpx.Response) -> None:
    cookies.extract_cookies(response)
    for header in response.headers.get_list("set-cookie"):
        value = header.partition(";")[0].partition("=")[2].strip('" ')
        if len(value) >= 8:  # `lang=en` is no secret, and would garble messages.
            context.conceal(value)


def _authorized(request: httpx.Request, grant: Grant) -> httpx.Request:
    url, headers, body = str(request.url), request.headers.multi_items(), request.content
    mark, token = TOKEN_MARK, grant.token
    in_headers = any(mark in value for _, value in headers)
    if mark in url or in_headers or mark.encode() in body:
        if token is None:
            raise LevadaError("the step uses $token, and the login gave none. Set `token_path`.")
        media_type, quoted = request.headers.get("content-type", ""), quote(token, safe="")
        spellings = {"json": encode(token)[1:-1], "urlencoded": quoted}
        in_body = next((text for kind, text in spellings.items() if kind in media_type), token)
        request = remade(
            request,
            urls.parsed(url.replace(mark, quoted)),
            body.replace(mark.encode(), in_body.encode()),
            [(name, value.replace(mark, token)) for name, value in headers] if in_headers else None,
        )
    else:
        request = remade(request)
        if token is not None:
            request.headers["Authorization"] = f"Bearer {token.removeprefix('Bearer ')}"
    if grant.cookies is not None:
        own = request.headers.pop("cookie", None)
        grant.cookies.set_cookie_header(request)
        if own:
            request.headers["Cookie"] = "; ".join([own, *request.headers.get_list("cookie")])
    return request
