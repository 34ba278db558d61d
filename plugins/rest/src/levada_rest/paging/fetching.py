"""Fetches the pages of one request, early where their tokens can be guessed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property

import httpx

from levada.contract import Json, Paginator
from levada.errors import LevadaError
from levada_rest import failures, replies, urls
from levada_rest.client import Call, Client
from levada_rest.paging.decoding import Decoding
from levada_rest.paging.page import Asked, Failed, Layout, Page
from levada_rest.paging.reply import BLANK, NoRecords, Reply
from levada_rest.rules import Verdict
from levada_rest.template import Template, holds_credential, is_credential
from levada_toolkit.http import Lost, TimedOut, same_origin
from levada_toolkit.json import encode
from levada_toolkit.retry import Transient
from levada_toolkit.threads import in_background

_VARIABLE = re.compile(r"\$(\w+)\s*:")
_BYTES = re.compile(r"bytes (\d+)-(\d+)/(\d+)")


class Refused(LevadaError):
    """A status that may be the API's way to say that there is nothing here."""

    def __init__(self, message: str, status: int, verdict: Verdict | None = None) -> None:
        super().__init__(message)
        self.status, self.verdict = status, verdict


def counts(paginator: Paginator) -> bool:
    """A paginator that can name pages ahead counts them, and learns of the end by passing it."""
    return type(paginator).ahead is not Paginator.ahead


class Asking(Call):
    """A request for data."""

    def __init__(self, client: Client, request: httpx.Request, skipped: Sequence[int] = ()) -> None:
        super().__init__(client, request)
        self._skipped, self._status = skipped, 0
        self.refusal = ""  # The whole text of a reply that calls the request invalid.

    def accepted(self) -> httpx.Response:
        """One attempt. Raises Refused, or a Transient."""
        response = self.exchange()
        self._status = status = response.status_code
        if self.verdict == "ok":
            return response
        if self.verdict or status in self._skipped:
            by = "`replies`" if self.verdict else "skip_status"
            verdict = self.verdict or "skip"
            raise Refused(f"{by} says to {verdict} {replies.described(response)}.", status, verdict)
        if not response.is_success:
            if type(error := replies.failure(response)) is not LevadaError:
                raise error
            self.refusal = response.text if status in (400, 422) else ""
            raise Refused(f"{error}{self._advice(response)}", status)
        if why := failures.refused_login(response):
            raise Refused(f"{why}. Check `auth` and the credentials.", httpx.codes.UNAUTHORIZED)
        return response

    def _advice(self, response: httpx.Response) -> str:
        if response.status_code not in (401, 403):
            return ""
        if same_origin(self.client.home, response.url):
            return " Check `auth` and the credentials."
        other = f"{response.url.scheme}://{response.url.netloc.decode()}"
        return f" It leads to {other}, another origin, to which no credentials are sent."


class Fetch(Asking):
    def __init__(
        self, client: Client, request: httpx.Request, decoding: Decoding, skipped: Sequence[int]
    ) -> None:
        super().__init__(client, request, skipped)
        self._decoding = decoding
        self.moves_on = False  # The server gives another page each time that it is asked.
        self.is_probe = False  # Its parameters may be what the server fails on.
        self.is_first = False
        self._crashes = 0

    def run(self) -> Reply:
        return self.retried(self._attempt)

    def _attempt(self) -> Reply:
        self._status = 0
        try:
            return self._reply()
        except Transient as error:
            is_lost = isinstance(error, Lost) and not isinstance(error, TimedOut)
            self._crashes += is_lost or self._status == httpx.codes.INTERNAL_SERVER_ERROR
            if self.is_probe and self._crashes > (self.client.options.retries != 0):
                raise Refused(f"{error}.", httpx.codes.INTERNAL_SERVER_ERROR) from error
            if not (self.moves_on and self.unanswered):
                raise
            raise LevadaError(
                f"{error}. The scroll may have moved on, so asking again could skip a page. "
                "Run the job again."
            ) from error

    def _reply(self) -> Reply:
        reply = self._decoding.reply(self.accepted())
        reply.is_vouched = self.verdict == "ok"
        if not reply.is_vouched and self._status != httpx.codes.OK:
            self._check_whole(reply.response)
        return reply

    def _check_whole(self, response: httpx.Response) -> None:
        is_blank = BLANK.fullmatch(response.content.strip() or b"null")
        if self._status == httpx.codes.ACCEPTED and is_blank and self.is_first:
            raise Transient("the API answered 202, so its records are not ready yet")
        span = _BYTES.fullmatch(response.headers.get("content-range", ""))
        if span and int(span[2]) - int(span[1]) + 1 == len(response.content) < int(span[3]):
            raise LevadaError(f"the reply is only a part ({span[0]}). Remove any Range header.")


