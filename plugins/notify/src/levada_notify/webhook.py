"""Alerts as a POST of JSON."""

import html
from contextlib import closing

from attrs import frozen

from levada.contract import Json
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.retry import Deadline, Transient, is_transient_status, retrying
from levada_toolkit.values import Url


@frozen
class Webhook:
    """Posts `text` and `report` as JSON, which Slack's incoming webhooks take as it is."""

    url: Url = option(help="The webhook's address.")

    def send(self, text: str, report: Json, seconds: float) -> None:
        import httpx

        from levada_toolkit.http import LOGGED_AS, HttpClient

        # In Slack <!channel> would call everybody, and elsewhere @all.
        inert = html.escape(text, quote=False).replace("@", "@\N{ZERO WIDTH SPACE}")
        url, deadline = httpx.URL(self.url), Deadline(seconds)
        body = {"text": inert, "mrkdwn": False, "report": report}
        request = httpx.Request("POST", url, json=body, extensions={LOGGED_AS: url.host})
        if url.userinfo:
            request = next(httpx.BasicAuth(url.username, url.password).auth_flow(request))

        def attempt() -> None:
            with client.stream(request, deadline) as reply:
                if not reply.is_success:
                    kind = Transient if is_transient_status(reply.status_code) else LevadaError
                    raise kind(f"it answered HTTP {reply.status_code}")

        with closing(HttpClient()) as client:
            retrying(attempt, retries=2)


@hookimpl
def levada_listeners() -> dict[str, type]:
    return {"webhook": Webhook}
