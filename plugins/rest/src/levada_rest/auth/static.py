"""Credentials that are sent as they are."""

from base64 import b64encode
from collections.abc import Generator

import httpx
from attrs import frozen

from levada.contract import Auth, Context
from levada.hooks import hookimpl
from levada.options import option
from levada.secrets import Secret, conceal
from levada_rest import urls
from levada_rest.options import refuse

Flow = Generator[httpx.Request, httpx.Response, None]


def basic_header(username: str, password: str) -> str:
    encoded = b64encode(f"{username}:{password}".encode()).decode()
    conceal(encoded)
    return f"Basic {encoded}"


@frozen
class Basic(Auth):
    """HTTP Basic authentication."""

    username: str = option(help="The user, or the API key if there is no password.")
    password: Secret | None = option(None, help="The password.")

    def __attrs_post_init__(self) -> None:
        if not (self.password and self.password.reveal()):
            conceal(self.username)

    def flow(self, context: Context, request: httpx.Request) -> Flow:
        password = self.password.reveal() if self.password else ""
        request.headers["Authorization"] = basic_header(self.username, password)
        yield request


@frozen
class Bearer(Auth):
    """A fixed token in the Authorization header."""

    token: Secret = option(help="The token, without the word Bearer.")

    def __attrs_post_init__(self) -> None:
        if not self.token.reveal().strip():
            raise refuse("token", "is empty.")

    def flow(self, context: Context, request: httpx.Request) -> Flow:
        token = self.token.reveal().strip().removeprefix("Bearer ")
        conceal(token)
        request.headers["Authorization"] = f"Bearer {token}"
        yield request


@frozen
class ApiKey(Auth):
    """A fixed key in a header or in the query."""

    key: Secret = option(help="The key.")
    header: str | None = option(None, help="The header that carries it.")
    param: str | None = option(None, help="The query parameter that carries it.")

    def __attrs_post_init__(self) -> None:
        if bool(self.header) == bool(self.param):
            raise refuse("header", "say where the key goes with one of `header` and `param`.")

    def flow(self, context: Context, request: httpx.Request) -> Flow:
        key = self.key.reveal().strip()
        if self.param:
            request.url = httpx.URL(urls.with_params(str(request.url), [(self.param, key)]))
        elif self.header:
            request.headers[self.header] = key
        yield request


@hookimpl
def levada_auths() -> dict[str, type[Auth]]:
    return {"basic": Basic, "bearer": Bearer, "api_key": ApiKey}
