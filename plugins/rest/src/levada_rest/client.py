"""Sends a step's requests: authenticated, paced, retried, and with credentials kept at home."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from datetime import timedelta
from typing import TypeVar

import httpx

from levada.contract import Context
from levada.errors import Interrupted, LevadaError
from levada.secrets import Secret, redact
from levada_rest import failures, replies, urls
from levada_rest.auth.static import Basic
from levada_rest.auth.tokens import BASE_URL, IS_LOGIN, TokenAuth
from levada_rest.options import ClientOptions
from levada_rest.rules import Verdict, verdict_on
from levada_rest.template import (
    TOKEN_MARK,
    Template,
    holds_credential,
    is_credential,
    redirected,
    remade,
)
from levada_rest.throttle import Throttle
from levada_toolkit.http import (
    Certificate,
    HttpClient,
    Unreached,
    Unsendable,
    asked_wait,
    is_rate_limit,
    same_origin,
)
from levada_toolkit.retry import Transient, retrying

T = TypeVar("T")
MAX_REDIRECTS = 10
_HARMLESS_HEADERS = ("accept", "accept-encoding", "content-type", "user-agent")
_POLL_SECONDS = 0.1
_RETRIES = 5
_WORTH_TELLING_SECONDS = 1.0


def template_of(options: ClientOptions) -> Template:
    return Template.of(options, options.address, marks_token=isinstance(options.auth, TokenAuth))


def shown(url: object) -> str:
    """A URL for a message: without its query, which may be long or signed."""
    return str(url).partition("?")[0].replace(TOKEN_MARK, "$token")


class Client:
    """One table's way to its API. Connections, pacing and the login are the whole step's."""

    def __init__(self, context: Context, options: ClientOptions, concurrency: int) -> None:
        self.context, self.options, self.concurrency = context, options, concurrency
        self.home = home = urls.parsed(options.address)
        self.auth, self.most_mb = options.auth, 0
        self.clock_ahead: timedelta | None = None  # The server's, of this machine's.
        if home.userinfo and not self.auth:
            self.auth = Basic(username=home.username, password=Secret(home.password))
        self.http = self._connections(options.certificate)
        self.anonymous_http = self._connections(None)
        rate = options.max_requests_per_second
        self.throttle = context.shared(
            ("rest.throttle", home.netloc, rate, concurrency),
            lambda: nullcontext(Throttle(rate, concurrency)),
        )

    def _connections(self, certificate: Certificate | None) -> HttpClient:
        verify = self.options.verify
        return self.context.shared(
            ("rest.http", verify, certificate),
            lambda: closing(HttpClient(verify, certificate=certificate)),
        )

    @property
    def retries(self) -> int:
        return _RETRIES if self.options.retries is None else self.options.retries

    def after(self, failure: LevadaError, attempt: Callable[[], T]) -> T:
        """Tries again what has failed in this way, though its request succeeded."""
        failed = [failure]

        def next_attempt() -> T:
            if failed:
                raise failed.pop()
            return attempt()

        return retrying(
            next_attempt,
            retries=self.retries,
            max_wait_seconds=self.options.max_wait_seconds,
            sleep=self.context.sleep,
            also=lambda error: type(error) is type(failure),
        )


class Call:
    """One request, with all of its attempts. Subclasses say what a reply means."""

    def __init__(self, client: Client, request: httpx.Request) -> None:
        self.client, self.request = client, request
        self.unanswered = 0  # Sendings that may have had an effect.
        self.verdict: Verdict | None = None  # The job's own, on the last reply.
        self._served: int | None = None
        self._limits, self._limited_at, self._is_limited = 0, 0.0, False
        self._cancelled, self.may_retry = False, True

    def cancel(self) -> None:
        """Start no further attempt."""
        self._cancelled = True

    def retried(self, attempt: Callable[[], T]) -> T:
        options = self.client.options
        return retrying(
            attempt,
            retries=self.client.retries,
            max_wait_seconds=options.max_wait_seconds,
            sleep=self._pause,
        )

    def exchange(self) -> httpx.Response:
        """One attempt, through redirects. A rate limit is raised as a Transient."""
        request, throttle = self.request, self.client.throttle
        self._is_limited = False
        with throttle.admitted(self._sleep):
            for hop in range(MAX_REDIRECTS + 1):
                if hop:
                    throttle.follow_up(self._sleep)
                response = self._authenticated(request)
                if not response.has_redirect_location or not self.follows(response):
                    break
                request = redirected(request, response)
            else:
                raise LevadaError(f"it redirects more than {MAX_REDIRECTS} times.")
            self.verdict = verdict_on(response, self.client.options.replies)
            if self.verdict == "retry":
                self.turned_away(response)
                raise Transient(
                    f"the server answered {replies.described(response)}", asked_wait(response)
                )
            if not self.verdict and self._is_rate_limit(response):
                self.turned_away(response)
                raise self.limited(response)
        throttle.recover()
        if self.client.clock_ahead is None:
            self.client.clock_ahead = replies.clock_ahead(response)
        return response

    def _is_rate_limit(self, response: httpx.Response) -> bool:
        if not failures.says_slow_down(response):
            return is_rate_limit(response)
        return not (response.is_success and self.is_record(response))

    def is_record(self, response: httpx.Response) -> bool:
        """Whether the error that it holds is a record's own, as in a log."""
        reply = failures.decoded(response)
        return "id" in reply and "jsonrpc" not in reply

    def follows(self, redirect: httpx.Response) -> bool:
        return True

    def leaving(self) -> None:
        """Called just before the request itself, not a login, goes out."""
        self.unanswered += 1

    def had_no_effect(self) -> None:
        """Called after `leaving`, if the server is known not to have acted."""
        self.unanswered -= 1

    def turned_away(self, response: httpx.Response) -> None:
        """The reply's content shows that the server did not act, even if its status does not."""
        if not replies.had_no_effect(response):
            self.had_no_effect()

    def limited(self, response: httpx.Response) -> LevadaError:
        throttle, options, wait = self.client.throttle, self.client.options, asked_wait(response)
        throttle.back_off(wait if wait <= options.max_wait_seconds else 0)
        # Losing the race for a quota to our own other requests is no failure of the server's.
        free = self._served is not None and throttle.served > self._served
        if free or not self._limits:
            self._limits, self._limited_at = 0, time.monotonic()
        self._served, self._limits, self._is_limited = throttle.served, self._limits + 1, True
        message = f"the server answered {replies.described(response)}"
        waited = time.monotonic() - self._limited_at
        if (
            options.retries is None
            and self._limits > _RETRIES
            and waited > options.max_wait_seconds
        ):
            return LevadaError(
                f"{message} ({self._limits} attempts). The rate limit has lasted {waited:,.0f} s, "
                f"and max_wait_seconds is {options.max_wait_seconds:g}. Run it again later, or "
                "raise that limit."
            )
        return Transient(message, wait, free or options.retries is None)

    def _pause(self, seconds: float) -> None:
        client = self.client
        if self._is_limited and seconds >= _WORTH_TELLING_SECONDS:
            where = redact(shown(client.options.address))
            client.context.note(f"Waited for the rate limit of {where}.")
            if client.throttle.is_news(seconds):
                message = "%s limits the rate of requests: waiting %.0f s."
                client.context.log.warning(message, where, seconds)
        self._sleep(seconds, is_pause=True)

    def _authenticated(self, request: httpx.Request) -> httpx.Response:
        client = self.client
        if not same_origin(client.home, request.url):
            return self._send(_anonymous(request), is_home=False)
        if client.auth is None:
            return self._send(request)
        own = remade(request)
        own.extensions[BASE_URL] = client.options.base_url
        with closing(client.auth.flow(client.context, own)) as flow:
            response = self._send(next(flow))
            while True:
                try:
                    following = flow.send(response)
                except StopIteration:
                    return response
                client.throttle.follow_up(self._sleep)
                response = self._send(following)

    def transfer(self, http: HttpClient, request: httpx.Request) -> httpx.Response:
        return http.send(request, self.client.options.timeout_seconds, self.client.most_mb)

    def _send(self, request: httpx.Request, is_home: bool = True) -> httpx.Response:
        client = self.client
        if request.extensions.get(IS_LOGIN):
            return client.http.send(request, client.options.timeout_seconds)
        self.leaving()
        try:
            response = self.transfer(client.http if is_home else client.anonymous_http, request)
        except (Unreached, Unsendable):
            self.had_no_effect()
            raise
        if replies.had_no_effect(response):
            self.had_no_effect()
        return response

    def _sleep(self, seconds: float, is_pause: bool = False) -> None:
        while not self._cancelled and (self.may_retry or not is_pause):
            self.client.context.sleep(min(seconds, _POLL_SECONDS))
            if (seconds := seconds - _POLL_SECONDS) <= 0 and not self._cancelled:
                return
        raise Interrupted("the request was called off.")


def _anonymous(request: httpx.Request) -> httpx.Request:
    """For another origin: any header of the step's may be a credential, so none goes."""
    if holds_credential(request.content.decode(errors="replace")):
        raise LevadaError(
            f"it leads to another origin, {request.url.netloc.decode()}, and the request's body "
            "holds a credential. If that address is right, put it in the job."
        )
    url = urls.without_params(str(request.url), is_credential)
    kept = [pair for pair in request.headers.multi_items() if pair[0] in _HARMLESS_HEADERS]
    return remade(request, urls.parsed(url), headers=kept)
