"""Fetches the pages of one request, early where their tokens can be guessed."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future

import httpx

from levada.contract import Json, Paginator
from levada.errors import LevadaError
from levada_rest import replies, urls
from levada_rest.client import Call, Client
from levada_rest.paging.page import Reply
from levada_rest.paging.paginators import scrolls
from levada_rest.rules import Verdict
from levada_rest.template import Template
from levada_toolkit.http import same_origin
from levada_toolkit.json import encode
from levada_toolkit.retry import Transient
from levada_toolkit.threads import in_background


class Refused(LevadaError):
    """A status that may be the API's way to say that there is nothing here."""

    def __init__(self, message: str, status: int, verdict: Verdict | None = None) -> None:
        super().__init__(message)
        self.status, self.verdict = status, verdict


class Fetch(Call):
    """`moves_on` says that the server gives another page each time that it is asked."""

    def __init__(
        self, client: Client, request: httpx.Request, skipped: Sequence[int], moves_on: bool
    ) -> None:
        super().__init__(client, request)
        self._skipped, self._moves_on = skipped, moves_on

    def run(self) -> Reply:
        return self.retried(self._attempt)

    def _attempt(self) -> Reply:
        try:
            return self._reply()
        except Transient as error:
            if not (self._moves_on and self.unanswered):
                raise
            raise LevadaError(
                f"{error}. The scroll may have moved on, so asking again could skip a page. "
                "Run the job again."
            ) from error

    def _reply(self) -> Reply:
        response = self.exchange()
        if self.verdict == "ok":
            return Reply(response)
        if self.verdict:
            why = f"by `replies`, this is to {self.verdict}: {replies.described(response)}."
            raise Refused(why, response.status_code, self.verdict)
        if response.is_success and response.status_code not in self._skipped:
            return Reply(response)
        error = replies.failure(response)
        if type(error) is not LevadaError and response.status_code not in self._skipped:
            raise error
        raise Refused(f"{error}{self._advice(response)}", response.status_code)

    def _advice(self, response: httpx.Response) -> str:
        if response.status_code not in (401, 403):
            return ""
        if same_origin(self.client.home, response.url):
            return " Check `auth` and the credentials."
        other = f"{response.url.scheme}://{response.url.netloc.decode()}"
        return f" It leads to {other}, another origin, to which no credentials are sent."


class Fetcher:
    def __init__(
        self, client: Client, template: Template, paginator: Paginator, skipped: Sequence[int]
    ) -> None:
        self._client, self._template, self._paginator = client, template, paginator
        self._skipped = skipped
        self._pending: dict[str, tuple[Fetch, Future[Reply]]] = {}
        self.streak = 0  # Pages in a row that were not fetched in vain.

    def take(self, token: Json) -> Reply:
        if pending := self._pending.pop(encode(token), None):
            try:
                return pending[1].result()
            finally:
                pending[0].cancel()
        return self._fetch(token).run()

    def prepare(self, token: Json, guesses: Iterable[Json] = ()) -> None:
        """Start on the next page and on guesses at later ones. Wrong guesses are dropped."""
        if self._pending and encode(token) not in self._pending:
            self.close()
            self.streak = 0
        self.streak += 1
        for each in (token, *guesses):
            if (key := encode(each)) not in self._pending:
                fetch = self._fetch(each)
                self._pending[key] = fetch, in_background(fetch.run)

    def ahead(self) -> Iterator[Reply]:
        """The replies to the guesses under way. None is tried again."""
        for fetch, _ in self._pending.values():
            fetch.cancel()
        futures = (future for _, future in self._pending.values())
        return (future.result() for future in futures if not future.exception())

    def close(self) -> None:
        while self._pending:
            self._pending.popitem()[1][0].cancel()

    def _fetch(self, token: Json) -> Fetch:
        paginator, template = self._paginator, self._template
        asked = paginator.request(token)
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
        return Fetch(self._client, request, self._skipped, token is not None and scrolls(paginator))
