"""Logs in with a request of the job's own making."""

import re
from typing import Literal

import httpx
from attrs import evolve, frozen

from levada.contract import Auth, Context
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada.secrets import Secret, conceal
from levada_rest import replies, urls
from levada_rest.auth.static import basic_header
from levada_rest.auth.tokens import (
    Grant,
    Obtaining,
    TokenAuth,
    as_json,
    keep_cookies,
    logging_in,
    login_url,
    secret_at,
)
from levada_rest.envelope import contents
from levada_rest.options import RequestOptions, check_paths, refuse
from levada_rest.template import Template
from levada_toolkit.values import Url

# What a login sends beside its secret, which may go by any name in any language.
_PUBLIC = re.compile(
    r"(?i)user|mail|login|name|type|scope|client.?id|tenant|domain|audience|lang|locale|ur[il]"
)
_SHORTEST_SECRET = 6


@frozen
class Login(RequestOptions, TokenAuth):
    """A request that returns a token or sets cookies; repeated when they expire.

    `$token` stands for the token in the step's URL, query, headers and body. If none of them
    uses it, it is sent as a bearer token.
    """

    url: Url = option(help="The login's address; a relative one goes after `base_url`.")
    username: str | None = option(None, help="The user, sent in the body.")
    password: Secret | None = option(None, help="The password, sent in the body.")
    username_field: str = option("username", help="What the body calls the user.")
    password_field: str = option("password", help="What the body calls the password.")
    send_as: Literal["json", "form"] | None = option(
        None, help="The kind of body for these two; unset, that of the login's body, or JSON."
    )
    token_path: str = option("token", help="Where the reply holds the token.")
    cookies: bool = option(False, help="Keep the login's cookies; then a token is optional.")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        check_paths(self, "token_path")
        if self.send_as and (others := self.bodies.keys() - {self.send_as}):
            raise refuse("send_as", f"a request has one body, and `{min(others)}` is set too.")
        _conceal("", [self.query, self.form_, self.multipart, self.json and self.json.value])

    def obtain(self, context: Context, request: httpx.Request, stale: Grant | None) -> Obtaining:
        login = self._template(login_url(self.url, request)).request()
        if login.url.userinfo:
            login.headers["Authorization"] = basic_header(login.url.username, login.url.password)
        response = yield from logging_in(login)
        # A form login answers with a redirect that carries the cookies.
        if response.is_error or not (response.is_success or self.cookies):
            raise replies.failure(response, f"the login at {login.url.path} answered")
        cookies = httpx.Cookies()
        keep_cookies(context, cookies, response)
        token = secret_at(context, response, self.token_path)
        if token is None and not (self.cookies and cookies):
            # Only names are shown: the token is likely there, under another one.
            raise LevadaError(
                f'the login at {login.url.path} gave no token at "{self.token_path}"'
                f"{' and no cookie' * self.cookies}. {contents(as_json(response))} Check "
                "the credentials; `token_path` says where the token is, "
                "`cookies: true` keeps cookies."
            )
        return Grant(token, cookies if self.cookies else None)

    def _template(self, url: str) -> Template:
        template = Template.of(self, url)
        if self.send_as == "form" and not template.kind:
            template = evolve(template, kind="form", body=[])
        password = self.password.reveal() if self.password else None
        named = {self.username_field: self.username, self.password_field: password}
        given = {name: value for name, value in named.items() if value is not None}
        return template.with_body_values(given) if given else template

    def has_expired(self, response: httpx.Response) -> bool:
        if not (self.cookies and response.has_redirect_location):
            return super().has_expired(response)
        target = urls.parsed(response.headers["location"], response.url)
        return target.path == urls.parsed(login_url(self.url, response.request)).path


def _conceal(name: str, value: object) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            _conceal(key, item)
    elif isinstance(value, list):
        for item in value:
            _conceal(name, item)
    elif len(text := str(value)) >= _SHORTEST_SECRET and not _PUBLIC.search(name):
        conceal(text)


@hookimpl
def levada_auths() -> dict[str, type[Auth]]:
    return {"login": Login}