class Fetcher:
    def __init__(
        self,
        client: Client,
        template: Template,
        paginator: Paginator,
        decoding: Decoding,
        skipped: Sequence[int],
    ) -> None:
        self._client, self._template, self.paginator = client, template, paginator
        self._decoding, self._skipped = decoding, skipped
        self._pending: dict[str, tuple[Fetch, Future[Reply]]] = {}
        self._probed: dict[object, Page | None] = {}
        self.streak = self.probes = 0  # `streak` counts the pages not fetched in vain.
        self.has_met_end = False  # Whether a probe found that there is no such page.
        self.is_probe = False  # Whether each of its requests is one.
        self.probe_error: LevadaError | None = None
        self.refusal = ""  # Of the last probe.
        self.pinned = template.pinned

    @cached_property
    def asked(self) -> Asked:
        """The step's own parameters, without credentials."""
        template = self._template
        query = [*urls.params_of(template.url), *template.query]
        places = {"query": {name: value for name, value in query if not is_credential(name, value)}}
        if template.is_form:
            places["body"] = dict(template.body)
        elif template.kind:
            with suppress(LevadaError):
                if isinstance(body := template.json_body(), dict):
                    places["body"] = _variables(body) | dict(_leaves(body))
        return places

    def page(self, token: Json, layout: Layout, origin: str = "") -> Page:
        return Page(self.take(token), self._decoding, layout, self.asked, origin)

    def take(self, token: Json) -> Reply:
        if pending := self._pending.pop(encode(token), None):
            try:
                return pending[1].result()
            finally:
                pending[0].cancel()
        fetch = self._fetch(self.paginator, token)
        return self._reused(fetch) or fetch.run()

    def again(self, token: Json, layout: Layout, origin: str = "") -> Page:
        """Asked for anew, as the API has it now."""
        reply = self._fetch(self.paginator, token).run()
        return Page(reply, self._decoding, layout, self.asked, origin)

    def probe(
        self,
        paginator: Paginator | None,
        token: Json,
        layout: Layout,
        origin: str = "",
        is_known: bool = False,
    ) -> Page | None:
        """A page that may not exist. What the API refuses proves nothing, and fails nothing.

        If its parameter `is_known` to work, a server's error is no refusal.
        """
        try:
            fetch = self._fetch(paginator or self.paginator, token)
        except LevadaError:  # The request has no place for it.
            return None
        if not same_origin(self._client.home, fetch.request.url):
            return None
        if (key := _key(fetch)) not in self._probed:
            self.probes, fetch.is_probe, fetch.is_first = self.probes + 1, not is_known, False
            self._probed[key] = self._probe(fetch, layout, origin)
            self.refusal = fetch.refusal
        return self._probed[key]

    def prepare(self, token: Json, guesses: Iterable[Json] = ()) -> None:
        """Start on the next page and on guesses at later ones. Wrong guesses are dropped."""
        if self._pending and encode(token) not in self._pending:
            self.close()
            self.streak = 0
        self.streak += 1
        for each in (token, *guesses):
            if (key := encode(each)) not in self._pending:
                fetch = self._fetch(self.paginator, each)
                if reply := self._reused(fetch):
                    self._pending[key] = fetch, (done := Future[Reply]())
                    done.set_result(reply)
                else:
                    self._pending[key] = fetch, in_background(fetch.run)

    def has_later_records(self, layout: Layout) -> bool:
        """Whether the next guess, or one that has left, has any. None is tried again."""
        for place, (fetch, _) in enumerate(self._pending.values()):
            fetch.may_retry = False
            if place:
                fetch.cancel()
        for _, future in self._pending.values():
            with suppress(LevadaError):
                if not Page(future.result(), self._decoding, layout, self.asked).is_empty:
                    return True
        return False

    def close(self) -> None:
        while self._pending:
            self._pending.popitem()[1][0].cancel()

    def keep_probe(self, token: Json) -> None:
        """After a trial, only the page that proved it is of use."""
        key = _key(self._fetch(self.paginator, token))
        self._probed = {key: self._probed[key]} if self._probed.get(key) else {}

    def _probe(self, fetch: Fetch, layout: Layout, origin: str) -> Page | None:
        try:
            reply = fetch.run()
        except Refused as refusal:
            self.has_met_end |= refusal.status == httpx.codes.NOT_FOUND
            self.probe_error = refusal if refusal.status >= 500 else self.probe_error
            return None
        except NoRecords:
            return None
        try:
            page = Page(reply, self._decoding, layout, self.asked, origin)
        except LevadaError as error:
            self.probe_error = error if isinstance(error, Failed) else self.probe_error
            return None
        self.has_met_end |= page.is_empty
        return page

    def _reused(self, fetch: Fetch) -> Reply | None:
        page = self._probed.pop(_key(fetch), None) if self._probed else None
        return page.reply if page else None

    def _fetch(self, paginator: Paginator, token: Json) -> Fetch:
        template, asked = self._template, paginator.request(token)
        values = dict(asked.values)
        if paginator.size and paginator.size_param and (not asked.url or paginator.in_ == "body"):
            values = {paginator.size_param: paginator.size} | values
        if asked.url:
            template = template.at(str(urls.parsed(asked.url, self._client.home)))
        if paginator.in_ == "body":
            template = template.with_body_values(values)
        else:
            template = template.with_query(values)
        request = template.with_headers(asked.headers).request()
        fetch = Fetch(self._client, request, self._decoding, self._skipped)
        fetch.is_probe = self.is_probe
        fetch.moves_on = token is not None and "scrolls" in paginator.traits
        fetch.is_first = token is None
        return fetch


def _key(fetch: Fetch) -> object:
    return str(fetch.request.url), fetch.request.content, tuple(fetch.request.headers.raw)


def _leaves(body: dict[str, Json], under: str = "") -> Iterator[tuple[str, Json]]:
    for name, value in body.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{under}{name}.")
        elif not holds_credential(str(value)):
            yield under + name, value


def _variables(body: dict[str, Json]) -> dict[str, Json]:
    """Those that a GraphQL query declares."""
    query = body.get("query")
    names = _VARIABLE.findall(query) if isinstance(query, str) and "{" in query else []
    return {f"variables.{name}": None for name in names}
