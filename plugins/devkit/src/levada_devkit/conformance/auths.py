"""The promises of an auth, tried through the `rest` reader."""

import json
from collections.abc import Callable
from typing import Any

import httpx

from levada_devkit.conformance.loopback import serving
from levada_devkit.conformance.samples import Record
from levada_devkit.conformance.suite import (
    Suite,
    require,
    require_failure,
    require_same,
    require_success,
)
from levada_engine import Report

_PAGES = 6
_MAX_TRIES = 6
_RECORDS = [{"id": number} for number in range(1, _PAGES + 1)]
_QUERY = {"filter": "größe = 'a+b' & c/d"}
Trouble = Callable[[httpx.Request, int], httpx.Response | None]


def _echo(status: int, request: httpx.Request) -> httpx.Response:
    """A careless server's error. Credentials come first, as a message quotes only its start."""
    usual = ("host", "accept", "accept-encoding", "user-agent", "content-type", "content-length")
    own = [text for name, text in request.headers.items() if name not in usual]
    return httpx.Response(status, text=f"{own} {request.url.query.decode()} {request.content!r}")


class AuthSuite(Suite):
    """`options` is the `auth` block, without its `type`."""

    kind = "auth"
    url: str  # Of the kit's server. Any path but /records goes to `login`.
    token: str | None  # The only one that is valid now.

    def accepts(self, request: httpx.Request) -> bool:
        """Whether the API would let this request in."""
        raise NotImplementedError

    def login(self, request: httpx.Request) -> httpx.Response:
        """Optional, for an auth that fetches tokens: answer with `self.new_token()`."""
        raise NotImplementedError

    def new_token(self) -> str:
        self.token = self._new_secret()
        self._logins += 1
        return self.token

    def promise_every_page(self) -> None:
        """Each request is let in, with its query and its body unchanged."""
        self._require_read(lambda request, page: None)
        self._require_read(lambda request, page: None, json=_QUERY)

    def promise_refusal(self) -> None:
        """Credentials that are refused fail the run after a few tries."""
        tries: list[httpx.Request] = []

        def refuse(request: httpx.Request, page: int) -> httpx.Response:
            tries.append(request)
            return _echo(401, request)

        report, _ = self._read(refuse)
        require_failure(report, "every request was refused")
        require(len(tries) <= _MAX_TRIES, f"it tried {len(tries)} times, which can lock an account")

    def promise_echo(self) -> None:
        """An error that repeats the request fails the run, and shows no credential."""
        report, _ = self._read(lambda request, page: _echo(400, request) if page == 2 else None)
        require_failure(report, "the second page was an error")

    def promise_one_login(self) -> None:
        """A token is used for as long as it works."""
        self._require_read(lambda request, page: None)
        require(self._logins == 1, f"it logged in {self._logins} times for {_PAGES} pages")

    def promise_expiry(self) -> None:
        """A token that expires between pages is renewed, each time."""

        def expire(request: httpx.Request, page: int) -> None:
            if page % 2 == 0:
                self.token = None

        self._require_read(expire)

    def _applies(self, promise: str) -> bool:
        return self._overrides("login") or promise not in ("one_login", "expiry")

    def _read(self, trouble: Trouble, **more: Any) -> tuple[Report, list[Record]]:
        """`trouble` sees each request that was let in, and may answer in the page's place."""

        def answer(request: httpx.Request) -> httpx.Response:
            if request.url.path != "/records":
                return self.login(request)
            if not self.accepts(request):
                return _echo(401, request)
            body = json.loads(request.content) if request.content else None
            if request.url.params.get("filter") != _QUERY["filter"] or body != more.get("json"):
                return httpx.Response(400, text="the request's query or body was changed")
            page = int(request.url.params.get("cursor", 1))
            content = {"data": [_RECORDS[page - 1]], "next": page + 1 if page < _PAGES else None}
            return trouble(request, page) or httpx.Response(200, json=content)

        with serving(answer) as server:
            self.url, self.token, self._logins = server.url, None, 0
            step = {
                "read": "rest",
                "url": f"{server.url}/records",
                "query": _QUERY,
                "auth": {"type": self.name} | self.options(),
                "paginate": {"type": "cursor", "cursor_path": "next"},
                "retries": 0,
            }
            return self.collect(step | more)

    def _require_read(self, trouble: Trouble, **more: Any) -> None:
        report, found = self._read(trouble, **more)
        require_success(report)
        require_same(_RECORDS, found)
